"""Listing threads by their latest turn, without a write to an index in every turn.

A thread's index row has the time of its creation. When a turn ends more than ten minutes after the thread was last
listed, it gets a row with that time in a second index. So a thread is never more than ten minutes newer than its
newest row, and a listing that reads ten minutes ahead can put the threads in their exact order.
"""

import asyncio
import contextlib
import heapq
from collections.abc import AsyncIterator

from agentfn.errors import AgentfnError
from agentfn.tables import Delete, Put
from agentfn.threads.codec import PLAIN
from agentfn.threads.owner import Owner, activity_index, is_collection, parse_index_key, time_order
from agentfn.threads.records import Head, Mark
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Thread

_SECONDS = 600
_PAGE = 25


@contextlib.asynccontextmanager
async def listed_as_active(thread: Thread, now: float) -> AsyncIterator[tuple[float, ...] | None]:
    """Gives the next `Head.active` for the block to commit, or `None` if it stays. The turn does not depend on it.

    The row before the new one is kept, so that the head's own row is there whether or not the commit lands.
    """
    head, store, active = thread.head, thread.store, None
    if head and now - _listed_at(head) >= _SECONDS:
        partition, key = activity_index(head.index[0]), _key(head, now)
        put = Put(key, PLAIN.encode(partition, key, Mark(created=now)))
        with contextlib.suppress(AgentfnError):
            await store.table.write(partition, [put, *(Delete(_key(head, old)) for old in head.active[1:])])
            active = (now, *head.active[:1])
    try:
        yield active
    except AgentfnError:
        latest = thread.head
        if head and active and (latest is None or latest.deleted or latest.generation != head.generation):
            with contextlib.suppress(AgentfnError):  # The delete could not know of this row.
                await store.write(activity_index(head.index[0]), [Delete(_key(head, now))])
        raise


async def drop_activity(store: ThreadStore, head: Head) -> None:
    if head.active:
        await store.write(activity_index(head.index[0]), [Delete(_key(head, time)) for time in head.active])


async def erase_activity(store: ThreadStore, owner: Owner, prefix: str) -> None:
    """Remove the rows that no head knows of, because a commit failed after they were written."""
    async for rows in store.scan(activity_index(owner.index), prefix, page=_PAGE):
        await store.write(activity_index(owner.index), [Delete(row.key) for row in rows])


def activity_cursor(thread: str, head: Head) -> str:
    """The thread's place in the order. A turn in format 1 has no row, so its thread may sort as an older one."""
    return f"{time_order(min(head.updated, _listed_at(head) + _SECONDS))}.{thread}"


async def by_activity(store: ThreadStore, owner: Owner, after: str) -> AsyncIterator[tuple[Thread, Head]]:
    """The user's live threads that come after this cursor, latest turn first."""
    seen, ahead = set[str](), list[tuple[str, Thread, Head]]()
    async for keys in _pages(store, owner, after.partition(".")[0]):
        threads = [Thread(store, each) for each in {parse_index_key(key)[0] for key in keys} - seen]
        seen.update(thread.partition for thread in threads)
        for thread, head in zip(threads, await asyncio.gather(*(each.refresh() for each in threads)), strict=True):
            if head and thread.is_live(head) and (cursor := activity_cursor(thread.id, head)) > after:
                heapq.heappush(ahead, (cursor, thread, head))
        newest_unread = int(keys[-1].split(".")[1], 16) - _SECONDS * 1000 - 1
        while ahead and int(ahead[0][0].partition(".")[0], 16) < newest_unread:
            yield heapq.heappop(ahead)[1:]
    while ahead:
        yield heapq.heappop(ahead)[1:]


async def _pages(store: ThreadStore, owner: Owner, start: str) -> AsyncIterator[list[str]]:
    """The keys of both indexes from this time back, merged."""
    prefix, indexes = f"{owner.user}.", (owner.index, activity_index(owner.index))
    scans = [store.scan(each, prefix, start and prefix + start, _PAGE) for each in indexes]
    unread: list[list[str]] = [[], []]
    while True:
        for keys, scan in zip(unread, scans, strict=True):
            if not keys:
                keys += [row.key for row in await anext(scan, []) if not is_collection(parse_index_key(row.key)[0])]
        if not any(unread):
            return
        # Past the end of either page, the other index may have keys that belong in between.
        end = min(keys[-1] for keys in unread if keys)
        yield sorted(key for keys in unread for key in keys if key <= end)
        unread = [[key for key in keys if key > end] for keys in unread]


def _listed_at(head: Head) -> float:
    return head.active[0] if head.active else head.created


def _key(head: Head, time: float) -> str:
    user, _, rest = head.index[1].split(".", 2)
    return f"{user}.{time_order(time)}.{rest}"
