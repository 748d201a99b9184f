"""The schedules that the app's code declares. The store holds only how far each has got, under its name."""

from dataclasses import dataclass

import msgspec
from msgspec import Struct

from agentfn import Caller, Host, Invalid, SetupError, SharedRow, SharedRows, Turn, digest, limits
from agentfn.addons.schedules.runs import Runner, RunProgress
from agentfn.addons.schedules.times import next_time, read_cron, read_timezone


@dataclass(frozen=True, slots=True, kw_only=True)
class AppSchedule:
    name: str
    target: str
    input: object
    cron: str
    timezone: str
    caller: Caller
    thread: str | None
    declared_at: float

    @property
    def key(self) -> str:
        return digest(self.name)


def declare(
    host: Host, name: str, target: str, input: object, cron: str, timezone: str, caller: Caller, thread: str | None
) -> AppSchedule:
    now = host.clock.now()
    try:
        limits.check_id(name, "name")
        if thread is not None:
            limits.check_id(thread, "thread")
        if not isinstance(caller, Caller):
            raise Invalid('`caller` must be a Caller, such as Caller("ops").')
        if input is None or (isinstance(input, str) and not input.strip()):
            raise Invalid("Its input is empty.")
        if not (found := next((each for each in host.targets if each.name.casefold() == target.casefold()), None)):
            raise Invalid(f"There is no target named `{target}`. Add the target before its schedules.")
        if not found.stores:
            raise Invalid(f"`{target}` has store=False, and a background turn has to be stored.")
        timezone = read_timezone(timezone)
        cron = read_cron(cron, timezone, now)
    except Invalid as error:
        raise SetupError(f"The schedule `{name}` cannot be added. {error.message}") from None
    return AppSchedule(
        name=name,
        target=target,
        input=input,
        cron=cron,
        timezone=timezone,
        caller=caller,
        thread=thread,
        declared_at=now,
    )


class _State(Struct, frozen=True):
    timing: tuple[str, str]
    """The cron line and the time zone that `progress.next_at` was worked out from."""
    progress: RunProgress


class AppRunner(Runner):
    def __init__(self, host: Host, schedule: AppSchedule, rows: SharedRows, row: SharedRow | None) -> None:
        super().__init__(host, schedule.name, schedule.caller)
        self._schedule, self._rows, self._timing = schedule, rows, (schedule.cron, schedule.timezone)
        self._version = row.version if row else None
        self._state = msgspec.convert(row.value, _State) if row else None

    async def run(self) -> None:
        progress = self._state.progress if self._state else RunProgress(None)
        if self._state is None or self._state.timing != self._timing:
            # A new or changed line has missed nothing from before it was deployed.
            since = max(self._schedule.declared_at, progress.last_run_at or 0)
            await self.save(progress := msgspec.structs.replace(progress, next_at=self.next_time(since)))
        await self.run_if_due(progress)

    def next_time(self, after: float) -> float | None:
        return next_time(*self._timing, after)

    async def save(self, progress: RunProgress) -> None:
        key = self._schedule.key
        self._version = await self._rows.write({key: _State(self._timing, progress)}, expect={key: self._version})

    async def start(self, due: float) -> Turn:
        schedule = self._schedule
        return await self._host.run(
            schedule.target,
            schedule.input,
            caller=self._caller,
            thread=schedule.thread,
            background=True,
            idempotency_key=f"schedule:{schedule.key}:{due}",
            label=schedule.name,
            unattended_since=self._host.clock.now(),
        )
