"""The events that a turn gives rise to. They name things, and hold no content."""

import contextlib
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from agentfn import Caller, FollowUp, Forbidden, Host, NotFound, Turn, digest

EVENTS = (
    "response.completed",
    "response.failed",
    "response.cancelled",
    "response.incomplete",
    "approval.requested",
    "approval.decided",
)


class Event(Struct, frozen=True):
    """The body of one post."""

    id: str
    object: str
    type: str
    created_at: int
    data: dict[str, Any]


def event(host: Host, caller: Caller, turn: Turn, kind: str, time: float, data: Mapping[str, Any]) -> Event:
    """Its id follows from its kind and the `id` in `data`, so it is the same whoever makes it, and however often."""
    about = {"thread": turn.thread_id, "target": turn.target, "owner": host.owner_of(caller), "user": caller.user}
    return Event(f"evt_{digest(kind, data['id'])}", "event", kind, int(time), {"id": data["id"], **about, **data})


async def events_of(host: Host, follow_up: FollowUp) -> list[Event]:
    """In the order in which they happened."""
    caller, turn = follow_up.caller, follow_up.turn
    ended, within = turn.ended_at or turn.created_at, {"response_id": turn.id}
    decided = [
        event(host, caller, turn, "approval.decided", turn.created_at, {"id": pause, **within, "status": status})
        for pause, approved in (await _decisions(host, follow_up)).items()
        for status in ["approved" if approved else "declined"]
    ]
    requested = [
        event(host, caller, turn, "approval.requested", ended, {"id": id, **within})
        for id in (*(pause.id for pause in turn.pauses if pause.kind == "approval"), *turn.approval_ids)
    ]
    return [*decided, *requested, event(host, caller, turn, f"response.{_status(turn)}", ended, {"id": turn.id})]


def _status(turn: Turn) -> str:
    """As the Responses API shows it, where a paused turn is a completed response."""
    if turn.status in ("failed", "cancelled"):
        return turn.status
    return "incomplete" if turn.cut_short else "completed"


async def _decisions(host: Host, follow_up: FollowUp) -> dict[str, bool]:
    """Those that the turn was sent with, and those that it made as it ran, as when a new message declines."""
    turn = follow_up.turn
    later = {pause: answer for pause, answer in turn.answers.items() if pause not in follow_up.approvals}
    if later and turn.stored and turn.parent_id:
        with contextlib.suppress(NotFound, Forbidden):
            if host.target(turn.target).kind == "agent":
                return {**follow_up.approvals, **later}
            # A workflow's own request may be answered with a bool too, so only the turn that asked can tell.
            asked = (await host.space(follow_up.caller).turn(turn.parent_id)).pauses
            later = {pause.id: later[pause.id] for pause in asked if pause.kind == "approval" and pause.id in later}
            return {**follow_up.approvals, **later}
    return dict(follow_up.approvals)
