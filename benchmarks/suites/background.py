"""How soon a background turn starts and stops. One process takes the requests, and another runs the turns."""

import asyncio
import json
import random
import time

from benchmarks.client import MODEL, Thread, expect, send, warm_up
from benchmarks.report import Result, Target
from benchmarks.rig import until


async def background(rig):
    """The longest wait for an idle local worker to start a turn, and to stop one that another process cancels."""
    front = await warm_up(await rig.start("no worker", store="sqlite"))
    worker = await warm_up(await rig.start("agentfn", store="sqlite"))
    chance, starts, stops = random.Random(0), [], []
    for _ in range(1 + rig.size(11, 2)):
        await asyncio.sleep(chance.uniform(0.3, 0.6))  # So that the turns meet each phase of the worker's polling.
        sent, called = await Thread(stream=True, background=True).turn(front)
        starts.append((called - sent) * 1000)
    yield Result("from the request to the model, on an idle worker", "ms", max(starts[1:]), target=_within(250))

    for _ in range(rig.size(5, 1)):
        stops.append(await _cancel(front, worker.process, chance.uniform(0, 0.5)))
    yield Result("from a cancel until a silent model is stopped", "s", max(stops), target=_within(2))


async def _cancel(front, worker, after):
    earlier = len(worker.logs)
    accepted = json.loads(await send(front, "/v1/responses", {"model": MODEL, "input": "hold", "background": True}))
    await until(lambda: "holding\n" in worker.logs[earlier:], worker)
    await asyncio.sleep(after)
    started = time.perf_counter()
    expect(json.loads(await send(front, f"/v1/responses/{accepted['id']}/cancel", {}))["status"], "cancelled")
    await until(lambda: "stopped\n" in worker.logs[earlier:], worker)
    return time.perf_counter() - started


def _within(bound):
    return Target(bound, of="figure")
