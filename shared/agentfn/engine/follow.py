"""Watching a turn from any instance, through the store."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import replace

import msgspec

from agentfn.clock import poll_delays
from agentfn.engine.engine import Engine
from agentfn.engine.line import look
from agentfn.errors import AgentfnError, Unavailable
from agentfn.memory_share import make_room
from agentfn.threads import views
from agentfn.threads.addresses import turn_ref
from agentfn.threads.records import Events, Open, TurnRow, events_key
from agentfn.threads.thread import Thread, no_such_turn, thread_changed
from agentfn.turn import Ended, Event, Part, Restarted, Turn

_events = msgspec.json.Decoder(list[Part | Restarted]).decode
_PAGE = 200
_OUTAGE_SECONDS = 60
"""How long a reader waits for a store that is away, before its stream breaks off."""


async def read_events(thread: Thread, position: int, start: int, end: int) -> list[Part | Restarted]:
    """The events in a background turn's stored batches from number `start` up to `end`."""
    events: list[Part | Restarted] = []
    for first in range(start, end, _PAGE):
        count = min(_PAGE, end - first)
        keys = events_key(position, first), events_key(position, first + count - 1)
        rows = await thread.store.read(thread.partition, *keys, count)
        if len(rows) != count:  # The turn was edited or deleted, and its events with it.
            raise thread_changed()
        for row in rows:
            events += _events((await thread.decode(row, Events, make_room)).data)
    return events


async def follow(
    engine: Engine, thread: Thread, turn: Turn, found: Open | TurnRow | None = None
) -> AsyncGenerator[list[Event], None]:
    """All of a turn's events. `found` is its entry or row, if the caller has just read that.

    A background turn's events come as it runs, and are the same for every reader. A foreground turn stores none, so
    its whole parts follow when it has ended. `Ended` is sent only for an ending that the store shows. If the turn can
    no longer be followed, this raises instead, and the turn goes on.
    """
    ref, closings, now = turn_ref(turn.id), engine.closings, asyncio.get_running_loop().time
    sent, delays, last_answer = 0, poll_delays(0.5), now()
    yield [views.started(turn)]
    while True:
        try:
            found = found or await look(engine, thread, ref)
            if found is None or (isinstance(found, TurnRow) and found.blank):
                yield [Ended(_deleted(turn, found))]
                return
            while sent < found.events:
                upto = min(found.events, sent + _PAGE)
                yield [*await read_events(thread, ref.position, sent, upto)]
                sent, delays = upto, poll_delays(0.5, first=0.075)
            if isinstance(found, TurnRow):
                turn = views.ended_turn(thread.id, turn.target, found)
                yield [*(() if sent else turn.output), Ended(turn)]
                return
            last_answer = now()
        except AgentfnError as error:
            if not error.transient or now() - last_answer > _OUTAGE_SECONDS:
                raise
        if engine.closings != closings:
            raise Unavailable("The server is stopping. The turn goes on: follow it again.", code="shutting_down")
        await thread.local.wait(next(delays))
        found = None


def _deleted(turn: Turn, row: TurnRow | None) -> Turn:
    """What a follower is told of a deleted turn: `cancelled` if it was still open, and else `NotFound`."""
    if turn.ended or (row and row.status != "cancelled"):
        raise no_such_turn()
    return replace(turn, status="cancelled")
