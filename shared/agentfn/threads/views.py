"""Stored rows as the `Turn`s and events that callers see."""

from dataclasses import replace

import msgspec

from agentfn.errors import AgentfnError, Busy, error_for
from agentfn.ids import THREAD_PREFIX, TurnRef
from agentfn.threads.records import Failure, Head, Job, Open, TurnRow
from agentfn.turn import Ended, Event, Part, Started, ThreadInfo, Turn

_json = msgspec.json.Decoder().decode
_parts = msgspec.json.Decoder(list[Part]).decode


def ended_turn(thread: str, target: str, row: TurnRow) -> Turn:
    ref = TurnRef(thread, row.position, row.nonce)
    return Turn(
        id=ref.id,
        thread_id=ref.thread_id,
        target=target,
        status="cancelled" if row.dismissed else row.status,
        created_at=row.created,
        ended_at=row.ended,
        parent_id=TurnRef(thread, row.parent, row.parent_nonce).id if row.parent else None,
        background=row.background,
        stored=not row.blank,
        merged=row.merged,
        interrupted=row.interrupted,
        output=_parts(row.output),
        value=_json(row.value),
        pauses=[asked.pause for asked in row.asked if asked.held is None and not (row.dismissed or asked.referral)],
        approval_ids=[each.id for each in row.referrals],
        usage=row.usage,
        cut_short=row.cut_short,
        left_out=row.cut.turns if row.cut else 0,
        first_to_leave_out=bool(row.cut and row.cut.first),
        error=_error(row.failure) if row.failure else None,
        answers=_json(row.answers),
        shared=_json(row.shared),
        label=row.label,
        extra=_json(row.extra),
        encoded_input=row.input,
    )


def open_turn(thread: str, head: Head, entry: Open, job: Job | None = None) -> Turn:
    ref, first = TurnRef(thread, entry.position, entry.nonce), head.first_in_line
    at_front = entry.branch_from is not None or (first is not None and first.position == entry.position)
    return Turn(
        id=ref.id,
        thread_id=ref.thread_id,
        target=head.target or "",
        status="running" if at_front and (entry.attempts or not entry.background) else "queued",
        created_at=entry.created,
        background=entry.background,
        label=entry.label,
        extra=_json(job.extra) if job else {},
        encoded_input=job.input if job else b"[]",
    )


def started(turn: Turn) -> Started:
    """The first event of a turn that may by now have ended."""
    if not turn.ended:
        return Started(turn)
    return Started(replace(turn, status="running", ended_at=None, output=(), value=None, pauses=(), error=None))


def replay(turn: Turn) -> list[Event]:
    return [started(turn), *turn.output, Ended(turn)]


def thread_info(thread: str, head: Head) -> ThreadInfo:
    return ThreadInfo(
        id=THREAD_PREFIX + thread,
        target=head.target,
        name=head.name,
        title=head.title,
        waiting_approvals=sum(each.turn is None for each in head.referred),
        created_at=head.created,
        updated_at=head.updated,
        turns=head.turns,
        last_turn_id=TurnRef(thread, head.tip, head.tip_nonce).id if head.tip else None,
        open_turn_ids=[TurnRef(thread, entry.position, entry.nonce).id for entry in head.open if not entry.hidden],
        cursor=head.index[1].partition(".")[2],
    )


def _error(failure: Failure) -> AgentfnError:
    kind = Busy if failure.code == Busy.default_code else error_for(failure.status)
    error = kind(failure.message, code=failure.code, param=failure.param, retry_after=failure.retry_after)
    error.tools_ran = failure.tools_ran
    return error
