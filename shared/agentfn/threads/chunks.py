"""Reading the values that are too large for one row."""

from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence

from agentfn.tables import Row
from agentfn.threads.codec import chunks_of
from agentfn.threads.store import ThreadStore

_CHUNKS_A_READ = 64


async def whole_values(store: ThreadStore, rows: Sequence[Row]) -> AsyncIterator[bytes | None]:
    """The value of each row, or `None` if its chunks have gone. The rows must be chunked, and in order of their keys.

    The chunks of neighbouring rows are neighbours too, so one read serves many rows.
    """
    left = deque(pointer for row in rows if (pointer := chunks_of(row.key, row.value)))
    while left:
        last, count = left[0][0], 0
        for prefix, more in left:
            if count and count + more > _CHUNKS_A_READ:
                break
            last, count = prefix, count + more
        found = defaultdict[str, list[bytes]](list)
        for chunk in await store.read(rows[0].partition, left[0][0], last + "z", count or 1):
            found[chunk.key.rpartition(".")[0] + "."].append(chunk.value)
        if len(found[left[0][0]]) != left[0][1]:
            left.popleft()
            yield None
        # The chunks of other rows may lie in between. Those that they crowded out come with the next read.
        while left and len(found[left[0][0]]) == left[0][1]:
            yield b"".join(found.pop(left.popleft()[0]))
