"""Every model call in a turn is counted, whoever makes it and however the turn ends."""

import asyncio
from typing import Never

import pytest
from agent_framework import WorkflowBuilder, WorkflowContext, executor

from agentfn import TurnFailed
from tests.support.hosts import ALICE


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
