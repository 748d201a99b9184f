"""A turn's second step: make its answers final, tell whoever waits that it has begun, and run its target."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from agentfn.engine.attempt import Attempt, Listener
from agentfn.engine.prepare import Prepared
from agentfn.ids import TurnRef
from agentfn.models.call import ModelCalls
from agentfn.targets.base import CONTEXT, Outcome, TurnContext
from agentfn.targets.guard import wrap_framework_calls
from agentfn.threads.ledger import DECLINED, Ledger
from agentfn.threads.private import put_private
from agentfn.threads.records import Answered
from agentfn.turn import Turn


async def execute(attempt: Attempt, prepared: Prepared, listener: Listener) -> Outcome:
    # A new message declines an open pause. If the message is not stored, neither is that, so the pause stays open.
    write: Literal["all", "explicit"] = "explicit" if attempt.request.keep == "nothing" else "all"
    await admit(attempt, prepared, listener.patience)
    attempt.approvals = approvals_in(prepared)
    if (private := attempt.request.private) and (lease := attempt.lease):
        await lease.write([put_private(lease.thread, lease.ref.id, private)])
    await listener.beginning(attempt)
    await attempt.permits.begin()
    overruled = await record_answers(attempt, prepared, listener.patience, write)
    attempt.begun = True
    listener.started(_running(attempt, prepared))

    wrap_framework_calls()
    attempt.context = TurnContext(
        turn=prepared.turn,
        output=listener.output,
        meter=attempt.meter,
        models=ModelCalls(
            attempt.engine.settings.model_seconds,
            attempt.request.options,
            attempt.meter.add,
            attempt.permits.before_model_call,
        ),
        ledger=attempt.ledger,
        shield=attempt.stop.shield,
        overruled=overruled,
        save=listener.save,
        interruptible=attempt.target.when_busy == "interrupt" and attempt.request.keep == "all",
    )
    attempt.permits.running(attempt.meter.total)
    token = CONTEXT.set(attempt.context)
    try:
        if attempt.context.interruptible:
            from agentfn.engine.interrupt import until_interrupted

            return await until_interrupted(attempt, attempt.context, prepared.plan)
        return await prepared.plan.execute(attempt.context)
    finally:
        CONTEXT.reset(token)
        attempt.meter.stop()


async def admit(attempt: Attempt, prepared: Prepared | None, patience: float) -> None:
    """Ask the `before_turn` hooks and the gates, unless that was done already. A repeat raises `Repeat` first."""
    if not attempt.admitted:
        if prepared:
            await record_answers(attempt, prepared, patience, "none")
        await attempt.engine.hooks.run_before(attempt.request.caller, attempt.target.name)
        await attempt.permits.admit()
        attempt.admitted = True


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
    attempt.ledger = Ledger(attempt.lease, parent.position if parent else 0)
    return await attempt.ledger.record(plan.verdicts, once=plan.once, patience=patience, write=write)


def _running(attempt: Attempt, prepared: Prepared) -> Turn:
    ref, request, parent = attempt.ref, attempt.request, prepared.turn.past.parent
    return Turn(
        id=ref.id,
        thread_id=ref.thread_id,
        target=attempt.target.name,
        status="running",
        created_at=attempt.entry.created,
        parent_id=TurnRef(ref.thread, parent.position, parent.nonce).id if parent else None,
        background=attempt.entry.background,
        stored=request.keep == "all",
        label=request.label,
        extra=msgspec.json.decode(request.extra),
    )
