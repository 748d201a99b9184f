"""Bounds the memory that a process spends on reading large turns back to clients, however many ask or stall."""

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

from agentfn.errors import Unavailable

BUDGET_BYTES = 192 * 1024 * 1024
SMALL_BYTES = 256 * 1024
"""Anything smaller is not counted, and never waits."""
STALLED_SECONDS = 2
"""A client that takes nothing for this long is dropped, if its memory is needed."""
_UNSENT_SECONDS = 5
"""What a request read stops counting if it is not being sent by then. Such a request is running a turn."""
_PATIENCE_SECONDS = 30

_current: ContextVar["MemoryShare | None"] = ContextVar("memory_share", default=None)
_holders: dict["MemoryShare", None] = {}
"""The oldest first."""


class MemoryShare:
    """What one request holds. A server enters it for the request, and `drop` must end that request, from any thread."""

    def __init__(self, drop: Callable[[], object]) -> None:
        self.drop = drop
        self.size = 0
        self.is_sending = False
        self.moved_at = 0.0
        self.is_over = False
        """Its request has ended. Work that the request left running still sees it."""

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.is_over = True
        self.sent()
        _current.reset(self._token)

    def sending(self, size: int) -> None:
        """The next piece of a body of this size is about to be sent."""
        self.size, self.is_sending, self.moved_at = max(self.size, size), True, time.monotonic()
        if self not in _holders:
            _holders[self] = None
            _has_room(self, 0)

    def sent(self) -> None:
        self.size, self.is_sending = 0, False
        _holders.pop(self, None)


async def make_room(size: int) -> None:
    """Wait until the running request may read this many bytes for its client. It needs about twice that."""
    if size < SMALL_BYTES or (share := _current.get()) is None or share.is_over:
        return
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while not _has_room(share, 2 * size):
        if time.monotonic() > give_up:
            raise Unavailable("Too many large replies are being read at once. Try again.", code="too_many_readers")
        await asyncio.sleep(0.05)
    if not share.is_over:
        share.size, share.moved_at = share.size + 2 * size, time.monotonic()
        _holders[share] = None


def _has_room(share: MemoryShare, size: int) -> bool:
    """The oldest holder always has, so that one reply of any size can be finished."""
    now = time.monotonic()
    counted = [each for each in list(_holders) if each.is_sending or now - each.moved_at < _UNSENT_SECONDS]
    if not counted or counted[0] is share or size + sum(each.size for each in counted) <= BUDGET_BYTES:
        return True
    for each in counted:
        if each.is_sending and now - each.moved_at > STALLED_SECONDS:
            each.drop()
    return False
