"""The calls of tools that the model's provider runs, which the framework gives as contents of their own types."""

import msgspec
from agent_framework import Content

CALLS = frozenset({"search_tool_call", "mcp_server_tool_call", "code_interpreter_tool_call", "shell_tool_call"})
RESULTS = frozenset(each.replace("_call", "_result") for each in CALLS)
_UNDER_WAY = ("in_progress", "interpreting")


def is_final(result: Content) -> bool:
    """A stream announces a code interpreter's result before there is one."""
    return result.status not in _UNDER_WAY


def name_of(call: Content) -> str:
    return call.tool_name or call.type.removesuffix("_tool_call")


def arguments_of(call: Content) -> object:
    if call.inputs and not call.arguments:
        return {"code": "".join(each.text or "" for each in call.inputs)}
    return {"commands": call.commands} if call.commands else call.arguments


def outputs_of(result: Content) -> list[Content]:
    given = result.outputs or result.output
    return [each for each in (given if isinstance(given, list) else [given]) if isinstance(each, Content)]


def text_of(result: Content) -> str:
    if outputs := outputs_of(result):
        said = (text for each in outputs for text in (each.text, each.stdout, each.stderr, each.message))
        return "\n".join(filter(None, said))
    value = result.result or result.output or ""
    return value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=str).decode()
