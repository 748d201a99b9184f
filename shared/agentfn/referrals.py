"""Reading and resolving referrals by their ids, whoever owns them. An add-on says who may do which."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from agent_framework import Message
from msgspec.structs import replace

from agentfn.context import handling_request
from agentfn.engine.engine import Engine
from agentfn.engine.line import look
from agentfn.errors import Conflict, Invalid, NotFound, TooLarge, Unavailable
from agentfn.identity import Caller, decode_caller
from agentfn.ids import THREAD_PREFIX, TurnRef
from agentfn.messages import OWN_PROMPT, to_json
from agentfn.owner_records import OwnerRecords
from agentfn.request import TurnRequest
from agentfn.threads.erasure import Removed
from agentfn.threads.owner import Owner
from agentfn.threads.records import Head, Open, ReferralRow, Resolution, TurnRow
from agentfn.threads.referrals import locate, read_resolution, resolved
from agentfn.threads.thread import Change, Thread
from agentfn.turn import Pause

_ANSWER_BYTES = 100_000
_DELETED = "deleted approvals"
Resolved = Literal["approved", "declined", "expired", "withdrawn"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Referral:
    """A tool call or a workflow's request that a turn has left for someone else to decide."""

    id: str
    target: str
    thread_id: str
    turn_id: str
    caller: Caller
    """Whose turn it was, with no token."""
    pause: Pause
    """What is asked."""
    note: Any
    """What the rule's `refer` returned."""
    created_at: float
    status: Literal["waiting"] | Resolved = "waiting"
    by: str | None = None
    by_name: str | None = None
    reason: str | None = None
    answer: Any = None
    resolved_at: float | None = None


class Referrals:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def get(self, id: str) -> Referral | None:
        """`None` if its turn was not stored, or has been deleted."""
        if (found := await self._find(id)) is None:
            return None
        thread, head, row, turn = found
        resolution = await read_resolution(thread, head, id)
        if resolution is None and all(each.id != id or each.turn is not None for each in head.referred):
            return None  # The thread is being deleted.
        return _shown(head, row, TurnRef(thread.id, turn.position, turn.nonce), turn.ended, resolution)

    async def may_appear(self, id: str) -> bool:
        """Whether the turn that would store this referral is still open."""
        place = locate(self._engine.store, id)
        return place is not None and isinstance(await look(self._engine, *place), Open)

    async def resolve(
        self,
        id: str,
        status: Resolved,
        *,
        by: str | None = None,
        by_name: str | None = None,
        reason: str | None = None,
        answer: Any = None,
    ) -> Referral:
        """Resolve a waiting referral, or raise `Conflict`.

        The same write starts the background turn that acts on it, as the referral's caller.
        No hook refuses that turn. A withdrawal needs none: the thread's next turn is told.
        """
        from agentfn.background.accept import accept

        if (found := await self._find(id)) is None:
            raise no_such_referral()
        (thread, head, row, _), engine = found, self._engine
        if len(encoded := to_json(answer)) > _ANSWER_BYTES:
            raise TooLarge(f"`answer` is past the limit of {_ANSWER_BYTES:,} bytes.", param="answer")
        resolution = Resolution(
            status=status, by=by, by_name=by_name, reason=reason, answer=encoded, at=engine.clock.now()
        )
        target, same_thread = engine.targets.get(head.target), thread.same_generation()
        is_workflow = target is not None and target.kind == "workflow"
        answers = _answers(row, resolution, answer) if is_workflow and status != "withdrawn" else {}

        def change(head: Head | None, turn: int) -> Change:
            stops = is_workflow and not answers
            return resolved(thread, same_thread(head), id, replace(resolution, turn=turn), withdraw_others=stops)

        async def with_no_turn(head: Head | None) -> Change:
            return change(head, 0)

        change(head, 0)  # If it is too late already, no turn is claimed.
        if target is None and status == "approved":
            raise NotFound(f"This server no longer has a target named `{head.target}`.", code="target_not_found")
        if target is None or status == "withdrawn":
            await thread.change(with_no_turn)
        else:
            request = TurnRequest(
                target=target.name,
                caller=decode_caller(row.caller),
                owner=Owner(*row.owner),
                arrived=resolution.at,
                input=[] if is_workflow else [_prompt(id)],
                answers=answers,
                options={},
                thread=THREAD_PREFIX + thread.id,
                background=True,
                follow_ups={**engine.hooks.for_every_turn, **row.reply},
                ask_hooks=False,
                resolves=id,
            )
            await accept(engine, target, request, validate=status == "approved", together=change)
        if (now := await self.get(id)) is None:
            raise no_such_referral()
        if now.status == "waiting":
            raise Unavailable("The decision was not stored. Send it again.")
        return now

    async def expire_pause(self, address: str) -> None:
        """Cancel a paused turn whose time is up, unless it has been answered or its thread has gone on from it.

        Its follow-ups get the ids of the approvals that have expired as their `data`, with spaces between.
        """
        from agentfn.background.outbox import cancel_paused

        if (place := locate(self._engine.store, address)) is None:
            return
        thread, ref = place
        head = await thread.refresh()
        if head is None or not thread.is_live(head) or ref.position not in (head.tip, head.last):
            return
        if (row := await thread.turn(ref.position)) and row.nonce == ref.nonce and row.waits:
            expired = [each.pause.id for each in row.asked if each.held is None and each.pause.kind == "approval"]
            with contextlib.suppress(Conflict, NotFound):
                await cancel_paused(self._engine, thread, ref, decode_caller(row.caller), " ".join(expired))

    def before_delete(self, hook: Callable[[Referral], Awaitable[Referral | None]]) -> None:
        """Call `hook` with each referral whose turn or thread a caller is about to delete.

        What it returns is kept for `deleted`, as an owner record, so that an erase removes it.
        """

        async def call(id: str) -> None:
            with contextlib.suppress(NotFound, Removed):  # Another delete, or an erase, came first.
                if (found := await self._find(id)) and (old := await self.get(id)) and (kept := await hook(old)):
                    with handling_request(old.created_at):
                        await OwnerRecords(self._engine.store, Owner(*found[2].owner), _DELETED).write({id: kept})

        self._engine.hooks.before_delete = call

    async def deleted(self, id: str) -> Referral | None:
        """What the hook of `before_delete` kept of a referral."""
        record = await records.get(id) if (records := self._kept_for(id)) else None
        return msgspec.convert(record.value, Referral) if record else None

    async def forget_deleted(self, id: str) -> None:
        if (records := self._kept_for(id)) and await records.get(id):
            await records.write({id: None})

    def _kept_for(self, id: str) -> OwnerRecords | None:
        """An id holds only its owner's user, which is enough to read and delete records, and not to add them."""
        if (place := locate(self._engine.store, id)) is None:
            return None
        _, user, _ = place[0].partition.split("-")
        return OwnerRecords(self._engine.store, Owner("", user), _DELETED)

    async def _find(self, id: str) -> tuple[Thread, Head, ReferralRow, TurnRow] | None:
        if (place := locate(self._engine.store, id)) is None:
            return None
        thread, ref = place
        head = await thread.refresh()
        if head is None or not thread.is_live(head) or ref.position > head.last or head.entry(ref.position):
            return None
        turn = await thread.turn(ref.position)
        return next(((thread, head, row, turn) for row in turn.referrals if row.id == id), None) if turn else None


def no_such_referral() -> NotFound:
    return NotFound("No such request. Its thread may have been deleted.", code="approval_not_found")


def _prompt(id: str) -> Message:
    return Message("user", [f"(There is a decision on request {id}.)"], additional_properties={OWN_PROMPT: True})


def _answers(row: ReferralRow, resolution: Resolution, answer: Any) -> dict[str, Any]:
    from agentfn.targets.workflow_referrals import answer_for

    answers = answer_for(row, resolution.status, resolution.reason) if answer is None else {row.id: answer}
    if not answers and resolution.status == "approved":
        raise Invalid("This request needs an `answer` that fits its `response_schema`.", param="answer")
    return answers


def _shown(head: Head, row: ReferralRow, turn: TurnRef, created: float, resolution: Resolution | None) -> Referral:
    decided: dict[str, Any] = {}
    if resolution:
        decided = {name: getattr(resolution, name) for name in ("status", "by", "by_name", "reason")}
        decided |= {"answer": msgspec.json.decode(resolution.answer), "resolved_at": resolution.at}
    return Referral(
        id=row.id,
        target=head.target or "",
        thread_id=turn.thread_id,
        turn_id=turn.id,
        caller=decode_caller(row.caller),
        pause=Pause(row.id, row.kind, row.name, row.arguments),
        note=msgspec.json.decode(row.note),
        created_at=created,
        **decided,
    )
