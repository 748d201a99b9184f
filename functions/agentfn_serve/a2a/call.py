"""One request, on its way through the SDK to the handler."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from a2a.server.context import ServerCallContext
from a2a.utils.errors import InternalError
from starlette.requests import Request

from agentfn import Host, Space, TargetInfo, TurnArguments
from agentfn_serve.web.following import FollowLimit

KEY = "agentfn.a2a"


@dataclass(slots=True)
class Call:
    host: Host
    space: Space
    target: TargetInfo
    arguments: TurnArguments
    follow_limit: FollowLimit
    version: str
    sent: Mapping[str, Any]
    """The params or the query, before the SDK dropped what it did not know."""
    reached: bool = False
    """The SDK could read the request, and gave it to the handler."""
    failure: Exception | None = None
    """What the handler raised. The SDK would send its text, and lose its status."""
    events: AsyncGenerator[object, None] | None = None
    """The handler's stream, which the SDK never closes."""
    finishing: bool = False
    """The event now on its way is the stream's last."""


def version_of(request: Request) -> str:
    """Empty means 0.3."""
    return (request.headers.get("a2a-version") or request.query_params.get("A2A-Version", "")).strip()[:20]


def call_of(context: ServerCallContext) -> Call:
    call: Call = context.state[KEY]
    call.reached = True
    return call


@contextmanager
def handling(context: ServerCallContext) -> Iterator[Call]:
    call = call_of(context)
    try:
        yield call
    except Exception as error:
        call.failure = error
        raise InternalError("The stream broke off. Get the task to see how it stands.") from None
