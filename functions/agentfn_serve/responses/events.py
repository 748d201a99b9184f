"""A turn's events as a Responses stream. The same events always give the same sequence numbers."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from agentfn import (
    AgentfnError,
    Citation,
    Ended,
    Event,
    File,
    Reasoning,
    Restarted,
    Started,
    Step,
    Text,
    ToolCall,
    ToolResult,
    Turn,
)
from agentfn_serve.openai_wire.fields import DONE
from agentfn_serve.responses import items
from agentfn_serve.responses.resource import STEP_EVENTS, opened, response
from agentfn_serve.web import sse

_encode = msgspec.json.Encoder().encode
_LAST_EVENTS = {"completed": "response.completed", "failed": "response.failed"}


async def stream(batches: AsyncGenerator[list[Event], None], after: int = -1) -> AsyncGenerator[bytes, None]:
    """One chunk for each batch, leaving out the events up to number `after`."""
    async with aclosing(batches):
        first = await anext(batches)
        assert isinstance(first[0], Started)
        writer = _Writer(first[0].turn, after)
        yield writer.write(first)
        try:
            async for batch in batches:
                yield writer.write(batch)
        except AgentfnError as error:
            yield writer.broken_off(error)


class _EventNames(Struct, frozen=True):
    """The names that differ between a message's text, a refusal and a reasoning item's text."""

    part_events: str
    text_events: str
    index: str
    more: dict[str, Any]


_MESSAGE = _EventNames("response.content_part", "response.output_text", "content_index", {"logprobs": []})
_REFUSAL = _EventNames("response.content_part", "response.refusal", "content_index", {})
_SUMMARY = _EventNames("response.reasoning_summary_part", "response.reasoning_summary_text", "summary_index", {})


class _OpenText(Struct):
    """The message or reasoning item whose text is being streamed."""

    first: Text | Reasoning
    names: _EventNames
    where: dict[str, Any]
    delta: bytes
    """A delta event, with gaps for its text and its number."""
    pieces: list[str] = field(default_factory=list)
    citations: list[Citation] = field(default_factory=list)


class _Writer:
    def __init__(self, turn: Turn, after: int) -> None:
        self._turn, self._after = turn, after
        self._number = -1
        self._chunks: list[bytes] = []
        self._added: list[tuple[int, str]] = []
        """The part number and id of each item so far."""
        self._open_text: _OpenText | None = None
        self._running: dict[str, tuple[int, items.ServerCall]] = {}
        self._queued = False

    def write(self, batch: list[Event]) -> bytes:
        for event in batch:
            open_text = self._open_text
            if open_text and isinstance(event, Text | Reasoning) and event.part == open_text.first.part:
                self._add_text(open_text, event)
            else:
                self._begin(event)
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)

    def broken_off(self, error: AgentfnError) -> bytes:
        """The stream cannot go on, which says nothing of the turn. The event repeats the number to resume after."""
        problem = {"code": error.code, "message": error.message, "param": error.param}
        event = {"type": "error", "sequence_number": max(self._number, self._after), **problem}
        return sse(event | {"error": {"type": "server_error", **problem}}, "error")

    def _begin(self, event: Event) -> None:
        if self._queued:
            self._queued = False
            self._emit("response.in_progress", response=opened(self._turn, "in_progress"))
        broken = isinstance(event, Ended) and (event.turn.cut_short or event.turn.status in ("failed", "cancelled"))
        self._end_text("incomplete" if broken or isinstance(event, Restarted) else "completed")
        match event:
            case Started():
                self._queued = self._turn.background
                status = "queued" if self._queued else "in_progress"
                body = msgspec.Raw(_encode(opened(self._turn, status)))
                self._emit("response.created", response=body)
                self._emit(f"response.{status}", response=body)
            case Text() | Reasoning():
                self._start_text(event)
            case ToolCall():
                self._start_call(event)
            case ToolResult() if event.call_id in self._running:
                self._end_call(event)
            case File():
                self._send_file(event)
            case Step() if STEP_EVENTS in self._turn.extra:
                self._emit("agentfn.step", name=event.name, done=event.done)
            case Restarted():
                self._drop_calls()
                if STEP_EVENTS in self._turn.extra:
                    self._emit("agentfn.restarted", item_ids=[id for part, id in self._added if part >= event.void])
            case Ended():
                self._end(event.turn)

    def _start_text(self, first: Text | Reasoning) -> None:
        item = items.text_item(self._turn, first, "in_progress")
        names = _SUMMARY
        if isinstance(item, items.MessageItem) and isinstance(first, Text):
            names = _REFUSAL if first.refusal else _MESSAGE
        where = {"item_id": item.id, "output_index": self._add(item, first.part), names.index: 0}
        self._emit(f"{names.part_events}.added", **where, part=_content(names, _with_text(first, "", [])))
        kind = f"{names.text_events}.delta"
        delta = sse({"type": kind, **where, **names.more}, kind)[:-3] + b',"delta":%b,"sequence_number":%d}\n\n'
        self._open_text = _OpenText(first, names, where, delta)
        self._add_text(self._open_text, first)

    def _add_text(self, open_text: _OpenText, event: Text | Reasoning) -> None:
        if isinstance(event, Text) and event.citations:
            open_text.citations += event.citations
        if not (text := event.text):
            return
        open_text.pieces.append(text)
        self._number += 1
        if self._number > self._after:
            self._chunks.append(open_text.delta % (_encode(text), self._number))

    def _end_text(self, status: str) -> None:
        open_text, self._open_text = self._open_text, None
        if open_text:
            text, names, where = "".join(open_text.pieces), open_text.names, open_text.where
            whole = _with_text(open_text.first, text, open_text.citations)
            for index, source in enumerate(open_text.citations if names is _MESSAGE else ()):
                added = {"annotation_index": index, "annotation": items.annotation(source)}
                self._emit("response.output_text.annotation.added", **where, **added)
            said = {"refusal" if names is _REFUSAL else "text": text}
            self._emit(f"{names.text_events}.done", **where, **names.more, **said)
            self._emit(f"{names.part_events}.done", **where, part=_content(names, whole))
            self._done(where["output_index"], items.text_item(self._turn, whole, status))

    def _send_file(self, file: File) -> None:
        """Most clients read a citation only from its own event."""
        item = items.file_item(self._turn, file)
        (content,), index = item.content, self._add(replace(item, content=[], status="in_progress"), file.part)
        where = {"item_id": item.id, "output_index": index, "content_index": 0}
        self._emit("response.content_part.added", **where, part=items.output_text(""))
        added = {"annotation_index": 0, "annotation": content["annotations"][0]}
        self._emit("response.output_text.annotation.added", **where, **added)
        self._emit("response.output_text.done", **where, text="", logprobs=[])
        self._emit("response.content_part.done", **where, part=content)
        self._done(index, item)

    def _start_call(self, call: ToolCall) -> None:
        item = items.call_item(self._turn, call, "in_progress")
        index = self._add(item, call.part)
        self._emit("response.mcp_call_arguments.done", item_id=item.id, output_index=index, arguments=item.arguments)
        self._emit("response.mcp_call.in_progress", item_id=item.id, output_index=index)
        self._running[call.call_id] = index, item

    def _end_call(self, result: ToolResult) -> None:
        index, item = self._running.pop(result.call_id)
        items.add_result(item, result)
        self._emit(f"response.mcp_call.{item.status}", item_id=item.id, output_index=index)
        self._done(index, item)

    def _drop_calls(self) -> None:
        for index, item in self._running.values():
            self._done(index, replace(item, status="incomplete"))
        self._running.clear()

    def _end(self, turn: Turn) -> None:
        self._drop_calls()
        for item in items.pause_items(turn):
            self._send_pause(item)
        # If content was deleted, a replay has fewer events than the client saw. It must still get the last one.
        if self._after > self._number + 1:
            self._number = self._after
        body = response(turn)
        self._emit(_LAST_EVENTS.get(body["status"], "response.incomplete"), response=body)
        self._chunks.append(DONE)

    def _send_pause(self, item: items.Item) -> None:
        if isinstance(item, items.FunctionCall):
            index = self._add(replace(item, arguments="", status="in_progress"))
            where = {"item_id": item.id, "output_index": index}
            self._emit("response.function_call_arguments.delta", **where, delta=item.arguments)
            self._emit("response.function_call_arguments.done", **where, name=item.name, arguments=item.arguments)
        else:
            index = self._add(item)
        self._done(index, item)

    def _add(self, item: items.Item, part: int = -1) -> int:
        self._emit("response.output_item.added", output_index=len(self._added), item=item)
        self._added.append((part, item.id))
        return len(self._added) - 1

    def _done(self, index: int, item: items.Item) -> None:
        self._emit("response.output_item.done", output_index=index, item=item)

    def _emit(self, kind: str, /, **fields: Any) -> None:
        self._number += 1
        if self._number > self._after:
            self._chunks.append(sse({"type": kind, "sequence_number": self._number, **fields}, kind))


def _with_text(part: Text | Reasoning, text: str, citations: list[Citation]) -> Text | Reasoning:
    return replace(part, text=text, citations=tuple(citations)) if isinstance(part, Text) else replace(part, text=text)


def _content(names: _EventNames, part: Text | Reasoning) -> dict[str, Any]:
    if isinstance(part, Text) and names is not _SUMMARY:
        return items.text_content(part)
    return items.summary_text(part.text)
