"""Turns that end in unusual ways, and what may and may not be stored afterwards."""

import asyncio
import gc
import logging

import pytest
from agent_framework import Agent, BaseChatClient, ChatResponse, Content, Message, chat_middleware

from agentfn import Caller, Conflict, Text, Unavailable, telemetry
from tests.core.targets.test_agent_pauses import REFUND, Shop
from tests.support.hosts import ALICE, BOB, eventually, stored_bytes, working


async def erase(host, caller=ALICE):
    async for _ in host.space(caller).erase():
        pass


@pytest.mark.parametrize("removal", ["erase", "erase of all users", "delete"])
@pytest.mark.parametrize("thread", ["t", None])
async def test_a_retry_that_was_waiting_stores_nothing_after_an_erase_or_a_delete(instances, model, removal, thread):
    hosts, caller = [await instances.start() for _ in range(3)], Caller("alice", "user")
    request = {"caller": caller, "thread": thread, "idempotency_key": "k"}
    first = asyncio.create_task(hosts[0].run("a", "secret\n/gate g", **request))
    await model.gate("g").reached()
    retry = asyncio.create_task(hosts[1].run("a", "secret\n/gate g", **request))
    await eventually(lambda: asyncio.sleep(0, hosts[1].table.calls["read"] > 3))
    space = hosts[2].space(caller)
    if removal == "delete":
        await space.delete_thread((await anext(space.threads())).id)
    else:
        await erase(hosts[2], caller if removal == "erase" else ALICE)
    model.gate("g").release()
    assert [turn.status for turn in await asyncio.gather(first, retry)] == ["cancelled", "cancelled"]
    assert (len(model.requests), [each async for each in space.threads()]) == (1, [])
    assert b"secret" not in await stored_bytes(hosts[2])
    assert (await hosts[1].run("a", "new", caller=caller, thread=thread)).text == "heard: new"


async def test_a_turn_with_no_thread_does_not_store_its_pause_after_an_erase(instances):
    @chat_middleware
    async def erase_meanwhile(_, call_next):
        await erase(await instances.start())
        await call_next()

    host = await Shop(instances).start(lambda *given, **more: Agent(*given, **more, middleware=[erase_meanwhile]))
    assert (await host.run("a", REFUND, caller=ALICE, store="pauses")).status == "cancelled"
    assert b"A1" not in await stored_bytes(host)


async def test_a_request_that_waited_for_its_authorization_stores_nothing_after_an_erase(instances):
    asked, allowed = asyncio.Event(), asyncio.Event()

    async def authorize(_):
        asked.set()
        return await allowed.wait()

    host = await instances.start(authorize=authorize)
    running = asyncio.create_task(host.run("a", "secret", caller=ALICE, thread="t"))
    await asked.wait()
    await erase(await instances.start())
    await asyncio.sleep(1.1)  # Past the limit within which the order of the two does not count.
    allowed.set()
    with pytest.raises(Conflict, match="erased"):
        await running
    assert b"secret" not in await stored_bytes(host)


@pytest.mark.parametrize("store", [False, "pauses"])
async def test_an_idempotency_key_holds_for_a_turn_that_is_not_stored(instances, store):
    shop = Shop(instances)
    request = {"caller": ALICE, "store": store, "idempotency_key": "k"}
    hosts = [await shop.start() for _ in range(3)]
    results = await asyncio.gather(*(host.run("a", "/call note", **request) for host in hosts), return_exceptions=True)
    assert sorted(getattr(result, "code", "ran") for result in results) == ["already_ran", "already_ran", "ran"]
    assert shop.ran == ["note"]
    assert b"note" not in await stored_bytes(hosts[0])
    assert [thread async for thread in hosts[0].space(ALICE).threads()] == []


async def test_background_turns_that_only_wait_hold_none_of_a_workers_slots(instances, model):
    host = await instances.start()
    for _ in range(10):
        for thread in "123":
            await host.run("a", "/gate g", caller=ALICE, thread=thread, background=True)
    accepted = await host.run("a", "hello", caller=BOB, background=True)
    worker = asyncio.create_task(host.worker(concurrency=4))
    try:
        assert (await host.space(BOB).follow(accepted.id).result()).text == "heard: hello"
        assert len(model.requests) <= 4
    finally:
        worker.cancel()
        await asyncio.wait([worker])


async def test_a_follower_outlasts_a_store_that_is_away(instances, model, monkeypatch):
    front, back = await instances.start(), await instances.start()
    accepted = await front.run("a", "/gate g", caller=ALICE, background=True)
    refused = []

    async def away(*_):
        refused.append(1)
        raise Unavailable("The store is away.")

    async with working(back):
        following = asyncio.create_task(front.space(ALICE).follow(accepted.id).result())
        await model.gate("g").reached()
        with monkeypatch.context() as patch:
            patch.setattr(front.table, "read", away)
            await eventually(lambda: asyncio.sleep(0, len(refused) > 6))
        model.gate("g").release()
        assert (await following).status == "completed"


async def test_deleting_a_part_leaves_another_that_contains_its_text(instances):
    seen = []

    class TwoParts(BaseChatClient):
        async def _inner_get_response(self, *, messages, **_):
            seen[:] = [message.text for message in messages]
            contents = ["OK", Content.from_text_reasoning(text="Look it up."), "OK, it ships on Monday."]
            return ChatResponse(messages=[Message("assistant", contents)])

    host = await instances.start(Agent(TwoParts()))
    turn = await host.run("a", "when?", caller=ALICE, thread="t")
    await host.space(ALICE).delete_part(turn.id, turn.output[0].part)
    await host.run("a", "next", caller=ALICE, thread="t")
    assert seen == ["when?", "OK, it ships on Monday.", "next"]


async def test_a_stream_that_is_left_and_then_closed_is_quiet(instances, caplog):
    host = await instances.start()
    stream = host.stream("a", "/tokens 50 0.01", caller=ALICE, thread="t")
    with caplog.at_level(logging.WARNING):
        async for event in stream:
            if isinstance(event, Text):
                break
        await stream.aclose()
        del stream
        gc.collect()
        await asyncio.sleep(0.05)
    assert caplog.records == []
    assert [turn.status for turn in await host.space(ALICE).all_turns("t")] == ["cancelled"]


@pytest.mark.parametrize("ending", ["cancel", "delete", "merge"])
async def test_a_turn_that_never_ran_is_reported_once(instances, monkeypatch, ending):
    reports = []
    monkeypatch.setattr(telemetry, "listeners", [reports.append])
    host, request = await instances.start(), {"caller": ALICE, "thread": "t", "background": True, "group": "g"}
    first, second = [await host.run("a", text, **request) for text in "12"]
    if ending == "cancel":
        await host.space(ALICE).cancel(second.id)
    elif ending == "delete":
        await host.space(ALICE).delete_thread("t")
    if ending != "delete":
        async with working(host):
            await host.space(ALICE).follow(first.id).result()
    assert [report.status for report in reports if report.turn_id == second.id] == ["cancelled"]
