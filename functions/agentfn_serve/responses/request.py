"""A request to create a response, as the arguments of a turn."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from agentfn import Invalid, TurnArguments
from agentfn_serve.openai_wire.fields import one_of, refuse_set, word
from agentfn_serve.openai_wire.options import CommonBody, Format, Tokens, common_options, read_format, read_verbosity
from agentfn_serve.responses.resource import ECHO, STEP_EVENTS

Metadata = Annotated[dict[str, Annotated[str, Meta(max_length=512)] | int | float | bool | None], Meta(max_length=16)]

_REPEATED = (
    *("instructions", "previous_response_id", "max_output_tokens", "max_tool_calls", "parallel_tool_calls"),
    *("temperature", "top_p", "frequency_penalty", "presence_penalty", "safety_identifier", "prompt_cache_key"),
)
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class _Conversation(Struct):
    id: str


class _Text(Struct):
    format: Format | None = None
    verbosity: str | None = None


class _Reasoning(Struct):
    effort: str | None = None
    summary: str | None = None


class Body(CommonBody, kw_only=True):
    input: str | list[Any] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    conversation: str | _Conversation | None = None
    store: bool | None = None
    background: bool | None = None
    include: list[str] | None = None
    metadata: Metadata | None = None
    max_output_tokens: Tokens | None = None
    max_tool_calls: Tokens | None = None
    text: _Text | None = None
    reasoning: _Reasoning | None = None
    truncation: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    prompt: Any = None
    context_management: Any = None
    image: Any = None


def turn_arguments(body: Body) -> TurnArguments:
    refuse_set(body, ("prompt", "context_management", "image", "moderation", "top_logprobs"))
    options, extra = _options(body), dict[str, Any]()
    if echo := _echo(body, options):
        extra[ECHO] = echo
    if body.include and STEP_EVENTS in map(word, body.include):
        extra[STEP_EVENTS] = True
    conversation = body.conversation.id if isinstance(body.conversation, _Conversation) else body.conversation
    return {
        "thread": conversation or None,
        "parent": body.previous_response_id or None,
        "options": options,
        "store": body.store,
        "background": body.background,
        "extra": extra,
    }


def read_metadata(metadata: Metadata | None) -> dict[str, str]:
    if any(len(key) > 64 for key in metadata or ()):
        raise Invalid("`metadata` is past the limit of 64 characters a key.", code="invalid_value", param="metadata")
    given = {key: value for key, value in (metadata or {}).items() if value is not None}
    return {key: value if isinstance(value, str) else str(value).lower() for key, value in given.items()}


def _options(body: Body) -> dict[str, Any]:
    options = common_options(body)
    options["instructions"] = body.instructions or None
    options["max_tokens"], options["max_tool_calls"] = body.max_output_tokens, body.max_tool_calls
    if body.text:
        options["response_format"] = read_format(body.text.format, "text.format")
        options["verbosity"] = read_verbosity(body.text.verbosity, "text.verbosity")
    if body.reasoning and body.reasoning.effort:  # A summary alone changes nothing: what the model shows is sent.
        options["reasoning"] = {"effort": one_of(body.reasoning.effort, _EFFORTS, "reasoning.effort")}
        if summary := body.reasoning.summary:
            options["reasoning"]["summary"] = one_of(summary, ("auto", "concise", "detailed"), "reasoning.summary")
    if body.truncation:
        options["truncation"] = one_of(body.truncation, ("auto", "disabled"), "truncation")
    return options


def _echo(body: Body, options: dict[str, Any]) -> dict[str, Any]:
    """What the response repeats of the request, in its clean form. Only what was set is stored."""
    echo = {name: value for name in _REPEATED if (value := getattr(body, name)) is not None}
    if body.conversation:
        echo["conversation"] = True
    if body.metadata:
        echo["metadata"] = read_metadata(body.metadata)
    if tools := options["tools"]:
        echo["tools"] = [
            {"type": "function", "name": t.name, "description": t.description, "parameters": t.parameters}
            | {"strict": False}
            for t in tools
        ]
    if choice := options["tool_choice"]:
        named = not isinstance(choice, str)
        echo["tool_choice"] = {"type": "function", "name": choice["required_function_name"]} if named else choice
    if body.text:
        format = options["response_format"] or {"type": "text"}
        schema = {"description": None, **format["json_schema"]} if "json_schema" in format else {}
        verbosity = {"verbosity": options["verbosity"]} if options["verbosity"] else {}
        echo["text"] = {"format": {"type": format["type"], **schema}, **verbosity}
    if "reasoning" in options:
        echo["reasoning"] = {"summary": None, **options["reasoning"]}
    if "truncation" in options:
        echo["truncation"] = options["truncation"]
    return echo
