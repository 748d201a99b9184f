"""JSON, errors and server-sent events, as every protocol sends them."""

import asyncio
import math
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agentfn import AgentfnError, Busy, Conflict, Event, TurnStream

KEEP_ALIVE_SECONDS = 10
_STALLED_SECONDS = 120
_encode = msgspec.json.Encoder().encode


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_encode(content), status, headers, "application/json")


def as_text(value: Any) -> str:
    """Text as it is, and any other value as its JSON."""
    return value if isinstance(value, str) else _encode(value).decode()


def error_headers(error: AgentfnError) -> dict[str, str]:
    """What tells a client whether, and when, to try again."""
    headers = {}
    if error.status == 401:
        headers["www-authenticate"] = "Bearer"
    if error.retry_after is not None or error.status == 503:
        headers["retry-after"] = str(math.ceil(1 if error.retry_after is None else error.retry_after))
    final = isinstance(error, Conflict) and not isinstance(error, Busy) and error.retry_after is None
    if error.tools_ran or final or error.code in ("token_budget_spent", "insufficient_quota"):
        headers["x-should-retry"] = "false"
    return headers


def plain_error(error: AgentfnError) -> Response:
    """OpenAI's form of an error, which agentfn's own routes use too."""
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    kind = kinds.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    body = {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    return json_response({"error": body}, error.status, error_headers(error))


def sse(data: Any, event: str | None = None) -> bytes:
    """One server-sent event with JSON data."""
    return b"%sdata: %s\n\n" % (b"event: %s\n" % event.encode() if event else b"", _encode(data))


async def start(stream: TurnStream) -> AsyncGenerator[list[Event], None]:
    """Wait for a turn to start, so that a refusal is still an HTTP error, and return all its batches of events."""

    async def batches() -> AsyncGenerator[list[Event], None]:
        async with aclosing(stream.batches()) as source:
            first = await anext(source)
            yield []
            yield first
            async for batch in source:
                yield batch

    started = batches()
    await anext(started)
    return started


class EventStream(Response):
    """Sends each chunk as it comes, and a comment whenever the stream has been quiet. It always closes `chunks`."""

    media_type = "text/event-stream"

    def __init__(self, chunks: AsyncGenerator[bytes, None], headers: Mapping[str, str] | None = None) -> None:
        self.status_code = 200
        self.background = None
        self.init_headers({"cache-control": "no-cache", "x-accel-buffering": "no", **(headers or {})})
        self._chunks = chunks
        self._sent_at = 0.0
        self._sending = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        clock = asyncio.get_running_loop().time
        async with aclosing(self._chunks) as chunks, asyncio.timeout(None) as stall:
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            self._sent_at = clock()
            keeping_alive = asyncio.create_task(self._keep_alive(send, stall))
            try:
                async for chunk in chunks:
                    if chunk:
                        self._sending, self._sent_at = True, clock()
                        await send({"type": "http.response.body", "body": chunk, "more_body": True})
                        self._sending = False
            finally:
                keeping_alive.cancel()
            await send({"type": "http.response.body", "body": b""})

    async def _keep_alive(self, send: Send, stall: asyncio.Timeout) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            quiet = clock() - self._sent_at
            if self._sending and quiet > _STALLED_SECONDS:
                return stall.reschedule(clock())  # The client has stopped reading.
            if quiet >= KEEP_ALIVE_SECONDS and not self._sending:
                self._sent_at, quiet = clock(), 0
                await send({"type": "http.response.body", "body": b": keep-alive\n\n", "more_body": True})
            await asyncio.sleep(KEEP_ALIVE_SECONDS - quiet % KEEP_ALIVE_SECONDS)
