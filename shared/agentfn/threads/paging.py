"""Going through a thread's turns one at a time, so that a reader pays only for those that it takes."""

from collections.abc import AsyncGenerator, Callable

from agentfn.memory_share import make_room
from agentfn.threads import views
from agentfn.threads.history import lineage, read_ahead
from agentfn.threads.reading import read_turn
from agentfn.threads.records import Head, TurnRow
from agentfn.threads.sizes import LARGE, Outline, outline_of, weight
from agentfn.threads.thread import Thread
from agentfn.turn import Turn

Wanted = Callable[[Turn], bool]
"""Given the outline of a large turn, or of one that is open, says whether its content is to be read."""


async def in_order(thread: Thread, head: Head, first: int, wanted: Wanted) -> AsyncGenerator[Turn, None]:
    """Every turn from this position on, in order of arrival."""
    for position in range(first, head.last + 1):
        if entry := head.entry(position):
            if not entry.hidden:
                turn = views.open_turn(thread.id, head, entry)
                yield await read_turn(thread, entry) if wanted(turn) else turn
        elif (row := await thread.outline(position, read_ahead(position - first), head.last)) and not row.blank:
            yield await _shown(thread, head, row, wanted)


async def backwards(thread: Thread, head: Head, position: int, wanted: Wanted) -> AsyncGenerator[Turn, None]:
    """The turn at this position, and then its ancestors."""
    async for row in lineage(thread, position):
        if not row.blank:
            yield await _shown(thread, head, row, wanted)


async def forwards(thread: Thread, head: Head, first: int, wanted: Wanted) -> AsyncGenerator[Turn, None]:
    """The thread's history from this position on."""
    positions: range | list[int] = range(first, head.tip + 1)
    if not head.straight:  # Only the links, which point backwards, say which turns are history.
        positions = []
        async for link in lineage(thread, head.tip):
            positions.append(link.position)
            if link.parent < first:
                break
        positions = [position for position in reversed(positions) if position >= first]
    for done, position in enumerate(positions):
        row = await thread.outline(position, read_ahead(done), head.tip)
        if row and row.in_history and not row.blank:
            yield await _shown(thread, head, row, wanted)


async def whole_for_client(thread: Thread, row: TurnRow) -> TurnRow:
    await make_room(weight(row))
    return (await thread.whole([row]))[0] if isinstance(row, Outline) else row


async def _shown(thread: Thread, head: Head, row: TurnRow, wanted: Wanted) -> Turn:
    if isinstance(row, Outline) or weight(row) > LARGE:  # The second is cached, or was stored by format 1.
        if not wanted(outline := views.ended_turn(thread.id, head.target or "", outline_of(row))):
            return outline
        row = await whole_for_client(thread, row)
    return views.ended_turn(thread.id, head.target or "", row)
