"""What a model attached to its call of a client's tool, as one string for a caller that keeps the transcript itself.

Providers check their own signatures, so a caller gains nothing by making one up.
"""

import base64
from collections.abc import Sequence

import msgspec
from agent_framework import Content, Message
from msgspec import Struct

from agentfn.models.providers.base import is_reasoning
from agentfn.models.providers.chat import EXTRA

_PREFIX = "agentfn."
_PROPERTIES = ("anthropic", "field", EXTRA)


class _Reasoning(Struct, array_like=True):
    text: str | None
    signed: str | None
    properties: dict[str, str | dict[str, str | dict[str, str]]]


def pack(reply: Sequence[Message], call_id: str | None) -> str | None:
    """Reasoning with an id of OpenAI's is left out. It need not come back, and an id could name another's item."""
    message = next((each for each in reversed(reply) if any(c.call_id == call_id for c in each.contents)), None)
    found = [
        _Reasoning(each.text, each.protected_data, properties)
        for each in (message.contents if message else ())
        for properties in [{name: value for name, value in each.additional_properties.items() if name in _PROPERTIES}]
        if properties or (is_reasoning(each) and not each.id)
    ]
    return _PREFIX + base64.urlsafe_b64encode(msgspec.json.encode(found)).decode() if found else None


def attached_reasoning(attached: object) -> list[Content]:
    """The contents to put before a resent call, from its `Pause.attached`. Anything else gives none."""
    if not (isinstance(attached, str) and attached.startswith(_PREFIX)):
        return []
    try:
        found = msgspec.json.decode(base64.urlsafe_b64decode(attached.removeprefix(_PREFIX)), type=list[_Reasoning])
    except ValueError:
        return []
    return [
        Content.from_text_reasoning(
            text=each.text,
            protected_data=each.signed,
            additional_properties={name: value for name, value in each.properties.items() if name in _PROPERTIES},
        )
        for each in found[:100]
    ]
