"""A turn that runs while its caller waits."""

import asyncio
from collections.abc import AsyncGenerator

from agentfn import telemetry
from agentfn.engine.attempt import Attempt, FollowUps, Listener
from agentfn.engine.claiming import claim_and
from agentfn.engine.end import error_for_stop
from agentfn.engine.engine import Engine
from agentfn.engine.prepare import check
from agentfn.engine.run import run_attempt
from agentfn.engine.stop import Stop, Stopped
from agentfn.engine.stream import Feed
from agentfn.errors import Unavailable
from agentfn.request import TurnRequest
from agentfn.targets.base import Target
from agentfn.targets.output import Output
from agentfn.targets.previews import Previews
from agentfn.threads import views
from agentfn.turn import Ended, Event, Started, Turn


async def run_foreground(
    engine: Engine, target: Target, request: TurnRequest, *, streaming: bool, follow_ups: FollowUps | None = None
) -> AsyncGenerator[list[Event], None]:
    """The turn runs in a task of its own, so that a caller who leaves stops it at a safe point."""
    stop = Stop(min(engine.settings.turn_seconds, request.seconds or engine.settings.turn_seconds))
    feed = Feed()
    caller = _ToCaller(feed, streaming, engine.settings.busy_seconds, follow_ups)
    if request.previews:
        caller.output.previews = Previews(feed.put, request.shared)
    task = asyncio.create_task(_run(engine, target, request, stop, caller))
    task.add_done_callback(lambda _: caller.close())
    try:
        async for batch in feed.batches():
            yield batch
    finally:
        if not task.done():
            stop.request("left")
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([task])
    try:
        task.result()
    finally:
        del task  # Its error refers to this frame, and that cycle would keep the input in memory.


class _ToCaller(Listener):
    def __init__(self, feed: Feed, streaming: bool, patience: float, follow_ups: FollowUps | None) -> None:
        super().__init__(Output(feed.put if streaming else lambda _: None, streaming=streaming), patience)
        self.follow_ups = follow_ups
        self._feed = feed
        self._has_started = False

    async def beginning(self, attempt: Attempt) -> None:
        if self.follow_ups:
            await self.follow_ups.mark(attempt)

    def started(self, turn: Turn) -> None:
        self._has_started = True
        self._feed.put(Started(turn))

    def close(self) -> None:
        if self.output.previews:
            self.output.previews.close()
        self._feed.close()

    def ended(self, turn: Turn) -> None:
        """Send `Ended`. If the turn did not run here, as when a retry returns an earlier one, send its output first."""
        if self.output.previews:
            self.output.previews.close()
        for event in [Ended(turn)] if self._has_started else views.replay(turn):
            self._feed.put(event)


async def _run(engine: Engine, target: Target, request: TurnRequest, stop: Stop, caller: _ToCaller) -> None:
    async def run(attempt: Attempt) -> Turn:
        if attempt.lease:
            attempt.lease.keep_alive(lambda: stop.request("lost"))
        try:
            turn = await run_attempt(attempt, caller)
        except BaseException:
            if caller.follow_ups:
                await caller.follow_ups.drop(attempt)
            raise
        assert turn is not None, "Only a background turn passes to another attempt."
        if caller.follow_ups:  # Before the last event, because Lambda freezes a process once it has answered.
            await caller.follow_ups.run(attempt, turn)
        return turn

    with telemetry.watch(target.name):
        async with engine.running(stop):
            await check(target, request)
            try:
                turn = await claim_and(engine, target, request, stop, run)
            except Stopped as stopped:  # While it waited for the turn that it repeats.
                raise error_for_stop(stopped) or Unavailable("The caller left.") from None
    caller.ended(turn)
