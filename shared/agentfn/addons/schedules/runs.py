"""Starting one turn for a due time, however many timers look at once and whichever of them dies.

A timer first claims the due time with a conditional write, then starts the turn under a retry key that names that
time, and then writes that it is done. If it dies in between, a later timer finds the claim and uses the same key.
"""

from abc import ABC, abstractmethod

from msgspec import Struct
from msgspec.structs import replace

from agentfn import (
    AgentfnError,
    Busy,
    Caller,
    Forbidden,
    Host,
    NotFound,
    RateLimited,
    Turn,
    telemetry,
)

SCHEDULE_CLAIM = "agentfn_schedule"
"""In the claims of a scheduled turn's caller: the schedule's id or name."""
_RETRY_SECONDS = 3600
"""For how long a run is tried again while a limit, a busy thread or a fault in the app refuses it."""


class RunProgress(Struct, frozen=True, omit_defaults=True):
    next_at: float | None
    """`None` once no run is left."""
    starting: float | None = None
    """The due time that is claimed, until its turn has been accepted or refused for good."""
    held_until: float = 0
    """Until then, other timers leave that claim alone."""
    last_run_at: float | None = None
    last_turn_id: str | None = None
    last_error: str | None = None


class Runner(ABC):
    """One timer's work on one schedule."""

    def __init__(self, host: Host, name: str, caller: Caller) -> None:
        self._host, self._name = host, name
        self._caller = Caller(caller.id, caller.user, {**caller.claims, SCHEDULE_CLAIM: name})

    @abstractmethod
    def next_time(self, after: float) -> float | None: ...

    @abstractmethod
    async def save(self, progress: RunProgress) -> None:
        """Raises `Conflict` if someone else has written since this runner last read or wrote."""

    @abstractmethod
    async def start(self, due: float) -> Turn:
        """Have the turn accepted. A second call for the same due time must give the same turn."""

    def is_ended_by(self, refusal: AgentfnError) -> bool:
        """Whether this refusal means that no later run could start either."""
        return False

    async def run_if_due(self, progress: RunProgress) -> RunProgress:
        now = self._host.clock.now()
        if progress.starting is None:
            if (due := progress.next_at) is None or due > now:
                return progress
            if await self._is_running(progress.last_turn_id):
                await self.save(progress := replace(progress, next_at=self.next_time(now)))
                return progress
            progress = replace(progress, starting=due, last_run_at=now)
        elif progress.held_until > now:
            return progress
        # Counted from now, so that all the times that were missed become this one run.
        next_at = self.next_time(max(now, progress.last_run_at or 0))
        await self.save(
            progress := replace(progress, next_at=next_at, held_until=now + self._host.settings.lease_seconds)
        )
        await self.save(progress := await self._try_to_start(progress, now))
        return progress

    async def _try_to_start(self, progress: RunProgress, now: float) -> RunProgress:
        assert progress.starting is not None
        try:
            turn = await self.start(progress.starting)
        except AgentfnError as error:
            if error.transient:
                raise
            refusal = error
            telemetry.log.warning("A run of the schedule %s was refused with %s.", self._name, error.code)
        except Exception as error:
            refusal = AgentfnError("The server failed. Its log says where.")
            telemetry.log_failure(f"A run of the schedule {self._name} could not start.", error)
        else:
            return replace(progress, starting=None, held_until=0, last_turn_id=turn.id, last_error=None)
        progress = replace(progress, held_until=0, last_error=refusal.message)
        may_pass = isinstance(refusal, RateLimited | Busy) or refusal.status >= 500
        if may_pass and now < (progress.last_run_at or 0) + _RETRY_SECONDS:
            return progress
        return replace(progress, starting=None, next_at=None if self.is_ended_by(refusal) else progress.next_at)

    async def _is_running(self, turn_id: str | None) -> bool:
        try:
            return turn_id is not None and not (await self._host.space(self._caller).turn(turn_id)).ended
        except (NotFound, Forbidden):
            return False
