"""What agents and workflows have in common when they refer something to someone else."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agentfn.errors import Conflict, Invalid, RateLimited
from agentfn.identity import encode_caller
from agentfn.messages import to_json
from agentfn.request import REPLY
from agentfn.targets.answers import read_approval
from agentfn.targets.base import ApprovalRule, TurnContext, TurnInput
from agentfn.threads.records import Asked, ReferralRow, Resolution
from agentfn.threads.referrals import referral_id

_MOST_WAITING = 50
"""The most referrals that may wait on one thread. Its head lists them, and one write may have to withdraw all."""


def tool_rules(rules: Mapping[Any, ApprovalRule]) -> dict[str, ApprovalRule]:
    return {key: rule for key, rule in rules.items() if isinstance(key, str)}


async def new_referral(turn: TurnInput, rule: ApprovalRule, number: int, **fields: Any) -> ReferralRow:
    """The turn's referral with this number. It counts only once the turn is stored."""
    request = turn.request
    if request.keep != "all":
        raise Invalid(
            "This turn needs someone else's approval, and has no stored thread on which to hear the outcome. "
            "Send it on a thread, with `store` on.",
            code="thread_required",
            param="store",
        )
    if number + sum(each.waiting for each in turn.referrals) >= _MOST_WAITING:
        raise RateLimited(
            f"This thread is at the limit of {_MOST_WAITING} requests that wait for approval.",
            code="too_many_approvals",
        )
    assert rule.refer is not None
    made = referral_id(request.owner, turn.ref, number)
    return ReferralRow(
        id=made,
        caller=encode_caller(request.caller),
        owner=(request.owner.root, request.owner.user),
        reply={name: address for name, address in request.follow_ups.items() if name.startswith(REPLY)},
        note=to_json(await rule.refer(made)),
        **fields,
    )


def say(context: TurnContext, text: str) -> None:
    """Add agentfn's own words to the turn's answer."""
    context.output.structured = False
    context.output.cut()
    context.output.text(text)


def waiting_text(row: ReferralRow) -> str:
    what = f"`{row.name}`" if row.kind == "approval" else "This"
    return f"{what} needs approval, and the request is waiting for someone to decide. Its id is {row.id}."


def refusal_text(resolution: Resolution) -> str:
    """Why a request that was not approved goes no further."""
    match resolution.status:
        case "expired":
            return "The request expired before anyone approved it."
        case "withdrawn":
            return "The request was withdrawn."
        case _:
            reason = f" Their reason: {resolution.reason}" if resolution.reason else ""
            return f"The request was declined by the approver.{reason}"


def has_expired(turn: TurnInput, asked: Asked, rule: ApprovalRule | None) -> bool:
    """Whether this is a pause for the caller, and its time was up when the turn arrived."""
    if rule is None or rule.refer or rule.seconds is None:
        return False
    return _seconds_left(turn, asked, rule.seconds) < 0


def _seconds_left(turn: TurnInput, asked: Asked, seconds: float) -> float:
    if asked.origin == turn.ref.position:
        return seconds
    since = next((row.ended for row in turn.past.turns if row.position == asked.origin), 0)
    return since + seconds - turn.request.arrived


async def expire_later(turn: TurnInput, pauses: Sequence[tuple[Asked, ApprovalRule | None]]) -> None:
    """If all that a turn waits for will expire, have it cancelled then, so that no client goes on showing its pause."""
    left, expire = list[float](), None
    for asked, rule in (each for each in pauses if each[0].held is None):
        if asked.referral or rule is None or rule.seconds is None or rule.expire is None:
            return
        left.append(_seconds_left(turn, asked, rule.seconds))
        expire = rule.expire
    if expire:
        await expire(referral_id(turn.request.owner, turn.ref, 0), max(left))


def refuse_late_answers(turn: TurnInput, expired: Iterable[Asked]) -> None:
    """An approval that has expired can still be declined."""
    for pause in (asked.pause for asked in expired if asked.pause.id in turn.answers):
        if pause.kind != "approval" or read_approval(pause, turn.answers[pause.id]).approved:
            raise Conflict(
                f"`{pause.id}` has expired, which counts as a refusal. Send a message to ask again.",
                code="approval_expired",
                param="answers",
            )


def was_put_to_caller(turn: TurnInput, approval: str) -> bool:
    """Whether the framework's approval with this id was a pause, and so was not given by the agent's own middleware."""
    pauses = (asked for row in turn.past.turns for asked in row.asked if not asked.referral)
    return bool(approval) and any(approval == each.source or f'"{approval}"' in each.source for each in pauses)
