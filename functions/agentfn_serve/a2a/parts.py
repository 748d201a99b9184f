"""A2A's parts as the framework's contents, and back."""

import codecs
from typing import Any

import msgspec
from a2a.types import a2a_pb2 as wire
from agent_framework import Content
from google.protobuf.json_format import MessageToDict, ParseDict

from agentfn import Invalid, data_bytes
from agentfn_serve.web import check_json
from agentfn_serve.web.attachments import attachment, link

_EXACT = 2**53
"""A data part holds each number as a double, which would round a larger whole number."""
_DEPTH = 25
"""Protobuf copies 100 levels, and uses three for each object."""


def content_of(part: wire.Part) -> Content:
    match part.WhichOneof("content"):
        case "text":
            return Content.from_text(part.text)
        case "data":
            return Content.from_text(msgspec.json.encode(data_of(part)).decode())
        case "raw":
            return attachment(part.raw, param="raw", media_type=part.media_type, name=part.filename or None)
        case "url":
            return link(part.url, param="url", media_type=part.media_type, name=part.filename or None)
    raise Invalid("Each of `message.parts` needs `text`, `data`, `raw` or `url`.")


def is_data(part: wire.Part) -> bool:
    """A data part, or a file of JSON, which is the nearest that some clients can send. A model writes neither."""
    media_type = part.media_type.partition(";")[0].strip().lower()
    return part.HasField("data") or (part.HasField("raw") and media_type == "application/json")


def data_of(part: wire.Part) -> Any:
    """The value of a part that `is_data`."""
    if part.HasField("raw"):
        check_json(text := part.raw.removeprefix(codecs.BOM_UTF8))
        try:
            return msgspec.json.decode(text)
        except ValueError:
            raise Invalid("A part of the type `application/json` does not hold JSON in UTF-8.") from None
    return _whole_numbers(MessageToDict(part.data))


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _whole_numbers(value[name]) for name in sorted(value)}  # Protobuf's order varies by process.
    if isinstance(value, list):
        return [_whole_numbers(each) for each in value]
    if isinstance(value, float) and abs(value) >= _EXACT:
        raise Invalid("A data part cannot hold a number of 2^53 or more exactly. Send the JSON in a text part.")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def json_part(value: Any) -> wire.Part:
    """A data part or, for a value that one would change, its JSON as text."""
    part = wire.Part(media_type="application/json")
    if _fits(value, _DEPTH):
        ParseDict(value, part.data)
    else:
        part.text = msgspec.json.encode(value).decode()
    return part


def _fits(value: Any, depth: int) -> bool:
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_fits(each, depth - 1) for each in inner)
    return not isinstance(value, int) or abs(value) < _EXACT


def file_part(uri: str, media_type: str | None, name: str | None) -> wire.Part:
    if not uri.startswith("data:"):
        return wire.Part(url=uri, media_type=media_type, filename=name)
    return wire.Part(raw=data_bytes(uri), media_type=media_type, filename=name)


def part_of(content: Content) -> wire.Part:
    if content.uri:
        return file_part(content.uri, content.media_type, content.name)
    return wire.Part(text=content.text or "")
