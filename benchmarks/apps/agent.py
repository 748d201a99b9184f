"""The agent that every host serves, on a scripted model. Run as a script, it answers once, with no host at all.

A reply starts with how many user messages the model saw and when it was called. The message `stream N SECONDS` is
answered with N tokens, spread over that time, and `call TOOL N` with N calls at once. A streamed `hold` never ends: the
model prints when it starts, and when it is stopped.
"""

import asyncio
import time

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    Message,
)
from agent_framework.observability import ChatTelemetryLayer

from benchmarks.apps import text

NAME = "bench"

text.reseed(time.time_ns())


class _Script(BaseChatClient):
    model = "scripted"

    def _inner_get_response(self, *, messages, stream, options, **kwargs):
        request = messages[-1].text
        reply = text.message(f"{sum(message.role == 'user' for message in messages)} {time.time():.6f} ")
        return self._build_response_stream(_updates(request, reply)) if stream else _response(request, reply)


class ScriptedClient(FunctionInvocationLayer, ChatMiddlewareLayer, ChatTelemetryLayer, _Script):
    """Has the layers of a real client, so the framework does its usual work."""


async def _response(request, reply):
    if request.startswith("call "):
        _, name, count = request.split()
        ids = [f"call_{time.time_ns()}_{number}" for number in range(int(count))]
        calls = [Content.from_function_call(id, name, arguments=f'{{"order": "{id}"}}') for id in ids]
        return ChatResponse(messages=[Message("assistant", calls)], finish_reason="tool_calls")
    return ChatResponse(messages=[Message("assistant", [reply])], finish_reason="stop")


async def _updates(request, reply):
    if request == "hold":
        await _hold()
    tokens, pause = [f"{word} " for word in reply.split()], 0
    if request.startswith("stream "):
        _, count, seconds = request.split()
        tokens, pause = [f"{word} " for word in text.words(int(count))], float(seconds) / int(count)
    for token in tokens:
        if pause:
            await asyncio.sleep(pause)
        yield ChatResponseUpdate(role="assistant", contents=[Content.from_text(token)])
    yield ChatResponseUpdate(role="assistant", finish_reason="stop")


async def _hold():
    print("holding", flush=True)
    try:
        await asyncio.Event().wait()
    finally:
        print("stopped", flush=True)


def build_agent(client=None, **arguments):
    return Agent(client=client or ScriptedClient(), name=NAME, instructions="Answer briefly.", **arguments)


async def _answer_once():
    print((await build_agent().run(text.message())).text, flush=True)


if __name__ == "__main__":
    asyncio.run(_answer_once())
