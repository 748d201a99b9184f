"""What a caller can do with its own schedules: create, list and delete them."""

import asyncio
import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile

import msgspec

from agentfn import (
    DAY,
    Caller,
    Conflict,
    Forbidden,
    Host,
    Invalid,
    NotFound,
    OwnerRecord,
    OwnerRecords,
    Reply,
    Unavailable,
    digest,
    limits,
)
from agentfn.addons.schedules.places import take_place
from agentfn.addons.schedules.runs import SCHEDULE_CLAIM, RunProgress
from agentfn.addons.schedules.stored import Pointer, StoredSchedule, due_index, index_key, put_in_index
from agentfn.addons.schedules.times import read_cron, read_time, read_timezone, times_after

MOST_SCHEDULES = 25
SHORTEST_GAP_SECONDS = 300
LIFETIME_DAYS = 90
INPUT_LENGTH = 8000

_RACES = 40
_JUST_PAST_SECONDS = 60
"""An `at` this far in the past still runs, since the client's clock may be behind."""

Found = list[tuple[OwnerRecord, StoredSchedule]]


@dataclass(frozen=True, slots=True)
class Schedule:
    id: str
    target: str
    input: str
    cron: str | None
    at: float | None
    timezone: str
    thread_id: str | None
    """`None` if each run has a new thread."""
    created_at: float
    expires_at: float
    next_run_at: float | None
    last_run_at: float | None
    last_turn_id: str | None
    last_error: str | None
    """Why the last run was refused, if it was."""


class CallerSchedules:
    """The schedules of one owner and user. A caller in a room reaches only those that were made in that room."""

    def __init__(self, host: Host, caller: Caller, targets: Collection[str]) -> None:
        self._host, self._caller, self._space, self._targets = host, caller, host.space(caller), targets

    def allowed_on(self, target: str) -> bool:
        """Whether a target was added with `schedules=True`."""
        return target in self._targets

    async def create(
        self,
        target: str,
        input: str,
        *,
        cron: str | None = None,
        at: str | None = None,
        timezone: str | None = None,
        thread: str | None = None,
        reply: Reply | None = None,
        idempotency_key: str | None = None,
    ) -> Schedule:
        """Send `input` to a target once `at` a time, or at each time of a `cron` line."""
        host, caller, now = self._host, self._caller, self._host.clock.now()
        if SCHEDULE_CLAIM in caller.claims:
            raise Forbidden("A scheduled turn cannot create a schedule.", code="scheduled_turn")
        if (target := (await self._space.target(target)).name) not in self._targets:
            raise Invalid(f"`{target}` takes no schedules.", code="schedules_off", param="target")
        _check_input(input)
        # Retention removes a collection that is not written to, and no schedule must vanish before its time.
        expires = now + min(LIFETIME_DAYS, host.settings.retention_days or LIFETIME_DAYS) * DAY
        timezone = read_timezone(timezone)
        cron, first = _read_timing(cron, at, timezone, now, expires)
        key = host.clock.token(16) if idempotency_key is None else limits.check_id(idempotency_key, "idempotency_key")
        thread_id = None if thread is None else (await self._space.thread(thread, target)).id
        new = StoredSchedule(
            id=f"sched_{digest(target, caller.room, key)}",
            token=host.clock.token(12),
            target=target,
            input=input,
            cron=cron,
            at=None if cron else first,
            timezone=timezone,
            thread_id=thread_id,
            request=digest(input, cron, at and at.strip(), timezone, thread_id),
            reply=(reply.courier, reply.address) if reply else None,
            caller=(caller.id, caller.user, msgspec.to_builtins(dict(caller.claims), enc_hook=str)),
            lists=host.lists_with(caller),
            created_at=now,
            expires_at=expires,
            progress=RunProgress(first),
        )
        return _shown(await self._store(new))

    async def list(self, target: str | None = None) -> list[Schedule]:
        """Oldest first. A schedule is gone once its last run has started."""
        shown = [_shown(schedule) for _, schedule in await self._reachable(target)]
        return sorted(shown, key=lambda schedule: (schedule.created_at, schedule.id))

    async def get(self, id: str) -> Schedule:
        return _shown((await self._find(id, None))[1])

    async def delete(self, id: str, target: str | None = None) -> None:
        """A run that has already started goes on."""
        for _ in range(_RACES):
            record, schedule = await self._find(id, target)
            with contextlib.suppress(Conflict):  # A timer has moved it on.
                await self._records(schedule.target).write({record.key: None}, expect={record.key: record.version})
                if (due := schedule.progress.next_at) is not None:
                    await self._drop_from_index(due, schedule.token)
                return
        raise _contended()

    async def _store(self, new: StoredSchedule) -> StoredSchedule:
        """Records are numbered, and there are only so many numbers, so the cap holds however many create at once."""
        records = self._records(new.target)
        for race in range(_RACES):
            found = await self._read(new.target)
            if first := next((schedule for _, schedule in found if schedule.id == new.id), None):
                if first.request != new.request:
                    message = "This idempotency key was used with another schedule. Use a new key."
                    raise Conflict(message, code="idempotency_key_reused", param="idempotency_key")
                return first
            used = {record.key for record, _ in found}
            if (key := next((str(n) for n in range(MOST_SCHEDULES) if str(n) not in used), None)) is None:
                message = f"The limit of {MOST_SCHEDULES} schedules with `{new.target}` is reached. Delete one first."
                raise Invalid(message, code="too_many_schedules")
            pointer = Pointer(records.address, key, new.token, new.created_at)
            if self._caller.user is not None:
                await take_place(self._host, self._host.owner_of(self._caller), pointer, new.expires_at)
            await put_in_index(self._host, pointer, new)
            try:
                await records.write({key: new}, expect={key: None})
                return new
            except Conflict as error:
                await self._drop_from_index(new.progress.next_at or 0, new.token)
                if error.code != "record_changed":
                    raise
            # A new token, so that a delete of the old row that lands late cannot take the next one.
            new = msgspec.structs.replace(new, token=self._host.clock.token(12))
            await self._host.clock.back_off(race // 3 - 2)
        raise _contended()

    async def _drop_from_index(self, due: float, token: str) -> None:
        with contextlib.suppress(Unavailable):  # The timer drops a row that has no schedule.
            await due_index(self._host).write({index_key(due, token): None})

    async def _find(self, id: str, target: str | None) -> tuple[OwnerRecord, StoredSchedule]:
        for record, schedule in await self._reachable(target):
            if schedule.id == id.strip():
                return record, schedule
        raise NotFound("No such schedule. It may have run for the last time, or expired.", code="schedule_not_found")

    async def _reachable(self, target: str | None) -> Found:
        targets = [await self._space.target(target)] if target else await self._space.targets()
        lists = await asyncio.gather(*(self._read(each.name) for each in targets if each.name in self._targets))
        room = self._caller.room
        return [each for found in lists for each in found if room in (None, Caller(*each[1].caller).room)]

    async def _read(self, target: str) -> Found:
        return [
            (record, msgspec.convert(record.value, StoredSchedule)) async for record in self._records(target).list()
        ]

    def _records(self, target: str) -> OwnerRecords:
        return self._host.records(self._caller, "schedules", target=target)


def _check_input(input: object) -> None:
    if not isinstance(input, str) or not input.strip():
        raise Invalid("`input` must be the text to send, and not empty.", param="input")
    if len(input) > INPUT_LENGTH:
        raise Invalid(f"`input` is past the limit of {INPUT_LENGTH:,} characters.", param="input")


def _read_timing(
    cron: str | None, at: str | None, timezone: str, now: float, expires: float
) -> tuple[str | None, float]:
    """The cron line if there is one, and the first due time."""
    if bool(cron) == bool(at):
        raise Invalid("Give either `cron`, to repeat, or `at`, to run once.", param="cron")
    lifetime = f"A schedule lasts for {(expires - now) / DAY:g} days"
    if not cron:
        if (time := read_time(at or "", timezone, now)) < now - _JUST_PAST_SECONDS:
            raise Invalid(f"`at` is in the past. Without an offset, it is read as a time in {timezone}.", param="at")
        if time > expires:
            raise Invalid(f"{lifetime}, and `at` is later than that.", param="at")
        return None, time
    cron = read_cron(cron, timezone, now)
    # Every day on which a line fires has the same times, so two full days show its shortest gap.
    two_days = 2 * DAY // SHORTEST_GAP_SECONDS + 1
    times = list(islice(takewhile(lambda time: time <= expires, times_after(cron, timezone, now)), two_days))
    if not times:
        raise Invalid(f"{lifetime}, and `cron` does not fire in that time.", param="cron")
    if any(later - earlier < SHORTEST_GAP_SECONDS for earlier, later in pairwise(times)):
        message = f"`cron` is past the limit of one run in {SHORTEST_GAP_SECONDS // 60} minutes."
        raise Invalid(message, code="schedule_too_frequent", param="cron")
    return cron, times[0]


def _shown(stored: StoredSchedule) -> Schedule:
    progress = stored.progress
    return Schedule(
        id=stored.id,
        target=stored.target,
        input=stored.input,
        cron=stored.cron,
        at=stored.at,
        timezone=stored.timezone,
        thread_id=stored.thread_id,
        created_at=stored.created_at,
        expires_at=stored.expires_at,
        next_run_at=progress.starting or progress.next_at,
        last_run_at=progress.last_run_at,
        last_turn_id=progress.last_turn_id,
        last_error=progress.last_error,
    )


def _contended() -> Unavailable:
    return Unavailable("Too many requests are changing these schedules at once. Try again.", code="schedules_contended")
