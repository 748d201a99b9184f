"""A thread as a person looks back on it: its history, with the turns between that failed, and those that are open."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from agentfn import limits
from agentfn.errors import Invalid
from agentfn.threads import views
from agentfn.threads.history import read_ahead
from agentfn.threads.ledger import final_answers
from agentfn.threads.paging import whole_for_client
from agentfn.threads.reading import read_turn
from agentfn.threads.records import Head, TurnRow
from agentfn.threads.sizes import weight
from agentfn.threads.thread import Thread
from agentfn.threads.unfinished import with_record
from agentfn.turn import ThreadInfo, Turn


class FinalAnswer(Struct, frozen=True):
    """The first answer to a pause. It stands even if the turn that gave it failed."""

    approved: bool
    by_message: bool
    """It followed from a message, which did not name the pause."""
    by: str | None
    """Who gave it, on a thread that several people share. People may choose their names, so only show it."""


@dataclass(frozen=True, slots=True)
class TimelineEntry:
    turn: Turn
    in_history: bool
    answers: Mapping[str, FinalAnswer]
    """For those of this turn's pauses that have one, by the pause's id."""


@dataclass(frozen=True, slots=True)
class Timeline:
    thread: ThreadInfo
    version: str
    """It changes whenever the thread does."""
    entries: Sequence[TimelineEntry] = ()
    """Newest first."""
    next: str | None = None
    """Pass this as `after` for the turns before these."""


def version_of(head: Head) -> str:
    return f"{head.generation}.{head.serial}"


async def read_page(thread: Thread, head: Head, after: str | None, most: int) -> tuple[list[TimelineEntry], str | None]:
    """Up to `most` turns, or fewer if they are large, and the cursor of the next page."""
    position, ancestor = _read_cursor(after, head) if after else (head.last, head.tip)
    entries, size = list[TimelineEntry](), 0
    while position and len(entries) < most and size < limits.PAGE_BYTES:
        if entry := head.entry(position):
            if not entry.hidden and entry.branch_from is None:
                entries.append(TimelineEntry(await read_turn(thread, entry), False, {}))
        elif row := await thread.outline(position, read_ahead(len(entries))):
            on_branch = row.in_history and position != ancestor
            if position == ancestor:
                ancestor = row.parent
            if not (on_branch or row.blank or row.merged):
                entries.append(await _ended(thread, head, row))
                size += weight(row) + (0 if row.in_history else _size_so_far(entries[-1].turn))
        position -= 1
    return entries, f"{position}.{ancestor}" if position else None


async def _ended(thread: Thread, head: Head, row: TurnRow) -> TimelineEntry:
    turn = views.ended_turn(thread.id, head.target or "", await whole_for_client(thread, row))
    if not row.in_history:
        return TimelineEntry(await with_record(thread, row.position, turn), False, {})
    found = await final_answers(thread, [pause.id for pause in turn.pauses])
    answers = {id: FinalAnswer(each.approved, each.provisional, each.by) for id, each in found.items()}
    return TimelineEntry(turn, True, answers)


def _size_so_far(turn: Turn) -> int:
    """What a turn that did not finish keeps beside its row."""
    return len(turn.encoded_input) + len(msgspec.json.encode(turn.output))


def _read_cursor(cursor: str, head: Head) -> tuple[int, int]:
    """The position to read next, and that of the next turn in history."""
    if not (found := re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,9})", cursor)):
        raise Invalid("`after` must be the `next` of an earlier page.", code="invalid_value", param="after")
    return min(int(found[1]), head.last), int(found[2])
