"""The timer deletes threads that have been idle for longer than AGENTFN_RETENTION_DAYS."""

import asyncio
import time

from agentfn import Clock
from tests.support.hosts import ALICE
from tests.support.rows import everything_stored, thread_rows

SECRET = "marzipan"


async def later(instances, days, retention=30):
    clock = Clock(now=lambda: time.time() + days * 24 * 3600)
    settings = {"RETENTION_DAYS": retention} if retention else {}
    return await instances.start(settings=settings, host_arguments={"clock": clock})


async def names(host):
    return sorted([thread.name async for thread in host.space(ALICE).threads()])


async def test_an_idle_thread_goes_whole_and_one_in_use_keeps_its_old_turns(on_each_store):
    host = await later(on_each_store, 0)
    await host.run("a", SECRET, caller=ALICE, thread="idle")
    await host.run("a", "old", caller=ALICE, thread="used")
    await (await later(on_each_store, 20)).run("a", "new", caller=ALICE, thread="used")

    await (await later(on_each_store, 29)).maintain()
    assert await names(host) == ["idle", "used"]
    await (await later(on_each_store, 31)).maintain()
    assert await names(host) == ["used"]
    assert SECRET.encode() not in await everything_stored(host)
    assert len(await host.space(ALICE).history("used", "a")) == 2

    await (await later(on_each_store, 33)).maintain()
    assert len({row.partition for row in await thread_rows(host)}) == 1


async def test_with_no_retention_threads_are_kept(instances):
    host = await instances.start()
    await host.run("a", "hi", caller=ALICE, thread="t")
    await (await later(instances, 10_000, retention=None)).maintain()
    assert await names(host) == ["t"]


async def test_a_thread_with_a_background_turn_that_has_not_ended_is_kept(instances):
    host = await instances.start()
    await host.run("a", "hi", caller=ALICE, thread="t", background=True)
    await (await later(instances, 31)).maintain()
    assert await names(host) == ["t"]


async def test_a_timer_that_is_cut_short_is_finished_by_the_next(instances):
    host = await instances.start()
    for _ in range(110):
        await host.space(ALICE).create_thread({"note": SECRET})
    cut = await later(instances, 31)
    write = cut.table.write

    async def stalling(partition, batch):
        if cut.table.calls["write"] >= 420:
            timer.cancel()
            await asyncio.Event().wait()
        return await write(partition, batch)

    cut.table.write = stalling
    timer = asyncio.create_task(cut.maintain())
    await asyncio.wait([timer])
    assert SECRET.encode() in await everything_stored(host)
    await (await later(instances, 31)).maintain()
    assert SECRET.encode() not in await everything_stored(host)
