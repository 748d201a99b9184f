"""`python -m benchmarks.model PORT` serves a model over OpenAI's two APIs, fast enough for a thousand streams at once.

A reply starts with how many user messages the model saw, and the time. The message `stream N SECONDS` is answered with
N tokens, spread over that time. Each event has the fields that OpenAI sends, since reading them is part of the cost.
"""

import asyncio
import json
import sys
import time
import uuid

import uvloop
from aiohttp import web

from benchmarks.apps import text


def _text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _answer(messages):
    """The tokens, and the seconds between them."""
    asked = [message for message in messages if message.get("role") == "user"]
    if (last := _text_of(asked[-1])).startswith("stream "):
        _, count, seconds = last.split()
        return [f"{word} " for word in text.words(int(count))], float(seconds) / int(count)
    return [f"{word} " for word in text.message(f"{len(asked)} {time.time():.6f} ").split()], 0


async def _stream(request, before, tokens, after, pause):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    loop = asyncio.get_running_loop()
    await response.write("".join(before).encode())
    started = loop.time()
    for number, token in enumerate(tokens):
        if pause:
            await asyncio.sleep(max(started + number * pause - loop.time(), 0))
        await response.write(token.encode())
    await response.write("".join(after).encode())
    await response.write_eof()
    return response


def _json(value):
    return json.dumps(value, separators=(",", ":"))


async def _chat(request):
    body = await request.json()
    tokens, pause = _answer(body["messages"])
    common = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": body["model"]}
    common |= {"service_tier": "default", "system_fingerprint": "fp_0123456789"}
    usage = {"prompt_tokens": 100, "completion_tokens": len(tokens), "total_tokens": 100 + len(tokens)}
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", "content": "".join(tokens)}, "finish_reason": "stop"}
        return web.json_response({**common, "object": "chat.completion", "choices": [choice], "usage": usage})

    def chunk(delta, finish=None, usage=None):
        choices = [] if usage else [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
        fields = {"choices": choices, "usage": usage, "obfuscation": text.words(1)[0]}
        return f"data: {_json({**common, 'object': 'chat.completion.chunk', **fields})}\n\n"

    first, last = [chunk({"role": "assistant", "content": ""})], [chunk({}, "stop"), chunk({}, usage=usage)]
    return await _stream(
        request, first, (chunk({"content": token}) for token in tokens), [*last, "data: [DONE]\n\n"], pause
    )


async def _responses(request):
    body = await request.json()
    input = body["input"]
    tokens, pause = _answer([{"role": "user", "content": input}] if isinstance(input, str) else input)
    part = {"type": "output_text", "text": "".join(tokens), "annotations": [], "logprobs": []}
    item = {"type": "message", "id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "status": "completed"}
    usage = {"input_tokens": 100, "output_tokens": len(tokens), "total_tokens": 100 + len(tokens)}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    opened = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "created_at": int(time.time()), "output": []}
    opened |= {"model": body["model"], "status": "in_progress", "tools": [], "tool_choice": "auto", "store": False}
    opened |= {"parallel_tool_calls": True, "text": {"format": {"type": "text"}}}
    whole = {**opened, "status": "completed", "output": [{**item, "content": [part]}], "usage": usage}
    if not body.get("stream"):
        return web.json_response(whole)
    numbers, place = iter(range(sys.maxsize)), {"item_id": item["id"], "output_index": 0, "content_index": 0}

    def event(kind, **fields):
        data = {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}
        return f"event: {data['type']}\ndata: {_json(data)}\n\n"

    def ending():
        yield event("output_text.done", **place, text=part["text"], logprobs=[])
        yield event("content_part.done", **place, part=part)
        yield event("output_item.done", output_index=0, item=whole["output"][0])
        yield event("completed", response=whole)

    opening = [
        event("created", response=opened),
        event("output_item.added", output_index=0, item={**item, "status": "in_progress", "content": []}),
        event("content_part.added", **place, part={**part, "text": ""}),
    ]
    deltas = (
        event("output_text.delta", **place, delta=each, logprobs=[], obfuscation=text.words(1)[0]) for each in tokens
    )
    return await _stream(request, opening, deltas, ending(), pause)


if __name__ == "__main__":
    text.reseed(time.time_ns())
    app = web.Application(client_max_size=1 << 26)
    app.add_routes([web.post("/{_:.*}/chat/completions", _chat), web.post("/{_:.*}/responses", _responses)])
    web.run_app(
        app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, access_log=None, loop=uvloop.new_event_loop()
    )
