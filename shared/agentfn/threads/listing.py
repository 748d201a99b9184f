"""An owner's threads, read from its index."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace

from agentfn.threads import views
from agentfn.threads.metadata import read_metadata, title_in
from agentfn.threads.owner import Owner, parse_index_key
from agentfn.threads.records import Head
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Thread
from agentfn.turn import ThreadInfo

_AT_ONCE = 25


async def listed(
    store: ThreadStore, owner: Owner, prefix: str, after: str = "", expect: int = 0
) -> AsyncIterator[tuple[Thread, Head]]:
    """The live threads whose index keys start with `prefix`, newest first for each user, and then its collections.

    It reads past the first `expect` of them only if it is asked for more.
    """
    async for rows in store.scan(owner.index, prefix, after and prefix + after, _AT_ONCE):
        for some in (rows[:expect], rows[expect:]):
            found = [parse_index_key(row.key) for row in some]
            threads = [Thread(store, partition) for partition, _ in found]
            heads = await asyncio.gather(*(thread.refresh() for thread in threads))
            for thread, head, (_, generation) in zip(threads, heads, found, strict=True):
                if head and head.generation == generation and thread.is_live(head):
                    yield thread, head
        expect = max(expect - len(rows), 0)


async def describe_thread(thread: Thread, head: Head) -> ThreadInfo:
    """Only a head in format 1, or one whose pause may have been withdrawn, needs any other row to be read."""
    now, paused = thread.store.clock.now(), head.paused
    title = title_in(await read_metadata(thread)) if head.own_title is None else head.own_title
    resolved = {each.id for each in head.referred if each.turn is not None}
    if (paused is None or (paused and resolved)) and (tip := await thread.turn(head.tip)):
        paused = tip.waits and any(asked.held is None and asked.referral not in resolved for asked in tip.asked)
    running = any(not entry.hidden and (entry.background or entry.expires > now) for entry in head.open)
    info = replace(views.thread_info(thread.id, head), title=title or head.title)
    return replace(info, status="running" if running else "paused" if paused else "idle")
