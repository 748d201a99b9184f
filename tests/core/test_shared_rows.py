"""Rows that belong to no owner, and jobs for the timer."""

import asyncio
import base64
import time

import pytest

from agentfn import Caller, Clock, Conflict, Invalid, SetupError, TooLarge, Unavailable
from agentfn.clock import DAY

OLD, NEW = (base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2))


async def keys(rows, *bounds):
    return [row.key async for row in rows.scan(*bounds, page=2)]


async def test_rows_are_read_in_order_by_prefix_or_range_and_partitions_are_apart(on_each_store):
    host = await on_each_store.start()
    rows = host.shared_rows("due", "0")
    await rows.write(dict.fromkeys(["2.b", "1.a", "2.zzzz", "3.a", "a", "z" * 190], "x"))
    await host.shared_rows("due", "1").write({"2.other": 1})
    assert await keys(rows) == ["1.a", "2.b", "2.zzzz", "3.a", "a", "z" * 190]
    assert await keys(rows, "2.") == ["2.b", "2.zzzz"]
    assert await keys(rows, "", "2") == ["1.a", "2.b", "2.zzzz"]
    assert await keys(rows, "3", "2") == await keys(host.shared_rows("other", "0")) == []
    with pytest.raises(Invalid, match="a-z"):
        await rows.get("Upper/case")


async def test_a_write_past_a_limit_stores_none_of_its_rows(instances):
    rows = (await instances.start()).shared_rows("index")
    with pytest.raises(TooLarge, match="50,000"):
        await rows.write({"small": 1, "large": "x" * 50_000})
    with pytest.raises(TooLarge, match="400,000"):
        await rows.write(dict.fromkeys("abcdefghij", "x" * 40_000))
    assert await keys(rows) == []


async def test_a_batch_whose_condition_fails_writes_nothing(on_each_store):
    rows = (await on_each_store.start()).shared_rows("counts")
    version = await rows.write({"n": 1}, expect={"n": None})
    await rows.write({"n": 2}, expect={"n": version})
    for value, expected in [(3, None), (3, version), (None, version)]:
        with pytest.raises(Conflict):
            await rows.write({"other": 1, "n": value}, expect={"n": expected})
    assert [(row.key, row.value) async for row in rows.scan()] == [("n", 2)]


async def test_a_write_whose_answer_was_lost_is_not_taken_for_a_conflict(instances, monkeypatch):
    host = await instances.start()
    write, rows = host.table.write, host.shared_rows("counts")

    async def lose_the_answer(*arguments):
        monkeypatch.undo()
        await write(*arguments)
        raise Unavailable("No answer.")

    monkeypatch.setattr(host.table, "write", lose_the_answer)
    assert await rows.write({"n": 1}, expect={"n": None}) == (await rows.get("n")).version


async def test_rows_are_encrypted_and_rekeyed(on_each_store):
    old = await on_each_store.start(settings={"ENCRYPTION_KEYS": OLD})
    await old.shared_rows("names").write({"n": "secret"})
    await old.probe_store()
    (mark,), _ = await old.table.walk("a", None)
    assert all(b"secret" not in row.value for row in await old.table.read(mark.partition, "-", "zz", 9))
    both = await on_each_store.start(settings={"ENCRYPTION_KEYS": f"{NEW},{OLD}"})
    assert [(done.threads, done.rows) async for done in both.rekey()][-1] == (0, 1)
    new = await on_each_store.start(settings={"ENCRYPTION_KEYS": NEW})
    assert (await new.shared_rows("names").get("n")).value == "secret"


async def test_the_timer_removes_expired_rows_and_empty_partitions(instances):
    host = await instances.start()
    await host.shared_rows("kept").write({"stays": 1})
    for name in ("kept", "emptied"):
        await host.shared_rows(name).write({"goes": 1}, expires=time.time() + DAY)
    await (await instances.start(host_arguments={"clock": Clock(lambda: time.time() + 2 * DAY)})).maintain()
    assert await keys(host.shared_rows("kept")) == ["stays"]
    assert len((await host.table.walk("a", None))[0]) == 1


async def test_a_timer_job_that_fails_or_hangs_does_not_stop_the_others(instances, caplog):
    host, ran = await instances.start(), []

    async def fail():
        raise ValueError

    host.add_timer_job("hangs", asyncio.Event().wait)
    host.add_timer_job("fails", fail)
    host.add_timer_job("works", lambda: asyncio.sleep(0, ran.append(True)))
    await host.maintain(0.3)
    assert ran == [True]
    assert "`fails` failed" in caplog.text
    with pytest.raises(SetupError, match="already"):
        host.add_timer_job("works", fail)


async def test_the_owner_key_is_what_isolate_says(instances):
    host = await instances.start(host_arguments={"isolate": lambda caller: caller.claims["org"]})
    assert host.owner_of(Caller("ann", claims={"org": "acme"})) == "acme"
