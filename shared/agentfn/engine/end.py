"""A turn's last step: store how it ended, and report that. Every attempt leaves through here, whatever stopped it."""

import asyncio
import contextlib
from dataclasses import replace
from typing import Any

import msgspec
from msgspec.structs import replace as with_fields

from agentfn import causes, telemetry
from agentfn.engine.attempt import Attempt, Listener
from agentfn.engine.claiming import claim_after_running
from agentfn.engine.line import wake_next
from agentfn.engine.prepare import Prepared
from agentfn.engine.stop import Stopped
from agentfn.errors import AgentfnError, Invalid, TimedOut, Unavailable
from agentfn.identity import encode_caller
from agentfn.ids import paused_turn
from agentfn.messages import as_json, encode_messages, to_json
from agentfn.targets.attachments import title_of
from agentfn.targets.base import Outcome
from agentfn.targets.failures import public_error
from agentfn.threads import views
from agentfn.threads.claim import Repeat
from agentfn.threads.ending import Lost, empty_row
from agentfn.threads.erasure import Removed
from agentfn.threads.history import overhead
from agentfn.threads.ledger import already_answered
from agentfn.threads.records import TurnRow, Unfinished
from agentfn.threads.rewrite import correct_usage
from agentfn.threads.state import stage_state
from agentfn.threads.unfinished import add_record
from agentfn.turn import Turn

_LONGEST_CAUSE = 20_000


async def commit(attempt: Attempt, prepared: Prepared, outcome: Outcome, listener: Listener) -> TurnRow:
    """Store a turn that completed or paused. With `store=False` no content is stored, but the returned row has it."""
    writes, events = await listener.last_writes()
    row, past = _row(attempt, prepared, outcome, listener, events), prepared.turn.past
    if not _is_kept(attempt, outcome):
        if lease := attempt.lease:
            blank = empty_row(lease.generation, attempt.entry, row.ended, None, status="completed", usage=row.usage)
            await lease.commit(blank, b"", (), "")
        return with_fields(row, blank=True, unstored=True)
    lease = attempt.lease = attempt.lease or await claim_after_running(attempt)
    base, before = (None, b"") if outcome.restart else (past.parent, past.state)
    state_at, patch, state_writes = await stage_state(lease, base, before, outcome.state)
    row = with_fields(row, generation=lease.generation, state_at=state_at, patch=patch)
    title = next((title_of(message) for message in outcome.input if message.role == "user"), "")
    await lease.commit(row, outcome.state, [*state_writes, *writes], title)
    return row


async def after_error(attempt: Attempt, cause: BaseException) -> Turn | None:
    """End an attempt that did not commit: refuse its request, hand its turn back, or store the turn's failure."""
    task = asyncio.current_task()
    if isinstance(cause, asyncio.CancelledError) and task and task.cancelling():  # As when the event loop is closing.
        with contextlib.suppress(Exception):
            await after_error(attempt, Stopped("shutdown"))
        raise cause
    reason = cause.reason if isinstance(cause, Stopped) else None
    error = _error_for(attempt, cause)
    if attempt.ledger:
        with contextlib.suppress(AgentfnError):
            await attempt.ledger.release_unstarted()

    if isinstance(error, Lost):
        return await _ended_elsewhere(attempt)
    if not attempt.begun:
        await _withdraw(attempt)
        raise cause if isinstance(cause, Repeat) else error or Unavailable("The caller left.")
    try:
        if attempt.lease and attempt.entry.background and (reason or (error and error.transient)):
            # A shutdown is no fault of the turn's, so it costs none of its attempts.
            attempt.lease.stop_renewing()
            await attempt.lease.write(holder=None, attempts=attempt.entry.attempts - (reason == "shutdown"))
            return None
        record = _record(attempt, None if reason else cause)
        turn = await finish(attempt, await _fail(attempt, error, record, abandoned=reason in ("left", "shutdown")))
        if turn.error and error:  # The stored message may have had to leave the cause out.
            turn.error.message, turn.error.args = error.message, error.args
        return turn
    except Lost:
        return await _ended_elsewhere(attempt)


async def finish(attempt: Attempt, row: TurnRow, value: Any = None, *, by_other: bool = False) -> Turn:
    """Wake the next turn in line, report this one to telemetry, and return it as its caller sees it.

    `by_other` means that another instance ended the turn, and has already reported it.
    """
    turn = views.ended_turn(attempt.ref.thread, attempt.target.name, row)
    if value is not None or row.extra != attempt.request.extra:
        turn = replace(turn, value=value, extra=msgspec.json.decode(attempt.request.extra))
    if turn.error:
        turn.error.tools_ran = attempt.tools_ran
    if lease := attempt.lease:
        lease.stop_renewing()
        # A worker does this itself, and keeps its message until that has worked.
        if not attempt.entry.background and lease.thread.head and lease.thread.head.open:
            with contextlib.suppress(AgentfnError):
                await wake_next(attempt.engine, lease.thread)
    if not by_other:
        telemetry.ended(turn)
    return turn


def error_for_stop(stopped: Stopped) -> AgentfnError | None:
    """The error that a stopped turn fails with, or `None` if it counts as cancelled."""
    match stopped.reason:
        case "deadline":
            return TimedOut("The turn passed its deadline. Run long turns with `background`.", param="background")
        case "shutdown":
            return Unavailable("The server is stopping. Send the turn again.", code="shutting_down", retry_after=1)
        case "lost":
            return Lost()
        case "left":
            return None


def not_accepted_in_time() -> Unavailable:
    return Unavailable("The turn could not be accepted in time. Send it again.")


def _error_for(attempt: Attempt, cause: BaseException) -> AgentfnError | None:
    if isinstance(cause, Stopped):
        if cause.reason == "deadline" and attempt.request.background:
            return not_accepted_in_time()
        return error_for_stop(cause)
    if isinstance(cause, Repeat):
        return already_answered()
    if isinstance(cause, Removed):
        return None
    error = public_error(cause)
    if (error is not cause or error.status >= 500) and not isinstance(error, Lost):
        telemetry.log_failure(f"Turn {attempt.ref.id} of {attempt.target.name} failed.", cause, attempt.ref.id)
    return causes.with_cause(error, cause)


def _record(attempt: Attempt, cause: BaseException | None) -> Unfinished | None:
    """What a turn that did not finish keeps for its owner to read."""
    if attempt.request.keep != "all":
        return None
    context, record = attempt.context, Unfinished()
    if context and (input := context.so_far.input()) is not None:
        output = msgspec.json.encode(context.so_far.output(context.output))
        record = Unfinished(input=encode_messages(input), output=output)
    if cause is not None:  # A traceback may quote the input, so it is kept only where that is.
        text = causes.describe(cause, whole=causes.is_in_full() and record != Unfinished())
        record = with_fields(record, cause=text[-_LONGEST_CAUSE:].encode(errors="replace").decode())
    return None if record == Unfinished() else record


def _is_kept(attempt: Attempt, outcome: Outcome) -> bool:
    """Whether to store the turn's content. One that pauses for an approval or an answer must be stored to go on."""
    keep, must_be = attempt.request.keep, any(paused_turn(asked.pause.id) for asked in outcome.asked)
    if must_be and keep == "nothing":
        raise Invalid(
            "This turn needs an approval or an answer, and `store` is off, so none could be accepted.",
            code="store_required",
            param="store",
        )
    return must_be or keep == "all"


async def _withdraw(attempt: Attempt) -> None:
    if lease := attempt.lease:
        try:
            await lease.withdraw()
            await wake_next(attempt.engine, lease.thread)
        except AgentfnError as error:  # Its lease will run out, and that ends it.
            telemetry.log_failure("A refused turn could not be withdrawn.", error)


async def _fail(attempt: Attempt, error: AgentfnError | None, record: Unfinished | None, *, abandoned: bool) -> TurnRow:
    """Store the turn as failed or, with no error, as cancelled."""
    fields: dict[str, Any] = {"abandoned": abandoned, "usage": attempt.meter.total()}
    if attempt.request.keep == "all":
        fields["extra"] = attempt.request.extra
    if error:
        error.tools_ran = attempt.tools_ran
    if attempt.lease:
        try:
            return await attempt.lease.fail(error, record, **fields)
        except Exception as failure:
            if isinstance(failure, Lost) or attempt.entry.background:
                raise
            telemetry.log_failure(f"Turn {attempt.ref.id} could not be ended. Its lease will run out.", failure)
            attempt.in_doubt = True
    return empty_row("", attempt.entry, attempt.engine.clock.now(), error, **fields)


async def _ended_elsewhere(attempt: Attempt) -> Turn | None:
    """Find out how the turn ended after this attempt lost its lease. Returns `None` if another worker now has it.

    It may have been cancelled or deleted, or this attempt's own commit may have succeeded without a reply.
    """
    assert attempt.lease is not None
    lease, usage, now = attempt.lease, attempt.meter.total(), attempt.engine.clock.now()
    lease.stop_renewing()
    telemetry.released(attempt.ref)
    row = empty_row("", attempt.entry, now, Lost(), usage=usage)  # Used if the store cannot be read.
    try:
        head = await lease.thread.refresh()
        if head is None or head.deleted or head.generation != lease.generation:
            row = empty_row("", attempt.entry, now, None, usage=usage)
        elif head.entry(attempt.entry.position):
            return None
        elif (stored := await lease.thread.turn(attempt.entry.position)) and not (stored.blank and stored.in_history):
            row = stored
            if row.status == "cancelled" and (record := _record(attempt, None)):
                with contextlib.suppress(AgentfnError):
                    await add_record(lease.thread, attempt.ref, record, lease.texts)
            if not row.in_history and usage.total_tokens > row.usage.total_tokens:
                row = with_fields(row, usage=usage)
                with contextlib.suppress(AgentfnError):
                    await correct_usage(lease.thread, attempt.ref, usage)
    except AgentfnError:
        if attempt.entry.background:
            return None
        attempt.in_doubt = True
    if not attempt.begun and row.failure:
        raise Lost
    return await finish(attempt, row, msgspec.json.decode(row.value), by_other=not row.in_history)


def _row(attempt: Attempt, prepared: Prepared, outcome: Outcome, listener: Listener, events: int) -> TurnRow:
    entry, request, past = attempt.entry, attempt.request, prepared.turn.past
    parent, shared = None if outcome.restart else past.parent, to_json(attempt.current.shared)
    may_expire = outcome.asked and any(rule.expire for rule in attempt.target.rules.values())
    return TurnRow(
        generation="",
        position=entry.position,
        nonce=entry.nonce,
        status="paused" if any(not asked.referral for asked in outcome.asked) else "completed",
        created=entry.created,
        ended=attempt.engine.clock.now(),
        parent=parent.position if parent else 0,
        parent_nonce=parent.nonce if parent else "",
        input=encode_messages(outcome.input),
        reply=encode_messages(outcome.reply),
        output=msgspec.json.encode(listener.output.parts),
        value=to_json(as_json(outcome.value)),
        answers=to_json(outcome.answers),
        shared=b"null" if shared == request.shared else shared,
        extra=request.extra,
        usage=attempt.meter.total(),
        cut_short=outcome.cut_short,
        cut=outcome.cut,
        asked=tuple(outcome.asked),
        edits=tuple(outcome.edits),
        edits_revision=past.revision,
        resent=prepared.hashes,
        overhead=overhead((*outcome.input, *outcome.reply)),
        label=request.label,
        background=entry.background,
        events=events,
        referrals=tuple(outcome.referrals),
        told=tuple(outcome.told),
        caller=encode_caller(request.caller) if may_expire else b"",
        interrupted=outcome.interrupted,
        dismissed=outcome.interrupted,
    )
