"""A turn that runs while its caller waits."""

import asyncio
from collections.abc import AsyncGenerator

import msgspec

from agentfn import telemetry
from agentfn.engine.attempt import Attempt, FollowUps, Listener
from agentfn.engine.claiming import claim_and
from agentfn.engine.end import error_for_stop
from agentfn.engine.engine import Engine
from agentfn.engine.execute import may_interrupt
from agentfn.engine.prepare import check
from agentfn.engine.run import run_attempt
from agentfn.engine.stop import Stop, Stopped
from agentfn.engine.stream import Feed
from agentfn.errors import Unavailable
from agentfn.ids import TurnRef
from agentfn.request import TurnRequest
from agentfn.targets.base import Target
from agentfn.targets.output import Output
from agentfn.targets.previews import Previews
from agentfn.threads import views
from agentfn.threads.records import TurnRow
from agentfn.turn import Ended, Event, Started, Turn


async def run_foreground(
    engine: Engine, target: Target, request: TurnRequest, follow_ups: FollowUps | None = None
) -> Turn:
    """The turn as it ended, whether or not it failed. Raises if the request is refused."""
    caller = _ToCaller(Output(lambda _: None, streaming=False), engine.settings.busy_seconds, follow_ups)
    task, stop = _start(engine, target, request, caller)
    try:
        return await asyncio.shield(task)
    finally:
        await _leave(task, stop)
        del task  # Its error refers to this frame, and that cycle would keep the input in memory.


async def stream_foreground(
    engine: Engine, target: Target, request: TurnRequest, follow_ups: FollowUps | None = None
) -> AsyncGenerator[list[Event], None]:
    """The same turn, as its events."""
    caller = _ToStream(request, engine.settings.busy_seconds, follow_ups)
    task, stop = _start(engine, target, request, caller)
    task.add_done_callback(caller.close)
    try:
        async for batch in caller.feed.batches():
            yield batch
        task.result()
    finally:
        await _leave(task, stop)
        del task


def _start(
    engine: Engine, target: Target, request: TurnRequest, caller: "_ToCaller"
) -> tuple[asyncio.Task[Turn], Stop]:
    """The turn runs in a task of its own, so that a caller who leaves stops it at a safe point."""
    stop = Stop(min(engine.settings.turn_seconds, request.seconds or engine.settings.turn_seconds))
    return asyncio.create_task(_run(engine, target, request, stop, caller)), stop


async def _leave(task: asyncio.Task[Turn], stop: Stop) -> None:
    """If the turn is still running, its caller has left. Stop it, and wait until that has been stored."""
    if not task.done():
        stop.request("left")
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([task])


class _ToCaller(Listener):
    def __init__(self, output: Output, patience: float, follow_ups: FollowUps | None) -> None:
        super().__init__(output, patience)
        self.follow_ups = follow_ups

    async def preparing(self, attempt: Attempt) -> None:
        if attempt.interrupts and attempt.lease and await may_interrupt(attempt):
            await attempt.lease.write(interrupts=True)

    async def beginning(self, attempt: Attempt) -> None:
        if self.follow_ups:
            await self.follow_ups.mark(attempt)


class _ToStream(_ToCaller):
    def __init__(self, request: TurnRequest, patience: float, follow_ups: FollowUps | None) -> None:
        self.feed = Feed()
        self._has_started = False
        super().__init__(Output(self.feed.put, streaming=True), patience, follow_ups)
        if request.previews:
            self.output.previews = Previews(self.feed.put, request.shared)

    async def started(self, attempt: Attempt, parent: TurnRow | None) -> None:
        ref, request, self._has_started = attempt.ref, attempt.request, True
        turn = Turn(
            id=ref.id,
            thread_id=ref.thread_id,
            target=attempt.target.name,
            status="running",
            created_at=attempt.entry.created,
            parent_id=TurnRef(ref.thread, parent.position, parent.nonce).id if parent else None,
            stored=request.keep == "all",
            label=request.label,
            extra=msgspec.json.decode(request.extra),
        )
        self.feed.put(Started(turn))

    def close(self, task: asyncio.Task[Turn]) -> None:
        """Send `Ended`. If the turn did not run here, as when a retry returns an earlier one, send its output first."""
        if self.output.previews:
            self.output.previews.close()
        if not (task.cancelled() or task.exception()):
            for event in [Ended(task.result())] if self._has_started else views.replay(task.result()):
                self.feed.put(event)
        self.feed.close()


async def _run(engine: Engine, target: Target, request: TurnRequest, stop: Stop, caller: _ToCaller) -> Turn:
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

    with telemetry.watch(target.name), engine.running(stop):
        await check(target, request)
        try:
            return await claim_and(engine, target, request, stop, run)
        except Stopped as stopped:  # While it waited for the turn that it repeats.
            raise error_for_stop(stopped) or Unavailable("The caller left.") from None
