"""The timer's work on one due row of the index: run the caller's schedule that it points to, and move the row on."""

from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from agentfn import AgentfnError, Caller, Forbidden, Host, OwnerRecords, Reply, SharedRow, Turn, Unavailable
from agentfn.addons.schedules.runs import Runner, RunProgress
from agentfn.addons.schedules.stored import GRACE_SECONDS, Pointer, StoredSchedule, due_index, put_in_index
from agentfn.addons.schedules.times import next_time

_CREATE_SECONDS = 900
"""A row is written before its record. For this long, one with no record may belong to a request that is under way."""


async def run_due_row(host: Host, row: SharedRow, targets: Collection[str]) -> None:
    pointer = msgspec.convert(row.value, Pointer)
    records = host.records_at(pointer.records)
    record = await records.get(pointer.key)
    if record is None or (schedule := msgspec.convert(record.value, StoredSchedule)).token != pointer.token:
        if host.clock.now() > pointer.created_at + _CREATE_SECONDS:
            await due_index(host).write({row.key: None})
        return
    runner = _CallerRunner(host, schedule, records, pointer.key, record.version, targets)
    if host.clock.now() > schedule.expires_at + GRACE_SECONDS:
        await runner.save(progress := RunProgress(None))
    else:
        progress = await runner.run_if_due(schedule.progress)
    if progress.starting is None:
        await put_in_index(host, pointer, replace(schedule, progress=progress), instead_of=row.key)


class _CallerRunner(Runner):
    def __init__(
        self,
        host: Host,
        schedule: StoredSchedule,
        records: OwnerRecords,
        key: str,
        version: str,
        targets: Collection[str],
    ) -> None:
        super().__init__(host, schedule.id, Caller(*schedule.caller))
        self._schedule, self._records, self._key, self._version = schedule, records, key, version
        self._targets = targets

    def next_time(self, after: float) -> float | None:
        schedule = self._schedule
        time = next_time(schedule.cron, schedule.timezone, after) if schedule.cron else None
        return time if time is not None and time <= schedule.expires_at else None

    async def save(self, progress: RunProgress) -> None:
        is_over = progress.next_at is None and progress.starting is None
        value = None if is_over else replace(self._schedule, progress=progress)
        self._version = await self._records.write({self._key: value}, expect={self._key: self._version})

    async def start(self, due: float) -> Turn:
        host, schedule = self._host, self._schedule
        if schedule.target not in self._targets:  # During a deploy, another instance may have it.
            raise Unavailable(f"`{schedule.target}` no longer takes schedules.", code="setup_error")
        if not set(schedule.lists) <= set(host.lists_with(self._caller)):
            raise Forbidden("The caller who made this schedule is no longer listed.", code="caller_not_listed")
        # An erase finds the turn only if it is stored with the same owner as the schedule.
        if host.records(self._caller, "schedules", target=schedule.target).address != self._records.address:
            raise Forbidden("The caller who made this schedule now has another owner.", code="owner_changed")
        return await host.run(
            schedule.target,
            schedule.input,
            caller=self._caller,
            thread=schedule.thread_id,
            background=True,
            reply=Reply(*schedule.reply) if schedule.reply else None,
            idempotency_key=f"schedule:{schedule.token}:{due}",
            label=schedule.id,
            unattended_since=schedule.created_at,
        )

    def is_ended_by(self, refusal: AgentfnError) -> bool:
        gone = refusal.code in ("thread_not_found", "deleted_meanwhile")
        return gone and self._schedule.thread_id is not None
