"""One instance's attempt at a turn. A foreground turn has one. A background turn has one for each worker."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec

from agentfn.context import CURRENT, CurrentTurn
from agentfn.engine.engine import Engine
from agentfn.engine.stop import Stop
from agentfn.ids import TurnRef
from agentfn.request import TurnRequest
from agentfn.tables import Write
from agentfn.targets.base import Target, TurnContext
from agentfn.targets.output import Output
from agentfn.targets.usage import UsageMeter
from agentfn.threads.lease import Lease
from agentfn.threads.ledger import Ledger
from agentfn.threads.records import Open, Progress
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
    begun: bool = False
    """The turn was found valid. An error before this refuses the request, and one after it fails the turn."""
    progress: Progress | None = None
    """Where an earlier attempt at a background workflow got to."""
    ledger: Ledger | None = None
    context: TurnContext | None = None
    meter: UsageMeter = field(init=False)
    current: CurrentTurn = field(init=False)

    def __post_init__(self) -> None:
        self.meter = UsageMeter(self.entry.usage)
        shared = msgspec.json.decode(self.request.shared)
        self.current = CurrentTurn(self.ref.id, self.ref.thread_id, self.request.caller, shared)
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

    async def restore(self, attempt: Attempt) -> None:
        """Called before the turn is prepared, to complete its input and pick up what earlier attempts left."""

    def started(self, turn: Turn) -> None:
        """Called when the turn has begun, before any output."""

    async def last_writes(self) -> tuple[list[Write], int]:
        """What must be stored together with the turn's row, and how many batches of events the turn then has."""
        return [], 0
