"""The ledger: the first answer to each pause, and each approved tool call that has started. It spans all branches."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from agentfn.clock import poll_delays
from agentfn.errors import Busy, Conflict
from agentfn.identity import digest
from agentfn.ids import TurnRef
from agentfn.tables import Delete, Insert, Put, Write
from agentfn.threads.claim import Repeat, runs_again
from agentfn.threads.ending import Lost, without_expired
from agentfn.threads.lease import Lease
from agentfn.threads.records import EFFECTS, Answered, Effect, Head, chunks_prefix
from agentfn.threads.retries import retry_for
from agentfn.threads.thread import Change, Thread

DECLINED = digest("declined")
ROWS_A_BATCH = 90


class Verdict(Struct, frozen=True):
    """An answer to a pause, reduced to what the ledger needs to compare it with another."""

    pause_id: str
    answer: str
    """A hash of the answer, or `DECLINED`."""
    explicit: bool
    """The caller named the pause. If not, the answer follows from a new message, and an earlier answer wins over it."""


class _Undecided(Busy):
    def __init__(self) -> None:
        super().__init__("Another turn is going on from this pause. Try again when it has ended.", retry_after=1)


def answer_key(pause_id: str) -> str:
    return f"l{digest(pause_id)}"


def already_answered() -> Conflict:
    return Conflict(
        "This pause already has an answer, and the first answer is final.", code="already_answered", param="answers"
    )


async def has_answer(thread: Thread, pause_ids: Sequence[str]) -> bool:
    """Whether any of these pauses has an answer, or is being passed over by a turn that is still open."""
    head = thread.live(thread.head)
    return any([await _standing(thread, head, row) != "void" for row in (await _read(thread, pause_ids)).values()])


async def final_answers(thread: Thread, pause_ids: Sequence[str]) -> dict[str, Answered]:
    """The answers that stand for good, by the id of their pause."""
    head, found = thread.live(thread.head), await _read(thread, pause_ids)
    return {pause: row for pause, row in found.items() if await _standing(thread, head, row) == "final"}


def answer_row(
    thread: Thread, verdict: Verdict, turn: TurnRef, parent: int, by: str | None = None
) -> tuple[str, bytes]:
    key = answer_key(verdict.pause_id)
    row = Answered(
        answer=verdict.answer,
        approved=verdict.answer != DECLINED,
        position=turn.position,
        nonce=turn.nonce,
        parent=parent,
        provisional=not verdict.explicit,
        by=by,
    )
    return key, thread.encode(key, row)


async def _read(thread: Thread, pause_ids: Sequence[str]) -> dict[str, Answered]:
    rows = await asyncio.gather(*(thread.get(answer_key(pause), Answered) for pause in pause_ids))
    return {pause: row for pause, row in zip(pause_ids, rows, strict=True) if row}


async def _standing(thread: Thread, head: Head, answer: Answered) -> Literal["final", "undecided", "void"]:
    """Whether an answer counts. A new message declines a pause only if that message's turn ends up in history."""
    if not answer.provisional:
        return "final"
    if answer.position > head.last or head.entry(answer.position):
        return "undecided"
    row = await thread.outline(answer.position)
    return "final" if row and row.in_history and not row.unstored else "void"


class Ledger:
    """The ledger as one attempt at a turn uses it."""

    def __init__(self, lease: Lease, parent: int, by: str | None) -> None:
        self._lease = lease
        self._thread = lease.thread
        self._parent = parent
        self._by = by
        self._starting: set[str] = set()
        self._started: set[str] = set()

    async def record(
        self, verdicts: Sequence[Verdict], *, once: bool, patience: float, write: Literal["all", "explicit", "none"]
    ) -> dict[str, Answered]:
        """Store these answers. Returns the earlier answers that win over the implicit ones among them.

        An explicit answer that differs from an earlier one is refused. With `once`, the target must not go on twice
        from the same answers, so a repeat raises `Repeat`, unless the first turn failed. While another open turn is
        passing over one of the pauses, this waits for that turn's end, for up to `patience` seconds.
        """
        overruled: dict[str, Answered] = {}
        now, delays = asyncio.get_running_loop().time, poll_delays(0.25)
        give_up = now() + patience
        while verdicts:
            try:
                overruled |= await self._record(verdicts[:ROWS_A_BATCH], once, write)
                verdicts = verdicts[ROWS_A_BATCH:]
            except _Undecided:
                if now() >= give_up:
                    raise
                await self._thread.local.wait(next(delays))
        return overruled

    async def _record(self, verdicts: Sequence[Verdict], once: bool, write: str) -> dict[str, Answered]:
        thread, overruled = self._thread, dict[str, Answered]()
        to_write = {each.pause_id for each in verdicts if write == "all" or (write == "explicit" and each.explicit)}
        # If every answer is to be written, the first try saves a read: it inserts them, and is refused if any exists.
        must_read = len(to_write) < len(verdicts)

        async def decide(head: Head | None) -> Change | None:
            nonlocal overruled, must_read
            renewed = self._lease.renewed(head)
            earlier = await _read(thread, [verdict.pause_id for verdict in verdicts]) if must_read else {}
            must_read, overruled = True, {}
            cleared = without_expired(thread, renewed.head) if earlier and len(verdicts) < 60 else renewed
            by_one_turn = len(earlier) == len(verdicts) and len({each.position for each in earlier.values()}) == 1
            writes: list[Write] = []
            for verdict in verdicts:
                first, wanted = earlier.get(verdict.pause_id), verdict.pause_id in to_write
                outcome = await self._compare(cleared.head, verdict, first, once, by_one_turn) if first else "write"
                if outcome == "undecided" and wanted:
                    raise _Undecided
                if outcome == "overruled" and first:
                    overruled[verdict.pause_id] = first
                elif outcome == "write" and wanted:
                    row = answer_row(thread, verdict, self._lease.ref, self._parent, self._by)
                    writes.append((Put if first else Insert)(*row))
            return cleared.then(Change(cleared.head, writes)) if to_write else None

        if to_write:
            await thread.change(decide)
        else:
            await decide(thread.head)
        return overruled

    async def _compare(
        self, head: Head, verdict: Verdict, first: Answered, once: bool, by_one_turn: bool
    ) -> Literal["write", "same", "overruled", "undecided"]:
        """What becomes of an answer to a pause that the ledger already has a row for."""
        same, own = first.answer == verdict.answer, first.position == self._lease.entry.position
        standing = "final" if own else await _standing(self._thread, head, first)
        if standing == "void":
            return "write"
        if same and once and not own:
            if await self._failed(head, first):
                return "write"
            if by_one_turn and first.parent == self._parent:
                raise Repeat(TurnRef(self._thread.id, first.position, first.nonce), head)
            raise already_answered()
        if standing == "undecided":
            return "undecided"
        if not same and verdict.explicit:
            raise already_answered()
        return "same" if same else "overruled"

    async def _failed(self, head: Head, answer: Answered) -> bool:
        """Whether the turn that gave this answer has ended without becoming history."""
        if answer.position > head.last or head.entry(answer.position):
            return False
        row = await self._thread.outline(answer.position)
        return row is None or not row.in_history or runs_again(row)

    async def begin(self, identity: str) -> Effect | None:
        """Record that a tool call is starting, and return `None`. The caller must then run it at once.

        If another attempt has started it, wait until that has a result or has died, and return its row.
        """
        thread, key = self._thread, _effect_key(identity)
        entry, found, tried = self._lease.entry, None, False

        async def decide(head: Head | None) -> Change | None:
            nonlocal found, tried
            self._lease.check(head)
            found, tried = (await thread.get(key, Effect) if tried else None), True
            mine = Effect(position=entry.position, holder=entry.holder or "")
            return None if found else self._lease.renewed(head, [Insert(key, thread.encode(key, mine))])

        self._starting.add(identity)
        await thread.change(decide)
        self._starting.discard(identity)
        if found is None:
            self._started.add(identity)
        for delay in poll_delays(0.25):
            if found is None or found.result is not None:
                break
            runner = self._lease.check(await thread.refresh()).entry(found.position)
            alive = runner and runner.holder == found.holder and runner.expires > thread.store.clock.now()
            if alive:
                await thread.local.wait(delay)
            # Read after the head, so that a result that was written just before the attempt ended is not missed.
            if (found := await thread.get(key, Effect)) is None:  # That attempt never ran the call.
                return await self.begin(identity)
            if not alive:
                break
        return found

    async def release_unstarted(self) -> None:
        """Remove the rows of the calls whose `begin` was interrupted. They never ran, so a retry may run them."""
        thread, holder = self._thread, self._lease.entry.holder
        keys = [_effect_key(identity) for identity in sorted(self._starting - self._started)][:ROWS_A_BATCH]

        async def decide(head: Head | None) -> Change:
            # The head is written even if no row is found, so that an insert that is still on its way is refused.
            head, rows = self._same_thread(head), [await thread.get(key, Effect) for key in keys]
            return Change(
                head, [Delete(key) for key, row in zip(keys, rows, strict=True) if row and row.holder == holder]
            )

        if keys:
            await thread.change(decide)

    def _same_thread(self, head: Head | None) -> Head:
        if head is None or head.deleted or head.generation != self._lease.generation:
            raise Lost
        return head

    async def finish(self, identity: str, result: bytes, failed: bool) -> None:
        """Store the call's result, even if this attempt has lost the turn. Only a delete prevents that."""
        thread, entry, key = self._thread, self._lease.entry, _effect_key(identity)
        is_deleted = False

        async def decide(head: Head | None) -> Change | None:
            nonlocal is_deleted
            head = self._same_thread(head)
            # If the turn has ended and been deleted, a note has taken the result's place.
            found = None if head.entry(entry.position) else await thread.get(key, Effect)
            is_deleted = found is not None and found.holder != entry.holder
            return None if is_deleted else Change(head, staged)

        effect = Effect(position=entry.position, holder=entry.holder or "", result=result, failed=failed)
        with retry_for(thread.store.settings.lease_seconds):
            with contextlib.suppress(Lost):  # The turn has ended, so the ledger alone will hold the result.
                await self._lease.store_texts(result)
            staged = await thread.stage(key, effect, self._same_thread, self._lease.texts)
            await thread.change(decide)
        if is_deleted:
            await thread.remove(chunks_prefix(key), self._same_thread)
            raise Lost

    async def outcome(self, identity: str) -> Effect | None:
        return await self._thread.get(_effect_key(identity), Effect)


def _effect_key(identity: str) -> str:
    return EFFECTS + digest(identity)
