"""Changing a turn from outside: cancelling an open one, and dismissing, editing or deleting an ended one."""

from collections.abc import Awaitable, Callable, Sequence

from agent_framework import Message
from msgspec import Struct
from msgspec.structs import replace

from agentfn.errors import Conflict
from agentfn.ids import TurnRef, paused_turn
from agentfn.messages import encode_messages
from agentfn.tables import Put, Write
from agentfn.threads.codec import chunks_of
from agentfn.threads.ending import end_without_holder, extra_of
from agentfn.threads.large_texts import read_texts
from agentfn.threads.ledger import DECLINED, ROWS_A_BATCH, Verdict, already_answered, answer_row, has_answer
from agentfn.threads.records import (
    EFFECTS,
    Effect,
    Head,
    Leftovers,
    TurnRow,
    chunks_prefix,
    delivery_key,
    events_prefix,
    resolutions_prefix,
    scratch_prefix,
    state_key,
    texts_prefix,
    turn_key,
    unfinished_key,
)
from agentfn.threads.removal import sweep
from agentfn.threads.sizes import LARGE, content_bytes, outline_of, weight
from agentfn.threads.thread import Change, Check, Thread, no_such_turn, thread_changed
from agentfn.turn import Usage

_DELETED_RESULT = encode_messages([Message("tool", ["This call ran, and its result has since been deleted."])])
_TRIES = 10
_TURNS_A_READ = 200


class _Plan(Struct, frozen=True):
    """What an ended turn becomes."""

    row: TurnRow
    writes: Callable[[], Awaitable[list[Write]]] | None = None
    """What goes with the row, asked for again at each try."""
    unneeded: Sequence[str] = ()
    """The prefixes of the rows that are to go, with their chunks."""
    last: int | None = None
    """If set, the plan is valid only while `head.last` has this value, that is, until another turn is claimed."""
    forget: bool = True
    """Whether content is removed. If so, and this is a first turn, the title that may quote it is removed too."""
    withdrawn: Sequence[str] = ()
    """The referrals that go with the turn's content."""


class _Stale(Conflict):
    """The thread has changed since the plan was made."""


async def cancel_open(thread: Thread, ref: TurnRef) -> None:
    """End the turn as cancelled, if it is still open. Its holder can then write nothing."""
    check = thread.same_generation()

    async def decide(head: Head | None) -> Change | None:
        head = check(head)
        if (entry := head.entry(ref.position)) is None:
            return None
        return end_without_holder(thread, head, entry, None, extra=await extra_of(thread, entry))

    await thread.change(decide)


async def dismiss(thread: Thread, ref: TurnRef) -> None:
    """Cancel a paused turn. It stays in history, and all that it asked for is declined for good."""

    async def plan(row: TurnRow) -> _Plan:
        pauses = [asked.pause.id for asked in row.asked if asked.held is None and not (row.dismissed or asked.referral)]

        async def declines() -> list[Write]:
            if await has_answer(thread, pauses) or await _was_continued(thread, row):
                raise already_answered()
            verdicts = [Verdict(pause, DECLINED, True) for pause in pauses[:ROWS_A_BATCH]]
            return [Put(*answer_row(thread, verdict, ref, ref.position)) for verdict in verdicts]

        return _Plan(replace(row, dismissed=True), declines, forget=False)

    await _rewrite(thread, ref, plan)


async def _was_continued(thread: Thread, row: TurnRow) -> bool:
    """Whether a later turn went on from a pause for the caller's own tools, whose results the ledger does not hold."""
    if any(paused_turn(asked.pause.id) for asked in row.asked):
        return False
    return any(later.parent == row.position for later in await _turns_after(thread, row))


async def correct_usage(thread: Thread, ref: TurnRef, usage: Usage) -> None:
    """Store a turn's full usage. The instance that cancelled it knew only the tokens up to its last lease renewal."""

    async def plan(row: TurnRow) -> _Plan:
        return _Plan(replace(row, usage=usage), forget=False)

    await _rewrite(thread, ref, plan)


async def edit(thread: Thread, ref: TurnRef, change: Callable[[TurnRow], TurnRow]) -> None:
    """Take something out of a turn. Its stored events and tool results go too, since they repeat its output."""
    check = thread.same_generation()

    async def plan(row: TurnRow) -> _Plan:
        new = replace(change(row), events=0, edits=())
        unneeded = [events_prefix(ref.position)] if row.background else []
        if new.output != row.output:
            await _forget_results(thread, ref, check)
            unneeded.append(texts_prefix(ref.position))
        return _Plan(new, unneeded=unneeded)

    await _rewrite(thread, ref, plan)


async def delete(thread: Thread, ref: TurnRef) -> None:
    """Blank a turn. It keeps its link to its parent, and any state that later turns are built on."""
    position = ref.position
    await _forget_results(thread, ref, thread.same_generation())

    async def plan(row: TurnRow) -> _Plan:
        last, drop = thread.live(thread.head).last, await _state_is_unused(thread, row)
        parent = await thread.outline(row.parent) if drop else None
        blank = TurnRow(
            generation=row.generation,
            position=position,
            nonce=row.nonce,
            status="completed" if row.in_history else row.status,
            created=row.created,
            ended=row.ended,
            parent=row.parent,
            parent_nonce=row.parent_nonce,
            state_at=(parent.state_at if parent else 0) if drop else row.state_at,
            patch=None if drop else row.patch,
            usage=row.usage,
            cut_short=row.cut_short,  # This and `dismissed` tell a follow-up that has yet to run how the turn ended.
            dismissed=row.dismissed,
            blank=True,
        )
        unneeded = [texts_prefix(position)]
        if not blank.patch:
            unneeded.append(state_key(position))
        if not row.in_history:
            unneeded.append(unfinished_key(position))
        if row.referrals:
            unneeded.append(resolutions_prefix(position))
        if row.background:
            unneeded += [delivery_key(position), events_prefix(position), scratch_prefix(position)]
        return _Plan(blank, unneeded=unneeded, last=last if drop else None, withdrawn=[r.id for r in row.referrals])

    await _rewrite(thread, ref, plan)


async def _forget_results(thread: Thread, ref: TurnRef, check: Check) -> None:
    """Remove the results of the turn's approved tools from the ledger. Their rows stay, so that none runs again."""
    note = Effect(position=ref.position, holder="", result=_DELETED_RESULT)
    async for rows in thread.store.scan(thread.partition, EFFECTS, page=25):
        for row in rows:
            effect = thread.store.codec.decode(thread.partition, row.key, await thread.whole_value(row), Effect)
            if effect.position == ref.position:
                await thread.write([Put(row.key, thread.encode(row.key, note))], check)
                await thread.remove(chunks_prefix(row.key), check)


async def _state_is_unused(thread: Thread, row: TurnRow) -> bool:
    """Whether the turn has state that no later one needs."""
    if row.patch is None or thread.live(thread.head).open:
        return False
    later = await _turns_after(thread, row)
    return not any(row.position in (other.state_at, other.patch.base if other.patch else 0) for other in later)


async def _turns_after(thread: Thread, row: TurnRow) -> list[TurnRow]:
    """The outlines of all the turns after this one, in any branch."""
    last = thread.live(thread.head).last
    later = (await thread.outline(each, _TURNS_A_READ, last) for each in range(row.position + 1, last + 1))
    return [outline_of(other) async for other in later if other]


async def _rewrite(thread: Thread, ref: TurnRef, make: Callable[[TurnRow], Awaitable[_Plan]]) -> None:
    """Replace an ended turn's row and raise the revision. The head lists what is left to remove, until that is done."""
    check = thread.same_generation()
    for _ in range(_TRIES):
        await sweep(thread)
        revision, row = check(thread.head).revision, await thread.turn(ref.position)
        if row is None or row.nonce != ref.nonce or row.blank:
            raise no_such_turn()
        try:
            await _apply(thread, await make(row), content_bytes(row), revision, check)
        except _Stale:
            continue
        return await sweep(thread)
    raise thread_changed()


async def _apply(thread: Thread, plan: _Plan, old_size: int, revision: int, check: Check) -> None:
    def unchanged(head: Head | None) -> Head:
        head = check(head)
        if head.revision != revision or head.litter or plan.last not in (None, head.last):
            raise _Stale("The turn changed meanwhile.")
        return head

    key, has_texts = turn_key(plan.row.position), texts_prefix(plan.row.position) not in plan.unneeded
    texts = await read_texts(thread, plan.row.position) if has_texts and weight(plan.row) > LARGE else None
    staged = await thread.stage(key, plan.row, unchanged, texts)
    pointer = chunks_of(key, staged[0].value) if isinstance(staged[0], Put) else None
    prefixes = (*plan.unneeded, *map(chunks_prefix, (key, *plan.unneeded)))
    litter = Leftovers(prefixes=prefixes, keep=pointer[0] if pointer else None)

    async def decide(head: Head | None) -> Change:
        head = unchanged(head)
        title = "" if plan.forget and not plan.row.parent else head.title
        writes = [*staged, *(await plan.writes() if plan.writes else ())]
        referred = tuple(each for each in head.referred if each.id not in plan.withdrawn)
        size = max(head.size - old_size + content_bytes(plan.row), 0)
        head = replace(head, revision=revision + 1, title=title, litter=litter, referred=referred, size=size)
        return Change(replace(head, paused=plan.row.waits) if plan.row.position == head.tip else head, writes)

    await thread.change(decide)
