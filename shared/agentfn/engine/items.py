"""Taking one message or one part out of an ended turn, from what callers see and from what models see alike."""

from itertools import takewhile
from typing import Literal

import msgspec
from agent_framework import Content
from msgspec.structs import replace

from agentfn.errors import NotFound
from agentfn.messages import decode_messages, encode_messages
from agentfn.targets import hosted
from agentfn.threads.records import TurnRow
from agentfn.turn import File, Part, Reasoning, Text, ToolCall, ToolResult

_HOSTED = hosted.CALLS | hosted.RESULTS


def no_such_item() -> NotFound:
    return NotFound("No such item. It may have been deleted.", code="item_not_found")


def without_input(row: TurnRow, index: int) -> TurnRow:
    """The message stays, empty, so that those after it keep their numbers."""
    messages = decode_messages(row.input)
    if not 0 <= index < len(messages) or not messages[index].contents:
        raise no_such_item()
    messages[index].contents = []
    return replace(row, input=encode_messages(messages), answers=b"{}")


def without_part(row: TurnRow, number: int) -> TurnRow:
    parts = msgspec.json.decode(row.output, type=list[Part])
    gone = next((part for part in parts if part.part == number), None)
    if gone is None:
        raise no_such_item()
    reply = decode_messages(row.reply)
    contents = [content for message in reply for content in message.contents]
    doomed: list[Part] = [gone]
    changed: dict[int, Content | None] = {}
    if isinstance(gone, ToolCall | ToolResult):
        doomed = _call_and_result(parts, gone)
    if isinstance(gone, Text | Reasoning):
        changed = _without_text(contents, parts, gone)
    elif isinstance(gone, File) and gone.call_id:
        changed = _without_tools_file(contents, gone)
    else:
        changed = {id(content): None for part in doomed for content in _content_of(contents, parts, part)}
    for message in reply:
        message.contents = [kept for each in message.contents if (kept := changed.get(id(each), each)) is not None]
    if isinstance(doomed[-1], ToolResult):  # Its files follow it.
        after = parts[parts.index(doomed[-1]) + 1 :]
        doomed += takewhile(lambda part: isinstance(part, File) and part.call_id is not None, after)
    if isinstance(gone, Reasoning):  # A pause may hold a copy of it.
        row = replace(row, asked=tuple(replace(each, pause=replace(each.pause, attached=None)) for each in row.asked))
    output = msgspec.json.encode([part for part in parts if part not in doomed])
    return replace(
        row, output=output, reply=encode_messages(reply), value=b"null" if isinstance(gone, Text) else row.value
    )


def _call_and_result(parts: list[Part], one: ToolCall | ToolResult) -> list[Part]:
    """Some models use an id more than once. The first such call then goes with the first result, and so on."""
    calls = [part for part in parts if isinstance(part, ToolCall) and part.call_id == one.call_id]
    results = [part for part in parts if isinstance(part, ToolResult) and part.call_id == one.call_id]
    index = calls.index(one) if isinstance(one, ToolCall) else results.index(one)
    return [*calls[index : index + 1], *results[index : index + 1]]


def _content_of(contents: list[Content], parts: list[Part], part: Part) -> list[Content]:
    """The content that a call, a result or a file was made from. If several match, their order decides which."""
    if isinstance(part, File):
        equals = [each for each in parts if isinstance(each, File) and each.uri == part.uri]
        index = equals.index(part)
        return [content for content in contents if _holds_file(content, part.uri)][index : index + 1]
    if not isinstance(part, ToolCall | ToolResult):
        return []
    if found := [each for each in contents if each.call_id == part.call_id and each.type in _HOSTED]:
        return found
    kind = "function_call" if isinstance(part, ToolCall) else "function_result"
    later = [each for each in parts if type(each) is type(part) and each.part > part.part]
    # Counted from the end, because an approved call is in the reply of the turn that asked, and not in this one.
    index = sum(getattr(each, "call_id", None) == part.call_id for each in later)
    return [each for each in reversed(contents) if (each.type, each.call_id) == (kind, part.call_id)][index : index + 1]


def _without_tools_file(contents: list[Content], gone: File) -> dict[int, Content | None]:
    """The result that held the file, with the rest of what the tool returned."""
    for result in (each for each in contents if each.call_id == gone.call_id):
        if file := next((item for item in result.items or () if item.uri == gone.uri), None):
            result.items = [item for item in result.items or () if item is not file]
            return {id(result): result}
    return {}


def _holds_file(content: Content, uri: str) -> bool:
    return any(each.uri == uri for each in (content, *hosted.outputs_of(content)))


def _without_text(contents: list[Content], parts: list[Part], gone: Text | Reasoning) -> dict[int, Content | None]:
    """Cut one part's text out of the reply. Returns the new content, or `None`, by the `id()` of each that changes.

    The reply's texts and the output's parts are split differently, so the part is found by its offset in the whole.
    """
    if _is_a_steps_progress(gone):
        return {}
    kind: Literal["text", "text_reasoning"] = "text" if isinstance(gone, Text) else "text_reasoning"
    texts = [content for content in contents if content.type == kind]
    shown = [each for each in parts if isinstance(each, Text | Reasoning) and type(each) is type(gone)]
    shown = [each for each in shown if not _is_a_steps_progress(each)]
    if "".join(content.text or "" for content in texts) != "".join(part.text for part in shown):
        # Middleware or a format changed the answer. What the model itself said cannot be lined up, so all of it goes.
        return dict.fromkeys(map(id, texts))
    start = sum(len(part.text) for part in shown if part.part < gone.part)
    end, offset, changed = start + len(gone.text), 0, dict[int, Content | None]()
    for content in texts:
        text = content.text or ""
        rest = text[: max(start - offset, 0)] + text[max(end - offset, 0) :]
        if rest != text or (not text and start <= offset <= end):  # Reasoning may have an empty, encrypted twin.
            changed[id(content)] = Content(kind, text=rest) if rest else None
        offset += len(text)
    return changed


def _is_a_steps_progress(part: Text | Reasoning) -> bool:
    """Whether this is a workflow step's progress text, which is not in history. An agent's own progress text is."""
    return isinstance(part, Text) and part.progress and part.author is not None
