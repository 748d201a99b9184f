"""What all the turns of one host share."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from agent_framework import Message

from agentfn.clock import Clock
from agentfn.engine.stop import Stop
from agentfn.engine.stream import TurnStream
from agentfn.hooks import Hooks
from agentfn.queues import Queue
from agentfn.registry import Registry
from agentfn.settings import Settings
from agentfn.tables import Table
from agentfn.threads.owner import Owner
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Thread

_LONGEST_DELAY_SECONDS = 900
"""The longest delay that every queue takes. A worker that gets a message too early sends another."""


class Courier(Protocol):
    """Carries a background turn to and from a channel that cannot wait for it, such as a chat service."""

    async def fetch(self, address: str, input: list[Message]) -> list[Message]:
        """The input with whatever had to be downloaded. An `AgentfnError` fails the turn."""

    async def deliver(self, address: str, events: TurnStream, save: Callable[[str], Awaitable[None]]) -> None:
        """Show the turn as it runs, and send its result. Raise `Unavailable` to be called again with the result.

        Only one call at a time is given `Ended`. Any other is cancelled before that. After `Ended`, `save` stores a
        new address for any later call, so that a result that is sent in pieces goes on where it stopped.
        """


class Engine:
    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        targets: Registry,
        table: Callable[[], Table],
        queue: Callable[[], Queue],
    ) -> None:
        self.settings = settings
        self.clock = clock
        self.targets = targets
        self.hooks = Hooks()
        self.host: Any = None
        """Only passed on, for `current_turn().host`."""
        self.couriers: dict[str, Callable[[], Courier]] = {}
        self.closings = 0
        """Rises with each `close`, which tells the streams that follow a turn to end."""
        self._open_table, self._open_queue = table, queue
        self._detached: set[asyncio.Task[None]] = set()
        self._running: dict[Stop, asyncio.Event] = {}

    @functools.cached_property
    def store(self) -> ThreadStore:
        return ThreadStore(self._open_table(), self.settings, self.clock)

    @functools.cached_property
    def queue(self) -> Queue:
        return self._open_queue()

    @contextmanager
    def using(self, table: Table, queue: Queue) -> Iterator[None]:
        """For an app's tests: within the block, these stand in for the real ones, which need not have been opened."""
        opened = {name: value for name, value in vars(self).items() if name in ("store", "queue")}
        self.store, self.queue = ThreadStore(table, self.settings, self.clock), queue
        try:
            yield
        finally:
            del self.store, self.queue
            vars(self).update(opened)

    @contextmanager
    def running(self, stop: Stop) -> Iterator[None]:
        """Register a running turn for the length of the block, so that `close` can stop it and wait for it."""
        self._running[stop] = done = asyncio.Event()
        try:
            yield
        finally:
            del self._running[stop]
            done.set()

    def detach(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start work that may outlast its request. `close` cancels it, so it must be safe to drop."""
        self._detached.add(task := asyncio.create_task(work))
        task.add_done_callback(self._detached.discard)
        return task

    async def release_turns(self) -> None:
        """Stop this event loop's turns, and wait until each has let go of its thread."""
        mine = {stop: done for stop, done in list(self._running.items()) if stop.loop is asyncio.get_running_loop()}
        for stop in mine:
            stop.request("shutdown")
        for done in mine.values():
            await done.wait()

    async def close(self) -> None:
        self.closings += 1
        await self.release_turns()
        for task in [task for task in self._detached if task.get_loop() is asyncio.get_running_loop()]:
            task.cancel()
        if "store" in self.__dict__:
            await self.store.table.close()
        if "queue" in self.__dict__:
            await self.queue.close()

    def thread(self, owner: Owner, thread: str) -> Thread:
        return Thread(self.store, owner.partition(thread))

    async def enqueue(self, address: str, delay: float = 0) -> None:
        await self.store.retry(lambda: self.queue.send(address, min(delay, _LONGEST_DELAY_SECONDS)))
