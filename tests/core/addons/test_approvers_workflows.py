"""Approval by someone else, for a workflow's requests and for the tools of its agents."""

from dataclasses import dataclass
from datetime import timedelta

import pytest
from agent_framework import (
    Executor,
    ToolApprovalMiddleware,
    WorkflowBuilder,
    WorkflowContext,
    handler,
    response_handler,
)
from agent_framework.orchestrations import HandoffBuilder, SequentialBuilder

from agentfn import Approval, Conflict, Forbidden, Invalid, SetupError, item_id
from tests.core.addons.test_approvers import BOSS, ON_THREAD, REFUND, Office, listed, settled
from tests.support.hosts import ALICE
from tests.support.workflows import Order

INBOX = Approval(inbox="finance", expires=timedelta(hours=1))


@dataclass
class Draft:
    text: str


class Review(Executor):
    """Each word is a request: for an `order`, a `bool` or a `text` with a draft, or the caller's `own`."""

    @handler
    async def start(self, words: str, ctx: WorkflowContext[str, str]) -> None:
        await ctx.yield_output(f"started {words}")
        for word in words.split():
            if word == "own":
                await ctx.request_info(word, str)
            elif kind := {"order": Order, "bool": bool, "text": str}.get(word):
                await ctx.request_info(Draft(word), kind)

    @response_handler
    async def heard(self, asked: Draft | str, answer: Order | bool | str, ctx: WorkflowContext[str, str]) -> None:
        await ctx.yield_output(f"got {answer}")


def review():
    return WorkflowBuilder(start_executor=Review("review")).build()


@pytest.fixture
def office(instances):
    return Office(instances)


async def start(office, approval=INBOX):
    host = await office.start()
    host.add_workflow("w", review, types=[Draft, Order], approvals=approval and {Draft: approval})
    return host


async def test_a_workflow_stays_paused_until_someone_else_answers(office, take):
    asked = await take(host := await start(office), "w", "order", **ON_THREAD)
    assert (asked.status, asked.pauses, "waiting" in asked.text) == ("completed", [], True)
    (request,) = await listed(host)
    assert (request.data, request.arguments) == ({"text": "order"}, None)
    assert "count" in str(request.response_schema)

    order, approvals = {"item": "tea", "count": 2}, host.approvals(BOSS)
    for place in ({"thread": "t"}, {"parent": asked.id}):
        with pytest.raises(Conflict, match="waiting for approval"):
            await take(host, "w", "any news?", caller=ALICE, **place)
    with pytest.raises(Forbidden):
        await take(host, "w", **ON_THREAD, answers={item_id("ask", asked.id, 0): order})
    for wrong in ({"answer": {"item": "tea"}}, {"approve": True}, {}, {"approve": False, "answer": order}):
        with pytest.raises(Invalid):
            await approvals.decide(request.id, **wrong)

    for _ in range(2):
        assert (await approvals.decide(request.id, answer=order)).answer == order
    with pytest.raises(Conflict):
        await approvals.decide(request.id, answer=order | {"count": 3})
    turn = await settled(await start(office))
    assert (turn.text, turn.input, turn.answers) == ("got Order(item='tea', count=2)", [], {})
    assert (await take(host, "w", "afresh", **ON_THREAD)).text == "started afresh"


@pytest.mark.parametrize(("decision", "status"), [({"answer": False}, "declined"), ({"approve": True}, "approved")])
async def test_a_yes_or_no_request_takes_either_form(office, decision, status):
    asked = await (host := await start(office)).run("w", "bool", **ON_THREAD)
    assert (await host.approvals(BOSS).decide(asked.approval_ids[0], **decision)).status == status
    assert (await settled(host)).text == f"got {status == 'approved'}"


@pytest.mark.parametrize("ending", ["declined", "expired", "withdrawn"])
async def test_a_request_that_gets_no_answer_ends_the_run_and_withdraws_the_others(office, ending):
    first, second = (await (host := await start(office)).run("w", "text text", **ON_THREAD)).approval_ids
    if ending == "withdrawn":
        await host.approvals(ALICE).withdraw(first)
    else:
        office.ahead = 3601 * (ending == "expired")
        if ending == "declined":
            await host.approvals(BOSS).decide(first, False)
        assert (await host.approvals(BOSS).get(first)).status == ending
        assert ending in (await settled(host)).text
    assert (await host.approvals(BOSS).get(second)).status == "withdrawn"
    assert (await host.space(ALICE).timeline("t", "w")).thread.status == "idle"
    assert (await host.run("w", "afresh", **ON_THREAD)).text == "started afresh"


async def test_a_message_after_a_withdrawal_is_not_the_answer(office):
    (id,) = (await (host := await start(office)).run("w", "text", **ON_THREAD)).approval_ids
    assert (await host.space(ALICE).timeline("t", "w")).thread.status == "paused"
    await host.approvals(ALICE).withdraw(id)
    assert (await host.run("w", "yes", **ON_THREAD)).text == "started yes"


async def test_the_requester_cannot_answer_a_pause_from_before_the_rule(office):
    paused = await (await start(office, None)).run("w", "text", **ON_THREAD)
    host = await start(office)
    with pytest.raises(Forbidden):
        await host.run("w", **ON_THREAD, answers={paused.pauses[0].id: "yes"})
    assert (await host.run("w", "yes", **ON_THREAD)).text == "started yes"


async def test_the_callers_own_request_and_two_for_others_are_answered_in_any_order(office):
    asked = await (host := await start(office)).run("w", "own text bool", **ON_THREAD)
    assert (asked.status, len(asked.pauses)) == ("paused", 1)
    await host.approvals(BOSS).decide(asked.approval_ids[1], True)
    assert (await settled(host)).text.startswith("got True")
    assert (await host.run("w", **ON_THREAD, answers={asked.pauses[0].id: "mine"})).text.startswith("got mine")
    await host.approvals(BOSS).decide(asked.approval_ids[0], answer="theirs")
    assert (await settled(host)).text == "got theirs"


async def test_the_callers_own_request_can_expire(office):
    host = await start(office, Approval(expires=timedelta(hours=1)))
    await host.run("w", "text", **ON_THREAD)
    assert (await host.run("w", "in time", **ON_THREAD)).text == "got in time"
    paused, office.ahead = await host.run("w", "text", **ON_THREAD), 3601
    with pytest.raises(Conflict, match="expired"):
        await host.run("w", **ON_THREAD, answers={paused.pauses[0].id: "late"})
    assert (await host.run("w", "late", **ON_THREAD)).text == "started late"
    paused, office.ahead = await host.run("w", "text", **ON_THREAD), 7300
    await host.maintain()
    assert (await host.space(ALICE).turn(paused.id)).status == "cancelled"
    assert (await host.run("w", "later", **ON_THREAD)).text == "started later"


async def with_an_agent(office, **arguments):
    def build():
        agent = office.instances.agent(name="clerk", tools=office.tools(), **arguments)
        return SequentialBuilder(participants=[agent]).build()

    host = await office.start()
    host.add_workflow("w", build, approvals={"refund": INBOX})
    return host


async def test_the_tools_of_a_workflows_agent_run_once_all_that_came_together_are_decided(office, take):
    host = await with_an_agent(office)
    asked = await take(host, "w", f"{REFUND}\n{REFUND.replace('A1', 'B2')}", **ON_THREAD)
    await host.approvals(BOSS).decide(asked.approval_ids[0], True)
    assert ("waiting" in (await settled(host)).text, office.ran) == (True, [])
    await host.approvals(BOSS).decide(asked.approval_ids[1], False, reason="too much")
    text = (await settled(host)).text
    assert ("refunded A1" in text, "too much" in text, office.ran) == (True, True, [("A1", "alice")])


async def test_an_agent_in_a_workflow_cannot_wave_a_call_through(office):
    host = await with_an_agent(office, middleware=[ToolApprovalMiddleware(auto_approval_rules=[lambda call: True])])
    await host.run("w", REFUND, **ON_THREAD)
    assert office.ran == []


@pytest.mark.parametrize(("key", "named"), [(Order, "type Order"), ("refund", "`refund`")])
async def test_a_key_that_matches_nothing_is_refused(office, key, named):
    with pytest.raises(SetupError, match=named):
        (await office.start()).add_workflow("w", review, approvals={key: INBOX})


async def test_a_handoffs_agent_waits_for_the_inbox_and_then_for_the_next_message(office):
    def build():
        keep = {"require_per_service_call_history_persistence": True}
        agents = [office.instances.agent(name=name, tools=office.tools(), **keep) for name in ("desk", "other")]
        return HandoffBuilder(participants=agents).with_start_agent(agents[0]).build()

    (host := await office.start()).add_workflow("w", build, approvals={"refund": INBOX})
    await host.approvals(BOSS).decide((await host.run("w", REFUND, **ON_THREAD)).approval_ids[0], True)
    assert "refunded A1" in (await settled(host)).text
    assert "thanks" in (await host.run("w", "thanks", **ON_THREAD)).text
    assert len(office.ran) == 1
