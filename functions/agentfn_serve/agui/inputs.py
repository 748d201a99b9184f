"""A run's input, and the turn that it asks for.

These are not `ag_ui.core`'s types, which are slow to import and refuse the nulls that real clients send.
"""

from collections.abc import Collection
from typing import Any, Literal

import msgspec
from agent_framework import Content, Message
from msgspec import Struct

from agentfn import ClientTool, Invalid, TurnArguments, json_or_text, limits, locate_item, paused_turn
from agentfn_serve.stopped import STOPPED
from agentfn_serve.web import as_text
from agentfn_serve.web.attachments import attachment, link

_INSTRUCTING = ("system", "developer")
_FOR_DISPLAY = ("reasoning", "activity")
_LONGEST_ID = 256


class _Wire(Struct, frozen=True, rename="camel", gc=False):
    pass


class Source(_Wire, frozen=True):
    type: Literal["data", "url", "file"]
    value: str
    mime_type: str | None = None


class Part(_Wire, frozen=True):
    type: Literal["text", "image", "audio", "video", "document", "binary"]
    text: str | None = None
    source: Source | None = None
    metadata: Any = None
    # Before 1.0, every attachment was `binary`, with these fields.
    mime_type: str | None = None
    data: str | None = None
    url: str | None = None
    filename: str | None = None


class Function(_Wire, frozen=True):
    name: str
    arguments: str | dict[str, Any] | None = None


class Call(_Wire, frozen=True):
    id: str
    function: Function


class Entry(_Wire, frozen=True):
    role: str
    id: str | None = None
    content: str | list[Part] | dict[str, Any] | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | None = None
    error: str | None = None


class Context(_Wire, frozen=True):
    value: Any
    description: str | None = None


class Answer(_Wire, frozen=True):
    interrupt_id: str
    status: Literal["resolved", "cancelled"] = "resolved"
    payload: Any = None


class RunInput(_Wire, frozen=True):
    thread_id: str
    run_id: str
    messages: list[Entry] | None = None
    state: Any = None
    tools: list[ClientTool] | None = None
    context: list[Context] | None = None
    resume: list[Answer] | None = None

    def transcript(self) -> list[Message]:
        messages = []
        for index, entry in enumerate(self.messages or ()):
            if (message := _message(entry, index)) and message.contents:
                message.message_id = entry.id if entry.id and len(entry.id) <= _LONGEST_ID else None
                messages.append(message)
        if not self.open_calls():
            return messages
        return _with_unknown_outcomes(messages, {tool.name for tool in self.tools or ()})

    def has_user_message(self) -> bool:
        """An empty one counts, so that it is refused and not taken for a page that loads."""
        return any(entry.role.strip().lower() == "user" for entry in self.messages or ())

    def open_calls(self) -> list[Call]:
        """The calls that the client has been shown, and has no result for."""
        answered = {entry.tool_call_id for entry in self.messages or ()}
        return [call for entry in self.messages or () for call in entry.tool_calls or () if call.id not in answered]

    def own_messages(self) -> list[dict[str, Any]]:
        """The system and developer messages. They are not stored, and a snapshot must not take them from the client."""
        return [
            {"id": entry.id, "role": role, "content": entry.content}
            for entry in self.messages or ()
            if (role := entry.role.strip().lower()) in _INSTRUCTING and entry.id and isinstance(entry.content, str)
        ]

    def arguments(self) -> TurnArguments:
        return {
            "thread": self.thread_id,
            "idempotency_key": self.run_id,
            "match_transcript": True,
            "previews": True,
            "options": {"tools": self.tools or None, "instructions": self._instructions() or None},
            "context": self._context(),
            "shared": {} if self.state is None else self.state,
        }

    def _instructions(self) -> str:
        """System messages come again with every run, often changed, so they are not history."""
        texts = []
        for index, entry in enumerate(self.messages or ()):
            if entry.role.strip().lower() in _INSTRUCTING:
                contents = _contents(entry, index)
                if any(content.type != "text" for content in contents):
                    raise _wrong(index, "can hold only text. Put attachments in a user message")
                texts += [content.text or "" for content in contents]
        return "\n\n".join(texts)

    def _context(self) -> str:
        items = [(item.description or "Context", item.value) for item in self.context or ()]
        if self.state not in (None, {}):
            items.append(("Shared state", self.state))
        lines = [f"{name}: {as_text(value)}" for name, value in items]
        return "\n".join(["What the application shows now:", *lines]) if lines else ""


_CAMEL_CASE = {
    field.name: field.encode_name
    for kind in (RunInput, Entry, Part, Source, Answer)
    for field in msgspec.structs.fields(kind)
    if field.name != field.encode_name
}


def read_input(body: Any) -> RunInput:
    _rename_fields(body)
    try:
        input = msgspec.convert(body, RunInput)
    except msgspec.ValidationError as error:
        raise Invalid(f"The body is not an AG-UI run's input: {str(error)[:300]}.") from None
    limits.check_id(input.thread_id, "threadId")
    limits.check_id(input.run_id, "runId")
    if len(input.messages or ()) > limits.INPUT_MESSAGES:
        raise Invalid(f"`messages` is past the limit of {limits.INPUT_MESSAGES:,} messages.")
    return input


def _rename_fields(fields: Any) -> None:
    """AG-UI's Python types also take their own field names, such as `thread_id`. The caller's data stays as it is."""
    if not isinstance(fields, dict):
        return
    for name in _CAMEL_CASE.keys() & fields.keys():
        if fields.get(_CAMEL_CASE[name]) is None:
            fields[_CAMEL_CASE[name]] = fields[name]
    for name in ("messages", "resume", "content"):
        for each in fields[name] if isinstance(fields.get(name), list) else ():
            _rename_fields(each)
    if "source" in fields:
        _rename_fields(fields["source"])


def _with_unknown_outcomes(messages: list[Message], frontend_tools: Collection[str]) -> list[Message]:
    """A server's call with no result was cut off by Stop, and may have run. The core would say that it was declined."""
    answered = {each.call_id for message in messages if message.role == "tool" for each in message.contents}
    last_user = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    completed = []
    for message in messages[:last_user]:
        kept, results = [], []
        for each in message.contents:
            is_open = each.type == "function_call" and not (each.call_id in answered or paused_turn(each.call_id or ""))
            if is_open and isinstance(json_or_text(as_text(each.arguments)), str):
                continue  # It was stopped while it was being written, so it never ran.
            kept.append(each)
            if is_open and each.name not in frontend_tools:
                results.append(Message("tool", [Content.from_function_result(each.call_id or "", result=STOPPED)]))
        message.contents = kept
        completed += [message, *results] if kept else []
    return completed + messages[last_user:]


def _message(entry: Entry, index: int) -> Message | None:
    role = entry.role.strip().lower()
    if role == "user":
        return Message("user", _contents(entry, index))
    if role == "assistant":
        contents = _contents(entry, index)
        if entry.tool_calls:
            contents += map(_call, entry.tool_calls)
        return Message("assistant", contents)
    if role == "tool":
        return _result(entry, index)
    if role in _INSTRUCTING or role in _FOR_DISPLAY:
        return None
    raise _wrong(index, "needs one of the roles user, assistant, tool, system, developer, reasoning and activity")


def _call(call: Call) -> Content:
    text = as_text(call.function.arguments or "{}")
    return Content.from_function_call(call.id, call.function.name, arguments=text)


def _result(entry: Entry, index: int) -> Message | None:
    if not entry.tool_call_id:
        raise _wrong(index, "is a tool's result, and needs `toolCallId`")
    if paused_turn(entry.tool_call_id) and locate_item(entry.id or ""):
        return None  # The server's report of how an interrupt ended, which is no answer to it.
    contents = (
        [Content.from_text(as_text(entry.content))] if isinstance(entry.content, dict) else _contents(entry, index)
    )
    if entry.error:
        contents.append(Content.from_text(f"Error: {entry.error}"))
    return Message("tool", [Content.from_function_result(entry.tool_call_id, result=contents or "")])


def _contents(entry: Entry, index: int) -> list[Content]:
    if isinstance(entry.content, str):
        return [Content("text", text=entry.content)] if entry.content else []
    if isinstance(entry.content, dict):
        raise _wrong(index, "needs text, or a list of parts, as its `content`")
    return [_part(part, index) for part in entry.content or () if part.type != "text" or part.text != ""]


def _part(part: Part, index: int) -> Content:
    if part.type == "text":
        if part.text is None:
            raise _wrong(index, "has a text part with no `text`")
        return Content("text", text=part.text)
    source = part.source or Source("url" if part.url else "data", part.url or part.data or "", part.mime_type)
    if not source.value:
        raise _wrong(index, "has an attachment with no `source`")
    if source.type == "file":
        # Such a handle is read with the server's own key, so it could name another caller's file.
        raise _wrong(index, "names a file at the model's provider. Send its data or its URL")
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else part.filename
    name = name if isinstance(name, str) else None
    default = "application/octet-stream" if part.type in ("document", "binary") else f"{part.type}/*"
    read = attachment if source.type == "data" else link
    return read(source.value, param=f"messages[{index}]", media_type=source.mime_type, name=name, default=default)


def _wrong(index: int, problem: str) -> Invalid:
    return Invalid(f"`messages[{index}]` {problem}.", param="messages")
