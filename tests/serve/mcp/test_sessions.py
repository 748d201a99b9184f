"""Forms and cancelling in 2025-11-25, where each of a client's requests may reach another instance."""

import asyncio
import contextlib
import json

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ErrorData

from tests.serve.mcp.clients import Person, accept, bearer, connect, payment


@contextlib.asynccontextmanager
async def split(server, other, **options):
    """The official client. Its calls go to one process, and its answers and notices to another."""

    async def route(request):
        if b'"tools/call"' not in request.content:
            request.url = request.url.copy_with(port=other.port)

    async with (
        httpx2.AsyncClient(headers=bearer(), timeout=60, event_hooks={"request": [route]}) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode="legacy", **options) as client,
    ):
        yield client


async def test_each_approval_is_a_form_and_progress_counts_on_through_them(server, other, model):
    (one, first), (two, second), counts = payment(), payment(), []
    person = Person(accept(approve=True), accept(approve=False, reason="too dear"))

    async def progress(count, total, message):
        counts.append(count)

    async with split(server, other, elicitation_callback=person) as client:
        result = await client.call_tool("bills", {"message": f"{first}\n{second}"}, progress_callback=progress)
    assert [bill in form.message for bill, form in zip((one, two), person.forms, strict=True)] == [True, True]
    assert f"paid {one}, time 1" in result.content[0].text
    assert "too dear" in result.content[0].text
    assert counts == list(range(1, len(counts) + 1))


async def test_a_workflows_request_is_a_form(server, other):
    async with split(server, other, elicitation_callback=Person(accept(publish=True))) as client:
        assert (await client.call_tool("review", {"message": "tea"})).content[0].text == "Published: heard: tea"


@pytest.mark.parametrize("response", [{"action": "cancel"}, accept(), None])
async def test_a_form_that_is_dismissed_left_empty_or_broken_leaves_the_pause_standing(server, response):
    async def broken(context, params):
        return ErrorData(code=-32603, message="No screen.")

    bill, message = payment()
    async with connect(server, "legacy", elicitation_callback=Person(response) if response else broken) as client:
        paused = (await client.call_tool("bills", {"message": message})).structured_content
    assert paused["status"] == "paused"
    async with connect(server, "legacy", elicitation_callback=Person(accept(approve=True))) as client:
        result = await client.call_tool("bills", {"thread_id": paused["thread_id"]})
    assert result.content[0].text == f"results: paid {bill}, time 1"


class Session:
    """Bare requests, for a client that keeps its connection open when it cancels, as the TypeScript SDK does."""

    def __init__(self, server, who="alice"):
        self.headers = bearer(who) | {"mcp-protocol-version": "2025-11-25", "accept": "text/event-stream"}
        opened = self.post(server, id=0, method="initialize", params={"capabilities": {"elicitation": {}}})
        self.headers["mcp-session-id"] = opened.headers["mcp-session-id"]

    def post(self, server, **message):
        return server.http.post("/mcp", json={"jsonrpc": "2.0", **message}, headers=self.headers)

    def call(self, name, **arguments):
        return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}

    def cancel(self, server):
        assert self.post(server, method="notifications/cancelled", params={"requestId": 1}).status_code == 202


@pytest.mark.parametrize("elsewhere", [True, False])
async def test_a_notice_cancels_its_own_call_and_no_other(server, other, model, elsewhere):
    mine, neighbour, stranger = Session(server), Session(server), Session(server, "bob")
    stranger.headers["mcp-session-id"] = neighbour.headers["mcp-session-id"]
    calls = [
        asyncio.create_task(asyncio.to_thread(each.post, server, **each.call("support", message=f"/gate {name}")))
        for each, name in ((mine, "mine"), (neighbour, "next"))
    ]
    await asyncio.gather(model.gate("mine").reached(), model.gate("next").reached())
    stranger.cancel(server)
    mine.cancel(other if elsewhere else server)
    await asyncio.to_thread(model.gate("mine").wait_abandoned)
    assert (await calls[0]).text == ""
    model.gate("next").release()
    assert (await calls[1]).json()["result"]["content"][0]["text"] == "heard: /gate next"


def _form_in(lines):
    return next(json.loads(line[6:]) for line in lines if line.startswith("data: "))


def test_an_answer_from_another_caller_or_after_a_cancel_approves_nothing(server, other, model):
    session, stranger = Session(server), Session(server, "bob")
    stranger.headers["mcp-session-id"] = session.headers["mcp-session-id"]
    call = session.call("bills", message=payment()[1])
    with server.http.stream("POST", "/mcp", json=call, headers=session.headers) as response:
        answer = {"id": _form_in(lines := response.iter_lines())["id"], "result": accept(approve=True)}
        stranger.post(server, **answer)
        session.cancel(other)
        session.post(other, **answer)
        assert not any(line.startswith("data: ") for line in lines)
    assert len(model.requests) == 1


def test_a_form_that_outlasts_its_call_is_withdrawn_and_the_pause_stands(serve, model):
    server = serve("tests.serve.mcp.app:host", {**model.env, "AGENTFN_TURN_SECONDS": "3"})
    with httpx2.Client(base_url=server.url, timeout=60) as server.http:
        session = Session(server)
        session.post(server, **session.call("bills", message="so that the agent is built"))
        wire = session.post(server, **session.call("bills", message=payment()[1])).text
    form, notice, result = (json.loads(line[6:]) for line in wire.splitlines() if line.startswith("data: "))
    assert (notice["params"]["requestId"], result["result"]["structuredContent"]["status"]) == (form["id"], "paused")


def test_what_came_too_late_for_one_call_does_nothing_to_the_next_with_its_id(server, other, model):
    """A client that connects again with its session id counts its requests from the start."""
    session = Session(server)

    def paying():
        call = session.call("bills", message=payment()[1])
        return server.http.stream("POST", "/mcp", json=call, headers=session.headers)

    with paying() as response:
        first = _form_in(lines := response.iter_lines())["id"]
        session.post(other, id=first, result={"action": "cancel"})
        assert _form_in(lines)["result"]["structuredContent"]["status"] == "paused"
    session.post(other, id=first, result=accept(approve=True))
    with paying() as response:
        second = _form_in(lines := response.iter_lines())["id"]
        session.post(other, id=second, result=accept(approve=False, reason="too dear"))
        assert "too dear" in _form_in(lines)["result"]["content"][0]["text"]

    with paying() as response:
        _form_in(lines := response.iter_lines())
        session.cancel(other)
        assert not any(line.startswith("data: ") for line in lines)
    with paying() as response:
        session.post(other, id=_form_in(lines := response.iter_lines())["id"], result=accept(approve=True))
        assert "time 1" in _form_in(lines)["result"]["content"][0]["text"]
