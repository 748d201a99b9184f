"""A history that was read up to `limits.HISTORY_BYTES` may lack its oldest turns."""

from collections.abc import Sequence

from agentfn import Space, Turn


async def count_left_out(space: Space, turns: Sequence[Turn]) -> int:
    """How many turns come before these. It reads only outlines, and nothing if these open the thread."""
    if not turns or (oldest := turns[0]).parent_id is None:
        return 0
    earlier = space.each_in_history(oldest.thread_id, start=oldest.id, newest_first=True, content=lambda _: False)
    return sum([turn.id != oldest.id async for turn in earlier])
