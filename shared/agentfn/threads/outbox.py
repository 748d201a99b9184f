"""The outbox's rows. They are outside their threads, where the timer can find them and no delete removes them.

A background turn has a marker, whose key is the turn's address. Any turn has one more row for each of its follow-ups.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from agentfn.identity import digest
from agentfn.ids import TurnRef
from agentfn.tables import Insert, Put, Refused, Replace, Row
from agentfn.threads.addresses import address_of
from agentfn.threads.codec import PLAIN
from agentfn.threads.records import FollowUpRow, Mark, TurnRow, turn_key
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Thread

PARTITIONS = tuple(f"outbox-{number}" for number in range(8))
"""Several, because a cloud's table limits the writes to one partition. All of a thread's rows are in the same one."""


class Slot(Struct, frozen=True):
    """The place of one follow-up's row."""

    store: ThreadStore
    partition: str
    key: str

    @classmethod
    def of(cls, thread: Thread, ref: TurnRef, name: str) -> "Slot":
        return cls(thread.store, partition_of(thread), f"{address_of(thread, ref)}.{digest(name)[:8]}")

    def put(self, row: FollowUpRow) -> Put:
        return Put(self.key, self.store.codec.encode(self.partition, self.key, row))

    async def update(self, change: Callable[[FollowUpRow], FollowUpRow | None]) -> FollowUpRow | None:
        """Store what `change` makes of the row, if it makes anything. Returns the row as it then is, or `None`."""
        while rows := await self.store.read(self.partition, self.key, self.key, 1):
            old = decode(self.store, rows[0])
            if (new := change(old)) is None:
                return old
            with contextlib.suppress(Refused):
                await self.store.write(self.partition, [Replace(self.key, self.put(new).value, rows[0].version)])
                return new
        return None


async def add(thread: Thread, rows: Sequence[Put]) -> bool:
    """Add a new turn's rows. Returns whether that took several tries, in which case they are marked as `resent`.

    A try that got no answer may still land, even after the follow-ups have run and their thread has been deleted.
    Nothing would then say how the turn ended. So a `resent` row leaves a placeholder, which refuses that try.
    """
    if resent := await insert(thread, rows) > 1:
        for row in (each for each in rows if not is_marker(each)):
            await Slot(thread.store, partition_of(thread), row.key).update(lambda old: replace(old, resent=True))
    return resent


async def insert(thread: Thread, rows: Sequence[Put]) -> int:
    """Add rows, unless they exist, so that a try that lands late undoes no later change. Returns the tries made."""
    tries, batch = 0, [Insert(row.key, row.value) for row in rows]

    async def send() -> None:
        nonlocal tries
        tries += 1
        await thread.store.table.write(partition_of(thread), batch)

    with contextlib.suppress(Refused):  # An earlier try landed.
        await thread.store.retry(send)
    return tries


def partition_of(thread: Thread) -> str:
    return PARTITIONS[int(thread.id[:2], 16) % len(PARTITIONS)]


def marker(thread: Thread, ref: TurnRef, created: float) -> Put:
    address = address_of(thread, ref)
    return Put(address, PLAIN.encode(partition_of(thread), address, Mark(created=created)))


def address_in(row: Row | Put) -> str:
    """The address of the turn that a row belongs to."""
    return ".".join(row.key.split(".")[:3])


def is_marker(row: Row | Put) -> bool:
    return row.key == address_in(row)


def turn_of(row: Row) -> tuple[int, str]:
    """The position and the nonce of the turn that a row belongs to."""
    _, position, nonce = address_in(row).split(".")
    return int(position, 16), nonce


def decode(store: ThreadStore, row: Row) -> FollowUpRow:
    return store.codec.decode(row.partition, row.key, row.value, FollowUpRow)


async def rows_of(thread: Thread, ref: TurnRef | None = None) -> Sequence[Row]:
    """The rows of one turn or of the whole thread, in the order of the turns."""
    prefix = address_of(thread, ref) if ref else f"{thread.partition}."
    return [row async for rows in thread.store.scan(partition_of(thread), prefix) for row in rows]


async def oldest_work(store: ThreadStore) -> float:
    """When the oldest request that still has a follow-up to run arrived."""
    oldest = math.inf
    for partition in PARTITIONS:
        async for rows in store.scan(partition, ""):
            for row in (decode(store, each) for each in rows if not is_marker(each)):
                oldest = min(oldest, row.created, row.began)
    return oldest


async def keep_endings(thread: Thread) -> None:
    """Before a deleted thread's rows go, copy how each turn ended into the follow-ups that have yet to run.

    Those that have their copy cost no call, so a delete that is cut short goes on where it stopped.
    """
    rows = [row for row in await rows_of(thread) if not is_marker(row) and not _has_copy(thread.store, row)]
    for (position, nonce), of_turn in itertools.groupby(rows, turn_of):
        turn = await thread.get_outline(turn_key(position), TurnRow)
        if turn and turn.nonce == nonce:
            for row in of_turn:
                await _keep_ending(Slot(thread.store, row.partition, row.key), turn)


def _has_copy(store: ThreadStore, row: Row) -> bool:
    """An ending with no generation was written before the delete, and may be out of date."""
    ending = decode(store, row).ending
    return ending is not None and bool(ending.generation)


async def _keep_ending(slot: Slot, turn: TurnRow) -> None:
    ending = ending_of(turn)
    await slot.update(lambda row: None if row.ending == ending else replace(row, ending=ending))


def ending_of(turn: TurnRow) -> TurnRow:
    """How a turn ended, with none of its content."""
    return TurnRow(
        generation=turn.generation,
        position=turn.position,
        nonce=turn.nonce,
        status="cancelled" if turn.dismissed else turn.status,
        created=turn.created,
        ended=turn.ended,
        usage=turn.usage,
        cut_short=turn.cut_short,
        # A message may quote the name of a tool or a file.
        failure=turn.failure and replace(turn.failure, message="The turn failed, and has since been deleted."),
        background=turn.background,
        blank=True,
    )
