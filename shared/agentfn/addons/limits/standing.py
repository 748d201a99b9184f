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


@dataclass(frozen=True, slots=True)
class Budget:
    """One field of `Limits`, and how much of it is used."""

    name: str
    per: str
    limit: int
    used: int


@dataclass(slots=True)
class UsageSnapshot:
    owner: list[Total]
    users: dict[str, list[Total]]
    shares: dict[str, Share]
    """By their rows' keys."""

    @classmethod
    async def read(cls, rows: SharedRows, users: Collection[str]) -> "UsageSnapshot":
        """One round trip. `users` are the ids of those whose own totals are needed."""

        async def scan(prefix: str) -> list[SharedRow]:
            return [row async for row in rows.scan(prefix, page=_PAGE)]

        live, *of_users = await asyncio.gather(scan(LIVE), *(scan(f"{USER_TOTALS}{user}.") for user in users))
        return cls(
            [read(row, Total) for row in live if not row.key.startswith(SHARES)],
            {user: [read(row, Total) for row in found] for user, found in zip(users, of_users, strict=True)},
            {row.key: read(row, Share) for row in live if row.key.startswith(SHARES)},
        )

    def without_unsure(self, now: float) -> "UsageSnapshot":
        """As it would be if the shares that may yet be taken back were gone."""
        sure = {k: s for k, s in self.shares.items() if not (s.unsure and s.started + _UNSURE_SECONDS > now)}
        return UsageSnapshot(self.owner, self.users, sure)

    def refusal(
        self, limits: Sequence[Limits], user: str, now: float, *, new_turn: bool, replaces: int = 0
    ) -> RateLimited | None:
        """Why this user may not start a turn or, without `new_turn`, call a model. The longest wait is the one told."""
        errors = list[RateLimited]()
        for each in limits:
            totals, shares = self._counted(each, user)
            errors += _budgets(each, totals, shares, now)
            errors += _turns(each, totals, shares, now, replaces) if new_turn else ()
        return max(errors, key=lambda error: error.retry_after or 0, default=None)

    def budgets(self, limits: Limits, user: str, now: float) -> list[Budget]:
        totals, shares = self._counted(limits, user)
        today, this_month = _tokens(totals, shares, now)
        used = {
            "turns_per_minute": sum(turns for second, turns in _starts(totals, shares) if second + MINUTE > now),
            "concurrent": _open(shares, now),
            "tokens_per_day": today,
            "tokens_per_month": this_month,
        }
        given = {name: most for name in used if (most := getattr(limits, name)) is not None}
        return [Budget(name, limits.per, most, used[name]) for name, most in given.items()]

    def _counted(self, limits: Limits, user: str) -> tuple[list[Total], list[Share]]:
        shares = [share for share in self.shares.values() if limits.per == "owner" or share.user == user]
        return self.users[user] if limits.per == "user" else self.owner, shares


def _tokens(totals: list[Total], shares: list[Share], now: float) -> tuple[int, int]:
    """Those of today and of this month, with the running turns'."""
    day, running = day_of(now).isoformat(), sum(share.usage.total_tokens for share in shares if share.until > now)
    return running + sum(t.days.get(day, 0) for t in totals), running + sum(t.months.get(day[:7], 0) for t in totals)


def _open(shares: list[Share], now: float) -> int:
    return sum(share.until > now and not share.done for share in shares)


def _starts(totals: list[Total], shares: list[Share]) -> list[tuple[int, int]]:
    return [*(pair for total in totals for pair in total.starts.items()), *((int(s.started), 1) for s in shares)]


def _budgets(limits: Limits, totals: list[Total], shares: list[Share], now: float) -> Iterator[RateLimited]:
    today, (used_today, used_this_month) = day_of(now), _tokens(totals, shares, now)
    if (most := limits.tokens_per_day) is not None and used_today >= most:
        yield _spent(limits, "tokens_per_day", today + timedelta(1), now)
    if (most := limits.tokens_per_month) is not None and used_this_month >= most:
        yield _spent(limits, "tokens_per_month", (today.replace(day=1) + timedelta(32)).replace(day=1), now)


def _turns(
    limits: Limits, totals: list[Total], shares: list[Share], now: float, replaces: int
) -> Iterator[RateLimited]:
    if (most := limits.concurrent) is not None and max(_open(shares, now) - replaces, 0) >= most:
        yield _reached(limits, "concurrent", "Try again when a turn has ended.", 1)
    most = limits.turns_per_minute
    if most is not None and (second := _start_that_must_pass(_starts(totals, shares), most, now)) is not None:
        yield _reached(limits, "turns_per_minute", "Too many turns have started.", min(second + MINUTE - now, MINUTE))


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
