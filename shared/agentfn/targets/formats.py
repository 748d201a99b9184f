"""An agent's structured answer."""

import re
from collections.abc import Mapping
from typing import Any

from agent_framework import AgentResponse

from agentfn import telemetry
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
        if not refused and not (response.text.strip() and _fits(value, own_format)):
            raise _misfit(own_format)
    return value


def _fits(value: Any, format: Any) -> bool:
    """The framework checks a Pydantic class. Of a JSON Schema it checks nothing."""
    if not isinstance(format, Mapping):
        return True
    if (inner := _unwrapped(format)).get("type") == "json_object":
        return isinstance(value, dict)
    from jsonschema import Draft202012Validator, exceptions, validators  # type: ignore[import-untyped]
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    schema = dict(inner.get("schema", inner))
    # An empty registry, because the default one would fetch a `$ref` that is a link.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        return bool(validator.is_valid(value))
    except (Unresolvable, re.error, exceptions.UnknownType) as error:  # The provider took it, so the answer stands.
        telemetry.log.warning("The format `%s` could not be checked in full: %s.", _name(format), type(error).__name__)
        return True


def _unwrapped(format: Mapping[str, Any]) -> Mapping[str, Any]:
    """The framework takes a bare schema, or one inside the envelope of Chat Completions or of Responses."""
    inner = format.get("json_schema") or format.get("format")
    return _unwrapped(inner) if isinstance(inner, Mapping) else format


def _name(format: Any) -> str:
    named = _unwrapped(format) if isinstance(format, Mapping) else {"name": format.__name__}
    return str(named.get("name") or named.get("title") or "response_format")


def _misfit(format: Any) -> TurnFailed:
    return TurnFailed(f"The model's answer does not fit the format `{_name(format)}`.", code="model_broke_format")
