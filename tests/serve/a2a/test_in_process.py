"""What needs a hand on the host: store calls, a short wait, a lost instance and a failure in mid-stream."""

import json

import httpx
import pytest

from agentfn import Restarted, Text, Turn, Unavailable
from agentfn_serve import asgi_app
from agentfn_serve.a2a import handler
from agentfn_serve.a2a.tasks import ContextTask
from agentfn_serve.a2a.updates import Updates
from tests.serve.a2a.clients import fresh
from tests.support.hosts import ALICE, Instances
from tests.support.workflows import Order, graph, three_steps


@pytest.fixture
async def host(sqlite_env, model):
    instances = Instances(sqlite_env, model)
    yield await instances.start(host_arguments={"authenticate": lambda scope: ALICE})
    await instances.close()


@pytest.fixture
async def http(host):
    transport = httpx.ASGITransport(asgi_app(host))
    async with httpx.AsyncClient(
        transport=transport, base_url="http://app/a2a", headers={"A2A-Version": "1.0"}
    ) as http:
        yield http


def said(text):
    return {"message": {"messageId": fresh(), "contextId": "c", "parts": [{"text": text}]}}


def events(reply):
    return [json.loads(line.removeprefix("data: ")) for line in reply.text.splitlines() if line.startswith("data: ")]


@pytest.mark.parametrize("verb", ["send", "stream"])
async def test_a_warm_turn_is_two_store_calls(host, http, verb):
    await http.post("/a/message:send", json=said("one"))
    host.table.reset()
    assert "COMPLETED" in (await http.post(f"/a/message:{verb}", json=said("two"))).text
    assert host.table.calls == {"write": 2}


async def test_a_workflows_steps_and_progress_are_status_updates_and_not_the_answer(host, http):
    host.add_workflow("w", lambda: three_steps([].append))
    sent = events(await http.post("/w/message:stream", json=said("go")))
    updates = [event["statusUpdate"] for event in sent if "statusUpdate" in event]
    assert [each["metadata"]["step"] for each in updates if "metadata" in each] == ["one", "two", "three", "finish"]
    assert sum("message" in each["status"] for each in updates) == 3
    assert sum("artifactUpdate" in event for event in sent) == 2


async def test_a_subscription_to_a_task_that_nobody_answers_ends(host, http, monkeypatch):
    monkeypatch.setattr(handler, "ANSWER_WAIT_SECONDS", 0.2)
    host.add_workflow("w", lambda: graph([].append), types=[Order])
    task = (await http.post("/w/message:send", json=said("go"))).json()["task"]
    first, last = events(await http.get(f"/w/tasks/{task['id']}:subscribe"))
    assert first["task"]["status"] == last["statusUpdate"]["status"] == task["status"]


async def test_a_failure_in_the_middle_of_a_subscription_ends_it_with_an_error(host, http, monkeypatch):
    async def down(*_):
        raise Unavailable("The store is down.")

    host.add_workflow("w", lambda: graph([].append), types=[Order])
    task = (await http.post("/w/message:send", json=said("go"))).json()["task"]
    monkeypatch.setattr(handler, "_answered", down)
    first, last = events(await http.get(f"/w/tasks/{task['id']}:subscribe"))
    assert first["task"]["id"] == task["id"]
    assert "Get the task" in last["error"]["message"]


def test_a_restart_takes_back_the_text_of_the_lost_attempt():
    turn = Turn(id="resp_1", thread_id="conv_1", target="a", status="running", created_at=0)
    updates, shown = Updates(ContextTask([turn], context_id="c")), ""
    for event in [Text(0, "Kept"), Text(0, "."), Text(1, "Lost"), Restarted(2, void=1), Text(3, "Again.")]:
        for update in updates.of(event):
            shown = (shown if update.append else "") + update.artifact.parts[0].text
    assert shown == "Kept.\n\nAgain."
