"""Joins the pieces of text in a model's event stream, before the SDK and the framework spend their work on each.

Nearly all that a streamed token costs is paid for each event: in the HTTP client, the SDK's types and the framework's
layers. So a reply's first pieces go straight through, and later ones wait a moment for those that follow them.
"""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Any

import httpx2
import msgspec
from msgspec import Struct

_HOLD_SECONDS = 0.022
"""With the time to read what has come, a piece is passed on within 25 ms."""
_READ_SECONDS = 0.001
_PROMPT_PIECES = 3
"""How many pieces of text go on at once. A reply that is no longer than this never waits."""

_EVENT_END = re.compile(rb"(\r?\n\r?\n|\r\r)")
_EVENT = re.compile(rb"((?:event: ?[\w.]+\r?\n)?data: ?)(\{[^\r\n]*\})")
_DATA = re.compile(rb"(?:^|[\r\n])data:[ \t]*\S")
_RESPONSES_TYPES = {f"response.{kind}.delta" for kind in ("output_text", "reasoning_text", "reasoning_summary_text")}
_TEXT_FIELDS = ("content", "reasoning_content", "reasoning", "text", "thinking")
"""Where a `delta` object has its text: the first three in Chat Completions, and the others in Anthropic's Messages."""
_OF_NO_ACCOUNT = ("obfuscation", "sequence_number", "created")
"""Fields that differ between pieces of one text, and that nothing reads."""

_decode = msgspec.json.Decoder(dict[str, Any]).decode


def join_pieces(response: httpx2.Response) -> None:
    """Put the joining between a streamed response and its reader. Any other response is left as it is."""
    is_events = response.headers.get("content-type", "").startswith("text/event-stream")
    if is_events and "content-encoding" not in response.headers and isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _JoiningStream(response.stream)


class _JoiningStream(httpx2.AsyncByteStream):
    def __init__(self, source: httpx2.AsyncByteStream) -> None:
        self._source = source
        self._chunks: list[bytes] = []
        self._ready = asyncio.Event()
        self._pieces = 0
        self._reading: asyncio.Task[None] | None = None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # A task of its own, because a read cannot be given up halfway to pass on what came before it.
        if (reading := self._reading) is None:  # OpenAI's SDK starts a second loop after `[DONE]`, to read to the end.
            self._reading = reading = asyncio.create_task(self._read())
            reading.add_done_callback(lambda _: self._ready.set())
        unfinished = bytearray()
        while self._chunks or not reading.done():
            await self._ready.wait()
            if not reading.done():
                self._ready.clear()
            seen = max(len(unfinished) - 3, 0)
            unfinished += b"".join(self._chunks)
            self._chunks.clear()
            if _EVENT_END.search(unfinished, seen):
                *events, rest = _EVENT_END.split(unfinished)
                unfinished = bytearray(rest)
                yield self._join(events)
        if unfinished:
            yield bytes(unfinished)
        reading.result()

    async def aclose(self) -> None:
        if self._reading and not self._reading.done():
            self._reading.cancel()
            await asyncio.wait([self._reading])
        if self._reading and not self._reading.cancelled():
            self._reading.exception()  # The reader has gone, and has no use for it.
        await self._source.aclose()

    async def _read(self) -> None:
        async for chunk in self._source:
            is_first = not self._chunks
            self._chunks.append(chunk)
            if self._pieces < _PROMPT_PIECES:
                self._ready.set()
            elif is_first:
                # Sleeping here lets the socket fill, so that many events take one read and one wake-up.
                await asyncio.sleep(_HOLD_SECONDS)
                asyncio.get_running_loop().call_later(_READ_SECONDS, self._ready.set)

    def _join(self, events: list[bytes]) -> bytes:
        """`events` has each event, and then the blank line that ends it."""
        joined: list[bytes] = []
        run: _Piece | None = None
        for event, end in zip(events[::2], events[1::2], strict=True):
            piece = _piece_in(event, end)
            self._pieces += piece is not None
            if piece and run and (piece.field, piece.data) == (run.field, run.data):
                run.texts += piece.texts
                continue
            if run:
                joined.append(run.encode())
            # Some gateways keep a connection alive with events that have no data, and OpenAI's SDK fails on those.
            if (run := piece) is None and _DATA.search(event):
                joined += event, end
        return b"".join([*joined, run.encode() if run else b""])


class _Piece(Struct):
    """An event that holds a piece of text and nothing else of note. `data` is without the text."""

    event: bytes
    start: bytes
    data: dict[str, Any]
    ignored: dict[str, Any]
    holder: dict[str, Any]
    field: str
    texts: list[str]

    def encode(self) -> bytes:
        if len(self.texts) == 1:
            return self.event
        self.holder[self.field] = "".join(self.texts)
        return b"".join((self.start, msgspec.json.encode(self.data | self.ignored), b"\n\n"))


def _piece_in(event: bytes, end: bytes) -> _Piece | None:
    # Whatever is not of a known shape, such as half of an emoji, goes on unchanged for the SDK to judge.
    try:
        if (found := _EVENT.fullmatch(event)) and (place := _text_in(data := _decode(found[2]))):
            holder, field = place
            if isinstance(text := holder.pop(field), str) and text:
                ignored = {name: data.pop(name) for name in _OF_NO_ACCOUNT if name in data}
                return _Piece(event + end, found[1], data, ignored, holder, field, [text])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return None


def _text_in(data: dict[str, Any]) -> tuple[dict[str, Any], str] | None:
    """The object that holds an event's text and the field's name, unless the event says anything that adds up."""
    if data.get("type") in _RESPONSES_TYPES:
        return None if data.get("logprobs") else (data, "delta")
    (choice,) = [data] if data.get("type") == "content_block_delta" else data["choices"]
    if data.get("usage") or choice.get("finish_reason") or choice.get("logprobs"):
        return None
    said = [name for name, value in choice["delta"].items() if value and name not in ("role", "type")]
    return (choice["delta"], said[0]) if len(said) == 1 and said[0] in _TEXT_FIELDS else None
