"""The record of what each owner has used."""

import asyncio
import base64
import contextlib
import time
from datetime import date

from agent_framework import tool

from agentfn import AgentfnError, Caller, Clock, Limits, Unavailable
from agentfn.tables import Delete
from agentfn.testing import run_queued
from tests.support.hosts import ALICE, BOB
from tests.support.rows import everything_stored

ON = {"USAGE": "on"}


async def usage(host):
    rows = host.usage.of_all(date.min, date.max)
    return {(row.owner, row.user): (row.turns, row.output_tokens) async for row in rows}


async def test_every_kind_of_turn_counts_once(on_each_store, model):
    one, two = [
        await on_each_store.start(on_each_store.agent(tools=[tool(lambda: "", name="look")]), settings=ON)
        for _ in range(2)
    ]
    for host in (one, two):
        await host.run("a", "/tokens 1", caller=ALICE, idempotency_key="same")
    await two.run("a", "/tokens 10", caller=ALICE, store=False)
    await one.run("a", "/tokens 100", caller=Caller("alice", "u"), background=True)
    with contextlib.suppress(AgentfnError):
        await one.run("a", "/call look\n/fail-after-tool 400", caller=BOB)
    await two.work((await two.queue.receive(10, 60)).text)
    assert await usage(one) == {("alice", None): (2, 11), ("alice", "u"): (1, 100), ("bob", None): (1, 1)}


async def test_a_turn_that_the_outbox_repeats_is_not_counted_again(instances, monkeypatch):
    host = await instances.start(settings=ON)
    write = host.table.write

    async def keep_the_follow_up(partition, batch):
        if partition.startswith("outbox") and isinstance(batch[0], Delete):
            raise Unavailable("The store is away.")
        return await write(partition, batch)

    monkeypatch.setattr(host.table, "write", keep_the_follow_up)
    await host.run("a", "/tokens 5", caller=ALICE)
    later = await instances.start(settings=ON, host_arguments={"clock": Clock(lambda: time.time() + 100)})
    await later.maintain()
    await later.work((await later.queue.receive(5, 60)).text)
    assert await usage(later) == {("alice", None): (1, 5)}


async def test_instances_that_count_at_once_lose_nothing(instances):
    hosts = [await instances.start(settings=ON) for _ in range(6)]
    turns = (hosts[n % 6].run("a", "/tokens 2", caller=Caller("alice", f"u{n % 5}"), store=False) for n in range(60))
    await asyncio.gather(*turns)
    assert await usage(hosts[0]) == {("alice", f"u{n}"): (12, 24) for n in range(5)}


async def test_an_operators_erase_removes_the_names_and_resets_the_limits(on_each_store):
    host = await on_each_store.start(host_arguments={"limits": Limits(turns_per_minute=2)})
    for caller in (Caller("alice", "carol"), Caller("alice", "dave"), BOB):
        await host.run("a", "/tokens 1", caller=caller)
    operator = await on_each_store.start()
    assert [count async for count in operator.erase("alice", "carol")] == [1]
    assert (await usage(host)).keys() == {("alice", "dave"), ("bob", None)}
    assert [count async for count in operator.erase("alice")] == [1]
    assert b"alice" not in await everything_stored(host)
    await host.run("a", "/tokens 7", caller=Caller("alice", "dave"))
    assert await usage(host) == {("alice", "dave"): (1, 7), ("bob", None): (1, 1)}


async def test_a_turn_from_before_an_operators_erase_is_not_counted_after_it(instances):
    host = await instances.start(settings=ON)
    for caller, user in ((ALICE, None), (Caller("bob", "carol"), "carol")):
        await host.run("a", "hi", caller=caller, background=True)
        async for _ in host.erase(caller.id, user):
            pass
    await run_queued(host)
    assert await usage(host) == {}


async def test_usage_is_encrypted_and_outlives_retention(instances):
    settings = {**ON, "ENCRYPTION_KEYS": base64.b64encode(bytes(32)).decode(), "RETENTION_DAYS": 1}
    host = await instances.start(settings=settings)
    await host.run("a", "/tokens 1", caller=ALICE)
    assert b"alice" not in await everything_stored(host)
    await (
        await instances.start(settings=settings, host_arguments={"clock": Clock(lambda: time.time() + 1e7)})
    ).maintain()
    assert await usage(host) == {("alice", None): (1, 1)}
