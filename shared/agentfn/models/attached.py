"""What a model attached to its call of a client's tool, as one string for a caller that keeps the transcript itself.

Providers check their own signatures, so a caller gains nothing by making one up.
"""

import base64
from collections.abc import Sequence

import msgspec
from agent_framework import Content, Message
from msgspec import Struct

from agentfn.identity import digest
from agentfn.models.providers.base import is_reasoning
from agentfn.models.providers.chat import EXTRA
from agentfn.models.providers.responses import RESENT, encrypted_content

_PREFIX = "agentfn."
_PROPERTIES = ("anthropic", "field", EXTRA)


class _Reasoning(Struct, array_like=True):
    text: str | None
    signed: str | None
    properties: dict[str, str | dict[str, str | dict[str, str]]]
    is_openais: bool = False


def pack(reply: Sequence[Message], call_id: str | None) -> str | None:
    """OpenAI's reasoning travels without its id, since a caller could put the id of another's item in its place."""
    message = next((each for each in reversed(reply) if any(c.call_id == call_id for c in each.contents)), None)
    found, encrypted = list[_Reasoning](), dict[str, str]()
    for each in message.contents if message else ():
        properties = {name: value for name, value in each.additional_properties.items() if name in _PROPERTIES}
        if properties or (is_reasoning(each) and not each.id):
            found.append(_Reasoning(each.text, each.protected_data, properties))
        elif is_reasoning(each) and each.id and (content := encrypted_content(each)):
            encrypted[each.id] = content
    found += [_Reasoning(None, each, {}, is_openais=True) for each in encrypted.values()]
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
            id=RESENT + digest(each.signed) if each.is_openais else None,
            text=each.text,
            protected_data=each.signed,
            additional_properties={name: value for name, value in each.properties.items() if name in _PROPERTIES},
        )
        for each in found[:100]
    ]
