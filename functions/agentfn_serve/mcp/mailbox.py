"""How a client of the earlier revisions reaches a call that is under way, from whichever instance it gets.

Its notice to cancel and its answer to a form are requests of their own. Each is left in one of the caller's records,
which the call looks at while it lasts. A call that ends at once never looks.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable
from typing import TypeVar
from weakref import WeakValueDictionary

from agentfn import AgentfnError, Caller, Conflict, Host, OwnerRecord, digest, limits, poll_delays
from agentfn_serve.mcp.rpc import Json

T = TypeVar("T")

_COLLECTION = "mcp"
_FIRST_LOOK_SECONDS, _LOOK_SECONDS = 0.2, 0.5
_STALE_SECONDS = 60
"""A message that no call has taken by now came too late for its call."""
_arrivals = WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Event]()
"""Spares a call on this instance the wait for its next look."""


class Cancelled(Exception):
    """The client no longer wants the call's result."""


def address(session: str, request_id: object) -> str:
    return digest(session, repr(request_id))


async def leave(host: Host, caller: Caller, to: str, message: Json) -> None:
    """An answer never replaces a message that is still there, so a notice to cancel always arrives."""
    records = host.records(caller, _COLLECTION)
    with contextlib.suppress(Conflict):
        await records.write({to: message}, expect={} if message.get("cancelled") else {to: None})
    if arrival := _arrivals.get((asyncio.get_running_loop(), to)):
        arrival.set()
    stale = [record.key async for record in records.list() if _is_stale(record)]
    if stale:
        await records.write(dict.fromkeys(stale[: limits.RECORDS_A_WRITE]))


def _is_stale(record: OwnerRecord) -> bool:
    return record.updated_at < time.time() - _STALE_SECONDS


class Mailbox:
    """The messages for one call."""

    def __init__(self, host: Host, caller: Caller, address: str) -> None:
        self.address = address
        self._records = host.records(caller, _COLLECTION)
        self._arrival = _arrivals.setdefault((asyncio.get_running_loop(), address), asyncio.Event())
        self._answers = asyncio.Queue[Json]()
        self._cancelled = False
        self._waiting: asyncio.Timeout | None = None
        self._watcher = asyncio.create_task(self._watch())

    def close(self) -> None:
        self._watcher.cancel()

    async def unless_cancelled(self, work: Awaitable[T]) -> T:
        """Stops the work, and raises `Cancelled`, when the client cancels."""
        waiting = asyncio.timeout(0 if self._cancelled else None)
        try:
            async with waiting as self._waiting:
                return await work
        except TimeoutError:
            if waiting.expired():
                raise Cancelled from None
            raise
        finally:
            self._waiting = None

    async def new_request_id(self) -> str:
        """An id that no earlier answer has. A client that connects again may give another call the same address."""
        with contextlib.suppress(AgentfnError):
            await self._look()  # An answer that came too late would keep the next one out.
        return f"{self.address}-{secrets.token_hex(8)}"

    async def answer(self, request_id: str) -> Json:
        """The client's response to this request of the server's."""
        while (message := await self._answers.get()).get("id") != request_id:
            pass
        return message

    async def _watch(self) -> None:
        for delay in poll_delays(_LOOK_SECONDS, first=_FIRST_LOOK_SECONDS):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._arrival.wait(), delay)
            self._arrival.clear()
            with contextlib.suppress(AgentfnError):  # The next look tries again.
                await self._look()
            if self._cancelled:
                return

    async def _look(self) -> None:
        if (record := await self._records.get(self.address)) is None:
            return
        with contextlib.suppress(AgentfnError):  # Another look has taken it, or the next one will.
            await self._records.write({self.address: None}, expect={self.address: record.version})
        if not record.value.get("cancelled"):
            self._answers.put_nowait(record.value)
        elif not (self._cancelled or _is_stale(record)):
            self._cancelled = True
            if self._waiting:
                self._waiting.reschedule(0)
