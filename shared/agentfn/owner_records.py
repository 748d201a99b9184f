"""Rows that belong to an owner and to no thread. Encryption, export, erase, rekey and retention cover them."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from agentfn import limits
from agentfn.context import work_began
from agentfn.errors import Conflict, Invalid, TooLarge
from agentfn.identity import digest
from agentfn.messages import to_json
from agentfn.tables import Delete, Put, Write
from agentfn.threads.claim import NeedsSweep, new_head
from agentfn.threads.erasure import refuse_if_erased_since
from agentfn.threads.owner import Owner
from agentfn.threads.records import OWNER_RECORDS, Head, OwnerRecordRow
from agentfn.threads.removal import drop_index, sweep
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Change, Thread


@dataclass(frozen=True, slots=True)
class OwnerRecord:
    key: str
    value: Any
    version: str
    """Changes with every write. Give it in `expect` to write only if no one else has since."""
    updated_at: float


class OwnerRecords:
    """One named collection of JSON values, for one owner and user. `host.records` gives it."""

    def __init__(self, store: ThreadStore, owner: Owner, name: str, target: str | None = None) -> None:
        self._store, self._owner, self._name, self._target = store, owner, name, target

    @classmethod
    def at(cls, store: ThreadStore, address: str) -> "OwnerRecords":
        root, user, name, target = msgspec.json.decode(address)
        return cls(store, Owner(root, user), name, target)

    @property
    def address(self) -> str:
        """For `host.records_at`. It has only hashes of the owner and the user, so an index can keep it."""
        return msgspec.json.encode((self._owner.root, self._owner.user, self._name, self._target)).decode()

    async def get(self, key: str) -> OwnerRecord | None:
        collection = self._open()
        head, row = await asyncio.gather(collection.refresh(), collection.get(_row_key(key), OwnerRecordRow))
        return _shown(row) if row and head and not head.deleted else None

    async def list(self) -> AsyncIterator[OwnerRecord]:
        """Every record, in no useful order, read as it is asked for."""
        collection = self._open()
        if (head := await collection.refresh()) and not head.deleted:
            async for rows in self._store.scan(collection.partition, OWNER_RECORDS, page=25):
                for row in rows:
                    yield _shown(await collection.decode(row, OwnerRecordRow))

    async def write(self, values: Mapping[str, Any], *, expect: Mapping[str, str | None] | None = None) -> str:
        """Set all of these records or none. A value of `None` deletes one. Returns the version that they now have.

        `expect` gives the version that a key must have, or `None` if it must not exist. Raises `Conflict` if it does
        not, and also if this is part of a turn that began before the owner was last erased.
        """
        collection, clock = self._open(), self._store.clock
        since, version = work_began(clock.now()), clock.token(8)
        writes, made = self._writes(collection, values, version), list[Head]()

        async def decide(head: Head | None) -> Change | None:
            while made:  # That write lost a race.
                await drop_index(self._store, made.pop())
            if head and head.deleted == "marked":
                raise NeedsSweep
            for key, wanted in (expect or {}).items():
                row = await collection.get(_row_key(key), OwnerRecordRow)
                if (row.version if row else None) != wanted:
                    raise Conflict("The record has changed since it was read.", code="record_changed")
            if head is None or head.deleted:
                if not any(isinstance(write, Put) for write in writes):
                    return None
                made.append(head := await new_head(collection, self._owner, name=self._name, target=self._target))
            if made or head.created >= since:
                await refuse_if_erased_since(self._store, self._owner, since)
            return Change(replace(head, updated=clock.now()), writes)

        while True:
            try:
                await collection.change(decide)
                return version
            except NeedsSweep:
                await sweep(collection)
            except Conflict:
                while made:
                    await drop_index(self._store, made.pop())
                raise

    def _open(self) -> Thread:
        return Thread(self._store, self._owner.collection(self._name, self._target))

    def _writes(self, collection: Thread, values: Mapping[str, Any], version: str) -> tuple[Write, ...]:
        if len(values) > limits.RECORDS_A_WRITE:
            raise Invalid(f"One write is past the limit of {limits.RECORDS_A_WRITE} records.")
        encoded = {key: to_json(value) for key, value in values.items() if value is not None}
        if any(len(each) > limits.RECORD_BYTES for each in encoded.values()):
            raise TooLarge(f"A record is past the limit of {limits.RECORD_BYTES:,} bytes of JSON.")
        limits.check_write(encoded.values())

        def write(key: str) -> Write:
            if key not in encoded:
                return Delete(_row_key(key))
            row = OwnerRecordRow(key=key, value=encoded[key], version=version, updated=self._store.clock.now())
            return Put(_row_key(key), collection.encode(_row_key(key), row))

        return tuple(map(write, values))


def _row_key(key: str) -> str:
    return OWNER_RECORDS + digest(limits.check_id(key, "key"))


def _shown(row: OwnerRecordRow) -> OwnerRecord:
    return OwnerRecord(row.key, msgspec.json.decode(row.value), row.version, row.updated)
