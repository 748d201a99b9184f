"""Model options and client tools, under the framework's names. The target decides which a caller may set."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from agentfn import ClientTool
from agentfn_serve.openai_wire.fields import one_of, parse, required, unsupported, word

Tokens = Annotated[int, Meta(ge=1, le=2**31)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]


class _Function(Struct):
    name: str | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Tool(_Function):
    """Chat Completions nests under `function` what Responses has at the top."""

    type: str | None = None
    function: _Function | None = None
    server_label: str | None = None


class _Choice(_Tool):
    mode: str | None = None
    tools: list[_Tool] | None = None
    allowed_tools: "_Choice | None" = None


class _Schema(Struct):
    name: str | None = None
    description: str | None = None
    schema: dict[str, Any] | None = None
    strict: bool | None = None


class Format(_Schema):
    type: str | None = None
    json_schema: _Schema | None = None


class CommonBody(Struct, kw_only=True):
    """The fields that both protocols' requests have. Unknown ones are ignored."""

    model: str
    stream: bool | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    tools: list[Any] | None = None
    tool_choice: str | _Choice | None = None
    parallel_tool_calls: bool | None = None
    service_tier: str | None = None
    top_logprobs: int | None = None
    moderation: Any = None


def common_options(body: CommonBody) -> dict[str, Any]:
    given = enumerate(body.tools or ())
    tools = [tool for index, value in given if (tool := _read_tool(value, f"tools[{index}]", body.model))]
    choice, tools = _read_choice(body.tool_choice, tools)
    tier = word(body.service_tier)
    return {
        "temperature": body.temperature,
        "top_p": body.top_p,
        "frequency_penalty": body.frequency_penalty,
        "presence_penalty": body.presence_penalty,
        "tools": tools or None,
        "tool_choice": choice,
        "allow_multiple_tool_calls": body.parallel_tool_calls,
        "service_tier": None if tier in ("", "auto", "default") else tier,
    }


def read_format(format: Format | None, at: str) -> dict[str, Any] | None:
    if format is None:
        return None
    kind = one_of(format.type or "text", ("text", "json_object", "json_schema"), f"{at}.type")
    if kind != "json_schema":
        return None if kind == "text" else {"type": kind}
    given, at = (format.json_schema, f"{at}.json_schema") if format.json_schema else (format, at)
    schema = {"name": given.name or "output", "schema": required(given.schema, f"{at}.schema")}
    described = {"description": given.description} if given.description else {}
    return {"type": kind, "json_schema": {**schema, **described, "strict": bool(given.strict)}}


def read_verbosity(verbosity: str | None, at: str) -> str | None:
    return one_of(verbosity, ("low", "medium", "high"), at) if verbosity else None


def _read_tool(value: Any, at: str, target: str) -> ClientTool | None:
    tool = parse(value, _Tool, at)
    if (kind := word(tool.type)) == "mcp":
        # A target's own tools are shown as an MCP server with its name, and some clients must declare that server.
        if word(tool.server_label) == word(target):
            return None
        problem = f"agentfn connects to no MCP server for a caller. Only the label `{target[:64]}` may be declared."
        raise unsupported(f"{at}.type", problem)
    if kind not in ("function", ""):
        raise unsupported(f"{at}.type", f"A caller may add tools of type `function`, and not `{kind[:64]}`.")
    function, at = (tool.function, f"{at}.function") if tool.function else (tool, at)
    return ClientTool(required(function.name, f"{at}.name"), function.description, function.parameters)


def _read_choice(choice: str | _Choice | None, tools: list[ClientTool]) -> tuple[Any, list[ClientTool]]:
    """The choice, and the tools that it leaves."""
    if not choice:
        return None, tools
    if isinstance(choice, str):
        return one_of(choice, ("auto", "none", "required"), "tool_choice"), tools
    if one_of(choice.type or "function", ("function", "allowed_tools"), "tool_choice.type") == "function":
        name = required((choice.function or choice).name, "tool_choice.name")
        return {"mode": "required", "required_function_name": name}, tools
    allowed = choice.allowed_tools or choice
    names = {(tool.function or tool).name for tool in allowed.tools or ()}
    mode = one_of(allowed.mode or "auto", ("auto", "none", "required"), "tool_choice.mode")
    return mode, [tool for tool in tools if tool.name in names]
