"""A `compaction` item: a list of input items, compressed into one.

It holds only what its caller sent or may read, and is read back as that caller's input. So it needs no key.
"""

import base64
import zlib
from typing import Any

import msgspec

from agentfn import Invalid, TooLarge, limits
from agentfn_serve.web import check_json

_PREFIX = "agentfn1:"
_MOST_ITEMS = 8


def pack(items: list[Any]) -> str:
    """What goes in the item's `encrypted_content`."""
    encoded = msgspec.json.encode(items)
    if len(encoded) > limits.REQUEST_BYTES or len(items) > limits.INPUT_MESSAGES:  # It could never be sent back.
        raise _too_large("input")
    check_json(encoded)
    return _PREFIX + base64.b64encode(zlib.compress(encoded, 1)).decode()


def unpacked(items: dict[str, Any]) -> dict[str, Any]:
    """The items by their place in the request, with each compaction replaced by those that it holds."""
    flat, texts, room = dict[str, Any](), list[bytes](), limits.REQUEST_BYTES
    for at, item in items.items():
        if not isinstance(item, dict) or str(item.get("type")).strip().lower() != "compaction":
            flat[at] = item
            continue
        if len(texts) == _MOST_ITEMS:
            raise Invalid(f"The input is past the limit of {_MOST_ITEMS} compaction items.", param=at)
        texts.append(text := _inflate(item.get("encrypted_content"), room, at))
        room -= len(text)
        check_json(b",".join(texts))
        try:
            flat |= {f"{at}[{index}]": each for index, each in enumerate(msgspec.json.decode(text, type=list))}
        except ValueError:
            raise _not_ours(at) from None
        if len(flat) > limits.INPUT_MESSAGES:
            raise _too_large(at)
    return flat


def _inflate(content: object, room: int, at: str) -> bytes:
    if not isinstance(content, str) or not content.startswith(_PREFIX):
        raise _not_ours(at)
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(content.removeprefix(_PREFIX)), room + 1)
    except (ValueError, zlib.error):
        raise _not_ours(at) from None
    if len(text) > room:
        raise _too_large(at)
    return text


def _not_ours(at: str) -> Invalid:
    param = f"{at}.encrypted_content"
    return Invalid(f"`{param}` did not come from agentfn's `/v1/responses/compact`, or has been changed.", param=param)


def _too_large(param: str) -> TooLarge:
    limit = f"{limits.REQUEST_BYTES // 2**20} MB and {limits.INPUT_MESSAGES:,} items a request"
    return TooLarge(f"Unpacked, the conversation is past the limit of {limit}.", param=param)
