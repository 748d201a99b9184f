"""Schedules: the app's own, callers', and the model's reminders. The clock is the test's."""

import asyncio
import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from agent_framework import tool

from agentfn import (
    Caller,
    Clock,
    Conflict,
    Forbidden,
    Host,
    Invalid,
    Limits,
    NotFound,
    RateLimited,
    Reminders,
    SetupError,
    Unavailable,
)
from agentfn.addons.schedules import caller_schedules, places
from agentfn.addons.schedules.stored import due_index
from agentfn.clock import DAY
from tests.core.test_owner_records import NEW, OLD
from tests.support.hosts import ALICE, BOB, stored_bytes

OPS = Caller("ops")


class Site:
    """Instances that share a clock. `after` moves it on, and then runs the timers and the turns that they start."""

    def __init__(self, instances, time="2027-01-04T08:00:30+00:00"):
        self.instances, self.hosts, self.now = instances, [], datetime.fromisoformat(time).timestamp()

    async def start(self, agent=None, cron=None, timezone="UTC", isolate=None, limits=None, **arguments):
        own = {"clock": Clock(lambda: self.now), "isolate": isolate, "limits": limits}
        host = await self.instances.start(agent, host_arguments=own, **({"schedules": True} | arguments))
        if cron:
            host.add_schedule("digest", "a", "Sum up.", cron=cron, timezone=timezone, caller=OPS)
        self.hosts.append(host)
        return host

    async def redeploy(self, **arguments):
        self.hosts.clear()
        return await self.start(**arguments)

    async def after(self, seconds, *, work=True):
        self.now += seconds
        await asyncio.gather(*(host.maintain() for host in self.hosts))
        host = self.hosts[0]
        while work and (delivery := await host.queue.receive(0, 30)):
            await host.work(delivery.text)
            await host.queue.acknowledge(delivery)

    async def turns(self, caller=ALICE):
        space = self.hosts[0].space(caller)
        turns = [turn async for thread in space.threads() for turn in await space.all_turns(thread.id)]
        return sorted(turns, key=lambda turn: turn.created_at)

    async def run_times(self, caller=ALICE, format="%d %H:%M", zone=UTC):
        return [f"{datetime.fromtimestamp(turn.created_at, zone):{format}}" for turn in await self.turns(caller)]

    async def index(self):
        return [row async for row in due_index(self.hosts[0]).scan()]


@pytest.fixture
def site(instances):
    return Site(instances)


def call(name, **arguments):
    return f"/call {name} {json.dumps(arguments)}"


async def test_three_timers_start_one_turn_for_each_due_time(on_each_store):
    site = Site(on_each_store)
    hosts = [await site.start(cron="0 9 * * *") for _ in range(3)]
    made = await hosts[0].schedules(ALICE).create("a", "Stretch.", at="2027-01-04T10:00", timezone="Europe/Oslo")
    for seconds in (0, 3569, 1, 60):
        await site.after(seconds)
    for caller, label, text in ((OPS, "digest", "heard: Sum up."), (ALICE, made.id, "heard: Stretch.")):
        assert [(turn.label, turn.text, turn.background) for turn in await site.turns(caller)] == [(label, text, True)]
        assert await site.run_times(caller) == ["04 09:00"]
    assert (await hosts[0].schedules(ALICE).list(), await site.index()) == ([], [])


async def test_a_deploy_neither_repeats_nor_loses_a_run_and_missed_runs_become_one(site):
    await site.start(cron="0 9 * * *")
    await site.hosts[0].schedules(ALICE).create("a", "Stretch.", cron="0 9 * * *")
    await site.after(0)
    for seconds in (3600, 60, 3 * DAY + 3600, 60, DAY - 3720):
        site.now += seconds
        await site.redeploy(cron="0 9 * * *")
        await site.after(0)
    assert await site.run_times(OPS) == await site.run_times() == ["04 09:00", "07 10:01", "08 09:00"]


async def test_a_changed_cron_line_counts_from_its_deploy(site):
    await site.start(cron="0 9 1 6 *")
    await site.after(0)
    site.now += 2 * DAY
    await site.redeploy(cron="0 9 * * *")
    for seconds in (0, 3600):
        await site.after(seconds)
    assert await site.run_times(OPS) == ["06 09:00"]


async def test_a_run_is_skipped_while_the_last_has_not_ended(site):
    host = await site.start(cron="*/5 * * * *")
    await host.schedules(ALICE).create("a", "Stretch.", cron="*/5 * * * *")
    await site.after(300, work=False)
    for seconds in (300, 60, 240):
        await site.after(seconds)
    assert await site.run_times(OPS) == await site.run_times() == ["04 08:05", "04 08:15"]


@pytest.mark.parametrize(
    ("start", "cron", "expected"),
    [
        ("2027-11-07T00:10:00-04:00", "30 1 * * *", ["01:30 -0400"]),
        ("2027-11-07T01:10:00-05:00", "30 1 * * *", []),
        ("2027-03-14T00:10:00-05:00", "30 2 * * *", ["03:00 -0400"]),
    ],
)
async def test_an_hour_that_a_clock_change_repeats_or_skips_fires_once(instances, start, cron, expected):
    site = Site(instances, start)
    host = await site.start(cron=cron, timezone="America/New_York")
    await host.schedules(ALICE).create("a", "Stretch.", cron=cron, timezone="america/new york")
    for _ in range(20):
        await site.after(600)
    for caller in (OPS, ALICE):
        assert await site.run_times(caller, "%H:%M %z", ZoneInfo("America/New_York")) == expected


async def test_a_clock_that_is_set_back_repeats_no_run(site):
    host = await site.start(cron="0 9 * * *")
    await host.schedules(ALICE).create("a", "Stretch.", cron="0 9 * * *")
    for seconds in (3600, -1800, 1800, 60):
        await site.after(seconds)
    assert await site.run_times(OPS) == await site.run_times() == ["04 09:00"]


async def test_a_run_that_failed_is_not_started_again_by_a_timer_that_did_not_hear_of_it(site, monkeypatch):
    host = await site.start()
    await host.schedules(ALICE).create("a", "/fail 400", at="in 1 minute")
    run = host.run

    async def lose_the_answer(*arguments, **keywords):
        await run(*arguments, **keywords)
        raise Unavailable("The answer was lost.")

    with monkeypatch.context() as patch:
        patch.setattr(host, "run", lose_the_answer)
        await site.after(60)
    await site.after(60)
    assert ([turn.status for turn in await site.turns()], await site.index()) == (["failed"], [])


BAD = [
    ({"cron": "0 9 30 2 *"}, "cron", "never fires"),
    ({"cron": "0 9 * * * *"}, "cron", "five fields"),
    ({"cron": "61 9 * * *"}, "cron", "bad minute"),
    ({"cron": "0 9 1 12 *"}, "cron", "does not fire in that time"),
    ({"cron": "* * * * *"}, "cron", "one run in 5 minutes"),
    ({"cron": "0,58 22,23 1 2 *"}, "cron", "one run in 5 minutes"),
    ({"cron": "0 9 * * *", "timezone": "Mars/Base"}, "timezone", "not a time zone"),
    ({"cron": "0 9 * * *", "timezone": "../Europe"}, "timezone", "not a time zone"),
    ({"cron": "0 9 * * *", "timezone": "Europe"}, "timezone", "not a time zone"),
    ({"cron": "0 9 * * *", "at": "in 1 hour"}, "cron", "either"),
    ({}, "cron", "either"),
    ({"at": "Friday"}, "at", "date and time"),
    ({"at": "2027-01-08"}, "at", "date and time"),
    ({"at": "2027-01-04T08:30", "timezone": "Europe/Oslo"}, "at", "in the past"),
    ({"at": "9999-12-31T23:59:59-12:00"}, "at", "90 days"),
    ({"at": "in 1 hour", "input": " "}, "input", "not empty"),
    ({"at": "in 1 hour", "input": "x" * 8001}, "input", "8,000"),
    ({"at": "in 1 hour", "target": "plain"}, "target", "takes no schedules"),
]


async def test_bad_input_is_named_and_nothing_is_stored(site):
    host = await site.start()
    host.add_agent("plain", site.instances.agent)
    for arguments, param, message in BAD:
        with pytest.raises(Invalid, match=message) as refusal:
            await host.schedules(ALICE).create(**({"target": "a", "input": "Stretch."} | arguments))
        assert refusal.value.param == param
    thread = (await (await site.start()).run("a", "hi", caller=BOB)).thread_id
    with pytest.raises(NotFound):
        await host.schedules(ALICE).create("a", "Stretch.", at="in 1 hour", thread=thread)
    assert host.table.calls["write"] == 0


async def test_times_are_read_as_people_write_them(site):
    schedules = (await site.start()).schedules(ALICE)
    forms = [
        {"at": " 2027-01-04t09:00:30z\r\n"},
        {"at": "2027-01-04 10:00:30", "timezone": " europe/oslo "},
        {"at": "2027-01-04T04:00:30-05:00", "timezone": "Europe/Oslo", "cron": None},
        {"at": "In 60 Minutes", "timezone": ""},
    ]
    assert {(await schedules.create("A", "Stretch.", **form)).next_run_at for form in forms} == {site.now + 3600}
    assert (await schedules.create("a", "Stretch.", cron=" 0  9 * *\tmon-FRI\n")).next_run_at == site.now + 3570


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cron": "0 9 31 4 *"}, "never fires"),
        ({"timezone": "Oslo"}, "not a time zone"),
        ({"target": "missing"}, "no target named"),
        ({"target": "unstored"}, "store=False"),
        ({"input": ""}, "empty"),
        ({"caller": "ops"}, "must be a Caller"),
        ({"name": "digest"}, "already a schedule"),
    ],
)
async def test_a_mistake_in_the_apps_schedule_stops_the_start(site, arguments, message):
    host = await site.start(cron="0 9 * * *")
    host.add_agent("unstored", site.instances.agent, store=False)
    sound = {"name": "other", "target": "a", "input": "Sum up.", "cron": "0 9 * * *", "caller": OPS}
    with pytest.raises(SetupError, match=message):
        host.add_schedule(**(sound | arguments))


def test_schedules_are_refused_on_a_target_that_stores_nothing(instances):
    with pytest.raises(SetupError, match="store=False"):
        Host().add_agent("a", instances.agent, store=False, schedules=True)


async def test_the_cap_holds_when_many_create_at_once_and_a_retry_key_makes_one(site, monkeypatch):
    monkeypatch.setattr(caller_schedules, "MOST_SCHEDULES", 4)
    both = [(await site.start()).schedules(ALICE) for _ in range(2)]
    same = await asyncio.gather(*(each.create("a", "Once.", at="in 1 hour", idempotency_key="k") for each in both))
    assert same[0] == same[1]
    for input, at in (("Other.", "in 1 hour"), ("Once.", "in 2 hours")):
        with pytest.raises(Conflict, match="another schedule"):
            await both[0].create("a", input, at=at, idempotency_key="k")
    tries = (both[n % 2].create("a", "Stretch.", at="in 1 hour") for n in range(6))
    refused = [each for each in await asyncio.gather(*tries, return_exceptions=True) if isinstance(each, Exception)]
    assert [each.code for each in refused] == ["too_many_schedules"] * 3
    assert len(await both[0].list()) == len(await site.index()) == 4


async def test_naming_more_users_does_not_get_round_the_cap(site, monkeypatch):
    async def create(user, owner="alice"):
        return await host.schedules(Caller(owner, user)).create("a", "Stretch.", at="in 1 hour")

    monkeypatch.setattr(places, "PLACES", 2)
    host = await site.start()
    first, _ = await create("ann"), await create("ben")
    for _ in range(2):
        with pytest.raises(Invalid, match="limit of 2 schedules"):
            await create("cat")
        site.now += 61
    assert len(await site.index()) == 2
    await create("cat", "bob")
    await host.schedules(Caller("alice", "ann")).delete(first.id)
    await create("cat")


async def test_only_its_owner_reaches_a_schedule_and_a_deleted_one_does_not_run(site):
    host = await site.start()
    made = await host.schedules(ALICE).create("a", "Stretch.", at="in 1 minute")
    for other in (BOB, Caller("alice", "u"), Caller("alice", claims={"agentfn_room": "chat:1"})):
        assert await host.schedules(other).list() == []
        with pytest.raises(NotFound):
            await host.schedules(other).delete(made.id)
    assert await host.schedules(ALICE).get(made.id) == made
    await host.schedules(ALICE).delete(made.id)
    await site.after(60)
    assert (await site.turns(), await site.index()) == ([], [])


@pytest.mark.parametrize(("settings", "days"), [({}, 90), ({"RETENTION_DAYS": 10}, 10)])
async def test_a_schedule_expires_and_no_later_than_retention_would_remove_it(site, settings, days):
    host = await site.start(settings=settings)
    made = await host.schedules(ALICE).create("a", "Stretch.", cron="0 8 * * *")
    await host.schedules(BOB).create("a", "Stale.", cron="0 8 * * *")
    assert made.expires_at == site.now + days * DAY
    await site.after(days * DAY)
    assert (len(await site.turns()), await host.schedules(ALICE).list()) == (1, [])
    await host.schedules(ALICE).create("a", "Stale.", at="in 1 hour")
    await site.after((days + 2) * DAY)
    assert "Stale." not in [turn.input[0].text for turn in await site.turns()]
    assert await host.schedules(ALICE).list() == []


async def test_each_run_checks_authorize_and_the_api_key_again(site):
    keys, allowed = {"API_KEYS": "alice=alice-key-0123456789"}, {"alice", "bob"}
    host = await site.start(settings=keys, authorize=lambda caller: caller.id in allowed)
    for caller in (Caller("alice", token="the-token"), BOB):
        await host.schedules(caller).create("a", "Stretch.", cron="0 * * * *")
    assert b"the-token" not in await stored_bytes(host)
    await site.after(3600)
    allowed.remove("bob")
    host = await site.redeploy(authorize=lambda caller: caller.id in allowed)
    await site.after(3600)
    allowed.add("bob")
    errors = [(await host.schedules(caller).list())[0].last_error for caller in (ALICE, BOB)]
    assert errors == ["The caller who made this schedule is no longer listed.", "This caller may not use `a`."]
    assert await site.run_times(ALICE) == await site.run_times(BOB) == ["04 09:00"]


async def test_a_run_that_a_limit_refuses_is_tried_again_for_an_hour(site):
    host, full = await site.start(), {"alice", "bob"}

    @host.before_turn
    def limit(caller, target):
        if caller.id in full:
            raise RateLimited("Too many turns.")

    for caller in (ALICE, BOB):
        await host.schedules(caller).create("a", "Stretch.", at="in 1 minute")
    await site.after(60)
    assert (await host.schedules(ALICE).list())[0].last_error == "Too many turns."
    full.remove("alice")
    for seconds in (60, 3600):
        await site.after(seconds)
    assert (await site.run_times(), await site.run_times(BOB), await site.index()) == (["04 08:02"], [], [])


@pytest.mark.parametrize("earlier", [[], ["hello"]])
async def test_a_scheduled_turn_declines_no_pause(site, earlier):
    @tool(approval_mode="always_require")
    def refund() -> str:
        """Refund."""
        return "refunded"

    host = await site.start(site.instances.agent(tools=[refund]))
    for text in [*earlier, "/call refund"]:
        paused = await host.run("a", text, caller=ALICE, thread="t")
    await host.schedules(ALICE).create("a", "Stretch.", at="in 1 minute", thread="t")
    await site.after(60)
    assert (await site.turns())[-1].text == f"heard: {' | '.join([*earlier, 'Stretch.'])}"
    answered = await host.run("a", caller=ALICE, thread="t", answers={paused.pauses[0].id: True})
    assert answered.text == "results: refunded"


@pytest.mark.parametrize("when_busy", ["refuse", "interrupt"])
async def test_a_scheduled_turn_waits_for_the_turn_ahead(site, when_busy):
    host = await site.start(when_busy=when_busy)
    await host.run("a", "hello", caller=ALICE, thread="t", background=True)
    await host.schedules(ALICE).create("a", "Stretch.", at="in 1 second", thread="t")
    await site.after(1)
    assert [turn.text for turn in await site.turns()] == ["heard: hello", "heard: hello | Stretch."]


async def test_runs_count_against_their_callers_limits(site):
    host = await site.start(limits=Limits(turns_per_minute=1))
    for seconds in (10, 11):
        await host.schedules(ALICE).create("a", "Stretch.", at=f"in {seconds} seconds")
    for seconds in (10, 1):
        await site.after(seconds)
    (waiting,) = await host.schedules(ALICE).list()
    assert "turns_per_minute" in waiting.last_error
    await site.after(120)
    assert await site.run_times() == ["04 08:00", "04 08:02"]


async def test_a_schedule_ends_with_its_thread(site):
    host = await site.start()
    for name in ("gone", "made again"):
        await host.run("a", "hello", caller=ALICE, thread=name)
        await host.schedules(ALICE).create("a", "Stretch.", cron="0 * * * *", thread=name)
        site.now += 5
        await host.space(ALICE).delete_thread(name, "a")
    await host.run("a", "hello", caller=ALICE, thread="made again")
    await site.after(3600)
    assert (len(await site.turns()), await host.schedules(ALICE).list(), await site.index()) == (1, [], [])


async def test_a_run_that_was_claimed_before_an_erase_stores_nothing_after_it(site):
    host = await site.start()
    await host.schedules(ALICE).create("a", "secret", at="in 1 minute")

    @host.before_turn
    async def erase_now(caller, target):
        async for _ in host.space(ALICE).erase():
            pass

    await site.after(60)
    assert await site.turns() == []
    assert b"secret" not in await stored_bytes(host)


async def test_export_erase_and_rekey_cover_schedules(site):
    host = await site.start(settings={"ENCRYPTION_KEYS": OLD})
    for caller in (ALICE, BOB):
        await host.schedules(caller).create("a", "secret", at="in 1 hour")
    assert b"secret" not in await stored_bytes(host)
    assert "alice" not in str(await site.index())
    async for _ in (await site.redeploy(settings={"ENCRYPTION_KEYS": f"{NEW},{OLD}"})).rekey():
        pass
    host = await site.redeploy(settings={"ENCRYPTION_KEYS": NEW})
    assert [record["value"]["input"] async for record in host.space(ALICE).export()] == ["secret"]
    async for _ in host.space(ALICE).erase():
        pass
    await site.after(3600)
    assert (len(await site.turns()), len(await site.turns(BOB)), await site.index()) == (0, 1, [])


async def test_the_timer_reads_no_more_for_schedules_that_are_not_due(site):
    host, costs = await site.start(), []
    await site.after(0)
    for others in (0, 40):
        for number in range(others):
            await host.schedules(Caller(f"other-{number}")).create("a", "Later.", at="in 2 days")
        await host.schedules(Caller(f"due-{others}")).create("a", "Stretch.", at="in 1 minute")
        host.table.reset()
        await site.after(60, work=False)
        costs.append((host.table.calls.total(), host.table.rows_read))
        await site.after(0)
    assert costs[0] == costs[1]


async def test_the_model_sets_lists_and_cancels_reminders_and_a_scheduled_turn_sets_none(site, take):
    host = await site.start(site.instances.agent(context_providers=[Reminders("Europe/Oslo")]))

    async def ask(name, **arguments):
        return (await take(host, "a", call(name, **arguments), caller=ALICE, thread="t")).text.removeprefix("results: ")

    again = call("create_schedule", input="Again.", at="in 1 hour")
    assert json.loads(await ask("create_schedule", input=again, at="2027-01-08T09:00"))["next_run"] == (
        "Fri 2027-01-08 09:00"
    )
    assert "Monday 2027-01-04, and the time is between 09:00" in site.instances.model.requests[-1].texts("system")[0]
    daily = json.loads(await ask("create_schedule", input="Daily.", cron="0 7 * * *"))
    assert "not a time zone" in await ask("create_schedule", input="x", at="in 1 hour", timezone="Oslo")
    assert len(json.loads(await ask("list_schedules"))) == 2
    assert json.loads(await ask("delete_schedule", id=daily["id"]))["deleted"]
    await site.after(4 * DAY)
    last = (await host.space(ALICE).history("t", "a"))[-1]
    assert last.text == "results: Error: A scheduled turn cannot create a schedule."
    assert await host.schedules(ALICE).list() == []


async def test_a_turn_that_is_not_stored_sets_no_reminder(site):
    host = await site.start(site.instances.agent(context_providers=[Reminders()]))
    turn = await host.run("a", call("create_schedule", input="x", at="in 1 hour"), caller=ALICE, store=False)
    assert ("is not stored" in turn.text, await site.index()) == (True, [])


async def test_reminders_on_a_target_with_no_schedules_is_a_mistake_in_the_app(site):
    host = await site.start(site.instances.agent(context_providers=[Reminders()]), schedules=False)
    with pytest.raises(Unavailable, match="not set up"):
        await host.run("a", "hello", caller=ALICE)


async def test_a_schedule_does_not_follow_its_caller_into_another_space(site):
    await (await site.start()).schedules(ALICE).create("a", "secret", at="in 1 minute")
    await site.redeploy(isolate=lambda _: "everyone")
    await site.after(60)
    assert await site.turns() == []
    with pytest.raises(Forbidden, match="scheduled turn"):
        await (
            site.hosts[0].schedules(Caller("alice", claims={"agentfn_schedule": "x"})).create("a", "x", at="in 1 hour")
        )
