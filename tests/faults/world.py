"""Instances of a real `Host` that share a table and a queue, over links that fail."""

import asyncio
import contextlib
import contextvars
import itertools
import logging
from collections import Counter
from dataclasses import replace
from enum import Enum
from random import Random

from agentfn import Clock, Host, Settings, Unavailable, current_turn, telemetry
from agentfn.tables import Refused
from agentfn.threads.outbox import PARTITIONS
from agentfn.threads.records import PENDING
from tests.faults.loop import PROCESS, Process, VirtualLoop
from tests.faults.memory import MemoryQueue, MemoryTable
from tests.faults.targets import Post, clerk, review

LEASE = 3
SETTINGS = Settings.load({"AGENTFN_LEASE_SECONDS": str(LEASE), "AGENTFN_BUSY_SECONDS": str(LEASE + 1)})
WITH_KEY = replace(SETTINGS, encryption_keys=(b"the fixture's key: 32 bytes long",))
_RECEIVED = contextvars.ContextVar("received", default=None)


class Fault(Enum):
    BEFORE = "fails before it lands"
    AFTER = "lands, and its answer is lost"
    LATE = "fails, and lands later"
    SLOW = "lands, and its answer is slow"
    STALL = "the instance freezes for longer than a lease"
    DEATH_BEFORE = "the instance dies before it lands"
    DEATH_AFTER = "the instance dies after it lands"


class Gone(Exception):
    """The instance died, so its client never heard the outcome."""


class World:
    """`weather(instance, call)` chooses the fault of each call, if it is to have one."""

    def __init__(self, seed=0, *, workflows=True, settings=SETTINGS, hooks=False):
        self.random, self.loop = Random(seed), asyncio.get_running_loop()
        self.workflows, self.settings = workflows, settings
        self.hooks, self.hook_failures = hooks, 0
        """Whether instances have hooks and a follow-up, and how likely a call of one is to raise."""
        self.admitted, self.followed = Counter(), {"hook": [], "worker": []}
        self.table, self.queue = MemoryTable(page=2), MemoryQueue()
        self.epoch, self.latency, self.thinking = 1_800_000_000, 0.01, (0.05,)
        self.weather = lambda instance, call: None
        self.ambush = lambda instance: None
        """Called inside the model, a tool or a step."""
        self.instances, self.faults, self.calls = [], Counter(), 0
        self.began = set()
        """The ids of the turns whose model or steps were called."""
        self.refunds, self.steps, self.delivered = Counter(), [], []
        self.unique = itertools.count(1).__next__
        """Also a clock that orders any two things that happen."""
        self._clerk, self._outside = clerk(self), contextvars.Context()

    def start(self, *, skew=0, worker=True):
        self.instances.append(instance := Instance(self, skew))
        instance.host.add_agent("clerk", self._clerk)
        instance.host.add_courier("post", lambda: Post(self))
        if self.workflows:
            instance.host.add_workflow("review", lambda: review(self))
        if self.hooks:
            self._add_hooks(instance.host)
        if worker:
            instance.spawn(instance.host.worker())
        return instance

    def _add_hooks(self, host):
        async def note(kind, caller, turn):
            await self.think()
            if self.random.random() < self.hook_failures:
                raise Unavailable("The app's own database is away.")
            self.followed[kind].append((caller.id, turn))

        async def before(caller, _):
            self.admitted[caller.id] += 1

        async def after(caller, turn):
            await note("hook", caller, turn)

        host.before_turn(before)
        host.after_turn(after)
        host.add_follow_up("worker", lambda follow_up: note("worker", follow_up.caller, follow_up.turn))

    @property
    def outbox(self):
        return [row for row in self.table.rows() if row.partition in (*PARTITIONS, PENDING)]

    @property
    def living(self):
        return [instance for instance in self.instances if not instance.death.done()]

    def later(self, seconds, function, *args):
        """Something that happens whatever becomes of the instance that caused it."""
        self.loop.call_later(seconds, function, *args, context=self._outside)

    def heal(self):
        self.weather = self.ambush = lambda *_: None
        self.latency, self.thinking, self.hook_failures = 0, (0,), 0

    async def think(self):
        if instance := PROCESS.get():
            self.ambush(instance)
        await asyncio.sleep(self.random.choice(self.thinking))

    def refunded(self, order):
        self.refunds[order] += 1

    def stepped(self, name):
        self.began.add(current_turn().id)
        self.steps.append((current_turn().id, name, self.unique(), _RECEIVED.get()))


class Instance(Process):
    def __init__(self, world, skew):
        super().__init__()
        self.world, self.death = world, world.loop.create_future()
        clock = Clock(lambda: world.epoch + world.loop.time() + skew, world.random)
        link = _Link(world, self)
        self.host = Host(store=link, queue=link, settings=world.settings, clock=clock)

    def kill(self):
        self.freeze()
        if not self.death.done():
            self.death.set_result(None)

    def stall(self, seconds):
        self.freeze()
        self.world.later(seconds, lambda: self.death.done() or self.thaw())

    async def ask(self, request, patience=None):
        """The result of `request(host)`, as a client gets it. One that runs out of patience leaves."""

        async def handle():
            return await request(self.host)

        task = self.spawn(handle())
        await asyncio.wait([task, self.death], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            task.cancel()
            raise Gone
        return task.result()


class _Link:
    """One instance's way to the table and the queue."""

    def __init__(self, world, instance):
        self._world, self._instance = world, instance

    async def read(self, partition, start, end, limit):
        table = self._world.table
        rows = await self._call("read", table.get, partition, start, end, limit)
        if len(rows) > 1:  # A read is no snapshot: its later pages may be newer than its first.
            rows[1:] = table.get(partition, rows[0].key + "-", end, limit - 1)
        return rows

    async def write(self, partition, batch):
        return await self._call("write", self._world.table.apply, partition, batch)

    async def walk(self, key, cursor):
        return await self._call("read", self._world.table.page, key, cursor)

    async def send(self, text, delay=0):
        await self._call("send", self._world.queue.add, text, delay)

    async def receive(self, wait, hide):
        if not await self._world.queue.has_visible(wait):
            return None
        delivery = await self._call("receive", self._world.queue.take, hide)
        _RECEIVED.set(self._world.unique())
        return delivery

    async def hide(self, delivery, seconds):
        return await self._call("hide", self._world.queue.extend, delivery, seconds)

    async def acknowledge(self, delivery):
        await self._call("acknowledge", self._world.queue.remove, delivery)

    async def close(self):
        pass

    async def _call(self, name, function, *args):
        world, instance = self._world, self._instance
        world.calls += 1
        # All of a call's time lies before it lands, or all after, so both orders of any two calls come up.
        delay = (world.random.random() * 2 - 1) * world.latency
        if delay < 0:
            await asyncio.sleep(-delay)
        if (fault := world.weather(instance, name)) is not None:
            world.faults[fault] += 1
            return await self._suffer(fault, function, args)
        try:
            return function(*args)
        finally:
            if delay > 0:
                await asyncio.sleep(delay)

    async def _suffer(self, fault, function, args):
        world, instance = self._world, self._instance

        def land():
            with contextlib.suppress(Refused):
                function(*args)

        match fault:
            case Fault.SLOW:
                try:
                    return function(*args)
                finally:
                    await asyncio.sleep(world.random.uniform(0.1, LEASE / 2))
            case Fault.STALL:
                instance.stall(LEASE * world.random.uniform(1.1, 3))
                await asyncio.sleep(0)
                return function(*args)
            case Fault.AFTER | Fault.DEATH_AFTER:
                land()
            case Fault.LATE:
                world.later(world.random.choice((0.015, 0.05, 0.2, 1, 2 * LEASE)), land)
        if fault in (Fault.DEATH_BEFORE, Fault.DEATH_AFTER):
            instance.kill()
        await asyncio.sleep(0.001)
        raise Unavailable("The store is unavailable.")


class _Log(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []

    def emit(self, record):
        self.lines.append(record.getMessage())


def live(story):
    """Run a coroutine in virtual time. The log may tell of the faults that were injected, and of nothing else."""
    log, loggers = _Log(), (telemetry.log, logging.getLogger("agent_framework"))
    for logger in loggers:
        logger.addHandler(log)
        logger.propagate = False

    async def main():
        result = await story
        return result, [*log.lines]

    try:
        result, lines = VirtualLoop().run(main())
    finally:
        for logger in loggers:
            logger.removeHandler(log)
            logger.propagate = True
    for line in lines:
        assert "secret-" not in line, f"The log holds a secret: {line}"
        assert not any(
            each.startswith("builtins.") and "TimeoutError" not in each and "CancelledError" not in each
            for each in line.splitlines()
        ), f"The log shows a bug: {line}"
    return result
