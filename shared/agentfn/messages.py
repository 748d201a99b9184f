"""The framework's messages as JSON, and back. Every decode gives new objects, so turns share none."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
from agent_framework import AgentResponse, Content, Message
from msgspec import Struct

PHASE = "phase"
"""The property of a text that says whether its model meant it as `commentary` or as the `final_answer`."""
OWN_PROMPT = "agentfn_prompt"
"""The property of a message that agentfn wrote in the user's place, to tell a model of an approver's decision."""


class _Stored(Struct, array_like=True, omit_defaults=True, gc=False):
    role: str
    contents: list[str | dict[str, Any]]
    """Plain text as a string, and anything else as the framework writes it."""
    author: str | None = None
    id: str | None = None
    properties: dict[str, Any] | None = None


def jsonable(value: Any) -> Any:
    """The JSON form of an object that msgspec does not know. A Pydantic class stands for a response format."""
    if isinstance(value, type):
        if callable(schema := getattr(value, "model_json_schema", None)):
            return {"type": "json_schema", "json_schema": {"name": value.__name__, "schema": schema()}}
    elif isinstance(value, Mapping):
        return dict(value)
    elif callable(to_dict := getattr(value, "to_dict", None)):
        return to_dict()
    elif callable(model_dump := getattr(value, "model_dump", None)):
        return model_dump(mode="json", by_alias=True)
    raise TypeError(f"{type(value).__name__} has no JSON form.")


def to_json(value: Any, *, sort: bool = False) -> bytes:
    return msgspec.json.encode(value, enc_hook=jsonable, order="deterministic" if sort else None)


def as_json(value: Any) -> Any:
    """The JSON form in which a caller is shown a typed value, such as `Turn.value`."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_show))


def json_or_text(text: str) -> Any:
    """What the text holds as JSON, or else the text itself. A model's arguments and a person's answer may be either."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text


def is_refusal(content: Content) -> bool:
    return content.additional_properties.get("model_output_kind") == "refusal"


def data_bytes(uri: str) -> bytes:
    """What a `data:` URL holds, such as that of a `File`."""
    header, _, data = uri.partition(",")
    return base64.b64decode(data) if header.endswith(";base64") else unquote_to_bytes(data)


def _show(value: Any) -> Any:
    if isinstance(value, Message):
        return {"role": value.role, "text": value.text}
    if isinstance(value, AgentResponse):
        return {"text": value.text}
    try:
        return jsonable(value)
    except TypeError:
        if hasattr(value, "__dict__") and not isinstance(value, type):
            return {name: field for name, field in vars(value).items() if not name.startswith("_")}
        return str(value)


def _without_live_objects(value: Any) -> Any:
    # Providers leave their SDK's objects in a message's properties. A model is never sent those.
    try:
        return jsonable(value)
    except TypeError:
        return None


_encode = msgspec.json.Encoder(enc_hook=_without_live_objects).encode
_decode = msgspec.json.Decoder(list[_Stored]).decode


def encode_messages(messages: Iterable[Message]) -> bytes:
    return _encode([_store(message) for message in messages])


def decode_messages(encoded: bytes) -> list[Message]:
    return [
        Message(
            stored.role,
            [
                Content("text", text=item) if isinstance(item, str) else Content.from_dict(item)
                for item in stored.contents
            ],
            author_name=stored.author,
            message_id=stored.id,
            additional_properties=stored.properties,
        )
        for stored in _decode(encoded)
    ]


def decode_input(encoded: bytes) -> list[Message]:
    """A turn's input as callers see it. agentfn's own prompt comes last, so the other messages keep their numbers."""
    return [message for message in decode_messages(encoded) if OWN_PROMPT not in message.additional_properties]


def _store(message: Message) -> _Stored:
    contents = [_store_content(content) for content in message.contents]
    return _Stored(
        message.role, contents, message.author_name, message.message_id, message.additional_properties or None
    )


def _store_content(content: Content) -> str | dict[str, Any]:
    if content.type == "text" and not (content.annotations or content.additional_properties or content.protected_data):
        return content.text or ""
    stored = content.to_dict()
    for annotation in stored.get("annotations", ()):
        annotation.pop("raw_representation", None)
    return stored
