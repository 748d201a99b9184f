"""Accepting a background turn: its request goes into a row, and its address into the queue."""

import asyncio
import functools
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack
from typing import Any

import msgspec
from msgspec import Struct

from agentfn import causes, telemetry
from agentfn.background.outbox import new_rows
from agentfn.engine import end
from agentfn.engine.attempt import Attempt
from agentfn.engine.claiming import claim_and
from agentfn.engine.engine import Engine
from agentfn.engine.execute import admit, approvals_in, may_interrupt, record_answers
from agentfn.engine.line import GROUP_SECONDS
from agentfn.engine.prepare import check, prepare
from agentfn.engine.stop import Stop, Stopped
from agentfn.identity import Caller
from agentfn.memory_share import MemoryShare
from agentfn.messages import decode_messages, encode_messages, to_json
from agentfn.request import TurnRequest
from agentfn.targets.base import Target
from agentfn.threads import outbox, views
from agentfn.threads.addresses import address_of
from agentfn.threads.lease import Lease
from agentfn.threads.owner import Owner
from agentfn.threads.private import put_private
from agentfn.threads.records import Head, Job, Open, job_key
from agentfn.threads.thread import Change
from agentfn.turn import Turn

Together = Callable[[Head, int], Change]
"""Makes a change from a thread's head and the position of a new turn. To refuse the turn, it raises."""


class _Arguments(Struct, omit_defaults=True):
    """All of a request but its input. The caller's token is never among it."""

    caller: str
    user: str | None
    claims: dict[str, Any]
    owner: tuple[str, str]
    answers: dict[str, Any]
    options: dict[str, Any]
    match_transcript: bool = msgspec.field(default=False, name="resent")
    context: str | None = None
    shared: msgspec.Raw = msgspec.Raw(b"null")
    start_over: bool = False
    causes_in_full: bool = False
    resolves: str | None = None
    unattended_since: float | None = None
    tickets: dict[str, str] = {}
    """The ticket from each gate that admitted the turn, by the gate's name."""


def job_of(request: TurnRequest, gates: Collection[str] = ()) -> Job:
    caller = request.caller
    arguments = _Arguments(
        caller.id,
        caller.user,
        msgspec.to_builtins(dict(caller.claims), enc_hook=str),
        (request.owner.root, request.owner.user),
        dict(request.answers),
        dict(request.options),
        request.match_transcript,
        request.context,
        msgspec.Raw(request.shared),
        request.start_over,
        causes.is_in_full(),
        request.resolves,
        request.unattended_since,
        {name: ticket for name, ticket in request.follow_ups.items() if name in gates},
    )
    input, trace = encode_messages(request.input), telemetry.traceparent()
    return Job(input=input, arguments=to_json(arguments), extra=request.extra, trace=trace)


def shows_causes(job: Job) -> bool:
    """Whether the turn was sent by a developer at their own machine."""
    return msgspec.json.decode(job.arguments, type=_Arguments).causes_in_full


def request_of(job: Job, target: str, entry: Open) -> TurnRequest:
    arguments = msgspec.json.decode(job.arguments, type=_Arguments)
    return TurnRequest(
        target=target,
        caller=Caller(arguments.caller, arguments.user, arguments.claims),
        owner=Owner(*arguments.owner),
        arrived=entry.created,
        input=decode_messages(job.input),
        answers=arguments.answers,
        options=arguments.options,
        background=True,
        match_transcript=arguments.match_transcript,
        start_over=arguments.start_over,
        context=arguments.context,
        shared=bytes(arguments.shared),
        extra=job.extra,
        label=entry.label,
        ask_hooks=arguments.resolves is None,
        resolves=arguments.resolves,
        unattended_since=arguments.unattended_since,
        follow_ups=arguments.tickets,
    )


async def accept(
    engine: Engine, target: Target, request: TurnRequest, *, validate: bool = False, together: Together | None = None
) -> Turn:
    """Store the request and enqueue it. From then on the turn runs even if this instance dies or the caller leaves.

    `together` is a change that the write which accepts the turn must make too. Such a turn is checked beforehand only
    if `validate` says so, and then without waiting in line.
    """
    return await asyncio.shield(_claim_and_accept(engine, target, request, validate, together))


async def _claim_and_accept(
    engine: Engine, target: Target, request: TurnRequest, validate: bool, together: Together | None
) -> Turn:
    if not (request.has_reply or together):
        await check(target, request)
    go_on = functools.partial(_accept, validate=validate, together=together)
    try:
        with MemoryShare(engine.settings):
            return await claim_and(engine, target, request, Stop(engine.settings.turn_seconds), go_on)
    except Stopped:
        raise end.not_accepted_in_time() from None


async def _accept(attempt: Attempt, validate: bool, together: Together | None) -> Turn:
    """Check the claimed turn, and then hand it to the workers in one write. Every refusal comes before that write."""
    assert attempt.lease is not None
    attempt.lease.keep_alive(lambda: None)
    try:
        if validate:
            with attempt.as_current_turn():
                async with attempt.stop.stoppable(), AsyncExitStack() as cleanup:
                    await prepare(attempt, None, cleanup)
        elif attempt.interrupts:
            with attempt.as_current_turn():
                async with attempt.stop.stoppable():
                    attempt.interrupts = await may_interrupt(attempt)
        elif not (together or attempt.lease.waiting) and _thread_may_refuse(attempt):
            await _validate(attempt)
        async with attempt.stop.stoppable():
            await admit(attempt, None, 0)
            if attempt.permits:
                await attempt.permits.begin()
        return await _hand_over(attempt, attempt.lease, together)
    except Exception as cause:
        if turn := await end.after_error(attempt, cause):
            return turn
        raise
    finally:
        attempt.lease.stop_renewing()


def _thread_may_refuse(attempt: Attempt) -> bool:
    """Whether the request can be wrong in a way that only its thread shows."""
    request = attempt.request
    return request.may_answer or request.is_empty or (attempt.target.kind == "workflow" and not request.has_reply)


async def _validate(attempt: Attempt) -> None:
    """Prepare the turn here too, so that its caller hears of a mistake at once, and its answers are final from now."""
    patience = attempt.engine.settings.busy_seconds
    with attempt.as_current_turn():
        async with attempt.stop.stoppable(), AsyncExitStack() as cleanup:
            prepared = await prepare(attempt, patience, cleanup)
            await admit(attempt, prepared, patience)
            if attempt.permits:
                await attempt.permits.begin()
            await record_answers(attempt, prepared, patience, "explicit")
            attempt.approvals = approvals_in(prepared)


async def _hand_over(attempt: Attempt, lease: Lease, together: Together | None) -> Turn:
    engine, request, thread, position = attempt.engine, attempt.request, lease.thread, lease.entry.position
    job, address = job_of(request, engine.hooks.gates), address_of(thread, lease.entry)
    rows = [outbox.Slot.of(thread, lease.ref, row.name).put(row) for row in new_rows(attempt)]
    # The marker goes first, so that a worker removes the request's chunks if the turn is never accepted.
    await outbox.add(thread, [outbox.marker(thread, lease.ref, engine.clock.now()), *rows])
    writes = await thread.stage(job_key(position), job, lease.check)
    if request.private:
        writes = [*writes, put_private(thread, lease.ref.id, request.private)]
    await engine.enqueue(address, GROUP_SECONDS if request.group else 0)
    lease.stop_renewing()

    async def decide(head: Head | None) -> Change:
        change = lease.renewed(head, writes, background=True, marked=True, holder=None, interrupts=attempt.interrupts)
        return change.then(together(change.head, position)) if together else change

    await thread.change(decide)
    head = thread.live(thread.head)
    return views.open_turn(thread.id, head, head.entry(position) or lease.entry, job)
