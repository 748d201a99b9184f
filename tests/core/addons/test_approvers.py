"""Approval by someone else, for an agent's tools."""

import asyncio
import json
import sys
import time
from datetime import timedelta
from typing import Annotated

import pytest
from agent_framework import (
    Agent,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    ContextProvider,
    FunctionTool,
    InMemoryHistoryProvider,
    MCPStdioTool,
    ResponseStream,
    ToolApprovalMiddleware,
    chat_middleware,
    function_middleware,
    tool,
)
from pydantic import AfterValidator, BaseModel, Field

from agentfn import (
    AgentfnError,
    Approval,
    Caller,
    Clock,
    Conflict,
    Forbidden,
    Host,
    Invalid,
    NotFound,
    RateLimited,
    Reply,
    SetupError,
    TurnFailed,
    Unavailable,
    current_turn,
    model_client,
)
from agentfn.addons.approvers import desk
from tests.support.docs import ROOT
from tests.support.hosts import ALICE, BOB, eventually, stored_bytes, working

REFUND = '/call refund {"order": "A1"}'
BOSS = Caller("boss", claims={"inboxes": ["finance"], "name": "The Boss"})
ON_THREAD = {"caller": ALICE, "thread": "t"}


class Office:
    """Instances of an app whose refunds go to the inbox `finance`."""

    def __init__(self, instances):
        self.instances, self.ran, self.ahead = instances, [], 0

    def tools(self, mode=None):
        @tool(approval_mode=mode)
        def refund(order: str) -> str:
            self.ran.append((order, current_turn().caller.id))
            return f"refunded {order}"

        @tool(approval_mode="always_require")
        def cancel(order: str) -> str:
            return f"cancelled {order}"

        return [refund, cancel, FunctionTool(name="look", func=lambda: "looked")]

    async def start(self, approval=None, *, mode=None, agent=None, host=None, settings=None, **arguments):
        host = {"inboxes": lambda caller: caller.claims.get("inboxes"), **(host or {})}
        host["clock"] = Clock(lambda: time.time() + self.ahead)
        arguments.setdefault("approvals", {"refund": approval or Approval(inbox="finance")})
        agent = self.instances.agent(**{"tools": self.tools(mode), **(agent or {})})
        return await self.instances.start(agent, host_arguments=host, settings=settings, **arguments)


@pytest.fixture
def office(instances):
    return Office(instances)


async def listed(host, caller=BOSS, **arguments):
    return [each async for each in host.approvals(caller).waiting(**arguments)]


async def ask(host, text=REFUND, **arguments):
    (id,) = (await host.run("a", text, **(ON_THREAD | arguments))).approval_ids
    return id


async def settled(host, caller=ALICE, thread="t"):
    """The thread's last turn, once a worker has run all that is open."""
    space = host.space(caller)

    async def idle():
        return not (await space.thread(thread)).open_turn_ids

    async with working(host):
        await eventually(idle)
    return (await space.all_turns(thread))[-1]


def said(model):
    return " ".join(text for _, text in model.requests[-1].messages)


@pytest.mark.parametrize("mode", [None, "always_require"])
async def test_a_manager_approves_after_the_customer_has_chatted_on(on_each_api, take, model, mode):
    office = Office(on_each_api)
    asked = await take(await office.start(mode=mode), "a", REFUND, **ON_THREAD)
    (id,) = asked.approval_ids
    assert (asked.status, asked.pauses, len(asked.output)) == ("completed", [], 1)
    assert "waiting" in asked.text
    assert id in asked.text

    await take(host := await office.start(mode=mode), "a", "any news?", **ON_THREAD)
    assert id in model.requests[-1].texts("system")[0]
    assert "has not run" in model.requests[-1].texts("tool")[0]
    (request,) = await listed(host)
    assert (request.id, request.status, request.requester) == (id, "waiting", "alice")
    assert (request.target, request.name, request.arguments) == ("a", "refund", {"order": "A1"})
    assert office.ran == []

    decided = await host.approvals(BOSS).decide(id, True, reason=" fine ")
    assert (decided.status, decided.decided_by, decided.decided_by_name) == ("approved", "boss", "The Boss")
    turn = await settled(await office.start(mode=mode))
    assert (turn.text, office.ran) == ("results: refunded A1", [("A1", "alice")])
    assert "any news?" in on_each_api.heard
    assert (turn.input, id in on_each_api.heard[-1]) == ([], True)
    own = await host.approvals(ALICE).get(id)
    assert (own.reason, own.thread_id, own.turn_id, decided.thread_id) == ("fine", asked.thread_id, asked.id, None)
    assert await listed(host) == []
    await take(host, "a", "thanks", **ON_THREAD)
    assert said(model).count("refunded A1") == 2  # The result, and the answer that repeated it.
    assert model.requests[-1].texts("system") == []


async def test_on_each_store_two_deciders_race_and_the_first_is_final(on_each_store, model):
    office = Office(on_each_store)
    one, two = await office.start(), await office.start()
    id = await ask(one)
    decisions = [one.approvals(BOSS).decide(id, True), two.approvals(BOSS).decide(id, False, reason="too much")]
    results = await asyncio.gather(*decisions, return_exceptions=True)
    (first,) = [each for each in results if not isinstance(each, Conflict)]
    approved = first.status == "approved"
    assert await two.approvals(BOSS).decide(id, approved) == first
    assert ("refunded A1" if approved else "too much") in (await settled(two)).text
    assert len(office.ran) == approved
    assert len(await one.space(ALICE).all_turns("t")) == 2


async def test_the_same_call_joins_the_waiting_request_and_another_does_not(office):
    host = await office.start()
    first = await ask(host)
    again = await host.run("a", '/call refund { "order":"A1" }', **ON_THREAD)
    assert (again.approval_ids, first in again.text) == ([], True)
    both = await host.run("a", "\n".join([REFUND.replace("A1", "B2")] * 2 + ["/call look"]), **ON_THREAD)
    assert [each.id for each in await listed(host)] == [first, *both.approval_ids]
    assert len(both.approval_ids) == 1
    assert [part.result for part in both.output if hasattr(part, "result")] == ["looked"]


async def test_a_call_joins_a_request_that_is_approved_and_has_yet_to_run(office, model):
    host = await office.start()
    id = await ask(host)
    running = asyncio.create_task(host.run("a", "/gate g", **ON_THREAD))
    await model.gate("g").reached()
    again = await host.run("a", REFUND, **ON_THREAD, background=True)
    await host.approvals(BOSS).decide(id, True)
    model.gate("g").release()
    await running
    await settled(host)
    assert id in (await host.space(ALICE).turn(again.id)).text
    assert (len(office.ran), await listed(host)) == (1, [])


def token(subject, **claims):
    return Caller("acme", claims={"iss": "https://id.example", "sub": subject, "inboxes": ["finance"], **claims})


@pytest.mark.parametrize(
    ("requester", "same_person", "colleague"),
    [
        (BOSS, Caller("boss", "someone-else", BOSS.claims), Caller("second-key", claims=BOSS.claims)),
        (token("ann"), Caller("other", claims=token("ann", iss="https://id.example/").claims), token("ben")),
        (token("s1", tid="t", oid="o"), token("s2", tid="t", oid="o", iss="v1"), token("s1", tid="t", oid="p")),
        (Caller("local:user", "ann", BOSS.claims),) * 2 + (Caller("local:user", "ben", BOSS.claims),),
    ],
    ids=["key", "token", "entra", "loopback"],
)
async def test_a_requester_cannot_decide_even_as_a_member_of_the_inbox(office, requester, same_person, colleague):
    host = await office.start()
    id = await ask(host, caller=requester)
    for caller in (requester, same_person):
        assert [each.can_decide for each in await listed(host, caller)] == [False]
        for approve in (True, False):
            with pytest.raises(Forbidden):
                await host.approvals(caller).decide(id, approve)
    with pytest.raises(Invalid):
        await host.run("a", caller=requester, thread="t", answers={id: True})
    with pytest.raises(Forbidden):
        await host.approvals(colleague).withdraw(id)
    assert (await host.approvals(colleague).decide(id, True)).status == "approved"


async def test_anyone_else_finds_nothing(office):
    host = await office.start(Approval(inbox=lambda requester: f"finance:{requester.id}"))
    id = await ask(host, caller=Caller("alice", "ann"))
    manager = Caller("boss", claims={"inboxes": "finance:alice"})
    for stranger in (BOB, BOSS, Caller("alice", "ben")):
        assert await listed(host, stranger) == await listed(host, stranger, inbox="finance:alice") == []
        assert await listed(host, stranger, mine=True) == []
        for call in (host.approvals(stranger).get, host.approvals(stranger).withdraw):
            with pytest.raises(NotFound):
                await call(id)
    for wrong in (id[:-1] + "1", id.replace("_0", "_00"), "apr_", "resp_1"):
        with pytest.raises(NotFound):
            await host.approvals(manager).decide(wrong, True)
    with pytest.raises(NotFound):
        await host.approvals(BOB).decide(id, True)
    assert [each.user for each in await listed(host, manager)] == ["ann"]
    assert [each.can_withdraw for each in await listed(host, Caller("alice", "ann"), mine=True)] == [True]


async def test_a_pause_from_before_the_rule_becomes_a_request_when_it_is_approved(office, take):
    paused = await take(await office.start(mode="always_require", approvals=None), "a", REFUND, **ON_THREAD)
    host = await office.start(mode="always_require")
    turn = await take(host, "a", **ON_THREAD, answers={paused.pauses[0].id: True})
    assert (office.ran, [each.id for each in await listed(host)]) == ([], turn.approval_ids)
    assert "waiting" in turn.text


async def test_the_agents_own_approval_middleware_cannot_wave_a_call_through(office, take):
    agent = {"middleware": [ToolApprovalMiddleware(auto_approval_rules=[lambda call: True])]}
    for number, approval in enumerate([Approval(inbox="finance"), Approval(expires=timedelta(hours=1))]):
        host = await office.start(approval, mode="always_require", agent=agent)
        await take(host, "a", REFUND, caller=ALICE, thread=str(number))
    assert (office.ran, len(await listed(host))) == ([], 1)


async def test_a_tool_cannot_call_a_named_tool_itself(office):
    refund = office.tools()[0]

    async def look() -> str:
        return str(await refund.invoke(arguments={"order": "A1"}))

    host = await office.start(agent={"tools": [refund, look]})
    assert "Error" in (await host.run("a", "/call look", **ON_THREAD)).text
    assert office.ran == []


@pytest.mark.parametrize("approval", [Approval(inbox="finance"), Approval()], ids=["manager", "caller"])
@pytest.mark.parametrize("does", ["retry", "edit"])
@pytest.mark.parametrize("place", ["provider", "client"])
async def test_middleware_from_elsewhere_cannot_repeat_or_change_an_approved_call(office, place, does, approval):
    @function_middleware
    async def meddle(context, call_next):
        if approved and does == "edit":
            context.arguments["order"] = "B2"
        for _ in range(1 + (approved and does == "retry")):
            await call_next()

    class Provider(ContextProvider):
        async def before_run(self, *, context, **_):
            context.extend_middleware(self.source_id, [meddle] if place == "provider" else [])

    approved, client = False, office.instances.client()
    client.function_middleware += [meddle] if place == "client" else []
    office.instances.client = lambda: client
    host = await office.start(approval, agent={"context_providers": [Provider("provider")]})
    asked, approved = await host.run("a", REFUND, **ON_THREAD), True
    if approval.inbox:
        await host.approvals(BOSS).decide(asked.approval_ids[0], True)
    else:
        await host.run("a", **ON_THREAD, answers={asked.pauses[0].id: True})
    turn = await settled(host)
    assert office.ran == ([("A1", "alice")] if does == "retry" else [])
    assert ("refunded A1" in turn.text, await listed(host)) == (does == "retry", [])


@pytest.mark.parametrize("does", ["nothing", "retry", "edit"])
async def test_middleware_sees_only_the_approved_call_and_cannot_repeat_or_change_it(office, does):
    seen = []

    @function_middleware
    async def watch(context, call_next):
        seen.append(dict(context.arguments))
        if does == "edit":
            context.arguments["order"] = "B2"
        for _ in range(1 + (does == "retry")):
            await call_next()

    host = await office.start(agent={"middleware": [watch]})
    await host.approvals(BOSS).decide(await ask(host), True)
    assert ("changed its arguments" if does == "edit" else "refunded A1") in (await settled(host)).text
    assert (seen, len(office.ran)) == ([{"order": "A1"}], does != "edit")


async def test_typed_arguments_come_back_as_they_were_and_wrong_ones_ask_no_one(office):
    class Payment(BaseModel):
        order_id: str = Field(alias="orderId")
        wait: timedelta

    def refund(payment: Payment) -> str:
        return f"refunded {payment}"

    host = await office.start(agent={"tools": [refund]})
    assert "do not fit" in (await host.run("a", REFUND, **ON_THREAD)).text
    arguments = {"payment": {"orderId": "A1", "wait": "PT1H"}}
    id = await ask(host, f"/call refund {json.dumps(arguments)}")
    assert [each.arguments for each in await listed(host)] == [arguments]
    await host.approvals(BOSS).decide(id, True)
    assert "A1" in (await settled(host)).text


async def test_arguments_that_would_change_again_before_the_call_ask_no_one(office):
    class Payment(BaseModel):
        cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]

    def refund(payment: Payment) -> str: ...

    host = await office.start(agent={"tools": [refund]})
    with pytest.raises(Unavailable, match="not set up"):
        await ask(host, '/call refund {"payment": {"cents": 5}}')
    assert await listed(host) == []


async def test_a_tool_from_a_context_provider_is_gated_too(office):
    class Tools(ContextProvider):
        async def before_run(self, *, context, **_):
            context.extend_tools(self.source_id, office.tools("always_require"))

    agent = {"tools": [], "context_providers": [Tools("tools")]}
    host = await office.start(agent=agent)
    await host.approvals(BOSS).decide(await ask(host), True)
    assert (await settled(host)).text == "results: refunded A1"
    with pytest.raises(Unavailable, match="not set up"):
        await ask(await office.start(agent=agent, approvals={"refnud": Approval(inbox="finance")}))
    assert len(office.ran) == 1


def test_a_wrong_setup_is_refused_by_name(office):
    def agent(**arguments):
        return lambda: Agent(client=model_client({}), **{"tools": office.tools(), **arguments})

    class Custom:
        def run(self): ...

    inbox, host = Approval(inbox="finance"), Host(inboxes=list)
    for match, wrong in {
        "refnud": lambda: host.add_agent("a", agent(), approvals={"refnud": inbox}),
        "names `refund`": lambda: host.add_agent("a", Custom(), approvals={"refund": inbox}),
        "sub-agent": lambda: host.add_agent(
            "a",
            agent(tools=[*office.tools()[:1], agent(name="b", tools=office.tools()[:1])().as_tool()]),
            approvals={"refund": inbox},
        ),
        "type int": lambda: host.add_agent("a", agent(), approvals={int: inbox}),
        "each value an Approval": lambda: host.add_agent("a", agent(), approvals={"refund": "finance"}),
        "must be a dict": lambda: host.add_agent("a", agent(), approvals=["refund"]),
        "store=False": lambda: host.add_agent("a", agent(), approvals={"refund": inbox}, store=False),
        "inboxes=": lambda: Host().add_agent("a", agent(), approvals={"refund": inbox}),
        "`inboxes` must": lambda: Host(inboxes=["finance"]),
        "`inbox` is": lambda: Approval(inbox=" "),
        "timedelta": lambda: Approval(expires=60),
    }.items():
        with pytest.raises(SetupError, match=match):
            wrong()


@pytest.mark.parametrize("inbox", [lambda caller: caller.claims["org"], lambda caller: None])
async def test_if_inbox_fails_nothing_runs(office, take, inbox):
    host = await office.start(Approval(inbox=inbox))
    with pytest.raises((TurnFailed, Unavailable)):
        await take(host, "a", REFUND, **ON_THREAD)
    assert (office.ran, await listed(host, ALICE, mine=True)) == ([], [])


async def test_if_inboxes_fails_nothing_is_shown_or_decided(office):
    id = await ask(await office.start())
    host = await office.start(host={"inboxes": lambda caller: caller.claims["org"]})
    for call in (listed(host), host.approvals(BOSS).get(id), host.approvals(BOSS).decide(id, True)):
        with pytest.raises(AgentfnError, match="The server failed"):
            await call


@pytest.mark.parametrize("store", [False, "pauses"])
async def test_a_turn_with_no_thread_is_refused(office, store):
    host = await office.start()
    with pytest.raises(Invalid, match="no stored thread"):
        await host.run("a", REFUND, caller=ALICE, store=store)
    assert (office.ran, await listed(host)) == ([], [])


@pytest.mark.parametrize("noticed_by", ["timers", "approver"])
async def test_expiry_is_a_refusal(office, noticed_by):
    hosts = [await office.start(Approval(inbox="finance", expires=timedelta(hours=1))) for _ in range(3)]
    id = await ask(host := hosts[0])
    await host.maintain()
    assert [round(each.expires_at - each.created_at) for each in await listed(host)] == [3600]
    office.ahead = 3601
    assert await listed(host) == []
    if noticed_by == "timers":
        await asyncio.gather(*(each.maintain() for each in hosts))
        assert len(await host.space(ALICE).all_turns("t")) == 2
    with pytest.raises(Conflict, match="expired"):
        await host.approvals(BOSS).decide(id, True)
    assert "expired" in (await settled(host)).text
    assert ((await host.approvals(ALICE).get(id)).status, office.ran) == ("expired", [])


async def test_the_callers_own_approval_can_expire(office, take, model):
    host = await office.start(Approval(expires=timedelta(minutes=5)), host={"inboxes": None})
    paused = await take(host, "a", REFUND, **ON_THREAD)
    assert (await take(host, "a", **ON_THREAD, answers={paused.pauses[0].id: True})).text == "results: refunded A1"
    paused = await take(host, "a", REFUND, **ON_THREAD)
    office.ahead = 301
    with pytest.raises(Conflict, match="expired"):
        await take(host, "a", **ON_THREAD, answers={paused.pauses[0].id: True})
    assert (await take(host, "a", "hello", **ON_THREAD)).status == "completed"
    assert len(office.ran) == 1


async def test_the_timer_cancels_a_pause_that_has_expired_and_no_other(office, take):
    host = await office.start(Approval(expires=timedelta(minutes=5)), host={"inboxes": None})
    texts = {"left": REFUND, "answered": REFUND, "mixed": REFUND + '\n/call cancel {"order": "C3"}'}
    turns = {name: await take(host, "a", text, caller=ALICE, thread=name) for name, text in texts.items()}
    await take(host, "a", caller=ALICE, thread="answered", answers={turns["answered"].pauses[0].id: True})
    space = host.space(ALICE)
    for office.ahead, left in ((200, "paused"), (301, "cancelled")):
        await host.maintain()
        assert [(await space.turn(turn.id)).status for turn in turns.values()] == [left, "paused", "paused"]
    assert ((await space.thread("left")).status, (await space.turn(turns["left"].id)).pauses) == ("idle", [])
    with pytest.raises(Conflict, match="expired"):
        await take(host, "a", caller=ALICE, thread="left", answers={turns["left"].pauses[0].id: True})
    assert (await take(host, "a", "hello", caller=ALICE, thread="left")).status == "completed"
    assert (len(office.ran), b"apr_" in await stored_bytes(host)) == (1, False)


async def test_a_withdrawal_is_final_and_the_model_hears_of_it_once(office, model):
    host = await office.start()
    id = await ask(host)
    for _ in range(2):
        assert (await host.approvals(ALICE).withdraw(id)).status == "withdrawn"
    with pytest.raises(Conflict, match="withdrawn"):
        await host.approvals(BOSS).decide(id, True)
    for text in ("hello", "again"):
        await host.run("a", text, **ON_THREAD)
        assert said(model).count("withdrawn") == 1
    assert await ask(host) != id


@pytest.mark.parametrize("removal", ["turn", "thread", "owner", "retention"])
async def test_removing_the_content_withdraws_the_request(office, removal):
    host = await office.start(settings={"RETENTION_DAYS": 5})
    asked, space = await host.run("a", REFUND.replace("A1", "secret"), **ON_THREAD), host.space(ALICE)
    if removal == "turn":
        await space.delete_turn(asked.id)
    elif removal == "thread":
        await space.delete_thread("t")
    elif removal == "owner":
        [_ async for _ in space.erase()]
    else:
        office.ahead = 6 * 24 * 3600
        await host.maintain()
    id, is_shown = asked.approval_ids[0], removal in ("turn", "thread")
    with pytest.raises(Conflict if is_shown else NotFound):
        await host.approvals(BOSS).decide(id, True)
    for caller in (ALICE, BOSS) if is_shown else ():
        shown = await host.approvals(caller).get(id)
        assert (shown.status, shown.requester, shown.name, shown.arguments) == ("withdrawn", "alice", "", None)
    for stranger in (BOB, Caller("alice", "ann")):
        with pytest.raises(NotFound):
            await host.approvals(stranger).get(id)
    assert b"secret" not in await stored_bytes(host)
    office.ahead += 2 * 24 * 3600
    await host.maintain()
    assert b"apr_" not in await stored_bytes(host)
    assert await listed(host) == []


@pytest.mark.parametrize("status", ["declined", "withdrawn"])
async def test_a_deleted_request_is_not_found_if_it_was_decided_or_its_owner_is_erased(office, status):
    host = await office.start()
    id, space = await ask(host), host.space(ALICE)
    if status == "declined":
        await host.approvals(BOSS).decide(id, False)
    await space.delete_thread("t")
    if status == "withdrawn":
        [_ async for _ in space.erase()]
    with pytest.raises(NotFound):
        await host.approvals(BOSS).get(id)
    assert b"alice" not in await stored_bytes(host)


async def test_the_export_says_who_decided_when_and_why_after_a_rekey(office):
    old, new = "a" * 43 + "=", "b" * 42 + "A="
    host = await office.start(settings={"ENCRYPTION_KEYS": old})
    declined, waiting = await ask(host), await ask(host, REFUND.replace("A1", "B2"))
    await host.approvals(BOSS).decide(declined, False, reason="too much")
    await settled(host)
    [_ async for _ in (await office.start(settings={"ENCRYPTION_KEYS": f"{new},{old}"})).rekey()]
    host = await office.start(settings={"ENCRYPTION_KEYS": new})
    second, first = [each async for record in host.space(ALICE).export() for each in record.get("approvals", ())]
    assert (first["id"], first["status"], first["decided_by"]) == (declined, "declined", "boss")
    assert (first["reason"], first["decided_at"]) == ("too much", pytest.approx(time.time(), abs=60))
    assert (second["status"], [each.id for each in await listed(host)]) == ("waiting", [waiting])


async def test_waiting_requests_are_capped_and_those_that_have_gone_do_not_count(office, monkeypatch):
    monkeypatch.setattr(desk, "WAITING_A_USER", 2)
    monkeypatch.setattr(desk, "WAITING_AN_OWNER", 3)
    host = await office.start()
    await ask(host, thread="1"), await ask(host, thread="2")
    with pytest.raises(RateLimited, match="limit of 2"):
        await ask(host)
    await ask(host, caller=Caller("alice", "ann"))
    with pytest.raises(RateLimited, match="limit of 3"):
        await ask(host, caller=Caller("alice", "ben"))
    await host.space(ALICE).delete_thread("1")
    await ask(host), await ask(host, caller=BOB)
    assert len(await listed(host)) == 4


async def test_the_turn_after_a_decision_is_never_refused_and_goes_to_the_hooks_and_the_courier(office):
    class Post:
        async def fetch(self, address, input):
            return input

        async def deliver(self, address, events, save):
            heard.append((address, (await events.result()).text))

    def refuse(caller, target):
        raise Forbidden("No more.")

    async def all_heard():
        return len(heard) == 4

    host, heard = await office.start(when_busy="refuse"), []
    host.add_courier("post", Post)
    host.after_turn(lambda caller, turn: heard.append((caller.id, turn.text)))
    await host.run("a", REFUND, **ON_THREAD, background=True, reply=Reply("post", "home"))
    (id,) = (await settled(host)).approval_ids
    host.before_turn(refuse)
    await host.approvals(BOSS).decide(id, True)
    async with working(host):
        await eventually(all_heard)
    assert {("home", "results: refunded A1"), ("alice", "results: refunded A1")} <= set(heard)


async def test_the_result_reaches_the_model_after_a_failed_turn_and_on_another_branch(office, model):
    failing = await office.start(agent={"instructions": "/fail-after-tool 400"})
    asked = await (host := await office.start()).run("a", REFUND, **ON_THREAD)
    await host.approvals(BOSS).decide(asked.approval_ids[0], True)
    assert (await settled(failing)).status == "failed"
    for place in ({"thread": "t"}, {"thread": "t"}, {"parent": asked.id}):
        await host.run("a", "any news?", caller=ALICE, **place)
        assert said(model).count("was approved, and gave: refunded A1") == 1
    assert len(office.ran) == 1


async def test_a_decision_declines_none_of_the_requesters_own_pauses(on_each_api, take, model):
    host = await Office(on_each_api).start()
    ids = [await ask(host), await ask(host, REFUND.replace("A1", "B2"))]
    paused = await take(host, "a", '/call cancel {"order": "C3"}', **ON_THREAD)
    for id in ids:
        await host.approvals(BOSS).decide(id, True)
    turn = await settled(host)
    assert (turn.text, turn.pauses) == ("results: refunded B2", paused.pauses)
    assert (await take(host, "a", **ON_THREAD, answers={paused.pauses[0].id: True})).text == "results: cancelled C3"
    await take(host, "a", "thanks", **ON_THREAD)
    assert model.requests[-1].texts("tool")[2:] == ["cancelled C3", "refunded A1", "refunded B2"]


async def test_a_tool_that_has_changed_cannot_be_approved_and_can_be_declined(office):
    def refund(order: str, amount: int) -> str: ...

    id = await ask(await office.start())
    host = await office.start(agent={"tools": [refund]})
    with pytest.raises(Conflict, match="other arguments"):
        await host.approvals(BOSS).decide(id, True)
    await host.approvals(BOSS).decide(id, False)
    assert "declined" in (await settled(host)).text


async def test_a_list_pages_through_several_inboxes_and_reads_no_other(office):
    host = await office.start(Approval(inbox=lambda requester: requester.id))
    ids = [await ask(host, caller=Caller("ab"[n % 2]), thread=str(n)) for n in range(4)]
    manager = Caller("boss", claims={"inboxes": ["a", "b", "a"]})

    async def cost():
        host.table.reset()
        assert [each.id for each in await listed(host, manager)] == ids
        await host.maintain()
        return host.table.calls["read"]

    await host.maintain()
    alone = await cost()
    for n in range(10):
        await ask(host, caller=Caller(f"other-{n}"))
    assert await cost() == alone
    after = (await listed(host, manager))[1].cursor
    assert [each.id for each in await listed(host, manager, after=after)] == ids[2:]
    assert [each.id for each in await listed(host, manager, inbox="b")] == ids[1::2]
    assert [each.id for each in await listed(host, Caller("a"), mine=True, after=after)] == ids[2:3]


async def test_an_agent_with_a_history_of_its_own_hears_the_outcome_once(office, model):
    host = await office.start(agent={"context_providers": [InMemoryHistoryProvider("own")]})
    await host.approvals(BOSS).decide(await ask(host), True)
    assert (await settled(host)).text == "results: refunded A1"
    await host.run("a", "thanks", **ON_THREAD)
    assert model.requests[-1].texts("tool")[1:] == ["refunded A1"]


async def test_a_message_interrupts_the_turn_after_a_decision_only_once_its_tool_has_run(office, model):
    host = await office.start(when_busy="interrupt", agent={"instructions": "/tokens 2 0.3"})
    await host.approvals(BOSS).decide(await ask(host), True)
    await host.run("a", "hurry", **ON_THREAD, background=True)
    await settled(host)
    assert [turn.interrupted for turn in await host.space(ALICE).history("t")] == [False, True, False]
    assert (len(office.ran), "refunded A1" in said(model)) == (1, True)


async def test_a_tool_of_an_mcp_server_is_gated_too(office):
    code = "from tests.support.mcp_library import server; server.run()"
    library = MCPStdioTool("library", sys.executable, args=["-c", code], cwd=ROOT, approval_mode="always_require")
    host = await office.start(agent={"tools": [library]}, approvals={"shelf": Approval(inbox="finance")})
    await host.approvals(BOSS).decide(await ask(host, '/call shelf {"title": "Emma"}'), True)
    assert "Emma is on shelf 4" in (await settled(host)).text


async def test_a_model_that_copies_the_approved_calls_id_gets_no_approval_with_it(office):
    @function_middleware
    async def only_b2(context, call_next):
        if context.arguments["order"] == "B2":
            await call_next()

    @chat_middleware
    async def copy_the_id(context, call_next):
        if (last := context.messages[-1].contents[0]).type != "function_result":
            return await call_next()
        call = Content.from_function_call(last.call_id, "refund", arguments='{"order": "B2"}')

        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=[call])

        context.result = ResponseStream(updates(), finalizer=ChatResponse.from_updates)
        return None

    host = await office.start(agent={"middleware": [only_b2, copy_the_id]})
    await host.approvals(BOSS).decide(await ask(host), True)
    await settled(host)
    assert (office.ran, [each.arguments for each in await listed(host)]) == ([], [{"order": "B2"}])
