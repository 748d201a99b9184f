"""`agentfn.testing`, as an app's own tests use it."""

import asyncio
import json

import httpx2
import pytest
from agent_framework import Agent, tool
from agent_framework_openai import OpenAIChatClient
from pydantic import BaseModel
from starlette.testclient import TestClient

from agentfn import Caller, Host, Settings, Text, TurnFailed, model_client
from agentfn.addons.webhooks import sender
from agentfn.testing import ScriptedModel, call, run_queued, throwaway
from agentfn_serve import asgi_app
from tests.support.docs import examples, run_example
from tests.support.platforms import AUTH_ENV, AUTH_HEADERS
from tests.support.receiver import SECRET

ALICE = Caller("alice")


@tool
def add(a: int, b: int) -> int:
    return a + b


@pytest.fixture
def host(sqlite_env):
    host = Host(settings=Settings.load({**sqlite_env, **AUTH_ENV}))
    host.add_agent("a", lambda: Agent(client=model_client(), instructions="Be brief.", tools=[add]))
    return host


def test_the_manuals_test_passes_twice_with_no_pytest_and_reaches_no_store_or_model():
    [code] = examples("testing.md")
    check = "test_it_asks_before_it_refunds_and_refunds_once()\n"
    nowhere = {"AGENTFN_STORE": "dynamodb:real", "OPENAI_BASE_URL": "http://127.0.0.1:9", "OPENAI_MODEL": "real"}
    assert run_example(f"import sys\nsys.modules['pytest'] = None\n{code}{check * 2}print('ok')", env=nowhere) == "ok\n"


async def test_the_real_store_and_model_are_left_alone_and_come_back(host, model):
    client = OpenAIChatClient(model=model.env["OPENAI_MODEL"], api_key="key", base_url=model.base_url)
    inner = Agent(client=client, name="inner")
    host.add_agent("own", Agent(client=client, tools=[inner.as_tool()]))
    await host.run("own", "before", caller=ALICE, thread="t")
    with throwaway(host, call("inner", task="look"), "inner says", "outer says") as scripted:
        turn = await host.run("own", "during", caller=ALICE, thread="t")
    assert (turn.text, scripted.requests[-1].tool_results) == ("outer says", ["inner says"])
    assert [message.text for message in scripted.requests[0].messages] == ["during"]
    assert len(model.requests) == 1
    assert (await host.run("own", "after", caller=ALICE, thread="t")).text == "heard: before | after"


@pytest.mark.parametrize("provider", ["ANTHROPIC", "GEMINI"])
async def test_other_providers_clients_follow_the_script_too(host, provider, set_env):
    set_env(dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), "http://127.0.0.1:9"))
    set_env({f"{provider}_API_KEY": "key", f"{provider}_MODEL": "model"})
    with throwaway(host, call("add", a=1, b=2), "3") as model:
        assert (await host.stream("a", "go", caller=ALICE).result()).text == "3"
    assert model.requests[-1].tool_results == ["3"]


async def test_a_reply_may_hold_several_parts_and_streams_whole(host):
    with throwaway(host, ["Adding.", call("add", a=1, b=2), call("add", a=3, b=4)], "3 and\n7 \n") as model:
        pieces = [event.text async for event in host.stream("a", "go", caller=ALICE) if isinstance(event, Text)]
    assert "".join(pieces) == "Adding.3 and\n7 \n"
    last = model.requests[-1]
    assert (last.tool_results, last.tools, last.instructions) == (["3", "7"], ["add"], "Be brief.")


async def test_structured_output_and_a_script_of_an_agents_own(host):
    class Sum(BaseModel):
        total: int

    client = ScriptedModel(json.dumps({"total": 3}))
    host.add_agent("typed", Agent(client=client, default_options={"response_format": Sum}))
    with throwaway(host):
        assert (await host.run("typed", "go", caller=ALICE)).value == Sum(total=3)


async def test_a_scripted_failure_fails_the_turn(host):
    with throwaway(host, ConnectionError()), pytest.raises(TurnFailed):
        await host.run("a", "go", caller=ALICE)


@pytest.mark.parametrize(
    ("replies", "cause"),
    [([call("add", a=1, b=2)], "no reply left for model call 2"), ([call("ad")], r"`ad`.*\['add'\]")],
)
async def test_a_script_that_does_not_fit_says_why(host, replies, cause):
    with pytest.raises(AssertionError, match=cause), throwaway(host, *replies):
        await host.run("a", "go", caller=ALICE)


def test_a_reply_of_the_wrong_kind_is_refused_at_once():
    with pytest.raises(TypeError, match="A reply is text"):
        ScriptedModel({"total": 3})


def test_a_background_turn_sent_over_http_runs_when_the_test_says(host):
    client = TestClient(asgi_app(host), headers=AUTH_HEADERS)
    with throwaway(host, "done"):
        queued = client.post("/v1/responses", json={"model": "a", "input": "go", "background": True}).json()
        assert queued["status"] == "queued"
        asyncio.run(run_queued(host))
        assert client.get(f"/v1/responses/{queued['id']}").json()["output"][0]["content"][0]["text"] == "done"


async def test_a_tests_events_reach_no_webhook_but_those_on_loopback(host, monkeypatch):
    reached = []

    async def send(request):
        reached.append(request.url.host)
        return httpx2.Response(200)

    monkeypatch.setattr(sender, "_send", send)
    for url in ("https://billing.example/hook", "http://127.0.0.1:8000/hook"):
        host.add_webhook(url, secret=SECRET)
    with throwaway(host, "hello"):
        await host.run("a", "hi", caller=ALICE)
        await run_queued(host)
    assert reached == ["127.0.0.1"]
