"""Each protocol, beside the same turn on Responses."""

from functools import partial

from benchmarks.callers import PROTOCOLS, TelegramThread
from benchmarks.client import Thread, expect
from benchmarks.cpu import cpu_per_turn, short_turn, side_by_side
from benchmarks.report import Result, Target
from tests.support.telegram import Telegram

_NEAR = Target(1.5)


async def protocols(rig):
    """CPU for a turn on each protocol: plain and streamed, on short and long threads."""
    server, rounds, length = await rig.start("agentfn"), rig.size(7, 2), rig.size(100, 20)
    long = {name: await kind(stream=name == "AG-UI").grow(server, length) for name, kind in PROTOCOLS.items()}

    def short(name, stream):
        return short_turn(server, partial(PROTOCOLS[name], stream=stream))

    def later(name, stream):
        long[name].stream = stream
        return cpu_per_turn(server, long[name], 2)

    async def paced(name, stream):
        async with server.timing() as spent:
            said = await PROTOCOLS[name](stream=stream).say(server, "stream 200 0.2")
        expect(len(said.split()), 200)
        return spent.ms

    results = {name: [] for name in PROTOCOLS}
    for label, case, stream in (
        ("turns 1 to 3", short, False),
        ("turns 1 to 3, streamed", short, True),
        (f"after {length} turns", later, False),
        (f"after {length} turns, streamed", later, True),
        ("200 tokens, 1 ms apart", paced, True),
    ):
        # AG-UI always streams. Its long thread still grows in step with the others.
        cpu = await side_by_side(rounds, {name: partial(case, name, stream) for name in PROTOCOLS})
        for name in PROTOCOLS:
            if name != "Responses" and (stream or name != "AG-UI"):
                results[name].append(Result(f"{name}: {label}", "ms", cpu[name], cpu["Responses"], _NEAR))
    for group in results.values():
        for result in group:
            yield result


async def telegram(rig):
    """CPU for a Telegram turn, webhook and worker together, beside a streamed background turn on Responses."""
    bot = rig.keep(Telegram())
    server = await rig.start("agentfn", store="sqlite", **bot.env)
    kinds = {
        "agentfn": partial(TelegramThread, bot, server),
        "baseline": partial(Thread, named=True, stream=True, background=True),
    }
    rounds, length = rig.size(5, 2), rig.size(100, 10)
    cpu = await side_by_side(rounds, {side: partial(short_turn, server, kind, 1) for side, kind in kinds.items()})
    yield Result("Telegram: turns 1 to 3, beside a background turn", "ms", **cpu, target=_NEAR)
    long = {side: await kind().grow(server, length) for side, kind in kinds.items()}
    cpu = await side_by_side(rounds, {side: partial(cpu_per_turn, server, long[side], 3) for side in kinds})
    yield Result(f"Telegram: after {length} turns, beside a background turn", "ms", **cpu, target=_NEAR)
