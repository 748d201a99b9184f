"""Pauses as forms for a person, and filled forms as answers.

A form is one level of strings, numbers, booleans and choices. Any other value is typed into a text field as JSON.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mcp_types as types
import msgspec

from agentfn import Pause
from agentfn_serve.mcp.rpc import Json, dump, parse
from agentfn_serve.schemas import resolved, without

_APPROVAL: Json = {
    "type": "object",
    "properties": {
        "approve": {"type": "boolean", "title": "Approve"},
        "reason": {"type": "string", "title": "Reason", "description": "If you decline, what to tell the agent."},
    },
    "required": ["approve"],
}
_KEYWORDS = {
    "string": ("enum", "minLength", "maxLength"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
    "boolean": (),
}
_FORMATS = ("date", "date-time", "email", "uri")
_VALUE = "value"
"""The one field of a form for an answer that is not an object."""


@dataclass(frozen=True, slots=True)
class Filled:
    answers: Json
    """By pause id."""
    declined: bool
    """The person refused a workflow's request, which leaves the workflow no way to go on."""
    dismissed: bool
    """The person closed a form without choosing."""


def requests(pauses: Mapping[str, Pause]) -> Json:
    return {key: dump(types.ElicitRequest(params=_form(pause))) for key, pause in pauses.items()}


def read(pauses: Mapping[str, Pause], responses: Json) -> Filled:
    """Responses to anything else are ignored, and a form that was not filled in has no answer."""
    answers, declined, dismissed = Json(), False, False
    for key, pause in pauses.items():
        if responses.get(key) is None:
            continue
        response = parse(types.ElicitResult, responses[key])
        content = response.content or {}
        if response.action == "cancel":
            dismissed = True
        elif pause.kind == "approval":
            if isinstance(choice := response.action == "accept" and content.get("approve"), bool):
                more = {name: value for name, value in content.items() if name != "approve" and value not in (None, "")}
                answers[pause.id] = {**more, "approved": choice} if more else choice
        elif response.action == "decline":
            declined = True
        else:
            answers[pause.id] = _answer(pause.response_schema or {}, content)
    return Filled(answers, declined, dismissed)


def _form(pause: Pause) -> types.ElicitRequestFormParams:
    if pause.kind == "approval":
        message = f"Allow {pause.name} to run with these arguments?\n{pause.arguments}"
        return types.ElicitRequestFormParams(message=message, requested_schema=_APPROVAL)
    root = pause.response_schema or {}
    fields, required = _fields(root)
    schema = {
        "type": "object",
        "properties": {name: _widget(field) or _json_widget(field, root) for name, field in fields.items()},
        "required": [name for name in required if not fields[name].get("nullable")],
    }
    message = (
        pause.data if isinstance(pause.data, str) else msgspec.json.format(msgspec.json.encode(pause.data)).decode()
    )
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)


def _answer(root: Json, content: Mapping[str, Any]) -> Any:
    fields, required = _fields(root)
    values: Json = {name: None for name in required if fields[name].get("nullable")}
    for name, field in fields.items():
        value, as_json = content.get(name), _widget(field) is None
        if value is not None and not (as_json and value == ""):
            values[name] = _from_text(field, value) if as_json and isinstance(value, str) else value
    return values if "properties" in root else values.get(_VALUE)


def _fields(root: Json) -> tuple[dict[str, Json], list[str]]:
    """The schema of each of the form's fields, and the names of those that the answer must have."""
    if "properties" not in root:
        return {_VALUE: resolved(root, root)}, [_VALUE]
    fields = {name: resolved(field, root) for name, field in root["properties"].items()}
    return fields, [name for name in root.get("required", ()) if name in fields]


def _widget(field: Json) -> Json | None:
    """The field in a form's own terms, if it has any."""
    kind = field.get("type")
    if "enum" in field:
        kind = "string" if all(isinstance(choice, str) for choice in field["enum"]) else None
    if not isinstance(kind, str) or kind not in _KEYWORDS:
        return None
    names = ("title", "description", "default", *_KEYWORDS[kind], *(["format"] * (field.get("format") in _FORMATS)))
    return {"type": kind} | {name: field[name] for name in names if field.get(name) is not None}


def _json_widget(field: Json, root: Json) -> Json:
    schema = msgspec.json.encode(without(field, "nullable")).decode()
    if '"$ref"' in schema and "$defs" not in field:
        schema += f", where $defs is {msgspec.json.encode(root.get('$defs')).decode()}"
    return {
        "type": "string",
        "description": "Text, or a JSON list of texts." if _is_texts(field) else f"JSON: {schema}",
    }


def _from_text(field: Json, text: str) -> Any:
    """Text that is not JSON goes on as it is, for the workflow's own type to judge."""
    with contextlib.suppress(ValueError, RecursionError):
        return msgspec.json.decode(text, type=list[str] if _is_texts(field) else Any)
    return [text] if _is_texts(field) else text


def _is_texts(field: Json) -> bool:
    return field.get("type") == "array" and field.get("items") == {"type": "string"}
