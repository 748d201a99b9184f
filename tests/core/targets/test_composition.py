"""Agents and workflows that hold other agents and workflows."""

import functools
from types import SimpleNamespace

import pytest
from agent_framework import (
    AgentExecutor,
    ContextProvider,
    ToolApprovalMiddleware,
    WorkflowBuilder,
    WorkflowExecutor,
    tool,
)
from agent_framework.orchestrations import SequentialBuilder

from agentfn import SetupError, Unavailable
from tests.support import workflows
from tests.support.docs import run_example
from tests.support.hosts import ALICE, BOB


def team(instances, **arguments):
    return SequentialBuilder(participants=[instances.agent(name="inner", **arguments)]).build()


def ask(task):
    return f'/call team {{"task": "{task}"}}'


def paying(ran):
    @tool(approval_mode="always_require")
    def pay() -> str:
        """Pay."""
        ran.append("pay")
        return "paid"

    return {"instructions": "/call pay", "tools": [pay]}


def as_tool(instances, workflow):
    return instances.agent(tools=[workflow.as_agent(name="team").as_tool()])


def as_tool_of_a_sub_agent(instances, workflow):
    middle = instances.agent(name="team", instructions=ask("onward"), tools=[workflow.as_agent(name="team").as_tool()])
    return instances.agent(tools=[middle.as_tool()])


def in_a_closure(instances, workflow):
    async def team(task: str) -> str:
        """Ask the team."""
        return str((await workflow.run(task)).get_outputs())

    return instances.agent(tools=[team])


def in_a_dict_of_an_object(instances, workflow):
    class Desk:
        def __init__(self):
            self.parts = SimpleNamespace(teams={"only": workflow})

        def choose(self):
            return self.parts.teams["only"]

        async def team(self, task: str) -> str:
            """Ask the team."""
            return str((await self.choose().run(task)).get_outputs())

    return instances.agent(tools=[Desk().team])


def in_a_wrapper(instances, workflow):
    class Wrapper:
        def __init__(self):
            self._inner = workflow.as_agent(name="team")

        def run(self, messages, **keywords):
            return self._inner.run(messages, **keywords)

    return Wrapper()


HOLDERS = [as_tool, as_tool_of_a_sub_agent, in_a_closure, in_a_dict_of_an_object, in_a_wrapper]


@pytest.mark.parametrize("holder", HOLDERS)
async def test_a_factory_whose_agent_holds_a_workflow_is_called_for_each_turn(instances, model, take, holder):
    host = await instances.start(lambda: holder(instances, team(instances)))
    await take(host, "a", ask("hers"), caller=ALICE)
    hers = len(model.requests)
    await take(host, "a", ask("his"), caller=BOB)
    assert len(model.requests) == 2 * hers
    assert "hers" not in str([request.messages for request in model.requests[hers:]])


@pytest.mark.parametrize("holder", HOLDERS)
async def test_a_workflow_that_turns_would_share_is_refused_with_the_fix(instances, model, holder):
    host, shared = await instances.start(), team(instances)
    with pytest.raises(SetupError, match=r"same workflow in every turn.*inside that factory"):
        host.add_agent("built", holder(instances, shared))
    host.add_agent("factory", lambda: holder(instances, shared))
    host.add_agent("per-turn", lambda: holder(instances, shared), per_turn=True)
    host.add_agent("cached", functools.cache(lambda: holder(instances, team(instances))), per_turn=True)
    for name in ("factory", "per-turn", "cached"):
        with pytest.raises(SetupError, match="same workflow"):
            await host.probe(name)
        with pytest.raises(Unavailable, match="not set up"):
            await host.run(name, ask("hers"), caller=ALICE)
    assert model.requests == []


async def test_a_workflow_whose_agent_has_a_shared_workflow_as_its_tool_is_refused(instances):
    host, shared = await instances.start(), team(instances).as_agent(name="team").as_tool()
    with pytest.raises(SetupError, match="same workflow"):
        host.add_workflow("w", lambda: team(instances, tools=[shared]))


async def test_a_tool_that_builds_its_own_workflow_or_calls_the_host_leaves_its_agent_shared(instances):
    host, built = await instances.workflow(lambda: team(instances)), []

    async def own(task: str) -> str:
        """Ask a new team, and the host's."""
        await team(instances).run(task)
        return (await host.run("w", task, caller=ALICE)).text

    host.add_agent("b", lambda: built.append(1) or instances.agent(tools=[own]))
    for _ in range(2):
        assert (await host.run("b", '/call own {"task": "x"}', caller=ALICE)).text == "results: heard: x"
    assert built == [1]


async def test_an_approval_that_the_framework_cannot_pause_on_is_refused_by_name(instances):
    host, payer = await instances.start(), instances.agent(name="payer", **paying([]))
    with pytest.raises(SetupError, match="`pay` needs approval inside the sub-agent behind the tool `payer`"):
        host.add_agent("b", instances.agent(tools=[payer.as_tool()]))
    with pytest.raises(SetupError, match="`pay` needs approval inside the sub-agent"):
        host.add_workflow("w", lambda: team(instances, tools=[payer.as_tool()]))
    with pytest.raises(SetupError, match=r"`pay` needs approval inside the workflow agent `team`.*WorkflowExecutor"):
        host.add_workflow(
            "w", lambda: SequentialBuilder(participants=[team(instances, **paying([])).as_agent(name="team")]).build()
        )
    host.add_agent("factory", lambda: as_tool(instances, team(instances, **paying([]))))
    with pytest.raises(SetupError, match="`pay` needs approval"):
        await host.probe("factory")


async def test_a_sub_agent_that_approves_by_its_own_rules_is_served(instances):
    ran = []
    rules = ToolApprovalMiddleware(auto_approval_rules=[lambda call: True])
    payer = instances.agent(name="team", middleware=[rules], **paying(ran))
    await (await instances.start(instances.agent(tools=[payer.as_tool()]))).run("a", ask("x"), caller=ALICE)
    assert ran == ["pay"]


@pytest.mark.parametrize("depth", [1, 2])
async def test_an_approval_inside_a_nested_workflow_pauses_and_resumes_on_another_instance(instances, take, depth):
    ran = []

    def factory():
        workflow = team(instances, **paying(ran))
        for level in range(depth):
            step = WorkflowExecutor(workflow, f"nested-{level}", allow_direct_output=True)
            workflow = WorkflowBuilder(start_executor=step, output_from=[step]).build()
        return workflow

    paused = await take(await instances.workflow(factory), "w", "go", caller=ALICE, thread="t")
    assert ([pause.name for pause in paused.pauses], ran) == (["pay"], [])
    answers = {paused.pauses[0].id: True}
    turn = await take(await instances.workflow(factory), "w", caller=ALICE, thread="t", answers=answers)
    assert (turn.text, ran) == ("results: paid", ["pay"])


async def test_a_nested_workflows_request_reaches_the_caller(instances, take):
    def factory():
        step = WorkflowExecutor(workflows.graph(print), "nested", allow_direct_output=True)
        return WorkflowBuilder(start_executor=step, output_from=[step]).build()

    host = await instances.workflow(factory, types=[workflows.Order])
    (pause,) = (await take(host, "w", "go", caller=ALICE, thread="t")).pauses
    turn = await take(host, "w", caller=ALICE, thread="t", answers={pause.id: {"item": "tea", "count": 2}})
    assert turn.text == "go>one>2 tea>two"


def kept_by_a_tool(instances, _):
    return instances.agent(tools=[asking(functools.cache(lambda: team(instances)))])


def from_a_provider(instances, build):
    class Tools(ContextProvider):
        async def before_run(self, *, context, **_):
            context.extend_tools(self.source_id, [tool(asking(build))])

    return instances.agent(context_providers=[Tools("tools")])


def workflow_of_a_provider(instances, shared):
    return from_a_provider(instances, lambda: shared)


def executor_of_a_provider(instances, _):
    shared = AgentExecutor(instances.agent(name="inner"))
    return from_a_provider(instances, lambda: WorkflowBuilder(start_executor=shared).build())


def asking(get_workflow):
    async def team(task: str) -> str:
        """Ask the team."""
        return str((await get_workflow().run(task)).get_outputs())

    return team


@pytest.mark.parametrize("holder", [kept_by_a_tool, workflow_of_a_provider, executor_of_a_provider])
async def test_a_shared_workflow_that_no_inspection_finds_is_refused_in_its_second_turn(
    instances, model, take, holder, caplog
):
    host = await instances.start(holder(instances, team(instances)))
    await take(host, "a", ask("hers"), caller=ALICE)
    hers = len(model.requests)
    assert "Function failed" in (await take(host, "a", ask("his"), caller=BOB)).text
    assert (hers, "hers" in str([request.messages for request in model.requests[hers:]])) == (3, False)
    assert "in every turn, which would carry one caller's messages to the next" in caplog.text


IMPORTS_WORKFLOWS_IN_A_TOOL = """
import asyncio, functools
from agent_framework import Agent
from agentfn import Caller, Host, model_client


@functools.cache
def the_team():
    from agent_framework.orchestrations import SequentialBuilder

    return SequentialBuilder(participants=[Agent(model_client(), name="inner")]).build()


async def team(task: str) -> str:
    return str((await the_team().run(task)).get_outputs())


async def main():
    host = Host()
    host.add_agent("a", Agent(model_client(), tools=[team]))
    for name in ("alice", "bob"):
        call = host.run("a", f'/call team {{"task": "from {name}"}}', caller=Caller(name), store=False)
        await asyncio.gather(call, return_exceptions=True)


asyncio.run(main())
"""


def test_a_workflow_that_a_tool_imports_and_keeps_shows_its_first_callers_messages_to_no_one(model):
    run_example(IMPORTS_WORKFLOWS_IN_A_TOOL, env=model.env)
    heard = [request.texts("user") for request in model.requests]
    assert ["from alice"] in heard
    assert not any("from alice" in texts and "from bob" in texts for texts in heard)
