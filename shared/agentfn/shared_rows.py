"""Rows that belong to no owner and no thread, for counters and indexes. Encryption and rekey cover them."""

import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from agentfn import limits
from agentfn.errors import Conflict, Invalid, TooLarge, Unavailable
from agentfn.messages import to_json
from agentfn.tables import Delete, Insert, Put, Refused, Replace, Row, Write
from agentfn.threads.codec import PLAIN
from agentfn.threads.records import HEAD, SHARED_ROWS, Mark, SharedValue
from agentfn.threads.shared import MARK_SECONDS, shared_partition
from agentfn.threads.store import ThreadStore

_KEY_LENGTH = 190
_KEY = re.compile(rf"[a-z0-9._-]{{1,{_KEY_LENGTH}}}")


@dataclass(frozen=True, slots=True)
class SharedRow:
    key: str
    value: Any
    version: str
    """Changes with every write. Give it in `expect` to write only if no one else has since."""


class SharedRows:
    """One partition of JSON values, in the order of their keys. `host.shared_rows` gives it.

    A key is 1 to 190 characters of `a-z`, `0-9`, `-`, `_` and `.`, so put a caller's text through `digest` first.
    """

    def __init__(self, store: ThreadStore, name: str, part: str) -> None:
        self._store, self._partition = store, shared_partition(name, part)

    async def get(self, key: str) -> SharedRow | None:
        rows = await self._store.read(self._partition, _row_key(key), _row_key(key), 1)
        return self._shown(rows[0]) if rows else None

    async def scan(self, first: str = "", last: str | None = None, *, page: int = 100) -> AsyncIterator[SharedRow]:
        """The rows whose keys start with `first`, or with `last` or anything between the two. A page is one read."""
        last = first if last is None else last
        start = _row_key(first) if first else SHARED_ROWS
        end = (_row_key(last) if last else SHARED_ROWS).ljust(_KEY_LENGTH + 2, "z")
        while start <= end:
            rows = await self._store.read(self._partition, start, end, page)
            for row in rows:
                yield self._shown(row)
            if len(rows) < page:
                return
            start = rows[-1].key + "-"

    async def write(
        self,
        values: Mapping[str, Any],
        *,
        expect: Mapping[str, str | None] | None = None,
        expires: float | Mapping[str, float] | None = None,
    ) -> str:
        """Set all of these rows or none. A value of `None` deletes one. Returns the new version of the first.

        `expect` gives the version that one of these keys must have, or `None` if it must not exist. `Conflict` means
        that it did not, and that nothing was written. After `Unavailable`, the write may or may not have landed.
        `expires` is a time, or one for each of some keys. After it, the timer's daily walk removes the row. Until
        it does, reads show the row.
        """
        store, expect, write_id = self._store, expect or {}, self._store.clock.token(8)
        if not 0 < len(values) <= limits.SHARED_ROWS_A_WRITE:
            raise Invalid(f"One write takes 1 to {limits.SHARED_ROWS_A_WRITE} rows.")
        if any(key not in values or (values[key] is None and not version) for key, version in expect.items()):
            raise Invalid("`expect` may name only keys that are written, and a deleted one needs a version.")
        times = expires if isinstance(expires, Mapping) else dict.fromkeys(values, expires)
        encoded = {key: to_json(value) for key, value in values.items() if value is not None}
        limits.check_write(encoded.values())
        batch = [self._write(key, encoded.get(key), expect, write_id, times.get(key)) for key in values]
        now, tries = store.clock.now(), 0
        if marking := bool(encoded) and not self._is_marked(now):
            batch.append(Put(HEAD, PLAIN.encode(self._partition, HEAD, Mark(created=now))))

        async def send() -> str:
            nonlocal tries
            tries += 1
            return await store.table.write(self._partition, batch)

        try:
            version = await store.retry(send)
        except Refused:
            if tries == 1:
                raise Conflict("The row has changed since it was read.", code="row_changed") from None
            version = await self._landed(batch[: len(values)], write_id)
        if marking:
            store.note_mark(self._partition, now)
        return version

    def _is_marked(self, now: float) -> bool:
        return 0 <= now - self._store.marked_at(self._partition) < MARK_SECONDS

    def _write(
        self, key: str, encoded: bytes | None, expect: Mapping[str, str | None], write_id: str, expires: float | None
    ) -> Write:
        row_key, version = _row_key(key), expect.get(key)
        if encoded is None:
            return Delete(row_key, version)
        if len(encoded) > limits.SHARED_ROW_BYTES:
            raise TooLarge(f"A shared row is past the limit of {limits.SHARED_ROW_BYTES:,} bytes of JSON.")
        record = SharedValue(value=encoded, write=write_id, expires=expires)
        sealed = self._store.codec.encode(self._partition, row_key, record)
        if key not in expect:
            return Put(row_key, sealed)
        return Replace(row_key, sealed, version) if version else Insert(row_key, sealed)

    async def _landed(self, batch: list[Write], write_id: str) -> str:
        """A try that got no answer may be what made the next one fail. If so, its id is in the rows that it set."""
        for write in batch:
            if not isinstance(write, Delete):
                for row in await self._store.read(self._partition, write.key, write.key, 1):
                    if self._decode(row).write == write_id:
                        return row.version if write is batch[0] else ""
        raise Unavailable("The store did not say whether a write landed.")

    def _decode(self, row: Row) -> SharedValue:
        return self._store.codec.decode(row.partition, row.key, row.value, SharedValue)

    def _shown(self, row: Row) -> SharedRow:
        return SharedRow(row.key.removeprefix(SHARED_ROWS), msgspec.json.decode(self._decode(row).value), row.version)


def _row_key(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise Invalid(f"A shared row's key is 1 to {_KEY_LENGTH} characters of a-z, 0-9, `-`, `_` and `.`.")
    return SHARED_ROWS + key
