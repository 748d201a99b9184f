"""Reading what owners have used, and erasing it."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Collection
from dataclasses import dataclass, replace
from datetime import date

from agentfn import Caller, Conflict, Host, SharedRows
from agentfn.addons.limits import ledger
from agentfn.addons.limits.ledger import DAYS, OWNER_TOTALS, SHARDS, USER_TOTALS, Day, Total, read
from agentfn.addons.limits.rules import LimitsArgument, limits_source
from agentfn.addons.limits.standing import Budget, UsageSnapshot

_PAGE = 1000
_A_BATCH = 45


@dataclass(frozen=True, slots=True)
class UsageRow:
    """What one user of one owner used of one target on one day. A turn counts on the UTC day on which it ended."""

    owner: str
    date: str
    target: str
    user: str | None
    turns: int
    input_tokens: int
    output_tokens: int
    cursor: str
    """Pass this as `after` to go on from here."""


class UsageRecords:
    """`host.usage` gives it."""

    def __init__(self, host: Host, limits: LimitsArgument | None = None) -> None:
        self._host, self._limits_of = host, limits_source(limits or ())

    async def budgets(self, caller: Caller) -> list[Budget]:
        """Each limit that holds for this caller, and how much of it is used now."""
        if not (limits := await self._limits_of(caller)):
            return []
        owner = self._host.owner_of(caller)
        user = ledger.user_id(owner, caller.user)
        standing = await UsageSnapshot.read(ledger.rows_of(self._host, ledger.owner_id(owner)), [user])
        return [budget for each in limits for budget in standing.budgets(each, user, self._host.clock.now())]

    def of(
        self, owner: str, first: date, last: date, *, user: str | None = None, after: str = ""
    ) -> AsyncGenerator[UsageRow, None]:
        """An owner's usage from the first day to the last, in order of date: that of all its users, or of one."""
        return self._days(ledger.owner_id(owner), first, last, user, after)

    async def of_all(self, first: date, last: date) -> AsyncGenerator[UsageRow, None]:
        """The same for every owner, one after the other."""
        async for listed in ledger.owner_list(self._host).scan(page=_PAGE):
            async for row in self._days(listed.key, first, last, None, ""):
                yield row

    async def _days(
        self, owner_id: str, first: date, last: date, user: str | None, after: str
    ) -> AsyncGenerator[UsageRow, None]:
        start = DAYS + max(first.isoformat(), after and f"{after}.z")
        total: UsageRow | None = None
        async for row in ledger.rows_of(self._host, owner_id).scan(start, f"{DAYS}{last}", page=_PAGE):
            day, cursor = read(row, Day), row.key.removeprefix(DAYS).rpartition(".")[0]
            if user not in (None, day.user):
                continue
            if total is None or total.cursor != cursor:  # The shards of one row lie next to each other.
                if total:
                    yield total
                total = UsageRow(day.owner, day.date, day.target, day.user, 0, 0, 0, cursor)
            total = replace(
                total,
                turns=total.turns + day.turns,
                input_tokens=total.input_tokens + day.input_tokens,
                output_tokens=total.output_tokens + day.output_tokens,
            )
        if total:
            yield total

    async def erase(self, owner: str, user: str | None = None) -> None:
        """Remove an owner's usage, which resets its limits, or one user's. The owner's limits still count that user's.

        A turn that began before this is never counted afterwards. If it is cut short, call it again.
        """
        owner_id, now = ledger.owner_id(owner), self._host.clock.now()
        rows, whose = ledger.rows_of(self._host, owner_id), "" if user is None else ledger.user_id(owner, user)
        if not self._host.records_usage and await anext(rows.scan(page=1), None) is None:
            return
        if user is None:
            await ledger.owner_list(self._host).write({owner_id: None})
        for shard in range(SHARDS):
            if user is None:
                await self._change(rows, shard, {}, lambda _: Total(erased=now))
            else:
                await self._change(rows, shard, {ledger.user_total_key(whose, shard): Total(erased=now)})
        doomed = list[str]()
        for prefix in (DAYS, USER_TOTALS) if user is None else (DAYS,):
            async for row in rows.scan(prefix, page=_PAGE):
                if whose in row.key:
                    doomed.append(row.key)
                if len(doomed) == _PAGE:
                    await self._remove(rows, doomed)
                    doomed.clear()
        await self._remove(rows, doomed)

    async def _remove(self, rows: SharedRows, keys: Collection[str]) -> None:
        for shard in range(SHARDS):
            own = [key for key in keys if key.endswith(f".{shard}")]
            for start in range(0, len(own), _A_BATCH):
                await self._change(rows, shard, dict.fromkeys(own[start : start + _A_BATCH]))

    async def _change(
        self,
        rows: SharedRows,
        shard: int,
        values: dict[str, Total | None],
        change: Callable[[Total], Total] = lambda total: total,
    ) -> None:
        while True:
            row = await rows.get(f"{OWNER_TOTALS}{shard}")
            total, version = (read(row, Total), row.version) if row else (Total(), None)
            with contextlib.suppress(Conflict):
                await ledger.write_shard(rows, shard, change(total), version, values, self._host.clock.now())
                return
