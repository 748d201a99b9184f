"""The framework's own `A2AAgent` as the client."""

import httpx
import pytest
from a2a.client import A2ACardResolver
from agent_framework import Content
from agent_framework_a2a import A2AAgent

from agentfn import Caller, Host
from tests.serve.a2a.clients import headers


@pytest.fixture
async def remote(a2a_servers, model):
    async with httpx.AsyncClient(headers=headers(), timeout=60) as http:
        card = await A2ACardResolver(http, f"{a2a_servers[0].url}/a2a/support").get_agent_card()
        yield A2AAgent(agent_card=card, http_client=http)


async def test_a_session_carries_a_thread_with_and_without_streaming(remote):
    session = remote.create_session()
    assert (await remote.run("one", session=session)).text == "heard: one"
    assert "".join([update.text async for update in remote.run("two", session=session, stream=True)]) == (
        "heard: one | two"
    )


async def test_an_approval_is_answered_with_a_file_of_json(remote):
    session = remote.create_session()
    (asked,) = (await remote.run('/call refund {"order": "A1"}', session=session)).user_input_requests
    assert "Approve refund(" in asked.text
    approval = Content.from_data(b'{"approved": true}', "application/json")
    assert (await remote.run(approval, session=session)).text == "results: refunded A1 for alice"


async def test_a_background_run_is_resumed_by_its_token(remote, model):
    token = (await remote.run("/gate later\n/say Done.", background=True)).continuation_token
    assert (await remote.poll_task(token)).continuation_token == token
    updates = aiter(remote.run(continuation_token=token, stream=True, background=True))
    await anext(updates)
    model.gate("later").release()
    assert "".join([update.text async for update in updates]) == "Done."


async def test_a_failure_is_not_an_empty_answer(remote):
    assert "context" in (await remote.run("/fail context")).text


async def test_a_remote_agent_added_to_a_host_carries_a_thread_for_each_caller(remote, sqlite_env, set_env):
    set_env(sqlite_env)
    heard = []
    for caller, text in [("ann", "one"), ("ben", "other"), ("ann", "two")]:
        host = Host()
        host.add_agent("remote", remote)
        turn = await host.stream("remote", text, caller=Caller(caller), thread="t").result()
        heard.append(turn.text)
        await host.close()
    assert heard == ["heard: one", "heard: other", "heard: one | two"]
