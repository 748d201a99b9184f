"""Erasing all that one owner has stored, a page at a time."""

import asyncio
from collections.abc import AsyncIterator

from agentfn.errors import Unreadable
from agentfn.threads.activity import erase_activity
from agentfn.threads.erasure import mark_erased
from agentfn.threads.owner import Owner, is_collection, parse_index_key
from agentfn.threads.removal import erase_listed
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Thread

_AT_ONCE = 25
_NOTICE_SECONDS = 0.5
"""A running turn learns of the erase at its next lease renewal. This is the time that the renewal itself may take."""


async def erase(store: ThreadStore, owner: Owner, prefix: str) -> AsyncIterator[int]:
    """Yields the number of threads erased so far. What it has done stays done, so a second call finishes the job.

    It ends only when the turns that it cut off have had time to notice, so that none of them calls a model afterwards.
    """
    count, noticed_by, unreadable = 0, 0.0, list[Unreadable]()
    now = asyncio.get_running_loop().time

    async def erase_one(key: str) -> bool:
        nonlocal noticed_by
        try:
            head = await Thread(store, parse_index_key(key)[0]).refresh()
            was_live = await erase_listed(store, owner.index, key)
        except Unreadable as error:  # It stays as it is, and must not keep the others.
            unreadable[:] = [error]
            return False
        if head and any(entry.holder and entry.expires > store.clock.now() for entry in head.open):
            noticed_by = now() + store.settings.lease_seconds / 3 + _NOTICE_SECONDS
        return was_live and not is_collection(parse_index_key(key)[0])

    await mark_erased(store, owner, all_users=not prefix)
    async for rows in store.scan(owner.index, prefix, page=_AT_ONCE):
        count += sum(await asyncio.gather(*(erase_one(row.key) for row in rows)))
        yield count
    await erase_activity(store, owner, prefix)
    await asyncio.sleep(noticed_by - now())
    if unreadable:
        raise unreadable[0]
