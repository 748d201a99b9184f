"""A turn as a tool's result. Some clients show a model only the content, and others only the structured part."""

import base64
import math
from urllib.parse import quote, unquote_to_bytes

import mcp_types as types
from mcp_types.version import is_version_at_least

from agentfn import AgentfnError, File, Pause, Turn, as_json
from agentfn_serve.mcp.exchange import Exchange
from agentfn_serve.mcp.rpc import Json, dump
from agentfn_serve.sources import source_fields, source_list
from agentfn_serve.web import as_text

OUTPUT_SCHEMA: Json = {
    "type": "object",
    "properties": {
        "text": {"type": "string", "description": "The answer."},
        "status": {"type": "string", "enum": ["completed", "paused", "running", "failed", "cancelled"]},
        "thread_id": {"type": "string", "description": "Send this with the next message."},
        "value": {"description": "The answer as JSON, if it is typed."},
        "files": {"type": "array", "items": {"type": "object"}, "description": "The files in the content."},
        "pauses": {"type": "array", "items": {"type": "object"}, "description": "What a paused turn waits for."},
        "cut_short": {"type": "string", "description": "Why the answer is not whole."},
        "turns_left_out": {"type": "integer", "description": "How many old turns the model had no room for."},
        "citations": {"type": "array", "items": {"type": "object"}, "description": "The answer's sources."},
        "refusal": {"type": "boolean", "description": "The model declined, and the text says why."},
    },
    "required": ["text", "status"],
}


def of_turn(exchange: Exchange, turn: Turn, note: str = "") -> Json:
    """An ended turn. `note` follows its answer, in place of the advice on approvals."""
    thread_id = turn.thread_id if turn.stored else None
    if turn.error:
        return of_error(turn.error, thread_id)
    if turn.status == "cancelled":
        return notice("The turn was cancelled, or what it asked for was declined.", "cancelled", thread_id)
    advice = [_how_to_answer(exchange, turn, pause) for pause in turn.pauses if not note or pause.kind == "input"]
    text = "\n\n".join(filter(None, [turn.text, note, *advice]))
    files = [part for part in turn.output if isinstance(part, File)]
    blocks = [_file_block(turn, file, exchange.call.version) for file in files]
    if sources := source_list(turn):
        blocks.append(types.TextContent(text=sources))
    if turn.cut_short:
        blocks.append(types.TextContent(text=f"The answer was cut short: {turn.cut_short}."))
    more = {
        "value": None if turn.value is None else as_json(turn.value),
        "files": [_file_entry(file) for file in files] or None,
        "pauses": [_pause_entry(pause) for pause in turn.pauses] or None,
        "cut_short": turn.cut_short,
        "turns_left_out": turn.left_out or None,
        "citations": [source_fields(source) for source in turn.citations] or None,
        "refusal": turn.refused or None,
    }
    return _result(text, turn.status, thread_id, blocks, more)


def of_error(error: AgentfnError, thread_id: str | None = None) -> Json:
    if error.turn and error.turn.stored:
        thread_id = error.turn.thread_id
    return notice(explain(error), "failed", thread_id)


def explain(error: AgentfnError) -> str:
    text = error.message
    if error.param == "background":
        text += " Over MCP, a client asks for that by declaring the tasks extension."
    if error.tools_ran:
        text += " A tool had already run, so calling again may repeat its effect."
    elif error.retry_after is not None:
        text += f" Try again in {math.ceil(error.retry_after)} s."
    return text


def notice(text: str, status: str, thread_id: str | None) -> Json:
    return _result(text, status, thread_id, [], {})


def _result(text: str, status: str, thread_id: str | None, blocks: list[types.ContentBlock], more: Json) -> Json:
    content = [types.TextContent(text=text), *blocks] if text or not blocks else blocks
    if thread_id:
        content.append(types.TextContent(text=f"thread_id: {thread_id}"))
    fields = {"text": text, "status": status, "thread_id": thread_id, **more}
    structured = {name: value for name, value in fields.items() if value is not None}
    failed = status in ("failed", "cancelled")
    return dump(types.CallToolResult(content=content, structured_content=structured, is_error=failed))


def _how_to_answer(exchange: Exchange, turn: Turn, pause: Pause) -> str:
    if pause.kind == "input":
        schema = as_text(pause.response_schema)
        if len(turn.pauses) > 1:
            form = f'the JSON {{"{pause.id}": ANSWER}}, where ANSWER fits {schema}'
        else:
            form = "the answer" if pause.response_schema == {"type": "string"} else f"JSON that fits {schema}"
        return (
            f"The workflow is waiting for an answer about: {as_text(pause.data)}\n"
            f"Call this tool again with the thread_id and, as the message, {form}"
        )
    waiting = f"{pause.name}({pause.arguments}) is waiting for a person's approval, and you cannot answer for them."
    if not exchange.service.host.target(turn.target).serves("responses"):  # The playground could not open the thread.
        return f"{waiting} Tell the user that it needs an MCP client that can show forms. Any message declines it."
    page = f"{exchange.service.base_url(exchange.request)}/#thread={turn.thread_id}"
    return (
        f"{waiting} Ask the user to open {page} (or to answer {pause.id} through the Responses API). "
        "Afterwards, call this tool with the thread_id and no message to learn the outcome. "
        "Any message that you send before then declines it."
    )


def _pause_entry(pause: Pause) -> Json:
    details = {"data": pause.data, "response_schema": pause.response_schema}
    return {"id": pause.id, "kind": pause.kind} | (
        details if pause.kind == "input" else {"name": pause.name, "arguments": pause.arguments}
    )


def _file_entry(file: File) -> Json:
    fields = {"name": file.name, "media_type": file.media_type, "uri": not file.uri.startswith("data:") and file.uri}
    return {name: value for name, value in fields.items() if value}


def _file_block(turn: Turn, file: File, version: str) -> types.ContentBlock:
    name = file.name or f"file-{file.part}"
    if not file.uri.startswith("data:"):
        if is_version_at_least(version, "2025-06-18"):
            return types.ResourceLink(uri=file.uri, name=name, mime_type=file.media_type)
        return types.TextContent(text=f"{name}: {file.uri}")
    header, _, data = file.uri.removeprefix("data:").partition(",")
    if not header.endswith(";base64"):
        data = base64.b64encode(unquote_to_bytes(data)).decode()
    kind = file.media_type or header.partition(";")[0] or "application/octet-stream"
    if kind.startswith("image/"):
        return types.ImageContent(data=data, mime_type=kind)
    if kind.startswith("audio/") and is_version_at_least(version, "2025-03-26"):
        return types.AudioContent(data=data, mime_type=kind)
    uri = f"agentfn://{turn.id}/{file.part}/{quote(name, safe='')}"
    return types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri, mime_type=kind, blob=data))
