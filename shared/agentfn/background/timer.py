"""The timer's job: enqueue stale background turns and, now and then, delete what has expired."""

import asyncio
import contextlib
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from agentfn import telemetry
from agentfn.engine.engine import Engine
from agentfn.engine.line import recover
from agentfn.errors import Unreadable
from agentfn.tables import Delete, Put, Refused, Row
from agentfn.threads.addresses import parse_address
from agentfn.threads.codec import PLAIN
from agentfn.threads.erasure import drop_mark_from_before, is_erase_mark
from agentfn.threads.records import HEAD, PENDING, UPKEEP, Blob, Head, Mark
from agentfn.threads.removal import drop_index, mark_deleted, sweep
from agentfn.threads.thread import Thread

DAY = 24 * 3600
_WALK = "walk"
_AT_ONCE = 16


class _Walk(Struct):
    """Where the walk over all heads has got to, so that the next timer goes on from there."""

    started: float = 0
    cursor: str | None = None


async def maintain(engine: Engine, seconds: float) -> None:
    """Works for at most this long. Every step is safe to cut short and to repeat."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            async for rows in engine.store.scan(PENDING, "", page=_AT_ONCE):
                await asyncio.gather(*(_check_pending(engine, row) for row in rows))
            await _walk(engine)


async def _check_pending(engine: Engine, row: Row) -> None:
    if (parsed := parse_address(engine.store, row.key)) is None:
        return
    thread, ref = parsed
    with _skipping_unreadable():
        head = await thread.refresh()
        if head and (entry := head.entry(ref.position)) and entry.nonce == ref.nonce:
            await recover(engine, thread)
        elif (
            PLAIN.decode(PENDING, row.key, row.value, Mark).created + engine.settings.lease_seconds < engine.clock.now()
        ):
            await engine.queue.send(row.key)  # It has ended, and a worker has yet to deliver it or tidy up.


async def _walk(engine: Engine) -> None:
    """A walk reads the whole table, so it starts once a day, or more often if retention is that short."""
    store, retention = engine.store, engine.settings.retention_days
    rows = await store.read(UPKEEP, _WALK, _WALK, 1)
    walk = msgspec.json.decode(PLAIN.decode(UPKEEP, _WALK, rows[0].value, Blob).data, type=_Walk) if rows else _Walk()
    if walk.cursor is None:
        if 0 <= engine.clock.now() - walk.started < min(DAY, (retention or 10) * DAY / 10):
            return
        walk.started = engine.clock.now()
    while True:
        heads, walk.cursor = await store.retry(lambda: store.table.walk(HEAD, walk.cursor))
        for start in range(0, len(heads), _AT_ONCE):
            await asyncio.gather(*(_check_head(engine, row) for row in heads[start : start + _AT_ONCE]))
        await store.write(UPKEEP, [Put(_WALK, PLAIN.encode(UPKEEP, _WALK, Blob(data=msgspec.json.encode(walk))))])
        if walk.cursor is None:
            return


async def _check_head(engine: Engine, row: Row) -> None:
    store, now, retention = engine.store, engine.clock.now(), engine.settings.retention_days

    def has_expired(head: Head) -> bool:
        if any(entry.background or entry.expires > now for entry in head.open):
            return False
        idle = retention is not None and head.updated + retention * DAY < now
        return idle or (head.expires is not None and head.expires < now)

    with _skipping_unreadable():
        if is_erase_mark(row):
            await drop_mark_from_before(store, row, now - DAY)
            return
        head = store.codec.decode(row.partition, HEAD, row.value, Head)
        if head.deleted == "swept":
            if head.updated + DAY < now:
                await drop_index(store, head)
                with contextlib.suppress(Refused):
                    await store.write(row.partition, [Delete(HEAD, row.version)])
        elif head.deleted or head.litter or has_expired(head):
            thread = Thread(store, row.partition)
            await mark_deleted(thread, has_expired)
            await sweep(thread)


@contextlib.contextmanager
def _skipping_unreadable() -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        telemetry.log_failure("Upkeep passed over a thread that it cannot read.", error)
