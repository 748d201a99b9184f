"""What a tool or an executor can know about the turn that it runs in."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agentfn.identity import Caller
from agentfn.request import Reply


@dataclass(slots=True)
class CurrentTurn:
    id: str
    thread_id: str
    caller: Caller
    shared: Any = None
    """State that the client sent with this turn. Change or replace it, and the client gets it back."""
    target: str = ""
    created_at: float = 0
    """When the turn's request arrived."""
    stored: bool = True
    """False if the turn asked that its content not be kept."""
    reply: Reply | None = None
    """Where a courier takes this turn's answer, if one does."""
    host: Any = field(default=None, repr=False)
    """The `Host` that runs the turn."""
    scratch: dict[Any, Any] = field(default_factory=dict, repr=False)
    """For what a shared tool or provider must keep apart for each turn. It is never stored."""


# Not a run argument: callers' options can override those, and workflows write them into checkpoints.
CURRENT: ContextVar[CurrentTurn] = ContextVar("agentfn_turn")
_BEGAN: ContextVar[float] = ContextVar("agentfn_began", default=math.inf)


def current_turn() -> CurrentTurn:
    """The turn that is running this code."""
    try:
        return CURRENT.get()
    except LookupError:
        raise RuntimeError(
            "current_turn() works only during a turn: in a tool, an executor, a workflow's factory, "
            "or the factory of an agent added with per_turn=True."
        ) from None


def work_began(now: float) -> float:
    """When the request that led to the running code arrived, or `now` outside any.

    For a turn that a tool or a hook started, that is the outer turn's request. After an erase, only work that began
    later may store anything for the owner.
    """
    turn = CURRENT.get(None)
    return min(now, _BEGAN.get(), turn.created_at if turn else now)


@contextmanager
def handling_request(arrived: float) -> Iterator[None]:
    """Inside this, `work_began` counts the request that arrived at this time."""
    token = _BEGAN.set(work_began(arrived))
    try:
        yield
    finally:
        _BEGAN.reset(token)
