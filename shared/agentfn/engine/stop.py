"""Stopping a turn from outside, without ever cutting short the write that claims or ends it."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Literal

Reason = Literal["deadline", "left", "lost", "shutdown"]
_GRACE_SECONDS = 2


class Stopped(Exception):
    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class Stop:
    def __init__(self, seconds: float | None) -> None:
        self.loop = asyncio.get_running_loop()
        self._deadline = None if seconds is None else self.loop.time() + seconds
        self._reason: Reason | None = None
        self._scope: asyncio.Timeout | None = None
        self._shields = 0

    @property
    def seconds_left(self) -> float:
        return math.inf if self._deadline is None else self._deadline - self.loop.time()

    @property
    def shielded(self) -> bool:
        return self._shields > 0

    def request(self, reason: Reason) -> None:
        if self._reason in (None, "left"):
            self._reason = reason
        self._apply()

    @asynccontextmanager
    async def stoppable(self) -> AsyncIterator[None]:
        """Raises `Stopped` if a stop or the deadline comes before the end of the block."""
        if self._reason:
            raise Stopped(self._reason)
        self._scope = scope = asyncio.timeout_at(self._deadline)
        try:
            async with scope:
                yield
        except Exception:
            if not scope.expired():
                raise
        finally:
            self._scope = None
        if scope.expired():  # Also if the user's code swallowed the cancellation.
            raise Stopped(self._reason or "deadline")

    @contextmanager
    def shield(self) -> Iterator[None]:
        """Protect an approved tool, which runs only once: ignore a client that leaves, and delay a shutdown."""
        self._shields += 1
        try:
            yield
        finally:
            self._shields -= 1
            self._apply()

    def _apply(self) -> None:
        scope = self._scope
        if self._reason is None or scope is None or scope.expired() or (self._shields and self._reason == "left"):
            return
        when = self.loop.time() + (_GRACE_SECONDS if self._shields and self._reason == "shutdown" else 0)
        scope.reschedule(min(when, scope.when() or when))
