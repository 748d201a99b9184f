"""An answer's sources, for the protocols that have no field of their own for them."""

from typing import Any

from agentfn import Citation, Turn


def source_fields(source: Citation) -> dict[str, Any]:
    named = {"url": source.url, "title": source.title, "fileId": source.file_id}
    return {"start": source.start, "end": source.end} | {name: value for name, value in named.items() if value}


def source_list(turn: Turn) -> str:
    """Each source once, as plain text for a reader. Empty if there is none."""
    lines = (" ".join(filter(None, (source.title, source.url))) for source in turn.citations)
    listed = "\n".join(dict.fromkeys(filter(None, lines)))
    return f"Sources:\n{listed}" if listed else ""
