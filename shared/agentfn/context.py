"""What a tool or an executor can know about the turn that it runs in."""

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


def current_turn() -> CurrentTurn:
    """The turn that is running this code."""
    try:
        return CURRENT.get()
    except LookupError:
        raise RuntimeError(
            "current_turn() works only during a turn: in a tool, an executor, a workflow's factory, "
            "or the factory of an agent added with per_turn=True."
        ) from None
