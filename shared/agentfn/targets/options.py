"""Which model options a caller may set, and how they combine with an agent's own."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import msgspec
from agent_framework import FunctionTool

from agentfn import limits
from agentfn.errors import Invalid
from agentfn.models.providers.base import NEUTRAL, Provider
from agentfn.request import ClientTool, TurnRequest

OptionsPolicy = Collection[str] | Callable[[dict[str, Any]], Mapping[str, Any]] | None

DEFAULT_OPTIONS = frozenset(
    {"temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "logit_bias"}
    | {"max_tokens", "stop", "response_format", "verbosity", "reasoning", "instructions"}
    | {"tools", "tool_choice", "allow_multiple_tool_calls"}
)
"""Sampling, length, format and reasoning; instructions after the agent's own; and tools that the caller runs."""

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_REASONING = ("reasoning", "reasoning_effort", "thinking", "thinking_config")
"""How the agents of each provider say how much to reason."""
_WITH_TOOLS = ("tool_choice", "allow_multiple_tool_calls")
_NO_PARAMETERS = {"type": "object", "properties": {}}
_TOOL_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)


def allowed_options(policy: OptionsPolicy, request: TurnRequest) -> dict[str, Any]:
    """The caller's options once the target's policy has checked or rewritten them. `tools` lists `ClientTool`s."""
    options = dict(request.options)
    if tools := _client_tools(options.pop("tools", ())):
        options["tools"] = tools
    _check_tool_choice(options, tools)
    if effort := options.pop("reasoning_effort", None):
        options["reasoning"] = {**options.get("reasoning", {}), "effort": effort}
    if options.get("reasoning", {}).get("effort") not in (None, *_EFFORTS):
        raise Invalid(f"The reasoning effort must be one of {', '.join(_EFFORTS)}.", param="reasoning")
    options.pop("truncation", None)  # It is agentfn that leaves out old turns, so no model is sent this.
    if callable(policy):
        return dict(policy(options))
    allowed = DEFAULT_OPTIONS if policy is None else policy
    asked = set(options) - ({"reasoning"} if "reasoning_effort" in allowed else set())
    if any(message.role in ("system", "developer") for message in request.input):
        asked.add("instructions")
    for name in sorted(asked):
        if name not in allowed and not (name in _WITH_TOOLS and "tools" in allowed):
            advice = f"`{request.target}` does not let callers set `{name}`. Its app can allow that, with `options=`."
            raise Invalid(advice, code="option_not_allowed", param=name)
    return options


def _client_tools(tools: Any) -> list[ClientTool]:
    if isinstance(tools, list | tuple) and len(tools) > limits.CLIENT_TOOLS:
        raise Invalid(
            f"`tools` is past the limit of {limits.CLIENT_TOOLS} client tools.", code="too_many_tools", param="tools"
        )
    try:
        checked = msgspec.convert(tools, list[ClientTool])
    except msgspec.ValidationError as error:
        raise Invalid(f"`tools` must list tools that the caller runs: {error}.", param="tools") from None
    names = set()
    for tool in checked:
        if not _TOOL_NAME.fullmatch(tool.name):
            raise Invalid("A tool's name must be 1 to 128 letters, digits, dots, dashes or underscores.", param="tools")
        if tool.name in names:
            raise Invalid(f"`tools` names `{tool.name}` twice.", param="tools")
        names.add(tool.name)
    return checked


def _check_tool_choice(options: dict[str, Any], tools: list[ClientTool]) -> None:
    choice = options.get("tool_choice")
    if choice == "auto":
        del options["tool_choice"]
    elif choice not in (None, "none"):
        name = choice.get("required_function_name") if isinstance(choice, Mapping) else None
        if not tools or (name is not None and all(tool.name != name for tool in tools)):
            raise Invalid("`tool_choice` can require only a tool that is in `tools`.", param="tool_choice")
    if not tools and options.get("allow_multiple_tool_calls") is True:
        del options["allow_multiple_tool_calls"]


def declare(tools: Iterable[Any]) -> list[Any]:
    """The framework's form of the client's tools: declarations, which it never runs."""
    return [
        FunctionTool(name=tool.name, description=tool.description or "", input_model=tool.parameters or _NO_PARAMETERS)
        if isinstance(tool, ClientTool)
        else tool
        for tool in tools
    ]


def refuse_taken_names(tools: Iterable[Any], server_tools: Iterable[Any]) -> None:
    taken = {getattr(tool, "name", None) for tool in server_tools}
    for tool in tools:
        if isinstance(tool, ClientTool) and tool.name in taken:
            raise name_taken(tool.name)


def name_taken(name: str) -> Invalid:
    return Invalid(f"`{name}` is the name of a server tool. Give yours another.", code="tool_name_taken", param="tools")


def under_agent(options: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """The agent's own format and reasoning win, and its length is a ceiling."""
    if any(own.get(name) is not None for name in _REASONING) or (own.get("output_config") or {}).get("effort"):
        options.pop("reasoning", None)
    if own.get("response_format") is not None:
        options.pop("response_format", None)
    if own.get("max_tokens") is not None and "max_tokens" in options:
        options["max_tokens"] = min(options["max_tokens"], own["max_tokens"])
    return options


def for_provider(options: dict[str, Any], provider: Provider, own: Mapping[str, Any]) -> dict[str, Any]:
    """An option that the model's API lacks is dropped if it changes nothing, and is otherwise refused."""
    for name in sorted(options.keys() & provider.lacks):
        if options.pop(name) != NEUTRAL.get(name) and name != "verbosity":  # That one is only a hint.
            advice = f"This agent's model has no `{name}`. Leave it out, or have the app drop it with `options=`."
            raise Invalid(advice, code="option_not_supported", param=name)
    return provider.caller_options(options, own)
