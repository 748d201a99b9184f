"""Threads on each real store."""

import asyncio
import base64
import math
import random

import pytest
from agent_framework import AgentResponse, Message

from agentfn import Busy, Caller, Conflict, Invalid, NotFound, TimedOut, TurnFailed, limits
from agentfn.threads import codec
from tests.support.hosts import ALICE, BOB, eventually, stored_bytes


class Counting:
    """An agent that needs no model, for long threads."""

    async def run(self, messages, *, session=None):
        self.saw = [message.text for message in messages]
        return AgentResponse(messages=[Message("assistant", ["ok"])])


async def test_a_thread_goes_on_across_instances_and_a_branch_sees_only_its_ancestors(on_each_store):
    one, two = await on_each_store.start(), await on_each_store.start()
    first = await one.run("a", "1", caller=ALICE, thread="t")
    await two.run("a", "2", caller=ALICE, thread="t")
    branch = await one.run("a", "b", caller=ALICE, parent=first.id)
    assert branch.text == "heard: 1 | b"
    assert (await two.run("a", "c", caller=ALICE, parent=branch.id)).text == "heard: 1 | b | c"
    assert (await one.run("a", "3", caller=ALICE, thread=first.thread_id)).text == "heard: 1 | 2 | 3"


async def test_simultaneous_turns_are_all_kept_and_each_sees_those_before_it(on_each_store):
    hosts = [await on_each_store.start() for _ in range(3)]
    turns = await asyncio.gather(*(hosts[n % 3].run("a", f"m{n}", caller=ALICE, thread="t") for n in range(8)))
    await hosts[0].run("a", "last", caller=ALICE, thread="t")
    order = on_each_store.heard[:-1]
    assert sorted(order) == [f"m{n}" for n in range(8)]
    assert {turn.text for turn in turns} == {"heard: " + " | ".join(order[: n + 1]) for n in range(8)}


async def test_a_turn_makes_two_calls_warm_and_three_cold_and_a_late_one_writes_no_more(on_each_store, monkeypatch):
    monkeypatch.setattr(codec, "_SMALLEST_TO_COMPRESS", math.inf)  # Times and ids compress by chance.
    agent = Counting()
    host, written = await on_each_store.start(agent), {}
    for n in range(1, 101):
        host.table.reset()
        await host.run("a", "the same text", caller=ALICE, thread="t")
        written[n] = host.table.bytes_written
        assert n == 1 or host.table.calls == {"write": 2}
    # In each of the two heads, the count of writes and the thread's size have grown into longer integers.
    assert written[100] <= written[2] + 5
    cold = await on_each_store.start(agent)
    await cold.run("a", "again", caller=ALICE, thread="t")
    assert cold.table.calls == {"read": 1, "write": 2}
    assert len(agent.saw) == 201


async def test_a_message_of_three_megabytes_comes_back_whole(on_each_store):
    agent, text = Counting(), base64.b64encode(random.Random(1).randbytes(9 * 2**18)).decode()
    await (await on_each_store.start(agent)).run("a", text, caller=ALICE, thread="t")
    await (await on_each_store.start(agent)).run("a", "next", caller=ALICE, thread="t")
    assert agent.saw == [text, "ok", "next"]


@pytest.mark.timeout(600)
async def test_a_thread_of_a_thousand_turns_goes_on_from_a_cold_instance(on_each_store):
    agent = Counting()
    host = await on_each_store.start(agent, history_turns=1)
    for n in range(1000):
        await host.run("a", str(n), caller=ALICE, thread="t")
    await (await on_each_store.start(agent)).run("a", "last", caller=ALICE, thread="t")
    assert agent.saw[::2] == [*map(str, range(1000)), "last"]
    windowed = await on_each_store.start(agent, history_turns=20)
    await windowed.run("a", "window", caller=ALICE, thread="t")
    assert len(agent.saw) == 41
    assert windowed.table.calls == {"read": 1, "write": 2}
    assert windowed.table.rows_read < 30


async def test_a_deleted_thread_is_gone_for_a_warm_instance_too(on_each_store):
    warm, other = await on_each_store.start(), await on_each_store.start()
    turn = await warm.run("a", "secret", caller=ALICE, thread="t")
    await other.space(ALICE).delete_thread(turn.thread_id)
    assert b"secret" not in await stored_bytes(other)
    for continuing in ({"thread": turn.thread_id}, {"parent": turn.id}):
        with pytest.raises(NotFound):
            await warm.run("a", "x", caller=ALICE, **continuing)
    assert (await warm.run("a", "new", caller=ALICE, thread="t")).text == "heard: new"


async def test_the_same_name_is_another_thread_for_another_owner_user_or_target(instances):
    host = await instances.start()
    host.add_agent("b", instances.agent)
    for target, caller in (("a", ALICE), ("a", BOB), ("a", Caller("alice", user="u")), ("b", ALICE)):
        assert (await host.run(target, "mine", caller=caller, thread="t")).text == "heard: mine"


async def test_another_owner_gets_the_same_answer_as_for_an_unknown_id(instances):
    host = await instances.start()
    turn, bob = await host.run("a", "secret", caller=ALICE), host.space(BOB)
    for attempt in (
        host.run("a", "x", caller=BOB, thread=turn.thread_id),
        host.run("a", "x", caller=BOB, parent=turn.id),
        host.run("a", "x", caller=BOB, parent=turn.id, store=False),
        *(call(turn.id) for call in (bob.turn, bob.cancel, bob.delete_turn, bob.ancestors)),
        *(call(turn.thread_id) for call in (bob.thread, bob.history, bob.delete_thread, bob.metadata)),
        bob.follow(turn.id).result(),
    ):
        with pytest.raises(NotFound):
            await attempt
    assert [thread async for thread in bob.threads()] == []


async def test_isolate_decides_who_shares_a_space(instances):
    host = await instances.start(host_arguments={"isolate": lambda caller: caller.claims["tenant"]})
    for name, tenant, heard in (("x", "1", "x"), ("y", "1", "x | y"), ("z", "2", "z")):
        turn = await host.run("a", name, caller=Caller(name, claims={"tenant": tenant}), thread="t")
        assert turn.text == f"heard: {heard}"


async def test_a_thread_refuses_another_target(instances):
    host = await instances.start()
    host.add_agent("b", instances.agent)
    turn = await host.run("a", "1", caller=ALICE)
    with pytest.raises(Invalid, match="belongs to `a`"):
        await host.run("b", "2", caller=ALICE, thread=turn.thread_id)


async def test_a_failed_an_abandoned_and_a_late_turn_leave_history_as_it_was(instances, model):
    host = await instances.start()
    await host.run("a", "1", caller=ALICE, thread="t")
    with pytest.raises(TurnFailed):
        await host.run("a", "/fail 500", caller=ALICE, thread="t")
    async with host.stream("a", "/gate left", caller=ALICE, thread="t") as events:
        started = await anext(aiter(events))
    assert (await host.space(ALICE).turn(started.turn.id)).status == "cancelled"
    with pytest.raises(TimedOut, match="background"):
        await host.run("a", "/gate late", caller=ALICE, thread="t", seconds=0.3)
    assert (await host.run("a", "2", caller=ALICE, thread="t")).text == "heard: 1 | 2"


async def test_a_turn_that_waits_too_long_is_refused_and_frees_its_key(instances, model):
    host = await instances.start(settings={"BUSY_SECONDS": 0.2})
    holder = asyncio.create_task(host.run("a", "/gate g", caller=ALICE, thread="t"))
    await model.gate("g").reached()
    with pytest.raises(Busy):
        await host.run("a", "first body", caller=ALICE, thread="t", idempotency_key="k")
    model.gate("g").release()
    await holder
    assert (await host.run("a", "other", caller=ALICE, thread="t", idempotency_key="k")).status == "completed"


async def test_branches_run_side_by_side(instances, model):
    host = await instances.start()
    root = await host.run("a", "1", caller=ALICE)
    turns = [asyncio.create_task(host.run("a", "/gate g", caller=ALICE, parent=root.id)) for _ in range(3)]
    await model.gate("g").reached(3)
    model.gate("g").release()
    assert {turn.parent_id for turn in await asyncio.gather(*turns)} == {root.id}


async def test_a_retry_joins_or_returns_the_first_turn(on_each_store, model):
    hosts = [await on_each_store.start() for _ in range(2)]
    tries = [asyncio.create_task(host.run("a", "/gate g", caller=ALICE, idempotency_key="k")) for host in hosts * 2]
    await model.gate("g").reached()
    model.gate("g").release()
    later = await hosts[0].run("a", "/gate g", caller=ALICE, idempotency_key="k")
    assert {(turn.id, turn.text) for turn in await asyncio.gather(*tries)} == {(later.id, later.text)}
    assert len(model.requests) == 1
    for text, extra in (("changed", None), ("/gate g", {"note": "changed"})):
        with pytest.raises(Conflict, match="another request"):
            await hosts[1].run("a", text, caller=ALICE, idempotency_key="k", extra=extra)


async def test_a_retry_runs_again_after_a_failure(instances):
    host = await instances.start()
    with pytest.raises(TurnFailed):
        await host.run("a", "/fail 400 1", caller=ALICE, thread="t", idempotency_key="k")
    assert (await host.run("a", "/fail 400 1", caller=ALICE, thread="t", idempotency_key="k")).status == "completed"
    assert len(instances.heard) == 1


async def test_the_limits_on_a_thread_are_refused_by_name(instances, model, monkeypatch):
    host = await instances.start()
    held = [asyncio.create_task(host.run("a", "/gate g", caller=ALICE, thread="t")) for _ in range(limits.OPEN_TURNS)]

    async def full():
        return [thread async for thread in host.space(ALICE).threads() if len(thread.open_turn_ids) == len(held)]

    await eventually(full)
    with pytest.raises(Busy, match="32 open turns"):
        await host.run("a", "one more", caller=ALICE, thread="t")
    model.gate("g").release()
    await asyncio.gather(*held)
    monkeypatch.setattr(limits, "THREAD_TURNS", len(held))
    with pytest.raises(Invalid, match="limit of 32 turns"):
        await host.run("a", "one more", caller=ALICE, thread="t")
    with pytest.raises(Invalid, match="256 characters"):
        await host.run("a", "x", caller=ALICE, thread="t" * 257)


async def test_store_false_reads_history_and_leaves_no_content(instances):
    host = await instances.start()
    alone = await host.run("a", "private 1", caller=ALICE, store=False)
    assert not host.table.calls
    first = await host.run("a", "kept", caller=ALICE, thread="t")
    aside = await host.run("a", "private 2", caller=ALICE, parent=first.id, store=False)
    assert aside.text == "heard: kept | private 2"
    assert (await host.run("a", "private 3", caller=ALICE, thread="unused", store=False)).text == "heard: private 3"
    assert b"private" not in await stored_bytes(host)
    for turn in (alone, aside):
        with pytest.raises(NotFound):
            await host.space(ALICE).turn(turn.id)
    assert (await host.run("a", "next", caller=ALICE, thread="t")).text == "heard: kept | next"


async def test_a_deleted_turn_never_comes_back_and_its_descendants_go_on(on_each_store):
    warm, other = await on_each_store.start(), await on_each_store.start()
    secret = "secret" + base64.b64encode(random.Random(2).randbytes(400_000)).decode()
    first = await warm.run("a", f"/say ok\n{secret}", caller=ALICE, thread="t")
    second = await warm.run("a", "/say ok", caller=ALICE, thread="t")
    await other.space(ALICE).delete_turn(first.id)
    assert len(stored := await stored_bytes(other)) < 10_000
    assert b"secret" not in stored
    assert (await warm.run("a", "3", caller=ALICE, parent=second.id)).text == "heard: /say ok | 3"
    with pytest.raises(NotFound):
        await warm.space(ALICE).turn(first.id)


async def test_one_message_or_part_can_be_deleted_and_messages_added(instances, model):
    host = await instances.start()
    space = host.space(ALICE)
    thread = await space.create_thread({"topic": "x"})
    added = await space.add_messages(thread.id, [Message("user", ["one"]), Message("user", ["two"])])
    turn = await host.run("a", "/say reply", caller=ALICE, thread=thread.id)
    await space.delete_input(added.id, 0)
    await space.delete_part(turn.id, 0)
    await host.run("a", "three", caller=ALICE, thread=thread.id)
    assert model.requests[-1].messages == [("user", "two"), ("user", "/say reply"), ("user", "three")]
    assert await space.metadata(thread.id) == {"topic": "x"}


async def test_starting_over_keeps_the_old_turns_out_of_history(instances):
    host = await instances.start()
    old = await host.run("a", "1", caller=ALICE, thread="t")
    await host.run("a", caller=ALICE, thread="t", start_over=True)
    assert (await host.run("a", "2", caller=ALICE, thread="t")).text == "heard: 2"
    assert (await host.space(ALICE).turn(old.id)).text == "heard: 1"


def test_one_host_serves_a_new_event_loop_for_each_request(store_env, model):
    from tests.support.hosts import Instances

    host = asyncio.run(Instances(store_env, model).start())
    texts = [asyncio.run(host.run("a", text, caller=ALICE, thread="t")).text for text in "12"]
    asyncio.run(host.close())
    assert texts == ["heard: 1", "heard: 1 | 2"]
