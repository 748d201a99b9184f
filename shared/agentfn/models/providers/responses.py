"""The Responses API of OpenAI and Azure OpenAI."""

import copy
import re
from collections.abc import Collection
from itertools import groupby
from typing import Any

from agent_framework import ChatResponse, ChatResponseUpdate, Content, Message

from agentfn.messages import PHASE
from agentfn.models.providers.base import Options, Provider, Reader, is_inline, is_reasoning, media_type, without
from agentfn.models.reports import unfinished, unreadable
from agentfn.models.sdks import is_wrapped
from agentfn.targets import framework
from agentfn.transcript import with_contents

RESENT = "resent_"
"""Begins the id of encrypted reasoning that a caller brought back. The framework needs an id, but none is sent."""
_ENCRYPTED = "reasoning.encrypted_content"
_ANNOUNCED_EARLY = ("mcp_server_tool_call", "search_tool_call")


class _ResponsesReader(Reader):
    """The framework drops a message's phase, and takes a response that failed for one that ended.

    Of a hosted tool's call it drops the error and, in a stream, the arguments.
    """

    def __init__(self) -> None:
        self._phase: str | None = None
        self._hosted: dict[str | None, Content] = {}

    def whole(self, response: ChatResponse[Any]) -> None:
        raw: Any = response.raw_representation
        _require_success(raw)
        phases = {item.id: getattr(item, PHASE, None) for item in raw.output if item.type == "message"}
        for message in response.messages:
            _mark(message.contents, phases.get(message.message_id))
            message.contents = [each for content in message.contents for each in _with_a_result(content)]

    def piece(self, update: ChatResponseUpdate) -> None:
        event: Any = update.raw_representation
        if (kind := event.type) == "response.output_item.added":
            self._phase = getattr(event.item, PHASE, None)
            self._hosted |= {each.call_id: each for each in update.contents if each.type in _ANNOUNCED_EARLY}
        elif kind == "response.output_item.done" and (call := self._hosted.pop(event.item.id, None)):
            _complete(call, event.item, update.contents)
        elif kind in ("response.failed", "response.completed"):
            _require_success(event.response)
        elif self._phase:
            _mark(update.contents, self._phase)


def _complete(call: Content, item: Any, contents: list[Content]) -> None:
    """Give a hosted call, which was announced before the model had written it, what its finished item says."""
    call.status = call.status and item.status
    if item.type == "mcp_call":
        call.arguments = item.arguments
        contents[:] = [_failure(item)] if item.error else contents
    elif item.type == "file_search_call":
        call.arguments = {"queries": item.queries}
    elif item.action:
        call.arguments = item.action.model_dump(mode="json", exclude_none=True)


def _with_a_result(content: Content) -> list[Content]:
    item: Any = content.raw_representation
    failed = content.type == "mcp_server_tool_call" and item.output is None and item.error
    return [content, _failure(item)] if failed else [content]


def _failure(item: Any) -> Content:
    said = item.error if isinstance(item.error, str) else item.error.model_dump_json(exclude_none=True)
    result = Content.from_mcp_server_tool_result(item.id, output=[Content.from_text(said)])
    result.status = "failed"
    return result


def _require_success(response: Any) -> None:
    if response.error or response.status in ("failed", "cancelled"):
        raise unfinished("was marked as failed by its provider", response.error)


def _mark(contents: list[Content], phase: str | None) -> None:
    for content in contents if phase else ():
        if content.type == "text":
            content.additional_properties[PHASE] = phase


class Responses(Provider):
    name = "responses"
    client_class = "RawOpenAIChatClient"
    reader = _ResponsesReader
    sdk = "client"
    resource = "responses"
    lacks = ("seed", "stop", "frequency_penalty", "presence_penalty", "logit_bias")
    endings = {each: each for each in ("stop", "tool_calls", "length", "content_filter")}  # noqa: RUF012
    quirks = (
        (rf"encrypted content is not supported|{_ENCRYPTED}|^\S+ (\S+ )?include\b|['\"`]include\b", without("include")),
        (r"\bphase\b", without(PHASE)),
    )
    one_message_a_reply = False
    call_id = re.compile(r"[\w-]{1,61}", re.ASCII)  # The item's id is `fc_` and this, in 64 characters.

    def takes(self, file: Content, role: str) -> Content | None:
        kind = media_type(file)
        if role not in ("user", "tool") or kind.startswith(("audio/", "video/")):
            return None
        if kind.startswith("image") or is_inline(file):
            return file if kind.startswith(("image", "application/")) else None
        linked = copy.copy(file)
        linked.additional_properties = {**file.additional_properties, "openai_content_type": "input_file"}
        return linked

    def own_reasoning(self, reasoning: list[Content]) -> list[Content]:
        """A service that stores nothing takes an item back only with its encrypted content."""
        sealed = {each.id for each in reasoning if encrypted_content(each)}
        return [
            each
            for each in reasoning
            if each.id and each.id in sealed and "anthropic" not in each.additional_properties
        ]

    def request(self, messages: list[Message], options: Options, quirks: Collection[str]) -> list[Message]:
        return [part for message in messages for part in _in_order(message)]

    def hook(self, client: Any, quirks: Collection[str]) -> None:
        wrapped = is_wrapped(client.client, self.resource)

        def edit_request(request: Options) -> None:
            if without("include") in quirks and (rest := set(request.pop("include", ())) - {_ENCRYPTED}):
                request["include"] = sorted(rest)
            if kind := request.pop("text_format", None):
                request["text"] = {**request.get("text", {}), "format": _format_of(kind)}
            _restore_resent_reasoning(request.get("input") or [])
            if not wrapped:
                send_as_is(request, "input")

        def edit_message(message: Message, items: list[dict[str, Any]]) -> None:
            phase = message.role == "assistant" and message.contents[-1].additional_properties.get(PHASE)
            if phase and items and without(PHASE) not in quirks:
                items[-1][PHASE] = phase

        framework.edit_requests(client, edit_request)
        framework.edit_messages(client, edit_message)
        framework.convert_texts_alike(client)
        framework.see_replies(client, require_reply)


def encrypted_content(reasoning: Content) -> str | None:
    return reasoning.protected_data or reasoning.additional_properties.get("encrypted_content")


def _restore_resent_reasoning(items: list[dict[str, Any]]) -> None:
    """It comes back beside its call, but the model wrote it before any text that goes with the call."""
    place = 0
    for index, item in enumerate(items):
        if item.get("role") == "assistant":
            continue
        if item.get("type") == "reasoning" and item.get("id", "").startswith(RESENT):
            del item["id"]
            items[place : index + 1] = [item, *items[place:index]]
            place += 1
        else:
            place = index + 1


def send_as_is(request: Options, name: str) -> None:
    """The SDK walks each message against its types, to no effect on plain JSON. It passes `extra_body` straight on.

    This is not for a `create` that is wrapped, since its wrapper would find no messages to record or to change.
    """
    if request.get(name):
        request["extra_body"] = {name: request[name], **(request.get("extra_body") or {})}
        request[name] = []


def require_reply(raw: Any) -> None:
    """The SDK returns whatever came with a 200: a page as text, and an error as a reply that has nothing else."""
    if not hasattr(raw, "model_extra"):
        raise unreadable()
    if getattr(raw, "output", None) is None and not getattr(raw, "choices", None):
        error = getattr(raw, "error", None)
        raise unfinished("was marked as failed by its provider", error) if error else unreadable()


def _in_order(message: Message) -> list[Message]:
    """The framework sends a message's text after its other items. Text in a message of its own keeps its place."""
    if message.role != "assistant" or len(message.contents) == 1:
        return [message]
    parts: list[list[Content]] = [[]]
    for is_text, run in groupby(message.contents, lambda content: content.type == "text"):
        if parts[-1] and not (is_text and all(map(is_reasoning, parts[-1]))):
            parts.append([])
        parts[-1] += run
    return [with_contents(message, contents) for contents in parts]


def _format_of(kind: Any) -> dict[str, Any]:
    """Given the class itself, the SDK raises on a reply that was cut short or does not fit, and its usage is lost."""
    from openai import pydantic_function_tool

    schema = pydantic_function_tool(kind)["function"]["parameters"]
    return {"type": "json_schema", "name": kind.__name__, "schema": schema, "strict": True}
