"""An export as JSON lines, in as many responses as the platform's limits call for."""

import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec

from agentfn import AgentfnError, Space, digest

_BUFFERED_BYTES = 2 * 1024 * 1024
"""Where an export stops when Lambda must hold it whole, within 6 MB once it is escaped."""
_LONGEST_LINE = 4 * 1024 * 1024
"""A buffered response can hold one line of this size, and a longer one is sent in pieces."""
_CHUNK_BYTES = 64 * 1024
_IN_A_RECORD = re.compile(r"(.*)~([0-9]{1,10})~([0-9a-f]{32})")
"""The cursor of the record before, and then how much has been sent of a record with this hash."""


async def lines(space: Space, after: str | None, deadline: float, *, buffered: bool) -> AsyncGenerator[bytes, None]:
    """The records, and then a line that says whether they are all there, and if not, where to go on.

    The first chunk is empty, and comes once the export is known to have started.
    """
    inside = _IN_A_RECORD.fullmatch(after or "")
    after = inside[1] if inside else after
    chunk, size, cursor, error = bytearray(), 0, None, None
    async with aclosing(space.export(after or None)) as records:
        record = await anext(records, None)
        yield b""
        try:
            while record is not None:
                line = msgspec.json.encode(record) + b"\n"
                size += len(line)
                if cursor and (time.monotonic() > deadline or (buffered and size > _BUFFERED_BYTES)):
                    break
                if buffered and len(line) > _LONGEST_LINE:
                    # A record that has changed since its last piece starts again.
                    hashed = digest(line)
                    line, end = _piece(record, line, int(inside[2]) if inside and inside[3] == hashed else 0)
                    if end:
                        chunk, cursor = bytearray(line), f"{after or ''}~{end}~{hashed}"
                        break
                chunk += line
                cursor = record["cursor"]
                if len(chunk) >= _CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
                record = await anext(records, None)
        except AgentfnError as failure:
            error = {"code": failure.code, "message": failure.message}
    last = {"type": "end", "complete": record is None, "after": None if record is None else cursor, "error": error}
    yield bytes(chunk) + msgspec.json.encode(last) + b"\n"


def _piece(record: dict[str, Any], line: bytes, start: int) -> tuple[bytes, int | None]:
    """A line with the record's JSON from `start` on, as far as it fits, and where the next begins if there is one."""
    room = _LONGEST_LINE // 2  # Escaping at most doubles it.
    text = line[start : min(start + room, len(line) - 1)].decode(errors="ignore")  # A cut character comes next time.
    end = start + len(text.encode())
    last = end >= len(line) - 1
    piece = {"type": "piece", "id": record["id"], "first": start == 0, "last": last, "text": text}
    return msgspec.json.encode(piece) + b"\n", None if last else end
