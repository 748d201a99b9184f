"""Keeping a thread's line of turns moving, when one of them ends or loses its instance."""

from msgspec.structs import replace

from agentfn import telemetry
from agentfn.engine.engine import Engine
from agentfn.errors import Unavailable
from agentfn.ids import TurnRef
from agentfn.threads import rewrite
from agentfn.threads.addresses import address_of
from agentfn.threads.ending import end_expired
from agentfn.threads.lease import with_entry
from agentfn.threads.paging import whole_for_client
from agentfn.threads.records import Head, Open, TurnRow
from agentfn.threads.thread import Change, Thread

LONGEST_RESEND_SECONDS = 3600
GROUP_SECONDS = 2
"""How long a background turn with a group waits for the rest of that group to arrive."""


async def look(engine: Engine, thread: Thread, ref: TurnRef) -> Open | TurnRow | None:
    """Read a turn's current entry or row. On the way, `recover` any turns on its thread whose instance has died."""
    head = await thread.refresh()
    if head is None or not thread.is_live(head):
        return None
    if head.open:
        await recover(engine, thread)
        if (head := thread.head) is None or head.deleted:
            return None
    found = head.entry(ref.position) or (await thread.outline(ref.position) if ref.position <= head.last else None)
    if found is None or found.nonce != ref.nonce:
        return None
    return found if isinstance(found, Open) else await whole_for_client(thread, found)


async def recover(engine: Engine, thread: Thread) -> None:
    """Fail the foreground turns whose leases ran out, and enqueue the background turns that nobody is running.

    Each background turn is enqueued at most once a lease, however many look. One that no worker has ever taken may
    only be in a long queue, so the time until its next message doubles.
    """
    await end_expired(thread)
    stale: list[Open] = []

    async def decide(head: Head | None) -> Change | None:
        now = engine.clock.now()
        runnable = [entry for entry in head.open if head.may_run(entry)] if head else []
        stale[:] = [entry for entry in runnable if entry.background and entry.expires <= now]
        if head is None or not stale:
            return None
        for entry in stale:
            waited = 0 if entry.attempts else min(now - entry.created, LONGEST_RESEND_SECONDS)
            expires = now + max(engine.settings.lease_seconds, waited)
            head = with_entry(head, replace(entry, holder=None, expires=expires))
        return Change(head)

    if await decide(thread.head):
        await thread.change(decide)
        await try_to_enqueue(engine, thread, stale)


async def wake_next(engine: Engine, thread: Thread) -> None:
    """Enqueue the turn that is now first in line, if it waits for a worker. It has no queue message while it waits."""
    first = thread.head.first_in_line if thread.head else None
    if first and first.background and first.holder is None:
        delay = min(max(first.created + GROUP_SECONDS - engine.clock.now(), 0), GROUP_SECONDS) if first.group else 0
        await engine.enqueue(address_of(thread, first), delay)


async def cancel(engine: Engine, thread: Thread, entry: Open) -> None:
    """Cancel an open turn. If it was waiting for a worker, one is still needed, to clean up after it."""
    await rewrite.cancel_open(thread, TurnRef(thread.id, entry.position, entry.nonce))
    if entry.background and entry.holder is None:
        await try_to_enqueue(engine, thread, [entry])


async def try_to_enqueue(engine: Engine, thread: Thread, entries: list[Open]) -> None:
    try:
        for entry in entries:
            await engine.queue.send(address_of(thread, entry))
    except Unavailable as error:
        telemetry.log_failure("A turn could not be enqueued. The timer will try again.", error)
