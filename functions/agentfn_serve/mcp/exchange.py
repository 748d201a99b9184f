"""What every method is given."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from starlette.requests import Request

from agentfn import Space, TurnArguments
from agentfn_serve.mcp.progress import Progress
from agentfn_serve.mcp.rpc import Call, Json
from agentfn_serve.web import Service

Messages = AsyncGenerator[list[Json] | Json, None]
"""A streamed answer: lists of messages for the client, and last the result."""


@dataclass(frozen=True, slots=True)
class Exchange:
    service: Service
    request: Request
    space: Space
    call: Call
    may_stream: bool
    seconds: float | None = None
    """The time that is left, if some has gone on waiting for a person."""
    progress: Progress = field(default_factory=Progress)

    def arguments(self) -> TurnArguments:
        arguments = self.service.arguments(self.request)
        return arguments if self.seconds is None else arguments | {"seconds": self.seconds}
