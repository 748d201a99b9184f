"""A turn's second step: make its answers final, tell whoever waits that it has begun, and run its target."""

import functools
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Literal

from agentfn.engine.attempt import Attempt, Listener
from agentfn.engine.prepare import Prepared, prepare
from agentfn.errors import Conflict, Invalid
from agentfn.models.call import ModelCalls
from agentfn.request import TurnRequest
from agentfn.targets.base import CONTEXT, Outcome, TurnContext
from agentfn.targets.guard import wrap_framework_calls
from agentfn.threads.busy import in_the_way
from agentfn.threads.ledger import DECLINED, Ledger
from agentfn.threads.owner import Owner
from agentfn.threads.private import put_private
from agentfn.threads.records import Answered


async def execute(attempt: Attempt, prepared: Prepared, listener: Listener) -> Outcome:
    request, lease, permits, turn = attempt.request, attempt.lease, attempt.permits, prepared.turn
    if not attempt.admitted:
        await admit(attempt, prepared, listener.patience)
    if turn.past.asked:
        attempt.approvals = approvals_in(prepared)
    if request.private and lease:
        await lease.write([put_private(lease.thread, lease.ref.id, request.private)])
    await listener.beginning(attempt)
    if permits:
        await permits.begin()
    # A new message declines an open pause. If the message is not stored, neither is that, so the pause stays open.
    overruled = await record_answers(
        attempt, prepared, listener.patience, "explicit" if request.keep == "nothing" else "all"
    )
    attempt.begun = True
    await listener.started(attempt, turn.past.parent)

    wrap_framework_calls()
    attempt.context = TurnContext(
        turn=turn,
        output=listener.output,
        meter=attempt.meter,
        models=ModelCalls(
            attempt.engine.settings.model_seconds,
            request.options,
            attempt.meter.add,
            permits.before_model_call if permits else None,
        ),
        ledger=attempt.ledger,
        shield=attempt.stop.shield,
        overruled=overruled,
        save=listener.save,
        interruptible=attempt.target.when_busy == "interrupt" and request.keep == "all",
    )
    if permits:
        permits.running(attempt.meter.total)
    token = CONTEXT.set(attempt.context)
    try:
        if attempt.context.interruptible:
            from agentfn.engine.interrupt import until_interrupted

            return await until_interrupted(attempt, attempt.context, prepared.plan)
        return await prepared.plan.execute(attempt.context)
    finally:
        CONTEXT.reset(token)
        attempt.meter.stop()


async def may_interrupt(attempt: Attempt) -> bool:
    """Check a message before it stops the turns ahead of it, so that a message that is refused stops nothing.

    It is checked against the thread as it now stands. If that is paused, the turn ahead is about to change what the
    message means. So there a message that does not fit is not refused yet: it waits in line.
    """
    assert attempt.lease is not None
    if not attempt.request.has_reply:  # Its input is not whole until a worker has it.
        try:
            async with AsyncExitStack() as cleanup:
                prepared = await prepare(attempt, None, cleanup)
                if not attempt.admitted:
                    await record_answers(attempt, prepared, 0, "none")
        except (Invalid, Conflict):
            head = attempt.lease.check(attempt.lease.thread.head)
            if head.paused or (head.paused is None and head.tip):
                return False
            raise
    await admit(attempt, None, 0)
    if attempt.permits:
        await attempt.permits.begin()
    return True


async def admit(attempt: Attempt, prepared: Prepared | None, patience: float) -> None:
    """Ask the `before_turn` hooks and the gates, unless that was done already. A repeat raises `Repeat` first."""
    if not attempt.admitted:
        if prepared:
            await record_answers(attempt, prepared, patience, "none")
        await attempt.engine.hooks.run_before(attempt.request.caller, attempt.target.name)
        if attempt.permits:
            await attempt.permits.admit(functools.partial(_turns_to_interrupt, attempt))
        attempt.admitted = True


async def _turns_to_interrupt(attempt: Attempt) -> int:
    head = attempt.lease.thread.head if attempt.lease and attempt.interrupts else None
    ahead = in_the_way(head, attempt.entry.group) if head else []
    return sum(each.position < attempt.entry.position for each in ahead)


def approvals_in(prepared: Prepared) -> dict[str, bool]:
    """The approvals that the request answers by name. Once the turn has begun, these answers are final."""
    asked = {each.pause.id for each in prepared.turn.past.asked if each.pause.kind == "approval"}
    named = (each for each in prepared.plan.verdicts if each.explicit and each.pause_id in asked)
    return {each.pause_id: each.answer != DECLINED for each in named}


async def record_answers(
    attempt: Attempt, prepared: Prepared, patience: float, write: Literal["all", "explicit", "none"]
) -> Mapping[str, Answered]:
    """Write the turn's answers to the ledger, and return the earlier answers that take the place of any.

    This is the last step that can refuse a turn, because only the write shows whether another answer came first.
    """
    parent, plan = prepared.turn.past.parent, prepared.plan
    if attempt.lease is None or not (prepared.turn.past.asked or prepared.turn.referrals):
        return {}
    attempt.ledger = Ledger(attempt.lease, parent.position if parent else 0, _name_if_shared(attempt.request))
    return await attempt.ledger.record(plan.verdicts, once=plan.once, patience=patience, write=write)


def _name_if_shared(request: TurnRequest) -> str | None:
    """What to call the caller, if other people may use its threads too."""
    caller = request.caller
    if request.owner == Owner.of(caller.id, caller.user) and not caller.id.startswith("claim:"):
        return None
    return caller.display_name or str(caller.claims.get("sub") or caller.id)
