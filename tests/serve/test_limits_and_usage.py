"""A limit in each protocol's form, `GET /v1/usage`, `agentfn usage`, and the manual's webhook."""

import csv
import io
import sys
from datetime import UTC, datetime

import httpx
import pytest

from agentfn import Caller, Clock, Limits
from agentfn_serve.cli.usage import as_cell
from tests.serve import test_own
from tests.serve.test_own import KEYS, client
from tests.support import commands
from tests.support.commands import say
from tests.support.docs import examples
from tests.support.hosts import ALICE, BOB
from tests.support.process import Process, free_port, listening, wait_until
from tests.support.receiver import SECRET

instances, agentfn = test_own.instances, commands.agentfn

USER = {"role": "user", "content": "hi"}
A2A = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}}
REQUESTS = {
    "responses": ("/v1/responses", {"model": "a", "input": "hi"}),
    "responses, streamed": ("/v1/responses", {"model": "a", "input": "hi", "stream": True}),
    "responses, background": ("/v1/responses", {"model": "a", "input": "hi", "background": True}),
    "chat": ("/v1/chat/completions", {"model": "a", "messages": [USER], "stream": True}),
    "a2a": ("/a2a/a", {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": A2A}),
    "a2a, http": ("/a2a/a/message:stream", A2A),
    "agui": ("/agui/a", {"threadId": "t", "runId": "r", "messages": [{"id": "1", **USER}]}),
}


@pytest.mark.parametrize(("name", "should_retry"), [("turns_per_minute", None), ("tokens_per_day", "false")])
async def test_each_protocol_answers_429_with_the_wait_and_the_limits_name(instances, name, should_retry):
    host = await instances.start(settings=KEYS, host_arguments={"limits": Limits(**{name: 1})})
    await host.run("a", "hi", caller=ALICE)
    async with client(host) as http:
        for protocol, (path, body) in REQUESTS.items():
            reply = await http.post(path, json=body, headers={"a2a-version": "1.0"})
            assert (reply.status_code, reply.headers.get("x-should-retry")) == (429, should_retry), protocol
            assert int(reply.headers["retry-after"]) > 0
            assert name in reply.text
        call = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "a", "arguments": {"message": "hi"}},
        }
        reply = await http.post("/mcp", json=call, headers={"accept": "application/json, text/event-stream"})
        assert (reply.json()["result"]["isError"], name in reply.text) == (True, True)


async def test_a_caller_reads_its_own_usage_by_day_target_and_user(instances):
    days = [datetime(2031, *day, tzinfo=UTC).timestamp() for day in [(1, 31, 23), (2, 1), (2, 2)]]
    now = [0]
    host = await instances.start(settings={**KEYS, "USAGE": "On"}, host_arguments={"clock": Clock(lambda: now[0])})
    for now[0] in days:
        for caller in (ALICE, Caller("alice", "carol"), BOB):
            turn = await host.run("a", "/tokens 3", caller=caller)

    async def listed(headers=None, **query):
        return (await http.get("/v1/usage", params=query, headers=headers)).json()

    async with client(host) as http:
        row = {"target": "a", "user": "carol", "turns": 1, "input_tokens": turn.usage.input_tokens, "output_tokens": 3}
        carols = await listed({"x-agentfn-user": "carol"}, to="2031-01-31")
        assert carols["data"] == [{"date": "2031-01-31", **row}]
        assert [each["date"] for each in (await listed())["data"]] == ["2031-02-01"] * 2 + ["2031-02-02"] * 2
        whole, pages = await listed(**{"from": " 2031-01-01"}), [{"next": "", "has_more": True, "data": []}]
        while pages[-1]["has_more"]:
            pages.append(await listed(**{"from": "2031-01-01"}, limit=4, after=pages[-1]["next"]))
        assert ([each for page in pages for each in page["data"]], len(pages)) == (whole["data"], 3)
        for name, value in [("from", "yesterday"), ("to", "2031-02-30"), ("after", "../"), ("limit", "0")]:
            assert (await listed(**{name: value}))["error"]["param"] == name
        assert (await listed(**{"from": "2031-02-02"}, to="2031-02-01"))["error"]["param"] == "from"
        assert (await http.get("/v1/usage", headers={"authorization": "Bearer no"})).status_code == 401


async def test_with_usage_off_the_route_says_how_to_turn_it_on(instances):
    async with client(await instances.start(settings=KEYS)) as http:
        reply = await http.get("/v1/usage")
    assert (reply.status_code, "AGENTFN_USAGE=on" in reply.text) == (404, True)


def test_the_command_prints_every_owner_and_an_erase_removes_one(agentfn, set_env):
    assert "AGENTFN_USAGE=on" in agentfn("usage").err
    set_env(AGENTFN_USAGE="on")
    say((ALICE, "one"), (ALICE, "two"), (Caller("=1+1", 'Zoë, "the"\r\nbest'), "three"))

    def bills():
        rows = csv.DictReader(io.StringIO(agentfn("usage").out, newline=""))
        return sorted((row["owner"], row["user"], row["turns"]) for row in rows)

    assert bills() == [("'=1+1", 'Zoë, "the"\r\nbest', "1"), ("alice", "", "2")]
    assert agentfn("usage", "--to", "2001-01-01").out == "owner,date,target,user,turns,input_tokens,output_tokens\r\n"
    assert "--from" in agentfn("usage", "--from", "soon").err
    assert "and the usage" in agentfn("erase", "alice", "--yes").out
    assert len(bills()) == 1


def test_names_stay_text_in_a_spreadsheet():
    changed = ["=A1", "+1", "-1", "@x", " =A1", "007", "1e5", "2027-01-02", "March 1", "TRUE", "'x"]
    assert as_cell("\t=A1") == "'\t'=A1"
    assert [as_cell(name) for name in changed] == [f"'{name}" for name in changed]
    assert [as_cell(name) for name in ("acme", "entra:t#o", "marta", "a;=A1")] == [
        "acme",
        "entra:t#o",
        "marta",
        "a;'=A1",
    ]


def test_the_manuals_receiver_hears_from_the_manuals_app(serve, tmp_path):
    (app, receiver), port, env = examples("webhooks.md"), free_port(), {"WEBHOOK_SECRET": SECRET}
    (tmp_path / "agent_app.py").write_text(app.replace(":8000", f":{port}"))
    (tmp_path / "receiver.py").write_text(receiver)
    with Process([sys.executable, "-m", "uvicorn", "receiver:app", "--port", str(port)], env, tmp_path) as process:
        server = serve(env=env, cwd=tmp_path)
        process.wait_for(lambda: listening(port), "its port to open")
        turn = httpx.post(f"{server.url}/v1/responses", json={"model": "support", "input": "hi"}, timeout=60).json()
        wait_until(lambda: f"response.completed {turn['id']}" in process.logs, "the event")
        assert httpx.post(f"http://127.0.0.1:{port}/hook", json={}).status_code == 400
