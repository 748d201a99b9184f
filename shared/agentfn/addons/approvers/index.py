"""Where waiting requests are listed: by inbox, by owner, and by the time at which the timer must look at them.

The rows hold only addresses and hashes. They are written before the request is stored, and whoever reads one checks it
against the request, so a row that is left over does no harm. The timer's row is the first to come and the last to go.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentfn import Host, SharedRows, digest

_SHARDS = 4
_LATE_SECONDS = 120
"""A write that got no answer may still land for this long."""


class IndexEntry(Struct, frozen=True):
    """All that is needed to find one request's rows."""

    id: str
    order: str
    """When its turn arrived."""
    inbox: str
    owner: str
    user: str
    due: str
    filed: float = 0
    """When its rows were written."""
    deleted: bool = False
    """Its thread has been deleted, and this is the timer's row for removing what is still shown of it."""

    @classmethod
    def of(cls, id: str, arrived: float, inbox: str, owner: str, user: str | None, due: float) -> "IndexEntry":
        return cls(id, moment(arrived), digest(inbox), digest(owner), user_hash(owner, user), moment(due))

    @property
    def cursor(self) -> str:
        return f"{self.order}.{self.id}"


def moment(time: float) -> str:
    """A time as text that sorts."""
    return f"{int(time * 1000):012x}"


def user_hash(owner: str, user: str | None) -> str:
    return digest(owner, user)[:16]


class Index:
    def __init__(self, host: Host) -> None:
        self._host = host

    async def add(self, entry: IndexEntry) -> None:
        await self.put_due(entry)
        await asyncio.gather(*(rows.write({key: entry}) for rows, key in self._listings(entry)))

    async def has(self, entry: IndexEntry) -> bool:
        return any(await asyncio.gather(*(rows.get(key) for rows, key in self._listings(entry))))

    async def remove(self, entry: IndexEntry) -> None:
        await asyncio.gather(*(rows.write({key: None}) for rows, key in self._listings(entry)))
        if self._host.clock.now() < (settled := entry.filed + _LATE_SECONDS):  # The timer removes them once more.
            await self.put_due(replace(entry, due=moment(settled + 1)), instead_of=entry)
        else:
            await self._shard(entry).write({_due_key(entry): None})

    async def put_due(self, entry: IndexEntry, instead_of: IndexEntry | None = None) -> None:
        old = {_due_key(instead_of): None} if instead_of else {}
        await self._shard(entry).write({**old, _due_key(entry): entry})

    def in_inbox(self, inbox: str, after: str, page: int) -> AsyncIterator[IndexEntry]:
        """Oldest first, from the cursor `after` on."""
        return _entries(self._host.shared_rows("approvals.inbox", digest(inbox)), after and f"{after}-", "", page)

    def of_user(self, owner: str, user: str | None, after: str = "", page: int = 200) -> AsyncIterator[IndexEntry]:
        prefix = f"{user_hash(owner, user)}."
        rows = self._host.shared_rows("approvals.owner", digest(owner))
        return _entries(rows, prefix + (after and f"{after}-"), prefix, page)

    def of_owner(self, owner: str) -> AsyncIterator[IndexEntry]:
        return _entries(self._host.shared_rows("approvals.owner", digest(owner)), "", "", 500)

    def due(self, now: float) -> list[AsyncIterator[IndexEntry]]:
        shards = (self._host.shared_rows("approvals.due", str(number)) for number in range(_SHARDS))
        return [_entries(rows, "", moment(now), 50) for rows in shards]

    def _listings(self, entry: IndexEntry) -> list[tuple[SharedRows, str]]:
        return [
            (self._host.shared_rows("approvals.inbox", entry.inbox), entry.cursor),
            (self._host.shared_rows("approvals.owner", entry.owner), f"{entry.user}.{entry.cursor}"),
        ]

    def _shard(self, entry: IndexEntry) -> SharedRows:
        return self._host.shared_rows("approvals.due", str(int(digest(entry.id)[:2], 16) % _SHARDS))


def read_entry(value: Any) -> IndexEntry:
    return msgspec.convert(value, IndexEntry)


def _due_key(entry: IndexEntry) -> str:
    return f"{entry.due}.{entry.id}"


async def _entries(rows: SharedRows, first: str, last: str, page: int) -> AsyncIterator[IndexEntry]:
    async for row in rows.scan(first, last, page=page):
        yield read_entry(row.value)
