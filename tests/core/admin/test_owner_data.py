"""Export and erase."""

import asyncio
import gc
import json
import tracemalloc

import pytest
from agent_framework import tool

from agentfn import Caller, Invalid, NotFound
from tests.support.hosts import ALICE, BOB, eventually, working
from tests.support.rows import everything_stored, noise, outbox_rows, thread_rows

SECRET = "marzipan"
CAROL, DAVE = Caller("alice", user="carol"), Caller("alice", user="dave")
SHORT_LEASE = {"LEASE_SECONDS": 1.5}


async def exported(records):
    return [record async for record in records]


async def erased(counts):
    return [0, *[count async for count in counts]][-1]


def said(records):
    return [record["input"][0]["contents"][0]["text"] for record in records if record["type"] == "turn"]


async def test_an_export_has_every_branch_the_open_turns_and_the_named_users(on_each_store):
    host = await on_each_store.start()
    first = await host.run("a", "one", caller=ALICE, thread="t")
    await host.run("a", "two", caller=ALICE, thread="t")
    await host.run("a", "queued", caller=ALICE, thread="t", background=True)
    await host.run("a", "branch", caller=ALICE, parent=first.id)
    await host.space(ALICE).set_metadata(first.thread_id, {"topic": "tea"})
    await host.run("a", "carol's", caller=CAROL)
    await host.run("a", "bob's", caller=BOB)

    records = await exported(host.space(ALICE).export())
    mine = [record for record in records if first.thread_id in (record["id"], record.get("thread_id"))]
    assert (mine[0]["name"], mine[0]["metadata"]) == ("t", {"topic": "tea"})
    assert said(mine) == ["branch", "queued", "two", "one"]
    assert mine[-1]["output"][0]["text"] == "heard: one"
    assert sorted(said(records)) == ["branch", "carol's", "one", "queued", "two"]
    assert said(await exported(host.space(CAROL).export())) == ["carol's"]
    assert await exported(host.export("alice")) == records


@pytest.mark.parametrize("caller", [ALICE, CAROL])
async def test_an_export_goes_on_after_any_record(instances, caller):
    host = await instances.start()
    for each, thread in [(CAROL, "x"), (CAROL, "y"), (CAROL, "x"), (ALICE, "z"), (CAROL, "y")]:
        await host.run("a", "hi", caller=each, thread=thread)
    await host.run("a", "queued", caller=CAROL, thread="x", background=True)
    records = await exported(host.space(caller).export())
    for number, record in enumerate(records, 1):
        assert await exported(host.space(caller).export(record["cursor"])) == records[number:]
    with pytest.raises(Invalid, match="`after`"):
        await exported(host.space(DAVE).export(records[0]["cursor"]))


async def test_a_named_user_erases_only_itself_and_its_caller_erases_all(instances):
    host = await instances.start()
    for caller in (ALICE, CAROL, DAVE, BOB):
        await host.run("a", caller.user or caller.id, caller=caller)
    assert await erased(host.space(CAROL).erase()) == 1
    assert sorted(said(await exported(host.export("alice")))) == ["alice", "dave"]
    assert await erased(host.space(ALICE).erase()) == 2
    assert await exported(host.export("alice")) == []
    assert said(await exported(host.export("bob"))) == ["bob"]


@pytest.mark.parametrize("background", [False, True], ids=["foreground", "background"])
async def test_nothing_outlives_an_erase_that_races_a_turn_and_a_warm_instance(on_each_store, model, background):
    entered, leave = asyncio.Event(), asyncio.Event()

    @tool
    async def slow() -> str:
        """Its result would go to the model, with all the history."""
        entered.set()
        await leave.wait()
        return SECRET

    runner = await on_each_store.start(lambda: on_each_store.agent(tools=[slow]), settings=SHORT_LEASE)
    warm, eraser = [await on_each_store.start(settings=SHORT_LEASE) for _ in range(2)]
    await warm.run("a", "bob's", caller=BOB, thread="t")
    bobs = await thread_rows(warm)
    name = f"{SECRET}-thread"
    first = await warm.run("a", f"{SECRET} one", caller=ALICE, thread=name)
    await warm.space(ALICE).set_metadata(first.thread_id, {"note": SECRET})
    await warm.run("a", f"{SECRET} {noise(400_000)}\n/say ok", caller=CAROL, thread="t")
    await warm.run("a", f"{SECRET} two", caller=ALICE, thread="t")
    assert SECRET.encode() in await everything_stored(warm)

    async with working(runner):
        turn = asyncio.create_task(runner.run("a", "/call slow", caller=ALICE, thread=name, background=background))
        await entered.wait()
        await runner.run("a", f"{SECRET} in line", caller=ALICE, thread=name, background=True)
        assert await erased(eraser.space(ALICE).erase()) == 3
        asked = len(model.requests)
        leave.set()
        assert (await turn).status == ("queued" if background else "cancelled")

        async def nothing_pending():
            return not await outbox_rows(runner)

        await eventually(nothing_pending)

    with pytest.raises(NotFound):
        await warm.run("a", "again", caller=ALICE, parent=first.id)
    await warm.run("a", "afresh", caller=ALICE, thread="t")
    assert [request.texts("user") for request in model.requests[asked:]] == [["afresh"]]
    stored = await everything_stored(warm)
    assert SECRET.encode() not in stored
    assert noise(400_000)[1000:1040].encode() not in stored
    assert set(bobs) <= set(await thread_rows(warm))


async def test_a_thread_with_only_a_head_leaves_no_name_in_sqlites_files(instances, model):
    host = await instances.start(settings=SHORT_LEASE)
    turn = asyncio.create_task(host.run("a", "/gate held", caller=ALICE, thread=SECRET))
    await model.gate("held").reached()
    assert SECRET.encode() in await everything_stored(host)
    await erased(host.erase("alice"))
    assert SECRET.encode() not in await everything_stored(host)
    assert (await turn).status == "cancelled"


async def test_an_erase_that_is_cut_short_at_any_write_is_finished_by_the_next(instances):
    host = await instances.start()
    write = host.table.write

    async def cut(partition, batch):
        nonlocal left
        if (left := left - 1) < 0:
            erasing.cancel()
            await asyncio.Event().wait()
        return await write(partition, batch)

    for allowed in range(8):
        for thread in "xy":
            await host.run("a", SECRET, caller=ALICE, thread=thread)
        left, host.table.write = allowed, cut
        erasing = asyncio.create_task(erased(host.erase("alice")))
        await asyncio.wait([erasing])
        host.table.write = write
        assert erasing.cancelled()
        await erased(host.erase("alice"))
        assert SECRET.encode() not in await everything_stored(host)


async def test_export_and_erase_take_no_more_memory_for_five_times_the_threads(instances):
    host = await instances.start()

    async def peak(owner, threads):
        space = host.space(Caller(owner))
        for _ in range(threads):
            await space.create_thread({"note": noise(8000)})
        cold = await instances.start()
        gc.collect()
        tracemalloc.start()
        try:
            assert sum([len(json.dumps(record)) > 8000 async for record in cold.export(owner)]) == threads
            assert await erased(cold.erase(owner)) == threads
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # To keep each thread's note alone would add 800 KB.
    assert await peak("many", 125) < await peak("few", 25) + 400_000
