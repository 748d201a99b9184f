"""For clients that send their whole transcript each time: which turns it still holds, and what in it is new.

Only an edit takes a turn out of history, and only ids can show an edit, since people say the same thing twice. Words
serve to skip what is already stored. The exception is a turn that was stored with no ids, if its words fit no other.
"""

import contextlib
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from agent_framework import Message

from agentfn.engine.transcript_ids import Stored, mark_of, owners_by_id, stored_turns, to_keep
from agentfn.ids import locate_item
from agentfn.messages import as_json
from agentfn.targets.answers import read_approval
from agentfn.threads.ledger import already_answered
from agentfn.threads.records import TurnRow


@dataclass(frozen=True, slots=True)
class Match:
    """What is left of a request once the messages and answers that its thread already has are taken out."""

    standing: int
    """How many turns, from the start of the history, the client has not edited or regenerated."""
    new: list[Message]
    answers: Mapping[str, Any]
    follows: int
    """The position of the last of them that the transcript is known to hold, or 0."""
    repeats: TurnRow | None = None
    """If the request only repeats answers, the turn that first got them. It is returned, and nothing runs."""

    @property
    def hashes(self) -> tuple[str, ...]:
        """The hashes to store with the new turn, so that its messages are recognised in later transcripts."""
        return to_keep(self.new, self.follows)


def read(chain: Sequence[TurnRow], transcript: Sequence[Message], answers: Mapping[str, Any]) -> Match:
    """Match a transcript with the history. An edited or regenerated turn is left out, with all that came after it.

    Sending an answer again is not an edit.
    """
    match = _match(chain, transcript, answers)
    if answers:
        return _without_repeats(chain, match)
    number = None if transcript[-1].role == "user" else _reply_removed(chain, transcript)
    if number and (not match.new or number == match.standing):  # The ledger gives an approved tool's result again.
        sent = {content.call_id for message in match.new for content in message.contents}
        given = {pause: answer for pause, answer in _answers_of(chain[number]).items() if pause not in sent}
        return _match(chain[:number], transcript, given)
    return match


def _without_repeats(chain: Sequence[TurnRow], match: Match) -> Match:
    fresh, last = dict(match.answers), 0
    for number, row in enumerate(chain):
        for pause, first in _answers_of(row).items():
            if pause in fresh:
                if not _same_answer(chain[number - 1], pause, fresh.pop(pause), first):
                    raise already_answered()
                last = number
    goes_on = fresh or (match.new and last < match.standing)
    return replace(match, answers=fresh, repeats=None if goes_on else chain[last])


def _same_answer(asker: TurnRow, pause_id: str, answer: Any, first: Any) -> bool:
    for asked in asker.asked:
        if asked.pause.id == pause_id and asked.pause.kind == "approval":
            return read_approval(asked.pause, answer).approved is first
    with contextlib.suppress(ValueError, RecursionError):  # A workflow reads text as JSON where that fits.
        if isinstance(answer, str) and msgspec.json.decode(answer) == first:
            return True
    return bool(as_json(answer) == first)


def _reply_removed(chain: Sequence[TurnRow], transcript: Sequence[Message]) -> int | None:
    """The number of the client's turn that answered a pause, if the transcript stops before that turn's reply."""
    since = itertools.takewhile(lambda message: message.role != "user", reversed(transcript))
    tail = transcript[-1:] if transcript[-1].role == "assistant" else since
    calls = {content.call_id for message in tail for content in message.contents if content.call_id}
    for number in range(len(chain) - 1, 0, -1) if calls else ():
        if chain[number].resent is not None and not calls.isdisjoint(_answers_of(chain[number])):
            return number
    return None


def _match(chain: Sequence[TurnRow], transcript: Sequence[Message], answers: Mapping[str, Any]) -> Match:
    comparison = _Comparison(stored_turns(chain), transcript, answers)
    pending = {asked.pause.id for row in chain[-1:] for asked in row.asked}
    # Whoever answers the thread's last turn has seen it, and so has not edited it away.
    standing = len(chain) if pending & answers.keys() else comparison.first_edited()
    taken = comparison.end_of_stored(standing)
    pending = {asked.pause.id for asked in chain[standing - 1].asked}.difference(answers) if standing else set()
    while 0 < taken < len(transcript) and _from_server(transcript[taken], pending):
        if transcript[taken].role == "assistant" and comparison.is_rewritten(taken):
            break
        taken += 1
    held = max((number for number in comparison.owners.values() if number < standing), default=None)
    follows = 0 if held is None else chain[held].position
    return Match(standing, _without_last_words(transcript[taken:]), answers, follows)


class _Comparison:
    """A transcript beside the turns of its thread. Turns are numbered from 0, and messages have indexes."""

    def __init__(self, turns: list[Stored], transcript: Sequence[Message], answers: Collection[str]) -> None:
        self._turns, self._transcript, self._answering = turns, transcript, bool(answers)
        replies = (index for index in reversed(range(len(transcript))) if transcript[index].role == "assistant")
        self._past = len(transcript) if answers else next(replies, -1) + 1
        """The messages before this index have been answered, so they may be stored under other ids."""
        self._last_user = max((index for index, each in enumerate(transcript) if each.role == "user"), default=-1)
        self.owners = {
            index: number
            for index, number in owners_by_id(turns, transcript).items()
            # A turn that did not come in a transcript cannot be asked again. Its message is simply said once more.
            if index < self._past or turns[number].from_transcript or transcript[index].role != "user"
        }
        self._by_id = set(self.owners)
        self.owners |= self._owners_with_no_ids()
        self._indexes: dict[int, list[int]] = {}
        for index, number in sorted(self.owners.items()):
            self._indexes.setdefault(number, []).append(index)

    def first_edited(self) -> int:
        """The number of the first turn that the client changed, left out or asks for again, or else of the next."""
        if self._last_user < 0:
            return len(self._turns)  # The request has only answers, so it edits nothing.
        ends = {self._turns[number].row.position: indexes[-1] for number, indexes in self._indexes.items()}
        unknown = {
            mark_of(message): index
            for index, message in enumerate(self._transcript[: self._past])
            if index not in self.owners and message.role != "assistant"
        }
        seen_by_client, previous = self._seen_by_client(), -1
        for number, turn in enumerate(self._turns):
            if number in self._indexes:
                if turn.from_transcript and (self._changed(number, previous) or self._asks_again(number)):
                    return number
                previous = number
            elif turn.marks and turn.follows in ends and seen_by_client[number]:
                first = next((mark for mark in turn.marks if mark[0] != "a"), "")
                if unknown.get(first, -1) < ends[turn.follows]:  # Nor is it there under another id.
                    return number
        return len(self._turns)

    def end_of_stored(self, standing: int) -> int:
        """The index after the last message that these first turns have."""
        start, after = self._last_known(standing)
        unknown = self._unknown_from(start)
        found = _in_order(unknown, self._said(after, standing)) if unknown else {}
        if not (found or start) and self._transcript and (first := self._transcript[0]).role == "assistant":
            return 1 if any(turn.has_reply(first) for turn in reversed(self._turns[:standing])) else 0
        return max(found, default=start - 1) + 1

    def is_rewritten(self, index: int) -> bool:
        return index in self._by_id and self._turns[self.owners[index]].was_changed(self._transcript[index])

    def _seen_by_client(self) -> list[bool]:
        """For each turn, false if this client has since sent a transcript that did not have it either."""
        seen, oldest = [], float("inf")
        for number, turn in reversed(list(enumerate(self._turns))):
            seen.append(turn.row.position <= oldest)
            if number in self._indexes and turn.from_transcript:
                oldest = min(oldest, turn.follows)
        return seen[::-1]

    def _changed(self, number: int, previous: int) -> bool:
        """Whether a message of this turn has other words, is gone, or has another in front of it."""
        turn, indexes, transcript = self._turns[number], self._indexes[number], self._transcript
        for index in indexes:
            if index in self._by_id and turn.was_changed(transcript[index]):
                return True
        if len(turn.marks) > 1 and len(turn.said) > 1 and (later := turn.said_after(transcript[indexes[0]])):
            kept = self._user_marks(range(indexes[0] + 1, max(self._past, indexes[-1] + 1)), owner=number)
            if len(_in_order(enumerate(later), kept)) < len(later):
                return True
        if turn.follows != (self._turns[previous].row.position if previous >= 0 else 0):
            return False
        start = self._indexes[previous][-1] + 1 if previous >= 0 else 0
        if indexes[0] == start and indexes[-1] == start + len(indexes) - 1:  # No message is in front of its own.
            return False
        unknown = list(self._user_marks(range(start, indexes[-1]), owner=None))
        if not (unknown and turn.said):
            return False
        return len(_in_order(unknown, self._said(previous + 1, number + 1))) < len(unknown)

    def _user_marks(self, indexes: range, owner: int | None) -> Iterator[tuple[int, str]]:
        """The index and mark of each user message here that belongs to this turn, or to none."""
        for index in indexes:
            if self._transcript[index].role == "user" and self.owners.get(index, owner) == owner:
                yield index, mark_of(self._transcript[index])

    def _asks_again(self, number: int) -> bool:
        """Whether the transcript stops before the turn's reply: at its input, or at the result of its own tool."""
        turn, end, last = self._turns[number], self._indexes[number][-1] + 1, self._transcript[-1]
        if self._last_user >= end or self._answering or last.role == "assistant":
            return False
        if end == len(self._transcript) and (last.role == "user" or mark_of(last) in turn.marks):
            return True
        return last.role == "tool" and not turn.row.asked and number == max(self._indexes)

    def _owners_with_no_ids(self) -> dict[int, int]:
        """The messages that can only be those of turns that were stored with no ids."""
        start, after = self._last_known(len(self._turns))
        if not (unknown := self._unknown_from(start)):
            return {}
        said = self._said(after, len(self._turns))
        earliest = _in_order(unknown, said)
        latest = _in_order(unknown[: len(earliest)][::-1], said[::-1])
        sure = Counter(number for index, number in earliest.items() if latest[index] == number)
        whole = {number for number, count in sure.items() if count == len(self._turns[number].said)}
        return {index: number for index, number in earliest.items() if number in whole and self._turns[number].no_ids}

    def _last_known(self, standing: int) -> tuple[int, int]:
        """The index after the last message that is known to be in these turns, and the turn that can come next."""
        known = {index: number for index, number in self.owners.items() if number < standing}
        return max(known, default=-1) + 1, max(known.values(), default=-1) + 1

    def _unknown_from(self, start: int) -> list[tuple[int, str]]:
        """The index and mark of the answered user messages from here on, as far as no id says where they belong."""
        found: list[tuple[int, str]] = []
        for index in range(start, self._past):
            message = self._transcript[index]
            if message.role == "user":
                if index in self.owners:
                    break
                found.append((index, mark_of(message)))
            elif found and locate_item(message.message_id or ""):
                # A reply from a failed or edited turn. The message before it is that turn's, unless it took none.
                return found if index in self.owners and not self._turns[self.owners[index]].said else found[:-1]
        return found

    def _said(self, start: int, end: int) -> list[tuple[int, str]]:
        """The number and mark of each user message of these turns."""
        return [(number, mark) for number in range(start, end) for mark in self._turns[number].said]


def _in_order(messages: Iterable[tuple[int, str]], said: Iterable[tuple[int, str]]) -> dict[int, int]:
    """Map each message's index to the next turn, in order, that has its mark. Stops at the first with no match."""
    rest, found = iter(said), {}
    for index, mark in messages:
        if (number := next((number for number, each in rest if each == mark), None)) is None:
            break
        found[index] = number
    return found


def _answers_of(row: TurnRow) -> dict[str, Any]:
    return msgspec.json.decode(row.answers, type=dict[str, Any])


def _from_server(message: Message, pending: Collection[str]) -> bool:
    if message.role == "tool":
        return not any(content.call_id in pending for content in message.contents)
    return message.role == "assistant"


def _without_last_words(messages: Sequence[Message]) -> list[Message]:
    """Drop the assistant messages at the end of a transcript. They are left over from a turn that failed."""
    kept = list(messages)
    while kept and kept[-1].role == "assistant":
        kept.pop()
    return kept
