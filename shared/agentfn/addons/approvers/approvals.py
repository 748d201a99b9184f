"""What one caller may see and decide. Every route and every Python call goes through here."""

import asyncio
import contextlib
import heapq
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

from agentfn import (
    AgentfnError,
    Caller,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Referral,
    Unreadable,
    as_json,
    call_app,
    json_or_text,
    limits,
    telemetry,
)
from agentfn.addons.approvers.approval import ApprovalRequest, is_name
from agentfn.addons.approvers.desk import Desk
from agentfn.addons.approvers.index import IndexEntry, read_entry
from agentfn.addons.approvers.people import person

_CURSOR = re.compile(r"[0-9a-f]{12}\.apr_[0-9a-f_]{1,100}")
_REASON_LENGTH = 4_000
_PAGE = 25


class Approvals:
    """`host.approvals(caller)` gives it. A request that is not the caller's, or in its inboxes, is `NotFound`."""

    def __init__(self, desk: Desk, caller: Caller) -> None:
        self._desk, self._caller, self._person = desk, caller, person(caller)

    async def inboxes(self) -> list[str]:
        """The names of the inboxes that this caller may read and decide."""
        if self._desk.inboxes is None:
            return []
        with telemetry.app_failure_as_500("The `inboxes` function failed, so nothing was shown or decided."):
            names = await call_app(self._desk.inboxes, self._caller) or ()
            names = [names] if isinstance(names, str) else list(names)
            if not all(map(is_name, names)):
                raise TypeError("`inboxes` must return names.")
        return list(dict.fromkeys(names))

    async def waiting(
        self, *, inbox: str | None = None, mine: bool = False, after: str | None = None
    ) -> AsyncGenerator[ApprovalRequest, None]:
        """What waits in the caller's inboxes, or in one of them, oldest first. With `mine`, its own requests instead.

        `after` is a request's `cursor`.
        """
        if after and not _CURSOR.fullmatch(after):
            raise Invalid("`after` must be the cursor of a listed request.", param="after")
        desk, inboxes = self._desk, await self.inboxes()
        if mine:
            sources = [desk.index.of_user(desk.host.owner_of(self._caller), self._caller.user, after or "", _PAGE)]
        else:
            sources = [desk.index.in_inbox(each, after or "", _PAGE) for each in inboxes if inbox in (None, each)]
        async for entries in _merged(sources):
            for referral in await asyncio.gather(*map(self._listed, entries)):
                may_see = referral and (self._is_own(referral) if mine else referral.note["inbox"] in inboxes)
                if referral and may_see and inbox in (None, referral.note["inbox"]):
                    yield self._shown(referral, inboxes)

    async def get(self, id: str) -> ApprovalRequest:
        return self._shown(*await self._find(id, self._is_own))

    async def decide(
        self, id: str, approve: bool | None = None, *, reason: str | None = None, answer: Any = None
    ) -> ApprovalRequest:
        """Approve or decline a request, or give a workflow's request its `answer`. The same again changes nothing."""
        referral, inboxes = await self._find(id, self._is_requester)
        if self._is_requester(referral):
            raise Forbidden("A requester cannot decide their own request.", code="requester_cannot_decide")
        if referral.status == "withdrawn":  # If its thread has gone, nothing says what kind of answer it took.
            raise _too_late(referral)
        status, answer = _read_decision(referral, approve, answer)
        if reason is not None and (not isinstance(reason, str) or len(reason) > _REASON_LENGTH):
            raise Invalid(f"`reason` is text of up to {_REASON_LENGTH:,} characters.", param="reason")
        if referral.status == "waiting":
            decision = {"reason": (reason or "").strip() or None, "answer": answer}
            referral = await self._desk.resolve(referral, status, **self._signature, **decision)
        if (referral.status, referral.answer) != (status, answer):
            raise _too_late(referral)
        return self._shown(referral, inboxes)

    async def withdraw(self, id: str) -> ApprovalRequest:
        referral, inboxes = await self._find(id, self._is_own)
        if not self._is_own(referral):
            raise Forbidden("Only its requester can withdraw a request. Decline it instead.", code="not_the_requester")
        if referral.status == "waiting":
            referral = await self._desk.resolve(referral, "withdrawn", **self._signature)
        if referral.status != "withdrawn":
            raise _too_late(referral)
        return self._shown(referral, inboxes)

    @property
    def _signature(self) -> dict[str, Any]:
        return {"by": self._person, "by_name": self._caller.display_name}

    async def _find(self, id: str, also: Callable[[Referral], bool]) -> tuple[Referral, list[str]]:
        """A request that is in the caller's inboxes, or for which `also` holds, and those inboxes."""
        inboxes, referral = await self.inboxes(), await self._desk.referrals.get(limits.check_id(id, "id"))
        referral = referral or await self._desk.referrals.deleted(id)
        if referral and (referral.note["inbox"] in inboxes or also(referral)):
            if referral.status == "waiting" and self._desk.is_overdue(referral):
                referral = await self._desk.get(id)
            if referral:
                return referral, inboxes
        raise NotFound("No such request. Its thread may have been deleted.", code="approval_not_found")

    async def _listed(self, entry: IndexEntry) -> Referral | None:
        try:
            referral = await self._desk.waiting(entry)
        except Unreadable as error:  # One damaged thread must not close a whole inbox.
            telemetry.log_failure("A request for approval cannot be read, and was left out of a list.", error)
            return None
        if referral is None:
            with contextlib.suppress(AgentfnError):
                await self._desk.drop_unless_open(entry)
        return None if referral is None or self._desk.is_overdue(referral) else referral

    def _is_requester(self, referral: Referral) -> bool:
        return person(referral.caller) == self._person

    def _is_own(self, referral: Referral) -> bool:
        """A backend's users are one person, and still must not see each other's requests."""
        caller = self._caller
        if not self._is_requester(referral) or caller.user not in (None, referral.caller.user):
            return False
        return bool(self._desk.host.owner_of(caller) == referral.note["owner"])

    def _shown(self, referral: Referral, inboxes: list[str]) -> ApprovalRequest:
        pause, note, waits = referral.pause, referral.note, referral.status == "waiting"
        own = self._is_own(referral)
        return ApprovalRequest(
            id=referral.id,
            status=referral.status,
            target=referral.target,
            inbox=note["inbox"],
            requester=person(referral.caller),
            requester_name=referral.caller.display_name,
            user=referral.caller.user,
            thread_id=referral.thread_id if own else None,
            turn_id=referral.turn_id if own else None,
            name=pause.name,
            arguments=json_or_text(pause.arguments) if pause.kind == "approval" else None,
            data=pause.data,
            response_schema=pause.response_schema,
            created_at=referral.created_at,
            expires_at=note["expires_at"],
            decided_by=referral.by,
            decided_by_name=referral.by_name,
            decided_at=referral.resolved_at,
            reason=referral.reason,
            answer=referral.answer,
            can_decide=waits and note["inbox"] in inboxes and not self._is_requester(referral),
            can_withdraw=waits and own,
            cursor=read_entry(note["entry"]).cursor,
        )


def _read_decision(referral: Referral, approve: Any, answer: Any) -> tuple[str, Any]:
    """The status that a decision gives its request, and the answer that goes with it, if any."""
    if approve is not None and not isinstance(approve, bool):
        raise Invalid("`approve` must be true or false.", param="approve")
    if isinstance(answer, bool) and (referral.pause.response_schema or {}).get("type") == "boolean":
        if approve not in (None, answer):
            raise Invalid("`approve` and `answer` disagree. Send one of them.", param="answer")
        approve, answer = answer, None
    if answer is None:
        if approve is None:
            wanted = "`approve`" if referral.pause.kind == "approval" else "an `answer`, or `approve`"
            raise Invalid(f"A decision needs {wanted} as true or false.", param="approve")
        return "approved" if approve else "declined", None
    if referral.pause.kind == "approval":
        raise Invalid("This request is a tool call, so it takes `approve`, and no `answer`.", param="answer")
    if approve is False:
        raise Invalid("A request that is declined takes no `answer`.", param="answer")
    if (referral.pause.response_schema or {}).get("type") == "boolean":
        raise Invalid("This request's `answer` must be true or false.", param="answer")
    return "approved", as_json(answer)


def _too_late(referral: Referral) -> Conflict:
    what = "has expired" if referral.status == "expired" else f"was already {referral.status}"
    return Conflict(f"This request {what}, and that is final.", code="already_decided")


async def _merged(sources: list[AsyncIterator[IndexEntry]]) -> AsyncIterator[list[IndexEntry]]:
    """Pages of the entries of all sources, in the order of their cursors."""
    heap: list[tuple[str, int, IndexEntry]] = []

    async def advance(number: int) -> None:
        if entry := await anext(sources[number], None):
            heapq.heappush(heap, (entry.cursor, number, entry))

    await asyncio.gather(*map(advance, range(len(sources))))
    while heap:
        page: list[IndexEntry] = []
        while heap and len(page) < _PAGE:
            _, number, entry = heapq.heappop(heap)
            page.append(entry)
            await advance(number)
        yield page
