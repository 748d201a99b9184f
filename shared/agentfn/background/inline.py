"""A foreground turn's follow-ups: its own instance tries the inline ones, and enqueues the rest."""

import asyncio
import contextlib
from typing import Any

from msgspec.structs import replace

from agentfn import telemetry
from agentfn.background.outbox import Held, handler_for, new_rows
from agentfn.clock import Heartbeat
from agentfn.engine.attempt import Attempt
from agentfn.errors import AgentfnError
from agentfn.tables import Delete
from agentfn.threads import outbox
from agentfn.threads.addresses import address_of
from agentfn.threads.ending import Lost, empty_row
from agentfn.threads.records import FollowUpRow, TurnRow
from agentfn.turn import Turn

_INLINE_SECONDS = 5
"""How long a caller waits for inline follow-ups. Slower ones go on after it has its answer."""


class InlineFollowUps:
    def __init__(self) -> None:
        self._rows: dict[outbox.Slot, FollowUpRow] = {}
        self._heartbeat: Heartbeat | None = None
        self._writing = asyncio.Lock()

    async def mark(self, attempt: Attempt) -> None:
        engine, lease, holder = attempt.engine, attempt.lease, attempt.engine.clock.token(6)
        self._thread = engine.thread(attempt.request.owner, attempt.ref.thread)
        self._rows = {
            outbox.Slot.of(self._thread, attempt.ref, row.name): (
                replace(row, holder=holder) if handler_for(engine, row.name).inline else row
            )
            for row in new_rows(attempt)
        }
        lost = {} if lease else _as_lost(attempt)
        if await outbox.add(self._thread, [slot.put(replace(row, **lost)) for slot, row in self._rows.items()]):
            self._rows = {slot: replace(row, resent=True) for slot, row in self._rows.items()}
        if not lease:
            self._heartbeat = Heartbeat(engine.settings.lease_seconds / 3, lambda: asyncio.shield(self._renew(attempt)))

    async def _renew(self, attempt: Attempt) -> None:
        """Each write is conditional, so that one that lands late cannot replace the turn's real ending."""
        with contextlib.suppress(AgentfnError):
            async with self._writing:
                for slot in self._rows:
                    await slot.update(lambda row: replace(row, **_as_lost(attempt)))

    async def drop(self, attempt: Attempt) -> None:
        self._stop_renewing()
        if self._rows and not attempt.begun:
            with contextlib.suppress(AgentfnError):  # A worker that finds no such turn removes them too.
                await attempt.engine.store.write(outbox.partition_of(self._thread), [Delete(s.key) for s in self._rows])
        self._rows = {}

    async def run(self, attempt: Attempt, turn: Turn) -> None:
        if not self._rows:  # It was cancelled while it waited in line.
            return
        task = attempt.engine.detach(self._run(attempt, turn))
        await asyncio.wait([task], timeout=min(_INLINE_SECONDS, max(attempt.stop.seconds_left, 0) + 1))

    async def _run(self, attempt: Attempt, turn: Turn) -> None:
        engine, address = attempt.engine, address_of(self._thread, attempt.ref)

        results: list[object] = []
        try:
            if self._stop_renewing():
                ended = {"status": turn.status, "usage": turn.usage, "cut_short": turn.cut_short}
                await self._write(empty_row("", attempt.entry, turn.ended_at or 0, turn.error, **ended))
        except Exception as error:
            results.append(error)
        # If the ending may not have been stored, leave all to a worker, which reads what was.
        inline = {slot: row for slot, row in self._rows.items() if row.holder and not attempt.in_doubt}
        work = [
            Held(engine, self._thread, slot, row).run(handler_for(engine, row.name), attempt.request.caller, turn)
            for slot, row in inline.items()
        ]
        if len(inline) < len(self._rows):
            work.append(engine.enqueue(address))
        for result in [*results, *await asyncio.gather(*work, return_exceptions=True)]:
            if isinstance(result, Exception):
                telemetry.log_failure(f"What follows turn {turn.id} is left to the timer.", result, turn.id)

    async def _write(self, ending: TurnRow) -> None:
        async with self._writing:
            writes = [slot.put(replace(row, ending=ending)) for slot, row in self._rows.items()]
            await self._thread.store.write(outbox.partition_of(self._thread), writes)

    def _stop_renewing(self) -> bool:
        """Returns whether the rows were being renewed, as they are only for a turn with no thread."""
        heartbeat, self._heartbeat = self._heartbeat, None
        if heartbeat:
            heartbeat.stop()
        return heartbeat is not None


def _as_lost(attempt: Attempt) -> dict[str, Any]:
    """If a turn has no thread to record that its instance died, its rows say that it was lost until it really ends."""
    now = attempt.engine.clock.now()
    ending = empty_row("", attempt.entry, now, Lost(), usage=attempt.meter.total())
    return {"ending": ending, "held_until": now + attempt.engine.settings.lease_seconds}
