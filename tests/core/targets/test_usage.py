"""Every model call in a turn is counted, whoever makes it and however the turn ends."""

import asyncio
from contextlib import aclosing
from datetime import date
from typing import Never

import pytest
from agent_framework import Agent, BaseChatClient, WorkflowBuilder, WorkflowContext, executor

from agentfn import AgentfnError, Limits, RateLimited, Text, TurnFailed
from tests.support.hosts import ALICE, eventually


def billed(requests):
    """The input tokens that the model reports for these requests."""
    return sum(len(text) // 4 + 1 for request in requests for _, text in request.messages)


def note() -> str:
    """Make a note."""
    return "noted"


async def test_a_sub_agents_calls_count(on_each_api, take, model):
    helper = on_each_api.agent(name="helper")
    host = await on_each_api.start(on_each_api.agent(tools=[helper.as_tool()]))
    turn = await take(host, "a", '/call helper {"task": "think"}', caller=ALICE)
    assert (len(model.requests), turn.usage.input_tokens) == (3, billed(model.requests))


async def test_the_calls_of_an_agent_that_an_executor_makes_count(instances, take, model):
    def build():
        @executor(id="ask")
        async def ask(text: str, ctx: WorkflowContext[Never, str]) -> None:
            await ctx.yield_output((await instances.agent().run(text)).text)

        return WorkflowBuilder(start_executor=ask).build()

    turn = await take(await instances.workflow(build), "w", "hello there", caller=ALICE)
    assert (turn.usage.input_tokens, turn.usage.output_tokens) == (billed(model.requests), 3)


async def test_a_failed_turn_counts_the_calls_that_were_answered(on_each_api, take, model):
    host = await on_each_api.start(on_each_api.agent(tools=[note]))
    with pytest.raises(TurnFailed):
        await take(host, "a", "/call note\n/fail-after-tool 400", caller=ALICE, thread="t")
    (turn,) = await host.space(ALICE).all_turns("t")
    assert turn.usage.input_tokens == billed(model.requests[:1])


@pytest.mark.parametrize("ending", ["left", "cancelled elsewhere"])
async def test_a_turn_that_is_stopped_counts_the_calls_that_were_answered(instances, model, ending):
    waiting = asyncio.Event()

    async def wait() -> str:
        """Wait for ever."""
        waiting.set()
        await asyncio.Event().wait()

    host = await instances.start(instances.agent(tools=[wait]), settings={"LEASE_SECONDS": 1})
    running = asyncio.create_task(host.run("a", "/call wait", caller=ALICE, thread="t"))
    await waiting.wait()
    space = (await instances.start()).space(ALICE)
    if ending == "left":
        running.cancel()
    else:
        await space.cancel((await space.all_turns("t"))[0].id)
    await asyncio.wait([running])
    (turn,) = await space.all_turns("t")
    assert (turn.status, turn.usage.input_tokens) == ("cancelled", billed(model.requests))


LONG = "x" * 4000
"""About 1,000 tokens."""


async def drop_after_first_text(host, text, **arguments):
    async with aclosing(host.stream("a", text, caller=ALICE, **arguments)) as events:
        async for event in events:
            if isinstance(event, Text):
                return


async def ended_turn(host):
    async def ended():
        return [turn for turn in await host.space(ALICE).all_turns("t") if turn.ended]

    return (await eventually(ended))[0]


async def test_a_stream_that_its_client_drops_counts_an_estimate(on_each_api):
    host = await on_each_api.start(on_each_api.agent(instructions=LONG))
    await drop_after_first_text(host, f'/pieces ["{"y" * 400}", "z"]\n/gate g', thread="t")
    usage = (await ended_turn(host)).usage
    assert 1100 <= usage.input_tokens <= 1130
    assert 100 <= usage.output_tokens <= 101


async def test_dropped_streams_spend_a_budget(instances):
    host = await instances.start(host_arguments={"limits": Limits(tokens_per_day=1000)})
    await drop_after_first_text(host, f"{LONG}\n/gate g", store=False)

    async def counted():
        return [row async for row in host.usage.of_all(date.min, date.max)]

    assert (await eventually(counted))[0].input_tokens > 1000
    with pytest.raises(RateLimited, match="tokens_per_day"):
        await host.run("a", "hi", caller=ALICE)


@pytest.mark.parametrize(("fault", "thousands"), [("/cut", 1), ("/stall", 0), ("/fail 400", 0)])
async def test_a_call_that_fails_counts_an_estimate_only_if_its_answer_had_begun(instances, fault, thousands):
    host = await instances.start(settings={"MODEL_SECONDS": 1} if fault == "/stall" else {})
    with pytest.raises(AgentfnError):
        (await host.stream("a", f"{LONG}\n{fault}", caller=ALICE, thread="t").result()).unless_failed()
    assert (await ended_turn(host)).usage.total_tokens == pytest.approx(1000 * thousands, rel=0.03)


async def test_a_dropped_reply_that_one_client_passes_on_from_another_counts_once(instances):
    inner = instances.agent().client

    class Router(BaseChatClient):
        def _inner_get_response(self, *, messages, options, stream=False, **_):
            return inner.get_response(messages, options=options, stream=stream)

    host = await instances.start(Agent(client=Router()))
    await drop_after_first_text(host, f"{LONG}\n/gate g", thread="t")
    assert (await ended_turn(host)).usage.total_tokens == pytest.approx(1000, rel=0.03)
