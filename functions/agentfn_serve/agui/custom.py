"""What AG-UI's messages have no field for: a source, a refusal and a file. Each is a `CUSTOM` event."""

from typing import Any

from agentfn import Citation, File, Text, item_id
from agentfn_serve.sources import source_fields


def about(turn_id: str, text: Text, name: str, source: Citation | None = None) -> dict[str, Any]:
    value = {"messageId": item_id("rs" if text.progress else "msg", turn_id, text.part)}
    return {"type": "CUSTOM", "name": name, "value": value | (source_fields(source) if source else {})}


def file_event(file: File, call_id: str, follows: str | None = None) -> dict[str, Any]:
    """`follows` is the id of the message before the file. In a stream, the order of events shows that."""
    value = {"url": file.uri, "mimeType": file.media_type, "name": file.name}
    value |= {"toolCallId": call_id, "afterMessageId": follows}
    return {"type": "CUSTOM", "name": "file", "value": {name: each for name, each in value.items() if each}}
