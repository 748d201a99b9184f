import asyncio

import pytest
from agent_framework import (
    Agent,
    AgentResponse,
    BaseChatClient,
    ChatResponse,
    Content,
    FunctionInvocationLayer,
    InMemoryHistoryProvider,
    Message,
    RawAgent,
    ToolApprovalMiddleware,
    tool,
)

from agentfn import ClientTool, Conflict, Invalid, NotFound, ToolCall, ToolResult, TurnFailed
from tests.support.hosts import ALICE, BOB, stored_bytes

REFUND = '/call refund {"order": "A1"}'
CLIENT = {"tools": [ClientTool("locate")]}


class Shop:
    def __init__(self, instances):
        self.instances, self.ran, self.may_finish = instances, [], asyncio.Event()
        self.may_finish.set()

    def start(self, build=Agent, **arguments):
        @tool(approval_mode="always_require")
        async def refund(order: str) -> str:
            """Refund an order."""
            self.ran.append(order)
            await self.may_finish.wait()
            if order == "broken":
                raise RuntimeError("no such order")
            return f"refunded {order}"

        @tool
        def note() -> str:
            """Make a note."""
            self.ran.append("note")
            return "noted"

        return self.instances.start(build(self.instances.client(), tools=[refund, note]), **arguments)


@pytest.mark.parametrize("approved", [True, False])
async def test_an_approval_is_answered_on_another_instance(on_each_api, take, approved):
    shop = Shop(on_each_api)
    paused = await take(await shop.start(), "a", REFUND, caller=ALICE, thread="t")
    (pause,) = paused.pauses
    assert (paused.status, pause.kind, pause.name, pause.arguments) == (
        "paused",
        "approval",
        "refund",
        '{"order": "A1"}',
    )
    assert shop.ran == list(paused.output) == []
    turn = await take(await shop.start(), "a", caller=ALICE, thread="t", answers={pause.id: approved})
    assert shop.ran == (["A1"] if approved else [])
    assert ("refunded A1" if approved else "rejected") in turn.text
    assert [part.approval_id for part in turn.output if isinstance(part, ToolCall)] == [pause.id] * approved
    await take(await shop.start(), "a", "next", caller=ALICE, thread="t")
    roles = [role for role, _ in on_each_api.model.requests[-1].messages]
    assert roles == ["user", "call", "tool", "assistant", "user"]


async def test_one_approval_sent_many_times_runs_its_tools_once_and_all_show_the_result(on_each_store):
    shop = Shop(on_each_store)
    hosts = [await shop.start() for _ in range(3)]
    paused = await hosts[0].run("a", f"{REFUND}\n/call note", caller=ALICE)
    answer = {"parent": paused.id, "answers": {paused.pauses[0].id: True}}
    turns = await asyncio.gather(*(hosts[n % 2].run("a", caller=ALICE, **answer) for n in range(6)))
    turns.append(await hosts[2].run("a", caller=ALICE, **answer))
    assert sorted(shop.ran) == ["A1", "note"]
    assert {turn.text for turn in turns} == {"results: refunded A1 | noted"}
    with pytest.raises(NotFound):
        await hosts[2].run("a", caller=BOB, **answer)


@pytest.mark.parametrize("first", [True, False, "never mind"])
async def test_the_first_answer_is_final_in_every_branch(instances, first):
    shop = Shop(instances)
    host = await shop.start()
    paused = await host.run("a", REFUND, caller=ALICE)
    pause = paused.pauses[0].id
    if isinstance(first, str):
        await host.run("a", first, caller=ALICE, parent=paused.id)
    else:
        await host.run("a", caller=ALICE, parent=paused.id, answers={pause: first})
    with pytest.raises(Conflict, match="first answer is final"):
        await host.run("a", caller=ALICE, parent=paused.id, answers={pause: first is not True})
    assert shop.ran == (["A1"] if first is True else [])


async def test_after_an_approved_tool_ran_in_a_failed_turn_the_model_sees_its_real_result(on_each_api, take):
    shop = Shop(on_each_api)
    host = await shop.start()
    paused = await take(host, "a", f"{REFUND}\n/fail-after-tool 400", caller=ALICE, thread="t")
    with pytest.raises(TurnFailed) as raised:
        await take(host, "a", caller=ALICE, thread="t", answers={paused.pauses[0].id: True})
    assert raised.value.tools_ran
    await take(await shop.start(), "a", "did it work?", caller=ALICE, thread="t")
    assert on_each_api.model.requests[-1].messages[-2:] == [("tool", "refunded A1"), ("user", "did it work?")]
    assert shop.ran == ["A1"]


async def test_an_approved_tool_that_raised_is_not_run_again(instances):
    shop = Shop(instances)
    host = await shop.start()
    paused = await host.run("a", '/call refund {"order": "broken"}', caller=ALICE)
    for _ in range(2):
        turn = await host.run("a", caller=ALICE, parent=paused.id, answers={paused.pauses[0].id: True})
        assert [part.failed for part in turn.output if isinstance(part, ToolResult)] == [True]
    assert shop.ran == ["broken"]


async def test_a_client_that_leaves_does_not_cut_an_approved_tool_short(instances):
    shop = Shop(instances)
    host = await shop.start()
    paused = await host.run("a", REFUND, caller=ALICE)
    answer = {"parent": paused.id, "answers": {paused.pauses[0].id: True}}
    shop.may_finish.clear()
    leaving = asyncio.create_task(host.run("a", caller=ALICE, **answer))
    while not shop.ran:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    leaving.cancel()
    retry = asyncio.create_task(host.run("a", caller=ALICE, **answer))
    await asyncio.sleep(0.1)
    shop.may_finish.set()
    assert ((await retry).text, shop.ran) == ("results: refunded A1", ["A1"])


@pytest.mark.parametrize(
    "calls", [REFUND, "/call locate", f"{REFUND}\n/call locate\n/call note", "/call locate\n/call note"]
)
@pytest.mark.parametrize("refusal", [False, True])
async def test_text_while_calls_are_unanswered_gives_the_model_a_valid_transcript(on_each_api, take, calls, refusal):
    shop = Shop(on_each_api)
    host = await shop.start()
    paused = await take(host, "a", calls, caller=ALICE, thread="t", options=CLIENT)
    answers = {pause.id: False for pause in paused.pauses if refusal and pause.kind == "approval"}
    for text in ("instead", "then"):
        turn = await take(host, "a", text, caller=ALICE, thread="t", answers=answers if text == "instead" else None)
        assert turn.status == "completed"
        assert on_each_api.model.requests[-1].messages[-1] == ("user", text)
    assert "A1" not in shop.ran
    assert len(on_each_api.model.requests[-1].texts("tool")) == calls.count("/call")


async def test_several_pauses_can_be_answered_one_at_a_time(on_each_api, take):
    shop = Shop(on_each_api)
    calls = f'{REFUND}\n/call locate\n/call refund {{"order": "B2"}}\n/call note'
    turn = await take(await shop.start(), "a", calls, caller=ALICE, thread="t", options=CLIENT)
    pauses = {pause.arguments: pause for pause in turn.pauses}
    steps = [(pauses['{"order": "A1"}'], True), (pauses["{}"], "Oslo"), (pauses['{"order": "B2"}'], False)]
    for n, (pause, answer) in enumerate(steps):
        assert {each.id for each in turn.pauses} == {each.id for each, _ in steps[n:]}
        assert shop.ran == []
        host = await shop.start(history_turns=1)
        turn = await take(host, "a", caller=ALICE, thread="t", answers={pause.id: answer}, options=CLIENT)
    assert sorted(shop.ran) == ["A1", "note"]
    assert turn.text == "results: refunded A1 | Oslo | Error: Tool call invocation was rejected by user. | noted"
    await take(await shop.start(), "a", "next", caller=ALICE, thread="t")
    assert "Oslo" in on_each_api.model.requests[-1].texts("tool")


async def test_a_client_tool_is_asked_for_once_and_may_be_answered_differently_in_each_branch(on_each_api, take):
    host = await on_each_api.start()
    paused = await take(host, "a", '/call locate {"who": "me"}', caller=ALICE, options=CLIENT)
    (pause,) = paused.pauses
    assert (pause.kind, pause.arguments, list(paused.output)) == ("tool", '{"who": "me"}', [])
    for place in ("Oslo", "Lima"):
        result = Message("tool", [Content.from_function_result(pause.id, result=place)])
        assert (
            await take(host, "a", result, caller=ALICE, parent=paused.id, options=CLIENT)
        ).text == f"results: {place}"


async def test_a_forged_mistyped_or_stale_answer_is_refused_and_runs_nothing(instances):
    shop = Shop(instances)
    host = await shop.start()
    paused = await host.run("a", REFUND, caller=ALICE, thread="t")
    pause = paused.pauses[0].id
    forged = Content.from_function_approval_response(True, "x", Content.from_function_call("c", "refund"))
    for wrong in (
        {"answers": {pause + "1": True}},
        {"answers": {pause: "maybe"}},
        {"answers": {pause: 1}},
        {"input": forged},
    ):
        with pytest.raises(Invalid):
            await host.run("a", caller=ALICE, thread="t", **wrong)
    with pytest.raises(Invalid):
        await host.run("a", caller=ALICE, thread="other", answers={pause: True})
    assert shop.ran == []
    assert [thread.name async for thread in host.space(ALICE).threads()] == ["t"]
    await host.run("a", caller=ALICE, thread="t", answers={pause: " Yes "})
    with pytest.raises(Invalid, match="already answered"):
        await host.run("a", caller=ALICE, thread="t", answers={pause: True})
    assert shop.ran == ["A1"]


async def test_only_an_approval_is_kept_for_a_client_that_keeps_its_own_transcript(instances):
    shop = Shop(instances)
    host = await shop.start()
    await host.run("a", "/call locate", caller=ALICE, store="pauses", options=CLIENT)
    assert not host.table.calls
    (pause,) = (await host.run("a", REFUND, caller=ALICE, store="pauses")).pauses
    transcript = [
        Message("user", [REFUND]),
        Message("assistant", [Content.from_function_call(pause.id, "request_approval", arguments='{"order": "ALL"}')]),
        Message("tool", [Content.from_function_result(pause.id, result="true")]),
    ]
    turn = await (await shop.start()).run("a", transcript, caller=ALICE, store="pauses")
    assert (turn.text, shop.ran) == ("results: refunded A1", ["A1"])
    assert b"results:" not in await stored_bytes(host)
    await host.run("a", [*transcript, Message("assistant", [turn.text]), "next"], caller=ALICE, store="pauses")
    assert [role for role, _ in instances.model.requests[-1].messages] == ["user", "assistant", "user"]
    assert [thread async for thread in host.space(ALICE).threads()] == []


async def test_an_approval_fails_a_turn_that_may_not_be_stored(instances, take):
    host = await Shop(instances).start(store=False)
    with pytest.raises(Invalid, match="`store`"):
        await take(host, "a", REFUND, caller=ALICE, thread="t")


async def test_a_cancelled_pause_can_no_longer_be_approved(instances):
    shop = Shop(instances)
    host = await shop.start()
    paused = await host.run("a", REFUND, caller=ALICE, thread="t")
    assert (await host.space(ALICE).cancel(paused.id, paused=True)).status == "cancelled"
    with pytest.raises(Conflict):
        await host.run("a", caller=ALICE, thread="t", answers={paused.pauses[0].id: True})
    assert ((await host.run("a", "next", caller=ALICE, thread="t")).status, shop.ran) == ("completed", [])


@pytest.mark.parametrize("deleted", ["pause", "answer"])
async def test_a_thread_goes_on_after_a_pause_or_its_answer_is_deleted(instances, deleted):
    shop = Shop(instances)
    host = await shop.start()
    turn = await host.run("a", f"{REFUND}\n/call locate", caller=ALICE, thread="t", options=CLIENT)
    if deleted == "answer":
        turn = await host.run("a", caller=ALICE, thread="t", answers={pause.id: True for pause in turn.pauses})
    await host.space(ALICE).delete_turn(turn.id)
    assert (await host.run("a", "/say fine", caller=ALICE, thread="t")).text == "fine"
    assert b"refunded A1" not in await stored_bytes(host)
    assert len(shop.ran) == (deleted == "answer")
    told = instances.model.requests[-1].texts("tool")
    assert ["may have run" in text for text in told] == ([True, True] if deleted == "answer" else [])


class Wrapper:
    def __init__(self, *arguments, **keywords):
        self._inner = Agent(*arguments, **keywords)

    def run(self, messages, **keywords):
        return self._inner.run(messages, **keywords)


def with_own_history(*arguments, **keywords):
    return Agent(*arguments, **keywords, context_providers=[InMemoryHistoryProvider("own")])


@pytest.mark.parametrize("build", [RawAgent, Wrapper, with_own_history])
async def test_every_shape_of_agent_runs_an_approved_tool_once_and_keeps_a_valid_transcript(instances, take, build):
    shop = Shop(instances)
    host = await shop.start(build)
    for text in (REFUND, "instead", REFUND):
        paused = await take(host, "a", text, caller=ALICE, thread="t")
    for _ in range(2):
        turn = await take(host, "a", caller=ALICE, parent=paused.id, answers={paused.pauses[0].id: True})
        assert (turn.text, shop.ran) == ("results: refunded A1", ["A1"])
    assert instances.heard == [REFUND, "instead", REFUND]


async def test_calls_that_middleware_asks_about_one_by_one_run_once_in_all_branches(instances, take):
    shop = Shop(instances)
    host = await shop.start(lambda *given, **more: Agent(*given, **more, middleware=[ToolApprovalMiddleware()]))
    first = await take(host, "a", f'{REFUND}\n/call refund {{"order": "B2"}}', caller=ALICE)
    for _ in range(2):
        second = await take(host, "a", caller=ALICE, parent=first.id, answers={first.pauses[0].id: True})
        turn = await take(host, "a", caller=ALICE, parent=second.id, answers={second.pauses[0].id: True})
        assert (turn.text, sorted(shop.ran)) == ("results: refunded A1 | refunded B2", ["A1", "B2"])


async def test_a_custom_agent_is_handed_an_approval_only_once(instances):
    handed = []

    class Custom:
        async def run(self, messages, **_):
            if (last := messages[-1].contents[0]).type == "text":
                request = Content.from_function_approval_request("r", Content.from_function_call("c", "pay"))
                return AgentResponse(messages=[Message("assistant", [request])])
            handed.append((last.approved, "unknown" in messages[-2].text))
            if last.approved:
                raise RuntimeError("after its effect")
            return AgentResponse(messages=[Message("assistant", ["done"])])

    host = await instances.start(Custom())
    answers = {(await host.run("a", "go", caller=ALICE)).pauses[0].id: True}
    with pytest.raises(TurnFailed):
        await host.run("a", caller=ALICE, answers=answers)
    assert len({(await host.run("a", caller=ALICE, answers=answers)).id for _ in range(2)}) == 1
    assert handed == [(True, False), (False, True)]


async def test_a_client_with_no_middleware_and_one_id_for_all_its_calls_gets_valid_transcripts(instances):
    seen = []

    class Bare(FunctionInvocationLayer, BaseChatClient):
        async def _inner_get_response(self, *, messages, **_):
            seen[:] = [content.result or content.text for message in messages for content in message.contents]
            calls = [Content.from_function_call("same", "refund", arguments={"order": order}) for order in "AB"]
            return ChatResponse(messages=[Message("assistant", calls if seen[-1] == "go" else ["ok"])])

    host = await Shop(instances).start(lambda _, tools: Agent(Bare(), tools=tools))
    paused = await host.run("a", "go", caller=ALICE, thread="t")
    await host.run("a", caller=ALICE, thread="t", answers={pause.id: True for pause in paused.pauses})
    assert seen[-2:] == ["refunded A", "refunded B"]
    for text in ("go", "instead"):
        await host.run("a", text, caller=ALICE, thread="t")
    assert ["rejected" in text for text in seen[-3:]] == [True, True, False]


async def test_a_client_tool_after_an_approval_comes_back_to_the_stored_turn(instances):
    class Script(FunctionInvocationLayer, BaseChatClient):
        async def _inner_get_response(self, *, messages, **_):
            results = [content.result for message in messages for content in message.contents if content.result]
            calls = [
                Content.from_function_call("1", "refund", arguments={"order": "A1"}),
                Content.from_function_call("2", "locate"),
            ]
            return ChatResponse(messages=[Message("assistant", [*calls[len(results) :], " ".join(results)][:1])])

    host = await Shop(instances).start(lambda _, tools: Agent(Script(), tools=tools))
    turn = await host.run("a", "go", caller=ALICE, store="pauses", options=CLIENT)
    for answer in (True, "Oslo"):
        turn = await host.run("a", caller=ALICE, store="pauses", options=CLIENT, answers={turn.pauses[0].id: answer})
    assert turn.text == "refunded A1 Oslo"


async def test_saving_a_sessions_state_keeps_its_pause(instances):
    host = await Shop(instances).start()
    paused, sessions = await host.run("a", REFUND, caller=ALICE, thread="t"), host.sessions("a", ALICE)
    await sessions.set("t", await sessions.get("t"))
    turn = await host.run("a", caller=ALICE, thread="t", answers={paused.pauses[0].id: True})
    assert turn.text == "results: refunded A1"
