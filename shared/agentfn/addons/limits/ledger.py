"""One owner's rows, in one partition of shared rows. docs/maintainers/storage.md describes them.

A turn that is running has a `Share` of its own, so turns never contend for a row in order to start. When it has ended,
one batch adds it to the totals and removes its share.

The totals are in several shards, so that many instances can add to them at once. Every write to a shard's rows also
replaces that shard's total for the owner, on the version last seen. That one condition protects all of them.
"""

from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from agentfn import DAY, Host, SharedRow, SharedRows, Usage, digest

SHARDS = 8
MINUTE = 60
RETRY_SECONDS = 7 * DAY
"""For how long the outbox tries to count a turn."""
KEEP_SECONDS = 32 * DAY
"""How long after its last write a row that is not a `Day` is needed: for a month's budget, or to tell a repeat."""

LIVE, OWNER_TOTALS, SHARES, USER_TOTALS, DAYS, COUNTED = "l.", "l.a.", "l.s.", "u.", "d.", "c."
"""One read of `LIVE` gives the owner's totals and all shares."""

S = TypeVar("S", bound=Struct)


class Share(Struct, frozen=True, omit_defaults=True):
    """A turn that has been admitted, and not yet counted."""

    user: str
    """A hash."""
    started: float
    until: float
    """Unless it is renewed by then, its instance has died."""
    usage: Usage = Usage()
    done: bool = False
    """Its target has stopped, so only its tokens and its start still count."""
    unsure: bool = False
    """It was written before its admission was certain, and so may be taken back within a moment."""


class Total(Struct, omit_defaults=True):
    """What the ended turns of an owner, or of one of its users, count towards limits."""

    starts: dict[int, int] = {}
    """How many turns started in each second of the last minute."""
    days: dict[str, int] = {}
    months: dict[str, int] = {}
    """The tokens of the latest two days, and of the latest two months."""
    erased: float = 0
    """When an operator last erased this usage. A turn from before then is not counted."""
    listed: bool = False
    """The owner is in the list of all owners."""

    def add(self, started: float, ended: float, tokens: int, now: float) -> None:
        second, day = int(started), day_of(ended).isoformat()
        starts = self.starts | {second: self.starts.get(second, 0) + 1}
        self.starts = {each: count for each, count in starts.items() if each + MINUTE > now}
        self.days, self.months = _with(self.days, day, tokens), _with(self.months, day[:7], tokens)


class Day(Struct):
    """What one user used of one target on one day. These rows are kept until an operator erases them."""

    owner: str
    date: str
    target: str
    user: str | None
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


def owner_id(owner: str) -> str:
    return digest("usage", owner)


def user_id(owner: str, user: str | None) -> str:
    return digest("usage", owner, user)[:24]


def rows_of(host: Host, owner_id: str) -> SharedRows:
    return host.shared_rows("usage", owner_id)


def owner_list(host: Host) -> SharedRows:
    """Its keys are the ids of the owners that have usage."""
    return host.shared_rows("usage owners")


def day_key(day: str, user_id: str, target: str, shard: int) -> str:
    return f"{DAYS}{day}.{user_id}.{digest(target)[:16]}.{shard}"


def user_total_key(user_id: str, shard: int) -> str:
    return f"{USER_TOTALS}{user_id}.{shard}"


def day_of(time: float) -> date:
    return datetime.fromtimestamp(time, UTC).date()


def read(row: SharedRow, kind: type[S]) -> S:
    return msgspec.convert(row.value, kind, str_keys=True)


async def write_shard(
    rows: SharedRows,
    shard: int,
    total: Total,
    version: str | None,
    others: Mapping[str, Any],
    now: float,
    marks: Collection[str] = (),
) -> str:
    """Write some of a shard's rows, if its total for the owner still has this version. Returns the new version.

    `marks` are the keys that say which turns this write counts. It is refused if any of them exists.
    """
    key = f"{OWNER_TOTALS}{shard}"
    values = {key: total, **others, **dict.fromkeys(marks, True)}
    expires = {each: now + KEEP_SECONDS for each in values if not each.startswith(DAYS)}
    return await rows.write(values, expect={key: version, **dict.fromkeys(marks)}, expires=expires)


def _with(periods: dict[str, int], period: str, tokens: int) -> dict[str, int]:
    return dict(sorted((periods | {period: periods.get(period, 0) + tokens}).items())[-2:])
