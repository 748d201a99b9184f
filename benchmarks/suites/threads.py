"""What a turn costs, by the length of its thread."""

import asyncio
from statistics import mean, median

from benchmarks.client import Failed, Thread, warm_up
from benchmarks.cpu import cpu_per_turn, short_turn
from benchmarks.report import Result, Target, medians
from benchmarks.rig import SIDES, in_turns

_HISTORY_TURNS = 20
# "Costs the same", with room for noise.
_FLAT = Target(1.1)


async def short_thread(rig):
    """Server CPU for turns 1 to 3."""
    servers = {side: await warm_up(await rig.start(side)) for side in SIDES}
    cpu = {side: [] for side in SIDES}
    for side in in_turns(rig.size(15, 3)):
        cpu[side].append(await short_turn(servers[side], Thread, threads=10))
    # agentfn commits with a transaction, which takes Azure's SDK three times the CPU of the baseline's one write.
    yield Result("CPU for a turn, turns 1 to 3", "ms", **medians(cpu), target=Target(2))


async def long_thread(rig):
    """Server CPU, bytes sent to the store and store calls, for turns 101 to 120."""
    meter = await rig.meter()
    servers = {side: await warm_up(await rig.start(side, meter)) for side in SIDES}
    cpu, sent, calls = ({side: [] for side in SIDES} for _ in range(3))
    for _ in range(rig.size(5, 1)):
        threads = {side: await Thread().grow(servers[side], 100) for side in SIDES}
        blocks = {side: [] for side in SIDES}
        for side in in_turns(4):
            meter.calls.clear()
            blocks[side].append(await cpu_per_turn(servers[side], threads[side], 5))
            sent[side].append(sum(call.sent for call in meter.calls) / 5 / 1000)
            calls[side].append(len(meter.calls) / 5)
        for side in SIDES:
            cpu[side].append(mean(blocks[side]))
    yield Result("CPU for a turn, turns 101 to 120", "ms", **medians(cpu), target=Target(0.5))
    yield Result("sent to the store for that turn", "KB", **medians(sent), target=Target(0.05))
    yield Result("store calls for that turn", "", **medians(calls))


async def longest_thread(rig):
    """How long a thread can get and, with history_turns=20, what its last turns cost against turn 100."""
    turns, rounds = rig.size(10_000, 200), rig.size(9, 2)

    async def start():
        return await warm_up(await rig.start("agentfn", BENCH_HISTORY_TURNS=str(_HISTORY_TURNS)))

    # The measured turns, six a round, are the long thread's last but one, and lie around the short one's hundredth.
    server, warm, cold = await start(), {}, {}
    growing = Thread(named=True).grow(server, turns - 6 * rounds - 1, _HISTORY_TURNS)
    long, limited = await asyncio.gather(growing, _baselines_longest(rig, turns))
    short = await Thread(named=True).grow(server, 100 - 3 * rounds, _HISTORY_TURNS)
    for number in range(rounds):
        server.process.kill()
        server = await start()
        for thread in (long, short) if number % 2 else (short, long):
            cold.setdefault(thread, []).append(await cpu_per_turn(server, thread, 1, _HISTORY_TURNS))
            warm.setdefault(thread, []).append(await cpu_per_turn(server, thread, 5, _HISTORY_TURNS))
    # The last turn has no window, which shows that the whole thread is still there.
    await long.turn(await rig.start("agentfn"))
    yield Result("longest thread", "turns", long.turns, limited.turns, Target(turns, of="figure", at_least=True))
    for label, cpu in (("warm", warm), ("cold", cold)):
        measure = f"history_turns=20, {label}: CPU for turn {turns:,} (baseline: agentfn's turn 100)"
        yield Result(measure, "ms", median(cpu[long]), median(cpu[short]), _FLAT)


async def model_wait(rig):
    """With 10 ms added to each store call, the wait before the model is called."""
    meter = await rig.meter()
    home = {side: await warm_up(await rig.start(side, meter)) for side in SIDES}
    other = {side: await warm_up(await rig.start(side, meter)) for side in SIDES}
    meter.delay = 0.01
    for label, servers, most in (("warm", home, 1), ("cold", other, 2)):
        waits, trips = ({side: [] for side in SIDES} for _ in range(2))
        for side in in_turns(rig.size(15, 3)):
            thread = await Thread().grow(home[side], 3)
            sent, called = await thread.turn(servers[side])
            waits[side].append((called - sent) * 1000)
            trips[side].append(meter.round_trips(sent, called))
        yield Result(f"round trips before the model, {label}", "", **medians(trips), target=Target(most, of="figure"))
        yield Result(f"wait before the model at 10 ms a call, {label}", "ms", **medians(waits))


async def _baselines_longest(rig, turns):
    baseline, thread = await rig.start("baseline"), Thread(named=True)
    try:
        await thread.grow(baseline, turns)
    except Failed as error:
        if "no longer fits" not in str(error):
            raise
    baseline.process.kill()
    return thread
