"""What the threads of one host share: the table, and what this instance remembers of it."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache
from msgspec import Struct, field

from agentfn.clock import Clock
from agentfn.errors import Unavailable
from agentfn.settings import Settings
from agentfn.tables import Row, Table, Write
from agentfn.threads.codec import Codec
from agentfn.threads.records import Head, TurnRow
from agentfn.threads.retries import Retries
from agentfn.threads.sizes import weight

CACHE_BYTES = 48 * 1024 * 1024
_OVERHEAD = 1200
"""About what Python spends on a head or a turn, beside its content."""

T = TypeVar("T")


class TurnCache(Struct):
    """A thread's ended turns. They cannot change while its generation and revision stay the same."""

    generation: str
    revision: int
    turns: dict[int, TurnRow] = field(default_factory=dict)
    state: tuple[int, bytes] = (0, b"")
    """The state that was used last, and the position of the turn that wrote it."""
    size: int = 0

    def keep(self, row: TurnRow) -> None:
        if row.generation == self.generation and row.position not in self.turns:
            self.turns[row.position] = row
            self.size += weight(row)

    def trim(self, size: int) -> None:
        """Drop the oldest turns until it is no larger than this. The newest are needed most, and for longest."""
        if self.size > size:
            for position in sorted(self.turns):
                if self.size > size and (row := self.turns.pop(position, None)):
                    self.size -= weight(row)


class Seen(Struct, frozen=True):
    """A thread as last read or written."""

    head: Head
    version: str
    cache: TurnCache


class LocalLock:
    """Keeps the turns of one process from racing each other for a head, and wakes those that wait on it."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.watchers: dict[object, Callable[[Head], None]] = {}
        """The running turns, so that a cancel from this process stops them at once."""
        self._written = asyncio.Event()

    def notify(self, head: Head, writer: object) -> None:
        for handle, watcher in [*self.watchers.items()]:
            if handle is not writer:
                watcher(head)
        self._written.set()
        self._written.clear()

    async def wait(self, seconds: float) -> None:
        """Return after the next local write to the thread, or after this long."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._written.wait()


class _Threads(LRUCache[str, Seen]):
    def popitem(self) -> tuple[str, Seen]:
        """Empties what it evicts, which a handle that is still in use would otherwise keep in memory."""
        partition, seen = super().popitem()
        seen.cache.trim(0)
        seen.cache.state = (0, b"")
        return partition, seen


class ThreadStore:
    def __init__(self, table: Table, settings: Settings, clock: Clock) -> None:
        self.table = table
        self.batch_bytes: int | None = getattr(table, "batch_bytes", None)
        """Set for a table that needs small batches."""
        self.settings = settings
        self.clock = clock
        self.codec = Codec(settings.encryption_keys)
        self._cache = _Threads(CACHE_BYTES, _size)
        self._marks: LRUCache[str, float] = LRUCache(10_000)
        self._locks: WeakValueDictionary[tuple[int, str], LocalLock] = WeakValueDictionary()
        self._lock = threading.Lock()  # A host may serve several threads' event loops.

    def recall(self, partition: str) -> Seen | None:
        with self._lock:
            return self._cache.get(partition)

    def remember(self, partition: str, seen: Seen | None) -> None:
        with self._lock:
            self._cache.pop(partition, None)
            if seen:
                seen.cache.trim(CACHE_BYTES - _OVERHEAD - len(seen.cache.state[1]))
            if seen and not seen.head.deleted and _size(seen) <= CACHE_BYTES:
                self._cache[partition] = seen

    def marked_at(self, partition: str) -> float:
        """When this instance last wrote the mark of a shared partition."""
        with self._lock:
            return self._marks.get(partition, float("-inf"))

    def note_mark(self, partition: str, time: float) -> None:
        with self._lock:
            self._marks[partition] = time

    def local_lock(self, partition: str) -> LocalLock:
        with self._lock:
            return self._locks.setdefault((id(asyncio.get_running_loop()), partition), LocalLock())

    async def read(self, partition: str, start: str, end: str, limit: int) -> list[Row]:
        return await self.retry(lambda: self.table.read(partition, start, end, limit))

    async def scan(self, partition: str, prefix: str, after: str = "", page: int = 100) -> AsyncIterator[list[Row]]:
        """Pages of the rows whose keys start with `prefix`, beginning after the key `after`."""
        start = after + "-" if after else prefix or "-"
        while True:
            rows = await self.read(partition, start, prefix + "zz", page)
            if rows:
                yield rows
            if len(rows) < page:
                return
            start = rows[-1].key + "-"

    async def write(self, partition: str, batch: Sequence[Write]) -> None:
        """A batch with no conditions, for the rows outside threads."""
        await self.retry(lambda: self.table.write(partition, batch))

    async def retry(self, call: Callable[[], Awaitable[T]]) -> T:
        """Repeat a call that is safe to repeat, while the service is unavailable."""
        retries = Retries(self.clock)
        while True:
            try:
                return await call()
            except Unavailable:
                if not await retries.again():
                    raise


def _size(seen: Seen) -> int:
    return _OVERHEAD + seen.cache.size + len(seen.cache.state[1])
