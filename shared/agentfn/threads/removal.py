"""Deleting a thread: mark its head, sweep its rows, and leave the head as an empty tombstone."""

import contextlib
from collections.abc import Callable

from msgspec.structs import replace

from agentfn.errors import NotFound
from agentfn.tables import Delete
from agentfn.threads.activity import drop_activity
from agentfn.threads.ending import empty_row, put_row
from agentfn.threads.outbox import keep_endings
from agentfn.threads.owner import parse_index_key
from agentfn.threads.records import Head, Leftovers
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Change, Thread, no_such_thread


async def mark_deleted(thread: Thread, when: Callable[[Head], bool], *, by_caller: bool = False) -> None:
    """Replace the head with a tombstone if `when(head)` is true. The thread is then gone for readers and writers."""

    async def decide(head: Head | None) -> Change | None:
        if head is None or head.deleted or not when(head):
            return None
        return _delete(thread, head, by_caller=by_caller)

    await thread.change(decide)


async def sweep(thread: Thread) -> None:
    """Finish any delete that the head, as last seen, says is under way. Anyone may, and several at once."""
    head = thread.head
    if head and head.deleted == "marked":
        await _sweep_thread(thread, head)
    elif head and head.litter:
        await _sweep_litter(thread, head, head.litter)


async def _sweep_litter(thread: Thread, littered: Head, litter: Leftovers) -> None:
    def check(head: Head | None) -> Head:
        if not (head and head.litter) or (head.generation, head.revision) != (littered.generation, littered.revision):
            raise no_such_thread()
        return head

    async def finish(head: Head | None) -> Change:
        return Change(replace(check(head), litter=None))

    with contextlib.suppress(NotFound):  # Another sweeper finished first.
        for prefix in litter.prefixes:
            await thread.remove(prefix, check, litter.keep)
        await thread.change(finish)


async def _sweep_thread(thread: Thread, marked: Head) -> None:
    def check(head: Head | None) -> Head:
        if head is None or head.deleted != "marked" or head.generation != marked.generation:
            raise no_such_thread()
        return head

    async def finish(head: Head | None) -> Change:
        return Change(replace(check(head), deleted="swept"))

    with contextlib.suppress(NotFound):  # Another sweeper finished first.
        if marked.follow_ups:
            await keep_endings(thread)
        await thread.remove("", check)
        await thread.change(finish)
    await drop_index(thread.store, marked)


async def erase_listed(store: ThreadStore, index: str, key: str) -> bool:
    """Delete the thread that an index row lists, and the row. Returns whether there was a live thread.

    The head is written even if it is missing or already a tombstone, which stops a first turn that is on its way.
    """
    partition, generation = parse_index_key(key)
    thread, was_live = Thread(store, partition), False

    async def decide(head: Head | None) -> Change:
        nonlocal was_live
        was_live = head is not None and not head.deleted
        now = store.clock.now()
        if head is None:
            return Change(replace(_tombstone(generation, (index, key), now, now), deleted="swept"))
        return Change(replace(head, deleted_at=now)) if head.deleted else _delete(thread, head, by_caller=True)

    await thread.change(decide)
    await sweep(thread)
    if thread.head is None or thread.head.index != (index, key) or not was_live:
        await store.write(index, [Delete(key)])
    return was_live


async def drop_index(store: ThreadStore, head: Head) -> None:
    partition, key = head.index
    await drop_activity(store, head)
    await store.write(partition, [Delete(key)])


def _tombstone(generation: str, index: tuple[str, str], now: float, deleted_at: float) -> Head:
    """The head of a deleted thread. It holds no content."""
    return Head(
        generation=generation,
        index=index,
        created=now,
        updated=now,
        revision=-1,
        deleted="marked",
        deleted_at=deleted_at,
    )


def _delete(thread: Thread, head: Head, *, by_caller: bool) -> Change:
    now = thread.store.clock.now()
    cancelled = [empty_row(head.generation, entry, now, None) for entry in head.open]
    tombstone = _tombstone(head.generation, head.index, now, now if by_caller else head.deleted_at)
    # The sweep passes these endings on to the turns' follow-ups.
    writes = [put_row(thread, row) for row in cancelled] if head.follow_ups else []
    return Change(replace(tombstone, follow_ups=head.follow_ups, active=head.active), writes, cancelled)
