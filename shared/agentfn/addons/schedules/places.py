"""The cap on the schedules of all an owner's named users together. A caller chooses those names itself.

An owner has a fixed number of places, and a new schedule tries some at random. A place is free again once its schedule
has gone, so nothing has to give it back, and the cost does not grow with the number of schedules.
"""

import contextlib

import msgspec

from agentfn import Conflict, Host, Invalid, SharedRow, digest
from agentfn.addons.schedules.stored import GRACE_SECONDS, Pointer, StoredSchedule

PLACES = 10_000
_TRIES = 40
_CREATE_SECONDS = 60
"""A place is taken before its schedule is stored. For this long, it is held even with no schedule."""


async def take_place(host: Host, owner: str, pointer: Pointer, expires_at: float) -> None:
    rows = host.shared_rows("schedules.owner", digest(owner))
    for attempt in range(_TRIES):
        key = str(int(digest(pointer.token, str(attempt)), 16) % PLACES)
        if (row := await rows.get(key)) is None or await _is_free(host, row):
            with contextlib.suppress(Conflict):
                expect = {key: row.version if row else None}
                await rows.write({key: pointer}, expect=expect, expires=expires_at + GRACE_SECONDS)
                return
    message = f"This caller's users are near the limit of {PLACES:,} schedules between them. Delete some first."
    raise Invalid(message, code="too_many_schedules")


async def _is_free(host: Host, row: SharedRow) -> bool:
    holder = msgspec.convert(row.value, Pointer)
    if host.clock.now() < holder.created_at + _CREATE_SECONDS:
        return False
    record = await host.records_at(holder.records).get(holder.key)
    return record is None or msgspec.convert(record.value, StoredSchedule).token != holder.token
