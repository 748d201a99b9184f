"""Titles, states and the order of `GET /v1/threads`."""

import asyncio
import random
import time

import pytest
from agent_framework import Agent
from msgspec.structs import replace

from agent_app import refund
from agentfn.clock import Clock
from agentfn.threads.owner import Owner
from agentfn.threads.thread import Change, Thread
from tests.serve.test_own import KEYS, client
from tests.support.hosts import ALICE, BOB, Instances

REFUND = '/call refund {"order": "A1"}'


@pytest.fixture
async def host(sqlite_env, model):
    instances = Instances(sqlite_env, model)
    yield await instances.start(Agent(client=instances.client(), tools=[refund]), settings=KEYS)
    await instances.close()


@pytest.fixture
def later(monkeypatch):
    """`later(seconds)` moves every host's clock on."""
    passed = []
    monkeypatch.setattr(Clock, "now", lambda self: time.time() + sum(passed))
    return passed.append


async def listed(host, field, **params):
    async with client(host) as http:
        return [thread[field] for thread in (await http.get("/v1/threads", params=params)).json()["data"]]


@pytest.mark.parametrize(("limit", "index_reads"), [(1, 1), (20, 1), (26, 2)])
async def test_a_page_reads_only_its_own_threads_and_one_more(host, limit, index_reads):
    for _ in range(30):
        await host.space(ALICE).create_thread()
    host.table.reset()
    assert len(await listed(host, "id", limit=limit)) == limit
    assert host.table.calls == {"read": index_reads + limit + 1}


async def test_a_title_in_the_metadata_replaces_the_first_message_until_it_is_removed(host):
    turn = await host.run("a", "my first words", caller=ALICE)
    async with client(host) as http:
        for metadata, title in [({"title": " Tea\norder "}, "Tea order"), ({"other": "x"}, "my first words")]:
            await http.post(f"/v1/conversations/{turn.thread_id}", json={"metadata": metadata})
            await host.run("a", "more", caller=ALICE, thread=turn.thread_id)
            assert await listed(host, "title") == [title]
        made = (await http.post("/v1/conversations", json={"metadata": {"title": "Named first"}})).json()
    await host.run("a", "hello", caller=ALICE, thread=made["id"])
    host.table.reset()
    assert (await listed(host, "title"), host.table.calls["read"]) == (["Named first", "my first words"], 3)


@pytest.mark.parametrize("way_out", ["answer", "cancel", "delete"])
async def test_a_thread_is_running_then_paused_then_idle(host, model, way_out):
    space = host.space(ALICE)
    running = asyncio.create_task(host.run("a", "/gate slow", caller=ALICE, thread="t"))
    await model.gate("slow").reached()
    assert await listed(host, "status") == ["running"]
    model.gate("slow").release()
    await running
    paused = await host.run("a", REFUND, caller=ALICE, thread="t")
    await host.run("a", "not stored", caller=ALICE, thread="t", store=False)
    assert await listed(host, "status") == ["paused"]
    if way_out == "answer":
        await host.run("a", caller=ALICE, thread="t", answers={paused.pauses[0].id: True})
    else:
        await (space.cancel if way_out == "cancel" else space.delete_turn)(paused.id)
    assert await listed(host, "status") == ["idle"]


async def test_a_head_in_format_1_has_its_title_and_state_too(host):
    paused = await host.run("a", REFUND, caller=ALICE)
    await host.space(ALICE).set_metadata(paused.thread_id, {"title": "Old"})

    async def forget(head):
        return Change(replace(head, own_title=None, paused=None))

    await Thread(host._engine.store, Owner.of("alice", None).partition(paused.thread_id[5:])).change(forget)
    assert (await listed(host, "title"), await listed(host, "status")) == (["Old"], ["paused"])


async def test_activity_orders_threads_by_their_latest_turn_on_every_page(host, later):
    chance, order = random.Random(3), []
    await host.run("a", "his", caller=BOB, thread="bob")
    for _ in range(150):
        later(chance.choice([0.01, 0.01, 5, 200, 700]))
        name = str(chance.randrange(60))
        await host.run("a", "hi", caller=ALICE, thread=name)
        order = [name, *(each for each in order if each != name)]
    assert await listed(host, "name", order="Activity", limit=100) == order
    async with client(host) as http:
        for field in ("id", "cursor"):
            seen, after = [], ""
            while page := (await http.get(f"/v1/threads?order=activity&limit=7&after={after}")).json()["data"]:
                seen, after = seen + [thread["name"] for thread in page], page[-1][field]
            assert seen == order
        assert (await http.get("/v1/threads?order=size")).json()["error"]["param"] == "order"
    host.table.reset()
    await listed(host, "name", order="activity", limit=3)
    assert host.table.calls["read"] < len(order)


@pytest.mark.parametrize("removal", ["delete", "erase"])
async def test_activity_costs_one_write_in_ten_minutes_and_leaves_no_row_behind(host, later, removal):
    async def rows():
        return len(await host.table.read(f"v-{Owner.of('alice', None).root}", "-", "zz", 100))

    turn, writes = await host.run("a", "hi", caller=ALICE), []
    for seconds in (590, 20, 20, 600, 600):
        later(seconds)
        host.table.reset()
        await host.run("a", "hi", caller=ALICE, thread=turn.thread_id)
        writes.append(host.table.calls["write"])
    assert (writes, await rows()) == ([2, 3, 2, 3, 3], 2)
    if removal == "delete":
        await host.space(ALICE).delete_thread(turn.thread_id)
    else:
        assert [count async for count in host.space(ALICE).erase()] == [1]
    assert (await rows(), await listed(host, "id", order="activity")) == (0, [])
