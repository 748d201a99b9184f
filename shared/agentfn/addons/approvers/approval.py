"""What an app says about an approval, and what it is shown of a request."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from agentfn import Caller, SetupError

Inboxes = Callable[[Caller], Iterable[str] | Awaitable[Iterable[str] | None] | None]


@dataclass(frozen=True, slots=True, kw_only=True)
class Approval:
    """Who must approve a tool call or answer a workflow's request, and by when.

    `inbox` is a name, or a sync or async function from the requester to a name. With none, the caller approves.
    """

    inbox: str | Callable[[Caller], str | Awaitable[str]] | None = None
    expires: timedelta | None = None

    def __post_init__(self) -> None:
        if not (self.inbox is None or callable(self.inbox) or is_name(self.inbox)):
            raise SetupError("An Approval's `inbox` is a name, or a function from the requester to a name.")
        if self.expires is not None and not (isinstance(self.expires, timedelta) and self.expires > timedelta(0)):
            raise SetupError("An Approval's `expires` is a timedelta above zero, such as timedelta(hours=24).")


@dataclass(frozen=True, slots=True, kw_only=True)
class ApprovalRequest:
    """A request as one caller sees it. An approver is shown none of the requester's thread."""

    id: str
    status: Literal["waiting", "approved", "declined", "expired", "withdrawn"]
    target: str
    inbox: str
    requester: str
    """The person who asked."""
    requester_name: str | None
    """From their token, to show and not to trust."""
    user: str | None
    """The user that the requester named."""
    thread_id: str | None
    turn_id: str | None
    """Where it was asked. Only the requester is shown these two."""
    name: str
    """The tool's name, or `request_input`."""
    arguments: Mapping[str, Any] | None
    """For a tool."""
    data: Any
    """For a workflow's request."""
    response_schema: Mapping[str, Any] | None
    created_at: float
    expires_at: float | None
    decided_by: str | None
    decided_by_name: str | None
    decided_at: float | None
    reason: str | None
    answer: Any
    can_decide: bool
    can_withdraw: bool
    cursor: str
    """Pass this as `after` to list the requests that are newer."""


def is_name(inbox: object) -> bool:
    return isinstance(inbox, str) and bool(inbox.strip())
