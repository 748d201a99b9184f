"""The record of a turn that failed or was cancelled. It has its own row, so that reading history never reads it."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

import msgspec

from agentfn.errors import NotFound
from agentfn.ids import TurnRef
from agentfn.memory_share import make_room
from agentfn.threads.records import Head, Unfinished, unfinished_key
from agentfn.threads.thread import Thread, no_such_turn
from agentfn.turn import Part, Turn

_parts = msgspec.json.Decoder(list[Part]).decode


async def with_record(thread: Thread, position: int, turn: Turn) -> Turn:
    """The turn with its input, output so far and cause, if it did not finish and kept them."""
    wanted = turn.stored and turn.status in ("failed", "cancelled") and not turn.merged
    if not wanted or (record := await thread.get(unfinished_key(position), Unfinished, make_room)) is None:
        return turn
    return replace(turn, encoded_input=record.input, output=_parts(record.output), cause=record.cause or None)


async def add_record(thread: Thread, ref: TurnRef, record: Unfinished, texts: Mapping[str, bytes]) -> None:
    """Store the record of a turn that someone else has ended, unless it has been edited or deleted since."""
    same, revision = thread.same_generation(), thread.live(thread.head).revision

    def check(head: Head | None) -> Head:
        if (head := same(head)).revision != revision or head.litter:
            raise no_such_turn()
        return head

    with contextlib.suppress(NotFound):
        if (row := await thread.outline(ref.position)) and not row.blank:
            await thread.write(await thread.stage(unfinished_key(ref.position), record, check, texts), check)
