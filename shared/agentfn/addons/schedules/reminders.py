"""`Reminders`: the caller's schedules, as tools for the model."""

import json
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated, Any

from agent_framework import ContextProvider, SessionContext, tool

from agentfn import AgentfnError, Invalid, SetupError, current_turn, digest
from agentfn.addons.schedules.runs import SCHEDULE_CLAIM
from agentfn.addons.schedules.times import local_time, read_timezone

if TYPE_CHECKING:
    from agentfn.addons.schedules.caller_schedules import CallerSchedules, Schedule

# Only the hour is given, so that the start of the prompt stays the same, and cached, from one turn to the next.
_INSTRUCTIONS = """\
## Reminders
Today is {now:%A %Y-%m-%d}, and the time is between {now:%H}:00 and {now:%H}:59 in {timezone}.
To remind the user of something, or to do something later, call `create_schedule`. When it is due, you get its input \
as a message in this conversation, and the user gets your answer. Times are in {timezone} unless you name another \
zone. Tell the user the time and the zone that you set."""
_SCHEDULED = """\
## Reminders
The last message comes from a schedule that is now due, and the user has not just typed it. Give the reminder, or do \
what it says. Today is {now:%A %Y-%m-%d} in {timezone}."""


class Reminders(ContextProvider):
    """Lets the model create, list and delete schedules. Its target needs `schedules=True`.

    `timezone` is the one in which times are read, unless the model names another.
    """

    def __init__(self, timezone: str = "UTC") -> None:
        super().__init__("reminders")
        try:
            self.timezone = read_timezone(timezone)
        except Invalid as error:
            raise SetupError(error.message) from None
        self._tools = [tool(each) for each in (self.create_schedule, self.list_schedules, self.delete_schedule)]

    async def before_run(self, *, context: SessionContext, **_: Any) -> None:
        turn = current_turn()
        if not _schedules().allowed_on(turn.target):
            raise SetupError(f"`{turn.target}` has Reminders(), so add it with schedules=True.")
        now, scheduled = local_time(turn.host.clock.now(), self.timezone), SCHEDULE_CLAIM in turn.caller.claims
        text = _SCHEDULED if scheduled else _INSTRUCTIONS
        context.extend_instructions(self.source_id, text.format(now=now, timezone=self.timezone))
        context.extend_tools(self.source_id, self._tools)

    async def create_schedule(
        self,
        input: Annotated[str, "The message that you get when it is due, such as: Remind me to call the dentist."],
        at: Annotated[str | None, "To run once: an ISO time such as 2027-01-08T09:00, or `in 20 minutes`."] = None,
        cron: Annotated[str | None, "To repeat: a cron line of five fields, such as 0 9 * * 1-5."] = None,
        timezone: Annotated[str | None, "A time zone, such as Europe/Oslo."] = None,
    ) -> str:
        """Set a reminder, or schedule a task. Give either `at` or `cron`."""
        turn = current_turn()
        if not turn.stored:
            return "Error: This conversation is not stored, so a reminder would have nowhere to arrive."

        async def create() -> object:
            made = await _schedules().create(
                turn.target,
                input,
                cron=cron,
                at=at,
                timezone=timezone or self.timezone,
                thread=turn.thread_id,
                reply=turn.reply,
                idempotency_key=digest(turn.id, input, at, cron, timezone),  # A background turn may run again.
            )
            return _shown(made)

        return await _result_of(create())

    async def list_schedules(self) -> str:
        """List the user's reminders and scheduled tasks."""

        async def listed() -> object:
            return [_shown(each) for each in await _schedules().list(current_turn().target)]

        return await _result_of(listed())

    async def delete_schedule(self, id: Annotated[str, "The id that list_schedules gives."]) -> str:
        """Cancel a reminder or a scheduled task."""
        turn = current_turn()
        if not turn.stored:
            return "Error: This conversation is not stored, so it can list schedules and not change them."

        async def delete() -> object:
            await _schedules().delete(id, turn.target)
            return {"id": id, "deleted": True}

        return await _result_of(delete())


def _schedules() -> "CallerSchedules":
    turn = current_turn()
    schedules: CallerSchedules = turn.host.schedules(turn.caller)
    return schedules


async def _result_of(action: Awaitable[object]) -> str:
    """The framework would hide an error's text, and the model needs it to put its call right."""
    try:
        return json.dumps(await action, ensure_ascii=False)
    except AgentfnError as error:
        return f"Error: {error.message}"


def _shown(schedule: "Schedule") -> dict[str, Any]:
    def written(time: float | None) -> str | None:
        return None if time is None else f"{local_time(time, schedule.timezone):%a %Y-%m-%d %H:%M}"

    shown = {"id": schedule.id, "next_run": written(schedule.next_run_at), "timezone": schedule.timezone}
    repeats = {"cron": schedule.cron, "expires": written(schedule.expires_at)} if schedule.cron else {}
    return {**shown, "input": schedule.input, **repeats}
