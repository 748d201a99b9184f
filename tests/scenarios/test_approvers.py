"""Approval by someone else and `when_busy`, through each protocol's real client and under each cloud's triggers."""

import asyncio
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import httpx
import openai
import pytest

from agentfn import item_id, paused_turn
from tests.scenarios.drivers import DRIVERS, Reply, driving
from tests.scenarios.sites import KEYS, SETTINGS
from tests.scenarios.test_table import REFUND, tool_results
from tests.serve.a2a import clients as a2a
from tests.serve.agui.client import Bridge, Chat
from tests.support.aws_lambda import Lambda
from tests.support.docs import ROOT, examples, run_example
from tests.support.functions import FunctionsHost
from tests.support.platforms import provisioned
from tests.support.process import wait_until
from tests.support.server import Server

APP = "tests.scenarios.approvers_app"
ALL_KEYS = KEYS | {"carol": "key-of-carol-0123456789abcdef0123456789"}
ENV = SETTINGS | {"AGENTFN_API_KEYS": ",".join(f"{name}={key}" for name, key in ALL_KEYS.items())}
WITH_THREADS = [protocol for protocol in DRIVERS if protocol != "chat"]


@pytest.fixture(scope="module")
def url(model, telegram, tmp_path_factory):
    with Server(f"{APP}:host", ENV | model.env | telegram.env, tmp_path_factory.mktemp("approvers")) as server:
        yield server.url


@pytest.fixture(scope="module")
def http():
    with httpx.Client(timeout=30) as client:
        yield lambda url, who, method="GET", path="", **more: client.request(
            method, f"{url}/v1/approvals{path}", headers={"authorization": f"Bearer {ALL_KEYS[who]}"}, **more
        )


def id_in(text):
    assert "waiting" in text
    return re.search(r"apr_\w+", text)[0]


def ask(url, target, text=REFUND, **more):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEYS["alice"], max_retries=0) as client:
        return client.responses.create(model=target, input=text, **more)


def turn_of(id):
    """The turn that made a request, or a pause."""
    return paused_turn(id) or f"resp_{id[36:].partition('_')[0]}"


async def try_to_answer(talk, pause_id, value):
    """Send the answer that this protocol's client would, if it had been asked. Returns the refusal."""
    handle = type("Item", (), {"id": pause_id, "call_id": pause_id})
    match type(talk).__name__:
        case "Responses":
            return await (talk.approve if value is True else talk.answer)(Reply(handle=handle), value)
        case "AGUI":
            return await talk.answer(Reply(handle={"id": pause_id}), value)
        case "A2A":
            return await talk._send(a2a.data({"answers": {pause_id: value}}), task_id=turn_of(pause_id))
        case "MCP":
            return await talk.say(json.dumps({pause_id: value}))
        case _:
            return Reply(error=await asyncio.to_thread(talk.chat.press, talk.chat.messages[-1], data=f"y:{pause_id}"))


@pytest.mark.parametrize("protocol", WITH_THREADS)
async def test_the_requester_is_never_asked_and_someone_else_decides(url, http, model, protocol, request):
    async with driving(protocol, url, request.getfixturevalue) as talk:
        alice = await talk()
        asked = await alice.say(REFUND)
        path = f"/{id_in(asked.text)}"
        assert asked.asks is None
        for words in ("yes", '{"approved": true}'):
            assert (await alice.say(words)).text.endswith(words)
        if protocol != "telegram":
            assert http(url, "alice", "POST", path, json={"approve": True}).status_code == 403
        tried = await try_to_answer(alice, item_id("ask", turn_of(path[1:]), 0), True)
        assert tried.error or (protocol == "mcp" and tried.text.startswith("heard: "))  # There it is only a message.
        shown = http(url, "bob", path=path).json()
        assert (shown["status"], shown["requester"], shown["arguments"]) == (
            "waiting",
            alice.caller_id,
            {"order": "A1"},
        )
        assert not any("refunded" in text for text in tool_results(model))

        assert http(url, "bob", "POST", path, json={"approve": True}).json()["decided_by"] == "bob"
        if protocol == "telegram":
            assert (await alice._read()).text == f"results: refunded A1 for {alice.caller_id}"
        await alice.say("any news?")
        assert model.requests[-1].texts("tool")[-1] == f"refunded A1 for {alice.caller_id}"
    assert model.refusals == []


@pytest.mark.parametrize("protocol", WITH_THREADS)
async def test_a_workflow_takes_its_answer_from_the_inbox_alone(url, http, model, protocol, request):
    async with driving(protocol, url, request.getfixturevalue) as talk:
        alice = await talk("review")
        asked = await alice.say("tea")
        id = id_in(asked.text)
        refused = await alice.say('{"publish": true}')
        assert (asked.asks, "waiting for approval" in (refused.error or refused.text)) == (None, True)
        pause_id = item_id("ask", turn_of(id), 0)
        if protocol == "responses":  # Chat Completions can answer a pause that another protocol made.
            messages = [{"role": "tool", "tool_call_id": pause_id, "content": '{"publish": true}'}]
            with pytest.raises(openai.PermissionDeniedError):
                await alice.client.chat.completions.create(model="review", messages=messages)
        refusal = {"a2a": "task", "mcp": "waiting for approval"}.get(protocol, "Someone else must decide")
        assert refusal in (await try_to_answer(alice, pause_id, {"publish": True})).error
        decided = http(url, "bob", "POST", f"/{id}", json={"answer": {"publish": False, "comment": "No."}}).json()
        assert (decided["status"], decided["data"]) == ("approved", {"text": "heard: tea"})
        if protocol == "telegram":
            assert (await alice._read()).text == "Held back. No."
        assert id_in((await alice.say("coffee")).text) != id


@pytest.mark.parametrize(("target", "text"), [("support", REFUND), ("review", "tea")])
def test_chat_completions_has_no_thread_to_wait_on(url, model, target, text):
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key=KEYS["alice"], max_retries=0) as client,
        pytest.raises(openai.BadRequestError, match="no stored thread"),
    ):
        client.chat.completions.create(model=target, messages=[{"role": "user", "content": text}])
    assert tool_results(model) == []


def test_no_client_is_shown_a_decision_as_the_users_own_message(url, http, model):
    def said(messages):
        return [each["content"] for each in messages if each.get("role") == "user"]

    thread = ask(url, "support", conversation="decided")
    http(url, "bob", "POST", f"/{id_in(thread.output_text)}", json={"approve": True}).raise_for_status()
    ask(url, "support", "any news?", conversation="decided")
    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEYS["alice"]) as client:
        items = client.conversations.items.list(thread.conversation.id, order="asc").to_dict()["data"]
    assert [content[0]["text"] for content in said(items)] == [REFUND, "any news?"]
    with Bridge() as bridge:
        reloaded = Chat(bridge, f"{url}/agui/support", KEYS["alice"], "decided")
        reloaded.run()
        assert said(reloaded.messages) == [REFUND, "any news?"]
        reloaded.say("thanks")
    assert model.requests[-1].texts("user")[2:] == ["any news?", "thanks"]
    assert model.requests[-1].texts("tool")[-1] == "refunded A1 for alice"
    assert model.refusals == []


def test_the_routes(url, http, model):
    first, second = (id_in(ask(url, "support").output_text) for _ in range(2))
    page = http(url, "bob", params={"after": first, "limit": 1}).json()
    assert ([each["id"] for each in page["data"]], page["has_more"], page["inboxes"]) == ([second], False, ["office"])
    (shown,) = page["data"]
    assert (shown["object"], shown["name"], shown["expires_at"], shown["can_decide"]) == (
        "approval",
        "refund",
        None,
        True,
    )
    assert shown["created_at"] == pytest.approx(time.time(), abs=60)
    assert http(url, "alice", params={"mine": "True", "limit": 1}).json()["has_more"]
    assert http(url, "carol").json()["data"] == http(url, "bob", params={"mine": "true"}).json()["data"] == []

    def status(who, method, body=None, id=first):
        return http(url, who, method, f"/{id}", json=body).status_code

    assert [status("carol", method, {"approve": True}) for method in ("GET", "POST", "DELETE")] == [404] * 3
    edited = {"approve": True, "arguments": {"order": "B2"}}
    for body in ([], {}, {"approve": "yes"}, {"approve": 1}, {"answer": 1}, {"approve": True, "reason": 1}, edited):
        assert status("bob", "POST", body) == 400, body
    for query in ({"after": "x"}, {"limit": 0}, {"mine": "maybe"}):
        assert http(url, "bob", params=query).status_code == 400
    assert (status("bob", "DELETE"), status("bob", "GET", id="apr_1")) == (403, 404)
    decline = {"approve": False, "reason": "Too much.", "answer": None, "note": "ignored"}
    assert [status("bob", "POST", body) for body in (decline, decline, {"approve": True})] == [200, 200, 409]
    assert http(url, "alice", path=f"/{first}").json()["reason"] == "Too much."
    assert (status("alice", "DELETE"), status("alice", "DELETE", id=second)) == (409, 200)
    wait_until(lambda: any("Too much." in text for text in tool_results(model)), "the model to hear the reason")


@pytest.mark.parametrize("protocol", ["responses", "a2a", "mcp", "agui"])
async def test_a_second_message_interrupts_or_is_refused(url, model, protocol, request):
    async with driving(protocol, url, request.getfixturevalue) as talk:
        for target in ("interrupting", "refusing"):
            one, two = await talk(target), await talk(target)
            if protocol == "agui":  # One Node.js process makes one run at a time.
                two.chat = Chat(two.stack.enter_context(Bridge()), f"{url}/agui/{target}", KEYS["alice"], two.thread)
            first = asyncio.create_task(one.say(f"/tokens 3\n/gate {target}"))
            await model.gate(target).reached()
            await asyncio.sleep(0.1)
            second = await two.say("shorter")
            if target == "refusing":
                assert "has not ended" in second.error
                model.gate(target).release()
                assert (await first).text == "t0 t1 t2"
            else:
                await first
                assert model.requests[-1].messages[1:] == [("assistant", "t0"), ("user", "shorter")]


async def test_a_chat_gets_only_the_answer_to_the_message_that_interrupted(url, model, telegram):
    chat = telegram.chat(f"{url}/telegram/interrupting")
    await asyncio.to_thread(chat.send, "tell me\n/tokens 3\n/gate g")
    await model.gate("g").reached()
    assert (await asyncio.to_thread(chat.ask, "shorter")).text.endswith("| shorter")


@pytest.fixture(scope="module", params=["azure", "lambda"])
def cloud(request, model, tmp_path_factory):
    """One instance for the cloud's triggers, and another at `url` for requests."""
    folder, is_azure = tmp_path_factory.mktemp("cloud"), request.param == "azure"
    for name in ("function_app.py", "lambda_function.py", "host.json"):
        (folder / name).write_text((ROOT / name).read_text().replace("from agent_app ", f"from {APP} "))
    service = request.getfixturevalue("azurite" if is_azure else "moto")
    env = ENV | model.env | provisioned(service.store_env()) | {"PYTHONPATH": f"{folder}:{ROOT}"}
    platform = FunctionsHost if is_azure else Lambda
    with platform(env, folder) as worker, platform(env, folder) as front:
        queue = () if is_azure else (service.client("sqs"), env["AGENTFN_STORE"].partition(":")[2])
        fire_timer = worker.fire_timer if is_azure else worker.fire_schedule
        yield SimpleNamespace(url=front.url, pump=partial(worker.pump, *queue), fire_timer=fire_timer)


@pytest.mark.parametrize(("target", "status"), [("interrupting", "cancelled"), ("refusing", "completed")])
def test_a_message_interrupts_or_is_refused_by_a_turn_that_a_clouds_trigger_runs(cloud, model, target, status):
    text, gate = "/tokens 3\n/gate g", model.gate("g")
    first = ask(cloud.url, target, text, conversation="t", background=True)

    def has_ended():
        cloud.pump()
        with openai.OpenAI(base_url=f"{cloud.url}/v1", api_key=KEYS["alice"]) as client:
            return {client.responses.retrieve(first.id).status} - {"queued", "in_progress"}

    with ThreadPoolExecutor() as threads:
        ended = threads.submit(wait_until, has_ended, "the first turn's end")
        try:
            gate.wait()
            if target == "interrupting":
                ask(cloud.url, target, "shorter", conversation="t")
                assert model.requests[-1].texts("user") == [text, "shorter"]
            else:
                with pytest.raises(openai.ConflictError, match="has not ended"):
                    ask(cloud.url, target, "shorter", conversation="t")
        finally:
            gate.release()
        assert ended.result() == {status}


def test_a_clouds_triggers_run_the_decision_and_the_expiry(cloud, http, model):
    def heard(words):
        cloud.pump()
        return any(words in text for text in tool_results(model))

    late, id = (id_in(ask(cloud.url, target).output_text) for target in ("hasty", "support"))
    assert http(cloud.url, "bob", "POST", f"/{id}", json={"approve": True}).status_code == 200
    wait_until(lambda: heard("refunded A1 for alice"), "the refund")
    time.sleep(0.3)  # The request's time is then up for certain.
    cloud.fire_timer()
    wait_until(lambda: heard("expired"), "the expiry")
    assert http(cloud.url, "alice", path=f"/{late}").json()["status"] == "expired"


def test_the_manuals_manager_approves_after_a_restart(serve, tmp_path):
    app, customer, manager, in_python = examples("approvers.md")[:4]
    (tmp_path / "agent_app.py").write_text(app)
    with serve(cwd=tmp_path) as server:
        waiting, news = run_example(customer, server.url).splitlines()
        assert (bool(id_in(waiting)), "Any news?" in news) == (True, True)
    with serve(cwd=tmp_path) as server:
        printed = run_example(manager, server.url)
    assert "local:ann asks for refund {'order': 'A123'}\napproved by local:max\n" in printed
    assert "refunded A123" in printed
    assert run_example(app + in_python) == "declined\n"


def test_the_manuals_second_message_interrupts_a_long_answer(serve, tmp_path):
    app, client = examples("busy-threads.md")
    (tmp_path / "agent_app.py").write_text(app)
    with serve(cwd=tmp_path) as server:
        first, second = run_example(client, server.url).splitlines()
    assert first.startswith("cancelled: This is")
    assert "So far" not in first
    assert second.endswith('"Tell me a long story", "Shorter, please"')
