"""What each optional feature costs: on each store through Python, and all together through each protocol."""

import json
import logging
import sys
import uuid
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import cache, partial

from agent_framework import Agent, FileMemoryProvider

from agentfn import Approval, Caller, Host, Limits, Settings, TurnFailed, model_client
from agentfn.tables import open_table
from agentfn.testing import run_queued
from benchmarks.apps import text
from benchmarks.apps.agent import build_agent
from benchmarks.callers import PROTOCOLS
from benchmarks.client import Failed, expect
from benchmarks.cpu import HERE, short_turn, side_by_side
from benchmarks.report import Result
from benchmarks.rig import STORES, launch, until
from tests.support.hosts import MeteredTable
from tests.support.process import free_port, listening
from tests.support.receiver import SECRET

_REPEATS = 3
_LIMITS = Limits(turns_per_minute=10**6, concurrent=100, tokens_per_day=10**12)
_RECEIVER = """
import sys
from aiohttp import web
async def accept(request):
    return web.Response(status=204)
app = web.Application()
app.router.add_post("/", accept)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
"""


def refund(order: str) -> str:
    return "refunded"


@cache
def _words(size):
    """Made once, in the round that warms up, so that making it is not timed."""
    return " ".join(text.words(size // 4))[:size]


async def _turn(host, caller):
    await host.run("a", text.message(), caller=caller, thread="t")


async def _turn_and_worker(host, caller):
    await _turn(host, caller)
    await run_queued(host)


async def _background_turn(host, caller):
    await host.run("a", text.message(), caller=caller, thread="t", background=True)
    await run_queued(host)


async def _failed_turn(size, host, caller):
    try:
        await host.run("failing", _words(size), caller=caller, thread="t")
    except TurnFailed:
        return
    raise Failed("The turn did not fail.")


async def _remember(size, host, caller):
    ask = f"file_memory_write {json.dumps({'file_name': 'notes.md', 'content': _words(size)})}"
    expect("written" in (await host.run("memory", ask, caller=caller)).text, True)


async def _approve(size, host, caller):
    await host.run("support", f"refund {json.dumps({'order': _words(size)})}", caller=caller)
    approvals = host.approvals(Caller("manager"))
    [request] = [each async for each in approvals.waiting()]
    expect((await approvals.decide(request.id, True)).status, "approved")
    await run_queued(host)


async def _schedule(host, caller):
    schedules = host.schedules(caller)
    await schedules.delete((await schedules.create("a", text.message(), cron="0 9 * * 1")).id)


_CASES = {
    "a turn": ({}, _turn),
    'a turn, `when_busy="interrupt"`': ({"when_busy": "interrupt"}, _turn),
    "a turn with both hooks": ({"hooks": True}, _turn),
    "a turn with usage": ({"usage": "on"}, _turn),
    "a turn with limits and usage": ({"limits": _LIMITS}, _turn),
    "a turn, and sending its webhook": ({"webhook": True}, _turn_and_worker),
    "a background turn": ({}, _background_turn),
    "a failed turn, 400 characters": ({}, partial(_failed_turn, 400)),
    "a failed turn, 400,000 characters": ({}, partial(_failed_turn, 400_000)),
    "a new thread writes a memory, 900 characters": ({}, partial(_remember, 900)),
    "a new thread writes a memory, 90,000 characters": ({}, partial(_remember, 90_000)),
    "ask, list, approve and run, 200 characters": ({}, partial(_approve, 200)),
    "ask, list, approve and run, 20,000 characters": ({}, partial(_approve, 20_000)),
    "make and delete a schedule": ({}, _schedule),
}
"""Each one's label, what its host has on, and what it does."""


class _Failing:
    name = id = description = "failing"

    async def run(self, messages, **_):
        raise RuntimeError("It fails.")


def _host(env, receiver, usage="off", limits=None, hooks=False, webhook=False, when_busy="wait"):
    settings = Settings.load({**env, "AGENTFN_USAGE": usage})
    table = MeteredTable(open_table(settings.store.kind, settings.store.name, settings.environ))
    host = Host(store=table, settings=settings, limits=limits, inboxes=lambda caller: ["all"])
    host.add_agent("a", build_agent, history_turns=2, when_busy=when_busy, schedules=True)
    host.add_agent("failing", _Failing())
    memory = FileMemoryProvider(host.files(), scope="memory")
    host.add_agent("memory", Agent(client=model_client({}), context_providers=[memory]))
    approvals = {"refund": Approval(inbox="all", expires=timedelta(hours=1))}
    host.add_agent("support", Agent(client=model_client({}), tools=[refund]), approvals=approvals)
    if hooks:
        host.before_turn(_nothing)
        host.after_turn(_nothing)
    if webhook:
        host.add_webhook(receiver, secret=SECRET)
    return host


async def _nothing(caller, _):
    pass


async def on_stores(rig):
    """CPU and table calls for each feature on each store, through Python."""
    quiet = logging.getLogger("agentfn")  # The turns that fail on purpose would fill the terminal.
    quiet.addHandler(handler := logging.NullHandler())
    rig.at_end(partial(quiet.removeHandler, handler))
    port = free_port()
    await until(lambda: listening(port), rig.keep(launch([sys.executable, "-c", _RECEIVER, str(port)])))
    for label, (on, work) in _CASES.items():
        async with AsyncExitStack() as stack:
            hosts = {title: _host(rig.store(kind), f"http://127.0.0.1:{port}", **on) for kind, title in STORES.items()}
            for host in hosts.values():
                stack.push_async_callback(host.close)
            caller = Caller(uuid.uuid4().hex)
            cases = {title: partial(_cpu, work, host, caller) for title, host in hosts.items()}
            cpu = await side_by_side(rig.size(5, 1), cases)
            calls = f"{hosts['SQLite'].table.calls.total() / _REPEATS:.3g}"
        last = cpu.pop(STORES["dynamodb"])
        yield Result(label, "ms", last, columns={"table calls": calls, **cpu})


async def _cpu(work, host, caller):
    host.table.reset()
    async with HERE.timing() as spent:
        for _ in range(_REPEATS):
            await work(host, caller)
    return spent.ms / _REPEATS


async def on_protocols(rig):
    """CPU for turns 1 to 3 through each protocol on SQLite, with hooks, limits, usage and memory all on."""
    servers = {
        "baseline": await rig.start("agentfn", store="sqlite"),
        "agentfn": await rig.start("all on", store="sqlite"),
    }
    for name, kind in PROTOCOLS.items():
        cases = {side: partial(short_turn, server, kind) for side, server in servers.items()}
        yield Result(name, "ms", **await side_by_side(rig.size(7, 1), cases))
