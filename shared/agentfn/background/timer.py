"""The timer's job: enqueue the turns and follow-ups that have stalled and, now and then, delete what has expired."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Struct

from agentfn import telemetry
from agentfn.background.migration import move_to_outbox
from agentfn.background.recovery import look_for_stalled, skipping_unreadable
from agentfn.clock import DAY
from agentfn.engine.engine import Engine
from agentfn.tables import Delete, Put, Refused, Row
from agentfn.threads import outbox, shared
from agentfn.threads.addresses import parse_address
from agentfn.threads.codec import PLAIN
from agentfn.threads.erasure import is_erase_mark, time_of
from agentfn.threads.records import HEAD, PENDING, UPKEEP, Blob, Head
from agentfn.threads.removal import drop_index, mark_deleted, sweep
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Thread

_WALK = "walk"
_AT_ONCE = 16
_OUTBOX_SECONDS = 10


class _Walk(Struct):
    """Where the walk over all heads has got to, so that the next timer goes on from there."""

    started: float = 0
    cursor: str | None = None


async def maintain(engine: Engine, seconds: float) -> None:
    """Works for at most this long. The jobs run side by side, so that none waits for another or fails with it."""
    own = [_for_at_most(seconds, job, engine) for job in (_migrate_and_recover, _walk)]
    jobs = [_run_job(name, job, seconds) for name, job in engine.hooks.timer_jobs.items()]
    for error in filter(None, await asyncio.gather(*own, *jobs, return_exceptions=True)):
        raise error


async def _run_job(name: str, job: Callable[[], Awaitable[None]], seconds: float) -> None:
    deadline = asyncio.timeout(seconds)
    try:
        async with deadline:
            await job()
    except Exception as error:
        if not deadline.expired():
            telemetry.log_failure(f"The timer's job `{name}` failed.", error)


async def _for_at_most(seconds: float, job: Callable[[Engine], Awaitable[None]], engine: Engine) -> None:
    """Every step of the core's jobs is safe to cut short and to repeat."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await job(engine)


async def _migrate_and_recover(engine: Engine) -> None:
    async def migrate(row: Row) -> None:
        if parsed := parse_address(engine.store, row.key):
            with skipping_unreadable():
                await move_to_outbox(*parsed)

    async for rows in engine.store.scan(PENDING, "", page=_AT_ONCE):
        await asyncio.gather(*map(migrate, rows))
    await look_for_stalled(engine)


async def _walk(engine: Engine) -> None:
    """A walk reads the whole table, so it starts once a day, or more often if retention is that short."""
    store, retention = engine.store, engine.settings.retention_days
    rows = await store.read(UPKEEP, _WALK, _WALK, 1)
    walk = msgspec.json.decode(PLAIN.decode(UPKEEP, _WALK, rows[0].value, Blob).data, type=_Walk) if rows else _Walk()
    if walk.cursor is None:
        if 0 <= engine.clock.now() - walk.started < min(DAY, (retention or 10) * DAY / 10):
            return
        walk.started = engine.clock.now()
    oldest_work: float | None = None
    while True:
        heads, walk.cursor = await store.retry(lambda: store.table.walk(HEAD, walk.cursor))
        if marks := [row for row in heads if is_erase_mark(row)]:
            oldest_work = await _oldest_work(store) if oldest_work is None else oldest_work
            for mark in marks:
                await _drop_erase_mark(store, mark, oldest_work)
        heads = [row for row in heads if not is_erase_mark(row)]
        for start in range(0, len(heads), _AT_ONCE):
            await asyncio.gather(*(_check_head(engine, row) for row in heads[start : start + _AT_ONCE]))
        await store.write(UPKEEP, [Put(_WALK, PLAIN.encode(UPKEEP, _WALK, Blob(data=msgspec.json.encode(walk))))])
        if walk.cursor is None:
            return


async def _oldest_work(store: ThreadStore) -> float:
    """When the oldest work that may still run began. If the outbox cannot be read through, 0, which keeps all marks."""
    with skipping_unreadable(), contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_OUTBOX_SECONDS):  # A long outbox must not hold up retention.
            return min(await outbox.oldest_work(store), store.clock.now() - DAY)
    return 0


async def _drop_erase_mark(store: ThreadStore, mark: Row, oldest_work: float) -> None:
    """A mark refuses the work that began before it, so it stays until none of that is left."""
    with skipping_unreadable(), contextlib.suppress(Refused):
        if time_of(mark) < oldest_work:
            await store.write(mark.partition, [Delete(HEAD, mark.version)])


async def _check_head(engine: Engine, row: Row) -> None:
    store, now, retention = engine.store, engine.clock.now(), engine.settings.retention_days

    def has_expired(head: Head) -> bool:
        if any(entry.background or entry.expires > now for entry in head.open):
            return False
        idle = retention is not None and head.updated + retention * DAY < now
        return idle or (head.expires is not None and head.expires < now)

    with skipping_unreadable():
        if shared.is_shared_mark(row):
            await shared.drop_expired(store, row)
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
