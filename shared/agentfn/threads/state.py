"""A thread's state (an agent's session, or a workflow's checkpoint), stored as the change that each turn made."""

import zstandard

from agentfn.errors import Unreadable
from agentfn.tables import Write
from agentfn.threads.lease import Lease
from agentfn.threads.records import Blob, Patch, TurnRow, state_key
from agentfn.threads.thread import Thread

_LONGEST_CHAIN = 100
"""State is written whole this often, which bounds what a cold instance must read."""
_LARGEST_INLINE = 2048
"""Larger changes get their own row, so that reading history does not read old states."""


async def load_state(thread: Thread, position: int) -> bytes:
    """The state as the turn at this position wrote it. Position 0 stands for none."""
    cache, frames, state = thread.cache, list[bytes](), b""
    wanted = position
    while position:
        if (cached := cache.state)[0] == position:
            state = cached[1]
            break
        row = await thread.outline(position, _LONGEST_CHAIN if frames else 1)
        if row is None or row.patch is None or (frame := await _frame(thread, position, row.patch)) is None:
            raise await thread.why_missing(cache)
        frames.append(frame)
        position = row.patch.base
    try:
        for frame in reversed(frames):
            state = zstandard.ZstdDecompressor(_dictionary(state), max_window_size=1 << 30).decompress(frame)
    except zstandard.ZstdError:
        raise Unreadable("This thread's stored state is damaged.") from None
    if frames:
        cache.state = (wanted, state)
    return state


async def stage_state(
    lease: Lease, parent: TurnRow | None, before: bytes, after: bytes
) -> tuple[int, Patch | None, list[Write]]:
    """A turn's `state_at` and `patch`, and the other writes that they need."""
    base = parent.state_at if parent else 0
    if after == before or not after:
        return (base if after else 0), None, []
    based_on = await lease.thread.outline(base)
    depth = based_on.patch.depth + 1 if based_on and based_on.patch else _LONGEST_CHAIN
    frame = _compress(after, before) if depth < _LONGEST_CHAIN else None
    if frame is None or len(frame) > len(after) // 4:
        base, depth, frame = 0, 0, _compress(after, b"")
    position = lease.entry.position
    if len(frame) <= _LARGEST_INLINE:
        return position, Patch(base=base, depth=depth, frame=frame), []
    writes = await lease.thread.stage(state_key(position), Blob(data=frame), lease.check)
    return position, Patch(base=base, depth=depth), writes


async def _frame(thread: Thread, position: int, patch: Patch) -> bytes | None:
    if patch.frame is not None:
        return patch.frame
    blob = await thread.get(state_key(position), Blob)
    return blob.data if blob else None


def _compress(state: bytes, base: bytes) -> bytes:
    # The window must reach back over the whole base, and the hash table must be large enough to remember it.
    bits = max(10, (len(state) + len(base)).bit_length())
    parameters = zstandard.ZstdCompressionParameters.from_level(
        3, source_size=len(state), dict_size=len(base), window_log=bits, hash_log=min(max(bits - 2, 10), 22)
    )
    return zstandard.ZstdCompressor(dict_data=_dictionary(base), compression_params=parameters).compress(state)


def _dictionary(base: bytes) -> zstandard.ZstdCompressionDict | None:
    return zstandard.ZstdCompressionDict(base, zstandard.DICT_TYPE_RAWCONTENT) if base else None
