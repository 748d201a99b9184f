"""A turn's events on their way to whoever listens."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing
from itertools import groupby
from typing import Self

from agentfn.targets.output import merge
from agentfn.turn import Ended, Event, Reasoning, Text, Turn


class Feed:
    """Events from one task to another. The sender never waits."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._ready = asyncio.Event()
        self._closed = False

    def put(self, event: Event) -> None:
        if not self._events:
            self._ready.set()
        self._events.append(event)

    def close(self) -> None:
        self._closed = True
        self._ready.set()

    async def batches(self) -> AsyncGenerator[list[Event], None]:
        """All that is waiting, as soon as anything is."""
        while self._events or not self._closed:
            if self._events:
                events, self._events = self._events, []
                yield coalesce(events) if len(events) > 1 else events
            else:
                self._ready.clear()
                await self._ready.wait()


def coalesce(events: Iterable[Event]) -> list[Event]:
    """The same events, with neighbouring pieces of one text joined."""
    joined: list[Event] = []
    for part, group in groupby(events, lambda event: event.part if isinstance(event, Text | Reasoning) else None):
        pieces = list(group)
        joined += pieces if part is None else [merge(pieces)]  # type: ignore[arg-type]
    return joined


class TurnStream:
    """The events of one turn: `Started`, its parts, and `Ended`. It can be read once.

    A request that is refused raises before the first event. Closing the stream early cancels a foreground turn.
    """

    def __init__(self, batches: AsyncGenerator[list[Event], None]) -> None:
        self._batches = batches
        self._closing = asyncio.Lock()

    def batches(self) -> AsyncGenerator[list[Event], None]:
        """The events in the groups in which they are ready. A failure is reported by `Ended` alone."""
        return self._batches

    async def __aiter__(self) -> AsyncIterator[Event]:
        """The events one by one. A failed turn's error is raised after its `Ended`."""
        async with self:
            async for batch in self._batches:
                for event in batch:
                    yield event
                    if isinstance(event, Ended):
                        event.turn.unless_failed()

    async def result(self) -> Turn:
        """The turn as it ended, whether or not it failed."""
        last = None
        async with aclosing(self._batches) as batches:
            async for batch in batches:
                last = batch[-1]
        if not isinstance(last, Ended):
            raise RuntimeError("This stream has already been read.")
        return last.turn

    async def aclose(self) -> None:
        # After a `break`, Python closes the loop's iterator in a task of its own, which may be here at the same time.
        async with self._closing:
            await self._batches.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
