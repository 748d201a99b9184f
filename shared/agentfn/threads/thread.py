"""One thread's partition: reading its rows, and the conditional write that every change goes through."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agentfn import telemetry
from agentfn.errors import AgentfnError, NotFound, Unavailable, Unreadable
from agentfn.ids import LAST_POSITION
from agentfn.tables import MAX_BATCH_BYTES, MAX_VALUE_BYTES, Delete, Insert, Put, Refused, Replace, Row, Write
from agentfn.threads.chunks import whole_values
from agentfn.threads.codec import chunk_keys, chunks_of, outline_in, split
from agentfn.threads.placeholders import placeholders_in, with_placeholders, with_texts
from agentfn.threads.records import HEAD, Blob, Head, Record, TurnRow, text_size, turn_key
from agentfn.threads.retries import Retries, retry_for
from agentfn.threads.sizes import LARGE, Outline, outline_for, weight
from agentfn.threads.store import CACHE_BYTES, Seen, ThreadStore, TurnCache
from agentfn.threads.views import ended_turn

ALL_TURNS = 2000
"""The most turns that one call to the store reads."""
_ROWS_A_SWEEP = 50
_WRITE_ID, _WRITES_KEPT = 5, 24
_RACES = 40
_CHUNKS_WITH_ROW = 2

R = TypeVar("R", bound=Record)


class Change(Struct, frozen=True):
    """The next head, and the rows that are written with it."""

    head: Head
    writes: Sequence[Write] = ()
    ended: Sequence[TurnRow] = ()
    """Other attempts' turns that this change ends. They are reported once it has landed."""

    def then(self, later: "Change") -> "Change":
        """Both changes as one. `later` must have been made from this one's head."""
        return Change(later.head, [*self.writes, *later.writes], [*self.ended, *later.ended])


Decide = Callable[[Head | None], Awaitable[Change | None]]
Check = Callable[[Head | None], Head]
"""Returns the head if the writer may still write, and raises if not."""
Room = Callable[[int], Awaitable[None]]
"""Waits until there is memory for this many more bytes."""


def no_such_thread() -> NotFound:
    return NotFound("No such thread. It may have been deleted.", code="thread_not_found")


def no_such_turn(param: str | None = None) -> NotFound:
    return NotFound("No such turn. It may have been deleted, or never stored.", code="turn_not_found", param=param)


def thread_changed() -> Unavailable:
    return Unavailable("The thread changed while it was in use. Try again.", code="thread_changed")


class Thread:
    """A handle on a thread, for one operation. It starts from the cached head, and a write fails if that is stale."""

    def __init__(self, store: ThreadStore, partition: str) -> None:
        self.store = store
        self.partition = partition
        self.id = partition[-32:]
        self.local = store.local_lock(partition)
        self._seen: Seen | None = None
        self._absent = False
        self._unopened: tuple[TurnCache | None, dict[int, Row]] = (None, {})
        """Turn rows that were read but not yet decoded in full.

        They are valid only while that cache is the current one.
        """

    def assume_new(self) -> None:
        """Skip the first read, for a thread whose id was just made."""
        self._absent = True

    @property
    def head(self) -> Head | None:
        return self._seen.head if self._seen else None

    @property
    def cache(self) -> TurnCache:
        if self._seen is None:
            raise no_such_thread()
        return self._seen.cache

    def live(self, head: Head | None) -> Head:
        """The head, unless the thread is missing, deleted or expired."""
        if head is None or not self.is_live(head):
            raise no_such_thread()
        return head

    def is_live(self, head: Head) -> bool:
        return not head.deleted and (head.expires is None or head.expires > self.store.clock.now())

    def same_generation(self) -> Check:
        """A check that the thread is still the one that this handle has seen."""
        generation = self.live(self.head).generation

        def check(head: Head | None) -> Head:
            if (head := self.live(head)).generation != generation:
                raise no_such_thread()
            return head

        return check

    async def refresh(self, turns: int = 0) -> Head | None:
        """Read the head and, in the same call, up to this many of the newest turns that are not cached."""
        before = self._seen
        known = self.store.recall(self.partition) or before
        newest = max(known.cache.turns, default=0) if known and turns else 0
        end = turn_key(newest + 1) if turns else HEAD
        rows = await self.store.read(self.partition, HEAD, end, 1 + min(turns, ALL_TURNS))
        self._absent = not rows or rows[0].key != HEAD
        if self._absent:
            self._see(None)
            return None
        head = self.store.codec.decode(self.partition, HEAD, rows[0].value, Head)
        if self._seen and self._seen is not before and self._seen.head.serial > head.serial:
            return self._seen.head  # Another task that shares this handle saw a later one meanwhile.
        self._see(Seen(head, rows[0].version, _cache_for(head, known)))
        if len(rows) > 1 and not head.deleted:
            self._rows_for(self.cache).update((_position(row), row) for row in rows[1:])
        return head

    async def turn(self, position: int) -> TurnRow | None:
        """An ended turn, as of the head last seen or later."""
        row = await self.outline(position)
        return (await self.whole([row]))[0] if isinstance(row, Outline) else row

    async def outline(self, position: int, ahead: int = 1, newest: int = 0) -> TurnRow | None:
        """A turn that is small or cached, or else only its outline, which `whole` completes.

        If the store must be read, the call takes `ahead` turns: from this one back or, given `newest`, from it on.
        """
        cache = self.cache
        if (row := cache.turns.get(position)) or position <= 0:
            return row
        rows = self._rows_for(cache)
        if position not in rows:
            if newest:
                first, last = min(position + ahead - 1, newest), position
            else:
                cached = max((other for other in list(cache.turns) if other < position), default=0) if ahead > 1 else 0
                first, last = position, max(position - ahead, cached) + 1
            read = await self.store.read(self.partition, turn_key(first), turn_key(last), first - last + 1)
            rows.update((_position(each), each) for each in read)
            self.weigh()
        if (stored := rows.get(position)) is None:
            return cache.turns.get(position)  # Another task that shares this handle may have opened it.
        if outline := outline_in(stored.value):
            row = self.store.codec.decode(self.partition, stored.key, outline, Outline)
        else:
            cache.keep(row := await self.decode(stored, TurnRow))
            rows.pop(position, None)
            if weight(row) > LARGE or not rows:
                self.weigh()
        return row if row.generation == cache.generation else None

    async def whole(self, turns: Sequence[TurnRow]) -> list[TurnRow]:
        """These turns, which `outline` gave, each with its content."""
        cache, found, rows = self.cache, dict[int, TurnRow](), list[Row]()
        for position in sorted((row.position for row in turns if isinstance(row, Outline)), reverse=True):
            unopened = self._rows_for(self.cache)
            if (row := await self.outline(position)) is None:  # It is read again only if the thread was edited since.
                raise await self.why_missing(cache)
            if isinstance(row, Outline):
                rows.append(unopened.pop(position))
            else:
                found[position] = row
        keys = (row.key for row in rows)
        async for value in whole_values(self.store, rows):
            if value is None:
                raise thread_changed()
            row = await self._with_texts(self.store.codec.decode(self.partition, next(keys), value, TurnRow))
            cache.keep(found.setdefault(row.position, row))
        self.weigh()
        return [found.get(row.position, row) for row in turns] if found else list(turns)

    def _rows_for(self, cache: TurnCache) -> dict[int, Row]:
        if self._unopened[0] is not cache:
            self._unopened = (cache, {})
        return self._unopened[1]

    async def why_missing(self, cache: TurnCache) -> AgentfnError:
        """The error for a row that the turns in this cache need, and that is not there."""
        head = await self.refresh()
        if head is None or head.deleted or head.generation != cache.generation:
            return no_such_thread()
        return broken_chain() if head.revision == cache.revision else thread_changed()

    async def get(self, key: str, kind: type[R], room: Room | None = None) -> R | None:
        rows = await self.store.read(self.partition, key, key, 1)
        return await self.decode(rows[0], kind, room) if rows else None

    async def get_outline(self, key: str, kind: type[R]) -> R | None:
        """As `get`, but a large turn or request comes without its content."""
        rows = await self.store.read(self.partition, key, key, 1)
        if rows and (outline := outline_in(rows[0].value)):
            return self.store.codec.decode(self.partition, key, outline, kind)
        return await self.decode(rows[0], kind) if rows else None

    async def decode(self, row: Row, kind: type[R], room: Room | None = None) -> R:
        """The whole record. `room` is asked before each step that makes it larger."""
        if room:  # The last chunk may be nearly empty.
            await room(stored := len(chunk_keys(row.key, row.value)[:-1]) * MAX_VALUE_BYTES)
        value = await self.whole_value(row)
        if room:
            await room(self.store.codec.size_of(self.partition, row.key, value) - stored)
        return await self._with_texts(self.store.codec.decode(self.partition, row.key, value, kind), room)

    async def _with_texts(self, record: R, room: Room | None = None) -> R:
        if not (keys := placeholders_in(record)):
            return record
        if room:
            await room(sum(map(text_size, keys)))
        texts = {}
        for key in dict.fromkeys(keys):
            if (text := await self.get(key, Blob)) is None:  # The turn has been edited or deleted since it was read.
                raise thread_changed()
            texts[key] = text.data
        return with_texts(record, texts)

    async def whole_value(self, row: Row) -> bytes:
        """A row's value, gathered from its chunks if it has any."""
        if chunks_of(row.key, row.value) is None:
            return row.value
        [value] = [each async for each in whole_values(self.store, [row])]
        if value is None:
            raise thread_changed()
        return value

    def encode(self, key: str, record: Record) -> bytes:
        """The value of a row that is always small."""
        return self.store.codec.encode(self.partition, key, record)

    async def stage(
        self, key: str, record: Record, check: Check, texts: Mapping[str, bytes] | None = None
    ) -> list[Write]:
        """The writes that store a record of any size. If it has too many chunks for one batch, some are written now.

        `texts` are those of the record's turn that have rows of their own.
        """
        outline = outline_for(record, LARGE)
        value = self.encode(key, with_placeholders(record, texts) if texts else record)
        return await self.stage_value(key, value, check, self.encode(key, outline) if outline else b"")

    async def stage_value(self, key: str, value: bytes, check: Check, outline: bytes = b"") -> list[Write]:
        # A commit has up to three staged values: the turn, its state and its last events.
        with_row = self.store.batch_bytes // 4 if self.store.batch_bytes else _CHUNKS_WITH_ROW * MAX_VALUE_BYTES
        value, chunks = split(key, value, self.store.clock.token(8), outline, with_row)
        puts = [Put(*chunk) for chunk in chunks.items()]
        # A batch also holds the head.
        a_batch = max(1, (self.store.batch_bytes or MAX_BATCH_BYTES) // MAX_VALUE_BYTES - 1)
        while len(puts) > _CHUNKS_WITH_ROW or sum(len(put.value) for put in puts) > with_row:
            await self.write(puts[:a_batch], check)
            del puts[:a_batch]
        return [Put(key, value), *puts]

    async def write(self, writes: Sequence[Write], check: Check) -> None:
        """Write rows, provided that `check` passes for the current head."""

        async def decide(head: Head | None) -> Change:
            return Change(check(head), writes)

        await self.change(decide)

    async def delete(self, keys: Sequence[str], check: Check, read: Sequence[Row] = ()) -> None:
        for batch in _deletes(keys, read, self.store.batch_bytes):
            await self.write(batch, check)

    async def remove(self, prefix: str, check: Check, keep: str | None = None) -> None:
        """Delete every row whose key starts with `prefix`, but for the head and those that start with `keep`."""
        # Delete chunks by the keys that their rows list, to avoid reading them. The last range finds any orphans.
        for start, end in [(prefix, prefix + "zz")] if prefix else [(HEAD + "-", "x"), ("x", "zz")]:
            while rows := await self.store.read(self.partition, start, end, _ROWS_A_SWEEP):
                chunks: list[str] = []
                for row in (each for each in rows if not each.key.startswith("x")):
                    with contextlib.suppress(Unreadable):
                        chunks += chunk_keys(row.key, row.value)
                keys = [*chunks, *(row.key for row in rows if row.key != HEAD)]
                await self.delete([key for key in keys if not (keep and key.startswith(keep))], check, rows)
                if len(rows) < _ROWS_A_SWEEP:
                    break
                start = rows[-1].key + "-"

    async def change(self, decide: Decide, *, turns: int = 0) -> None:
        """Apply what `decide` makes of the head, and decide again whenever another writer got there first.

        `decide` may first be shown a cached head. Only a successful write proves that head current, so if `decide`
        raises or changes nothing, it is asked again with a head that was just read. `turns` is as for `refresh`.
        """
        # The time for retries starts here, so that changes in line do not each wait out the same outage.
        with retry_for():
            await self._change(decide, turns)

    async def _change(self, decide: Decide, turns: int) -> None:
        async with self.local.lock:
            cached, confirmed = self.store.recall(self.partition), False
            if cached and (self._seen is None or cached.head.serial > self._seen.head.serial):
                self._seen = cached
            stale = self._seen is None and not self._absent
            for race in range(_RACES):
                if stale:
                    await self.refresh(turns)
                    confirmed = True
                # Another task may refresh this handle while `decide` waits, and the write must not rest on that.
                seen, stale = self._seen, True
                try:
                    change = await decide(seen.head if seen else None)
                except AgentfnError:
                    if confirmed:
                        raise
                    continue
                if change is None:
                    if confirmed:
                        return
                elif await self._apply(seen, change):
                    for row in change.ended:
                        telemetry.report_ending(ended_turn(self.id, (seen.head.target if seen else None) or "", row))
                    return
                elif confirmed:
                    telemetry.count_conflict()
                    await self.store.clock.back_off(race // 3 - 2)
        raise Unavailable("Too many requests are changing this thread at once. Try again.", code="thread_contended")

    async def _apply(self, before: Seen | None, change: Change) -> bool:
        """Whether the batch landed. One that gets no answer is sent again unchanged."""
        write_id = self.store.clock.random.randbytes(_WRITE_ID)
        serial, earlier = (before.head.serial + 1, before.head.writes) if before else (0, b"")
        # The list has its full length from the start, so that a late turn writes no more than an early one.
        writes = (write_id + earlier).ljust(_WRITE_ID * _WRITES_KEPT, b"\0")[: _WRITE_ID * _WRITES_KEPT]
        head = replace(change.head, serial=serial, writes=writes)
        value = self.encode(HEAD, head)
        batch = [Replace(HEAD, value, before.version) if before else Insert(HEAD, value), *change.writes]
        retries = Retries(self.store.clock)
        while True:
            try:
                version = await self.store.table.write(self.partition, batch)
            except Refused:
                return retries.failures > 0 and await self._landed(serial, write_id)
            except Unavailable:
                if not await retries.again():
                    raise
            else:
                self._see(Seen(head, version, _cache_for(head, before)))
                self.local.notify(head, self)
                return True

    async def _landed(self, serial: int, write_id: bytes) -> bool:
        head = await self.refresh()
        if head is None or head.serial < serial:
            return False
        start = (head.serial - serial) * _WRITE_ID
        if start >= len(head.writes):
            raise Unavailable("The store did not say whether a write landed. Try again.", code="write_unconfirmed")
        return head.writes[start : start + _WRITE_ID] == write_id

    def weigh(self) -> None:
        """Tell the store that this thread's cache has grown, so that it can evict others."""
        if self._seen and self._seen.cache.size > CACHE_BYTES:  # The store may have let go of this one.
            self._seen.cache.trim(CACHE_BYTES)
        self.store.remember(self.partition, self.store.recall(self.partition))

    def _see(self, seen: Seen | None) -> None:
        self._seen = seen
        self.store.remember(self.partition, seen)


def _position(row: Row) -> int:
    return LAST_POSITION - int(row.key[1:], 16)


def _deletes(keys: Sequence[str], read: Sequence[Row], batch_bytes: int | None) -> Iterator[list[Write]]:
    """Batches that delete these keys. A row that has not been read counts as a full one."""
    sizes, batch, total = {row.key: len(row.value) for row in read}, list[Write](), 0
    for key in keys:
        size = sizes.get(key, MAX_VALUE_BYTES)
        if len(batch) == _ROWS_A_SWEEP or (batch and batch_bytes and total + size > batch_bytes):
            yield batch
            batch, total = [], 0
        batch.append(Delete(key))
        total += size
    if batch:
        yield batch


def _cache_for(head: Head, known: Seen | None) -> TurnCache:
    if known and (known.cache.generation, known.cache.revision) == (head.generation, head.revision):
        return known.cache
    return TurnCache(head.generation, head.revision)


def broken_chain() -> Unreadable:
    return Unreadable("A turn that this thread's history needs is missing from the store.")
