"""Where an owner stands against its limits, as one read showed it."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from agentfn import RateLimited, SharedRow, SharedRows
from agentfn.addons.limits.ledger import LIVE, MINUTE, SHARES, USER_TOTALS, Share, Total, day_of, read
from agentfn.addons.limits.rules import Limits

_PAGE = 1000
_UNSURE_SECONDS = 1


@dataclass(slots=True)
class Standing:
    owner: list[Total]
    users: dict[str, list[Total]]
    shares: dict[str, Share]
    """By their rows' keys."""

    @classmethod
    async def read(cls, rows: SharedRows, users: Collection[str]) -> "Standing":
        """One round trip. `users` are the ids of those whose own totals are needed."""

        async def scan(prefix: str) -> list[SharedRow]:
            return [row async for row in rows.scan(prefix, page=_PAGE)]

        live, *of_users = await asyncio.gather(scan(LIVE), *(scan(f"{USER_TOTALS}{user}.") for user in users))
        return cls(
            [read(row, Total) for row in live if not row.key.startswith(SHARES)],
            {user: [read(row, Total) for row in found] for user, found in zip(users, of_users, strict=True)},
            {row.key: read(row, Share) for row in live if row.key.startswith(SHARES)},
        )

    def without_unsure(self, now: float) -> "Standing":
        """As it would be if the shares that may yet be taken back were gone."""
        sure = {k: s for k, s in self.shares.items() if not (s.unsure and s.started + _UNSURE_SECONDS > now)}
        return Standing(self.owner, self.users, sure)

    def refusal(self, limits: Sequence[Limits], user: str, now: float, *, new_turn: bool) -> RateLimited | None:
        """Why this user may not start a turn or, without `new_turn`, call a model. The longest wait is the one told."""
        errors = list[RateLimited]()
        for each in limits:
            totals = self.users[user] if each.per == "user" else self.owner
            shares = [share for share in self.shares.values() if each.per == "owner" or share.user == user]
            errors += _budgets(each, totals, shares, now)
            errors += _turns(each, totals, shares, now) if new_turn else ()
        return max(errors, key=lambda error: error.retry_after or 0, default=None)


def _budgets(limits: Limits, totals: list[Total], shares: list[Share], now: float) -> Iterator[RateLimited]:
    today = day_of(now)
    day, running = today.isoformat(), sum(share.usage.total_tokens for share in shares if share.until > now)
    if (most := limits.tokens_per_day) is not None and running + sum(t.days.get(day, 0) for t in totals) >= most:
        yield _spent(limits, "tokens_per_day", today + timedelta(1), now)
    if (most := limits.tokens_per_month) is not None and running + sum(
        t.months.get(day[:7], 0) for t in totals
    ) >= most:
        yield _spent(limits, "tokens_per_month", (today.replace(day=1) + timedelta(32)).replace(day=1), now)


def _turns(limits: Limits, totals: list[Total], shares: list[Share], now: float) -> Iterator[RateLimited]:
    if (most := limits.concurrent) is not None and sum(s.until > now and not s.done for s in shares) >= most:
        yield _reached(limits, "concurrent", "Try again when a turn has ended.", 1)
    if (most := limits.turns_per_minute) is not None:
        starts = [*(pair for total in totals for pair in total.starts.items()), *((int(s.started), 1) for s in shares)]
        if (second := _start_that_must_pass(starts, most, now)) is not None:
            yield _reached(limits, "turns_per_minute", "Try again shortly.", min(second + MINUTE - now, MINUTE))


def _start_that_must_pass(starts: list[tuple[int, int]], most: int, now: float) -> float | None:
    """There is room again once this second is a minute old. `None` if there is room now."""
    count = 0
    for second, turns in sorted(starts, reverse=True):
        if second + MINUTE > now and (count := count + turns) >= most:
            return second
    return None if most else now


def _spent(limits: Limits, name: str, renews: date, now: float) -> RateLimited:
    wait = datetime(renews.year, renews.month, renews.day, tzinfo=UTC).timestamp() - now
    return _reached(limits, name, f"It starts again on {renews} at 00:00 UTC.", wait, "token_budget_spent")


def _reached(limits: Limits, name: str, advice: str, wait: float, code: str | None = None) -> RateLimited:
    whose = "This user's" if limits.per == "user" else "The"
    message = f"{whose} limit `{name}`, which is {getattr(limits, name):,}, has been reached. {advice}"
    return RateLimited(message, code=code, param=name, retry_after=wait)
