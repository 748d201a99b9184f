"""Servers and gateways that bend the form of Chat Completions."""

import json

import pytest
from agent_framework import Agent, tool

from agentfn import Citation, Invalid, Text, TurnFailed, model_client
from tests.core.models.conftest import on
from tests.support.hosts import ALICE
from tests.support.web import WebServer

pytestmark = on("chat")
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


def chunk(text=None, ending=None, **fields):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": ending}
    return {"id": "c", "created": 1, "model": "m", "choices": [choice], **fields}


def whole(message, ending="stop", **fields):
    return {"choices": [{"message": message, "finish_reason": ending}], **fields}


@pytest.fixture
async def answering(provider):
    """`await answering(reply)` gives a host whose model sends that body or those chunks, and all that it is sent."""
    replies, requests = [], []

    def answer(exchange):
        requests.append(json.loads(exchange.body))
        reply = replies[-1]
        if requests[-1]["messages"][-1]["role"] == "tool":
            reply = [chunk("Done.", "stop")] if requests[-1]["stream"] else whole({"content": "Done."})
        if isinstance(reply, dict):
            return exchange.reply_json(200, reply)
        events = (f"data: {each}\n\n".encode() for each in (*map(json.dumps, reply), "[DONE]"))
        return exchange.reply_stream(200, events, [("content-type", "text/event-stream")])

    async def start(reply, **arguments):
        replies.append(reply)
        client = model_client({"OPENAI_BASE_URL": server.url, "OPENAI_MODEL": "m"})
        return await provider.start(Agent(client=client, **arguments)), requests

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


ODD_CHUNKS = [
    None,
    "ping",
    {},
    {"choices": None, "usage": None},
    {"id": "", "object": "", "created": 0, "model": "", "choices": [], "prompt_filter_results": []},
    {"choices": [{"delta": None}]},
    {"choices": [{"index": None, "finish_reason": "", "content_filter_results": {}}]},
    {"choices": [{"delta": dict.fromkeys(("role", "content", "tool_calls", "reasoning_content", "annotations"))}]},
    {"choices": [], "usage": {}},
    {"choices": [], "usage": dict.fromkeys(USAGE, 0)},
]


async def test_a_chunk_that_says_nothing_changes_nothing_wherever_it_comes(provider, answering):
    parts = [chunk("At "), chunk("six."), chunk(ending="stop"), {"choices": None, "usage": USAGE}]
    for odd in ODD_CHUNKS:
        host, requests = await answering([odd, *(each for part in parts for each in (part, odd))])
        turn = await streamed(host)
        assert (turn.status, turn.text, turn.usage.total_tokens) == ("completed", "At six.", 15), odd
    assert [each["content"] for each in requests[-1]["messages"][-3:]] == ["hi", "At six.", "hi"]


@pytest.mark.parametrize(
    "last",
    [
        chunk(ending="stop", x_groq={"id": "req", "usage": USAGE}),
        {"choices": [{"delta": {}, "finish_reason": "stop", "usage": USAGE}]},
        {
            "choices": [{"finish_reason": "stop"}],
            "usage": USAGE | {"prompt_tokens_details": None, "total_tokens": None},
        },
    ],
    ids=["groq", "moonshot", "nulls"],
)
async def test_usage_is_found_where_the_server_puts_it(provider, answering, last):
    host, _ = await answering([chunk("Six.", x_groq={"id": "req"}), last])
    usage = (await streamed(host)).usage
    assert (usage.input_tokens, usage.output_tokens) == (10, 5)


@pytest.mark.parametrize(
    ("last", "code"),
    [
        ({"object": "error", "message": "Out of memory.", "code": 500}, "model_unfinished"),
        ({"choices": [{"delta": None, "error": {"code": 502, "message": "Gone."}}]}, "model_unfinished"),
        (chunk(ending="function_call_filter: MALFORMED_FUNCTION_CALL"), "model_broken_call"),
    ],
)
async def test_a_failure_in_a_chunk_with_no_text_fails_the_turn(provider, answering, last, code):
    host, _ = await answering([chunk("The dose is 2"), last, chunk(ending="stop")])
    assert (await streamed(host)).error.code == code


async def test_a_call_that_gemini_reports_as_malformed_is_asked_for_again(provider, answering):
    host, requests = await answering(whole(None, "function_call_filter: MALFORMED_FUNCTION_CALL"))
    with pytest.raises(TurnFailed, match="tool call that is not valid"):
        await host.run("a", "hi", caller=ALICE)
    assert len(requests) == 3


async def test_a_filter_that_names_its_cause_and_sends_no_message_is_a_filter(provider, answering):
    host, _ = await answering({"choices": [{"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}]})
    with pytest.raises(Invalid, match="content filter"):
        await host.run("a", "hi", caller=ALICE)


def piece(name=None, arguments=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


A, B, OPEN = '{"up": "a"}', '{"up": "b"}', '{"up": '
TWO_CALLS = {
    "no index": [piece("look", OPEN, id="1"), piece(None, '"a"}'), piece("look", B, id="2", index=None)],
    "an index only at first": [piece("look", id="1", index=0), piece(None, A), piece("look", B, id="2", index=1)],
    "an index only later": [piece("look", id="1"), piece(None, A, index=0), piece("look", B, id="2", index=1)],
    "mixed, by id": [piece("look", id="1"), piece("look", id="2"), piece(None, A, id="1"), piece(None, B, id="2")],
    "mixed, by index": [*(piece("look", index=n) for n in (1, 2)), piece(None, A, index=1), piece(None, B, index=2)],
    "a new id each time": [piece("look", OPEN, id="1"), piece(None, '"a"}', id="2"), piece("look", B, id="3")],
    "no id and no index": [piece("look", A), piece("look", B)],
    "empty ids and names": [piece("look", id="1", index=0), piece("", A, id="", index=0), piece("look", B, index=1)],
    "the name in each piece": [piece("look", each, index=0) for each in ("", OPEN, '"a"}', "", B, "")],
    "no function at first": [{"id": "1", "index": 0}, piece("look", A, index=0), piece("look", B, id="2", index=0)],
    "no function at last": [piece("look", A, id="1"), piece("look", B, id="2"), {"index": 1, "function": None}],
    "objects and numbers": [piece("look", {"up": "a"}, id=0, index=0), piece("look", {"up": "b"}, id=1, index=0)],
}


async def test_calls_are_told_apart_however_their_pieces_are_labelled(provider, answering):
    ran = []

    @tool
    async def look(up: str = "everything") -> str:
        ran.append(up)
        return "found"

    replies = {
        name: [*({"choices": [{"delta": {"tool_calls": [each]}}]} for each in pieces), chunk(ending="tool_calls")]
        for name, pieces in TWO_CALLS.items()
    }
    replies |= {
        f"unstreamed, {name}": whole({"tool_calls": TWO_CALLS[name]}, None)
        for name in ("no id and no index", "objects and numbers")
    }
    for name, reply in replies.items():
        ran.clear()
        host, requests = await answering(reply, tools=[look])
        turn = await (
            host.stream("a", "hi", caller=ALICE).result()
            if isinstance(reply, list)
            else host.run("a", "hi", caller=ALICE)
        )
        assert (turn.text, sorted(ran)) == ("Done.", ["a", "b"]), name
        _, said, *results = requests[-1]["messages"]
        assert [each["function"]["arguments"] for each in said["tool_calls"]] == [A, B], name
        assert [each["id"] for each in said["tool_calls"]] == [each["tool_call_id"] for each in results], name


LINKS = [f"https://example.com/{name}" for name in ("tides", "moon", "unused")]
FOUND = [{"url": url, "title": url[20:].title(), "date": None} for url in LINKS]
ANSWER = ["Flöde [2", "] turns [1][2]. [9]"]


@pytest.mark.parametrize(
    ("listed", "titles"),
    [
        ({"citations": LINKS, "search_results": FOUND[::-1]}, ["Tides", "Moon", "Unused"]),
        ({"citations": None, "search_results": FOUND}, ["Tides", "Moon", "Unused"]),
        ({"citations": LINKS}, ["", "", ""]),
    ],
    ids=["both", "search_results", "citations"],
)
async def test_sources_that_are_listed_beside_the_choices_cover_their_markers(provider, answering, listed, titles):
    places = [(0, 16, 19), (1, 6, 9), (1, 19, 22), (2, 0, 27)]
    expected = [Citation(start, end, titles[n], LINKS[n]) for n, start, end in places]
    in_each_chunk = [*(chunk(text, **listed) for text in ANSWER), chunk(ending="stop", **listed)]
    after_the_end = [*map(chunk, ANSWER), chunk(ending="stop"), {"choices": [], **listed}]
    for reply in (in_each_chunk, after_the_end):
        host, requests = await answering(reply)
        events = [event async for event in host.stream("a", "hi", caller=ALICE, thread="t")]
        assert [source for event in events if isinstance(event, Text) for source in event.citations] == expected
        assert (await host.space(ALICE).turn(events[-1].turn.id)).citations == expected
    assert [each["content"] for each in requests[-1]["messages"]] == ["hi", "".join(ANSWER), "hi"]
    host, _ = await answering(whole({"content": "".join(ANSWER)}, **listed))
    assert (await host.run("a", "hi", caller=ALICE)).citations == expected


async def test_a_source_that_is_both_listed_and_annotated_counts_once(provider, answering):
    source = {"url": LINKS[0], "title": "Tides", "start_index": 0, "end_index": 3}
    message = {"content": "Six [1]", "annotations": [{"type": "url_citation", "url_citation": source}]}
    host, _ = await answering(whole(message, citations=LINKS[:1]))
    assert (await host.run("a", "hi", caller=ALICE)).citations == [Citation(0, 3, "Tides", LINKS[0])]
