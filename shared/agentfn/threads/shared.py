"""Partitions of rows that belong to no owner and no thread: their addresses, and their upkeep.

Each has a mark under a head's key, so that a walk over all heads finds it. `rekey` and the timer depend on that.
"""

import contextlib

from agentfn.clock import DAY
from agentfn.identity import digest
from agentfn.tables import Delete, Refused, Replace, Row
from agentfn.threads.codec import PLAIN
from agentfn.threads.records import HEAD, SHARED_ROWS, Mark, SharedValue
from agentfn.threads.store import ThreadStore

_PREFIX = "s-"
MARK_SECONDS = 3600
"""For how long a writer trusts a mark that it wrote. The timer removes none that is less than a day old."""


def shared_partition(name: str, part: str) -> str:
    return _PREFIX + digest("shared", name, part)


def is_shared_mark(row: Row) -> bool:
    return row.partition.startswith(_PREFIX)


async def drop_expired(store: ThreadStore, mark: Row) -> None:
    """Remove the partition's expired rows, and then its mark if nothing is left and no one has written for a day."""
    now, empty = store.clock.now(), True
    async for rows in store.scan(mark.partition, SHARED_ROWS):
        for row in rows:
            expires = store.codec.decode(row.partition, row.key, row.value, SharedValue).expires
            if expires is None or expires > now or not await _remove(store, row):
                empty = False
    if empty and PLAIN.decode(mark.partition, HEAD, mark.value, Mark).created + DAY < now:
        await _remove(store, mark)


async def reseal(store: ThreadStore, partition: str) -> int:
    """Encrypt the partition's rows with the newest key. Returns how many needed it."""
    count = 0
    async for page in store.scan(partition, SHARED_ROWS):
        for row in page:
            rows = [row]
            while rows and (value := store.codec.reseal(partition, row.key, rows[0].value)):
                try:
                    await store.write(partition, [Replace(row.key, value, rows[0].version)])
                except Refused:
                    rows = await store.read(partition, row.key, row.key, 1)
                else:
                    count += 1
                    break
    return count


async def _remove(store: ThreadStore, row: Row) -> bool:
    with contextlib.suppress(Refused):
        await store.write(row.partition, [Delete(row.key, row.version)])
        return True
    return False
