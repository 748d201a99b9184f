"""What a new message does to a turn that has not ended."""

import asyncio
from typing import Never

import pytest
from agent_framework import TodoProvider, WorkflowBuilder, WorkflowContext, agent_middleware, executor, tool

from agentfn import (
    AgentfnError,
    Busy,
    Forbidden,
    Host,
    Invalid,
    Limits,
    RateLimited,
    Reminders,
    SetupError,
    Unavailable,
)
from tests.support.hosts import ALICE, eventually, working
from tests.support.workflows import Finish, Step, chain

ON_THREAD = {"caller": ALICE, "thread": "t"}
LONG = "/tokens 3\n/gate g"
"""The model sends one word, and then waits."""


async def in_the_middle(model, turn):
    running = asyncio.create_task(turn)
    await model.gate("g").reached()
    await asyncio.sleep(0.1)  # For the first word to arrive.
    return running


def test_another_word_is_refused():
    with pytest.raises(SetupError, match="when_busy"):
        Host().add_agent("a", list, when_busy="queue")


async def test_refuse_says_so_at_once_and_still_lets_a_retry_join(instances, take, model):
    one, two = [await instances.start(when_busy="refuse") for _ in range(2)]
    running = await in_the_middle(model, take(one, "a", LONG, **ON_THREAD, idempotency_key="k"))
    for background in (False, True):
        with pytest.raises(Busy, match="has not ended"):
            await two.run("a", "second", **ON_THREAD, background=background)
    assert (await two.run("a", "aside", **ON_THREAD, store=False)).status == "completed"
    retry = asyncio.create_task(take(two, "a", LONG, **ON_THREAD, idempotency_key="k"))
    await asyncio.sleep(0.1)
    model.gate("g").release()
    assert (await running).id == (await retry).id
    await two.run("a", "third", **ON_THREAD)
    assert len(await two.space(ALICE).all_turns("t")) == 2


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_interrupt_keeps_the_question_and_the_answer_so_far(on_each_api, take, model, elsewhere):
    one, two = [await on_each_api.start(when_busy="interrupt") for _ in range(2)]
    running = await in_the_middle(model, take(one, "a", LONG, **ON_THREAD))
    second = await (two if elsewhere else one).run("a", "shorter, please", **ON_THREAD)
    first = await running
    assert (first.status, first.interrupted, first.text) == ("cancelled", True, "t0")
    assert model.requests[-1].messages == [("user", LONG), ("assistant", "t0"), ("user", "shorter, please")]
    assert [turn.id for turn in await two.space(ALICE).history("t")] == [first.id, second.id]


async def test_interrupt_keeps_finished_tool_calls_and_drops_the_unfinished(on_each_store, take, model):
    slow_started = asyncio.Event()

    async def quick() -> str:
        return "found it"

    async def slow() -> str:
        slow_started.set()
        await asyncio.Event().wait()

    host = await on_each_store.start(on_each_store.agent(tools=[quick, slow]), when_busy="interrupt")
    running = asyncio.create_task(take(host, "a", "/call quick\n/call slow", **ON_THREAD))
    await slow_started.wait()
    await host.run("a", "stop", **ON_THREAD)
    assert (await running).interrupted
    assert (len(model.requests[-1].texts("call")), model.requests[-1].texts("tool")) == (1, ["found it"])


async def test_an_approved_tool_that_has_started_finishes_first(instances, take, model):
    started, may_end = asyncio.Event(), asyncio.Event()

    @tool(approval_mode="always_require")
    async def refund() -> str:
        started.set()
        await may_end.wait()
        return "refunded"

    host = await instances.start(instances.agent(tools=[refund]), when_busy="interrupt")
    paused = await host.run("a", "/call refund\n/tokens 2 1", **ON_THREAD)
    running = asyncio.create_task(take(host, "a", **ON_THREAD, answers={paused.pauses[0].id: True}))
    await started.wait()
    second = asyncio.create_task(host.run("a", "and now?", **ON_THREAD))
    assert not (await asyncio.wait([running, second], timeout=0.3))[0]
    may_end.set()
    await second
    assert (await running).interrupted
    assert (len(model.requests[-1].texts("call")), model.requests[-1].texts("tool")) == (1, ["refunded"])


async def test_of_several_queued_messages_all_are_kept_and_the_last_is_answered(instances):
    host = await instances.start(when_busy="interrupt")
    turns = [await host.run("a", text, **ON_THREAD, background=True) for text in ("one", "two", "three")]
    async with working(host):
        assert (await host.space(ALICE).follow(turns[-1].id).result()).text == "heard: one | two | three"
    assert [turn.interrupted for turn in await host.space(ALICE).history("t")] == [True, True, False]


async def test_a_message_that_goes_on_from_the_running_turn_interrupts_it(instances, model):
    host = await instances.start(when_busy="interrupt")
    running = await in_the_middle(model, host.run("a", LONG, **ON_THREAD))
    (parent,) = (await host.space(ALICE).thread("t")).open_turn_ids
    assert (await host.run("a", "shorter", caller=ALICE, parent=parent)).parent_id == (await running).id


async def test_what_is_refused_repeated_or_not_stored_interrupts_nothing(instances, model):
    host = await instances.start(when_busy="interrupt")
    running = await in_the_middle(model, host.run("a", LONG, **ON_THREAD, idempotency_key="k"))
    retry = asyncio.create_task(host.run("a", LONG, **ON_THREAD, idempotency_key="k"))
    await host.run("a", "aside", **ON_THREAD, store=False)
    with pytest.raises(Invalid):
        await host.run("a", "wrong", **ON_THREAD, options={"model": "other"})

    @host.before_turn
    def refuse(caller, target):
        raise Forbidden("No.")

    with pytest.raises(Forbidden):
        await host.run("a", "refused", **ON_THREAD)
    model.gate("g").release()
    assert (await running).text == (await retry).text == "t0 t1 t2"


@pytest.mark.parametrize("when_busy", ["refuse", "interrupt"])
async def test_the_pieces_of_one_group_are_one_message(instances, when_busy):
    host = await instances.start(when_busy=when_busy)
    first, _ = [await host.run("a", text, **ON_THREAD, background=True, group="g") for text in ("one", "two")]
    async with working(host):
        assert (await host.space(ALICE).follow(first.id).result()).text == "heard: one | two"


async def test_an_interrupted_turn_keeps_its_question_as_a_guardrail_left_it(instances, model):
    @agent_middleware
    async def redact(context, call_next):
        await asyncio.sleep(0.3)
        for content in context.messages[-1].contents:
            content.text = content.text.replace("4111", "[card]")
        await call_next()

    async def is_open():
        return [each async for each in host.space(ALICE).threads() if each.open_turn_ids]

    host = await instances.start(instances.agent(middleware=[redact]), when_busy="interrupt")
    running = asyncio.create_task(host.run("a", f"4111\n{LONG}", **ON_THREAD))
    await eventually(is_open)
    await host.run("a", "second", **ON_THREAD)
    assert ((await running).interrupted, instances.heard) == (True, [f"[card]\n{LONG}", "second"])


async def test_an_interrupted_workflow_starts_afresh(instances, take):
    steps, started = [], asyncio.Event()

    async def log(name):
        steps.append(name)
        if len(steps) == 1:
            started.set()
            await asyncio.Event().wait()

    host = await instances.workflow(lambda: chain(Step("one", log), Finish("finish")), when_busy="interrupt")
    running = asyncio.create_task(take(host, "w", "first", **ON_THREAD))
    await started.wait()
    assert (await host.run("w", "second", **ON_THREAD)).text == "second>one"
    assert [message.text for message in (await running).input] == ["first"]


async def test_a_failed_turn_that_is_sent_again_and_refused_interrupts_nothing(instances, model):
    host, allowed = await instances.start(when_busy="interrupt"), [True, True, False]

    @host.before_turn
    def gate(caller, target):
        if not allowed.pop(0):
            raise Forbidden("Not now.")

    with pytest.raises(AgentfnError):
        await host.run("a", "/fail 400", **ON_THREAD, idempotency_key="k")
    running = await in_the_middle(model, host.run("a", LONG, **ON_THREAD))
    with pytest.raises(Forbidden):
        await host.run("a", "/fail 400", **ON_THREAD, idempotency_key="k")
    await asyncio.sleep(0.1)
    model.gate("g").release()
    assert (await running).status == "completed"


class Checker(TodoProvider):
    async def after_run(self, **_): ...


@pytest.mark.parametrize(("provider", "kept"), [(Reminders, ["t0"]), (TodoProvider, ["t0"]), (Checker, [])])
async def test_an_unstreamed_answer_so_far_is_kept_unless_a_provider_may_check_it(instances, model, provider, kept):
    agent = instances.agent(context_providers=[provider()])
    host = await instances.start(agent, when_busy="interrupt", schedules=True)
    running = await in_the_middle(model, host.run("a", LONG, **ON_THREAD))
    await host.run("a", "shorter, please", **ON_THREAD)
    assert ((await running).interrupted, model.requests[-1].texts("assistant")) == (True, kept)


async def test_an_owner_at_its_concurrent_limit_can_interrupt_and_start_nothing_else(instances, take, model):
    limits = {"limits": Limits(concurrent=1)}
    one, two = [await instances.start(when_busy="interrupt", host_arguments=limits) for _ in range(2)]
    earlier = await one.run("a", "hello", **ON_THREAD)
    running = await in_the_middle(model, take(one, "a", LONG, **ON_THREAD))
    for place in ({}, {"thread": "other"}, {"parent": earlier.id}, {"thread": "t", "store": False}):
        with pytest.raises(RateLimited, match="concurrent"):
            await two.run("a", "beside it", caller=ALICE, **place)
    assert (await two.run("a", "shorter, please", **ON_THREAD)).status == "completed"
    assert (await running).interrupted


async def test_a_message_that_a_workflow_cannot_start_from_interrupts_nothing(instances, take):
    started, may_end = asyncio.Event(), asyncio.Event()

    @executor
    async def double(number: int, context: WorkflowContext[Never, str]) -> None:
        started.set()
        await may_end.wait()
        await context.yield_output(str(2 * number))

    host = await instances.workflow(lambda: WorkflowBuilder(start_executor=double).build(), when_busy="interrupt")
    running = asyncio.create_task(host.run("w", "21", **ON_THREAD))
    await started.wait()
    with pytest.raises(Invalid, match="starts from JSON"):
        await take(host, "w", "not a number", **ON_THREAD)
    may_end.set()
    assert (await running).text == "42"


async def test_a_message_that_only_its_own_agent_can_refuse_interrupts_nothing(instances, take, model):
    def look() -> str:
        return "looked"

    host = await instances.start(lambda: instances.agent(tools=[look]), per_turn=True, when_busy="interrupt")
    running = await in_the_middle(model, host.run("a", LONG, **ON_THREAD))
    with pytest.raises(Invalid, match="look"):
        await take(host, "a", "second", **ON_THREAD, options={"tools": [{"name": "look"}]})
    model.gate("g").release()
    assert (await running).text == "t0 t1 t2"


async def test_a_message_that_the_queue_does_not_take_interrupts_nothing(instances, model, monkeypatch):
    async def refuse(*_):
        raise Unavailable("The queue is away.")

    host = await instances.start(when_busy="interrupt")
    running = await in_the_middle(model, host.run("a", LONG, **ON_THREAD))
    monkeypatch.setattr(host._engine, "enqueue", refuse)
    with pytest.raises(Unavailable):
        await host.run("a", "second", **ON_THREAD, background=True)
    model.gate("g").release()
    assert (await running).text == "t0 t1 t2"


async def test_a_message_that_gives_up_waiting_for_an_approved_tool_interrupts_nothing(instances):
    started, may_end = asyncio.Event(), asyncio.Event()

    @tool(approval_mode="always_require")
    async def refund() -> str:
        started.set()
        await may_end.wait()
        return "refunded"

    agent = instances.agent(tools=[refund])
    host = await instances.start(agent, when_busy="interrupt", settings={"BUSY_SECONDS": 0.1})
    paused = await host.run("a", "/call refund\n/tokens 2 0.1", **ON_THREAD)
    running = asyncio.create_task(host.run("a", **ON_THREAD, answers={paused.pauses[0].id: True}))
    await started.wait()
    with pytest.raises(Busy):
        await host.run("a", "and now?", **ON_THREAD)
    may_end.set()
    assert (await running).status == "completed"
