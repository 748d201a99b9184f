"""What a worker does with one queue message: take the turn that it names, run it, and clean up after it."""

import asyncio
import contextlib
import functools
import math
from contextlib import AsyncExitStack
from dataclasses import dataclass
from dataclasses import replace as with_fields

from msgspec import Struct
from msgspec.structs import replace

from agentfn import limits, telemetry
from agentfn.background.accept import request_of, shows_causes
from agentfn.background.event_log import EventLog
from agentfn.background.groups import merge_group
from agentfn.background.migration import move_to_outbox
from agentfn.background.outbox import note_approvals, run_due
from agentfn.background.recovery import PROBE, answer_probe
from agentfn.background.replies import Dispatch, dispatch_for
from agentfn.clock import poll_delays
from agentfn.engine.attempt import Attempt, Listener
from agentfn.engine.engine import Engine
from agentfn.engine.follow import read_events
from agentfn.engine.line import wake_next
from agentfn.engine.run import run_attempt
from agentfn.engine.stop import Stop, Stopped
from agentfn.errors import NotFound, TurnFailed
from agentfn.gates import Permits
from agentfn.ids import TurnRef
from agentfn.memory_share import TURN_COPIES, MemoryShare, make_room
from agentfn.request import REPLY, Reply
from agentfn.tables import Delete, Write
from agentfn.targets.base import Plan, Target, TurnInput
from agentfn.targets.output import Output
from agentfn.threads import outbox, views
from agentfn.threads.addresses import address_of, parse_address
from agentfn.threads.ending import Lost, end_without_holder, extra_of, without_expired
from agentfn.threads.history import INPUT_COPIES
from agentfn.threads.large_texts import read_texts
from agentfn.threads.lease import Lease, with_entry
from agentfn.threads.records import (
    Head,
    Job,
    Open,
    Progress,
    TurnRow,
    chunks_prefix,
    job_key,
    progress_key,
    scratch_prefix,
)
from agentfn.threads.thread import Change, Thread, broken_chain
from agentfn.turn import Part, Restarted

_WATCH_SECONDS = 1
"""How often a running turn looks for a cancel."""
_ACCEPT_SECONDS = 5
"""How long a worker waits for a turn whose message came before the write that accepts it."""
_MARGIN_SECONDS = 5
"""How long before the platform's time limit a worker stops, so that it can hand back an unfinished turn."""


class _Done(Struct, frozen=True):
    """The turn has ended, or its thread is gone."""


class _HeldFor(Struct, frozen=True):
    """Another instance holds the turn or the one before it, and may die. Look again after this long."""

    seconds: float


class _InLine(Struct, frozen=True):
    """Only background turns are ahead. The worker that ends the last of them enqueues this one, so it needs no slot."""


async def work(engine: Engine, message: str, seconds_left: float | None) -> None:
    """Returns when the message may be acknowledged: the turn needs nothing more, or another message will name it."""
    seconds = None if seconds_left is None else max(seconds_left - _MARGIN_SECONDS, seconds_left / 2)
    await work_until(engine, message, Stop(seconds))


async def work_until(engine: Engine, message: str, stop: Stop) -> None:
    address = message.strip()
    if probe := PROBE.fullmatch(address):
        with contextlib.suppress(Stopped), engine.running(stop):
            async with stop.stoppable():
                await answer_probe(engine, int(probe[1]))
        return
    if (parsed := parse_address(engine.store, address)) is None:
        telemetry.log.warning("A queue message names no turn, and was dropped.")
        return
    thread, ref = parsed
    with engine.running(stop), contextlib.ExitStack() as cleanup:
        state, dispatch = await _take(engine, thread, ref, stop), None
        if isinstance(state, Lease):
            if not state.entry.marked:
                await move_to_outbox(thread, ref)
            if dispatch := await dispatch_for(engine, thread, ref):
                cleanup.callback(dispatch.abandon)
            with MemoryShare(engine.settings, math.inf):
                await _run(engine, state, stop, dispatch)
            state = _state_of(engine, await thread.refresh(), ref)
        if isinstance(state, _Done):
            state = await _clean_up(engine, thread, ref, dispatch)
    if isinstance(state, _HeldFor):
        # Send a new message. A cloud queue counts each redelivery of the old one as a failure.
        await engine.enqueue(address, max(state.seconds, 1))


def _entry_of(head: Head | None, ref: TurnRef) -> Open | None:
    entry = head.entry(ref.position) if head else None
    return entry if entry and entry.nonce == ref.nonce else None


def _state_of(engine: Engine, head: Head | None, ref: TurnRef) -> _Done | _HeldFor | _InLine:
    """What becomes of the message for a turn that this worker does not hold."""
    if head is None or (entry := _entry_of(head, ref)) is None:
        return _Done()
    if not entry.background or (entry.holder is None and head.may_run(entry)):
        return _HeldFor(0)
    ahead = [each for each in head.open if each.position < entry.position and each.branch_from is None]
    watched = entry if entry.holder else next((each for each in ahead if not each.background), None)
    return _HeldFor(watched.expires - engine.clock.now()) if watched else _InLine()


async def _take(engine: Engine, thread: Thread, ref: TurnRef, stop: Stop) -> Lease | _Done | _HeldFor | _InLine:
    clock, holder = engine.clock, engine.clock.token(6)

    async def decide(head: Head | None) -> Change | None:
        if head is None or _entry_of(head, ref) is None:
            return None
        cleared, now = without_expired(thread, head), clock.now()
        head, entry = cleared.head, _entry_of(cleared.head, ref)
        if entry is None or (entry.holder is not None and entry.expires > now) or not head.may_run(entry):
            return cleared if cleared.ended else None
        if entry.attempts >= limits.BACKGROUND_ATTEMPTS:
            error = TurnFailed(f"The turn lost its instance {entry.attempts} times.", code="too_many_attempts")
            return cleared.then(end_without_holder(thread, head, entry, error, extra=await extra_of(thread, entry)))
        entry = replace(entry, holder=holder, expires=now + engine.settings.lease_seconds, attempts=entry.attempts + 1)
        return cleared.then(Change(with_entry(head, entry)))

    now, delays = asyncio.get_running_loop().time, poll_delays(0.25)
    give_up = now() + _ACCEPT_SECONDS
    with contextlib.suppress(Stopped):
        while True:
            await thread.change(decide)
            entry = _entry_of(thread.head, ref)
            if thread.head and entry and entry.holder == holder:
                return Lease(thread, thread.head.generation, entry)
            if entry is None or entry.background or now() >= give_up:
                break
            async with stop.stoppable():
                await thread.local.wait(next(delays))
    return _state_of(engine, thread.head, ref)


async def _run(engine: Engine, lease: Lease, stop: Stop, dispatch: Dispatch | None) -> None:
    lease.keep_alive(lambda: stop.request("lost"), _WATCH_SECONDS)
    listener = _ToStore(lease, dispatch)
    try:
        job = await merge_group(engine, lease, await _job_of(lease, stop))
        name = lease.check(lease.thread.head).target or ""
        target = engine.targets.get(name) or _RemovedTarget(name=name)
        request = request_of(job, target.name, lease.entry)
        with (
            telemetry.show_causes(shows_causes(job)),
            telemetry.watch(target.name, queued_id=lease.ref.id, parent=job.trace),
        ):
            attempt = Attempt(engine, target, request, stop, lease.ref, lease.entry, lease, begun=True)
            if engine.hooks.gates:
                attempt.permits = Permits(engine.hooks.gates, request.caller, request.follow_ups, admitted=True)
            await run_attempt(attempt, listener)
    except Lost:
        pass
    finally:
        listener.events.stop_flushing()
        lease.stop_renewing()


async def _job_of(lease: Lease, stop: Stop) -> Job:
    """A large one may have to wait for memory. If the worker is stopped meanwhile, it hands the turn back."""
    room = functools.partial(make_room, copies=INPUT_COPIES * TURN_COPIES)
    try:
        async with stop.stoppable():
            job = await lease.thread.get(job_key(lease.entry.position), Job, room)
    except Stopped:
        await lease.write(holder=None, attempts=lease.entry.attempts - 1)
        raise Lost from None
    if job is None:
        lease.check(await lease.thread.refresh())
        raise broken_chain()
    return job


@dataclass(kw_only=True, eq=False)
class _RemovedTarget(Target):
    async def prepare(self, turn: TurnInput, cleanup: AsyncExitStack) -> Plan:
        raise NotFound(f"This server no longer has a target named `{self.name}`.")


class _ToStore(Listener):
    def __init__(self, lease: Lease, dispatch: Dispatch | None) -> None:
        self.events = events = EventLog(lease)

        def emit(event: Part | Restarted) -> None:  # As a method, it would keep the output until a collection.
            events.put(event)
            if dispatch:
                dispatch.feed.put(event)

        super().__init__(Output(emit, streaming=True), patience=math.inf)
        self.save = self.events.save
        self._lease, self._dispatch = lease, dispatch

    async def preparing(self, attempt: Attempt) -> None:
        thread, entry = self._lease.thread, self._lease.entry
        if dispatch := self._dispatch:
            attempt.current.reply = Reply(dispatch.name.removeprefix(REPLY), dispatch.address)
            dispatch.start(views.open_turn(thread.id, self._lease.check(thread.head), entry))
            input = await dispatch.courier.fetch(dispatch.address, attempt.request.input)
            follow_ups = {**attempt.request.follow_ups, dispatch.name: dispatch.address}
            attempt.request = with_fields(attempt.request, input=input, follow_ups=follow_ups)
        if entry.events or entry.attempts > 1:
            attempt.progress = progress = await thread.get(progress_key(entry.position), Progress)
            self._lease.texts = await read_texts(thread, entry.position)
            earlier = await read_events(thread, entry.position, 0, entry.events)
            self.output.resume(earlier, progress.parts if progress else 0)
            if progress:
                attempt.meter.start_from(progress.usage)

    async def started(self, attempt: Attempt, parent: TurnRow | None) -> None:
        thread = self._lease.thread
        if attempt.approvals and thread.head and thread.head.follow_ups:
            await note_approvals(attempt, thread)

    async def last_writes(self) -> tuple[list[Write], int]:
        return await self.events.remainder()


async def _clean_up(engine: Engine, thread: Thread, ref: TurnRef, dispatch: Dispatch | None) -> _Done | _HeldFor:
    """After the turn's end: wake the next turn, run the follow-ups, and remove the turn's scratch rows and marker."""
    head = thread.head
    live = head is not None and thread.is_live(head)
    # If this is false, the turn's thread was deleted, and another may have its name by now.
    here = live and head is not None and ref.position <= head.last and not head.entry(ref.position)
    if here:
        await wake_next(engine, thread)
    # The head says whether its own turns have follow-ups, and nothing of those of an earlier thread with its name.
    row = await thread.turn(ref.position) if here and head and not head.follow_ups else None
    rows = None if row and row.nonce == ref.nonce else await outbox.rows_of(thread, ref)
    again_in = await run_due(engine, thread, ref, rows, dispatch.handlers() if dispatch else {}) if rows else None
    if rows is None or any(map(outbox.is_marker, rows)):
        if here and head and thread.head and thread.head.generation == head.generation:
            with contextlib.suppress(NotFound):
                await thread.remove(chunks_prefix(scratch_prefix(ref.position)), thread.same_generation())
        await engine.store.write(outbox.partition_of(thread), [Delete(address_of(thread, ref))])
        if not live:  # The turns that waited behind this one have no messages of their own.
            waiting = [row.key for row in await outbox.rows_of(thread) if outbox.is_marker(row)]
            await asyncio.gather(*map(engine.enqueue, waiting[:1]))
    return _Done() if again_in is None else _HeldFor(again_in)
