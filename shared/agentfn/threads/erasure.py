"""The time of an owner's last erase. Work that began before that time may store nothing afterwards.

An erase deletes all that the owner's index lists. Work that is not listed yet writes its index row first, and then
reads this mark. The erase does the same two things in the other order, so one of them always sees the other.
"""

import asyncio

from agentfn.errors import Conflict
from agentfn.tables import Put, Row
from agentfn.threads.codec import PLAIN
from agentfn.threads.owner import Owner
from agentfn.threads.records import HEAD, Mark
from agentfn.threads.store import ThreadStore

_PREFIX = "e-"


class Removed(Conflict):
    def __init__(self) -> None:
        super().__init__(
            "The thread was deleted, or its owner erased, after this request arrived. Nothing was stored.",
            code="deleted_meanwhile",
        )


async def mark_erased(store: ThreadStore, owner: Owner, *, all_users: bool) -> None:
    """The mark has a head's key, so that the timer's walk over all heads finds it and removes it."""
    partition = _PREFIX + (owner.root if all_users else owner.user)
    await store.write(partition, [Put(HEAD, PLAIN.encode(partition, HEAD, Mark(created=store.clock.now())))])


async def refuse_if_erased_since(store: ThreadStore, owner: Owner, since: float) -> None:
    marks = await asyncio.gather(*(store.read(_PREFIX + whose, HEAD, HEAD, 1) for whose in (owner.root, owner.user)))
    if any(time_of(row) > since for rows in marks for row in rows):
        raise Removed


def is_erase_mark(row: Row) -> bool:
    return row.partition.startswith(_PREFIX)


def time_of(row: Row) -> float:
    return PLAIN.decode(row.partition, HEAD, row.value, Mark).created
