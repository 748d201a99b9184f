"""Limits on an owner's turns and tokens. Each host is an instance, and all share one store."""

import asyncio
import time
from datetime import UTC, datetime

import pytest
from agent_framework import tool

from agentfn import AgentfnError, Caller, Clock, Limits, RateLimited, SetupError, Unavailable
from agentfn.testing import run_queued
from tests.support.hosts import ALICE, BOB, eventually, working

NOON = datetime(2031, 12, 30, 12, tzinfo=UTC).timestamp()


class Time:
    """A clock that runs, and can be put forward."""

    def __init__(self):
        self.ahead = NOON - time.time()
        self.clock = Clock(lambda: time.time() + self.ahead)


async def start(instances, limits, agent=None, *, clock=None, **settings):
    return await instances.start(agent, settings=settings, host_arguments={"limits": limits, "clock": clock})


async def refusal(host, caller=ALICE, **arguments):
    with pytest.raises(RateLimited) as raised:
        await host.run("a", "hi", caller=caller, **arguments)
    return raised.value


async def test_turns_per_minute_are_exact_across_instances_and_a_refusal_stores_nothing(instances, take):
    now = Time()
    hosts = [await start(instances, Limits(turns_per_minute=3), clock=now.clock) for _ in range(2)]
    await take(hosts[0], "a", "hi", caller=ALICE)
    now.ahead += 30
    for host in hosts:
        await take(host, "a", "hi", caller=ALICE, store=host is hosts[0])
    hosts[0].table.reset()
    error = await refusal(hosts[0], thread="new")
    assert (error.param, hosts[0].table.calls["write"]) == ("turns_per_minute", 0)
    assert 0 < error.retry_after <= 30
    await hosts[0].run("a", "hi", caller=BOB)
    now.ahead += error.retry_after
    await hosts[1].run("a", "hi", caller=ALICE)
    await refusal(hosts[0])


async def test_concurrent_counts_a_turn_for_as_long_as_it_runs_and_no_longer(instances, model, take):
    one, two = [await start(instances, Limits(concurrent=1), LEASE_SECONDS=0.6) for _ in range(2)]
    running = asyncio.create_task(take(one, "a", "/gate g", caller=ALICE))
    await model.gate("g").reached()
    await asyncio.sleep(1)
    assert (await refusal(two)).param == "concurrent"
    model.gate("g").release()
    await running
    for host in (two, one):
        await take(host, "a", "hi", caller=ALICE)


async def test_a_queued_turn_holds_its_share_until_it_is_cancelled(instances):
    now = Time()
    host = await start(instances, Limits(concurrent=1), clock=now.clock)
    queued = await host.run("a", "hi", caller=ALICE, background=True)
    now.ahead += 600
    await refusal(host, background=True)
    await host.space(ALICE).cancel(queued.id)
    await run_queued(host)
    await host.run("a", "hi", caller=ALICE)


async def test_a_request_that_never_becomes_a_turn_gives_its_share_back(instances):
    host = await start(instances, Limits(concurrent=1, turns_per_minute=1))
    for arguments in ({"thread": f"conv_{'0' * 32}"}, {"thread": "t", "answers": {"unknown": True}}):
        for background in (False, True):
            with pytest.raises(AgentfnError) as raised:
                await host.run("a", "hi", caller=ALICE, background=background, **arguments)
            assert raised.value.status in (400, 404)
    await host.run("a", "hi", caller=ALICE)


async def test_at_a_limit_a_retry_a_read_and_an_erase_work_and_the_erase_resets_nothing(instances):
    host = await start(instances, Limits(turns_per_minute=1))
    first = await host.run("a", "hi", caller=ALICE, idempotency_key="k")
    assert (await host.run("a", "hi", caller=ALICE, idempotency_key="k")).id == first.id
    assert (await host.space(ALICE).turn(first.id)).text == first.text
    assert [count async for count in host.space(ALICE).erase()] == [1]
    await refusal(host)


@pytest.mark.parametrize("background", [False, True])
async def test_an_answer_that_is_refused_at_a_limit_leaves_its_pause_standing(instances, background):
    now, refund = Time(), tool(lambda: "refunded", name="refund", approval_mode="always_require")
    host = await start(instances, Limits(turns_per_minute=1), instances.agent(tools=[refund]), clock=now.clock)
    paused = await host.run("a", "/call refund", caller=ALICE)
    with pytest.raises(RateLimited):
        await host.run("a", caller=ALICE, answers={paused.pauses[0].id: False}, background=background)
    now.ahead += 60
    assert "refunded" in (await host.run("a", caller=ALICE, answers={paused.pauses[0].id: True})).text


async def test_each_user_has_its_own_count_within_its_owners(instances):
    host = await start(instances, lambda _: [Limits(turns_per_minute=3), Limits(turns_per_minute=1, per="user")])
    for user in ("x", None):
        await host.run("a", "hi", caller=Caller("alice", user))
        assert "This user's limit" in (await refusal(host, Caller("alice", user))).message
    await host.run("a", "hi", caller=Caller("alice", "y"))
    assert (await refusal(host, Caller("alice", "z"))).message.startswith("The limit")


@pytest.mark.parametrize(("name", "hours"), [("tokens_per_day", 12), ("tokens_per_month", 36)])
@pytest.mark.parametrize("per", ["owner", "user"])
async def test_a_spent_budget_starts_again_at_midnight_utc(instances, name, hours, per):
    now = Time()
    one, two = [await start(instances, Limits(**{name: 100}, per=per), clock=now.clock) for _ in range(2)]
    for host in (one, two):
        await host.run("a", "/tokens 50", caller=ALICE)
    error = await refusal(one)
    assert (error.code, error.param, round(error.retry_after / 3600)) == ("token_budget_spent", name, hours)
    now.ahead += error.retry_after - 30
    await refusal(two)
    now.ahead += 30
    await two.run("a", "hi", caller=ALICE)


async def test_a_budget_stops_a_loop_at_its_next_model_call(instances, model, take):
    async def research() -> str:
        """Ask a client of the tool's own, again and again."""
        return str([await instances.agent().run("/tokens 40") for _ in range(20)])

    host = await start(instances, Limits(tokens_per_day=100), instances.agent(tools=[research]))
    with pytest.raises(RateLimited, match="tokens_per_day"):
        (await take(host, "a", "/call research", caller=ALICE)).unless_failed()
    assert len(model.requests) == 4


async def test_a_running_turns_tokens_count_on_other_instances(instances):
    called, finish = asyncio.Event(), asyncio.Event()

    async def slow() -> str:
        """Take long."""
        called.set()
        return str(await finish.wait())

    async def is_refused():
        return isinstance(
            (await asyncio.gather(two.run("a", caller=ALICE, **probe), return_exceptions=True))[0], RateLimited
        )

    probe = {"input": "hi", "thread": f"conv_{'0' * 32}"}  # It is admitted and then not found, so it uses nothing.
    one, two = [await start(instances, Limits(tokens_per_day=3), instances.agent(tools=[slow])) for _ in range(2)]
    running = asyncio.create_task(one.run("a", "/call slow", caller=ALICE))
    await called.wait()
    await eventually(is_refused)
    finish.set()
    with pytest.raises(RateLimited):
        await running


async def test_a_queued_turn_finds_the_budget_that_was_spent_meanwhile(instances, model):
    host = await start(instances, Limits(tokens_per_day=10))
    queued = await host.run("a", "hi", caller=ALICE, background=True)
    await host.run("a", "/tokens 10", caller=ALICE)
    async with working(host):
        ended = await host.space(ALICE).follow(queued.id).result()
    assert (ended.error.code, len(model.requests)) == ("token_budget_spent", 1)


async def test_what_a_turn_reads_does_not_grow_with_earlier_turns_or_instances(instances):
    limits = Limits(turns_per_minute=1000, concurrent=5, tokens_per_day=10**6)
    for _ in range(4):
        host = await start(instances, limits)
        for _ in range(2):
            await host.run("a", "hi", caller=ALICE, thread="t")
    host.table.reset()
    await host.run("a", "hi", caller=ALICE, thread="t")
    assert (host.table.calls, host.table.rows_read) == ({"read": 1, "write": 6}, 1)


async def test_limits_add_two_round_trips_before_the_model_is_called(instances, model, monkeypatch):
    """Each call takes one tick longer than the latest that had ended when it began."""

    async def round_trips(host):
        await host.run("a", "hi", caller=ALICE, thread="t")
        ticks, heard = [0], len(model.requests)

        def counted(call):
            async def slow(*arguments):
                tick, early = max(ticks) + 1, len(model.requests) == heard
                await asyncio.sleep(0.05)
                result = await call(*arguments)
                ticks.extend([tick] * early)
                return result

            return slow

        for name in ("read", "write"):
            monkeypatch.setattr(host.table, name, counted(getattr(host.table, name)))
        await host.run("a", "hi", caller=ALICE, thread="t")
        return max(ticks)

    limited = await start(
        instances, [Limits(concurrent=5, tokens_per_day=10**6), Limits(turns_per_minute=9, per="user")]
    )
    assert await round_trips(limited) == await round_trips(await instances.start()) + 2


async def test_no_turn_runs_if_the_limits_cannot_be_worked_out_or_read(instances, model, monkeypatch):
    async def away(*_):
        raise Unavailable("The store is away.")

    for wrong in (lambda caller: caller.claims["plan"], lambda _: {"concurrent": 1}):
        with pytest.raises(AgentfnError, match="server failed"):
            await (await start(instances, wrong)).run("a", "hi", caller=ALICE)
    host = await start(instances, Limits(concurrent=1))
    monkeypatch.setattr(host.table, "read", away)
    with pytest.raises(Unavailable):
        await host.run("a", "hi", caller=ALICE, store=False)
    assert model.requests == []


@pytest.mark.parametrize("name", ["turns_per_minute", "concurrent", "tokens_per_day", "tokens_per_month"])
async def test_a_limit_of_zero_admits_nothing_and_none_admits_all(instances, name):
    async def limits(caller):
        return Limits(**{name: 0}) if caller == ALICE else None

    host = await start(instances, limits)
    assert (await refusal(host)).param == name
    await host.run("a", "hi", caller=BOB)


@pytest.mark.parametrize("wrong", [{"concurrent": -1}, {"tokens_per_day": "5"}, {"concurrent": True}, {"per": "org"}])
def test_a_bad_limit_stops_the_start_by_name(wrong):
    with pytest.raises(SetupError, match=next(iter(wrong))):
        Limits(**wrong)
