"""Servers and gateways that bend the form of Chat Completions."""

import json

import pytest
from agent_framework import Agent

from agentfn import model_client
from tests.core.models.conftest import on
from tests.support.hosts import ALICE
from tests.support.web import WebServer

pytestmark = on("chat")
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


def chunk(text=None, ending=None, **fields):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": ending}
    return {"id": "c", "created": 1, "model": "m", "choices": [choice], **fields}


@pytest.fixture
async def answering(provider):
    """`await answering(reply)` gives a host whose model sends that body or those chunks, and all that it is sent."""
    replies, requests = [], []

    def answer(exchange):
        requests.append(json.loads(exchange.body))
        if isinstance(replies[-1], dict):
            return exchange.reply_json(200, replies[-1])
        events = (f"data: {each}\n\n".encode() for each in (*map(json.dumps, replies[-1]), "[DONE]"))
        return exchange.reply_stream(200, events, [("content-type", "text/event-stream")])

    async def start(reply):
        replies.append(reply)
        client = model_client({"OPENAI_BASE_URL": server.url, "OPENAI_MODEL": "m"})
        return await provider.start(Agent(client=client)), requests

    with WebServer(answer) as server:
        yield start


def streamed(host):
    return host.stream("a", "hi", caller=ALICE, thread="t").result()


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("length", ("completed", "length")),
        ("content_filter", ("completed", "content_filter")),
        ("error", ("failed", None)),
    ],
)
async def test_a_gateways_last_stop_does_not_hide_how_the_reply_ended(provider, answering, ending, expected):
    host, _ = await answering([chunk("The dose is 2"), chunk(ending=ending), chunk(ending="stop", usage=USAGE)])
    turn = await streamed(host)
    assert (turn.status, turn.cut_short) == expected


@pytest.mark.parametrize("created", [None, 1_767_225_600_000])
async def test_a_reply_with_no_time_or_one_in_milliseconds_is_an_answer(provider, answering, created):
    host, _ = await answering([chunk("Six.", "stop"), {"choices": [], "usage": USAGE, "created": created}])
    turn = await streamed(host)
    assert (turn.text, turn.usage.total_tokens) == ("Six.", 15)
    choice = {"index": 0, "message": {"role": "assistant", "content": "Six."}, "finish_reason": "stop"}
    host, _ = await answering({"choices": [choice], "created": created})
    assert (await host.run("a", "hi", caller=ALICE)).text == "Six."


async def test_chunks_with_an_id_each_are_one_message_in_history(provider, answering):
    host, requests = await answering([chunk("At", id="1"), chunk(" ", id="2"), chunk("six.", "stop", id="3")])
    await streamed(host)
    await streamed(host)
    assert [each["content"] for each in requests[-1]["messages"]] == ["hi", "At six.", "hi"]
