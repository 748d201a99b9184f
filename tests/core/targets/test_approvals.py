"""What may and may not settle an approval. `test_agent_pauses.py` has the ways to answer one."""

import asyncio
import threading

import pytest
from agent_framework import (
    Agent,
    AgentResponse,
    AgentResponseUpdate,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    Message,
    ResponseStream,
    function_middleware,
    tool,
)

from agentfn import Conflict, Invalid, Reply, TimedOut, TurnFailed
from tests.core.targets.test_agent_pauses import CLIENT, REFUND, Shop
from tests.support.hosts import ALICE

ON_THREAD = {"caller": ALICE, "thread": "t"}


@pytest.mark.parametrize("message", ["unstored", "refused", "failed", "cancelled"])
async def test_a_pause_stands_after_a_message_that_does_not_become_history(instances, take, model, message):
    shop = Shop(instances)
    host = await shop.start()
    paused = await take(host, "a", REFUND, **ON_THREAD)
    if message == "unstored":
        assert (await take(host, "a", "aside", **ON_THREAD, store=False)).status == "completed"
    elif message == "refused":
        with pytest.raises(Invalid):
            await take(host, "a", "hello", **ON_THREAD, options={"model": "other"})
    elif message == "failed":
        with pytest.raises(TurnFailed):
            await take(host, "a", "/fail 400", **ON_THREAD)
    else:
        running = asyncio.create_task(take(host, "a", "/gate g", **ON_THREAD))
        await model.gate("g").reached()
        await host.space(ALICE).cancel((await host.space(ALICE).all_turns("t"))[-1].id)
        assert (await running).status == "cancelled"
    turn = await take(await shop.start(), "a", **ON_THREAD, answers={paused.pauses[0].id: True})
    assert (turn.text, shop.ran) == ("results: refunded A1", ["A1"])


async def test_a_custom_agent_is_told_of_an_approval_however_the_turn_runs(instances, take):
    class Custom:
        def run(self, messages, stream=False, **_):
            last = messages[-1].contents[0]
            request = Content.from_function_approval_request("r", Content.from_function_call("c", "pay"))
            contents = [request if last.type == "text" else Content.from_text(f"approved: {last.approved}")]

            async def whole():
                return AgentResponse(messages=[Message("assistant", contents)])

            async def updates():
                yield AgentResponseUpdate(contents=contents, role="assistant")

            return ResponseStream(updates(), finalizer=AgentResponse.from_updates) if stream else whole()

    host = await instances.start(Custom())
    paused = await take(host, "a", "go", **ON_THREAD)
    assert (await take(host, "a", **ON_THREAD, answers={paused.pauses[0].id: True})).text == "approved: True"


@pytest.mark.parametrize("by_courier", [False, True])
async def test_the_service_that_hosts_a_tool_is_told_of_an_approval(instances, take, by_courier):
    class Service(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
        def _inner_get_response(self, *, messages, stream, **_):
            answers = [
                each for message in messages for each in message.contents if each.type == "function_approval_response"
            ]
            call = Content.from_function_call("c", "search", hosted=True)
            said = (
                Content.from_text(f"approved: {answers[-1].approved}")
                if answers
                else Content.from_function_approval_request("c", call)
            )

            async def updates():
                yield ChatResponseUpdate(role="assistant", contents=[said])

            response = ResponseStream(updates(), finalizer=ChatResponse.from_updates)
            return response if stream else response.get_final_response()

    class Courier:
        async def fetch(self, address, input):
            return input

        async def deliver(self, address, events, save):
            await events.result()

    host = await instances.start(Agent(Service()))
    host.add_courier("chat", Courier)
    request = ON_THREAD | {"reply": Reply("chat", "1") if by_courier else None}
    paused = await take(host, "a", "go", **request)
    assert (await take(host, "a", **request, answers={paused.pauses[0].id: True})).text == "approved: True"


@pytest.mark.parametrize(
    "answer",
    [
        {"approved": True, "arguments": {"order": "B2"}},
        {"approved": True, "editedArgs": {"order": "B2"}},
        {"approved": True, "order": "B2"},
        '{"approved": true, "arguments": "{\\"order\\": \\"B2\\"}"}',
    ],
)
async def test_an_approval_with_changed_arguments_is_refused_and_the_pause_stands(instances, take, answer):
    shop = Shop(instances)
    host = await shop.start()
    (pause,) = (await take(host, "a", REFUND, **ON_THREAD)).pauses
    with pytest.raises(Invalid, match="other arguments"):
        await take(host, "a", **ON_THREAD, answers={pause.id: answer})
    await take(host, "a", **ON_THREAD, answers={pause.id: {"approved": True, "arguments": {"order": "A1"}}})
    assert shop.ran == ["A1"]


async def test_the_reason_for_a_refusal_reaches_the_model_and_stays_in_history(on_each_api, take):
    host = await Shop(on_each_api).start()
    (pause,) = (await take(host, "a", REFUND, **ON_THREAD)).pauses
    turn = await take(host, "a", **ON_THREAD, answers={pause.id: {"approved": False, "reason": "too much"}})
    assert "too much" in turn.text
    await take(host, "a", "next", **ON_THREAD)
    assert "too much" in on_each_api.model.requests[-1].texts("tool")[0]


@pytest.mark.parametrize("change", ["renamed", "new argument", "lost argument"])
async def test_an_approval_is_not_spent_on_a_tool_that_has_changed(instances, take, change):
    def renamed(order: str) -> str: ...
    def with_more(order: str, amount: int) -> str: ...
    def with_fewer() -> str: ...

    shop = Shop(instances)
    (pause,) = (await take(await shop.start(), "a", REFUND, **ON_THREAD)).pauses
    function = {"renamed": renamed, "new argument": with_more, "lost argument": with_fewer}[change]
    changed = tool(function, name="pay_back" if change == "renamed" else "refund", approval_mode="always_require")
    with pytest.raises(Conflict, match="`refund` has been renamed or takes other arguments"):
        await take(await instances.start(instances.agent(tools=[changed])), "a", **ON_THREAD, answers={pause.id: True})
    turn = await take(await shop.start(), "a", **ON_THREAD, answers={pause.id: True})
    assert (turn.text, shop.ran) == ("results: refunded A1", ["A1"])


async def test_a_cancel_withdraws_an_approval_that_waits_for_other_answers(instances, take):
    shop = Shop(instances)
    host = await shop.start()
    paused = await take(host, "a", f"{REFUND}\n/call locate", **ON_THREAD, options=CLIENT)
    approval, call = sorted(paused.pauses, key=lambda pause: pause.kind)
    held = await take(host, "a", **ON_THREAD, answers={approval.id: True}, options=CLIENT)
    assert (await host.space(ALICE).cancel(held.id)).status == "cancelled"
    with pytest.raises(Conflict):
        await take(host, "a", **ON_THREAD, answers={call.id: "Oslo"}, options=CLIENT)
    assert ((await take(host, "a", "next", **ON_THREAD)).status, shop.ran) == ("completed", [])


async def test_an_approved_tool_whose_turn_ends_before_it_starts_runs_on_the_retry(instances):
    ran, deadline = [], {"seconds": 0.3}

    @tool(approval_mode="always_require")
    def refund(order: str) -> str:
        """Refund an order."""
        ran.append(order)
        return "refunded"

    @function_middleware
    async def slow_to_start(_, call_next):
        await asyncio.sleep(1 if deadline else 0)
        await call_next()

    host = await instances.start(instances.agent(tools=[refund], middleware=[slow_to_start]))
    answer = {**ON_THREAD, "answers": {(await host.run("a", REFUND, **ON_THREAD)).pauses[0].id: True}}
    with pytest.raises(TimedOut):
        await host.run("a", **answer, **deadline)
    deadline.clear()
    assert ((await host.run("a", **answer)).text, ran) == ("results: refunded", ["A1"])


async def test_an_approved_tool_starts_at_once_however_many_other_tools_block(instances):
    release, blocked = threading.Event(), threading.Semaphore(0)

    def block() -> str:
        """Hold a thread."""
        blocked.release()
        release.wait(60)
        return "released"

    @tool(approval_mode="always_require")
    def refund(order: str) -> str:
        """Refund an order."""
        return "refunded"

    host = await instances.start(instances.agent(tools=[block, refund]))
    (pause,) = (await host.run("a", REFUND, **ON_THREAD)).pauses
    others = [asyncio.create_task(host.run("a", "/call block\n" * 20, caller=ALICE)) for _ in range(10)]
    try:
        async with asyncio.timeout(30):
            for _ in range(200):
                while not blocked.acquire(blocking=False):  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            assert (await host.run("a", **ON_THREAD, answers={pause.id: True})).text == "results: refunded"
    finally:
        release.set()
        await asyncio.gather(*others)
