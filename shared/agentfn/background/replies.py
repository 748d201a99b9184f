"""A courier as a follow-up: it is shown a background turn as it runs, and given its result at least once, in order."""

import asyncio
from collections.abc import Callable

from agentfn import telemetry
from agentfn.engine.engine import Courier, Engine
from agentfn.engine.stream import Feed, TurnStream
from agentfn.errors import NotFound, Unavailable
from agentfn.hooks import FollowUp, Handler
from agentfn.ids import TurnRef
from agentfn.request import REPLY
from agentfn.threads import outbox, views
from agentfn.threads.thread import Thread
from agentfn.turn import Ended, Turn

_RETRY_SECONDS = 3600


def reply_handler(courier: Callable[[], Courier]) -> Handler:
    """The handler that delivers a finished turn, for a worker that did not run it."""
    return _handler(lambda follow_up: Dispatch("", courier(), follow_up.data))


def _handler(dispatch: Callable[[FollowUp], "Dispatch"]) -> Handler:
    async def run(follow_up: FollowUp) -> None:
        if follow_up.turn.stored and not follow_up.turn.merged:
            await dispatch(follow_up).finish(follow_up)

    return Handler(run, every_turn=False, ordered=True, retry_seconds=_RETRY_SECONDS)


async def dispatch_for(engine: Engine, thread: Thread, ref: TurnRef) -> "Dispatch | None":
    """For the worker that is about to run a turn: the way to its courier, if it has one."""
    wanted = engine.couriers and thread.head and thread.head.follow_ups
    for row in await outbox.rows_of(thread, ref) if wanted else ():
        if not outbox.is_marker(row) and (found := outbox.decode(engine.store, row)).name.startswith(REPLY):
            courier = engine.couriers.get(found.name.removeprefix(REPLY))
            return Dispatch(found.name, courier(), found.data) if courier else None
    return None


class Dispatch:
    """One call of a courier's `deliver`. It may start while the turn runs, and ends when the follow-up is run."""

    def __init__(self, name: str, courier: Courier, address: str) -> None:
        self.courier, self.address = courier, address
        self.feed = Feed()
        self.name = name
        self._task: asyncio.Task[None] | None = None
        self._follow_up: FollowUp | None = None

    def handlers(self) -> dict[str, Handler]:
        """A handler for `run_due` that finishes this call of `deliver`, where the usual one would start a new call."""
        return {self.name: _handler(lambda _: self)}

    def start(self, turn: Turn) -> None:
        self.feed = Feed()
        self.feed.put(views.started(turn))
        events = TurnStream(self.feed.batches())
        self._task = asyncio.create_task(self.courier.deliver(self.address, events, self._save))
        # A courier that fails while the turn runs is called again with the result.
        self._task.add_done_callback(lambda task: task.cancelled() or task.exception())

    def abandon(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None

    async def finish(self, follow_up: FollowUp) -> None:
        self._follow_up, turn = follow_up, follow_up.turn
        if self._task is None or self._task.done() or self.address != follow_up.data:
            self.abandon()
            self.address = follow_up.data
            self.start(turn)
            for part in turn.output:
                self.feed.put(part)
        self.feed.put(Ended(turn))
        self.feed.close()
        assert self._task is not None
        try:
            await self._task
        except NotFound:  # The turn was deleted, so the rest of it must not go out.
            return
        except Unavailable:
            raise
        except Exception as error:  # Another try would go the same way.
            telemetry.log_failure("A turn's result could not be delivered. It stays on its thread.", error)

    async def _save(self, address: str) -> None:
        assert self._follow_up is not None, "A courier may save only after `Ended`."
        await self._follow_up.save(address)
