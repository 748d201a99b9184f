"""Listing one inbox and running the timer, with and without many other requests that wait for approval."""

from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial

from agent_framework import Agent

from agentfn import Approval, Caller, Host, Settings, model_client
from agentfn.tables import open_table
from benchmarks.client import expect
from benchmarks.cpu import HERE, side_by_side
from benchmarks.report import Result, Target
from tests.support.hosts import MeteredTable

_EACH = 10
_REPEATS = 20


def refund(order: str) -> str:
    return f"refunded {order}"


async def inboxes(rig):
    """CPU and rows read on SQLite, with ten requests in each of 1,000 inboxes, beside ten in one."""
    many = rig.size(1000, 5)
    async with AsyncExitStack() as stack:
        hosts = {count: await _filled(rig, count, stack) for count in (1, many)}
        for name, work in {"listing an inbox of ten": _list, "a timer run with nothing due": Host.maintain}.items():
            cases = {count: partial(_cpu, host, work) for count, host in hosts.items()}
            cpu = await side_by_side(rig.size(9, 1), cases)
            yield Result(f"{name}: CPU", "ms", cpu[many], cpu[1], Target(1.5))
            rows = {count: await _rows(host, work) for count, host in hosts.items()}
            yield Result(f"{name}: rows read", "", rows[many], rows[1], Target(1))


async def _filled(rig, count, stack):
    settings = Settings.load(rig.store("sqlite", f"inboxes-{count}"))
    table = MeteredTable(open_table(settings.store.kind, settings.store.name, settings.environ))
    host = Host(settings=settings, store=table, inboxes=lambda caller: ["0"])
    stack.push_async_callback(host.close)
    approval = Approval(inbox=lambda requester: requester.id, expires=timedelta(hours=24))
    host.add_agent("support", Agent(client=model_client({}), tools=[refund]), approvals={"refund": approval})
    await host.maintain()  # The daily walk, which reads every thread, is not what is measured.
    for inbox in range(count):
        for order in range(_EACH):
            await host.run("support", f"refund A{order}", caller=Caller(str(inbox)))
    return host


async def _list(host):
    expect(len([each async for each in host.approvals(Caller("manager")).waiting()]), _EACH)


async def _cpu(host, work):
    async with HERE.timing() as spent:
        for _ in range(_REPEATS):
            await work(host)
    return spent.ms / _REPEATS


async def _rows(host, work):
    host.table.reset()
    await work(host)
    return host.table.rows_read
