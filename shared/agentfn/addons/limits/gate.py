"""Admitting turns within their limits, and holding each one's share while it runs.

An instance admits one owner's turns in rounds. A round reads where the owner stands, and writes a share for each turn
that fits. A turn that comes alone is admitted on that read, so instances that read at the same moment may each admit
one too many. Turns that come together are admitted only if a second read, after their write, shows that they still fit.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from agentfn import DAY, Caller, Conflict, Host, RateLimited, SharedRows, Unavailable, Usage
from agentfn.addons.limits.ledger import SHARES, Share, owner_id, read, rows_of, user_id
from agentfn.addons.limits.rounds import Rounds, Waiting
from agentfn.addons.limits.rules import Limits, LimitsSource
from agentfn.addons.limits.standing import UsageSnapshot

_A_ROUND = 40
_STALE_A_ROUND = 10
_STALE_SECONDS = 600
"""How long the share of a dead instance is kept. Its turn is counted well within that, and its tokens with it."""
_QUEUED_SECONDS = 3600
"""For how long a background turn holds its share while it waits for a worker."""
_FRESH_SECONDS = 1
"""For how long a turn's first model call trusts the read that admitted the turn."""
_PATIENT_TRIES = 8


class Admissions:
    def __init__(self, host: Host, limits_of: LimitsSource) -> None:
        self.host, self.limits_of = host, limits_of
        self.rounds = Rounds[TurnPermit, RateLimited | bool](self._round, _A_ROUND)
        """Each permit is answered with its refusal, with `True` if it is admitted, or with `False` to ask again."""

    def permit(self, caller: Caller, ticket: str, *, admitted: bool) -> "TurnPermit":
        return TurnPermit(self, caller, ticket, admitted)

    async def _round(self, owner: str, batch: list["_Asking"]) -> None:
        rows = rows_of(self.host, owner)
        standing = await _read_for(rows, [each.item for each in batch])
        now = self.host.clock.now()
        stale = [key for key, share in standing.shares.items() if share.until + _STALE_SECONDS < now]
        fitting = self._sort_out(standing, [each for each in batch if not each.future.done()])
        if not fitting:
            return
        shares = {each.item.key: replace(each.item.share(), unsure=len(fitting) > 1) for each in fitting}
        write = asyncio.create_task(rows.write(shares | dict.fromkeys(stale[:_STALE_A_ROUND]), expires=now + DAY))
        for each in fitting:
            each.item.written = write
        if len(fitting) == 1:  # Its turn goes ahead, and waits for the write only when it is about to begin.
            fitting[0].answer(True)
        await write
        if len(fitting) > 1:
            await self._confirm(rows, fitting)

    def _sort_out(self, standing: UsageSnapshot, batch: list["_Asking"]) -> list["_Asking"]:
        """Returns those that fit, and answers the others."""
        now, fitting = self.host.clock.now(), list[_Asking]()
        sure = standing.without_unsure(now)
        for each in batch:
            permit = each.item
            permit.started = now
            if error := permit.refusal(standing, now):
                final = not permit.patient or permit.refusal(sure, now)
                each.answer(error if final else False)
            else:
                fitting.append(each)
                standing.shares[permit.key] = permit.share()
        return fitting

    async def _confirm(self, rows: SharedRows, batch: list["_Asking"]) -> None:
        standing = await _read_for(rows, [each.item for each in batch])
        now, over = self.host.clock.now(), list[_Asking]()
        for each in batch:
            standing.shares.pop(each.item.key, None)
        for each in batch:
            if each.item.refusal(standing, now):
                over.append(each)
            else:
                standing.shares[each.item.key] = each.item.share()
                each.answer(True)
        if over:  # Another instance may be taking its shares back too, so these ask again.
            await rows.write(dict.fromkeys(each.item.key for each in over))
            for each in over:
                each.item.written = None
                each.answer(False)


class TurnPermit:
    def __init__(self, admissions: Admissions, caller: Caller, ticket: str, admitted: bool) -> None:
        self._admissions, self._caller, self._on_worker = admissions, caller, admitted
        self._host = host = admissions.host
        owner = host.owner_of(caller)
        self._owner, self.user, self.key = owner_id(owner), user_id(owner, caller.user), SHARES + ticket
        self._rows = rows_of(host, self._owner)
        self.limits: Sequence[Limits] = ()
        self.started, self.patient = 0.0, True
        self.written: asyncio.Task[str] | None = None
        """The write that made this turn's share."""
        self._usage: Callable[[], Usage] = Usage
        self._stored_usage, self._stored_at, self._version = Usage(), 0.0, ""
        self._called_model = False
        self._replaces = 0
        """The turns that this one interrupts. They stop before it runs, so they do not count as concurrent."""
        self._renewing: asyncio.Task[None] | None = None

    def share(self, *, done: bool = False) -> Share:
        until = self._host.clock.now() + self._host.settings.lease_seconds
        return Share(self.user, self.started, until, self._usage(), done)

    def refusal(self, standing: UsageSnapshot, now: float) -> RateLimited | None:
        return standing.refusal(self.limits, self.user, now, new_turn=True, replaces=self._replaces)

    async def admit(self, interrupts: Callable[[], Awaitable[int]]) -> None:
        self.limits = await self._admissions.limits_of(self._caller)
        for tries in itertools.count(1) if self.limits else ():
            self.patient = tries < _PATIENT_TRIES
            if isinstance(answer := await self._admissions.rounds.join(self._owner, self), RateLimited):
                if self._replaces or answer.param != "concurrent" or not (replaces := await interrupts()):
                    raise answer
                self._replaces = replaces
                continue
            if answer:
                self._stored_at, self._renewing = self.started, asyncio.create_task(self._renew())
                return
            await self._host.clock.back_off(tries)

    async def begin(self) -> None:
        if self.written:
            await asyncio.shield(self.written)
        elif self._on_worker:
            self.limits = await self._admissions.limits_of(self._caller)
            if self.limits and (row := await self._rows.get(self.key)):
                self.started, self._version = read(row, Share).started, row.version
                self._stored_at = self._host.clock.now()
                self._renewing = asyncio.create_task(self._renew())

    async def give_back(self) -> None:
        self._stop_renewing()
        if self.written:
            await asyncio.wait([self.written])
            await self._rows.write({self.key: None})

    async def queued(self) -> None:
        """No instance renews the share now. It may be long-lived, since an accepted turn is certain to be counted."""
        if self._stop_renewing() and (row := await self._rows.get(self.key)):
            with contextlib.suppress(Conflict):  # A worker has the turn already.
                await self._write(replace(read(row, Share), until=self.started + _QUEUED_SECONDS), row.version)

    def running(self, usage: Callable[[], Usage]) -> None:
        self._usage = usage

    async def before_model_call(self) -> None:
        first, self._called_model = not self._called_model, True
        if not any(each.has_budget for each in self.limits):
            return
        if first and not self._on_worker and self._host.clock.now() - self.started < _FRESH_SECONDS:
            return
        standing, _ = await asyncio.gather(_read_for(self._rows, [self]), self._store_if_due())
        standing.shares[self.key] = self.share()
        if error := standing.refusal(self.limits, self.user, self._host.clock.now(), new_turn=False):
            raise error

    async def stopped(self) -> None:
        # A background turn's caller may see its end, and send the next, before the turn has been counted.
        if self._stop_renewing() and self._on_worker:
            await self._store(done=True)

    async def _renew(self) -> None:
        """Other turns learn of this one's tokens within a second, even while it runs a long tool."""
        while True:
            await asyncio.sleep(min(1, self._host.settings.lease_seconds / 6))
            await self._store_if_due()

    async def _store_if_due(self) -> None:
        old = self._host.clock.now() - self._stored_at >= self._host.settings.lease_seconds / 3
        if old or self._usage() != self._stored_usage:
            await self._store()

    async def _store(self, *, done: bool = False) -> None:
        """Bring the share up to date, unless it is gone because the turn was cancelled and has been counted."""
        with contextlib.suppress(Unavailable):  # The turn goes on, and the next renewal tries again.
            while version := self._version or await self._stored_version():
                try:
                    await self._write(self.share(done=done), version)
                    break
                except Conflict:
                    self._version = ""

    async def _stored_version(self) -> str:
        row = await self._rows.get(self.key)
        return row.version if row else ""

    async def _write(self, share: Share, version: str) -> None:
        now = self._host.clock.now()
        self._version = await self._rows.write({self.key: share}, expect={self.key: version}, expires=share.until + DAY)
        self._stored_usage, self._stored_at = share.usage, now

    def _stop_renewing(self) -> bool:
        """Returns whether it was renewing."""
        renewing, self._renewing = self._renewing, None
        return renewing is not None and renewing.cancel()


_Asking = Waiting[TurnPermit, RateLimited | bool]


async def _read_for(rows: SharedRows, permits: Sequence[TurnPermit]) -> UsageSnapshot:
    users = dict.fromkeys(permit.user for permit in permits if any(each.per == "user" for each in permit.limits))
    return await UsageSnapshot.read(rows, users)
