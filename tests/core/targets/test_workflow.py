import asyncio
import random
import re
from dataclasses import dataclass
from typing import Any, Literal, Never

import pytest
from agent_framework import (
    Agent,
    Content,
    Executor,
    Message,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    handler,
    response_handler,
)
from agent_framework.orchestrations import HandoffBuilder, MagenticBuilder, SequentialBuilder
from pydantic import BaseModel

from agentfn import Caller, ClientTool, Conflict, Invalid, SetupError, Step, Text, TurnFailed, current_turn
from tests.support import workflows
from tests.support.hosts import ALICE, BOB, stored_bytes
from tests.support.workflows import Ask, Finish, Order, chain

TEA = {"item": "tea", "count": 2}
KINDS = ["sequential", "concurrent", "handoff", "group-chat", "magentic"]


class Total(BaseModel):
    cents: int


@dataclass
class Private:
    text: str


class Price(Executor):
    @handler
    async def price(self, order: Order, ctx: WorkflowContext[Never, Total]) -> None:
        await ctx.yield_output(Total(cents=order.count * 100))


class Loop(Executor):
    """Keeps all that it is told, under integer keys, and asks for more."""

    def __init__(self):
        super().__init__("loop")
        self.told = {}

    @handler
    async def start(self, text: str, ctx: WorkflowContext[Never, str]) -> None:
        self.told[len(self.told)] = text
        await ctx.yield_output(f"{max(self.told) + 1} for {current_turn().caller.id}")
        await ctx.request_info(Private("more?") if text == "private" else "more?", str)

    @response_handler
    async def again(self, question: str | Private, text: str, ctx: WorkflowContext[Never, str]) -> None:
        await self.start(text, ctx)

    async def on_checkpoint_save(self):
        return {"told": self.told}

    async def on_checkpoint_restore(self, state):
        self.told = state["told"]


def looping():
    return WorkflowBuilder(start_executor=Loop()).build()


async def test_a_graph_pauses_and_resumes_on_another_instance_without_repeating_a_step(on_each_store, take):
    ran = []

    def start():
        return on_each_store.workflow(lambda: workflows.graph(ran.append), types=[Order])

    paused = await take(await start(), "w", "go", caller=ALICE, thread="t")
    (pause,) = paused.pauses
    assert (pause.kind, pause.name, pause.author, pause.data) == ("input", "request_input", "ask", "go>one")
    assert pause.response_schema["required"] == ["item", "count"]
    turn = await take(await start(), "w", caller=ALICE, thread="t", answers={pause.id: TEA})
    assert (turn.text, ran) == ("go>one>2 tea>two", ["one", "two"])
    assert [(part.author, part.text) for part in turn.output if isinstance(part, Text) and part.progress] == [
        ("two", "two speaking")
    ]
    assert [part.name for part in turn.output if isinstance(part, Step) and part.done] == ["ask", "two", "finish"]
    assert (await take(await start(), "w", "anew", caller=ALICE, thread="t")).pauses[0].data == "anew>one"


@pytest.mark.parametrize("kind", KINDS)
async def test_an_approval_inside_each_orchestration_resumes_with_nothing_run_again_or_doubled(
    on_each_api, model, kind
):
    ran = []
    factory = workflows.orchestrations(on_each_api.client, ran.append)[kind]
    paused = await (await on_each_api.workflow(factory)).run("w", "the task", caller=ALICE, thread="t")
    (pause,) = paused.pauses
    assert (pause.kind, pause.name, ran) == ("approval", "pay", [])
    turn = await (await on_each_api.workflow(factory)).run("w", caller=ALICE, thread="t", answers={pause.id: True})
    assert ran == ["pay"]
    assert ("last said" if kind == "sequential" else "results: paid") in turn.text
    assert turn.usage.output_tokens > 0
    speakers = [request.texts("system")[0] for request in model.requests]
    assert speakers.count("/call pay") == 2
    assert speakers.count("/say first said") <= 1 >= speakers.count("/say last said")
    for request in model.requests:
        assert len(set(request.messages)) == len(request.messages)
        assert kind == "magentic" or "the task" in request.texts("user")


async def test_the_agent_after_an_approval_sees_the_whole_conversation(instances, model):
    host = await instances.workflow(workflows.orchestrations(instances.client, print)["sequential"])
    paused = await host.run("w", "the task", caller=ALICE)
    await host.run("w", caller=ALICE, answers={paused.pauses[0].id: True})
    said = [text for role, text in model.requests[-1].messages if role in ("user", "assistant", "tool")]
    assert said == ["the task", "first said", "paid", "results: paid"]


@pytest.mark.parametrize("kind", KINDS)
async def test_text_declines_a_pending_approval_and_starts_afresh(instances, kind):
    ran = []
    host = await instances.workflow(workflows.orchestrations(instances.client, ran.append)[kind])
    paused = await host.run("w", "the task", caller=ALICE, thread="t")
    again = await host.run("w", "another", caller=ALICE, thread="t")
    assert again.pauses[0].id != paused.pauses[0].id
    with pytest.raises(Conflict):
        await host.run("w", caller=ALICE, parent=paused.id, answers={paused.pauses[0].id: True})
    assert ran == []


async def test_an_approved_tool_in_a_failed_resume_is_not_run_again(instances, model):
    ran, broken = [], [True]

    def factory():
        payer = workflows.orchestrations(instances.client, ran.append)["sequential"]().executors["payer"].agent
        last = instances.agent(name="last", instructions="/fail 400" if broken[0] else "/say done")
        return SequentialBuilder(participants=[payer, last]).build()

    host = await instances.workflow(factory)
    paused = await host.run("w", "the task", caller=ALICE, thread="t")
    with pytest.raises(TurnFailed):
        await host.run("w", caller=ALICE, thread="t", answers={paused.pauses[0].id: True})
    broken[0] = False
    assert (await host.run("w", caller=ALICE, thread="t", answers={paused.pauses[0].id: True})).text == "done"
    await host.run("w", "did it work?", caller=ALICE, parent=paused.id)
    assert "gave: paid" in "".join(model.requests[-1].texts("assistant"))
    assert ran == ["pay"]


async def test_a_handoff_is_a_conversation_in_plain_text(instances, take):
    more = {"require_per_service_call_history_persistence": True}

    def factory():
        agent = instances.agent(name="only", instructions="/call handoff_to_other", **more)
        other = instances.agent(name="other", **more)
        return HandoffBuilder(participants=[agent, other]).with_start_agent(agent).build()

    for text in "123":
        turn = await take(host := await instances.workflow(factory), "w", text, caller=ALICE, thread="t")
    assert (turn.status, turn.pauses, turn.text[-7:]) == ("completed", [], "| 2 | 3")
    assert next(part.name for part in turn.output if isinstance(part, Step)) == "other"
    for text in ("left", "right"):
        assert (await take(host, "w", text, caller=ALICE, parent=turn.id)).text.endswith(f"| 3 | {text}")
    await host.space(ALICE).add_messages(turn.thread_id, "added")
    assert (await take(host, "w", "4", caller=ALICE, thread="t")).text.endswith("| left | added | 4")
    assert (await take(host, "w", "hi", caller=ALICE, store=False)).text == "heard: hi"


async def test_instructions_and_context_hold_for_one_turn_of_a_handoff(instances, take, model):
    def look() -> str:
        return "found"

    def factory():
        more = {"require_per_service_call_history_persistence": True}
        agents = [instances.agent(name=name, tools=[look], **more) for name in ("one", "two")]
        return HandoffBuilder(participants=agents).with_start_agent(agents[0]).build()

    host, said = await instances.workflow(factory), []
    for number, text in enumerate(("/call look", "/call handoff_to_two", "/call look {}", "/say last")):
        model.requests.clear()
        rule, page = (f"Rule {number}.", f"Page {number}.") if number < 3 else (None, None)
        options = {"instructions": f"{rule}\n/say OK"} if rule else {}
        await take(host, "w", text, caller=ALICE, thread="t", context=page, options=options)
        for request in model.requests:
            assert request.texts("user")[: len(said) + 2] == [*said, *filter(None, [page]), text]
            assert re.findall(r"Rule \d\.", str(request.messages)) == [*filter(None, [rule])]
        said.append(text)
    assert model.requests[-1].tools == ["look", "handoff_to_one"]


async def test_a_magentic_plan_is_revised_by_text_and_approved_by_json(instances):
    def factory():
        payer = instances.agent(name="payer", instructions="/say results: none")
        return MagenticBuilder(participants=[payer], manager=workflows.Manager(), enable_plan_review=True).build()

    host = await instances.workflow(factory)
    await host.run("w", "the task", caller=ALICE, thread="t")
    revised = await host.run("w", "shorter", caller=ALICE, thread="t")
    turn = await host.run("w", caller=ALICE, thread="t", answers={revised.pauses[0].id: {"review": []}})
    assert turn.text == "final: results: none"


async def test_a_finished_workflow_runs_afresh_on_the_transcript(instances):
    host = await instances.workflow(lambda: SequentialBuilder(participants=[instances.agent(name="only")]).build())
    for text in "12":
        await host.run("w", text, caller=ALICE, thread="t")
    assert instances.model.requests[-1].messages == [("user", "1"), ("assistant", "heard: 1"), ("user", "2")]


async def test_a_workflows_agent_can_call_a_client_tool(instances):
    host = await instances.workflow(lambda: SequentialBuilder(participants=[instances.agent(name="only")]).build())
    options = {"tools": [ClientTool("locate")]}
    (pause,) = (await host.run("w", "/call locate", caller=ALICE, thread="t", options=options)).pauses
    turn = await host.run("w", caller=ALICE, thread="t", answers={pause.id: "Oslo"}, options=options)
    assert (pause.kind, turn.text) == ("tool", "results: Oslo")


async def test_nothing_of_one_caller_reaches_the_next_or_its_token_a_checkpoint(instances):
    host = await instances.workflow(looping)
    await host.run("w", "x", caller=Caller("alice", token="bearer-secret"), thread="t")
    assert (await host.run("w", "x", caller=BOB, thread="t")).text == "1 for bob"
    assert b"bearer-secret" not in await stored_bytes(host)


async def test_a_workflow_that_pauses_200_times_goes_on_and_writes_only_what_changed(instances):
    hosts, written, chance = [await instances.workflow(looping) for _ in range(2)], [], random.Random(1)
    for n in range(1, 201):
        host = hosts[n // 7 % 2]
        host.table.reset()
        assert (await host.run("w", chance.randbytes(200).hex(), caller=ALICE, thread="t")).text == f"{n} for alice"
        written.append(host.table.bytes_written)
    assert (await (await instances.workflow(looping)).run("w", "x", caller=ALICE, thread="t")).text == "201 for alice"
    assert sorted(written[150:])[25] < 1.5 * sorted(written[10:60])[25]


async def test_a_typed_start_is_validated_and_typed_output_is_json(instances):
    host = await instances.workflow(lambda: WorkflowBuilder(start_executor=Price("price")).build())
    for order in (Order("tea", 2), TEA, '{"item": "tea", "count": 2}'):
        turn = await host.run("w", order, caller=ALICE)
        assert (turn.value, turn.text) == (Total(cents=200), '{"cents":200}')
    assert (await host.space(ALICE).turn(turn.id)).value == {"cents": 200}
    assert host.target("w").input_schema["title"] == "Order"
    with pytest.raises(Invalid, match=r"\$\.count"):
        await host.run("w", {"item": "tea", "count": "two"}, caller=ALICE, thread="t")


async def test_an_invalid_answer_keeps_the_pause_and_a_repeat_gets_the_first_turn(instances):
    ran = []
    hosts = [await instances.workflow(lambda: workflows.graph(ran.append), types=[Order]) for _ in range(2)]
    paused = await hosts[0].run("w", "go", caller=ALICE)
    pause = paused.pauses[0].id
    for wrong in ("tea", {"item": "tea"}, {"item": "tea", "count": "2"}, None):
        with pytest.raises(Invalid, match="response_schema"):
            await hosts[0].run("w", caller=ALICE, parent=paused.id, answers={pause: wrong})
    turns = await asyncio.gather(
        *(host.run("w", caller=ALICE, parent=paused.id, answers={pause: TEA}) for host in hosts * 3)
    )
    assert (len({turn.id for turn in turns}), ran) == (1, ["one", "two"])
    with pytest.raises(Conflict):
        await hosts[0].run("w", caller=ALICE, parent=paused.id, answers={pause: {**TEA, "count": 3}})


async def test_a_resume_that_fails_halfway_leaves_the_pause_standing(instances):
    failures = ["once"]

    def log(step):
        if step == "two" and failures:
            raise RuntimeError(failures.pop())

    host = await instances.workflow(lambda: workflows.graph(log), types=[Order])
    answers = {(await host.run("w", "go", caller=ALICE, thread="t")).pauses[0].id: TEA}
    with pytest.raises(TurnFailed):
        await host.run("w", caller=ALICE, thread="t", answers=answers)
    assert (await host.run("w", caller=ALICE, thread="t", answers=answers)).text == "go>one>2 tea>two"


async def test_requests_that_wait_together_are_answered_one_at_a_time(instances):
    def factory():
        start, asks, finish = workflows.Step("start", print), [Ask("left"), Ask("right")], Finish("finish")
        builder = WorkflowBuilder(start_executor=start, output_from=[finish]).add_fan_out_edges(start, asks)
        return builder.add_edge(asks[0], finish).add_edge(asks[1], finish).build()

    host = await instances.workflow(factory, types=[Order])
    both = await host.run("w", "go", caller=ALICE, thread="t")
    left, right = both.pauses
    half = await host.run("w", caller=ALICE, thread="t", answers={left.id: TEA})
    assert (half.text, half.pauses) == ("go>start>2 tea", [right])
    assert (await host.run("w", caller=ALICE, thread="t", answers={right.id: TEA})).status == "completed"
    for again in ({right.id: TEA}, {left.id: TEA, right.id: TEA}):
        with pytest.raises(Conflict):
            await host.run("w", caller=ALICE, parent=both.id, answers=again)


async def test_after_the_graph_changed_an_answer_is_refused_and_a_message_starts_afresh(instances, caplog):
    old = await instances.workflow(lambda: workflows.graph(print), types=[Order])
    pause = (await old.run("w", "go", caller=ALICE, thread="t")).pauses[0]
    new = await instances.workflow(lambda: workflows.three_steps(print), types=[Order])
    with pytest.raises(Conflict, match="has changed"):
        await new.run("w", caller=ALICE, thread="t", answers={pause.id: TEA})
    assert "cannot be loaded: its executors or edges have changed" in caplog.text
    assert (await new.run("w", "again", caller=ALICE, thread="t")).text == "again>one>two>three"


async def test_a_checkpoint_holds_and_loads_only_allowed_types(instances, caplog):
    strict, lenient = await instances.workflow(looping), await instances.workflow(looping, types=[Private])
    with pytest.raises(TurnFailed, match="Private` to `types`"):
        await strict.run("w", "private", caller=ALICE, thread="t")
    pause = (await lenient.run("w", "private", caller=ALICE, thread="t")).pauses[0]
    with pytest.raises(Conflict):
        await strict.run("w", caller=ALICE, thread="t", answers={pause.id: "x"})
    assert "Private`, which is not in `types`" in caplog.text


async def test_a_start_that_takes_text_refuses_an_attachment(instances):
    host = await instances.workflow(looping)
    with pytest.raises(Invalid, match="attachment"):
        await host.run("w", Message("user", ["x", Content.from_data(b"x", "image/png")]), caller=ALICE)


async def test_a_factory_that_could_leak_or_never_resume_is_refused_at_once(instances):
    host, built, step = await instances.start(), looping(), Loop()
    as_agent = SequentialBuilder(participants=[instances.agent(name="inner")]).build().as_agent(name="outer")
    for factory, reason in (
        (built, "needs a function"),
        (lambda: built, "same workflow"),
        (lambda: WorkflowBuilder(start_executor=WorkflowExecutor(built, "inner")).build(), "same workflow"),
        (lambda: SequentialBuilder(participants=[as_agent]).build(), "same workflow"),
        (lambda: WorkflowBuilder(start_executor=step).build(), "same executor `loop`"),
        (lambda: SequentialBuilder(participants=[Agent(instances.client())]).build(), "Give every agent a name"),
    ):
        with pytest.raises(SetupError, match=reason):
            host.add_workflow("w", factory)
    with pytest.raises(SetupError, match="add_workflow"):
        host.add_agent("w", built)


async def test_a_factory_may_be_async_and_see_its_turn(instances):
    async def factory():
        return chain(workflows.Step(current_turn().caller.id, print), Finish("finish"))

    assert (await (await instances.workflow(factory)).run("w", "x", caller=ALICE)).text == "x>alice"


@pytest.mark.parametrize(
    ("kind", "answer"),
    [(int | None, 3), (Literal["a", "b"], "b"), (Any, [1]), (dict[str, Any], {"k": 1}), (list[int | str], [1, "x"])],
)
async def test_a_request_may_ask_for_a_union_a_literal_or_anything(instances, kind, answer):
    class Asker(Executor):
        @handler
        async def ask(self, text: str, ctx: WorkflowContext) -> None:
            await ctx.request_info(text, kind)

        @response_handler
        async def heard(self, text: str, answer: kind, ctx: WorkflowContext[Never, str]) -> None:
            await ctx.yield_output(repr(answer))

    host = await instances.workflow(lambda: chain(Asker("ask")))
    (pause,) = (await host.run("w", "go", caller=ALICE)).pauses
    assert (await host.run("w", caller=ALICE, answers={pause.id: answer})).text == repr(answer)


async def test_of_an_output_that_is_the_whole_conversation_only_the_new_end_is_the_answer(instances):
    class Same(Executor):
        @handler
        async def say(self, messages: list[Message], ctx: WorkflowContext[Never, list[Message]]) -> None:
            await ctx.yield_output([*messages, Message("assistant", ["done"])])

    host = await instances.workflow(lambda: chain(Same("same")))
    assert [(await host.run("w", "go", caller=ALICE, thread="t")).text for _ in range(3)] == ["done"] * 3
