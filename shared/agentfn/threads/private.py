"""Values that stay with a thread and are no part of it, such as a credential for telling a client of its turns."""

from collections.abc import Callable
from typing import Any

import msgspec

from agentfn import limits
from agentfn.identity import digest
from agentfn.messages import to_json
from agentfn.tables import Delete, Put
from agentfn.threads.records import PRIVATE, Blob, Head
from agentfn.threads.thread import Change, Thread


def put_private(thread: Thread, name: str, data: bytes) -> Put:
    return Put(_key(name), thread.encode(_key(name), Blob(data=data)))


def _key(name: str) -> str:
    return PRIVATE + digest(name)


class PrivateValue:
    """One JSON value. It is encrypted, rekeyed and deleted with its thread, and is never exported."""

    def __init__(self, thread: Thread, name: str) -> None:
        self._thread, self._name = thread, name

    async def get(self) -> Any:
        """`None` if it is not set. Raises `NotFound` if the thread has gone."""
        self._thread.live(await self._thread.refresh())
        return await self._read()

    async def change(self, change: Callable[[Any], Any]) -> None:
        """Store what `change` makes of the value, or with `None` remove it. It may be called more than once."""
        thread = self._thread

        async def decide(head: Head | None) -> Change | None:
            head, old = thread.live(head), await self._read()
            if (new := change(old)) == old:
                return None
            if new is None:
                return Change(head, [Delete(_key(self._name))])
            return Change(head, [put_private(thread, self._name, limits.check_private(to_json(new)))])

        await thread.change(decide)

    async def _read(self) -> Any:
        blob = await self._thread.get(_key(self._name), Blob)
        return msgspec.json.decode(blob.data) if blob else None
