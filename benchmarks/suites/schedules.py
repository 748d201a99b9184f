"""What the timer costs with many schedules, of which few are due."""

import asyncio
import tempfile
import time
from statistics import median

from agent_framework import Agent

from agentfn import Caller, Clock, Host, Settings, model_client
from agentfn.tables import open_table
from benchmarks.client import expect
from benchmarks.report import Result, Target
from tests.support.hosts import MeteredTable

_DUE, _EACH = 10, 10


async def schedules(rig):
    """One run of the timer on SQLite that starts 10 turns: with no other schedule, and among 100,000."""
    alone, among = await _timer(0, rig.size(9, 2)), await _timer(rig.size(100_000, 60) - _DUE, rig.size(9, 2))
    yield Result("store calls for one timer run", "", among[0], alone[0], Target(1))
    yield Result("rows read", "", among[1], alone[1], Target(1))
    yield Result("CPU", "ms", among[2], alone[2], Target(1.5))


async def _timer(others, rounds):
    now, figures = time.time(), []
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings.load({"AGENTFN_STORE": f"sqlite:{folder}/state.db"})
        table = MeteredTable(open_table(settings.store.kind, settings.store.name, settings.environ))
        host = Host(store=table, settings=settings, clock=Clock(lambda: now))
        host.add_agent("a", Agent(client=model_client({})), schedules=True)
        await host.setup()
        await host.maintain()  # The daily walk over the whole table is no part of this.
        for number in range(others):
            at = f"in {60 + number} minutes"
            await host.schedules(Caller(f"other-{number // _EACH}")).create("a", "Later.", at=at)
        for turn in range(rounds):
            callers = [Caller(f"due-{turn}-{number}") for number in range(_DUE)]
            await asyncio.gather(*(host.schedules(each).create("a", "Now.", at="in 1 minute") for each in callers))
            now += 60
            table.reset()
            started = time.process_time()
            await host.maintain()
            figures.append((table.calls.total(), table.rows_read, (time.process_time() - started) * 1000))
            expect(await _run_queued(host), _DUE)
        await host.close()
    return [median(each) for each in zip(*figures, strict=True)]


async def _run_queued(host):
    count = 0
    while delivery := await host.queue.receive(0, 30):
        await host.work(delivery.text)
        await host.queue.acknowledge(delivery)
        count += 1
    return count
