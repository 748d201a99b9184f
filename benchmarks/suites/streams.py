"""What streaming costs."""

import asyncio
import time

from benchmarks.client import Failed, is_whole, stream, warm_up
from benchmarks.report import Result, Target, medians
from benchmarks.rig import SIDES, in_turns

_STREAM_TOKENS, _STREAM_SECONDS = 100, 3


async def tokens(rig):
    """Server CPU for 1,000 streamed tokens."""
    servers = {side: await warm_up(await rig.start(side)) for side in SIDES}
    cases = [("", 0, rig.size(15, 3), Target(0.5)), (", 1 ms apart", 1, rig.size(5, 1), None)]
    for label, seconds, rounds, target in cases:
        cpu = {side: [] for side in SIDES}
        for side in in_turns(rounds):
            async with servers[side].timing() as spent:
                check = await stream(servers[side], 1000, seconds)
            cpu[side].append(spent.ms)
            check()
        yield Result(f"CPU for 1,000 streamed tokens{label}", "ms", **medians(cpu), target=target)


async def many_streams(rig):
    """Hundreds of simultaneous 3 s streams on one process: time, survivors and memory."""
    servers = {side: await warm_up(await rig.start(side)) for side in SIDES}
    count, seconds = rig.size(300, 30), {side: [] for side in SIDES}
    for side in in_turns(rig.size(3, 1)):
        elapsed, finished, _ = await _burst(servers[side], count)
        if finished < count:
            raise Failed(f"Only {finished} of {count} streams finished on {side}.")
        seconds[side].append(elapsed)
    yield Result(f"{count} simultaneous 3 s streams", "s", **medians(seconds), target=Target(1))

    count, finished, memory = rig.size(1000, 100), {}, {}
    for side in SIDES:
        _, finished[side], memory[side] = await _burst(servers[side], count)
    label = f"{count:,} simultaneous streams"
    yield Result(f"{label}: finished", "", **finished, target=Target(count, of="figure", at_least=True))
    yield Result(f"{label}: peak memory", "MB", **memory, target=Target(400, of="figure"))


async def _burst(server, count):
    """The seconds until the last stream ended, how many were whole, and the peak memory."""
    started, peak = time.perf_counter(), 0
    streams = (stream(server, _STREAM_TOKENS, _STREAM_SECONDS) for _ in range(count))
    burst = asyncio.gather(*streams, return_exceptions=True)
    while not burst.done():
        await asyncio.wait([burst], timeout=0.05)
        peak = max(peak, server.memory_mb())
    elapsed = time.perf_counter() - started
    return elapsed, sum(map(is_whole, burst.result())), peak
