"""An attachment reaches the model or is refused. The framework's clients would drop some kinds silently."""

import re
from collections.abc import Collection, Sequence

from agent_framework import Content, Message

from agentfn.errors import Invalid
from agentfn.messages import data_bytes
from agentfn.models.providers import PROVIDERS, provider_of
from agentfn.transcript import with_contents

Api = str
"""The name of one of `PROVIDERS`."""

_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml", "application/x-yaml")
_TEXT_FILE = re.compile(r"Attached file (.{0,300}) \(\S+\):\n")
"""How `_as_text` begins."""


def apis_of(client: object) -> set[Api]:
    """The API that a chat client speaks, if it is one that agentfn knows."""
    return {name} if (name := provider_of(client).name) else set()


def is_attachment(content: Content) -> bool:
    return content.type in ("data", "uri", "hosted_file")


def title_of(message: Message) -> str:
    """What the user wrote or, with only files, their names. Never a file's contents."""
    written, names = list[str](), list[str]()
    for content in message.contents:
        if content.type != "text":
            names += [content.name] if is_attachment(content) and content.name else []
        elif file := _TEXT_FILE.match(content.text or ""):
            names.append(file[1])
        else:
            written.append(content.text or "")
    return " ".join(written).strip() or ", ".join(names)


def deliverable(messages: Sequence[Message], apis: Collection[Api]) -> list[Message]:
    """The messages with each attachment in a form that models behind these APIs receive."""
    return [
        with_contents(message, [_deliverable(content, message.role, apis) for content in message.contents])
        if apis and any(is_attachment(content) or content.items for content in message.contents)
        else message
        for message in messages
    ]


def _deliverable(content: Content, role: str, apis: Collection[Api]) -> Content:
    if content.type == "function_result" and any(map(is_attachment, content.items or ())):
        items = [_deliverable(item, "tool", apis) for item in content.items or ()]
        return Content.from_function_result(content.call_id or "", result=items)
    if not is_attachment(content):
        return content
    if content.type == "hosted_file":
        raise refused("A file id would name a file in the server's own model account. Send the file itself.")
    media_type, inline = (content.media_type or "").lower(), (content.uri or "").startswith("data:")
    if inline and media_type.startswith(_TEXT_TYPES):
        return _as_text(content)
    if all(PROVIDERS[api].takes(content, role) for api in apis):
        return content
    form = "inline" if inline else "as a link"
    raise refused(f"The model cannot take `{media_type[:100] or 'a file'}` {form} in a {role} message.")


def _as_text(content: Content) -> Content:
    try:
        text = data_bytes(content.uri or "").decode("utf-8-sig")
    except ValueError:
        named = f" `{content.name[:200]}` is not." if content.name else ""
        raise refused(f"A text attachment must be UTF-8.{named}") from None
    return Content.from_text(f"Attached file {content.name or ''} ({content.media_type}):\n{text}")


def refused(message: str) -> Invalid:
    return Invalid(message, code="unsupported_attachment", param="input")
