"""Gemini's own API, `generateContent`."""

import base64
import secrets
from collections.abc import Collection
from typing import Any

from agent_framework import Annotation, ChatResponse, ChatResponseUpdate, Content, Message

from agentfn.models.providers.base import (
    NO_SYSTEM_ROLE_QUIRK,
    UNSIGNED,
    Options,
    Provider,
    Reader,
    citation,
    is_inline,
    is_reasoning,
    media_type,
)
from agentfn.models.reports import broken_call
from agentfn.targets import framework, hosted
from agentfn.transcript import is_call, with_contents

_SIGNATURE = "thought_signature"
_LEVELS = {"none": "minimal", "xhigh": "high", "max": "high"}
_BROKEN_CALLS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL")


class _GeminiReader(Reader):
    """The framework drops pictures, sources and the signatures of text, and takes a broken call for a good one.

    It also gives the code that Gemini runs, and that code's output, as words of the answer.
    """

    def __init__(self) -> None:
        self._said: list[str] = []
        self._code_id: str | None = None

    def whole(self, response: ChatResponse[Any]) -> None:
        self._read(response.raw_representation, response.messages[0].contents, response.usage_details, streamed=False)

    def piece(self, update: ChatResponseUpdate) -> None:
        usage = update.contents[-1].usage_details if update.contents else None
        self._read(update.raw_representation, update.contents, usage, streamed=True)

    def _read(self, raw: Any, contents: list[Content], usage: Any, *, streamed: bool) -> None:
        if usage:  # Thoughts are billed as output, and what a hosted tool read as input.
            counts = raw.usage_metadata
            usage["output_token_count"] = (counts.candidates_token_count or 0) + (counts.thoughts_token_count or 0)
            usage["input_token_count"] = (counts.prompt_token_count or 0) + (counts.tool_use_prompt_token_count or 0)
        if not raw.candidates:
            return
        candidate = raw.candidates[0]
        parts = (candidate.content and candidate.content.parts) or []
        for index, part in enumerate(parts):
            if part.executable_code or part.code_execution_result:
                before = set(map(id, parts[:index]))
                at = max((n + 1 for n, each in enumerate(contents) if id(each.raw_representation) in before), default=0)
                contents[at:] = [self._code(part), *(c for c in contents[at:] if c.raw_representation is not part)]
        texts = [each for each in contents if each.type == "text"]
        if candidate.finish_reason and candidate.finish_reason.name in _BROKEN_CALLS:
            raise broken_call()
        for text in texts:
            self._said.append(text.text or "")
            _keep_signature(text, text.raw_representation)
            text.merge_mode = text.merge_mode if text.text else None  # It only carries a signature, and opens no block.
        if sources := self._sources(candidate.grounding_metadata):
            if streamed or not texts:
                contents.append(Content.from_text("", annotations=sources, merge_mode="append" if streamed else None))
            else:
                texts[0].annotations = sources
        for part in parts:
            if part.inline_data and not part.thought:
                contents.append(Content.from_data(part.inline_data.data, part.inline_data.mime_type))
                _keep_signature(contents[-1], part)

    def _code(self, part: Any) -> Content:
        if code := part.executable_code:
            self._code_id = f"code_{secrets.token_hex(12)}"
            inputs = [Content.from_text(code.code or "")]
            content = Content.from_code_interpreter_tool_call(call_id=self._code_id, inputs=inputs)
        else:
            result = part.code_execution_result
            status = "completed" if result.outcome in (None, "OUTCOME_OK") else "failed"
            outputs = [Content.from_text(result.output or "")]
            content = Content.from_code_interpreter_tool_result(call_id=self._code_id, outputs=outputs, status=status)
        content.raw_representation = part
        _keep_signature(content, part)
        return content

    def _sources(self, grounding: Any) -> list[Annotation]:
        if not (grounding and grounding.grounding_chunks):
            return []
        said, places = "".join(self._said).encode(errors="replace"), dict[int, list[tuple[int, int]]]()
        for support in grounding.grounding_supports or ():
            ends = (support.segment.start_index, support.segment.end_index)
            start, end = (len(said[: each or 0].decode(errors="ignore")) for each in ends)  # Gemini counts bytes.
            for index in support.grounding_chunk_indices or ():
                places.setdefault(index, []).append((start, end))
        return [
            citation(page.uri, page.title, places.get(index, []))
            for index, chunk in enumerate(grounding.grounding_chunks)
            if (page := chunk.web or chunk.retrieved_context or chunk.maps)
        ]


def _keep_signature(content: Content, part: Any) -> None:
    if part.thought_signature:
        content.additional_properties[_SIGNATURE] = base64.b64encode(part.thought_signature).decode()


class Gemini(Provider):
    name = "gemini"
    client_class = "RawGeminiChatClient"
    reader = _GeminiReader
    lacks = ("logit_bias", "verbosity", "allow_multiple_tool_calls", "store", "max_tool_calls", "truncation")
    endings = {  # noqa: RUF012
        **{each: each for each in ("stop", "length", "content_filter")},
        "model_armor": "content_filter",
    }
    quirks = (NO_SYSTEM_ROLE_QUIRK,)
    one_system_message = True
    user_first_and_last = True

    def takes(self, file: Content, role: str) -> Content | None:
        kind = media_type(file)
        fits = kind.startswith(("image", "audio/", "video/", "application/pdf")) or not is_inline(file)
        return file if fits and role in ("user", "assistant") else None

    def own_reasoning(self, reasoning: list[Content]) -> list[Content]:
        signed = (each for each in reasoning if not (each.protected_data or "[").startswith("["))
        return [each for each in signed if not each.id and "anthropic" not in each.additional_properties]

    def request(self, messages: list[Message], options: Options, quirks: Collection[str]) -> list[Message]:
        if effort := (options.pop("reasoning", None) or {}).get("effort"):
            options["thinking_config"] = {"thinking_level": _LEVELS.get(effort, effort).upper()}
        # A hosted tool's call can be sent back only as the SDK's own object, which is not stored.
        lost = {
            each.call_id
            for message in messages
            for each in message.contents
            if each.type == "function_call" and not is_call(each) and each.raw_representation is None
        }
        return [
            _signed(_code_as_text(message), lost) if message.role == "assistant" else message for message in messages
        ]

    def hook(self, client: Any, quirks: Collection[str]) -> None:
        framework.edit_messages(client, _sign_parts)


def _code_as_text(message: Message) -> Message:
    """The framework's client would leave out code that was run, and its output."""
    contents = []
    for content in message.contents:
        if not content.type.startswith("code_interpreter_"):
            contents.append(content)
        elif text := "".join(each.text or "" for each in content.inputs or hosted.outputs_of(content)):
            contents.append(Content.from_text(text, additional_properties=content.additional_properties))
    return with_contents(message, contents)


def _signed(message: Message, lost: Collection[str | None]) -> Message:
    """The first call of each step needs a signature, and one from another model or a caller has none."""
    contents = [each for each in message.contents if each.call_id is None or each.call_id not in lost]
    first = next((index for index, each in enumerate(contents) if is_call(each)), None)
    if first is not None and not (first and is_reasoning(contents[first - 1])):
        # The SDK writes bytes as URL-safe Base64, so these come out as the documented words.
        marker = base64.b64encode(base64.urlsafe_b64decode(UNSIGNED)).decode()
        contents.insert(first, Content.from_text_reasoning(protected_data=marker))
    return with_contents(message, contents)


def _sign_parts(contents: list[Content], parts: list[Any]) -> None:
    shown = [each for each in contents if each.type in ("text", "data")]
    for content, part in zip(
        shown, (each for each in parts if each.text is not None or each.inline_data), strict=False
    ):
        if signature := content.additional_properties.get(_SIGNATURE):
            part.thought_signature = base64.b64decode(signature)
