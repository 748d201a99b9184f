"""How a caller's schedule is stored: as an owner record, and as a row in the index of due times.

The index is ordered by time, so the timer reads only what is due. Its rows hold hashes and no content. A row is
written before the record needs it, and removed after, so every schedule always has a row that is due no later than it.
"""

import math
from typing import Any

from msgspec import Struct

from agentfn import DAY, Host, SharedRows
from agentfn.addons.schedules.runs import RunProgress

GRACE_SECONDS = DAY
"""For how long after a schedule has expired a run that was due before then may still start."""


class StoredSchedule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    token: str
    """Ties this record to its rows in the index."""
    target: str
    input: str
    cron: str | None = None
    at: float | None = None
    timezone: str
    thread_id: str | None = None
    request: str = ""
    """A hash of what was asked for, to compare with a retry's."""
    reply: tuple[str, str] | None = None
    caller: tuple[str, str | None, dict[str, Any]]
    """The id, the user and the claims. The caller's token is never stored."""
    lists: list[str] = []
    """The lists of callers, such as the API keys, that had this caller. It must still be on them at each run."""
    created_at: float
    expires_at: float
    progress: RunProgress


class Pointer(Struct, frozen=True):
    """The value of a row in the index."""

    records: str
    key: str
    token: str
    created_at: float


def due_index(host: Host) -> SharedRows:
    return host.shared_rows("schedules", "due")


def time_key(time: float) -> str:
    return f"{math.floor(time * 1000):013x}"


def index_key(due: float, token: str) -> str:
    return f"{time_key(due)}.{token}"


async def put_in_index(
    host: Host, pointer: Pointer, schedule: StoredSchedule, *, instead_of: str | None = None
) -> None:
    rows: dict[str, Pointer | None] = {instead_of: None} if instead_of else {}
    if (due := schedule.progress.next_at) is not None:
        rows[index_key(due, pointer.token)] = pointer
    await due_index(host).write(rows, expires=schedule.expires_at + 2 * GRACE_SECONDS)
