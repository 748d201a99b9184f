"""A chat client that needs no model, key or network. It repeats what it was told, and calls a tool that is named."""

import json
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from itertools import islice
from typing import Any, ClassVar

from agent_framework import (
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    FunctionTool,
    Message,
    ResponseStream,
    UsageDetails,
    validate_chat_options,
)
from agent_framework.observability import ChatTelemetryLayer

from agentfn.messages import json_or_text
from agentfn.models.demo_values import Schema, fill

NOTICE = "This is the demo model, not an AI."
_MAX_MESSAGES = 10
_MAX_QUOTE = 200


class _RawDemoChatClient(BaseChatClient[Any]):
    model = "demo"

    def reply(self, messages: Sequence[Message], options: Mapping[str, Any]) -> list[Content]:
        return [_reply(messages, options)]

    def _inner_get_response(
        self, *, messages: Sequence[Message], stream: bool, options: Mapping[str, Any], **kwargs: Any
    ) -> Awaitable[ChatResponse] | ResponseStream[ChatResponseUpdate, ChatResponse]:
        async def updates() -> AsyncIterator[ChatResponseUpdate]:
            reply = self.reply(messages, await validate_chat_options(dict(options)))
            for content in reply:
                words = re.findall(r"\s*\S+|\s+", content.text or "") if stream else []
                for piece in [*map(Content.from_text, words)] or [content]:
                    yield ChatResponseUpdate(role="assistant", contents=[piece], model=self.model)
            yield ChatResponseUpdate(
                role="assistant",
                contents=[Content.from_usage(_usage(messages, reply))],
                finish_reason="tool_calls" if any(each.type == "function_call" for each in reply) else "stop",
            )

        def whole(seen: Sequence[ChatResponseUpdate]) -> ChatResponse:
            return ChatResponse.from_updates(seen, output_format_type=options.get("response_format"))

        response = ResponseStream(updates(), finalizer=whole)
        return response if stream else response.get_final_response()


class DemoChatClient(
    FunctionInvocationLayer[Any], ChatMiddlewareLayer[Any], ChatTelemetryLayer[Any], _RawDemoChatClient
):
    """The offline stand-in that `model_client()` gives when no model is set."""

    OTEL_PROVIDER_NAME: ClassVar[str] = "agentfn.demo"


def _reply(messages: Sequence[Message], options: Mapping[str, Any]) -> Content:
    request, results = _latest(messages)
    if not results and (call := _tool_call(request, options)):
        return call
    if (schema := _answer_schema(options.get("response_format"))) is not None:
        return Content.from_text(json.dumps(fill(schema, _clip(" ".join(results) or request))))
    if results:
        return Content.from_text(f"{NOTICE} The tool answered: {'; '.join(map(_clip, results))}")
    return Content.from_text(f"{NOTICE} {_recap(messages)}")


def _latest(messages: Sequence[Message]) -> tuple[str, list[str]]:
    """The user's last words, and the tool results that came after them."""
    results: list[str] = []
    for message in reversed(messages):
        results[:0] = [str(content.result) for content in message.contents if content.type == "function_result"]
        if said := _said(message):
            return said, results
    return "", results


def _said(message: Message) -> str:
    if message.role != "user":
        return ""
    attached = [f"[{content.media_type or 'file'}]" for content in message.contents if content.type in ("data", "uri")]
    return " ".join([message.text, *attached]).strip()


def _recap(messages: Sequence[Message]) -> str:
    said = list(islice(filter(None, map(_said, reversed(messages))), _MAX_MESSAGES + 1))
    if not said:
        return "You have told me nothing yet."
    quotes = ", ".join(f'"{_clip(text)}"' for text in reversed(said[:_MAX_MESSAGES]))
    return f"So far you have told me{', most recently' if len(said) > _MAX_MESSAGES else ''}: {quotes}"


def _clip(text: str) -> str:
    return text if len(text) <= _MAX_QUOTE else text[:_MAX_QUOTE] + "…"


def _tool_call(request: str, options: Mapping[str, Any]) -> Content | None:
    choice = options.get("tool_choice") or {}
    choice = {"mode": choice} if isinstance(choice, str) else choice
    required = choice.get("required_function_name")
    tools = [tool for tool in options.get("tools") or () if isinstance(tool, FunctionTool)]
    tools = [tool for tool in tools if required in (None, tool.name) and choice.get("mode") != "none"]
    request = request[: 10 * _MAX_QUOTE]
    for tool in sorted(tools, key=lambda tool: -len(tool.name)):
        # "weather Paris" names get_weather, and "look up A1" names look_up.
        words = "[_ ]".join(map(re.escape, tool.name.removeprefix("get_").split("_")))
        if named := re.search(rf"(?<!\w)(get_)?{words}(?!\w)", request, re.IGNORECASE):
            return _call(tool, request[named.end() :].strip(" :,.?!") or request[: named.start()])
    return _call(tools[0], request) if tools and choice.get("mode") == "required" else None


def _call(tool: FunctionTool, text: str) -> Content:
    """A JSON object after the tool's name is its arguments. Any other text is shared out among the required ones."""
    arguments = json_or_text(text)
    if not isinstance(arguments, dict):
        arguments = fill({"type": "object", **tool.parameters()}, text.strip())
    return Content.from_function_call(f"call_{secrets.token_hex(12)}", tool.name, arguments=json.dumps(arguments))


def _answer_schema(response_format: Any) -> Schema | None:
    match response_format:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object", "required": ["text"]}
        case {"json_schema": {"schema": dict(schema)}} | {"schema": dict(schema)} | dict(schema):
            return schema
    model_schema: Schema = response_format.model_json_schema()
    return model_schema


def _usage(messages: Sequence[Message], reply: list[Content]) -> UsageDetails:
    """Counts a token for every four characters."""
    read = sum(len(content.text or "") for message in messages for content in message.contents) // 4 + 1
    written = sum(len(content.text or str(content.arguments or "")) for content in reply) // 4 + 1
    return UsageDetails(input_token_count=read, output_token_count=written, total_token_count=read + written)
