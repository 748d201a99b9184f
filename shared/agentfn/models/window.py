"""Which of a conversation's oldest turns a model is not sent."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from agent_framework import Content, Message

from agentfn.identity import digest

PINNED = "agentfn-pinned"
"""The id of a message that belongs to the current turn, wherever it stands."""
SYSTEM = ("system", "developer")
_FILE_SIZE = 4000
"""As many characters as cost about what a picture does."""

Mark = tuple[int, int, str]
"""A cut of a conversation: how many pieces were left out, how many there were, and the `fingerprint` of them all."""


def starts(messages: Sequence[Message]) -> list[int]:
    """Where a conversation can be cut: at its first message that is not the system's, and at each user's message."""
    found: list[int] = []
    for index, message in enumerate(messages):
        if message.message_id != PINNED and (_is_users(message) if found else message.role not in SYSTEM):
            found.append(index)
    return found


def fingerprint(messages: Sequence[Message], pieces: int) -> str:
    """Tells whether a later conversation begins as this one does."""
    return digest(*(messages[index].text for index in starts(messages)[:pieces]))


def current_turn(messages: Sequence[Message]) -> int:
    """The index of the first of the user's latest messages."""
    index = next((index for index in range(len(messages) - 1, 0, -1) if _is_users(messages[index])), 0)
    while index and _is_users(messages[index - 1]):
        index -= 1
    return index


def _is_users(message: Message) -> bool:
    return message.role == "user" and any(each.type != "function_approval_response" for each in message.contents)


class Window:
    """A turn's conversation, as a row of pieces that each begin at one of `starts`. The first `dropped` are left out.

    Middleware and workflows copy and rewrite messages, so a model call's pieces are found by counting them.
    """

    def __init__(self, history: Sequence[Message] = (), new: Sequence[Message] = (), *, shrinks: bool = True) -> None:
        self.adopts = False
        """The target holds its own history. The conversation is then that of the first call which needs a cut."""
        self.earlier: Mark | None = None
        """A cut that an earlier turn needed. It is made again if this conversation goes on from that one."""
        self.dropped = 0
        self.left_out = 0
        """How many turns were dropped because the model had no room for them."""
        self.history, self.new, self._shrinks = [*history], new, shrinks

    def keep_last(self, turns: int) -> None:
        """Leave out all but the current turn and this many before it."""
        whole = self._whole_turns
        self.dropped = min(whole[max(len(whole) - 1 - turns, 0)], self._most) if whole else 0

    def apply(self, messages: Sequence[Message]) -> Sequence[Message]:
        if self.earlier:
            self._cut_as_before(messages, *self.earlier)
        if not self.dropped or not self._is_in(messages):
            return messages
        found = starts(messages)
        # The agent's own compaction may have taken some pieces away already.
        count = min(self.dropped, len(found) - (len(self._starts) - self.dropped))
        if count <= 0:
            return messages
        first, cut = found[0], found[count]
        while cut > first and messages[cut - 1].role in SYSTEM:  # These came with the first turn that stays.
            cut -= 1
        return [
            *messages[:first],
            *(each for each in messages[first:cut] if each.message_id == PINNED),
            *messages[cut:],
        ]

    def shrink(self, messages: Sequence[Message], share: float) -> bool:
        """Leave out whole turns until about this share of the call remains. False if there are none to leave out."""
        self.earlier = None
        if not self._adopt(messages) or not self._shrinks or self.dropped >= self._most or not self._is_in(messages):
            return False
        excess = (1 - share) * sum(map(message_size, self.apply(messages)))
        before = [0, *accumulate(map(message_size, self._messages))]
        gone = before[self._starts[self.dropped]]
        cuts = (piece for piece in self._whole_turns if self.dropped < piece < self._most)
        self._drop(next((piece for piece in cuts if before[self._starts[piece]] - gone >= excess), self._most))
        return True

    def mark(self) -> Mark:
        return self.dropped, len(self._starts), fingerprint(self._messages, len(self._starts))

    def _cut_as_before(self, messages: Sequence[Message], dropped: int, pieces: int, expected: str) -> None:
        if fingerprint(messages if self.adopts else self._messages, pieces) == expected and self._adopt(messages):
            self.earlier = None
            if self.dropped < dropped <= self._most:
                self._drop(dropped)

    def _adopt(self, messages: Sequence[Message]) -> bool:
        """Take this call's conversation if the window needs one. False if it needs one, and this has no history."""
        if self.adopts and not self.history and (start := current_turn(messages)):
            self.history, self.new = [*messages[:start]], messages[start:]
        return bool(self.history) or not self.adopts

    def _drop(self, pieces: int) -> None:
        self.left_out += 1 + sum(self.dropped < piece < pieces for piece in self._whole_turns)
        self.dropped = pieces

    @cached_property
    def _messages(self) -> list[Message]:
        return [*self.history, *self.new]

    @cached_property
    def _starts(self) -> list[int]:
        return starts(self._messages)

    @cached_property
    def _whole_turns(self) -> list[int]:
        """The pieces that begin a turn. Several messages in a row from the user are one turn."""
        return [n for n, index in enumerate(self._starts) if not (n and _is_users(self._messages[index - 1]))]

    @cached_property
    def _most(self) -> int:
        """How many pieces may go: all that are stored or were resent, but never the last."""
        kept_from = max(current_turn(self._messages), len(self.history))
        return min(sum(index < kept_from for index in self._starts), max(len(self._starts) - 1, 0))

    @cached_property
    def _texts(self) -> set[str]:
        texts = {message.text for message in self._messages[: self._starts[self._most]] if message.role not in SYSTEM}
        return texts - {""} or texts

    def _is_in(self, messages: Sequence[Message]) -> bool:
        """Whether a call holds this conversation. A sub-agent, or a workflow's step, may have one of its own."""
        return any(message.text in self._texts for message in messages[: current_turn(messages) or -1])


def message_size(message: Message) -> int:
    return 16 + sum(map(content_size, message.contents))


def content_size(content: Content) -> int:
    return _FILE_SIZE if content.uri else len(str(content.text or content.arguments or content.result or ""))
