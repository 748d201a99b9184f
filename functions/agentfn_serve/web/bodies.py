"""Reading a request's body, within the limits."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from itertools import accumulate
from typing import Any

import msgspec
from starlette.requests import Request

from agentfn import Forbidden, Invalid, MemoryShare, TooLarge, limits

_PAUSE_SECONDS = 20
_SMALL_BYTES = 256 * 1024
"""A body of unknown length is read this far before it is taken to be as large as any may be."""
_FEW_VALUES, _VALUE_BYTES = 10_000, 1500
"""The most that each value of a body takes, once it is part of a message or of a tool's schema."""
_UNASKED = ("", "text/plain", "application/x-www-form-urlencoded", "multipart/form-data")
"""The types that a web page can send to another site, with that site's cookies and without asking first."""
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_LEVELS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


async def read_json(request: Request) -> Any:
    """The body as JSON. An empty one is an empty object."""
    body = (await read_body(request)).removeprefix(b"\xef\xbb\xbf")
    from_other_site = body and request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if from_other_site and request.headers.get("content-type", "").partition(";")[0].strip().lower() in _UNASKED:
        raise Forbidden("A web page must send JSON as application/json.")
    values = check_json(body)
    if values > _FEW_VALUES and (share := MemoryShare.current()):
        await share.read(values * _VALUE_BYTES)
    try:
        return msgspec.json.decode(body) if body.strip() else {}
    except ValueError as error:
        reason = error if isinstance(error, msgspec.DecodeError) else "it is not UTF-8"
        raise Invalid(f"The body is not valid JSON: {reason}.", code="invalid_json") from None


async def read_body(request: Request) -> bytes:
    """The body, decompressed if it came as gzip."""
    length = request.headers.get("content-length", "")
    stated = int(length[:16]) if length.isascii() and length.isdigit() else None
    if stated and (len(length) > 15 or stated > limits.REQUEST_BYTES):
        raise _too_large()
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip"):
        raise Invalid("The body's `Content-Encoding` must be gzip, or none.", param="Content-Encoding")
    body, chunks = bytearray(), request.stream()
    if stated is not None or not await _read_into(body, chunks, _SMALL_BYTES):
        await make_room_for_body(limits.REQUEST_BYTES if stated is None else stated)
        if len(body) > limits.REQUEST_BYTES or not await _read_into(body, chunks, limits.REQUEST_BYTES):
            raise _too_large()
    # A gzip stream ends with its plain size.
    size = min(int.from_bytes(body[-4:], "little"), limits.REQUEST_BYTES) if encoding == "gzip" else len(body)
    await make_room_for_body(size)
    return _gunzip(body, size) if encoding == "gzip" else bytes(body)


async def make_room_for_body(size: int) -> None:
    if share := MemoryShare.current():
        await share.receive(size)


async def _read_into(body: bytearray, chunks: AsyncIterator[bytes], most: int) -> bool:
    """Read until the body ends, and return true, or until it has more than `most` bytes."""
    try:
        async with asyncio.timeout(_PAUSE_SECONDS) as pause:
            async for chunk in chunks:
                body += chunk
                if len(body) > most:
                    return False
                if len(chunk) >= 1024:  # A trickle buys no time.
                    pause.reschedule(asyncio.get_running_loop().time() + _PAUSE_SECONDS)
    except TimeoutError:
        raise Invalid(f"The body stalled for {_PAUSE_SECONDS} seconds.", code="body_timeout") from None
    return True


def check_json(text: bytes) -> int:
    """Refuse JSON that is too deep or has too many values, before any of it is built in memory.

    Returns how many values it has, or 0 if it is too short and flat to be worth counting.
    """
    if len(text) <= limits.JSON_VALUES and text.count(b"[") + text.count(b"{") <= limits.JSON_DEPTH:
        return 0
    if b"\\" in text:  # This test is many times faster than a `replace` that finds nothing.
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    # Each string that is left stands after a comma or a bracket, so more quotes than this mean too many values.
    crowded = marks.count(b'"') > 4 * limits.JSON_VALUES
    structure = b"" if crowded else b"".join(marks.split(b'"')[::2])
    brackets = structure[: 4 * limits.JSON_VALUES].translate(_LEVELS, b",")
    if max(accumulate(memoryview(brackets).cast("b")), default=0) > limits.JSON_DEPTH:
        raise Invalid(f"The JSON is nested past the limit of {limits.JSON_DEPTH} levels deep.", code="json_too_deep")
    values = len(structure) - structure.count(b"]") - structure.count(b"}")
    if crowded or values > limits.JSON_VALUES:
        raise TooLarge(f"The JSON is past the limit of {limits.JSON_VALUES:,} values.")
    return values


def _gunzip(body: bytearray, size: int) -> bytes:
    inflater = zlib.decompressobj(wbits=31)
    try:
        plain = inflater.decompress(body, size + 1)
    except zlib.error:
        plain = b""
    if len(plain) > limits.REQUEST_BYTES:
        raise _too_large()
    if not inflater.eof or inflater.unused_data:
        raise Invalid("The body is not one whole gzip stream.", param="Content-Encoding")
    return plain


def _too_large() -> TooLarge:
    return TooLarge(f"The request is past the limit of {limits.REQUEST_BYTES // 2**20} MB.")
