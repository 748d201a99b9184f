"""What a turn looks like from outside: its result, and the events that lead to it.

A turn's output is a list of parts. The same types are its events: text arrives as many small `Text` events with one
`part` number, and ends up as one `Text`. A part is complete when an event with another number arrives.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import msgspec
from agent_framework import Message
from msgspec import Struct
from msgspec.structs import replace

from agentfn.errors import AgentfnError
from agentfn.messages import decode_input

Status = Literal["queued", "running", "completed", "paused", "failed", "cancelled"]


class _Part(Struct, frozen=True, omit_defaults=True, gc=False):
    part: int
    """Counts up from 0 within the turn."""


class Citation(Struct, frozen=True, omit_defaults=True, gc=False):
    """A source for the characters from `start` up to `end`, counted from the beginning of their part."""

    start: int
    end: int
    title: str = ""
    url: str | None = None
    file_id: str | None = None
    """A file that the model's provider holds."""


class Text(_Part, frozen=True, tag="text"):
    text: str
    author: str | None = None
    """The workflow step that is speaking."""
    progress: bool = False
    """Not part of the answer: a workflow's intermediate output, or what a model says before a structured answer."""
    phase: str | None = None
    """`commentary` or `final_answer`, from a model that tells them apart."""
    refusal: bool = False
    """The model declined, and this is its explanation."""
    citations: tuple[Citation, ...] = ()
    """In a stream, these may come in an event of their own, with no text."""


class Reasoning(_Part, frozen=True, tag="reasoning"):
    text: str
    author: str | None = None


class ToolCall(_Part, frozen=True, tag="call"):
    """A tool that the server runs. A tool for the client to run is a `Pause`."""

    call_id: str
    name: str
    arguments: str
    """JSON text."""
    author: str | None = None
    approval_id: str | None = None
    """The pause that approved this call."""


class ToolResult(_Part, frozen=True, tag="result"):
    """Follows the `ToolCall` with the same `call_id`, though not always at once."""

    call_id: str
    result: str
    failed: bool = False


class File(_Part, frozen=True, tag="file"):
    uri: str
    """A link, or a `data:` URI."""
    media_type: str | None = None
    name: str | None = None
    call_id: str | None = None
    """The tool call that returned this file. The file follows that call's `ToolResult`."""
    progress: bool = False
    """The answer is structured, so a protocol must keep this file out of the answer's text."""


class Step(_Part, frozen=True, tag="step"):
    """A workflow's step starts or, with `done`, finishes. Steps may overlap."""

    name: str
    done: bool = False


class Restarted(_Part, frozen=True, tag="restarted"):
    """A background turn lost its instance. Parts from number `void` up to this one are left out of its output."""

    void: int


Part = Text | Reasoning | ToolCall | ToolResult | File | Step


class Pause(Struct, frozen=True, omit_defaults=True):
    """What a paused turn asks for. The next turn's `answers` map its `id` to the answer.

    An `approval` takes a bool, a `tool` the result of the client's own tool, and an `input` a value that fits
    `response_schema`.
    """

    id: str
    kind: Literal["approval", "tool", "input"]
    name: str
    """The tool's name, or `request_input`."""
    arguments: str
    """JSON text: the tool's arguments or, for an `input`, its `data` and `response_schema`."""
    author: str | None = None
    attached: str | None = None
    """What the model needs back with this call, from a caller that resends it. `attached_reasoning` reads it."""

    @property
    def data(self) -> Any:
        """What a workflow sent with its request."""
        return msgspec.json.decode(self.arguments)["data"] if self.kind == "input" else None

    @property
    def response_schema(self) -> dict[str, Any] | None:
        """The JSON Schema of an answer to a workflow's request."""
        return msgspec.json.decode(self.arguments)["response_schema"] if self.kind == "input" else None


class Usage(Struct, frozen=True, array_like=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One run of a target. An open turn has no output yet.

    A failed or cancelled turn is not history. Read back by `Space.turn`, it has its input and its output so far.
    """

    id: str
    thread_id: str
    target: str
    status: Status
    created_at: float
    ended_at: float | None = None
    parent_id: str | None = None
    background: bool = False
    stored: bool = True
    """Whether `id` and `thread_id` can be used again."""
    merged: bool = False
    """It was cancelled because an earlier turn of its `group` took its input."""
    interrupted: bool = False
    """It was cancelled by a later message. It stays in history with what it had done so far."""
    output: Sequence[Part] = ()
    value: Any = None
    """Structured output: the typed object from the run itself, and its JSON form when read back."""
    pauses: Sequence[Pause] = ()
    approval_ids: Sequence[str] = ()
    """The requests that it left for someone else to decide."""
    usage: Usage = field(default_factory=Usage)
    cut_short: Literal["length", "content_filter"] | None = None
    left_out: int = 0
    """How many of the oldest turns the model was not sent, because its context had no room for them."""
    first_to_leave_out: bool = False
    """It left turns out, and no earlier turn did. A chat can say so once, here."""
    error: AgentfnError | None = None
    cause: str | None = None
    """For a failed turn from `Space.turn`: each exception's type and place, and what the provider called its error."""
    answers: Mapping[str, Any] = field(default_factory=dict)
    """The approvals and workflow requests that this turn answered, in JSON form."""
    shared: Any = None
    """The shared state as the turn left it, if the turn changed it."""
    label: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    encoded_input: bytes = field(default=b"[]", repr=False)

    @cached_property
    def input(self) -> list[Message]:
        """The messages that the turn added before its output."""
        return decode_input(self.encoded_input)

    @property
    def text(self) -> str:
        """The answer, with a blank line between its parts. A turn that failed has none, whatever it had said so far."""
        if self.error:
            return ""
        return "\n\n".join(part.text for part in self._answer)

    @property
    def citations(self) -> list[Citation]:
        """The answer's sources, with their places counted from the beginning of `text`."""
        found, offset = list[Citation](), 0
        for part in self._answer:
            found += [replace(each, start=each.start + offset, end=each.end + offset) for each in part.citations]
            offset += len(part.text) + 2
        return found

    @property
    def refused(self) -> bool:
        """Whether the model declined to answer. `text` is then its explanation."""
        return any(part.refusal for part in self._answer)

    @property
    def _answer(self) -> list[Text]:
        return [part for part in self.output if isinstance(part, Text) and not part.progress]

    def unless_failed(self) -> "Turn":
        """The turn itself. If it failed, its error is raised instead."""
        if self.error:
            self.error.turn = self
            raise self.error
        return self

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")


class Started(Struct, frozen=True):
    """The first event. The request was valid, and any later failure is reported by `Ended`."""

    turn: Turn


class Ended(Struct, frozen=True):
    """The last event, sent once the turn is stored."""

    turn: Turn


class CallPreview(Struct, frozen=True):
    """A piece of a call's arguments, as the model writes them. The `ToolCall` or the `Pause` has them whole."""

    call_id: str
    name: str
    arguments: str
    pause_id: str | None = None
    """For a client's tool, the id that its pause will have."""


class SharedPreview(Struct, frozen=True):
    """A tool or a step has changed the shared state to this."""

    shared: Any


Event = Started | Part | Restarted | CallPreview | SharedPreview | Ended


@dataclass(frozen=True, slots=True, kw_only=True)
class ThreadInfo:
    """A thread as listed."""

    id: str
    target: str | None
    """`None` until its first turn."""
    name: str | None
    """The name that the client chose, if it chose one."""
    title: str
    """The `title` in its metadata, or else the start of its first message."""
    status: Literal["idle", "running", "paused"] = "idle"
    """`running` while a turn is open, and else `paused` if the last one waits for an answer."""
    waiting_approvals: int = 0
    """How many of its requests wait for someone else to decide."""
    created_at: float
    updated_at: float
    turns: int
    last_turn_id: str | None
    open_turn_ids: Sequence[str]
    cursor: str
    """Pass this as `after` to list the threads that follow it, in the order that gave this one."""
