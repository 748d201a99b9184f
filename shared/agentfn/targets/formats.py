"""An agent's structured answer."""

from collections.abc import Mapping
from typing import Any

from agent_framework import AgentResponse

from agentfn.errors import TurnFailed
from agentfn.messages import is_refusal


def value_of(response: AgentResponse[Any], own_format: Any) -> Any:
    """The answer as a value. `own_format` is the agent's, and is given only if the model finished its answer.

    The app relies on that format, so an answer that does not fit fails the turn. A caller who set a format, or whose
    answer was cut short, still gets the text.
    """
    try:
        value = response.value
    except ValueError as error:
        if own_format:
            raise _misfit(own_format) from error
        return None
    if own_format and own_format != {"type": "text"}:
        refused = any(is_refusal(content) for message in response.messages for content in message.contents)
        if not refused and (not response.text.strip() if value is None else not _has_required(value, own_format)):
            raise _misfit(own_format)
    return value


def _has_required(value: Any, format: Any) -> bool:
    """The framework checks a Pydantic class. Of a JSON Schema it checks nothing."""
    if not isinstance(format, Mapping):
        return True
    named = format.get("json_schema", format)
    return all(isinstance(value, dict) and name in value for name in named.get("schema", named).get("required", ()))


def _misfit(format: Any) -> TurnFailed:
    named = format.get("json_schema", format) if isinstance(format, Mapping) else {"name": format.__name__}
    name = named.get("name") or named.get("title") or "response_format"
    return TurnFailed(f"The model's answer does not fit the format `{name}`.", code="model_broke_format")
