"""Pulls messages from the queue, where no cloud trigger does: on a laptop, or in a container."""

import asyncio
import contextlib

from agentfn import telemetry
from agentfn.background.work import work_until
from agentfn.engine.engine import Engine
from agentfn.engine.stop import Stop
from agentfn.errors import SetupError, Unavailable
from agentfn.queues import Delivery

_POLL_SECONDS = 5
_RETRY_SECONDS = 2


async def run_worker(engine: Engine, concurrency: int) -> None:
    """Runs until it is cancelled. It then hands its own turns back to the queue, and leaves all others be."""
    free, tasks = asyncio.Semaphore(concurrency), dict[asyncio.Task[None], Stop]()

    def done(task: asyncio.Task[None]) -> None:
        del tasks[task]
        free.release()

    try:
        while True:
            await free.acquire()
            stop = Stop(None)
            task = asyncio.create_task(_handle(engine, await _receive(engine), stop))
            tasks[task] = stop
            task.add_done_callback(done)
    finally:
        for stop in tasks.values():
            stop.request("shutdown")
        if tasks:
            await asyncio.wait(tasks)


async def _receive(engine: Engine) -> Delivery:
    failing = False
    while True:
        try:
            if delivery := await engine.queue.receive(_POLL_SECONDS, engine.settings.lease_seconds):
                return delivery
            failing = False
        except (Unavailable, SetupError) as error:
            if not failing:
                telemetry.log_failure("The queue cannot be read. The worker keeps trying.", error)
            failing = True
            await asyncio.sleep(_RETRY_SECONDS)


async def _handle(engine: Engine, delivery: Delivery, stop: Stop) -> None:
    lease = engine.settings.lease_seconds
    working = asyncio.create_task(work_until(engine, delivery.text, stop))
    while not (await asyncio.wait([working], timeout=lease / 3))[0]:
        # At worst another worker gets the message, and finds the turn held.
        with contextlib.suppress(Unavailable, SetupError):
            delivery = await engine.queue.hide(delivery, lease)
    try:
        working.result()
        await engine.queue.acknowledge(delivery)
    except Exception as error:  # The message comes back by itself.
        telemetry.log_failure("A background turn was interrupted, and will be tried again.", error)
