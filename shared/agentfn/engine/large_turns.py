"""Makes large turns wait for one another when together they would not fit the instance's memory."""

import asyncio
import contextlib
import functools
import math
import os
import threading
from contextlib import AsyncExitStack
from contextvars import ContextVar
from pathlib import Path

from agentfn.clock import poll_delays
from agentfn.errors import Unavailable

SMALL_BYTES = 1024 * 1024
"""A turn with less input and history than this is not counted, and never waits."""
_IDLE_BYTES = 128 * 1024 * 1024
"""What a server and its cache take."""
_COPIES = 6
"""How many times over a turn holds its history, on the way from the store to the model."""
_PLATFORM_MEGABYTES = ("WEBSITE_MEMORY_LIMIT_MB", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE")
_CONTAINER_BYTES = Path("/sys/fs/cgroup/memory.max")

_held: dict["Reservation", int] = {}
_lock = threading.Lock()  # A process may run several event loops.
_outer: ContextVar["Reservation | None"] = ContextVar("large_turns", default=None)


@functools.cache
def budget() -> float:
    """The input and history that running turns may have between them. An instance that states no size has no bound."""
    sizes = [int(text) * 2**20 for name in _PLATFORM_MEGABYTES if (text := os.environ.get(name, "")).isdecimal()]
    with contextlib.suppress(OSError, ValueError):  # The file says "max" if there is no limit.
        sizes.append(int(_CONTAINER_BYTES.read_text()))
    return (min(filter(None, sizes), default=math.inf) - _IDLE_BYTES) / _COPIES


class Reservation:
    """One turn's part of the budget, which it holds until `cleanup` closes."""

    def __init__(self, input_bytes: int, patience: float, cleanup: AsyncExitStack) -> None:
        self._input_bytes, self._patience, self._cleanup = input_bytes, patience, cleanup

    async def reserve(self, history_bytes: int) -> None:
        """Wait until there is room for the turn with this much history. Alone, a turn of any size has room."""
        size, outer = self._input_bytes + history_bytes, _outer.get()
        if size < SMALL_BYTES or size <= _held.get(self, 0):
            return
        if outer is not self:
            if outer in _held:  # A tool of that turn started this one, and waits for it.
                return
            self._cleanup.callback(_outer.reset, _outer.set(self))
            self._cleanup.callback(self._release)
        self._release()  # Two turns that each kept what they had could wait for each other for ever.
        now, delays = asyncio.get_running_loop().time, poll_delays(0.25)
        give_up = now() + self._patience
        while not self._take(size):
            if now() >= give_up:
                message = "This instance has no memory for another large turn now. Try again."
                raise Unavailable(message, code="too_many_large_turns")
            await asyncio.sleep(next(delays))

    def _take(self, size: int) -> bool:
        with _lock:
            if has_room := not _held or size + sum(_held.values()) <= budget():
                _held[self] = size
            return has_room

    def _release(self) -> None:
        with _lock:
            _held.pop(self, None)
