import asyncio

import pytest
from agent_framework import tool

from agentfn import Caller, Ended, Invalid, Restarted, Started, Text, current_turn
from tests.support import workflows
from tests.support.hosts import ALICE, stored_bytes, working


def said(events):
    return [(event.part, event.text) for event in events if isinstance(event, Text)]


async def test_a_background_turn_runs_on_another_instance_and_every_reader_sees_the_same_events(on_each_store):
    front, back = await on_each_store.start(), await on_each_store.start()
    accepted = await front.run("a", "/tokens 30 0.02", caller=ALICE, thread="t", background=True, extra={"k": 1})
    assert (accepted.status, (await front.space(ALICE).turn(accepted.id)).extra) == ("queued", {"k": 1})
    async with working(back):
        live = [event async for event in front.space(ALICE).follow(accepted.id)]
    later = [event async for event in (await on_each_store.start()).space(ALICE).follow(accepted.id)]
    assert (type(live[0]), type(live[-1]), live[-1].turn.status) == (Started, Ended, "completed")
    assert said(live) == said(later)
    assert len(said(live)) > 1
    assert "".join(text for _, text in said(live)) == live[-1].turn.text
    await front.run("a", "next", caller=ALICE, thread="t")
    assert on_each_store.heard == ["/tokens 30 0.02", "next"]


async def test_background_and_foreground_turns_keep_their_order(instances):
    host = await instances.start()
    for text in "123":
        await host.run("a", text, caller=ALICE, thread="t", background=True)
    async with working(host):
        assert (await host.run("a", "4", caller=ALICE, thread="t")).text == "heard: 1 | 2 | 3 | 4"


async def test_a_worker_knows_the_caller_but_not_its_token(instances):
    @tool
    def whoami() -> str:
        """Who is calling."""
        caller = current_turn().caller
        return f"{caller.id} {caller.user} {caller.claims['role']} {caller.token}"

    host, caller = (
        await instances.start(instances.agent(tools=[whoami])),
        Caller("alice", "u", {"role": "r"}, "bearer-secret"),
    )
    accepted = await host.run("a", "/call whoami", caller=caller, background=True)
    assert b"bearer-secret" not in await stored_bytes(host)
    async with working(host):
        assert (await host.space(caller).follow(accepted.id).result()).text == "results: alice u r None"


async def test_a_cancel_from_another_instance_stops_the_model_and_stays(on_each_store, model):
    front, back = await on_each_store.start(), await on_each_store.start()
    accepted = await front.run("a", "/gate g", caller=ALICE, thread="t", background=True)
    async with working(back):
        await model.gate("g").reached()
        assert (await front.space(ALICE).cancel(accepted.id)).status == "cancelled"
        await asyncio.to_thread(model.gate("g").wait_abandoned)
    assert (await back.space(ALICE).turn(accepted.id)).status == "cancelled"
    assert (await front.run("a", "next", caller=ALICE, thread="t")).text == "heard: next"


async def test_a_worker_that_stops_hands_a_workflow_on_from_its_last_finished_step(instances):
    ran, stuck = [], asyncio.Event()

    async def log(step):
        ran.append(step)
        if ran == ["one", "two"]:
            await asyncio.sleep(0.5)  # Long enough for what it said to be stored.
            stuck.set()
            await asyncio.Event().wait()

    first, second = [await instances.workflow(lambda: workflows.three_steps(log)) for _ in range(2)]
    accepted = await first.run("w", "go", caller=ALICE, background=True)
    async with working(first):
        await stuck.wait()
    async with working(second):
        events = [event async for event in second.space(ALICE).follow(accepted.id)]
    turn = events[-1].turn
    assert (turn.text, ran) == ("go>one>two>three", ["one", "two", "two", "three"])
    assert [text for _, text in said(turn.output)][:3] == ["one speaking", "two speaking", "three speaking"]
    assert sum(isinstance(event, Restarted) for event in events) == 1


async def test_a_retry_is_accepted_once_and_a_bad_answer_is_refused_before_it_is_accepted(instances):
    host = await instances.workflow(lambda: workflows.graph(print), types=[workflows.Order])
    tries = [host.run("w", "go", caller=ALICE, thread="t", background=True, idempotency_key="k") for _ in range(3)]
    (turn_id,) = {turn.id for turn in await asyncio.gather(*tries)}
    async with working(host):
        (pause,) = (await host.space(ALICE).follow(turn_id).result()).pauses
        with pytest.raises(Invalid, match="response_schema"):
            await host.run("w", caller=ALICE, thread="t", answers={pause.id: "wrong"}, background=True)
        answers = {pause.id: {"item": "tea", "count": 1}}
        turn = await host.stream("w", caller=ALICE, thread="t", answers=answers, background=True).result()
    assert turn.text == "go>one>1 tea>two"


async def test_a_background_turn_must_be_stored(instances):
    with pytest.raises(Invalid, match="`store`"):
        await (await instances.start()).run("a", "x", caller=ALICE, background=True, store=False)
