"""One instance's attempt at a turn. A foreground turn has one. A background turn has one for each worker."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from agentfn.context import CURRENT, CurrentTurn
from agentfn.engine.engine import Engine
from agentfn.engine.stop import Stop
from agentfn.gates import Permits
from agentfn.ids import TurnRef
from agentfn.request import TurnRequest
from agentfn.tables import Write
from agentfn.targets.base import Target, TurnContext
from agentfn.targets.output import Output
from agentfn.targets.usage import UsageMeter
from agentfn.threads.lease import Lease
from agentfn.threads.ledger import Ledger
from agentfn.threads.records import Open, Progress, TurnRow
from agentfn.turn import Turn


@dataclass(eq=False)
class Attempt:
    engine: Engine
    target: Target
    request: TurnRequest
    stop: Stop
    ref: TurnRef
    entry: Open
    """The turn's entry in its thread's head, as it was when this attempt took it."""
    lease: Lease | None
    """`None` for a turn that has no thread."""
    admitted: bool = True
    """False while the `before_turn` hooks have yet to be asked, because the request may turn out to be a repeat."""
    interrupts: bool = False
    """Turns were ahead of it at its claim, and it is to stop them once it has passed its checks."""
    begun: bool = False
    """True once the turn has passed its checks.

    An earlier error refuses the request, and a later one fails the turn.
    """
    in_doubt: bool = False
    """The write that ends the turn got no answer, so the result given to the caller may differ from the stored one."""
    progress: Progress | None = None
    """Where an earlier attempt at a background workflow got to."""
    approvals: dict[str, bool] = field(default_factory=dict)
    """The request's answers to approvals, by pause id. Follow-ups are given them."""
    permits: Permits | None = None
    """`None` if the app has no gates, or they are not asked about this turn."""
    ledger: Ledger | None = None
    context: TurnContext | None = None
    meter: UsageMeter = field(init=False)
    current: CurrentTurn = field(init=False)

    def __post_init__(self) -> None:
        self.meter = UsageMeter(self.entry.usage)
        request, shared = self.request, msgspec.json.decode(self.request.shared)
        self.current = CurrentTurn(
            self.ref.id,
            self.ref.thread_id,
            request.caller,
            shared,
            request.target,
            request.arrived,
            request.keep == "all",
            host=self.engine.host,
        )
        if self.lease:
            self.lease.usage = self.meter.total

    @property
    def tools_ran(self) -> bool:
        return self.context is not None and self.context.tools_ran

    @contextmanager
    def as_current_turn(self) -> Iterator[None]:
        """Inside this, `current_turn()` gives this turn to the app's factories, tools and executors."""
        token = CURRENT.set(self.current)
        try:
            yield
        finally:
            CURRENT.reset(token)


class Listener:
    """Whoever waits for a turn. A foreground turn's events go to its caller, and a background turn's to the store."""

    save: Callable[[Progress], Awaitable[None]] | None = None
    """Stores a workflow's progress after each step, where another attempt may need it."""

    def __init__(self, output: Output, patience: float) -> None:
        self.output = output
        self.patience = patience
        """How many seconds the turn may wait for other turns on its thread."""

    async def preparing(self, attempt: Attempt) -> None:
        """Called before the turn is prepared. A worker completes its input, and picks up what earlier attempts left."""

    async def beginning(self, attempt: Attempt) -> None:
        """Called when the turn is valid and about to begin, to write down what must follow it."""

    async def started(self, attempt: Attempt, parent: TurnRow | None) -> None:
        """Called when the turn has begun and its answers are final, before any output."""

    async def last_writes(self) -> tuple[list[Write], int]:
        """What must be stored together with the turn's row, and how many batches of events the turn then has."""
        return [], 0


class FollowUps(Protocol):
    """The follow-ups of one foreground attempt, such as `after_turn`. `background/inline.py` implements this."""

    async def mark(self, attempt: Attempt) -> None:
        """Store the follow-ups in the outbox, so that they run even if this instance dies."""

    async def drop(self, attempt: Attempt) -> None:
        """Called if the attempt raised. If its turn never began, remove the follow-ups from the outbox."""

    async def run(self, attempt: Attempt, turn: Turn) -> None:
        """Run the inline follow-ups, and enqueue the others. This never raises."""
