"""Joining a stream's pieces of text changes how many events there are, and nothing that they say."""

import asyncio
import itertools
import json
import random

import httpx2
import openai
import pytest

from agentfn.models.joining import join_pieces


def chat(delta, **more):
    return {"id": "c", "created": random.randrange(9), "choices": [{"index": 0, "delta": delta, **more}]}


def responses(text, kind="output_text", **more):
    return {"type": f"response.{kind}.delta", "item_id": "m", "delta": text, "sequence_number": 1, **more}


def anthropic(text, index=0):
    return {"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": text}}


def wire(events, end="\n\n"):
    return "".join(f"data: {json.dumps(event)}{end}" for event in events).encode()


class Source(httpx2.AsyncByteStream):
    """Sends each chunk, raises each error, and waits for each `asyncio.Event`."""

    def __init__(self, steps):
        self.steps, self.closed = steps, False

    async def __aiter__(self):
        for step in self.steps:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, asyncio.Event):
                await step.wait()
            else:
                yield step

    async def aclose(self):
        self.closed = True


def joining(source):
    join_pieces(response := httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=source))
    return response


async def events_of(*chunks):
    return [json.loads(line[5:]) async for line in joining(Source(chunks)).aiter_lines() if line]


@pytest.mark.parametrize("end", ["\n\n", "\r\n\r\n", "\r\r"])
@pytest.mark.parametrize(
    ("event", "text_of"),
    [
        (
            lambda text: chat({"content": text, "role": "assistant"}),
            lambda event: event["choices"][0]["delta"]["content"],
        ),
        (responses, lambda event: event["delta"]),
        (anthropic, lambda event: event["delta"]["text"]),
    ],
)
async def test_pieces_are_joined_wherever_the_bytes_are_cut(event, text_of, end):
    texts, chance = [f'é"{number}\n' for number in range(50)], random.Random(1)
    whole = wire(map(event, texts), end)
    cuts = [0, *sorted(chance.sample(range(len(whole)), 200)), len(whole)]
    events = await events_of(*(whole[start:stop] for start, stop in itertools.pairwise(cuts)))
    assert "".join(map(text_of, events)) == "".join(texts)
    assert len(events) < 10


@pytest.mark.parametrize(
    "events",
    [
        [chat({"content": "a"}), chat({"reasoning_content": "b"})],
        [chat({"content": "a"}), chat({"content": "b"}, finish_reason="stop")],
        [chat({"content": "a"}, logprobs={"content": [1]})] * 2,
        [chat({"content": "a"}) | {"usage": {"completion_tokens": 1}}] * 2,
        [chat({"reasoning": "a", "reasoning_details": [{"text": "a"}]})] * 2,
        [chat({"content": [{"type": "text", "text": "a"}]})] * 2,
        [chat({"tool_calls": [{"index": 0, "function": {"arguments": "a"}}]})] * 2,
        [chat({"content": "\ud83c"}), chat({"content": "\udf70"})],
        [responses("a"), responses("b", item_id="other")],
        [responses("a"), responses("b", "reasoning_text")],
        [responses("a", logprobs=[1])] * 2,
        [anthropic("a"), anthropic("b", index=1)],
        [{"error": {"message": "no"}}, {"choices": []}, {"choices": None}, {"type": []}],
    ],
)
async def test_events_that_say_more_than_their_text_go_on_unchanged(events):
    assert await events_of(wire(events)) == events


@pytest.mark.parametrize("empty", [b"data:", b"data: \r", b"event: ping", b"retry: 3000", b"id: 1\n\n: alive"])
async def test_an_event_with_no_data_does_not_reach_the_sdk(empty):
    body = b"%s\n\n%sdata: [DONE]\n\n" % (empty, wire([chat({"content": "a"})]))
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: joining(Source([body]))))
    async with openai.AsyncOpenAI(base_url="http://127.0.0.1/v1", api_key="key", http_client=http) as client:
        chunks = await client.chat.completions.create(model="m", messages=[], stream=True)
        assert [chunk.choices[0].delta.content async for chunk in chunks] == ["a"]


async def test_what_came_before_a_silence_or_a_break_is_passed_on_first():
    go_on, said = asyncio.Event(), ""
    steps = [*(wire([responses(text)]) for text in "abcd"), go_on, wire([responses("e")]), httpx2.ReadError("cut")]

    async def read():
        nonlocal said
        async for line in joining(Source(steps)).aiter_lines():
            said += json.loads(line[5:])["delta"] if line else ""
            if said == "abcd":
                go_on.set()

    with pytest.raises(httpx2.ReadError):
        await read()
    assert said == "abcde"


async def test_closing_the_response_stops_its_reading():
    before, source = asyncio.all_tasks(), Source([wire([responses("a")]), asyncio.Event()])
    response = joining(source)
    chunks = response.aiter_bytes()
    await anext(chunks)
    await response.aclose()
    assert source.closed
    assert asyncio.all_tasks() == before


async def test_a_second_loop_over_the_stream_goes_on_where_the_first_stopped():
    go_on = asyncio.Event()
    response = joining(Source([b"data: [DONE]\n\n", go_on, b"data: the end\n\n"]))
    await anext(response.aiter_bytes())
    go_on.set()
    assert [chunk async for chunk in response.stream] == [b"data: the end\n\n"]
