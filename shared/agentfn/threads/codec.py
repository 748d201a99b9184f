"""Records as stored values: MessagePack, compressed, then encrypted and bound to the row's address."""

import hashlib
import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import msgspec
import zstandard

from agentfn.errors import Unreadable
from agentfn.tables import MAX_VALUE_BYTES
from agentfn.threads.records import Head, Record, chunks_prefix

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

FORMAT = 2
_COMPRESSED, _ENCRYPTED, _CHUNKED = 1, 2, 4
_SMALLEST_TO_COMPRESS = 256
_LARGEST_VALUE = 1 << 29
_KEY_ID, _NONCE = 4, 12
_POINTER = 12
_SMALLEST_WITH_REPEATS = 256 * 1024
_FAR_REACHING = zstandard.ZstdCompressionParameters.from_level(3, window_log=27, enable_ldm=True, write_checksum=True)
"""A turn holds a tool's result as the model saw it and as callers do. These settings find the repeat, however far."""

R = TypeVar("R", bound=Record)


class _Zstd(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


def _damaged() -> Unreadable:
    return Unreadable("A stored row is damaged, or was moved from another address.")


class Codec:
    """Encrypts with the first key, and opens rows written with any of them or with none."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        self._ciphers: dict[bytes, AESGCM] = {}
        if keys:
            from cryptography.hazmat.primitives.ciphers import aead

            self._ciphers = {hashlib.sha256(key).digest()[:_KEY_ID]: aead.AESGCM(key) for key in keys}
        self._key_id = next(iter(self._ciphers), None)

    def encode(self, partition: str, key: str, record: Record) -> bytes:
        body, flags = msgspec.msgpack.encode(record), 0
        if len(body) >= _SMALLEST_WITH_REPEATS and not isinstance(record, Head):
            body, flags = zstandard.ZstdCompressor(compression_params=_FAR_REACHING).compress(body), _COMPRESSED
        elif len(body) >= _SMALLEST_TO_COMPRESS and not isinstance(record, Head):
            body, flags = _zstd.compress(body), _COMPRESSED
        return self._seal(partition, key, flags, body)

    def decode(self, partition: str, key: str, value: bytes, kind: type[R]) -> R:
        body = self._open(partition, key, value)
        try:
            if value[1] & _COMPRESSED:
                if not 0 <= zstandard.frame_content_size(body) <= _LARGEST_VALUE:
                    raise _damaged()
                body = _zstd.decompress(body)
            return msgspec.msgpack.decode(body, type=kind)
        except (zstandard.ZstdError, ValueError, RecursionError):
            raise _damaged() from None

    def size_of(self, partition: str, key: str, value: bytes) -> int:
        """How many bytes the value has once it is decompressed."""
        body = self._open(partition, key, value)
        try:
            return zstandard.frame_content_size(body) if value[1] & _COMPRESSED else len(body)
        except zstandard.ZstdError:
            raise _damaged() from None

    def reseal(self, partition: str, key: str, value: bytes) -> bytes | None:
        """The value encrypted with the newest key, or `None` if it already is."""
        if self._key_id is None or (value[1] & _ENCRYPTED and value[2 : 2 + _KEY_ID] == self._key_id):
            return None
        return self._seal(partition, key, value[1] & _COMPRESSED, self._open(partition, key, value))

    def _seal(self, partition: str, key: str, flags: int, body: bytes) -> bytes:
        if self._key_id is None:
            return bytes((FORMAT, flags)) + body
        header, nonce = bytes((FORMAT, flags | _ENCRYPTED)), os.urandom(_NONCE)
        sealed = self._ciphers[self._key_id].encrypt(nonce, body, header + f"{partition}/{key}".encode())
        return b"".join((header, self._key_id, nonce, sealed))

    def _open(self, partition: str, key: str, value: bytes) -> bytes:
        if not _flags(value) & _ENCRYPTED:
            return value[2:]
        start = 2 + _KEY_ID
        cipher = self._ciphers.get(value[2:start])
        if cipher is None:
            raise Unreadable(
                "A stored row is encrypted with a key that is missing from AGENTFN_ENCRYPTION_KEYS. Add it back.",
                code="missing_encryption_key",
            )
        from cryptography.exceptions import InvalidTag

        try:
            bound = value[:2] + f"{partition}/{key}".encode()
            return cipher.decrypt(value[start : start + _NONCE], memoryview(value)[start + _NONCE :], bound)
        except (InvalidTag, ValueError):
            raise _damaged() from None


PLAIN = Codec(())
"""For the rows outside threads. They hold no content, and so outlive any key."""


def _flags(value: bytes) -> int:
    if len(value) < 2 or value[0] == 0:
        raise _damaged()
    if value[0] > FORMAT:
        raise Unreadable(
            f"A row is stored in format {value[0]}, and this version knows format {FORMAT}. Upgrade agentfn.",
            code="newer_format",
        )
    return value[1]


def split(
    key: str, value: bytes, write_id: str, outline: bytes = b"", largest: int = MAX_VALUE_BYTES
) -> tuple[bytes, dict[str, bytes]]:
    """What goes in the row, and the chunk rows that it points at if the value is over `largest` or has an outline."""
    if len(value) <= min(largest, MAX_VALUE_BYTES) and not outline:
        return value, {}
    starts = range(0, len(value), MAX_VALUE_BYTES)
    prefix = f"{chunks_prefix(key)}{write_id}."
    chunks = {f"{prefix}{n:04x}": value[start : start + MAX_VALUE_BYTES] for n, start in enumerate(starts)}
    return bytes((FORMAT, _CHUNKED)) + len(chunks).to_bytes(2) + bytes.fromhex(write_id) + outline, chunks


def chunks_of(key: str, value: bytes) -> tuple[str, int] | None:
    """The key prefix and the number of the chunks that a row points at, if it does."""
    if not _flags(value) & _CHUNKED:
        return None
    return f"{chunks_prefix(key)}{value[4:_POINTER].hex()}.", int.from_bytes(value[2:4])


def chunk_keys(key: str, value: bytes) -> list[str]:
    prefix, count = chunks_of(key, value) or ("", 0)
    return [f"{prefix}{n:04x}" for n in range(count)]


def outline_in(value: bytes) -> bytes:
    """The value of the outline that a large turn's row holds. Other rows have none, and nor does format 1."""
    return value[_POINTER:] if _flags(value) & _CHUNKED else b""
