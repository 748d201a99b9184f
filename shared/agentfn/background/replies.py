"""Giving a background turn to its courier: its events as it runs, and its result at least once, in order."""

import asyncio

from msgspec.structs import replace

from agentfn import telemetry
from agentfn.engine.engine import Engine
from agentfn.engine.stream import Feed, TurnStream
from agentfn.errors import NotFound, Unavailable
from agentfn.tables import Delete, Put
from agentfn.threads import views
from agentfn.threads.records import Head, PendingReply, delivery_key
from agentfn.threads.thread import Change, Thread
from agentfn.turn import Ended, Turn

_SEND_SECONDS = 60
_ORDER_SECONDS = 120
"""For how long a delivery that no worker touches keeps later ones waiting."""
_ORDER_TURNS = 64
_LONGEST_WAIT_SECONDS = 900
"""The longest delay that every queue takes."""
_GIVE_UP_SECONDS = 3600


class _TakenOver(Unavailable):
    def __init__(self) -> None:
        super().__init__("Another worker has taken this delivery over.")


class Dispatch:
    """One worker's go at one delivery. It holds the delivery's row, as a lease, only while it sends the result."""

    def __init__(self, engine: Engine, thread: Thread, position: int, delivery: PendingReply) -> None:
        self.courier = engine.couriers[delivery.courier]()
        self.address = delivery.address
        self.feed = Feed()
        self._clock, self._lease = engine.clock, engine.settings.lease_seconds
        self._thread, self._position, self._key = thread, position, delivery_key(position)
        self._check = thread.same_generation()
        self._task: asyncio.Task[None] | None = None
        self._held = delivery
        """The row as this worker last wrote it. Any other row is another worker's."""
        self._writing = asyncio.Lock()

    def start(self, turn: Turn) -> None:
        self.feed = Feed()
        self.feed.put(views.started(turn))
        events = TurnStream(self.feed.batches())
        self._task = asyncio.create_task(self.courier.deliver(self.address, events, self._renew))
        # A courier that fails while the turn runs is called again with the result.
        self._task.add_done_callback(lambda task: task.cancelled() or task.exception())

    def abandon(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None

    async def finish(self, turn: Turn) -> float | None:
        """Deliver the result. Returns how long to wait before another try, if it needs one."""
        age = self._clock.now() - (turn.ended_at or 0)
        try:
            if (wait := await self._wait_in_line() or await self._take()) == 0:
                wait = await self._settle(await self._send(turn), age)
        except NotFound:  # The thread was deleted, and the delivery with it.
            return None
        except _TakenOver:
            return self._lease
        finally:
            self.abandon()
        return wait and min(max(wait, 1), _LONGEST_WAIT_SECONDS)

    async def _wait_in_line(self) -> float:
        """0 if the results of earlier turns go out within a moment, or else when to look again."""
        for pause in (0, 0.05, 0.15, 0.3, 0.5):
            await asyncio.sleep(pause)
            if (ahead := await self._ahead()) is None:
                return 0
            # A hold that is longer than a lease is a wait for another try.
            if (left := ahead.held_until - self._clock.now()) > self._lease:
                return left
        return 1

    async def _ahead(self) -> PendingReply | None:
        """The oldest delivery of an earlier turn that has ended, if it is still on its way."""
        thread = self._thread
        positions = {delivery_key(n): n for n in range(max(self._position - _ORDER_TURNS, 1), self._position)}
        if not positions:
            return None
        for row in await thread.store.read(thread.partition, min(positions), max(positions), _ORDER_TURNS):
            position, delivery = positions[row.key], await thread.decode(row, PendingReply)
            turn = None if self._check(thread.head).entry(position) else await thread.turn(position)
            if (
                turn
                and not (turn.blank or turn.merged)
                and max(turn.ended, delivery.held_until) + _ORDER_SECONDS > self._clock.now()
            ):
                return delivery
        return None

    async def _take(self) -> float | None:
        """0 once it is this worker's, `None` if it is done, or else for how long it is not to be had."""
        left: float | None = None

        async def decide(head: Head | None) -> Change | None:
            nonlocal left
            head, found = self._check(head), await self._thread.get(self._key, PendingReply)
            left = None if found is None else max(found.held_until - self._clock.now(), 0)
            if found is None or left:
                return None
            self._held = replace(found, held_until=self._clock.now() + self._lease)
            return Change(head, [Put(self._key, self._thread.encode(self._key, self._held))])

        await self._thread.change(decide)
        return left

    async def _send(self, turn: Turn) -> Exception | None:
        """Give the courier the result, and return what that raised."""
        if self._task is None or self._task.done() or self.address != self._held.address:
            self.abandon()
            self.address = self._held.address
            self.start(turn)
            for part in turn.output:
                self.feed.put(part)
        self.feed.put(Ended(turn))
        self.feed.close()
        assert self._task is not None
        give_up = asyncio.get_running_loop().time() + _SEND_SECONDS
        while not (await asyncio.wait([self._task], timeout=self._lease / 3))[0]:
            if asyncio.get_running_loop().time() > give_up:
                self.abandon()
                return Unavailable(f"The courier took over {_SEND_SECONDS} seconds.")
            try:
                await self._renew()
            except _TakenOver:
                raise
            except Unavailable:  # To stop now would make a repeat certain.
                continue
        try:
            self._task.result()
        except Exception as error:
            return error
        return None

    async def _settle(self, error: Exception | None, age: float) -> float | None:
        """Remove the delivery or, if it is worth another try, keep every worker from it until then."""
        if isinstance(error, _TakenOver):
            raise error
        if isinstance(error, Unavailable) and age < _GIVE_UP_SECONDS:
            wait = error.retry_after or max(age / 4, 1)
            telemetry.log.warning("A result will be delivered again in %.0f seconds: %s", wait, error.message)
            await self._renew(seconds=wait)
            return wait
        if error:
            telemetry.log_failure("A turn's result could not be delivered. It stays on its thread.", error)
        await self._thread.write([Delete(self._key)], self._check)
        return None

    async def _renew(self, address: str | None = None, *, seconds: float | None = None) -> None:
        """Hold the delivery for longer, and store the address if the courier has a new one."""

        async def decide(head: Head | None) -> Change:
            head = self._check(head)
            if await self._thread.get(self._key, PendingReply) not in (self._held, new):
                raise _TakenOver
            return Change(head, [Put(self._key, self._thread.encode(self._key, new))])

        async with self._writing:
            until = self._clock.now() + (seconds or self._lease)
            new = replace(self._held, address=address or self._held.address, held_until=until)
            await self._thread.change(decide)
            self._held = new
