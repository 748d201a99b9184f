"""Ends a stream that follows a turn before the platform ends its request."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from agentfn import Event, TurnStream, Unavailable


class FollowLimit:
    """How long one request may follow a background turn, counted from now. `None` is no limit.

    A background turn has no deadline. Past the platform's own, the client would get no last event or, where responses
    are buffered, no event at all.
    """

    def __init__(self, seconds: float | None) -> None:
        self._deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds

    def apply(self, stream: TurnStream) -> TurnStream:
        return stream if self._deadline is None else TurnStream(self._batches(stream))

    async def _batches(self, stream: TurnStream) -> AsyncGenerator[list[Event], None]:
        async with aclosing(stream.batches()) as batches:
            yield await anext(batches)  # Never cut short: it has the turn's id, which the client needs to resume.
            while True:
                try:
                    async with asyncio.timeout_at(self._deadline):
                        batch = await anext(batches, None)
                except TimeoutError:
                    message = "This request has run out of time. The turn goes on: follow it again."
                    raise Unavailable(message, code="follow_timeout") from None
                if batch is None:
                    return
                yield batch
