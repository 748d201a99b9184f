"""The write that ends a turn: it takes the turn off the head, and stores its row. Every ending is `end_turn`."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from agentfn import causes
from agentfn.errors import AgentfnError, Unavailable
from agentfn.tables import Delete, Put, Write
from agentfn.threads.records import Failure, Head, Job, Open, Referred, TurnRow, job_key, progress_key, turn_key
from agentfn.threads.sizes import LARGEST_EXTRA, content_bytes
from agentfn.threads.thread import Change, Thread

_TITLE_LENGTH = 60


class Lost(Unavailable):
    """The turn is gone from the head, or another attempt holds it. Its holder may write nothing more."""

    def __init__(self) -> None:
        super().__init__("The turn lost its instance before it ended. Send it again.", code="turn_lost")


def end_turn(head: Head, entry: Open, row: TurnRow, writes: Sequence[Write], title: str = "") -> Change:
    """The change that ends a turn. `writes` must store its row, and whatever goes with that.

    A turn that completed or paused becomes the thread's tip, unless it is a branch.
    """
    change = without_entry(head, entry)
    head = change.head
    if row.in_history and not row.blank:
        straight = head.straight and entry.branch_from is None and row.parent == head.tip
        size = head.size + content_bytes(row)
        head = replace(head, updated=row.ended, turns=head.turns + 1, size=size, straight=straight)
        if row.referrals or row.told:
            kept = (each for each in head.referred if each.id not in row.told)
            head = replace(head, referred=(*kept, *(Referred(each.id) for each in row.referrals)))
        if head.turns == 1:
            head = replace(head, title=" ".join(title[: _TITLE_LENGTH * 4].split())[:_TITLE_LENGTH])
        if entry.branch_from is None:
            head = replace(head, tip=row.position, tip_nonce=row.nonce, paused=row.waits)
    return Change(head, [*writes, *change.writes])


def without_entry(head: Head, entry: Open) -> Change:
    """Take a turn off the head, with the rows that it needed only while it was open."""
    entry, scratch = head.entry(entry.position) or entry, list[Write]()
    if entry.background:
        scratch.append(Delete(job_key(entry.position)))
        # To delete a missing row costs Azure two more calls. Format 1 did not note whether this one exists.
        if entry.has_progress or not entry.marked:
            scratch.append(Delete(progress_key(entry.position)))
    return Change(replace(head, open=tuple(old for old in head.open if old.position != entry.position)), scratch)


def empty_row(generation: str, entry: Open, now: float, error: AgentfnError | None, **fields: Any) -> TurnRow:
    """The row of a turn that adds nothing to history: it failed with this error or, with none, was cancelled."""
    if len(fields.get("extra", b"")) > LARGEST_EXTRA:
        del fields["extra"]
    row = TurnRow(
        generation=generation,
        position=entry.position,
        nonce=entry.nonce,
        status="failed" if error else "cancelled",
        created=entry.created,
        ended=now,
        usage=entry.usage,
        failure=_failure_of(error) if error else None,
        label=entry.label,
        background=entry.background,
        events=entry.events,
        blank=entry.hidden,
        unstored=entry.hidden,
    )
    return replace(row, **fields)


def put_row(thread: Thread, row: TurnRow) -> Put:
    """The write of a row that `empty_row` made."""
    return Put(turn_key(row.position), thread.encode(turn_key(row.position), row))


def end_without_holder(thread: Thread, head: Head, entry: Open, error: AgentfnError | None, **fields: Any) -> Change:
    """End a turn that this instance is not running: it was cancelled, expired, lost too often or merged."""
    row = empty_row(head.generation, entry, thread.store.clock.now(), error, **fields)
    change = end_turn(head, entry, row, [put_row(thread, row)])
    return Change(change.head, change.writes, [row])


async def extra_of(thread: Thread, entry: Open) -> bytes:
    """The `extra` of an open turn, which only a background one has stored."""
    job = await thread.get_outline(job_key(entry.position), Job) if entry.background else None
    return job.extra if job else b"{}"


def without_expired(thread: Thread, head: Head) -> Change:
    """Fail the foreground turns whose leases have ended. Only a worker takes over a background turn."""
    now, change = thread.store.clock.now(), Change(head)
    for entry in head.open:
        if not entry.background and entry.expires <= now:
            change = change.then(end_without_holder(thread, change.head, entry, Lost(), abandoned=True))
    return change


async def end_expired(thread: Thread) -> None:
    """Apply `without_expired`, if the head last seen needs it."""

    async def decide(head: Head | None) -> Change | None:
        change = without_expired(thread, head) if head else None
        return change if change and change.ended else None

    if await decide(thread.head):
        await thread.change(decide)


def _failure_of(error: AgentfnError) -> Failure:
    return Failure(
        status=error.status,
        code=error.code,
        message=causes.without_cause(error.message),
        param=error.param,
        retry_after=error.retry_after,
        tools_ran=error.tools_ran,
    )
