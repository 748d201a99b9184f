"""Rows that belong to an owner and to no thread."""

import asyncio
import base64
import time

import pytest

from agentfn import Caller, Clock, Conflict, TooLarge, current_turn
from agentfn.clock import DAY
from tests.support.hosts import ALICE, BOB, stored_bytes
from tests.support.rows import outbox_rows

OLD, NEW = (base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2))


async def values(host, caller=ALICE, collection="notes"):
    return {record.key: record.value async for record in host.records(caller, collection).list()}


async def test_records_are_kept_apart_by_owner_user_and_collection_and_are_not_threads(on_each_store):
    host, places = (
        await on_each_store.start(),
        [(ALICE, "notes"), (ALICE, "other"), (Caller("alice", "u"), "notes"), (BOB, "notes")],
    )
    for number, place in enumerate(places):
        await host.records(*place).write({"a/../é": {"n": number}, "gone": 1})
        await host.records(*place).write({"gone": None})
    other = await on_each_store.start()
    assert [await values(other, *place) for place in places] == [{"a/../é": {"n": n}} for n in range(4)]
    assert [thread async for thread in other.space(ALICE).threads()] == []


async def test_writers_that_expect_a_version_lose_no_update(on_each_store):
    async def add_one(records):
        while True:
            old = await records.get("count")
            try:
                return await records.write(
                    {"count": old.value + 1 if old else 1}, expect={"count": old and old.version}
                )
            except Conflict:
                continue

    hosts = [await on_each_store.start() for _ in range(2)]
    await asyncio.gather(*(add_one(hosts[n % 2].records(ALICE, "notes")) for n in range(6)))
    assert await values(hosts[0]) == {"count": 6}


async def test_a_write_past_the_limit_stores_none_of_its_records(instances):
    host = await instances.start()
    with pytest.raises(TooLarge, match="250,000"):
        await host.records(ALICE, "notes").write({"small": 1, "large": "x" * 250_000})
    with pytest.raises(TooLarge, match="400,000"):
        await host.records(ALICE, "notes").write(dict.fromkeys("ab", "x" * 200_000))
    assert await values(host) == {}


async def test_an_export_has_the_records_and_goes_on_from_any_of_them(instances):
    host = await instances.start()
    await host.run("a", "hello", caller=ALICE)
    await host.records(ALICE, "notes").write({"a": 1, "b": 2})
    await host.records(Caller("alice", "u"), "notes").write({"c": 3})
    whole = [record async for record in host.space(ALICE).export()]
    records = sorted((each["collection"], each["key"], each["value"]) for each in whole if each["type"] == "record")
    assert records == [("notes", "a", 1), ("notes", "b", 2), ("notes", "c", 3)]
    for number, record in enumerate(whole, 1):
        assert [each async for each in host.space(ALICE).export(record["cursor"])] == whole[number:]


@pytest.mark.parametrize("existed", [False, True])
async def test_a_turn_that_began_before_an_erase_writes_no_record_after_it(instances, existed):
    refusals = []

    async def remember() -> str:
        """Remember."""
        async for _ in (await instances.start()).space(ALICE).erase():
            pass
        try:
            await host.records(current_turn().caller, "notes").write({"fact": "secret"})
        except Conflict as error:
            refusals.append(error.code)
        return "done"

    host = await instances.start(instances.agent(tools=[remember]))
    if existed:
        await host.records(ALICE, "notes").write({"old": "secret"})
    await host.run("a", "/call remember", caller=ALICE, store=False)
    assert (refusals, await values(host)) == (["deleted_meanwhile"], {})
    assert b"secret" not in await stored_bytes(host)
    await host.records(ALICE, "notes").write({"new": 1})
    assert await values(host) == {"new": 1}


async def test_rekey_covers_records_and_the_outbox(instances):
    old = await instances.start(settings={"ENCRYPTION_KEYS": OLD})
    old.add_follow_up("later", lambda _: asyncio.sleep(0))
    await old.records(ALICE, "notes").write({"fact": "secret"})
    await old.run("a", "hello", caller=Caller("alice", claims={"email": "secret"}))
    assert b"secret" not in await stored_bytes(old) + (await outbox_rows(old))[0].value
    async for _ in (await instances.start(settings={"ENCRYPTION_KEYS": f"{NEW},{OLD}"})).rekey():
        pass
    new, claims = await instances.start(settings={"ENCRYPTION_KEYS": NEW}), []
    new.add_follow_up("later", lambda follow_up: asyncio.sleep(0, claims.append(follow_up.caller.claims)))
    await new.work((await new.queue.receive(5, 30)).text)
    assert (await values(new), claims) == ({"fact": "secret"}, [{"email": "secret"}])


async def test_retention_removes_a_collection_that_no_one_has_written_to(instances):
    await (await instances.start()).records(ALICE, "notes").write({"fact": "secret"})
    later = await instances.start(
        settings={"RETENTION_DAYS": 1}, host_arguments={"clock": Clock(lambda: time.time() + 2 * DAY)}
    )
    await later.records(BOB, "notes").write({"fact": "fresh"})
    await later.maintain()
    assert (await values(later), await values(later, BOB)) == ({}, {"fact": "fresh"})
    assert b"secret" not in await stored_bytes(later)
