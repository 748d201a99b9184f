"""The life of a request apart from any caller: it is filed, resolved or expires, and leaves the index."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import AsyncIterator, Mapping
from typing import Any

from msgspec.structs import replace

from agentfn import (
    DAY,
    AgentfnError,
    ApprovalRule,
    Caller,
    Conflict,
    FollowUp,
    Host,
    NotFound,
    Pause,
    RateLimited,
    Referral,
    Referrals,
    SetupError,
    call_app,
    current_turn,
    telemetry,
)
from agentfn.addons.approvers.approval import Approval, Inboxes, is_name
from agentfn.addons.approvers.expiry import PauseExpiry
from agentfn.addons.approvers.index import Index, IndexEntry, moment, read_entry
from agentfn.addons.approvers.people import person

WAITING_A_USER, WAITING_AN_OWNER = 100, 1_000
_CHECK_SECONDS = DAY
"""How often the timer looks at a waiting request, to drop its rows if its thread has gone."""
_RETRY_SECONDS = 60
_DECIDED = "approvals.decided"
_AT_ONCE = 8


class Desk:
    def __init__(self, host: Host, referrals: Referrals, inboxes: Inboxes | None) -> None:
        if inboxes is not None and not callable(inboxes):
            raise SetupError("`inboxes` must be a function from a caller to the names of the inboxes that it may read.")
        self.host, self.referrals, self.inboxes, self.index = host, referrals, inboxes, Index(host)
        if inboxes is not None:
            host.add_timer_job("approvals", self._run_due)
            host.add_follow_up(_DECIDED, self._send_decided, every_turn=False)
            referrals.before_delete(self._withdraw_for_delete)

    def rules(self, target: str, approvals: Mapping[Any, Approval]) -> dict[Any, ApprovalRule]:
        """A target's `approvals`, in the form that the core takes."""
        if not isinstance(approvals, Mapping):
            raise SetupError(
                f"`approvals` of `{target}` must be a dict, such as {{'refund': Approval(inbox='finance')}}."
            )
        rules, expiry = {}, None
        for key, approval in approvals.items():
            if not isinstance(key, str | type) or not isinstance(approval, Approval):
                raise SetupError(
                    f"In `approvals` of `{target}`, each key is a tool's name or a type, and each value an Approval."
                )
            if approval.inbox is not None and self.inboxes is None:
                raise SetupError(
                    f"`approvals` of `{target}` names an inbox that no one could read. Pass Host(inboxes=…)."
                )
            refer = None if approval.inbox is None else functools.partial(self._file, approval)
            if refer is None and approval.expires:
                expiry = expiry or PauseExpiry(self.host, self.referrals, target)
                rules[key] = ApprovalRule(None, approval.expires.total_seconds(), expiry.add)
            else:
                rules[key] = ApprovalRule(refer)
        return rules

    async def _file(self, approval: Approval, id: str) -> dict[str, Any]:
        """List a request of the running turn. Returns the note that is stored with it."""
        turn, now = current_turn(), self.host.clock.now()
        caller, owner = turn.caller, self.host.owner_of(turn.caller)
        inbox = await call_app(approval.inbox, caller) if callable(approval.inbox) else approval.inbox
        if not is_name(inbox):
            raise SetupError(f"An `inbox` function of `{turn.target}` returned a {type(inbox).__name__}, and no name.")
        expires_at = now + approval.expires.total_seconds() if approval.expires else None
        entry = IndexEntry.of(id, turn.created_at, str(inbox), owner, caller.user, _next_look(now, expires_at))
        entry = replace(entry, filed=self.host.clock.now())
        await self.index.add(entry)  # Before the count, so that two turns at once cannot both take the last place.
        if limit := await self._limit_passed(owner, entry):
            await self.index.remove(entry)
            raise RateLimited(
                f"This caller is at the limit of {limit:,} requests that wait for approval. Withdraw one, or wait for "
                "a decision.",
                code="too_many_approvals",
            )
        return {"inbox": inbox, "owner": owner, "expires_at": expires_at, "entry": entry}

    async def _limit_passed(self, owner: str, new: IndexEntry) -> int | None:
        everyone = [entry async for entry in self.index.of_owner(owner)]
        own = [entry for entry in everyone if entry.user == new.user]
        for entries, limit in ((own, WAITING_A_USER), (everyone, WAITING_AN_OWNER)):
            over = len(entries) - limit
            for start in range(0, len(entries), _AT_ONCE):  # Some rows may be left over.
                if over > 0:
                    over -= sum(await asyncio.gather(*map(self._drop_if_stale, entries[start : start + _AT_ONCE])))
            if over > 0:
                return limit
        return None

    async def _drop_if_stale(self, entry: IndexEntry) -> bool:
        return await self.waiting(entry) is None and await self.drop_unless_open(entry)

    async def waiting(self, entry: IndexEntry) -> Referral | None:
        referral = await self.referrals.get(entry.id)
        return referral if referral and referral.status == "waiting" else None

    async def drop_unless_open(self, entry: IndexEntry) -> bool:
        """Drop the rows of a request that was not waiting, unless its turn is only now about to store it."""
        if await self.referrals.may_appear(entry.id):
            return False
        if (referral := await self.referrals.get(entry.id)) and referral.status == "waiting":
            return False
        await self._drop(entry, referral)
        return True

    async def _drop(self, entry: IndexEntry, resolved: Referral | None) -> None:
        """The rows go only once the outcome is in the outbox, so whoever finds them after a crash announces it."""
        if resolved and self.host.webhooks and await self.index.has(entry):
            data = f"{resolved.id} {resolved.status}"
            await self.host.follow_up_on(resolved.caller, resolved.turn_id, _DECIDED, data, key=resolved.id)
        await self.index.remove(entry)

    async def _send_decided(self, follow_up: FollowUp) -> None:
        id, status = follow_up.data.split()
        if self.host.webhooks:
            data = {"id": id, "response_id": follow_up.turn.id, "status": status}
            await self.host.webhooks.send(follow_up, "approval.decided", data)

    async def get(self, id: str) -> Referral | None:
        """The request as it stands. One whose time is up expires here, if the timer has not got to it yet."""
        referral = await self.referrals.get(id)
        if referral and referral.status == "waiting" and self.is_overdue(referral):
            with contextlib.suppress(NotFound):
                return await self.resolve(referral, "expired")
            return None
        return referral

    def is_overdue(self, referral: Referral) -> bool:
        expires_at = referral.note["expires_at"]
        return expires_at is not None and expires_at <= self.host.clock.now()

    async def resolve(self, referral: Referral, status: Any, **decision: Any) -> Referral:
        """Returns the request with its first resolution, which may be another's."""
        entry = read_entry(referral.note["entry"])
        if self.host.webhooks and status != "expired":  # If this instance dies, the timer finds the outcome soon.
            await self.index.put_due(soon := replace(entry, due=moment(self.host.clock.now() + _RETRY_SECONDS)), entry)
            entry = soon
        try:
            resolved = await self.referrals.resolve(referral.id, status, **decision)
        except Conflict:
            if (first := await self.referrals.get(referral.id)) is None or first.status == "waiting":
                raise
            return first
        with contextlib.suppress(AgentfnError):  # The timer would do it.
            await self._drop(entry, resolved)
        return resolved

    async def _withdraw_for_delete(self, referral: Referral) -> Referral | None:
        """Returns what is shown of a withdrawn request for a day after its delete: who asked, and not for what."""
        caller, entry = referral.caller, read_entry(referral.note["entry"])
        if referral.status == "waiting":
            referral = await self.resolve(referral, "withdrawn")
        if referral.status != "withdrawn":
            return None
        await self.index.put_due(replace(entry, due=moment(self.host.clock.now() + DAY), deleted=True))
        requester = Caller(person(caller), caller.user, {"name": caller.display_name})
        return dataclasses.replace(referral, caller=requester, pause=Pause(referral.id, "approval", "", "null"))

    async def _run_due(self) -> None:
        async def work_through(entries: AsyncIterator[IndexEntry]) -> None:
            async for entry in entries:
                await self._look_at(entry)

        await asyncio.gather(*map(work_through, self.index.due(self.host.clock.now())))

    async def _look_at(self, entry: IndexEntry) -> None:
        now = self.host.clock.now()
        try:
            if entry.deleted:
                await self.referrals.forget_deleted(entry.id)
            referral = await self.get(entry.id)
            if referral and referral.status == "waiting":
                due = _next_look(now, referral.note["expires_at"])
            elif await self.drop_unless_open(entry):
                return
            else:
                due = now
        except AgentfnError as error:  # One request must not hold up those behind it.
            telemetry.log_failure("A request for approval could not be checked. The timer will try again.", error)
            due = now + _RETRY_SECONDS
        await self.index.put_due(replace(entry, due=moment(due + 0.001)), instead_of=entry)


def _next_look(now: float, expires_at: float | None) -> float:
    return min(now + _CHECK_SECONDS, expires_at or now + _CHECK_SECONDS)
