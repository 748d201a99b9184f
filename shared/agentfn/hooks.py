"""What an app or an add-on has asked to run before and after turns, and on the timer."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from agentfn import telemetry
from agentfn.blocking import call_app
from agentfn.clock import DAY
from agentfn.errors import SetupError
from agentfn.gates import Gate
from agentfn.identity import Caller
from agentfn.threads.erasure import Removed
from agentfn.turn import Turn

BeforeTurn = Callable[[Caller, str], object]
AfterTurn = Callable[[Caller, Turn], object]


@dataclass(frozen=True, slots=True)
class FollowUp:
    """What a follow-up's handler is given. It may be given the same turn again, on any instance."""

    caller: Caller
    turn: Turn
    """As it ended. If it was not stored or has been deleted, a repeat has only its status, usage and error."""
    data: str
    """What the turn was sent with in `follow_ups`, or what an earlier try saved."""
    save: Callable[[str], Awaitable[None]]
    """Stores new `data` for later tries. Raises `NotFound` if the turn has been deleted since this try began."""
    approvals: Mapping[str, bool] = field(default_factory=dict)
    """The approvals that the turn was sent with answers to. They stand even if it failed."""


@dataclass(frozen=True, slots=True)
class Handler:
    """How one kind of follow-up is run. `Host.add_follow_up` describes the fields."""

    run: Callable[[FollowUp], Awaitable[None]]
    every_turn: bool = True
    inline: bool = False
    ordered: bool = False
    retry_seconds: float = DAY
    on_cancelled_pause: bool = False


@dataclass(slots=True)
class Hooks:
    before: list[BeforeTurn] = field(default_factory=list)
    handlers: dict[str, Handler] = field(default_factory=dict)
    for_every_turn: dict[str, str] = field(default_factory=dict)
    """The `follow_ups` that every request gets: the names of those handlers, each with no data."""
    gates: dict[str, Gate] = field(default_factory=dict)
    timer_jobs: dict[str, Callable[[], Awaitable[None]]] = field(default_factory=dict)
    before_delete: Callable[[str], Awaitable[None]] | None = None
    """Is given the id of each referral whose turn or thread a caller is about to delete."""
    _after: list[AfterTurn] = field(default_factory=list)

    def add_handler(self, name: str, handler: Handler) -> None:
        if name in self.handlers:
            raise SetupError(f"There is already a follow-up named `{name}`.")
        self.handlers[name] = handler
        if handler.every_turn:
            self.for_every_turn[name] = ""

    def add_gate(self, name: str, gate: Gate) -> None:
        if name in self.gates or name not in self.handlers:
            raise SetupError(f"The gate `{name}` needs a follow-up of that name, and no other gate may have it.")
        self.gates[name] = gate

    def add_timer_job(self, name: str, job: Callable[[], Awaitable[None]]) -> None:
        if name in self.timer_jobs:
            raise SetupError(f"There is already a timer job named `{name}`.")
        self.timer_jobs[name] = job

    def add_after(self, hook: AfterTurn) -> None:
        """All of an app's hooks are one follow-up, so that to rename one loses none of the calls that are due."""
        if not self._after:
            self.add_handler("after_turn", Handler(self._run_after, inline=True, retry_seconds=7 * DAY))
        self._after.append(hook)

    async def run_before(self, caller: Caller, target: str) -> None:
        """Raises the refusal. A hook that fails in any other way refuses the turn too."""
        with telemetry.app_failure_as_500("A before_turn hook failed, so the turn was refused."):
            for hook in self.before:
                await call_app(hook, caller, target)

    async def _run_after(self, follow_up: FollowUp) -> None:
        """A hook that fails does not keep the others from running."""
        errors = []
        for hook in self._after:
            try:
                await call_app(hook, follow_up.caller, follow_up.turn)
            except Removed:  # Its owner has been erased, so a later try must not store anything either.
                continue
            except Exception as error:
                errors.append(error)
        for other in errors[1:]:  # The outbox logs the first.
            telemetry.log_failure("An after_turn hook failed.", other, follow_up.turn.id)
        if errors:
            raise errors[0]
