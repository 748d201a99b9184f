"""`before_turn` and `after_turn`. `tests/faults` has what they do when instances die."""

import asyncio

import pytest

from agentfn import AgentfnError, Caller, Conflict, Forbidden, Invalid, RateLimited, TooLarge, TurnFailed, current_turn
from tests.core.targets.test_agent_pauses import REFUND, Shop
from tests.support import workflows
from tests.support.hosts import ALICE, eventually, stored_bytes, working
from tests.support.rows import outbox_rows


def noting(host, hook):
    """The list that a plain function, set as this hook, adds its arguments to."""
    calls = []
    getattr(host, hook)(lambda *arguments: calls.append(arguments))
    return calls


def reaches(calls, count):
    return eventually(lambda: asyncio.sleep(0, len(calls) >= count))


async def drained(host):
    async def is_empty():
        return not await outbox_rows(host)

    async with working(host):
        await eventually(is_empty)


@pytest.mark.parametrize(
    "more", [{}, {"thread": "t"}, {"idempotency_key": "k"}, {"store": False, "idempotency_key": "k"}]
)
async def test_a_refusal_stores_nothing_and_calls_no_model(instances, take, model, more):
    host = await instances.start()
    after = noting(host, "after_turn")

    @host.before_turn
    async def gate(caller, target):
        raise RateLimited(f"{caller.id} may not use {target} now.", retry_after=3)

    with pytest.raises(RateLimited, match="alice may not use a now"):
        await take(host, "a", "hello", caller=ALICE, **more)
    assert (host.table.calls["write"], model.requests, after) == (0, [], [])


async def test_a_hook_that_breaks_refuses_the_turn_and_shows_the_caller_nothing(instances, take):
    host = await instances.start()
    host.before_turn(lambda *_: {}["private"])
    with pytest.raises(AgentfnError) as raised:
        await take(host, "a", "hello", caller=ALICE)
    assert (raised.value.status, "private" in raised.value.message) == (500, False)


async def test_a_refused_approval_is_not_spent(instances, take):
    shop, allowed = Shop(instances), [True, False, True]
    host = await shop.start()

    @host.before_turn
    def gate(caller, target):
        if not allowed.pop(0):
            raise Forbidden("Not now.")

    (pause,) = (await take(host, "a", REFUND, caller=ALICE, thread="t")).pauses
    with pytest.raises(Forbidden):
        await take(host, "a", caller=ALICE, thread="t", answers={pause.id: False})
    await take(host, "a", caller=ALICE, thread="t", answers={pause.id: True})
    assert shop.ran == ["A1"]


async def test_reads_added_messages_and_retries_that_return_an_earlier_turn_are_not_asked_about(instances, take):
    host = await instances.workflow(lambda: workflows.graph(lambda _: None), types=[workflows.Order])
    before, after = noting(host, "before_turn"), noting(host, "after_turn")
    keyed = [await take(host, "a", "hello", caller=ALICE, idempotency_key="k") for _ in range(2)]
    paused = await take(host, "w", "go", caller=ALICE)
    answers = {paused.pauses[0].id: {"item": "tea", "count": 1}}
    answered = [await take(host, "w", caller=ALICE, answers=answers) for _ in range(2)]
    await host.space(ALICE).add_messages(keyed[0].thread_id, "a note")
    await host.space(ALICE).history(keyed[0].thread_id)
    await drained(host)
    assert before == [(ALICE, "a"), (ALICE, "w"), (ALICE, "w")]
    assert {turn.id for _, turn in after} == {turn.id for turn in (*keyed, paused, *answered)}
    assert len(after) == 3


async def test_after_turn_is_told_each_ending_with_its_usage(on_each_store, take):
    host, caller = await Shop(on_each_store).start(), Caller("alice", "u", {"plan": "gold"})
    after = noting(host, "after_turn")
    await take(host, "a", "hello", caller=caller)
    await take(host, "a", REFUND, caller=caller)
    with pytest.raises(TurnFailed):
        await take(host, "a", "/call note\n/fail-after-tool 400", caller=caller)
    await take(host, "a", "hello", caller=caller, store=False)
    await drained(host)
    turns = sorted((turn for _, turn in after), key=lambda turn: turn.created_at)
    assert [turn.status for turn in turns] == ["completed", "paused", "failed", "completed"]
    assert all(turn.usage.input_tokens for turn in turns)
    assert (turns[1].pauses[0].name, turns[2].error.status, turns[3].text) == ("refund", 502, "heard: hello")
    assert [(each.id, each.user, each.claims) for each, _ in after] == [("alice", "u", {"plan": "gold"})] * 4


@pytest.mark.parametrize("ending", ["cancel", "delete", "merge"])
async def test_after_turn_is_told_of_background_turns_that_never_ran(instances, ending):
    host, request = await instances.start(), {"caller": ALICE, "thread": "t", "background": True, "group": "g"}
    after = noting(host, "after_turn")
    turns = [await host.run("a", text, **request) for text in "123"]
    if ending == "cancel":
        await host.space(ALICE).cancel(turns[2].id)
    elif ending == "delete":
        await host.space(ALICE).delete_thread("t")
    await drained(host)
    statuses = {turn.id: turn.status for _, turn in after}
    assert (len(after), statuses[turns[2].id]) == (3, "cancelled")


@pytest.mark.parametrize("since", ["kept", "unstored", "turn deleted", "erased"])
async def test_a_hook_that_raises_never_fails_the_turn_and_runs_again_elsewhere(instances, since):
    first, second = await instances.start(), await instances.start()
    first.after_turn(lambda *_: 1 / 0)
    others, again = noting(first, "after_turn"), noting(second, "after_turn")
    turn = await first.run("a", "hello", caller=Caller("alice", token="bearer"), store=since != "unstored")
    assert (turn.status, len(others)) == ("completed", 1)
    if since == "turn deleted":
        await first.space(ALICE).delete_turn(turn.id)
    elif since == "erased":
        assert [count async for count in first.space(ALICE).erase()] == [1]
    await drained(second)
    [(caller, repeat)] = again
    assert (caller.id, caller.token, repeat.id, repeat.status, repeat.usage) == (
        "alice",
        None,
        turn.id,
        "completed",
        turn.usage,
    )
    assert (repeat.text, len(repeat.input)) == ((turn.text, 1) if since == "kept" else ("", 0))


async def test_a_slow_hook_does_not_take_the_caller_past_its_deadline(instances):
    host, may_end, ended = await instances.start(), asyncio.Event(), []

    @host.after_turn
    async def slow(caller, turn):
        await may_end.wait()
        ended.append(current_turn().id)

    await host.probe("a")
    turn = await host.run("a", "hello", caller=ALICE, seconds=1)
    may_end.set()
    await reaches(ended, 1)
    await drained(host)
    assert ended == [turn.id]


async def test_a_turn_takes_two_store_calls_with_no_hook_and_two_more_with_after_turn(instances):
    host = await instances.start()
    await host.run("a", "first", caller=ALICE, thread="t")
    for hook, writes in ((None, 2), ("before_turn", 2), ("after_turn", 4)):
        if hook:
            noting(host, hook)
        host.table.reset()
        await host.run("a", "next", caller=ALICE, thread="t")
        assert host.table.calls == {"write": writes}


async def test_a_follow_up_runs_only_for_the_turns_that_name_it_and_keeps_what_it_saves(instances, take):
    host, tries = await instances.start(), []

    async def send(follow_up):
        tries.append(follow_up.data)
        if follow_up.data == "part 1":
            await follow_up.save("part 2")
            raise RateLimited("Slow down.", retry_after=0.1)

    host.add_follow_up("send", send, every_turn=False)
    await take(host, "a", "plain", caller=ALICE)
    await take(host, "a", "named", caller=ALICE, follow_ups={"send": "part 1"})
    await drained(host)
    assert tries == ["part 1", "part 2"]


async def test_a_follow_ups_data_is_refused_past_its_limit(instances):
    host, seen = await instances.start(), []

    async def send(follow_up):
        with pytest.raises(TooLarge, match="100,000"):
            await follow_up.save("é" * 50_001)
        await follow_up.save("é" * 50_000)
        seen.append(follow_up.data)

    host.add_follow_up("send", send, every_turn=False)
    turn = await host.run("a", "hello", caller=ALICE)
    with pytest.raises(Invalid, match="16,000"):
        await host.run("a", "hello", caller=ALICE, follow_ups={"send": "x" * 16_001})
    with pytest.raises(Invalid, match="16,000"):
        await host.follow_up_on(ALICE, turn.id, "send", "x" * 16_001)
    await host.follow_up_on(ALICE, turn.id, "send", "x" * 16_000)
    await drained(host)
    assert seen == ["x" * 16_000]


async def test_a_follow_up_that_hangs_holds_up_neither_the_turn_nor_another(instances):
    host, done = await instances.start(), []

    async def quick(follow_up):
        done.append(follow_up.turn.id)

    host.add_follow_up("hangs", lambda _: release.wait())
    host.add_follow_up("quick", quick)
    release = asyncio.Event()
    async with working(host):
        turn = await host.run("a", "hello", caller=ALICE)
        await reaches(done, 1)
        release.set()
    assert done == [turn.id]


async def test_each_after_turn_hook_that_fails_is_logged(instances, caplog):
    host = await instances.start()
    host.after_turn(lambda *_: 1 / 0)
    host.after_turn(lambda *_: {}["key"])
    await host.run("a", "hello", caller=ALICE)
    assert "ZeroDivisionError" in caplog.text
    assert "KeyError" in caplog.text


@pytest.mark.parametrize("stores", ["a record", "a turn", "a background turn", "a thread"])
@pytest.mark.parametrize("place", ["before_turn", "tool", "after_turn", "follow-up"])
async def test_what_a_turn_sets_off_stores_nothing_after_an_erase_and_is_not_tried_again(instances, place, stores):
    begun, erased, refusals = asyncio.Event(), asyncio.Event(), []

    async def store() -> None:
        """Store something."""
        if begun.is_set():  # These hooks also run for the turn that they start.
            return
        begun.set()
        await erased.wait()
        try:
            if stores == "a record":
                await host.records(ALICE, "notes").write({"key": "private"})
            elif stores == "a thread":
                await host.space(ALICE).create_thread({"topic": "private"})
            else:
                await host.run("a", "private", caller=ALICE, background=stores != "a turn")
        except Conflict as error:
            refusals.append(error.code)
            raise

    host = await instances.start(instances.agent(tools=[store]))
    if place == "follow-up":
        host.add_follow_up("store", lambda _: store(), inline=True)
    elif place != "tool":
        getattr(host, place)(lambda *_: store())
    turn = asyncio.create_task(host.run("a", "/call store" if place == "tool" else "hi", caller=ALICE, store=False))
    await begun.wait()
    assert [count async for count in host.space(ALICE).erase()] in ([], [0])
    erased.set()
    await asyncio.gather(turn, return_exceptions=True)
    assert (refusals, await outbox_rows(host)) == (["deleted_meanwhile"], [])
    assert b"private" not in await stored_bytes(host)


async def test_a_tool_may_delete_a_thread_and_use_its_name_again(instances):
    async def start_afresh() -> str:
        """Ask on an empty thread."""
        await host.space(ALICE).delete_thread("scratch")
        return (await host.run("a", "new", caller=ALICE, thread="scratch")).text

    host = await instances.start(instances.agent(tools=[start_afresh]))
    await host.run("a", "old", caller=ALICE, thread="scratch")
    assert (await host.run("a", "/call start_afresh", caller=ALICE)).text == "results: heard: new"
