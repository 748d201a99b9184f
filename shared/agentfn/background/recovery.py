"""Finding the turns and follow-ups whose queue messages were lost, without adding to a queue that is only long.

A row in the outbox that is overdue does not say which of the two it is. So the timer sends one probe through the queue.
When a worker gets that, the messages that were ahead of it have been delivered, and what is still overdue was lost.
"""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Iterator

import msgspec
from msgspec import Struct

from agentfn import telemetry
from agentfn.engine.engine import Engine
from agentfn.engine.line import LONGEST_RESEND_SECONDS, look
from agentfn.errors import Unreadable
from agentfn.tables import Put, Row
from agentfn.threads import outbox
from agentfn.threads.addresses import parse_address
from agentfn.threads.codec import PLAIN
from agentfn.threads.records import UPKEEP, Blob, Mark, Open

PROBE = re.compile(r"probe\.([0-9]{1,15})")
"""A probe's message, with the time when it was sent, in milliseconds."""
_ANSWERED, _SENT = "probe.answered", "probe.sent"
_AT_ONCE = 16
_FIRST_RESEND_LEASES = 5


class _Times(Struct):
    """Times of sending, in milliseconds: of the oldest and newest unanswered probes, or of the last answered one."""

    first: int = 0
    last: int = 0


async def look_for_stalled(engine: Engine) -> None:
    """Run by the timer: send a probe if anything is overdue. An unanswered one is sent again at growing intervals."""
    now, lease = engine.clock.now(), engine.settings.lease_seconds
    times = {
        row.key: msgspec.json.decode(PLAIN.decode(UPKEEP, row.key, row.value, Blob).data, type=_Times)
        for row in await engine.store.read(UPKEEP, _ANSWERED, _SENT, 2)
    }
    sent, stamp = times.get(_SENT, _Times()), int(now * 1000)
    if on_its_way := times.get(_ANSWERED, _Times()).last < sent.first:
        patience = min(max((sent.last - sent.first) / 1000, _FIRST_RESEND_LEASES * lease), LONGEST_RESEND_SECONDS)
        if abs(now - sent.last / 1000) < patience:
            return
    else:
        async with contextlib.aclosing(_overdue(engine, now)) as pages:
            if (addresses := await anext(pages, None)) is None:
                return
        await _check(engine, addresses)  # Check the first page now, since that is usually all there is.
    await engine.queue.send(f"probe.{stamp}")
    await _save(engine, _SENT, _Times(min(sent.first, stamp) if on_its_way else stamp, stamp))


async def answer_probe(engine: Engine, stamp: int) -> None:
    """Run by the worker that gets a probe: enqueue all that is still overdue.

    The next probe finishes what it leaves.
    """
    await _save(engine, _ANSWERED, _Times(stamp, stamp))
    async for addresses in _overdue(engine, stamp / 1000):
        await _check(engine, addresses)


async def _save(engine: Engine, key: str, times: _Times) -> None:
    await engine.store.write(UPKEEP, [Put(key, PLAIN.encode(UPKEEP, key, Blob(data=msgspec.json.encode(times))))])


async def _overdue(engine: Engine, time: float) -> AsyncGenerator[list[str], None]:
    """The addresses of the turns with a row in the outbox that should have been dealt with a lease before this time."""
    # In any order, so that runs that are cut short do not all miss the same partitions.
    for partition in engine.clock.random.sample(outbox.PARTITIONS, len(outbox.PARTITIONS)):
        async for rows in engine.store.scan(partition, ""):
            late = list({outbox.address_in(row): True for row in rows if _is_overdue(engine, row, time)})
            for start in range(0, len(late), _AT_ONCE):
                yield late[start : start + _AT_ONCE]


def _is_overdue(engine: Engine, row: Row, time: float) -> bool:
    with skipping_unreadable():
        if outbox.is_marker(row):
            due = PLAIN.decode(row.partition, row.key, row.value, Mark).created
        else:
            follow_up = outbox.decode(engine.store, row)
            due = max(follow_up.created, follow_up.held_until)
        return due + engine.settings.lease_seconds < time
    return False


async def _check(engine: Engine, addresses: list[str]) -> None:
    async def check(address: str) -> None:
        if parsed := parse_address(engine.store, address):
            with skipping_unreadable():
                # The look enqueues an open background turn that has stalled, and ends a foreground one.
                if not isinstance(await look(engine, *parsed), Open):
                    await engine.queue.send(address)

    await asyncio.gather(*map(check, addresses))


@contextlib.contextmanager
def skipping_unreadable() -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        telemetry.log_failure("Upkeep passed over a thread that it cannot read.", error)
