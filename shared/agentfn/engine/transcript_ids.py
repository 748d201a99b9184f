"""Recognising a message that a client sends again: by its id if it has one, and else by a hash of it, its mark."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, takewhile

import msgspec
from agent_framework import Message

from agentfn.identity import digest
from agentfn.messages import decode_input
from agentfn.threads.records import TurnRow
from agentfn.turn import Part, Text

_NONCE_LENGTH = 12
_FOLLOWS = "@"
_parts = msgspec.json.Decoder(list[Part]).decode


def to_keep(messages: Sequence[Message], follows: int) -> tuple[str, ...]:
    """A turn's `resent`: the position of the last turn that its transcript held, and the hashes of each new message."""
    marks = [(mark_of(message), message.message_id) for message in messages]
    return (f"{_FOLLOWS}{follows}", *(f"{mark}.{_hash(name)}" if name else mark for mark, name in marks if mark))


def mark_of(message: Message) -> str:
    """A hash of the message's words, after its role's initial."""
    if message.role == "assistant":  # Clients regroup calls, so only its text counts.
        return f"a{_hash(text)}" if (text := _text(message)) else ""
    parts = [each.text or each.uri or each.file_id or f"{each.call_id}:{each.result}" for each in message.contents]
    return message.role[:1] + digest(*parts)[:16]


class _Abridged(TurnRow, frozen=True, kw_only=True):
    input_marks: list[tuple[str | None, str]]


def abridged(row: TurnRow) -> TurnRow:
    """All that matching needs of a turn: the marks of its input and the words of its reply, but no file or result."""
    return _Abridged(
        generation=row.generation,
        position=row.position,
        nonce=row.nonce,
        status=row.status,
        created=row.created,
        ended=row.ended,
        parent=row.parent,
        input_marks=_input_marks(row),
        output=msgspec.json.encode([part for part in _parts(row.output) if isinstance(part, Text)]),
        answers=row.answers,
        asked=row.asked,
        resent=row.resent,
    )


def _input_marks(row: TurnRow) -> list[tuple[str | None, str]]:
    """The id and the mark of each message of the turn's input."""
    if isinstance(row, _Abridged):
        return row.input_marks
    return [(message.message_id, mark_of(message)) for message in decode_input(row.input)]


@dataclass
class Stored:
    """A turn, as a transcript can refer to it."""

    row: TurnRow
    marks: list[str]
    """The marks of the messages that this turn took from a transcript."""
    marks_by_id: dict[str, str]
    follows: int
    """The position of the last turn that its client held when it sent this one, or 0."""

    @property
    def from_transcript(self) -> bool:
        return self.row.resent is not None

    @property
    def no_ids(self) -> bool:
        """Whether the turn came in a transcript whose messages had no ids, so that only their marks identify them."""
        return self.from_transcript and not self.marks_by_id

    @cached_property
    def _input(self) -> list[tuple[str | None, str]]:
        return _input_marks(self.row)

    @cached_property
    def said(self) -> list[str]:
        """The marks of the turn's user messages, whether or not they came in a transcript."""
        if self.from_transcript:
            return [mark for mark in self.marks if mark[0] == "u"]
        return [mark for _, mark in self._input if mark.startswith("u")]

    def said_after(self, message: Message) -> list[str]:
        """The marks of the user messages that it took after the one with this id."""
        name = _hash(message.message_id or "")
        rest = list(dropwhile(lambda pair: pair[0] != name, self.marks_by_id.items()))[1:]
        return [mark for _, mark in rest if mark[0] == "u"]

    def has_reply(self, message: Message) -> bool:
        """Whether an assistant message has the words of one in this turn's input or output."""
        if mark_of(message) in self.marks:
            return True
        texts = [part.text for part in _parts(self.row.output) if isinstance(part, Text) and not part.progress]
        return bool(text := _text(message)) and text in (*texts, "".join(texts))

    def was_changed(self, message: Message) -> bool:
        """Whether a message that has one of this turn's ids now says something else."""
        name = message.message_id or ""
        stem, _, suffix = name.rpartition("_")
        first = None if stem.endswith(self.row.nonce) else self.marks_by_id.get(_hash(name))
        if first is None and message.role != "user":
            return message.role == "assistant" and self._rewrites(_text(message), suffix)
        if (mark := mark_of(message)) == first:
            return False
        # A client that reloaded the thread has the message as it was stored, which middleware may have changed.
        stored = self._input_by_name.get(name if first else suffix)
        return mark != stored if stored is not None else first is not None

    @cached_property
    def _input_by_name(self) -> dict[str | None, str]:
        """Each message's mark under its own id, and under the suffix of its `item_id`."""
        return {name: mark for index, (own_id, mark) in enumerate(self._input) for name in (own_id, f"i{index}")}

    def _rewrites(self, text: str, number: str) -> bool:
        parts = iter(_parts(self.row.output))
        for part in parts:
            if isinstance(part, Text) and str(part.part) == number:
                if part.text == text:
                    return False
                # A client that lost its stream holds just the start of a reply, and some join a reply's parts.
                rest = part.text + "".join(each.text for each in parts if isinstance(each, Text))
                return not "".join(rest.split()).startswith("".join(text.split()))
        return False


def stored_turns(chain: Sequence[TurnRow]) -> list[Stored]:
    turns, previous = [], 0
    for row in chain:
        entries, follows = row.resent or (), previous  # In format 1, every transcript held all the turns before it.
        if entries and entries[0].startswith(_FOLLOWS):
            entries, follows = entries[1:], int(entries[0][1:])
        marks, marks_by_id = [], {}
        for entry in entries:
            mark, _, name = entry.partition(".")
            marks.append(mark)
            if name:
                marks_by_id[name] = mark
        turns.append(Stored(row, marks, marks_by_id, follows))
        previous = row.position if entries else previous
    return turns


def owners_by_id(turns: Sequence[Stored], transcript: Sequence[Message]) -> dict[int, int]:
    """For the index of each message with a known id, the number of its turn. An id that comes twice names nothing."""
    by_nonce = {turn.row.nonce: number for number, turn in enumerate(turns)}
    by_hash = {name: number for number, turn in enumerate(turns) for name in turn.marks_by_id}
    uses, owners = Counter(message.message_id for message in transcript), {}
    # A page's own replies, such as its greeting, have the same ids every time. Alone they show no turn that it holds.
    held = set[int]()
    greeting = len(list(takewhile(lambda message: message.role == "assistant", transcript)))
    for index, message in enumerate(transcript):
        if name := message.message_id:
            # An `item_id` ends in its turn's nonce and a suffix. Parsing each id would double the cost of this loop.
            number = by_nonce.get(name.rpartition("_")[0][-_NONCE_LENGTH:])
            is_pages_reply = number is None and message.role == "assistant"
            if number is None and uses[name] == 1 and index >= greeting:
                number = by_hash.get(_hash(name))
            if number is not None:
                owners[index] = number
                if not is_pages_reply:
                    held.add(number)
    return {index: number for index, number in owners.items() if number in held}


def _hash(text: str) -> str:
    return digest(text)[:16]


def _text(message: Message) -> str:
    return "".join([content.text for content in message.contents if content.text])
