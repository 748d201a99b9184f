"""Anthropic's Messages API."""

import base64
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from agent_framework import Annotation, ChatResponse, ChatResponseUpdate, Content, Message

from agentfn.errors import Invalid
from agentfn.messages import data_bytes, json_or_text
from agentfn.models.providers.base import NEUTRAL, Options, Provider, Reader, is_inline, is_reasoning, media_type
from agentfn.models.reports import unreadable
from agentfn.targets import framework
from agentfn.transcript import with_contents

_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_PDF = "application/pdf"
_HOSTED = ("mcp_server_tool_call", "code_interpreter_tool_call")
_WEB_RESULTS = ("web_search_tool_result", "web_fetch_tool_result")
_OF_A_PAGE = ("title", "url", "error_code")
_EFFORTS = {"none": "low", "minimal": "low"}


class _AnthropicReader(Reader):
    """A block's sources come before its text. Each is held until the block ends, so that it can cover that text.

    The framework drops the streamed arguments of a remote MCP server's tool, and the code that the provider runs.
    """

    def __init__(self) -> None:
        self._sources: list[Annotation] = []
        self._hosted: Content | None = None
        self._input: list[str] = []

    def whole(self, response: ChatResponse[Any]) -> None:
        for message in response.messages:
            _complete_hosted(message.contents)

    def piece(self, update: ChatResponseUpdate) -> None:
        event: Any = update.raw_representation
        if event.type != "content_block_delta":
            if self._sources:
                update.contents.insert(0, Content.from_text("", annotations=self._sources, merge_mode="append"))
                self._sources = []
            if self._hosted and isinstance(arguments := json_or_text("".join(self._input)), dict):
                self._hosted.arguments = arguments
            self._hosted, self._input = next((each for each in update.contents if each.type in _HOSTED), None), []
            _complete_hosted(update.contents)
        elif self._hosted and event.delta.type == "input_json_delta":
            self._input.append(event.delta.partial_json)
        elif event.delta.type == "citations_delta":
            self._sources += update.contents.pop().annotations or ()


def _complete_hosted(contents: list[Content]) -> None:
    """The framework gives code and search results as Python's text for the SDK's objects, and marks no failure."""
    for content in contents:
        block: Any = content.raw_representation
        if content.type == "code_interpreter_tool_call":
            content.arguments = block.input
        elif content.type == "mcp_server_tool_result" and block.is_error:
            content.status = "failed"
        elif content.type == "function_result" and block.type in _WEB_RESULTS:
            # The model is sent back the block itself, which the framework keeps beside this text.
            found = block.model_dump(mode="json", exclude_none=True, warnings=False)["content"]
            pages = found if isinstance(found, list) else [found]
            content.result = json.dumps([{name: each[name] for name in _OF_A_PAGE if name in each} for each in pages])
            content.items, content.exception = (
                [Content.from_text(content.result)],
                getattr(block.content, "error_code", None),
            )


class Anthropic(Provider):
    name = "anthropic"
    client_class = "RawAnthropicClient"
    reader = _AnthropicReader
    sdk = "anthropic_client"
    resource = "beta.messages"
    lacks = (
        *("seed", "frequency_penalty", "presence_penalty", "logit_bias"),
        *("verbosity", "store", "max_tool_calls", "truncation"),
    )
    endings = {  # noqa: RUF012
        **{each: each for each in ("stop", "tool_calls", "length", "content_filter")},
        "model_context_window_exceeded": "length",
    }
    call_id = re.compile(r"[\w-]+", re.ASCII)
    one_system_message = True
    user_first_and_last = True

    def takes(self, file: Content, role: str) -> Content | None:
        kind = media_type(file)
        fits = kind in (*_IMAGES, _PDF) or (not is_inline(file) and kind.startswith("image"))
        return file if fits and role in ("user", "tool") else None

    def own_reasoning(self, reasoning: list[Content]) -> list[Content]:
        """A block that was cut off before its signature is refused."""
        return [each for each in reasoning if each.protected_data and "anthropic" in each.additional_properties]

    def caller_options(self, options: Options, own: Mapping[str, Any]) -> Options:
        if options.get("response_format") == {"type": "json_object"}:
            advice = "This model takes a `response_format` only with a schema."
            raise Invalid(advice, code="option_not_supported", param="response_format")
        # The SDK has no argument for these. Older models take them, and newer ones refuse them by name.
        sampling = {name: options.pop(name) for name in ("temperature", "top_p") if name in options}
        if sampling := {name: value for name, value in sampling.items() if value != NEUTRAL[name]}:
            options["extra_body"] = {**(own.get("extra_body") or {}), **sampling}
        return options

    def request(self, messages: list[Message], options: Options, quirks: Collection[str]) -> list[Message]:
        if effort := (options.pop("reasoning", None) or {}).get("effort"):
            options["output_config"] = {"effort": _EFFORTS.get(effort, effort), **(options.get("output_config") or {})}
        messages = list(map(_thinking_first, messages))
        if (options.get("thinking") or {}).get("type") == "enabled":
            # With a fixed budget, a turn must begin with its thinking. If that was lost, thinking is turned off.
            start = _turn_start(messages)
            first = next((each for each in messages[start:] if each.role == "assistant"), None)
            if first and not is_reasoning(first.contents[0]):
                del options["thinking"]
                messages[start:] = [
                    with_contents(each, [content for content in each.contents if not is_reasoning(content)])
                    for each in messages[start:]
                ]
        return messages

    def hook(self, client: Any, quirks: Collection[str]) -> None:
        framework.edit_messages(client, _add_documents)
        framework.see_replies(client, _drop_cut_calls)


def _turn_start(messages: list[Message]) -> int:
    """Text that follows a tool's result joins its message, and so begins no turn."""
    start, answering = 0, False
    for index, message in enumerate(messages):
        if message.role != "user":
            answering = message.role == "tool"
        elif not answering:
            start = index
    return start


def _thinking_first(message: Message) -> Message:
    """A caller that keeps the transcript sends the thinking back beside its call, and so after the text."""
    if not any(is_reasoning(each) and not each.id for each in message.contents[1:]):  # Stored thinking has an id.
        return message
    return with_contents(message, sorted(message.contents, key=lambda content: not is_reasoning(content)))


def _add_documents(message: Message, sent: dict[str, Any]) -> None:
    """The framework passes over a PDF in silence."""
    if message.role == "user":
        sent["content"][:0] = _documents(message.contents)
    elif message.role == "tool":
        for result, block in zip(message.contents, sent["content"], strict=False):
            if documents := _documents(result.items or []):
                block["content"] = [*(block["content"] if isinstance(block["content"], list) else ()), *documents]


def _documents(contents: Collection[Content]) -> list[dict[str, Any]]:
    return [
        {"type": "document", "source": _source(each), **({"title": each.name} if each.name else {})}
        for each in contents
        if each.uri and media_type(each) == _PDF
    ]


def _source(file: Content) -> dict[str, Any]:
    if not is_inline(file):
        return {"type": "url", "url": file.uri}
    return {"type": "base64", "media_type": _PDF, "data": base64.b64encode(data_bytes(file.uri or "")).decode()}


def _drop_cut_calls(raw: Any) -> None:
    """The framework raises if a reply was cut short in a call, which loses the rest of it and its usage."""
    if not isinstance(getattr(raw, "content", None), list):
        raise unreadable()
    if raw.stop_reason in ("max_tokens", "refusal", "model_context_window_exceeded"):
        raw.content = [block for block in raw.content if block.type != "tool_use"]
