"""Encryption, and the rotation of its keys."""

import asyncio
import base64

import pytest

from agentfn import Caller, SetupError, Unreadable
from agentfn.tables import MAX_VALUE_BYTES, Put
from tests.support.hosts import ALICE, BOB, eventually, working
from tests.support.rows import everything_stored, noise, thread_rows
from tests.support.workflows import Order, graph

SECRET = "marzipan"
OLD, NEW = (base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2))
LARGE = f"{SECRET} {noise(800_000)}\n/say ok"


def keys(*each):
    return {"ENCRYPTION_KEYS": ",".join(each)} if each else {}


async def rekeyed(host):
    return [done async for done in host.rekey()][-1]


async def fill(host):
    """Rows of every kind. Returns the paused turn of a workflow."""
    host.add_workflow("w", lambda: graph(lambda _: None), types=[Order])
    caller = Caller(f"{SECRET}-caller", f"{SECRET}-user", {"email": SECRET})
    await host.run("a", SECRET, caller=caller, background=True, extra={"note": SECRET}, label=SECRET)
    turn = await host.run("a", SECRET, caller=ALICE, thread=SECRET, idempotency_key=SECRET)
    await host.space(ALICE).set_metadata(turn.thread_id, {SECRET: SECRET})
    await host.run("a", LARGE, caller=ALICE, thread="large")
    await host.run("a", SECRET, caller=BOB, thread="gone")
    await host.space(BOB).delete_thread("gone", "a")
    return await host.run("w", SECRET, caller=ALICE)


async def test_no_content_is_readable_in_the_store_or_the_queue(on_each_store):
    host = await on_each_store.start(settings=keys(OLD))
    await fill(host)
    delivery = await host.queue.receive(10, 60)
    waiting = await everything_stored(host)
    await host.work(delivery.text)
    for found in (delivery.text.encode(), waiting, await everything_stored(host)):
        assert SECRET.encode() not in found
        assert LARGE[1000:1040].encode() not in found
    assert (await host.space(ALICE).history("large", "a"))[0].input[0].text == LARGE


@pytest.mark.parametrize("moved", ["to another owner", "to another turn"])
async def test_a_row_moved_to_another_address_does_not_open(on_each_store, moved):
    host = await on_each_store.start(settings=keys(OLD))
    await host.run("a", SECRET, caller=ALICE, thread="t")
    _, alices = await thread_rows(host)
    caller = BOB if moved == "to another owner" else ALICE
    await host.run("a", "other", caller=caller, thread="t")
    (other,) = [row for row in await thread_rows(host) if row.key != "a" and row != alices]
    await host.table.write(other.partition, [Put(other.key, alices.value)])
    cold = await on_each_store.start(settings=keys(OLD))
    with pytest.raises(Unreadable, match="moved from another address"):
        await cold.space(caller).history("t", "a")


@pytest.mark.parametrize("left", [(), (NEW,)], ids=["no key", "another key"])
async def test_a_missing_key_is_a_clear_error_that_overwrites_nothing(on_each_store, left):
    host = await on_each_store.start(settings=keys(OLD))
    await host.run("a", "one", caller=ALICE, thread="t")
    before = await thread_rows(host)
    keyless = await on_each_store.start(settings={**keys(*left), "RETENTION_DAYS": "0.0000001"})
    space = keyless.space(ALICE)

    async def drain(items):
        return [item async for item in items]

    for use in (
        keyless.run("a", "two", caller=ALICE, thread="t"),
        keyless.run("a", "two", caller=ALICE, thread="t", background=True),
        space.delete_thread("t", "a"),
        drain(space.export()),
        drain(space.erase()),
        keyless.probe_store(),
    ):
        with pytest.raises(Unreadable, match="AGENTFN_ENCRYPTION_KEYS"):
            await use
    await keyless.maintain()
    if left:
        assert (await rekeyed(keyless)).unreadable == 1
    assert await thread_rows(host) == before
    assert (await host.run("a", "two", caller=ALICE, thread="t")).text == "heard: one | two"


async def test_a_thread_that_cannot_be_read_does_not_keep_the_others_from_being_erased(instances):
    host = await instances.start()
    await host.run("a", SECRET, caller=ALICE)
    await (await instances.start(settings=keys(OLD))).run("a", "locked", caller=ALICE)
    with pytest.raises(Unreadable):
        _ = [count async for count in host.erase("alice")]
    assert SECRET.encode() not in await everything_stored(host)


@pytest.mark.parametrize(
    ("store_env", "before"),
    [("sqlite", (OLD,)), ("sqlite", ()), ("azure", (OLD,)), ("dynamodb", ())],
    indirect=["store_env"],
)
async def test_after_a_rekey_the_newest_key_alone_opens_everything(on_each_store, before):
    old = await on_each_store.start(settings=keys(*before))
    paused = await fill(old)
    records, rows = [record async for record in old.export("alice")], await thread_rows(old)

    both = await on_each_store.start(settings=keys(NEW, *before))
    done = await rekeyed(both)
    assert (done.threads, done.unreadable) == (5, 0)
    assert done.rows == sum(not row.key.startswith("x") for row in rows)
    assert (await rekeyed(both)).rows == 0

    new = await on_each_store.workflow(lambda: graph(lambda _: None), types=[Order], settings=keys(NEW))
    assert len(await thread_rows(new)) == len(rows)
    assert SECRET.encode() not in await everything_stored(new)
    assert [record async for record in new.export("alice")] == records
    answer = {paused.pauses[0].id: {"item": "tea", "count": 2}}
    assert (await new.run("w", caller=ALICE, answers=answer)).text == f"{SECRET}>one>2 tea>two"
    assert (await new.run("a", "anew", caller=BOB, thread="gone")).text == "heard: anew"
    await new.work((await new.queue.receive(10, 60)).text)
    assert on_each_store.heard == [SECRET]


async def test_rows_that_together_or_once_encrypted_pass_a_limit_are_rekeyed(instances, monkeypatch):
    monkeypatch.setattr("agentfn.threads.thread.LARGE", 1 << 30)  # With no outlines, as format 1 stored its turns.
    plain = await instances.start(history_turns=0)
    for seed in range(14):
        await plain.run("a", f"{noise(300_000, seed)}\n/say ok", caller=ALICE, thread="t")
    size = 340_000
    while True:  # Until a row is within encryption's 32 bytes of the limit.
        turn = await plain.run("a", f"{noise(size)}\n/say ok", caller=BOB)
        row = next(row for row in await thread_rows(plain) if turn.thread_id[5:] in row.partition and row.key != "a")
        if (room := MAX_VALUE_BYTES - len(row.value)) < 32:
            break
        size = size + room if room < 100_000 else size - 100
    records = [record for owner in ("alice", "bob") for record in [each async for each in plain.export(owner)]]

    host = await instances.start(settings=keys(NEW))
    await rekeyed(host)
    assert all(len(row.value) <= MAX_VALUE_BYTES for row in await thread_rows(host))
    assert noise(size)[1000:1040].encode() not in await everything_stored(host)
    assert [record for owner in ("alice", "bob") for record in [each async for each in host.export(owner)]] == records


async def test_a_rekey_goes_on_from_where_it_stopped(instances):
    old = await instances.start(settings=keys(OLD))
    for _ in range(105):
        await old.space(ALICE).create_thread()
    first = (await instances.start(settings=keys(NEW, OLD))).rekey()
    assert (await anext(first)).threads == 100
    await first.aclose()
    second = await instances.start(settings=keys(NEW, OLD))
    assert [(done.threads, done.rows) async for done in second.rekey()] == [(105, 105)]
    assert second.table.calls["read"] < 50


async def test_turns_that_run_during_a_rekey_are_not_lost(instances, model):
    old = await instances.start(settings=keys(OLD))
    await old.run("a", LARGE, caller=ALICE, thread="t")
    serving, rotating = [await instances.start(settings=keys(NEW, OLD)) for _ in range(2)]
    async with working(serving):
        held = await serving.run("a", "/gate held", caller=ALICE, thread="t", background=True)
        await model.gate("held").reached()
        after = asyncio.create_task(serving.run("a", "/say after", caller=ALICE, thread="t"))
        await rekeyed(rotating)
        model.gate("held").release()
        await after

        async def has_ended():
            return (await serving.space(ALICE).turn(held.id)).ended

        await eventually(has_ended)
    history = await (await instances.start(settings=keys(NEW))).space(ALICE).history("t", "a")
    assert [turn.input[0].text for turn in history] == [LARGE, "/gate held", "/say after"]


async def test_a_rekey_with_no_key_says_how_to_make_one(instances):
    with pytest.raises(SetupError, match="openssl rand"):
        await rekeyed(await instances.start())
