"""A turn as a chat completion, whole or in chunks. Both add up to the same message."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

import msgspec

from agentfn import (
    AgentfnError,
    Citation,
    Conflict,
    Ended,
    Event,
    File,
    Pause,
    Reasoning,
    Started,
    Text,
    Turn,
    json_or_text,
)
from agentfn_serve.chat.request import REQUEST_APPROVAL
from agentfn_serve.openai_wire.fields import DONE, renamed
from agentfn_serve.web import plain_error, sse

WIRE_NAMES = {
    "target": "model",
    "input": "messages",
    "answers": "messages",
    "parent": "messages",
    "instructions": "messages",
    "idempotency_key": "Idempotency-Key",
    "reasoning": "reasoning_effort",
    "allow_multiple_tool_calls": "parallel_tool_calls",
}
_encode = msgspec.json.Encoder().encode


class _MessageBuilder:
    """Sorts parts into the answer, a refusal and the reasoning, with a blank line between those of each."""

    def __init__(self) -> None:
        self.annotations: list[dict[str, Any]] = []
        self._last: dict[str, int] = {}
        self._length = self._start = 0
        """How long the answer is, and where its latest part begins."""

    def add(self, part: Text | Reasoning | File) -> tuple[str, str]:
        """The message's field, and the text to add to it."""
        if isinstance(part, File):
            image = "!" if (part.media_type or "").startswith("image/") else ""
            field = "reasoning_content" if part.progress else "content"
            label, text = "", f"{image}[{part.name or 'file'}]({part.uri})"
        elif isinstance(part, Text) and not part.progress:
            field, label, text = "refusal" if part.refusal else "content", "", part.text
        else:
            field, label, text = "reasoning_content", part.author or "", part.text
        if (last := self._last.get(field)) != part.part:
            self._last[field], gap = part.part, "" if last is None else "\n\n"
            self._start = self._length + len(gap)
            text = gap + (f"{label}: {text}" if label else text)
        if field == "content":
            self._length += len(text)
            if isinstance(part, Text) and part.citations:
                self.annotations += [_annotation(source, self._start) for source in part.citations]
        return field, text


def _annotation(source: Citation, offset: int) -> dict[str, Any]:
    """The API has only this one kind, so a source that is a file has its name and an empty link."""
    place = {"start_index": source.start + offset, "end_index": source.end + offset}
    return {"type": "url_citation", "url_citation": {"url": source.url or "", "title": source.title, **place}}


def completion(turn: Turn) -> dict[str, Any]:
    if error := _failure(turn):
        raise error
    builder, texts = _MessageBuilder(), dict[str, list[str]]()
    for part in turn.output:
        if isinstance(part, Text | Reasoning | File):
            field, text = builder.add(part)
            texts.setdefault(field, []).append(text)
    message: dict[str, Any] = {
        "role": "assistant",
        "content": None if turn.pauses or turn.refused else "",
        "refusal": None,
    }
    message |= {field: "".join(pieces) for field, pieces in texts.items()}
    if builder.annotations:
        message["annotations"] = builder.annotations
    if turn.pauses:
        message["tool_calls"] = [_tool_call(pause) for pause in turn.pauses]
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(turn)}
    return {**_heading(turn, "chat.completion"), "choices": [choice], "usage": _usage(turn), **_left_out(turn)}


async def chunks(batches: AsyncGenerator[list[Event], None], *, usage: bool) -> AsyncGenerator[bytes, None]:
    builder, template = _MessageBuilder(), b""
    async with aclosing(batches):
        async for batch in batches:
            ready = []
            for event in batch:
                if isinstance(event, Text | Reasoning | File):
                    field, text = builder.add(event)
                    ready.append(template % (_encode({field: text}), b"null"))
                elif isinstance(event, Started):
                    template = _template(event.turn)
                    ready.append(template % (b'{"role":"assistant","content":""}', b"null"))
                elif isinstance(event, Ended):
                    if builder.annotations:  # In one chunk: the SDK cannot join lists that have no indexes.
                        ready.append(template % (_encode({"annotations": builder.annotations}), b"null"))
                    ready += _last_chunks(event.turn, template, usage)
            yield b"".join(ready)


def _template(turn: Turn) -> bytes:
    """A chunk, with gaps for its delta and its finish reason."""
    heading = _encode(_heading(turn, "chat.completion.chunk"))[:-1]
    return b"data: " + heading + b',"choices":[{"index":0,"delta":%b,"finish_reason":%b}]}\n\n'


def _last_chunks(turn: Turn, template: bytes, usage: bool) -> Iterator[bytes]:
    if error := _failure(turn):
        yield b"data: %b\n\n" % bytes(plain_error(renamed(error, WIRE_NAMES)).body)
    else:
        for index, pause in enumerate(turn.pauses):
            yield template % (_encode({"tool_calls": [{"index": index, **_tool_call(pause)}]}), b"null")
        last = {"index": 0, "delta": {}, "finish_reason": _finish_reason(turn)}
        yield sse({**_heading(turn, "chat.completion.chunk"), "choices": [last], **_left_out(turn)})
        if usage:
            yield sse({**_heading(turn, "chat.completion.chunk"), "choices": [], "usage": _usage(turn)})
    yield DONE


def _failure(turn: Turn) -> AgentfnError | None:
    return Conflict("The turn was cancelled.", code="turn_cancelled") if turn.status == "cancelled" else turn.error


def _heading(turn: Turn, kind: str) -> dict[str, Any]:
    id = f"chatcmpl-{turn.id.removeprefix('resp_')}"
    return {"id": id, "object": kind, "created": int(turn.created_at), "model": turn.target}


def _tool_call(pause: Pause) -> dict[str, Any]:
    name, arguments = pause.name, pause.arguments
    if pause.kind == "approval":
        name, arguments = REQUEST_APPROVAL, _encode({"name": name, "arguments": json_or_text(arguments)}).decode()
    attached = {"extra_content": {"agentfn": pause.attached}} if pause.attached else {}
    return {"id": pause.id, "type": "function", "function": {"name": name, "arguments": arguments}, **attached}


def _left_out(turn: Turn) -> dict[str, Any]:
    return {"agentfn": {"turns_left_out": turn.left_out}} if turn.left_out else {}


def _finish_reason(turn: Turn) -> str:
    return "tool_calls" if turn.pauses else turn.cut_short or "stop"


def _usage(turn: Turn) -> dict[str, Any]:
    return {
        "prompt_tokens": turn.usage.input_tokens,
        "completion_tokens": turn.usage.output_tokens,
        "total_tokens": turn.usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": turn.usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": turn.usage.reasoning_tokens},
    }
