"""A turn's first step: load its history and state, and check the request against them. No model or tool is called."""

import math
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from agent_framework import Message
from msgspec import Struct

from agentfn import causes, limits, telemetry
from agentfn.engine import transcript_match
from agentfn.engine.attempt import Attempt
from agentfn.engine.transcript_ids import abridged
from agentfn.errors import AgentfnError, Invalid
from agentfn.identity import digest
from agentfn.ids import TurnRef
from agentfn.memory_share import MemoryShare
from agentfn.request import TurnRequest, empty_input
from agentfn.targets.answers import read_approval, require_same_arguments
from agentfn.targets.base import Outcome, Plan, Target, TurnInput
from agentfn.targets.failures import public_error
from agentfn.threads.claim import Repeat
from agentfn.threads.history import Past, ancestors, any_emoji, input_weight, lineage, with_left_out
from agentfn.threads.lease import Lease
from agentfn.threads.ledger import already_answered
from agentfn.threads.referrals import ReferralStatus, newest_turn_asking, referral_statuses
from agentfn.threads.state import load_state
from agentfn.threads.thread import Room, Thread
from agentfn.transcript import take_results


class Prepared(Struct, frozen=True):
    turn: TurnInput
    plan: Plan
    hashes: tuple[str, ...] | None = None
    """If the caller sent its whole transcript, a hash of each message that this turn takes from it."""


async def check(target: Target, request: TurnRequest) -> None:
    """The checks that need no thread, made before the turn is claimed. They may build the target's agent."""
    try:
        await target.check(request)
    except AgentfnError:
        raise
    except Exception as error:
        telemetry.log_failure(f"{target.name} could not be built.", error)
        raise causes.with_cause(public_error(error), error) from error


async def prepare(attempt: Attempt, patience: float | None, cleanup: AsyncExitStack) -> Prepared:
    """Waits for the turns ahead in line, for up to `patience` seconds. Raises if the request is not valid.

    With `None`, it waits for none of them, and checks the request against the thread as it now stands.
    """
    request, lease = attempt.request, attempt.lease
    past, new, hashes = Past(), request.input, None
    waits = attempt.engine.settings.busy_seconds if patience is None else patience
    share, input_bytes = MemoryShare.current(), input_weight(new)
    assert share is not None, "Whoever prepares a turn enters its share."

    async def reserve(history_bytes: int) -> None:
        if attempt.target.needs_whole_history:
            share.require_fit(history_bytes)
        await share.run(input_bytes + history_bytes, waits)

    if lease:
        parent = lease.check(lease.thread.head).tip if patience is None else await lease.wait(patience)
        if request.resolves and attempt.target.kind == "workflow":
            parent = await newest_turn_asking(lease.thread, request.resolves)
        if request.unattended_since is not None:
            parent = await _go_round_pause(lease, parent)
        if request.match_transcript:
            parent, match = await _match_transcript(lease.thread, parent, request, reserve)
            new, hashes, request = match.new, match.hashes, replace(request, answers=match.answers)
        if not request.start_over:
            past = await _load_past(lease.thread, parent, attempt.target, new, request, reserve, share)
    await reserve(0)  # For a turn that has loaded no history.
    messages, answers = (new, {}) if request.start_over or request.resolves else _split(request, past, new)
    turn = TurnInput(
        ref=attempt.ref,
        request=request,
        session_id=digest(request.owner.partition(attempt.ref.thread), lease.generation if lease else ""),
        past=past,
        messages=messages,
        answers=answers,
        progress=attempt.progress,
        referrals=await _referrals(lease, attempt.target, past) if lease else (),
    )
    if request.start_over:
        return Prepared(turn, Plan.returning(Outcome(input=[], restart=True)))
    return Prepared(turn, await attempt.target.prepare(turn, cleanup), hashes)


async def _go_round_pause(lease: Lease, parent: int) -> int:
    """The parent's position for a scheduled turn, which must not decline a pause that waits for the user.

    If the parent is paused, the turn becomes a branch from the last turn before that pause.
    """
    row = await lease.thread.turn(parent)
    if row is None or not row.asked or row.dismissed:
        return parent
    while row and row.asked:
        row = await lease.thread.turn(row.parent)
    before = row.position if row else 0
    await lease.branch_from(before)
    return before


async def _referrals(lease: Lease, target: Target, past: Past) -> list[ReferralStatus]:
    if not (target.rules or lease.check(lease.thread.head).referred):
        return []
    if target.kind == "workflow":  # An approved call may run only once those that came with it are decided too.
        since = min((asked.origin for asked in past.asked), default=math.inf)
        return await referral_statuses(
            lease.thread, lease.ref.position, [r for r in past.turns if r.position >= since], ()
        )
    told = {referral for row in past.turns for referral in row.told}
    return await referral_statuses(lease.thread, lease.ref.position, past.turns, told)


async def _match_transcript(
    thread: Thread, tip: int, request: TurnRequest, reserve: Room
) -> tuple[int, transcript_match.Match]:
    """The position of the last turn that the caller has not edited away, and what is new in its transcript."""
    chain = await ancestors(thread, tip, room=limits.HISTORY_BYTES, reserve=reserve)
    match = transcript_match.read(chain, request.input, request.answers)
    if chain and chain[0].parent and not (match.standing and all(each.role == "user" for each in match.new)):
        # The transcript may reach further back than what was read. There is room for the rest only in short.
        older = [abridged(*await thread.whole([row])) async for row in lineage(thread, chain[0].parent)]
        chain = [*reversed(older), *chain]
        match = transcript_match.read(chain, request.input, request.answers)
    if first := match.repeats:
        raise Repeat(TurnRef(thread.id, first.position, first.nonce), thread.live(thread.head))
    return chain[match.standing - 1].position if match.standing else 0, match


async def _load_past(
    thread: Thread,
    position: int,
    target: Target,
    new: list[Message],
    request: TurnRequest,
    reserve: Room,
    share: MemoryShare,
) -> Past:
    revision, window = thread.cache.revision, target.history_turns
    # A workflow that is being answered has all that it needs in its checkpoint.
    resuming = target.kind == "workflow" and not any(message.role == "user" for message in new)
    if request.is_empty:  # It replies to the messages that were added last.
        resuming, window = False, 1 if window == 0 else window
    count = 1 if resuming or window == 0 else window
    room = with_emoji = math.inf
    if not target.needs_whole_history:
        taken = input_weight(new)
        with_emoji = min(limits.HISTORY_BYTES, share.history_with_emoji) - taken
        room = with_emoji if any_emoji(new) else limits.HISTORY_BYTES - taken
    turns = await ancestors(thread, position, count, room, reserve, with_emoji)
    parent = turns[-1] if turns else None
    state = await load_state(thread, parent.state_at) if parent else b""
    past = Past(turns if window != 0 or (parent and parent.asked) else (), parent, state, revision)
    return await with_left_out(thread, past) if turns and turns[0].parent and len(turns) < (count or math.inf) else past


def _split(request: TurnRequest, past: Past, new: list[Message]) -> tuple[list[Message], dict[str, Any]]:
    """The new messages, and the answers. Only a pause that the parent recorded can be answered."""
    messages, results = take_results(new, {asked.pause.id for asked in past.asked})
    answers: dict[str, Any] = dict(request.answers)
    for result in results:
        first = answers.setdefault(result.call_id or "", result)
        if (
            first is not result
            and first != result
            and not (request.match_transcript and result.call_id in request.answers)
        ):
            raise Invalid(f"`{result.call_id}` has two different answers.", code="invalid_answer", param="answers")
    if answers:
        _check_answers(request, past, answers)
    elif request.is_empty and not past.unanswered:
        raise empty_input()
    elif not (messages or request.is_empty):
        raise Invalid("The input holds nothing new. Send a message, or an answer to a pause.", param="input")
    return messages, answers


def _check_answers(request: TurnRequest, past: Past, answers: dict[str, Any]) -> None:
    pauses = {asked.pause.id: asked.pause for asked in past.asked}
    if unknown := answers.keys() - pauses.keys():
        raise Invalid(
            f"Nothing is waiting for an answer with the id `{min(unknown)}`. It is unknown, or was already answered.",
            code="unknown_pause",
            param="answers",
        )
    # The ledger refuses answers to a cancelled turn's pauses, but does not cover client tools. Check those here.
    if past.parent and past.parent.dismissed and any(pauses[each].kind == "tool" for each in answers):
        raise already_answered()
    # A client that keeps a transcript sends back the call that it showed to the person who approved it.
    for call in (content for message in request.transcript or request.input for content in message.contents):
        pause = pauses.get(call.call_id or "") if call.type == "function_call" and call.call_id in answers else None
        if (
            pause
            and (pause.kind, pause.name) == ("approval", call.name)
            and read_approval(pause, answers[pause.id]).approved
        ):
            require_same_arguments(pause, call.arguments)
