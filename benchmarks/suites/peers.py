"""agentfn beside other servers, each with a real model client and its own local store."""

import asyncio
import sys
import time
from functools import partial

from benchmarks.client import Failed, is_whole
from benchmarks.cpu import cpu_per_turn, short_turn, side_by_side
from benchmarks.peers.servers import PEERS, Agentfn, Framework
from benchmarks.report import Result, Target
from benchmarks.rig import launch, until
from tests.support.process import free_port, listening

_ALL = (Agentfn, *PEERS, Framework)
_STREAMS = (
    ("1,000 tokens at once", 1000, 0, 4),
    ("200 tokens, 2 ms apart", 200, 0.4, 3),
    ("200 tokens, 20 ms apart", 200, 4, 3),
)
"""A label, the tokens, the seconds that they take, and how many times less CPU than the best peer is the aim."""


async def start_up(rig):
    """Elapsed time from process start to the first answer."""
    url = await _model(rig)

    async def first_answer(kind):
        server = await kind.start(rig, url, "chat")
        await kind().turn(server)
        elapsed = (time.perf_counter() - server.started) * 1000
        server.process.kill()
        return elapsed

    times = await side_by_side(rig.size(7, 1), {kind: partial(first_answer, kind) for kind in _ALL})
    yield _result("process start to first answer, elapsed", "ms", times, Target(1 / 2))


async def chat_client(rig):
    """Server CPU for turns and tokens, and memory afterwards, with each server's Chat Completions client."""
    servers = await _servers(rig, "chat")
    yield _result("CPU for a turn, turns 1 to 3", "ms", await _short_turns(rig, servers), Target(1 / 2.5))
    yield _result("CPU for a turn, turns 101 to 120", "ms", await _late_turns(rig, servers), Target(1 / 3.3))
    for label, tokens, seconds, times_less in _STREAMS:
        yield _result(f"CPU for {label}", "ms", await _tokens(rig, servers, tokens, seconds), Target(1 / times_less))
    memory = {kind: server.memory_mb() for kind, server in servers.items()}
    yield _result("memory afterwards", "MB", memory, Target(100, of="figure"))


async def responses_client(rig):
    """Server CPU for turns and tokens, with each server's Responses client."""
    servers = await _servers(rig, "responses")
    yield _result("Responses client: a turn, turns 1 to 3", "ms", await _short_turns(rig, servers), Target(1 / 2.5))
    for label, tokens, seconds, times_less in _STREAMS[:2]:
        cpu = await _tokens(rig, servers, tokens, seconds)
        yield _result(f"Responses client: {label}", "ms", cpu, Target(1 / times_less))


async def crowd(rig):
    """A thousand simultaneous streams of 100 tokens in 3 s: how many finish in two minutes, and the peak memory."""
    url, count, finished, memory = await _model(rig), rig.size(1000, 50), {}, {}
    for kind in _ALL:
        server = await _warm(kind, await kind.start(rig, url, "chat"))
        streams = [asyncio.create_task(_stream(kind, server, 100, 3)) for _ in range(count)]
        give_up, memory[kind] = time.monotonic() + 120, 0
        while (await asyncio.wait(streams, timeout=0.05))[1] and time.monotonic() < give_up:
            memory[kind] = max(memory[kind], server.memory_mb())
        server.process.kill()
        finished[kind] = sum(map(is_whole, await asyncio.gather(*streams, return_exceptions=True)))
    label = f"{count:,} simultaneous streams"
    yield _result(f"{label}: finished", "", finished, Target(count, of="figure", at_least=True), best=max)
    yield _result(f"{label}: peak memory", "MB", memory, Target(400, of="figure"))


def _result(measure, unit, figures, target, best=min):
    columns = {kind.title: figures[kind] for kind in (*PEERS, Framework)}
    return Result(measure, unit, figures[Agentfn], best(figures[kind] for kind in PEERS), target, columns=columns)


async def _model(rig):
    port = free_port()
    model = rig.keep(launch([sys.executable, "-m", "benchmarks.model", str(port)]))
    await until(lambda: listening(port), model)
    return f"http://127.0.0.1:{port}"


async def _servers(rig, api):
    url = await _model(rig)
    return {kind: await _warm(kind, await kind.start(rig, url, api)) for kind in _ALL}


async def _warm(kind, server):
    await kind().grow(server, 5)
    (await _stream(kind, server, 10, 0))()
    return server


async def _short_turns(rig, servers):
    return await side_by_side(rig.size(7, 1), {kind: partial(short_turn, servers[kind], kind) for kind in servers})


async def _late_turns(rig, servers):
    grown = await asyncio.gather(*(kind().grow(server, rig.size(96, 6)) for kind, server in servers.items()))
    cases = {type(thread): partial(cpu_per_turn, servers[type(thread)], thread, 4) for thread in grown}
    return await side_by_side(rig.size(5, 1), cases)


async def _tokens(rig, servers, tokens, seconds):
    async def cpu(kind):
        async with servers[kind].timing() as spent:
            check = await _stream(kind, servers[kind], tokens, seconds)
        check()
        return spent.ms

    return await side_by_side(rig.size(3 if seconds > 1 else 7, 1), {kind: partial(cpu, kind) for kind in servers})


async def _stream(kind, server, tokens, seconds):
    """Read one streamed answer, and return a function that checks it, to be called once the timing is over."""
    body = await kind().streamed(server, f"stream {tokens} {seconds}")

    def check():
        if (count := len(kind.said_in(body).split())) != tokens:
            raise Failed(f"A stream of {kind.title} gave {count} of {tokens} tokens. It ends: {body[-300:]!r}")

    return check
