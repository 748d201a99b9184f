"""Gives a Chat Completions reply the form that OpenAI's have, which is the only one that the framework reads.

Servers that copy the API leave fields out, set them to null, or put them elsewhere. The SDK passes all that on.
"""

import json
import secrets
from collections.abc import AsyncIterator
from typing import Any, Self

from msgspec import Struct, field

from agentfn.messages import json_or_text
from agentfn.models.providers.responses import require_reply
from agentfn.models.reports import broken_call, unfinished

_YEAR_5000 = 95_617_584_000


def mend_reply(raw: Any) -> None:
    """For a reply that is not streamed."""
    require_reply(raw)
    _mend_envelope(raw)
    for choice in raw.choices:
        _mend_choice(raw, choice, "message")
        for call in choice.message.tool_calls or ():
            if call.type != "custom":
                _mend_call(call)
                call.id = call.id or _new_id()


def mending_streams(sdk: Any) -> Any:
    """The SDK's client, with its streams mended. The framework reads a chunk before any hook of its own."""
    completions = sdk.chat.completions

    async def create(**request: Any) -> Any:
        reply = await completions.create(**request)
        return _MendedStream(reply) if request.get("stream") else reply

    return _Overlay(sdk, chat=_Overlay(sdk.chat, completions=_Overlay(completions, create=create)))


class _Overlay:
    """Another object, with some of its attributes replaced."""

    def __init__(self, under: Any, **replaced: Any) -> None:
        self._under = under
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_under"), name)


class _MendedStream(_Overlay):
    """The stream may be a tracer's stand-in for the SDK's, so only `async with` and `async for` are asked of it."""

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._entered = stream
        self._chunks: AsyncIterator[Any] | None = None
        self._id: str | None = None
        self._calls: list[_StreamedCall] = []

    async def __aenter__(self) -> Self:
        self._entered = await self._under.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> Any:
        return await self._under.__aexit__(*error)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._chunks is None:
            self._chunks = aiter(self._entered)
        while not hasattr(chunk := await anext(self._chunks), "choices"):  # Some gateways send `data: null`.
            pass
        # The framework begins another message wherever the id changes, as some servers' does with each chunk.
        self._id = self._id or chunk.id
        if chunk.id != self._id:
            chunk.id = self._id
        _mend_envelope(chunk)
        if not chunk.choices:
            _mend_empty(chunk)
        for choice in chunk.choices:
            _mend_choice(chunk, choice, "delta")
            for piece in choice.delta.tool_calls or ():
                choice.index = choice.index or 0
                self._number(piece)
        return chunk

    def _number(self, piece: Any) -> None:
        """Give a piece the index and id of its call. Some servers number all calls alike, or not at all."""
        _mend_call(piece)
        call = self._call_before(piece)
        if call is None or call.is_followed_by(piece):
            self._calls.append(call := _StreamedCall(len(self._calls), piece.index, piece.id, piece.id or _new_id()))
        call.name = call.name or piece.function.name
        call.arguments.append(piece.function.arguments or "")
        piece.index, piece.id = call.number, call.id

    def _call_before(self, piece: Any) -> "_StreamedCall | None":
        """The call that this piece may belong to: the latest with its index, or else with its id, or else the last."""
        for call in reversed(self._calls):
            numbered = piece.index is not None and call.given_index is not None
            if call.given_index == piece.index if numbered else piece.id in (None, call.given_id):
                return call
        goes_on = piece.index is None and piece.function.arguments and not piece.function.name
        return self._calls[-1] if goes_on and self._calls else None


class _StreamedCall(Struct):
    number: int
    given_index: int | None
    given_id: str | None
    id: str
    name: str | None = None
    arguments: list[str] = field(default_factory=list)

    def is_followed_by(self, piece: Any) -> bool:
        """Whether this piece begins another call. A name alone does not show that, since some servers repeat it."""
        name, arguments = piece.function.name, piece.function.arguments
        if not (name and self.name):
            return False
        if piece.id or self.given_id:
            return piece.id not in (None, self.given_id)
        opens_an_object = (arguments or "").lstrip().startswith("{")
        return name != self.name or (opens_an_object and isinstance(json_or_text("".join(self.arguments)), dict))


def _mend_envelope(raw: Any) -> None:
    if not (isinstance(raw.created, int) and 0 <= raw.created < _YEAR_5000):  # Missing, or in milliseconds.
        raw.created = 0
    if raw.usage and not (raw.usage.prompt_tokens or raw.usage.completion_tokens or raw.usage.total_tokens):
        raw.usage = None  # In a stream it would replace the real count.
    if groq := (raw.model_extra or {}).get("x_groq"):
        _take_usage(raw, groq)


def _mend_empty(chunk: Any) -> None:
    """A chunk with no choices may still hold an error, or sources that the framework would pass over with it."""
    from openai.types.chat.chat_completion_chunk import Choice

    extra = chunk.model_extra or {}
    if chunk.object == "error":
        raise unfinished("was marked as failed by its provider", extra)
    chunk.choices = [Choice.construct()] if extra.get("citations") or extra.get("search_results") else []


def _mend_choice(raw: Any, choice: Any, said: str) -> None:
    """`said` is the name of the field that holds what the model said."""
    if extra := choice.model_extra:
        if extra.get("error"):
            raise unfinished("was marked as failed by its provider", extra["error"])
        _take_usage(raw, extra)  # Moonshot puts it here.
    if getattr(choice, said) is None:
        from openai.types.chat.chat_completion_chunk import ChoiceDelta

        setattr(choice, said, ChoiceDelta.construct())
    if choice.finish_reason:  # Gemini adds a cause, as in `content_filter: RECITATION`.
        choice.finish_reason = str(choice.finish_reason).partition(":")[0]
        if choice.finish_reason == "function_call_filter":
            raise broken_call()


def _take_usage(raw: Any, holder: Any) -> None:
    if raw.usage is None and isinstance(holder, dict) and isinstance(holder.get("usage"), dict):
        from openai.types import CompletionUsage

        raw.usage = CompletionUsage.construct(**holder["usage"])


def _mend_call(call: Any) -> None:
    if call.function is None:
        from openai.types.chat.chat_completion_chunk import ChoiceDeltaToolCallFunction

        call.function = ChoiceDeltaToolCallFunction.construct()
    if not isinstance(call.function.arguments, str | None):
        call.function.arguments = json.dumps(call.function.arguments)
    call.id = None if call.id in (None, "") else str(call.id)


def _new_id() -> str:
    return f"call_{secrets.token_hex(12)}"
