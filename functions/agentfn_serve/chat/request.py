"""A chat completion request as messages and options."""

from typing import Annotated, Any

from agent_framework import Content, Message
from msgspec import Meta, Struct

from agentfn import Invalid, attached_reasoning, json_or_text, limits
from agentfn_serve.openai_wire.contents import function_call, function_result, read_contents, read_role
from agentfn_serve.openai_wire.fields import one_of, parse, refuse_set, unsupported, word
from agentfn_serve.openai_wire.options import CommonBody, Format, Tokens, common_options, read_format, read_verbosity
from agentfn_serve.web import as_text

REQUEST_APPROVAL = "request_approval"
"""The function call that stands for an approval. Its arguments hold the real call's `name` and `arguments`."""


class _Function(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class _Call(Struct):
    id: str
    function: _Function
    extra_content: Any = None


class _Message(Struct):
    role: str | None = None
    content: Any = None
    refusal: str | None = None
    name: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    function_call: Any = None
    audio: Any = None


class _StreamOptions(Struct):
    include_usage: bool | None = None


class Body(CommonBody, kw_only=True):
    messages: Annotated[list[_Message | None], Meta(max_length=limits.INPUT_MESSAGES)]
    stream_options: _StreamOptions | None = None
    max_tokens: Tokens | None = None
    max_completion_tokens: Tokens | None = None
    stop: str | list[str] | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    logit_bias: dict[str, Annotated[int, Meta(ge=-100, le=100)] | Annotated[float, Meta(ge=-100, le=100)]] | None = None
    response_format: Format | None = None
    verbosity: str | None = None
    reasoning_effort: str | None = None
    n: Annotated[int, Meta(ge=1)] | None = None
    modalities: list[str] | None = None
    logprobs: bool | None = None
    audio: Any = None
    functions: Any = None
    web_search_options: Any = None


def read_options(body: Body) -> dict[str, Any]:
    refuse_set(body, ("logprobs", "top_logprobs", "audio", "moderation"))
    if body.functions:
        raise unsupported("functions", "Send them as `tools`.")
    if body.web_search_options is not None:
        raise unsupported("web_search_options")
    if body.n not in (None, 1):
        raise unsupported("n", "A turn has one answer, so it can only be 1.")
    for modality in body.modalities or ():
        one_of(modality, ("text",), "modalities")
    return common_options(body) | {
        "max_tokens": body.max_completion_tokens or body.max_tokens,
        "stop": body.stop or None,
        "seed": body.seed,
        "logit_bias": body.logit_bias or None,
        "response_format": read_format(body.response_format, "response_format"),
        "verbosity": read_verbosity(body.verbosity, "verbosity"),
        "reasoning_effort": word(body.reasoning_effort) or None,
    }


def read_messages(body: Body) -> list[Message]:
    messages = [_read(message, f"messages[{index}]") for index, message in enumerate(body.messages) if message]
    return [message for message in messages if message.contents]


def _read(message: _Message, at: str) -> Message:
    if word(message.role) == "tool":
        call_id = limits.check_id(message.tool_call_id, f"{at}.tool_call_id")
        return function_result(call_id, message.content, f"{at}.content")
    if message.function_call:
        raise unsupported(f"{at}.function_call", "Send it in `tool_calls`.")
    if message.audio:
        raise unsupported(f"{at}.audio")
    role, content = read_role(message.role, at), message.content or message.refusal
    if not isinstance(content, str | None):
        content = parse(content, list, f"{at}.content")
    contents = read_contents(content, f"{at}.content")
    if message.tool_calls:
        if role != "assistant":
            raise Invalid(f"Only an assistant's message may have `{at}.tool_calls`.", param=f"{at}.tool_calls")
        for index, call in enumerate(message.tool_calls):
            extra = call.extra_content if isinstance(call.extra_content, dict) else {}
            contents += [*attached_reasoning(extra.get("agentfn")), _read_call(call, f"{at}.tool_calls[{index}]")]
    return Message(role, contents, author_name=message.name)


def _read_call(call: _Call, at: str) -> Content:
    name = limits.check_id(call.function.name, f"{at}.function.name")
    arguments = call.function.arguments
    if name == REQUEST_APPROVAL:  # Unwrapped, so that the core can compare it with the call that it recorded.
        match json_or_text(arguments) if isinstance(arguments, str) else arguments:
            case {"name": str(tool), "arguments": given}:
                name, arguments = tool, as_text(given)
    return function_call(limits.check_id(call.id, f"{at}.id"), name, arguments)
