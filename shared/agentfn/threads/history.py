"""A turn's past: the chain of its ancestors, and the messages that they add up to."""

import math
import re
from collections.abc import AsyncGenerator, Collection, Sequence
from dataclasses import dataclass, field, replace

from agent_framework import Message

from agentfn.memory_share import make_room
from agentfn.messages import decode_messages
from agentfn.threads.records import Asked, TurnRow
from agentfn.threads.sizes import LARGE, first_to_ask, has_emoji, weight
from agentfn.threads.thread import ALL_TURNS, Room, Thread
from agentfn.transcript import NO_RESULT, RESULT_DELETED, settle

Slot = tuple[int, int]
"""A stored message's place: the position of its turn, and its index among the turn's input and reply."""

INPUT_COPIES = 2
"""A turn's new messages count this many times, since the request holds them too."""
_PART_BYTES = 500
"""What each part of a message counts for beside its content, since the framework makes several objects of it."""
_TWO_BYTES, _FOUR_BYTES = re.compile(r"[^\x00-\xff]"), re.compile(r"[\U00010000-\U0010ffff]")
_LARGEST_TO_JOIN = 256 * 1024
_READ_AHEAD = 4
"""Failed turns and branches lie between ancestors, so a read asks for a few more rows than it needs."""


def rows_to_read(history_turns: int | None) -> int:
    return ALL_TURNS if history_turns is None else history_turns + _READ_AHEAD


def input_weight(new: Sequence[Message]) -> int:
    """What a turn's new messages count for beside its history."""
    contents = (content for message in new for content in message.contents)
    return sum(INPUT_COPIES * len(each.text or each.uri or "") for each in contents) + overhead(new)


def any_emoji(messages: Sequence[Message]) -> bool:
    texts = (content.text for message in messages for content in message.contents if content.text)
    return any(not text.isascii() and _FOUR_BYTES.search(text) for text in texts)


def overhead(messages: Sequence[Message]) -> int:
    """What messages count for beyond their length.

    Python keeps two or four bytes for every character of a text if any needs them, as an emoji does. About half of a
    turn's copies are such text, and the rest are UTF-8.
    """
    total = 0
    for message in messages:
        for content in message.contents:
            total += _PART_BYTES
            if isinstance(text := content.text or content.result, str) and not text.isascii():
                width = 4 if _FOUR_BYTES.search(text) else 2 if _TWO_BYTES.search(text) else 1
                total += (width - 1) * len(text) // 2
    return total


def read_ahead(taken: int) -> int:
    """How many rows to read at once when iterating over turns. It grows with the number already read."""
    return min(8 + taken, 128)


@dataclass(frozen=True, slots=True)
class Past:
    """The history and the state that a turn starts with."""

    turns: Sequence[TurnRow] = ()
    """The ancestors that the model sees, oldest first."""
    parent: TurnRow | None = None
    state: bytes = field(default=b"", repr=False)
    revision: int = 0
    left_out: int = 0
    """How many older turns there was no room to load."""
    first: TurnRow | None = None
    """The oldest of those, unless it is large. It may open the thread with instructions."""

    @property
    def asked(self) -> Sequence[Asked]:
        return self.parent.asked if self.parent else ()

    @property
    def unanswered(self) -> list[Message]:
        """The messages that were added to the thread last, if no target has run since and they call for a reply."""
        row = self.parent
        added = decode_messages(row.input) if row and row.reply == row.output == b"[]" and not row.asked else []
        added = [message for message in added if message.contents]
        return added if added and added[-1].role in ("user", "tool") else []

    def slots(self) -> list[tuple[Slot, Message]]:
        """The history, as compaction left it."""
        # After a delete, compaction starts over: a summary may hold what was deleted.
        edits = {
            (edit.position, edit.index): edit.messages
            for row in self.turns
            if row.edits_revision == self.revision
            for edit in row.edits
        }
        slots: list[tuple[Slot, Message]] = []
        for row in self.turns:
            for index, message in enumerate(decode_messages(row.input) + decode_messages(row.reply)):
                slot = (row.position, index)
                edited = edits.get(slot)
                slots += [(slot, message)] if edited is None else [(slot, new) for new in decode_messages(edited)]
        return [(slot, message) for slot, message in slots if message.contents]

    def settled(self, messages: list[Message], open_calls: Collection[str]) -> list[Message]:
        """Its messages, with a result after each call. Once a turn has been edited, one that lacks it may have run."""
        return settle(messages, open_calls, RESULT_DELETED if self.revision else NO_RESULT)

    def messages(self) -> list[Message]:
        if any(row.edits or len(row.input) + len(row.reply) > _LARGEST_TO_JOIN for row in self.turns):
            return [message for _, message in self.slots()]
        # One decode of all the lists together costs far less than two for each turn.
        lists = [part[1:-1] for row in self.turns for part in (row.input, row.reply) if len(part) > 2]
        return [message for message in decode_messages(b"[" + b",".join(lists) + b"]") if message.contents]


async def _room_to_show(size: int) -> None:
    await make_room(size, copies=4)  # As rows, as turns, in a protocol's form, and encoded.


async def ancestors(
    thread: Thread,
    position: int,
    count: int | None = None,
    room: float = math.inf,
    reserve: Room = _room_to_show,
    room_with_emoji: float = math.inf,
) -> list[TurnRow]:
    """The turn at `position` and those before it, oldest first: all, or the last `count`, as far as they fit `room`.

    The turns that first asked for its pauses are always among them, since an answer is nothing without its call.
    `reserve` is told their weight before the large ones are read.
    """
    cache, chain, reach, total = thread.cache, list[TurnRow](), position, 0
    while position and (count is None or len(chain) < count or position >= reach):
        ahead = ALL_TURNS if count is None else rows_to_read(max(count - len(chain), 1))
        if (row := cache.turns.get(position) or await thread.outline(position, ahead)) is None:
            raise await thread.why_missing(cache)
        if room_with_emoji < room and has_emoji(row):
            room = room_with_emoji
        if total + (size := weight(row) + row.overhead) > room and position < reach:
            break
        if not chain:
            reach = first_to_ask(row)
        chain.append(row)
        position, total = row.parent, total + size
    await reserve(total)
    return await thread.whole(chain[::-1])


async def lineage(thread: Thread, position: int) -> AsyncGenerator[TurnRow, None]:
    """The turn at `position` and those before it, newest first. A large one may come as its outline."""
    cache, taken = thread.cache, 0
    while position:
        if (row := await thread.outline(position, read_ahead(taken))) is None:
            raise await thread.why_missing(cache)
        yield row
        position, taken = row.parent, taken + 1


async def with_left_out(thread: Thread, past: Past) -> Past:
    """The past, with the number of older turns that were not loaded, and the first of those."""
    count, first = 0, None
    async for row in lineage(thread, past.turns[0].parent):
        count, first = count + (not row.blank), row
    return replace(past, left_out=count, first=first if first and weight(first) <= LARGE else None)
