"""Partitions of rows that belong to no owner and no thread: their addresses, and their upkeep.

Each has a mark under a head's key, so that a walk over all heads finds it. `rekey` and the timer depend on that.
"""

import contextlib

from agentfn.clock import DAY
from agentfn.identity import digest
from agentfn.tables import MAX_BATCH_ROWS, Delete, Refused, Replace, Row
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
    async for rows in store.scan(mark.partition, SHARED_ROWS, page=MAX_BATCH_ROWS):
        expired = [row for row in rows if _has_expired(store, row, now)]
        # If one of them has just been written again, the others wait for the next walk.
        removed = bool(expired) and await _remove(store, expired)
        empty = empty and removed and len(expired) == len(rows)
    if empty and PLAIN.decode(mark.partition, HEAD, mark.value, Mark).created + DAY < now:
        await _remove(store, [mark])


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


def _has_expired(store: ThreadStore, row: Row, now: float) -> bool:
    expires = store.codec.decode(row.partition, row.key, row.value, SharedValue).expires
    return expires is not None and expires <= now


async def _remove(store: ThreadStore, rows: list[Row]) -> bool:
    with contextlib.suppress(Refused):
        await store.write(rows[0].partition, [Delete(row.key, row.version) for row in rows])
        return True
    return False
