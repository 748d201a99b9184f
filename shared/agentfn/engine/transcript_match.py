"""For clients that send their whole transcript each time: which turns it still matches, and what in it is new.

A turn keeps a hash of each message that it took from a transcript. The turn's own output comes back in the client's
form and is passed over, unless a message has the `item_id` of a text part and another text.
"""

import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from agent_framework import Message

from agentfn.identity import digest
from agentfn.messages import as_json, decode_messages
from agentfn.targets.answers import read_approval
from agentfn.threads.ledger import already_answered
from agentfn.threads.records import TurnRow
from agentfn.turn import Part, Text

_NONCE_LENGTH = 12
_parts = msgspec.json.Decoder(list[Part]).decode


@dataclass(frozen=True, slots=True)
class Match:
    """What a request comes to, once all that its thread already has is taken out."""

    standing: int
    """How many turns of the chain stand."""
    new: list[Message]
    answers: Mapping[str, Any]
    repeats: TurnRow | None = None
    """The turn that took its answers before. That is its result, and nothing is to run."""


def marks_of(messages: Sequence[Message]) -> tuple[str, ...]:
    """What a turn keeps, to know these messages again."""
    return tuple(filter(None, map(_mark, messages)))


def read(chain: Sequence[TurnRow], transcript: Sequence[Message], answers: Mapping[str, Any]) -> Match:
    """An edited or regenerated turn falls, with all after it. Answers that are sent again make none fall."""
    standing, new = _match(chain, transcript, answers)
    if answers:
        return _without_repeats(chain, Match(standing, new, answers))
    number = None if transcript[-1].role == "user" else _reply_removed(chain, transcript)
    if number and (not new or number == standing):  # The ledger gives an approved tool's first result again.
        sent = {content.call_id for message in new for content in message.contents}
        given = {pause: answer for pause, answer in _answers_of(chain[number]).items() if pause not in sent}
        return Match(*_match(chain[:number], transcript, given), given)
    return Match(standing, new, answers)


def _without_repeats(chain: Sequence[TurnRow], match: Match) -> Match:
    fresh, last = dict(match.answers), 0
    for number, row in enumerate(chain):
        for pause, first in _answers_of(row).items():
            if pause in fresh:
                if not _same_answer(chain[number - 1], pause, fresh.pop(pause), first):
                    raise already_answered()
                last = number
    goes_on = fresh or (match.new and last < match.standing)
    return Match(match.standing, match.new, fresh, None if goes_on else chain[last])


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


def _match(
    chain: Sequence[TurnRow], transcript: Sequence[Message], answers: Collection[str]
) -> tuple[int, list[Message]]:
    """How many turns of the chain stand, and the messages that follow them.

    A turn that came by another protocol stands even if the client never saw it, unless one before it falls.
    """
    if not any(message.role == "user" for message in transcript):
        return len(chain), _without_last_words(transcript)  # No transcript, then: just answers.

    edited = _edited_replies(chain, transcript)
    standing, taken = _walk(chain, transcript, edited, answering=bool(answers))
    pending = {asked.pause.id for asked in chain[standing - 1].asked}.difference(answers) if standing else set()
    while 0 < taken < len(transcript) and taken not in edited and _from_server(transcript[taken], pending):
        taken += 1
    return standing, _without_last_words(transcript[taken:])


def _walk(
    chain: Sequence[TurnRow], transcript: Sequence[Message], edited: dict[int, int], *, answering: bool
) -> tuple[int, int]:
    """The number of turns that stand, and the index of what follows the last message that they took."""
    changed, own, taken = set(edited.values()), 0, 0
    for number, row in enumerate(chain):
        if row.resent is None:
            taken = _past_foreign(row, transcript, taken)
            continue
        end = _find(row.resent, transcript, taken)
        if end is None and own != taken:  # The client only said the same as another protocol's turn.
            end = _find(row.resent, transcript, taken := own)
        if end is None or row.position in changed or (not answering and _asks_again(row, transcript, end)):
            return number, taken
        own = taken = end
    return len(chain), taken


def _past_foreign(row: TurnRow, transcript: Sequence[Message], index: int) -> int:
    said = marks_of([message for message in decode_messages(row.input) if message.role == "user"])
    end = _find(said, transcript, index)
    return end if end is not None and end < len(transcript) and transcript[end].role == "assistant" else index


def _find(wanted: Sequence[str], transcript: Sequence[Message], index: int) -> int | None:
    """Where the wanted messages end, if they come next once the server's own are passed over."""
    for mark in wanted:
        while True:
            if index == len(transcript):
                return None
            message, index = transcript[index], index + 1
            if message.role[:1] == mark[0] and _mark(message) == mark:
                break
            if message.role not in ("assistant", "tool"):
                return None
    return index


def _asks_again(row: TurnRow, transcript: Sequence[Message], end: int) -> bool:
    """Whether the transcript stops before the turn's reply: at its input, or at the result of a tool that it ran."""
    if end == len(transcript):
        return True
    if transcript[-1].role != "tool" or row.asked:
        return False
    return all(transcript[index].role != "user" for index in range(end, len(transcript)))


def _answers_of(row: TurnRow) -> dict[str, Any]:
    return msgspec.json.decode(row.answers, type=dict[str, Any])


def _edited_replies(chain: Sequence[TurnRow], transcript: Sequence[Message]) -> dict[int, int]:
    """The index of each reply that the client has rewritten, and the position of its turn."""
    rows, edited = {row.nonce: row for row in chain if row.resent is not None}, {}
    for index, message in enumerate(transcript):
        if message.message_id and message.role == "assistant":
            turn, _, part = message.message_id.rpartition("_")
            # A turn's id ends in its nonce. Parsing each id would double the cost of this loop.
            if (row := rows.get(turn[-_NONCE_LENGTH:])) and _rewrites(_text(message), row, part):
                edited[index] = row.position
    return edited


def _rewrites(text: str, row: TurnRow, number: str) -> bool:
    for part in _parts(row.output):
        if isinstance(part, Text) and str(part.part) == number:
            # A client that lost its stream holds just the start of a reply.
            return text != part.text and not part.text.strip().startswith(text.strip())
    return False


def _from_server(message: Message, pending: Collection[str]) -> bool:
    if message.role == "tool":
        return not any(content.call_id in pending for content in message.contents)
    return message.role == "assistant"


def _without_last_words(messages: Sequence[Message]) -> list[Message]:
    """What ends a transcript after the client's last message is left over from a turn that failed."""
    kept = list(messages)
    while kept and kept[-1].role == "assistant":
        kept.pop()
    return kept


def _text(message: Message) -> str:
    return "".join([content.text for content in message.contents if content.text])


def _mark(message: Message) -> str:
    """It starts with the role's initial, so that a search need not hash the messages of other roles."""
    if message.role == "assistant":  # Clients regroup calls, so only its text counts.
        return f"a{digest(text)[:16]}" if (text := _text(message)) else ""
    parts = [each.text or each.uri or each.file_id or f"{each.call_id}:{each.result}" for each in message.contents]
    return message.role[:1] + digest(*parts)[:16]
