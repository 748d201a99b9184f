"""A turn as the items that the Responses API shows.

An item's id ends with its turn and its place in that turn. The place is `3` for part 3 of the output, `p3` for pause 3,
`a3` for answer 3, `i3` for message 3 of the input, and `i3c0` for the first call or result in that message.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from agent_framework import Content
from msgspec import Struct

from agentfn import Citation, File, Pause, Reasoning, Text, ToolCall, ToolResult, Turn, item_id, paused_turn
from agentfn_serve.web import as_text


class Item(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    id: str
    author: str | None = None
    """The workflow step that is speaking."""
    response_id: str | None = None
    """Set in a conversation's listing, as is `pending`."""
    pending: bool = False
    """A pause that the conversation is waiting on."""


class MessageItem(Item, tag="message"):
    role: str
    status: str
    content: list[dict[str, Any]]
    phase: str | None = None


class ReasoningItem(Item, tag="reasoning"):
    summary: list[dict[str, Any]]
    progress: bool = False
    """A workflow's intermediate output, and not a model's reasoning."""
    encrypted_content: str | None = None
    """What the model needs back with the call that follows, in a response that is not stored."""


class ServerCall(Item, tag="mcp_call"):
    server_label: str
    name: str
    arguments: str
    status: str
    output: str | None = None
    error: dict[str, Any] | None = None
    approval_request_id: str | None = None


class ApprovalRequest(Item, tag="mcp_approval_request"):
    server_label: str
    name: str
    arguments: str


class ApprovalResponse(Item, tag="mcp_approval_response"):
    approval_request_id: str
    approve: bool


class FunctionCall(Item, tag="function_call"):
    call_id: str
    name: str
    arguments: str
    status: str


class FunctionOutput(Item, tag="function_call_output"):
    call_id: str
    output: str | list[dict[str, Any]]
    status: str


def output_items(turn: Turn) -> list[Item]:
    items: list[Item] = []
    running: dict[str, ServerCall] = {}
    for part in turn.output:
        match part:
            case Text() | Reasoning():
                items.append(text_item(turn, part, "completed"))
            case File():
                items.append(file_item(turn, part))
            case ToolCall():
                running[part.call_id] = call = call_item(turn, part, "incomplete")
                items.append(call)
            case ToolResult() if part.call_id in running:
                add_result(running.pop(part.call_id), part)
    if turn.cut_short and items and isinstance(items[-1], MessageItem):
        items[-1].status = "incomplete"
    return items + pause_items(turn) if turn.pauses else items


def text_item(turn: Turn, part: Text | Reasoning, status: str) -> MessageItem | ReasoningItem:
    """A workflow's intermediate output becomes a reasoning item, so that it stays out of `output_text`.

    An item that is `in_progress` has no text yet, because that follows in the stream's events.
    """
    empty = status == "in_progress"
    if isinstance(part, Text) and (part.phase or not part.progress):
        content, id = [] if empty else [text_content(part)], item_id("msg", turn.id, part.part)
        phase = "commentary" if part.progress else part.phase
        return MessageItem(id=id, role="assistant", status=status, content=content, author=part.author, phase=phase)
    summary, id = [] if empty else [summary_text(part.text)], item_id("rs", turn.id, part.part)
    return ReasoningItem(id=id, summary=summary, author=part.author, progress=isinstance(part, Text))


def text_content(part: Text) -> dict[str, Any]:
    return {"type": "refusal", "refusal": part.text} if part.refusal else output_text(part.text, part.citations)


def output_text(text: str, citations: Sequence[Citation] = ()) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": list(map(annotation, citations)), "logprobs": []}


def annotation(source: Citation) -> dict[str, Any]:
    if source.url is None:
        return {"type": "file_citation", "file_id": source.file_id or "", "filename": source.title, "index": source.end}
    place = {"start_index": source.start, "end_index": source.end}
    return {"type": "url_citation", "url": source.url, "title": source.title, **place}


def summary_text(text: str) -> dict[str, Any]:
    return {"type": "summary_text", "text": text}


def file_item(turn: Turn, file: File) -> MessageItem:
    """The API's only place for a file that is in no file store is a citation."""
    citation = annotation(Citation(0, 0, file.name or "", file.uri))
    content = output_text("") | {"annotations": [citation | {"media_type": file.media_type}]}
    # The SDK would try to parse the empty text as the structured answer, unless it is commentary.
    id, phase = item_id("msg", turn.id, file.part), "commentary" if file.progress else None
    return MessageItem(id=id, role="assistant", status="completed", content=[content], phase=phase)


def call_item(turn: Turn, call: ToolCall, status: str) -> ServerCall:
    return ServerCall(
        id=item_id("mcp", turn.id, call.part),
        server_label=turn.target,
        name=call.name,
        arguments=call.arguments,
        status=status,
        approval_request_id=call.approval_id,
        author=call.author,
    )


def add_result(call: ServerCall, result: ToolResult) -> None:
    if result.failed:
        call.status, call.error = "failed", {"type": "mcp_tool_execution_error", "content": result.result}
    else:
        call.status, call.output = "completed", result.result


def pause_items(turn: Turn) -> list[Item]:
    items: list[Item] = []
    for number, pause in enumerate(turn.pauses):
        if pause.attached:
            id = item_id("rs", turn.id, f"p{number}")
            items.append(ReasoningItem(id=id, summary=[], encrypted_content=pause.attached))
        items.append(_pause_item(turn, pause, number))
    return items


def _pause_item(turn: Turn, pause: Pause, number: int) -> Item:
    name, arguments, author = pause.name, pause.arguments, pause.author
    if pause.kind == "approval":
        return ApprovalRequest(id=pause.id, server_label=turn.target, name=name, arguments=arguments, author=author)
    id = item_id("fc", turn.id, f"p{number}")
    return FunctionCall(id=id, call_id=pause.id, name=name, arguments=arguments, status="completed", author=author)


def input_items(turn: Turn, parent: Turn | None) -> list[Item]:
    """The turn's answers, and then its messages. `parent` tells an approval from a request for a bool."""
    kinds = {pause.id: pause.kind for pause in parent.pauses} if parent else {}
    items, messages, index = list[Item](), turn.input, 0
    for number, (pause, answer) in enumerate(turn.answers.items()):
        if isinstance(answer, bool) and kinds.get(pause, "approval") == "approval":
            id = item_id("mcpa", turn.id, f"a{number}")
            items.append(ApprovalResponse(id=id, approval_request_id=pause, approve=answer))
        elif paused_turn(pause):
            text = as_text(answer)
            id = item_id("fco", turn.id, f"a{number}")
            items.append(FunctionOutput(id=id, call_id=pause, output=text, status="completed"))
            # History has a workflow's answer as a user's message too, which is not to be listed twice.
            index += index < len(messages) and messages[index].text == text
    for place, message in enumerate(messages[index:], index):
        items += _message_items(turn, f"i{place}", message.role, message.contents)
    return items


def _message_items(turn: Turn, place: str, role: str, contents: list[Content]) -> Iterator[Item]:
    if parts := _parts(contents, role):
        yield MessageItem(id=item_id("msg", turn.id, place), role=role, status="completed", content=parts)
    for number, content in enumerate(contents):
        call_id, suffix = content.call_id or "", f"{place}c{number}"
        if content.type == "function_call":
            arguments = as_text(content.arguments or "{}")
            id, name = item_id("fc", turn.id, suffix), content.name or ""
            yield FunctionCall(id=id, call_id=call_id, name=name, arguments=arguments, status="completed")
        elif content.type == "function_result":
            results = content.items or ()
            output = _parts(list(results), "tool") if any(each.uri for each in results) else str(content.result or "")
            yield FunctionOutput(id=item_id("fco", turn.id, suffix), call_id=call_id, output=output, status="completed")


def _parts(contents: list[Content], role: str) -> list[dict[str, Any]]:
    parts = []
    for content in contents:
        if content.type == "text":
            text = content.text or ""
            parts.append(output_text(text) if role == "assistant" else {"type": "input_text", "text": text})
        elif content.uri and (content.media_type or "").startswith("image/"):
            detail = content.additional_properties.get("detail", "auto")
            parts.append({"type": "input_image", "image_url": content.uri, "detail": detail})
        elif content.uri:
            field = "file_data" if content.type == "data" else "file_url"
            parts.append({"type": "input_file", field: content.uri, "filename": content.name})
    return parts
