"""Makes large requests, turns and replies wait for one another when together they would not fit the instance.

Each request and each turn has a `MemoryShare` of one budget, and asks before it takes anything large into memory.
docs/maintainers/sizes.md has the rules, and the measurements behind these numbers.
"""

import asyncio
import contextlib
import functools
import gc
import math
import os
import threading
import time
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from pathlib import Path
from typing import Literal, Self

from agentfn import limits
from agentfn.errors import TooLarge, Unavailable
from agentfn.settings import Settings

SMALL_BYTES = 256 * 1024
"""A smaller body, stored row or tool result is not counted, and never waits."""
SMALL_TURN_BYTES = 1024 * 1024
"""The same for a turn's input and history."""
STALLED_SECONDS = 2
"""A client that sends or takes nothing for this long is dropped, if its memory is needed."""
PATIENCE_SECONDS = 30
TURN_COPIES = 6
"""How many times over a turn holds its history, on the way from the store to the model."""
_COPIES_WITH_EMOJI = 9
_RESULT_COPIES = 12
_IDLE_BYTES = 224 * 2**20
"""What a server and its cache take, with what the allocator has not given back."""
_UNSENT_SECONDS = 5
"""What a request has read stops counting if it is not being sent by then. Such a request is following a turn."""
_POLL_SECONDS = 0.05
_PLATFORM_MEGABYTES = ("WEBSITE_MEMORY_LIMIT_MB", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE")
_CONTAINER_BYTES = Path("/sys/fs/cgroup/memory.max")

_Kind = Literal["arrived", "read", "turn"]
_PART_OF_BUDGET: dict[_Kind, float] = {"arrived": 1 / 6, "read": 1 / 2, "turn": 1}
"""What has `arrived` is a body or a tool's result. It stays while its turn waits, so it must leave room for turns."""
_LITTLE = 1 / 16
"""The part of the budget that others may have beside a share that is too large for it."""

_current: ContextVar["MemoryShare | None"] = ContextVar("memory_share", default=None)
_holders: set["MemoryShare"] = set()
_last_results: dict[Hashable, int] = {}
"""The size of the last result of each tool that has returned a large one."""
_uncollected = 0
"""What the turns that have ended since the last garbage collection had between them."""
_lock = threading.Lock()  # A process may run several event loops.


@functools.cache
def budget(megabytes: float | None) -> float:
    """The bytes that all shares may have between them, on an instance of this size or else of the size it shows."""
    sizes = [int(text) * 2**20 for name in _PLATFORM_MEGABYTES if (text := os.environ.get(name, "")).isdecimal()]
    with contextlib.suppress(OSError, ValueError):  # The file says "max" if there is no limit.
        sizes.append(int(_CONTAINER_BYTES.read_text()))
    if hasattr(os, "sysconf"):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return (megabytes * 2**20 if megabytes else min(filter(None, sizes), default=math.inf)) - _IDLE_BYTES


class MemoryShare:
    """What one request or one turn holds, for the length of a `with` block.

    A share never waits for those that it was entered inside, since they are waiting for it.
    """

    def __init__(self, settings: Settings, patience: float = PATIENCE_SECONDS) -> None:
        self._megabytes, self._patience = settings.memory_mb, patience
        self._held: dict[_Kind, int] = {"arrived": 0, "read": 0, "turn": 0}
        self._chain: tuple[MemoryShare, ...] = ()
        """This share and those around it. It is emptied at the end, since work may outlive its request."""
        self._waits = 0
        self._moved_at = 0.0
        self._drop: Callable[[], object] | None = None

    @staticmethod
    def current() -> "MemoryShare | None":
        return share if (share := _current.get()) and share._chain else None

    def __enter__(self) -> Self:
        outer = self.current()
        self._chain = (self, *outer._chain) if outer else (self,)
        self._token = _current.set(self)
        if outer and outer._held["read"]:  # What a request has read is for the turn that it now starts.
            self._hold("turn", outer._held["read"])
            outer._hold("read", 0)
        return self

    def __exit__(self, *_: object) -> None:
        global _uncollected
        self._chain, self._drop = (), None
        with _lock:
            _uncollected += self._held["turn"]
            _holders.discard(self)
        _current.reset(self._token)

    async def receive(self, size: int) -> None:
        """Wait until a body of this size may be read and decoded. A later call corrects the size."""
        if (more := 3 * size - self._held["arrived"]) < 0:
            self._hold("arrived", 3 * size)
        elif size >= SMALL_BYTES:  # Even for no more bytes: a large turn may have begun while the body was read.
            await self._take("arrived", more, self._patience)

    async def read(self, size: int) -> None:
        """Wait until there is room for this many more bytes, which are to be sent or handed to a turn."""
        await self._take("read", size, self._patience)

    async def run(self, size: int, patience: float) -> None:
        """Wait until there is room for a turn with this much input and history."""
        if size >= SMALL_TURN_BYTES and (more := TURN_COPIES * size - self._held["turn"]) > 0:
            await self._take("turn", more, patience)

    async def expect_result(self, tool: Hashable) -> int:
        """Before a tool is called, wait for room for a result as large as its last. Returns that size."""
        if size := _last_results.get(tool, 0):
            try:
                await self._take("arrived", size, PATIENCE_SECONDS)
            except Unavailable:  # A guess is no reason to fail a turn.
                return 0
        return size

    async def add_result(self, tool: Hashable, size: int, expected: int) -> None:
        """Wait until the turn may go on with a tool's result. The tool has run, so the turn is never refused for it."""
        if size < SMALL_BYTES:
            size = 0
        if size or expected:
            _last_results[tool] = size
            self._hold("arrived", self._held["arrived"] + size - expected)
        if size:
            await self._take("turn", _RESULT_COPIES * size, math.inf)
            self._hold("arrived", self._held["arrived"] - size)

    @property
    def history_with_emoji(self) -> float:
        """How much history fits if it has an emoji, which makes a model's client take four bytes a character."""
        return max(budget(self._megabytes) / _COPIES_WITH_EMOJI, limits.HISTORY_BYTES / 2)

    def require_fit(self, size: int) -> None:
        """Refuse to load a whole thread of this size, if that is more than the instance can hold."""
        if size > (most := max(budget(self._megabytes) / TURN_COPIES, limits.HISTORY_BYTES)):
            message = f"This instance can load a whole thread of up to {most // 2**20:.0f} MB. Use a larger instance."
            raise TooLarge(message, code="thread_too_large")

    def waiting_for_client(self, drop: Callable[[], object] | None) -> None:
        """Call this at each piece of a large body or reply, and with `None` at its end.

        If the client stalls, `drop` may be called from any thread, and must end the request.
        """
        self._drop, self._moved_at = drop, time.monotonic()

    def sending(self, size: int) -> None:
        """A reply of this size is being sent. With 0, it has been, and what was read for it is free."""
        self._hold("read", size and max(self._held["read"], size))

    def _hold(self, kind: _Kind, size: int) -> None:
        with _lock:
            self._held[kind] = size
            if self._chain:
                _holders.add(self)

    async def _take(self, kind: _Kind, size: int, patience: float) -> None:
        chain, polled = self._chain, time.monotonic()
        give_up = polled + patience
        for share in chain:
            share._waits += 1
        try:
            while not self._try_to_take(kind, size):
                if polled >= give_up:
                    raise Unavailable("This instance has no memory to spare now. Try again.", code="memory_full")
                await asyncio.sleep(_POLL_SECONDS)
                before, polled = polled, time.monotonic()
                if polled - before < 4 * _POLL_SECONDS:  # If the event loop was held up, so were its clients.
                    _drop_stalled(polled)
        finally:
            for share in chain:
                share._waits -= 1
        _collect_after(budget(self._megabytes) / 4)

    def _try_to_take(self, kind: _Kind, size: int) -> bool:
        with _lock:
            now, most = time.monotonic(), budget(self._megabytes)
            for share in _holders:
                if not (share._drop or share._waits) and now - share._moved_at > _UNSENT_SECONDS:
                    share._held["read"] = 0
            if not (self._fits(kind, size, most) or self._may_go_alone(kind, most)):
                return False
            self._held[kind] += size
            self._moved_at = now
            if self._chain:
                _holders.add(self)
            return True

    def _fits(self, kind: _Kind, size: int, most: float) -> bool:
        """While half of the budget is free, one share may pass its kind's part if the others of that kind are small."""
        total = size + sum(sum(share._held.values()) for share in _holders)
        held = [size + self._held[kind], *(share._held[kind] for share in _holders if share is not self)]
        if sum(held) <= most * _PART_OF_BUDGET[kind]:
            return total <= most
        return total <= most / 2 and sum(held) - max(held) <= most * _LITTLE

    def _may_go_alone(self, kind: _Kind, most: float) -> bool:
        """Whether to go past the budget, because no other share is about to free much. So work of any size gets done.

        A share that waits for memory frees none. Only one that holds some itself may pass it, or more would pile up.
        """
        kinds: tuple[_Kind, ...] = ("arrived", "read", "turn") if kind == "arrived" else ("read", "turn")
        is_holding = any(share._held[each] for share in self._chain for each in kinds)
        others = (share for share in _holders if share not in self._chain and not (share._waits and is_holding))
        return sum(share._held[each] for share in others for each in kinds) <= max(most, 0) * _LITTLE


def _collect_after(size: float) -> None:
    """The framework leaves a turn's tool results in reference cycles, and Python counts objects, not bytes."""
    global _uncollected
    if _uncollected > size:
        _uncollected = 0
        gc.collect()


def _drop_stalled(now: float) -> None:
    with _lock:
        drops = [share._drop for share in _holders if share._drop and now - share._moved_at > STALLED_SECONDS]
    for drop in drops:
        drop()


async def make_room(size: int, copies: int = 2) -> None:
    """Wait until the running request may read this many bytes from the store, which it will hold so many times over."""
    if size >= SMALL_BYTES and (share := MemoryShare.current()):
        await share.read(copies * size)
