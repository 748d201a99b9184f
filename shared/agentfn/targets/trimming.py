"""How much of a thread the model is sent: `history_turns`, and the cut of a thread that outgrew the model's context."""

from collections.abc import Sequence
from itertools import takewhile

from agent_framework import Message
from msgspec.structs import replace

from agentfn import limits
from agentfn.errors import Invalid
from agentfn.identity import digest
from agentfn.models.window import SYSTEM, Window, fingerprint, message_size, starts
from agentfn.targets.base import Target, TurnInput
from agentfn.threads.history import Past, Slot
from agentfn.threads.records import Cut

_MOST_TRANSCRIPTS = 5000


class Trimming:
    """`allowed` is false for an agent that sees to the length of its own history."""

    def __init__(self, turn: TurnInput, target: Target, *, allowed: bool = True) -> None:
        self._turn, self._target, self._window = turn, target, Window()
        self._allowed = allowed and turn.request.options.get("truncation") != "disabled"
        rows = turn.past.turns if self._allowed else ()
        cut = next((row.cut for row in reversed(rows) if row.cut), None)
        self._mark = cut.mark if cut else None
        self._cut = cut if cut and (cut.position, cut.index) > (rows[0].position, 0) else None

    def count_unloaded(self, *, disabled: bool = False) -> None:
        """Report the turns that were too much to load, or refuse this one if none may be left out."""
        past = self._turn.past
        if past.left_out and (disabled or self._turn.request.options.get("truncation") == "disabled"):
            raise Invalid(
                f"This thread's history is past the limit of {limits.HISTORY_BYTES // 2**20} MB for one turn, and "
                "`truncation` is disabled. Allow it, or start a new thread.",
                code="context_length_exceeded",
                param="truncation",
            )
        if past.left_out and self._cut is None:
            self._cut = Cut(past.turns[0].position, 0, past.left_out)

    def history(self) -> list[Message]:
        self.count_unloaded()
        return [message for _, message in self._slots()] if self._cut else self._turn.past.messages()

    def window(self, history: Sequence[Message], new: Sequence[Message]) -> Window:
        self._window = window = Window(history, new, shrinks=self._allowed)
        # Only the last rows were read, but a caller can put any number of turns in one.
        if self._target.history_turns is not None and (
            any(message.role == "assistant" for message in new)
            or any(b'["assistant"' in row.input for row in self._turn.past.turns)
        ):
            window.keep_last(self._target.history_turns)
        if self._allowed and self._target.transcript_cuts and not history:
            size, mark = self._target.transcript_cuts.get(self._transcript_key(), (0, None))
            # A smaller one is another conversation, though the user's words are the same, and it may well fit.
            if mark and self._transcript_size() >= size:
                window.earlier = mark
        return window

    def open_window(self) -> Window:
        """For history in a checkpoint or in the agent's own provider, which is seen only when the model is called."""
        self._window = Window(shrinks=self._allowed)
        self._window.adopts, self._window.earlier = True, self._mark
        return self._window

    def cut(self, input: Sequence[Message], reply: Sequence[Message] = ()) -> Cut | None:
        """What the turn stores, so that the next one need not be refused to learn the same."""
        window, cuts = self._window, self._target.transcript_cuts
        # A resent transcript has no row to hold its cut. Nor will it hold a tool's result, which may be the cause.
        if window.left_out and not window.history and all(message.role != "tool" for message in reply):
            if len(cuts) >= _MOST_TRANSCRIPTS:
                cuts.clear()
            cuts[self._transcript_key()] = self._transcript_size(), window.mark()
        cut = self._latest_cut(input)
        return cut and replace(cut, first=not any(row.cut for row in self._turn.past.turns))

    def _transcript_key(self) -> tuple[str, str, str]:
        request = self._turn.request
        return request.owner.user, digest(str(request.options.get("model"))), fingerprint(self._window.new, 1)

    def _transcript_size(self) -> int:
        """All that the caller sent for the model to read. A file counts by its bytes."""
        request, messages = self._turn.request, self._window.new
        beside = (request.context, request.options.get("instructions"), request.options.get("tools"))
        files = (content.uri for message in messages for content in message.contents)
        return sum(map(message_size, messages)) + sum(len(str(each)) for each in (*beside, *files) if each)

    def _latest_cut(self, input: Sequence[Message]) -> Cut | None:
        if not self._window.left_out:
            return self._cut
        if self._window.adopts:
            return Cut(0, 0, self._window.left_out, mark=self._window.mark())
        position = self._turn.ref.position
        slots = [*self._slots(), *(((position, index), message) for index, message in enumerate(input))]
        found = starts([message for _, message in slots])
        if self._window.dropped >= len(found):  # Middleware took some of the input away.
            return self._cut
        index = found[self._window.dropped]
        while slots[index - 1][1].role in SYSTEM:
            index -= 1
        return Cut(*slots[index][0], self._window.left_out + (self._cut.turns if self._cut else 0))

    def _slots(self) -> list[tuple[Slot, Message]]:
        """The system messages that open the thread stay, whatever is cut."""
        slots, cut = self._turn.past.slots(), self._cut
        if cut is None:
            return slots
        first = self._turn.past.first
        opening = list(takewhile(lambda each: each[1].role in SYSTEM, Past([first]).slots() if first else slots))
        return opening + [
            each for each in slots[0 if first else len(opening) :] if each[0] >= (cut.position, cut.index)
        ]
