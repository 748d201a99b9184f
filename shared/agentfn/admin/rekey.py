"""Encrypting every row with the newest key, so that older keys can be retired. Turns go on meanwhile."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentfn import telemetry
from agentfn.errors import NotFound, SetupError, Unreadable
from agentfn.identity import digest
from agentfn.tables import MAX_BATCH_BYTES, MAX_VALUE_BYTES, Delete, Put, Row
from agentfn.threads import outbox, shared
from agentfn.threads.codec import PLAIN, chunks_of, outline_in
from agentfn.threads.erasure import is_erase_mark
from agentfn.threads.records import HEAD, UPKEEP, Blob, Head
from agentfn.threads.removal import sweep
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Change, Thread, no_such_thread, thread_changed

_AT_ONCE = 8
_PAGE_ROWS = 50
_BEFORE_CHUNKS = "x"


class Rekeyed(Struct, frozen=True):
    """How far re-encryption has got."""

    threads: int = 0
    rows: int = 0
    """How many had an older key, or none."""
    unreadable: int = 0
    """The threads that were passed over, because a row is damaged or its key is missing."""
    cursor: str | None = None


async def rekey(store: ThreadStore) -> AsyncIterator[Rekeyed]:
    """Yields its progress, which it also stores: a call that follows an unfinished one goes on from there."""
    if not store.settings.encryption_keys:
        raise SetupError("AGENTFN_ENCRYPTION_KEYS is not set. Make a key with: openssl rand -base64 32")
    key = f"rekey-{digest('rekey', store.settings.encryption_keys[0])[:8]}"
    rows = await store.read(UPKEEP, key, key, 1)
    saved = PLAIN.decode(UPKEEP, key, rows[0].value, Blob).data if rows else b"{}"
    done = msgspec.json.decode(saved, type=Rekeyed)
    while True:
        is_saved = done.cursor is not None
        done = await _rekey_page(store, done)
        if done.cursor is None:
            done = await _rekey_outbox(store, done)
        progress = Put(key, PLAIN.encode(UPKEEP, key, Blob(data=msgspec.json.encode(done))))
        if done.cursor or is_saved:
            await store.write(UPKEEP, [progress if done.cursor else Delete(key)])
        yield done
        if done.cursor is None:
            return


async def _rekey_page(store: ThreadStore, done: Rekeyed) -> Rekeyed:
    rows, cursor = await store.retry(lambda: store.table.walk(HEAD, done.cursor))
    heads = [row for row in rows if not is_erase_mark(row) and not shared.is_shared_mark(row)]
    counts: list[int | None] = []
    for start in range(0, len(heads), _AT_ONCE):
        counts += await asyncio.gather(*(_rekey_thread(store, head) for head in heads[start : start + _AT_ONCE]))
    counts += [await _rekey_shared(store, row.partition) for row in rows if shared.is_shared_mark(row)]
    return replace(
        done,
        threads=done.threads + len(heads),
        rows=done.rows + sum(filter(None, counts)),
        unreadable=done.unreadable + counts.count(None),
        cursor=cursor,
    )


async def _rekey_shared(store: ThreadStore, partition: str) -> int | None:
    try:
        return await shared.reseal(store, partition)
    except Unreadable as error:
        telemetry.log.warning("Some shared rows were not encrypted again: %s", error.message)
        return None


async def _rekey_outbox(store: ThreadStore, done: Rekeyed) -> Rekeyed:
    for partition in outbox.PARTITIONS:
        async for rows in store.scan(partition, ""):
            for row in rows:
                try:
                    if not outbox.is_marker(row) and store.codec.reseal(partition, row.key, row.value):
                        await outbox.Slot(store, partition, row.key).update(lambda same: same)
                        done = replace(done, rows=done.rows + 1)
                except Unreadable as error:
                    telemetry.log.warning("A follow-up was not encrypted again: %s", error.message)
                    done = replace(done, unreadable=done.unreadable + 1)
    return done


async def _rekey_thread(store: ThreadStore, stored: Row) -> int | None:
    """The number of rows rewritten, or `None` if the thread cannot be read."""
    thread, count = Thread(store, stored.partition), 0
    try:
        await thread.refresh()
        await sweep(thread)
        if store.codec.reseal(stored.partition, HEAD, stored.value):
            await thread.change(_same_head)
            count += 1
        after: str | None = HEAD
        while after:
            rewritten, large, after = await _rekey_small_rows(thread, after)
            count += rewritten + sum([await _rekey_large_row(thread, key) for key in large])
    except Unreadable as error:
        telemetry.log.warning("Thread conv_%s was not encrypted again: %s", thread.id, error.message)
        return None
    finally:
        store.remember(stored.partition, None)
    return count


async def _same_head(head: Head | None) -> Change | None:
    return Change(head) if head else None


async def _rekey_small_rows(thread: Thread, after: str) -> tuple[int, list[str], str | None]:
    """One batch. Returns how many rows it rewrote, the keys of those that need chunks, and where to go on."""
    puts, large = list[Put](), list[str]()
    last: str | None = None

    async def decide(head: Head | None) -> Change | None:
        nonlocal puts, large, last
        # Read after the head, so that the write is refused if any of them has changed since.
        rows = await thread.store.read(thread.partition, after + "-", _BEFORE_CHUNKS, _PAGE_ROWS)
        puts, large, last = [], [], rows[-1].key if len(rows) == _PAGE_ROWS else None
        room = thread.store.batch_bytes or MAX_BATCH_BYTES - 2 * MAX_VALUE_BYTES
        for row in rows:
            chunked = chunks_of(row.key, row.value)
            value = None if chunked else thread.store.codec.reseal(thread.partition, row.key, row.value)
            if chunked or len(value or b"") > MAX_VALUE_BYTES:
                large.append(row.key)
            elif value:
                if (room := room - len(value)) < 0 and puts:
                    last = puts[-1].key
                    large = [key for key in large if key < last]
                    break
                puts.append(Put(row.key, value))
        return Change(head, puts) if head and puts else None

    await thread.change(decide)
    return len(puts), large, last


async def _rekey_large_row(thread: Thread, key: str) -> bool:
    """New chunks go in first, and then one write points the row at them."""
    store, seen = thread.store, await thread.refresh()
    await sweep(thread)
    rows = await store.read(thread.partition, key, key, 1)
    if seen is None or not rows:
        return False
    if (value := store.codec.reseal(thread.partition, key, await thread.whole_value(rows[0]))) is None:
        return False

    def same_thread(head: Head | None) -> Head:
        if head is None or head.deleted or head.generation != seen.generation:
            raise no_such_thread()
        return head

    def unedited(head: Head | None) -> Head:
        # An edit's sweep keeps only the chunks that it knows of.
        if (head := same_thread(head)).revision != seen.revision or head.litter:
            raise thread_changed()
        return head

    with contextlib.suppress(NotFound):  # The thread was deleted, and its rows with it.
        if outline := outline_in(rows[0].value):
            outline = store.codec.reseal(thread.partition, key, outline) or outline
        staged = await thread.stage_value(key, value, unedited, outline)
        assert isinstance(staged[0], Put)
        old, new, moved = chunks_of(key, rows[0].value), chunks_of(key, staged[0].value), False

        async def decide(head: Head | None) -> Change | None:
            nonlocal moved
            head = unedited(head)
            moved = await store.read(thread.partition, key, key, 1) == rows
            # As many old chunks as fit go in the same write, because they may not be encrypted at all.
            stale = await store.read(thread.partition, old[0], old[0] + "z", _PAGE_ROWS) if old and moved else []
            return Change(head, [*staged, *(Delete(row.key) for row in stale)]) if moved else None

        await thread.change(decide)
        if unused := (old if moved else new):
            await thread.remove(unused[0], same_thread)
        return moved
    return False
