"""Running what must follow a turn, at least once, whatever becomes of the instance that ran the turn.

A follow-up's row is written before its turn begins, and falls due with the write that ends the turn. Whoever runs it
holds the row as a lease, and deletes it when the handler has returned.
"""

import asyncio
import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentfn import limits, telemetry
from agentfn.clock import poll_delays
from agentfn.context import CURRENT, CurrentTurn, work_began
from agentfn.engine.attempt import Attempt
from agentfn.engine.engine import Engine
from agentfn.engine.line import look
from agentfn.errors import AgentfnError, TimedOut, TooLarge, Unavailable
from agentfn.hooks import FollowUp, Handler
from agentfn.identity import Caller, decode_caller, encode_caller
from agentfn.ids import TurnRef
from agentfn.tables import Delete, Row
from agentfn.threads import outbox, rewrite, views
from agentfn.threads.addresses import address_of, turn_ref
from agentfn.threads.erasure import Removed
from agentfn.threads.outbox import Slot
from agentfn.threads.reading import is_visible
from agentfn.threads.records import FollowUpRow, Head, TurnRow
from agentfn.threads.removal import sweep
from agentfn.threads.thread import Change, Thread, no_such_turn
from agentfn.turn import Turn

_TRY_SECONDS = 60
_LONGEST_WAIT_SECONDS = 3600
_EARLY_SECONDS = 5
"""By how much a message may come before its time, because clocks differ."""
_ORDER_SECONDS = 120
"""An ordered follow-up that no worker has tried for this long no longer holds up those of later turns."""

_PLACEHOLDER, _PLACEHOLDER_SECONDS = "", 120
"""The name of a row that only keeps a late write out, and how long it stays. No store holds a write for that long."""


class _TakenOver(Unavailable):
    def __init__(self) -> None:
        super().__init__("Another worker has taken this follow-up over.")


def new_rows(attempt: Attempt) -> list[FollowUpRow]:
    """The rows for a turn's follow-ups."""
    request, generation = attempt.request, attempt.lease.generation if attempt.lease else ""
    caller = encode_caller(request.caller)
    return [
        FollowUpRow(
            name=name,
            data=data,
            caller=caller,
            target=request.target,
            generation=generation,
            created=request.arrived,
            approvals=attempt.approvals,
            began=work_began(request.arrived),
        )
        for name, data in request.follow_ups.items()
    ]


async def note_approvals(attempt: Attempt, thread: Thread) -> None:
    """Add the turn's answers to its follow-ups. Those of a turn that waited in line become final only on a worker."""

    def add(row: FollowUpRow) -> FollowUpRow | None:
        return None if row.approvals == attempt.approvals else replace(row, approvals=attempt.approvals)

    for row in await outbox.rows_of(thread, attempt.ref):
        if not outbox.is_marker(row) and add(outbox.decode(thread.store, row)):
            await Slot(thread.store, row.partition, row.key).update(add)


async def add_later(
    engine: Engine, thread: Thread, ref: TurnRef, caller: Caller, name: str, data: str, key: str
) -> None:
    """Add a follow-up to a turn that exists already. If one with this name and key is still due, that one stands."""
    limits.check_follow_up_data(data, "data")
    await _add_row(engine, thread, ref, caller, name, data, key)
    await engine.enqueue(address_of(thread, ref))


async def cancel_paused(engine: Engine, thread: Thread, ref: TurnRef, caller: Caller, data: str = "") -> None:
    """Cancel a paused turn, and have a worker run the follow-ups that asked to be told.

    Their rows are written first, and held back until the cancel is stored. If this instance dies, the timer finds them.
    """
    names = [name for name, handler in engine.hooks.handlers.items() if handler.on_cancelled_pause]
    key, until = engine.clock.token(6), engine.clock.now() + engine.settings.lease_seconds
    slots = [await _add_row(engine, thread, ref, caller, name, data, key, until) for name in names]
    await rewrite.dismiss(thread, ref)
    try:
        for slot in slots:
            await slot.update(lambda row: replace(row, held_until=0) if row.held_until == until else None)
        if slots:
            await engine.enqueue(address_of(thread, ref))
    except Unavailable as error:
        telemetry.log_failure(f"What follows turn {ref.id} is left to the timer.", error, ref.id)


async def _add_row(
    engine: Engine, thread: Thread, ref: TurnRef, caller: Caller, name: str, data: str, key: str, held_until: float = 0
) -> Slot:
    async def flag(head: Head | None) -> Change | None:
        return Change(replace(head, follow_ups=True)) if head and not (head.deleted or head.follow_ups) else None

    await thread.refresh()
    await thread.change(flag)
    head, now = thread.head, engine.clock.now()
    found = (head.entry(ref.position) or await thread.outline(ref.position)) if head and not head.deleted else None
    found = found if found and found.nonce == ref.nonce else None  # Its thread's name may have been used again.
    row = FollowUpRow(
        name=name,
        data=data,
        caller=encode_caller(caller),
        target=(head.target or "") if head and found else "",
        generation=head.generation if head and found else "",
        created=now,
        began=work_began(now),
        held_until=held_until,
        # In case the thread is deleted before this row lands.
        ending=replace(outbox.ending_of(found), generation="") if isinstance(found, TurnRow) else None,
    )
    slot = Slot.of(thread, ref, name + key)
    await outbox.insert(thread, [slot.put(row)])
    return slot


async def run_due(
    engine: Engine, thread: Thread, ref: TurnRef, rows: Sequence[Row], instead: Mapping[str, Handler]
) -> float | None:
    """Run an ended turn's follow-ups side by side. Returns the seconds until it should be called again, or `None`."""
    head = thread.head
    stored = await thread.turn(ref.position) if head and not head.deleted and ref.position <= head.last else None
    if stored is None or stored.nonce != ref.nonce:
        await thread.refresh()
        await sweep(thread)  # If a delete is under way, this copies how the turn ended into its follow-ups.
        stored, rows = None, await outbox.rows_of(thread, ref)

    async def run(row: Row) -> float | None:
        slot, follow_up = Slot(engine.store, row.partition, row.key), outbox.decode(engine.store, row)
        if (turn := _turn_for(thread, ref, follow_up, stored)) is None:
            await engine.store.write(slot.partition, [Delete(slot.key)])
            return None
        handler = instead.get(follow_up.name) or handler_for(engine, follow_up.name)
        if handler.ordered and turn.stored and (wait := await _wait_in_line(engine, thread, row)):
            return wait
        return await _take_and_run(engine, thread, slot, handler, turn)

    waits = await asyncio.gather(*(run(row) for row in rows if not outbox.is_marker(row)), return_exceptions=True)
    for error in (each for each in waits if isinstance(each, BaseException)):
        raise error
    return min((wait for wait in waits if isinstance(wait, float | int)), default=None)


def handler_for(engine: Engine, name: str) -> Handler:
    async def missing(_: FollowUp) -> None:  # During a deploy, another instance may have it.
        if name != _PLACEHOLDER:
            raise Unavailable(f"This app has no follow-up named `{name}`.")

    return engine.hooks.handlers.get(name) or Handler(missing)


def _turn_for(thread: Thread, ref: TurnRef, row: FollowUpRow, stored: TurnRow | None) -> Turn | None:
    """The turn to give a follow-up, or `None` if it was refused after its follow-ups were written, and never began."""
    ending, head = stored or row.ending, thread.head
    if ending is None:
        if head and not head.deleted and head.generation == row.generation:
            return None
        # Its thread was deleted before this row was written.
        place = {"generation": "", "position": ref.position, "nonce": ref.nonce}
        ending = TurnRow(**place, status="cancelled", created=row.created, ended=row.created, blank=True)  # type: ignore[arg-type]
    return views.ended_turn(thread.id, row.target, ending)


async def _take_and_run(engine: Engine, thread: Thread, slot: Slot, handler: Handler, turn: Turn) -> float | None:
    clock, holder, lease = engine.clock, engine.clock.token(6), engine.settings.lease_seconds

    def free_at(row: FollowUpRow) -> float:
        # The instance that ran a foreground turn holds its inline follow-ups for a lease after the turn's end.
        return max(row.held_until, (turn.ended_at or 0) + lease if row.holder else 0)

    def take(row: FollowUpRow) -> FollowUpRow | None:
        return replace(row, holder=holder, held_until=clock.now() + lease) if free_at(row) <= clock.now() else None

    if (row := await slot.update(take)) is None:
        return None
    if row.holder == holder:
        await Held(engine, thread, slot, row).run(handler, decode_caller(row.caller), turn)
        return None
    # A retry already has its own queue message, so drop this one. Otherwise they pile up while the handler fails.
    left = free_at(row) - clock.now()
    return max(left, 1) if row.holder or left < _EARLY_SECONDS else None


class Held(Struct, frozen=True):
    """A follow-up that this instance may run."""

    engine: Engine
    thread: Thread
    slot: Slot
    row: FollowUpRow

    async def run(self, handler: Handler, caller: Caller, turn: Turn) -> None:
        """One try. If it fails, this enqueues the next."""
        try:
            save = functools.partial(self._save, turn)
            await self._call(handler, FollowUp(caller, turn, self.row.data, save, self.row.approvals))
        except _TakenOver:
            return
        except Removed:  # Its owner has been erased. A later try would store what this one was refused.
            pass
        except Exception as error:
            age = self.engine.clock.now() - max(turn.ended_at or 0, self.row.created)
            if age < handler.retry_seconds:
                asked = error.retry_after if isinstance(error, AgentfnError) else None
                wait = min(asked or max(age / 4, 1), _LONGEST_WAIT_SECONDS)
                what = f"`{self.row.name}` failed after turn {turn.id}, and runs again in {wait:.0f} seconds."
                telemetry.log_failure(what, error, turn.id)
                with contextlib.suppress(_TakenOver):
                    await self._renew(holder=None, held_until=self.engine.clock.now() + wait)
                    await self.engine.enqueue(address_of(self.thread, turn_ref(turn.id)), wait)
                return
            telemetry.log_failure(f"`{self.row.name}` failed after turn {turn.id}, for the last time.", error, turn.id)
        await self._remove()

    async def _remove(self) -> None:
        now = self.engine.clock.now()
        placeholder = FollowUpRow(name=_PLACEHOLDER, created=now, held_until=now + _PLACEHOLDER_SECONDS)
        write = self.slot.put(placeholder) if self.row.resent else Delete(self.slot.key)
        await self.engine.store.write(self.slot.partition, [write])

    async def _call(self, handler: Handler, follow_up: FollowUp) -> None:
        """Call the handler, and renew the lease while it runs."""

        async def call() -> None:
            turn = follow_up.turn
            CURRENT.set(
                CurrentTurn(
                    turn.id,
                    turn.thread_id,
                    follow_up.caller,
                    None,
                    turn.target,
                    min(self.row.created, self.row.began),
                    turn.stored,
                    host=self.engine.host,
                )
            )
            await handler.run(follow_up)

        task, now = asyncio.create_task(call()), asyncio.get_running_loop().time
        give_up = now() + _TRY_SECONDS
        try:
            while not (await asyncio.wait([task], timeout=self.engine.settings.lease_seconds / 3))[0]:
                if now() > give_up:
                    raise TimedOut(f"It took over {_TRY_SECONDS} seconds.")
                try:
                    await self._renew()
                except _TakenOver:
                    raise
                except Unavailable:  # Let the handler finish: stopping it would mean running it twice.
                    continue
        finally:
            task.cancel()
        if task.cancelled():
            raise Unavailable("It was cancelled.")
        task.result()

    async def _save(self, turn: Turn, data: str) -> None:
        if len(data.encode()) > limits.FOLLOW_UP_SAVED_BYTES:
            raise TooLarge(f"What a follow-up saves is past the limit of {limits.FOLLOW_UP_SAVED_BYTES:,} bytes.")
        if turn.stored:
            found = await look(self.engine, self.thread, turn_ref(turn.id))
            if found is None or not is_visible(found):
                raise no_such_turn()
        await self._renew(data=data)

    async def _renew(self, **fields: Any) -> None:
        fields = {"held_until": self.engine.clock.now() + self.engine.settings.lease_seconds, **fields}
        row = await self.slot.update(lambda row: replace(row, **fields) if row.holder == self.row.holder else None)
        if row is None or row.holder != fields.get("holder", self.row.holder):
            raise _TakenOver


async def _wait_in_line(engine: Engine, thread: Thread, row: Row) -> float:
    """Wait briefly for the same follow-up of earlier turns. Returns 0 if those are done, or the seconds to wait."""
    for _, pause in zip(range(5), poll_delays(0.5, first=0.08), strict=False):
        if (ahead := await _ahead(engine, thread, row)) is None:
            return 0
        if ahead.holder is None and (left := ahead.held_until - engine.clock.now()) > 1:
            return left
        await asyncio.sleep(pause)
    return 1


async def _ahead(engine: Engine, thread: Thread, own: Row) -> FollowUpRow | None:
    """The same follow-up of the oldest earlier turn that has ended, if it is still on its way."""
    for row in await outbox.rows_of(thread):
        position, nonce = outbox.turn_of(row)
        if row.key < own.key and row.key.endswith(own.key[-9:]) and thread.head and not thread.head.entry(position):
            turn, other = await thread.turn(position), outbox.decode(engine.store, row)
            stands = turn and turn.nonce == nonce and not (turn.blank or turn.merged or other.name == _PLACEHOLDER)
            if turn and stands and max(turn.ended, other.held_until) + _ORDER_SECONDS > engine.clock.now():
                return other
    return None
