"""One host's schedules, and the timer's job that runs those that are due."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from agentfn import Caller, Conflict, Host, SetupError, Unavailable, telemetry
from agentfn.addons.schedules.app_schedules import AppRunner, AppSchedule, declare
from agentfn.addons.schedules.caller_runs import run_due_row
from agentfn.addons.schedules.caller_schedules import CallerSchedules
from agentfn.addons.schedules.stored import due_index, time_key

_AT_ONCE = 32

T = TypeVar("T")


class Scheduler:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._own: dict[str, AppSchedule] = {}
        self._targets: set[str] = set()
        """Those on which callers may have schedules."""

    def add(
        self, name: str, target: str, input: object, cron: str, timezone: str, caller: Caller, thread: str | None
    ) -> None:
        schedule = declare(self._host, name, target, input, cron, timezone, caller, thread)
        if name in self._own:
            raise SetupError(f"There is already a schedule named `{name}`.")
        if not self._own:
            self._host.add_timer_job("app schedules", self._run_own)
        self._own[name] = schedule

    def open_to_callers(self, target: str) -> None:
        if not self._host.target(target).stores:
            raise SetupError(f"`{target}` has store=False, so it cannot have schedules=True: their turns are stored.")
        if not self._targets:
            self._host.add_timer_job("caller schedules", self._run_callers)
        self._targets.add(target)

    def of(self, caller: Caller) -> CallerSchedules:
        return CallerSchedules(self._host, caller, self._targets)

    async def _run_own(self) -> None:
        rows = self._host.shared_rows("schedules", "app")

        async def runners() -> AsyncIterator[AppRunner]:
            stored = {row.key: row async for row in rows.scan()}
            for schedule in self._own.values():
                yield AppRunner(self._host, schedule, rows, stored.get(schedule.key))

        await _for_each(runners(), AppRunner.run)

    async def _run_callers(self) -> None:
        due = due_index(self._host).scan("", time_key(self._host.clock.now()))
        await _for_each(due, lambda row: run_due_row(self._host, row, self._targets))


async def _for_each(items: AsyncIterator[T], run: Callable[[T], Awaitable[None]]) -> None:
    """Side by side, so that a schedule that is slow or fails does not hold up the others."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def run_one(item: T) -> None:
        try:
            await run(item)
        except Conflict:  # Another timer has it, or it has been deleted.
            pass
        except Exception as error:
            telemetry.log_failure("A schedule could not be run. The next timer tries again.", error)
        finally:
            slots.release()

    async with asyncio.TaskGroup() as tasks:
        try:
            async for item in items:
                await slots.acquire()
                tasks.create_task(run_one(item))
        except Unavailable as error:  # The runs that have begun may still finish.
            telemetry.log_failure("The schedules could not be read. The next timer tries again.", error)
