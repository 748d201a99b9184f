"""The promises of memory and schedules, with each call failed in turn, and under random faults."""

import asyncio
import itertools
from functools import partial

import pytest

from agentfn.addons.memory import views
from agentfn.addons.schedules import caller_runs
from tests.faults.audit import Broken
from tests.faults.keeping import DUE_IN, KeepingClients, KeepingSimulation, KeepingWorld, audit, settle_in
from tests.faults.sweep import in_turn, run_seed, sweep


async def two_instances_edit_one_file(clients):
    await clients.remember()
    yield
    await asyncio.gather(clients.remember(), clients.remember())


async def a_reminder_is_set(clients):
    yield
    await clients.remind()


async def three_timers_run_a_reminder(clients):
    await clients.remind(seconds=0)
    yield
    await clients.timers(3)


async def two_timers_run_the_apps_schedule(clients):
    await asyncio.sleep(DUE_IN)
    yield
    await clients.timers(2)


async def an_erase_meets_a_reminder(clients):
    await clients.remind(seconds=0)
    yield
    await asyncio.gather(clients.timers(), clients.erase("alice"))


STORIES = [
    two_instances_edit_one_file,
    a_reminder_is_set,
    three_timers_run_a_reminder,
    two_timers_run_the_apps_schedule,
    an_erase_meets_a_reminder,
]


async def play(story, blow):
    world = KeepingWorld()
    clients = KeepingClients(world, in_turn(world, await settle_in(world), world.start()))
    steps = story(clients)
    await anext(steps)
    world.weather = blow
    await anext(steps, None)
    await audit(clients)
    return world


@pytest.mark.parametrize("story", STORIES)
def test_the_promises_hold_whichever_write_fails(story):
    """Most of a timer's calls are reads of empty partitions, so failed reads are left to the simulation."""
    sweep(story.__name__, partial(play, story), only=("write", "send"))


simulate = partial(run_seed, KeepingSimulation)


def test_the_promises_hold_under_random_faults():
    for seed in range(40):
        simulate(seed)


def test_it_finds_a_lost_edit_if_a_write_does_not_check_what_was_read(monkeypatch):
    monkeypatch.setattr(views, "_require_unchanged", lambda now, seen: None)
    with pytest.raises(Broken, match="No lost edit"):
        list(map(simulate, range(200)))


def test_it_finds_a_second_run_if_each_try_has_a_key_of_its_own(monkeypatch):
    start, tries = caller_runs._CallerRunner.start, itertools.count()
    monkeypatch.setattr(caller_runs._CallerRunner, "start", lambda self, due: start(self, due + next(tries)))
    with pytest.raises(Broken, match="One run"):
        list(map(simulate, range(200)))
