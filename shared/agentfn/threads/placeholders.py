"""Putting a row's key in the place of a large text, and the text back. `large_texts.py` says why.

A placeholder is the key between two zero bytes. JSON has no such bytes, so the way back is exact.
"""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from msgspec.structs import replace

from agentfn.threads.records import Effect, Events, Record, TurnRow, Unfinished

_MARK = b"\0"
_FIELDS: dict[type[Record], tuple[str, ...]] = {
    TurnRow: ("input", "reply", "output", "value"),
    Unfinished: ("output",),
    Effect: ("result",),
    Events: ("data",),
}

R = TypeVar("R", bound=Record)


def shorten(data: bytes, texts: Mapping[str, bytes]) -> bytes:
    """The JSON with a placeholder for each of these texts, which are given by their keys."""
    for key in sorted(texts, key=lambda key: -len(texts[key])):
        data = data.replace(texts[key], _MARK + key.encode() + _MARK)
    return data


def with_placeholders(record: R, texts: Mapping[str, bytes]) -> R:
    return replace(record, **{name: shorten(data, texts) for name, data in _fields(record)})


def placeholders_in(record: Record) -> list[str]:
    return [key.decode() for _, data in _fields(record) if _MARK in data for key in data.split(_MARK)[1::2]]


def with_texts(record: R, texts: Mapping[str, bytes]) -> R:
    def restore(data: bytes) -> bytes:
        pieces = data.split(_MARK)
        pieces[1::2] = [texts[key.decode()] for key in pieces[1::2]]
        return b"".join(pieces)

    return replace(record, **{name: restore(data) for name, data in _fields(record)})


def _fields(record: Record) -> Iterator[tuple[str, bytes]]:
    return ((name, data) for name in _FIELDS.get(type(record), ()) if (data := getattr(record, name)))
