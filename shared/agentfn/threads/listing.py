"""An owner's threads, read from its index."""

import asyncio
from collections.abc import AsyncIterator

from agentfn.threads.owner import Owner, parse_index_key
from agentfn.threads.records import Head
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Thread

_AT_ONCE = 25


async def listed(
    store: ThreadStore, owner: Owner, prefix: str, after: str = "", page: int = _AT_ONCE
) -> AsyncIterator[tuple[Thread, Head]]:
    """The live threads whose index keys start with `prefix`, newest first for each user, and then its collections."""
    async for rows in store.scan(owner.index, prefix, after and prefix + after, page):
        found = [parse_index_key(row.key) for row in rows]
        threads = [Thread(store, partition) for partition, _ in found]
        heads = await asyncio.gather(*(thread.refresh() for thread in threads))
        for thread, head, (_, generation) in zip(threads, heads, found, strict=True):
            if head and head.generation == generation and thread.is_live(head):
                yield thread, head
