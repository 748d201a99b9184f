"""What a caller asks for: the arguments of `host.run`, and their checked form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import msgspec
from agent_framework import Content, Message
from msgspec import Struct

from agentfn import limits
from agentfn.errors import Invalid
from agentfn.identity import Caller, digest
from agentfn.ids import paused_turn
from agentfn.messages import encode_messages, to_json
from agentfn.threads.owner import Owner
from agentfn.transcript import resumed_turn

Input = str | Message | Content | Sequence[str | Message | Content] | object | None
"""Text, messages or contents. Any other object is sent as its JSON, for a workflow with a typed start."""
REPLY = "reply:"
"""With a courier's name after it, the name of the follow-up that gives that courier a turn's result."""


class ClientTool(Struct, frozen=True):
    """A tool that the caller runs. List these, or dicts with the same keys, in `options["tools"]`."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    """A JSON Schema."""


class Reply(Struct, frozen=True):
    """Where a background turn's result goes: a courier's name, and an address that only the courier reads."""

    courier: str
    address: str


class TurnArguments(TypedDict, total=False):
    """The optional arguments of `host.run` and `host.stream`. `None` means the same as leaving one out."""

    thread: str | None
    """A thread's id, or a name, which is made on first use. With neither this nor `parent`, a new thread."""
    parent: str | None
    """The turn to go on from. Unless it is its thread's free tip, this starts a branch."""
    answers: Mapping[str, Any] | None
    """Pause ids and their answers. A `function_result` in the input answers the pause with its `call_id` too."""
    options: Mapping[str, Any] | None
    """Model options, under the framework's names."""
    idempotency_key: str | None
    store: bool | Literal["pauses"] | None
    """`False` keeps nothing. `"pauses"` keeps only a turn that needs an approval or a workflow's input, for a day."""
    background: bool | None
    match_transcript: bool | None
    """The input is the client's whole transcript. The thread goes on from the last turn that it matches."""
    previews: bool | None
    """A foreground stream also has `CallPreview` and `SharedPreview` events. They are not stored."""
    context: str | None
    """Text that the model sees in this turn only."""
    shared: Any
    """JSON state for `current_turn().shared`."""
    extra: Mapping[str, Any] | None
    """JSON to keep with the turn, unread."""
    private: Any
    """JSON that is stored before the turn begins, as the thread's private value that has the turn's id as its name."""
    label: str | None
    """Up to 256 characters to keep with the turn. Unlike `extra`, it can be read while the turn is open."""
    protocol: str | None
    """Refuse a target that is not served over this protocol."""
    seconds: float | None
    """A deadline that is shorter than the setting."""
    start_over: bool | None
    """Run nothing, and give the thread's next turn no history and no state. It takes no input."""
    reply: Reply | None
    follow_ups: Mapping[str, str] | None
    """The names of follow-ups to run after this turn, beside those for every turn, each with its `data`."""
    group: str | None
    """Background turns with the same group that arrive within a moment of each other run as one."""
    unattended_since: float | None
    """For a turn that was ordered at this earlier time, and that no one is watching, such as a scheduled one.

    It is refused if its owner has been erased or its thread deleted since then. It declines no pause: on a paused
    thread it runs as a branch from before the pause. It waits in line, whatever `when_busy` says. And if it fails,
    its `idempotency_key` does not run it again.
    """


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnRequest:
    target: str
    caller: Caller
    owner: Owner
    arrived: float
    input: list[Message]
    answers: Mapping[str, Any]
    options: Mapping[str, Any]
    """As the caller sent them."""
    thread: str | None = None
    parent: str | None = None
    transcript: list[Message] | None = None
    """All that was sent, if `parent` was worked out from a pause's id and `input` is what followed that."""
    key: str | None = None
    keep: Literal["all", "pauses", "nothing"] = "all"
    background: bool = False
    match_transcript: bool = False
    previews: bool = False
    context: str | None = None
    shared: bytes = b"null"
    extra: bytes = b"{}"
    private: bytes | None = None
    label: str | None = None
    seconds: float | None = None
    start_over: bool = False
    follow_ups: Mapping[str, str] = field(default_factory=dict)
    group: str | None = None
    unattended_since: float | None = None
    ask_hooks: bool = True
    """False for a turn that `before_turn` may not refuse."""
    resolves: str | None = None
    """The id of the referral whose resolution this turn acts on. A workflow's answer is in `answers`, under that id."""

    @property
    def has_reply(self) -> bool:
        """If so, its input is not whole until a worker has had the courier fetch what it refers to."""
        return any(name.startswith(REPLY) for name in self.follow_ups)

    @property
    def may_answer(self) -> bool:
        """Whether it holds anything that could be the answer to a pause."""
        return bool(self.answers) or any(message.role == "tool" for message in self.input)

    @property
    def is_empty(self) -> bool:
        """If so, it is valid only if messages have been added to its thread for it to reply to."""
        return not (self.input or self.answers or self.start_over or self.resolves)

    def fingerprint(self) -> str:
        """A hash of all that decides what the turn does, and what it keeps."""
        extra = msgspec.json.decode(self.extra)
        rest = [self.answers, self.options, self.parent, self.background, self.context, extra]
        return digest(self.target, encode_messages(self.input), _json(rest, "options", sort=True), self.shared)


def make_request(
    target: str, caller: Caller, owner: Owner, arrived: float, input: Input, arguments: TurnArguments
) -> TurnRequest:
    if unknown := arguments.keys() - TurnArguments.__annotations__.keys():
        raise TypeError(f"A turn takes no argument named {min(unknown)!r}.")
    for name in ("thread", "parent", "idempotency_key", "label", "group"):
        if (value := arguments.get(name)) is not None:
            limits.check_id(value, name)
    messages, transcript = to_messages(input), None
    answers = {limits.check_id(pause, "answers"): value for pause, value in (arguments.get("answers") or {}).items()}
    thread, parent = arguments.get("thread"), arguments.get("parent")
    if arguments.get("start_over"):
        if messages or answers:
            raise Invalid("A turn that starts over takes no input. Send that in the next turn.", param="input")
    elif not messages and not answers and (thread is None or arguments.get("match_transcript")):
        raise empty_input()  # On a thread, it may mean the messages that have been added.
    if thread is None and parent is None:
        if resumed := resumed_turn(messages):
            parent, transcript, messages = resumed[0], messages, messages[resumed[1] :]
        elif parent := next(filter(None, map(paused_turn, answers)), None):
            transcript = messages
    store = arguments.get("store")
    keep: Literal["all", "pauses", "nothing"] = (
        "nothing" if store is False else "pauses" if store == "pauses" else "all"
    )
    if arguments.get("background") and keep != "all":
        raise Invalid("A background turn has to be stored, so it needs `store` to be on.", param="store")
    _json(answers, "answers")
    return TurnRequest(
        target=target,
        caller=caller,
        owner=owner,
        arrived=arrived,
        input=messages,
        answers=answers,
        options={name: value for name, value in (arguments.get("options") or {}).items() if value is not None},
        thread=thread,
        parent=parent,
        transcript=transcript,
        key=arguments.get("idempotency_key"),
        keep=keep,
        background=bool(arguments.get("background")),
        match_transcript=bool(arguments.get("match_transcript")),
        previews=bool(arguments.get("previews")),
        context=arguments.get("context") or None,
        shared=_json(arguments.get("shared"), "shared"),
        extra=_json(arguments.get("extra") or {}, "extra"),
        private=_private(arguments.get("private"), keep),
        label=arguments.get("label"),
        seconds=arguments.get("seconds"),
        start_over=bool(arguments.get("start_over")),
        follow_ups=_follow_ups(arguments),
        group=arguments.get("group"),
        unattended_since=arguments.get("unattended_since"),
    )


def _private(value: Any, keep: str) -> bytes | None:
    if value is None:
        return None
    if keep != "all":
        raise Invalid("A private value stays with a thread, so it needs `store` to be on.", param="store")
    return limits.check_private(_json(value, "private"))


def _follow_ups(arguments: TurnArguments) -> dict[str, str]:
    follow_ups, reply = dict(arguments.get("follow_ups") or {}), arguments.get("reply")
    if reply and arguments.get("background"):
        follow_ups[REPLY + reply.courier] = reply.address
    for data in follow_ups.values():
        limits.check_follow_up_data(data, "follow_ups")
    return follow_ups


def empty_input() -> Invalid:
    return Invalid("The input is empty. Send a message, or an answer to a pause.", param="input")


def to_messages(input: Input) -> list[Message]:
    if input is None or input == "":
        return []
    items: list[Any] = list(input) if isinstance(input, list | tuple) else [input]
    if not all(isinstance(item, str | Message | Content) for item in items):
        return [Message("user", [_json(input, "input").decode()])]
    if len(items) > limits.INPUT_MESSAGES:
        raise Invalid(f"The input is past the limit of {limits.INPUT_MESSAGES:,} messages.", param="input")
    if items and not any(isinstance(item, Message) for item in items):
        items = [Message("user", items)]
    messages = [item if isinstance(item, Message) else Message("user", [item]) for item in items]
    limits.check_parts(sum(len(message.contents) for message in messages))
    for message in messages:
        for content in message.contents:
            if content.type in ("function_approval_request", "function_approval_response"):
                raise Invalid("Answer an approval through `answers`, by its pause's id.", param="input")
            if content.call_id is not None:
                limits.check_id(content.call_id, "call_id")
    return [message for message in messages if message.contents]


def _json(value: Any, param: str, *, sort: bool = False) -> bytes:
    try:
        return to_json(value, sort=sort)
    except (TypeError, ValueError, RecursionError):
        raise Invalid(f"`{param}` must have a JSON form.", param=param) from None
