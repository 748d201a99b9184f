"""The promises of limits, usage, webhooks and A2A push: with each call failed in turn, at random, and in bursts."""

import asyncio
import itertools
from functools import partial

import pytest

from agentfn import Caller, Limits, RateLimited
from agentfn.addons.limits import counting
from agentfn_serve.a2a import push
from tests.faults.audit import Broken
from tests.faults.metering import MeteredSimulation, MeteredWorld, audit
from tests.faults.pushing import PushClients, receiving
from tests.faults.scenarios import SCENARIOS
from tests.faults.sweep import Blow, in_turn, run_seed, sweep
from tests.faults.world import Fault, live


async def a2a_push(clients):
    await clients.watch("dave")
    yield
    await clients.watch("carol", background=True)
    await clients.erase("dave")


async def a2a_push_with_no_retry(clients):
    yield
    await clients.watch("carol", background=True, tries=1)
    await clients.watch("dave", "refund", cancel=True, tries=1)


STORIES = {name: SCENARIOS[name] for name in ("first_turn", "hooks_on_a_turn_with_no_thread", "background_approval")}
STORIES["a2a_push"] = a2a_push


async def play(story, blow):
    world = MeteredWorld()
    clients = PushClients(world, in_turn(world, world.start()))
    steps = story(clients)
    with receiving(world):
        await anext(steps)
        await asyncio.sleep(1)
        world.weather = blow
        await anext(steps, None)
        await asyncio.sleep(2)
        await audit(clients)
    return world


@pytest.mark.parametrize("name", STORIES)
def test_the_promises_hold_whichever_call_fails(name):
    sweep(name, partial(play, STORIES[name]))


def test_a_task_is_pushed_if_its_instance_dies_and_its_client_never_tries_again():
    sweep("no retry", partial(play, a2a_push_with_no_retry), only=("write",), faults=(Fault.DEATH_AFTER,))


simulate = partial(run_seed, MeteredSimulation)


def test_the_promises_hold_under_random_faults():
    for seed in range(15):
        simulate(seed)


def test_it_finds_a_turn_that_is_counted_twice_if_a_repeat_is_not_told(monkeypatch):
    keys = itertools.count()
    monkeypatch.setattr(counting._Ended, "counted_key", property(lambda _: f"c.{next(keys)}"))
    with pytest.raises(Broken, match="Counted once"):
        list(map(simulate, range(200)))


def test_it_finds_a_push_that_is_never_sent(monkeypatch):
    monkeypatch.setattr(push, "_post_later", lambda *_: asyncio.sleep(0))
    with pytest.raises(Broken, match="Push: nothing told"):
        live(play(a2a_push, Blow()))


def test_it_finds_credentials_that_an_erase_leaves(monkeypatch):
    monkeypatch.setattr("tests.faults.clients.erase", lambda _: asyncio.sleep(0))
    with pytest.raises(Broken, match="Push: credentials outlived"):
        live(play(a2a_push, Blow()))


@pytest.mark.parametrize("name", ["concurrent", "turns_per_minute"])
@pytest.mark.parametrize("seed", range(6))
def test_a_burst_is_admitted_up_to_the_limit_and_at_most_one_more_for_each_other_instance(name, seed):
    async def burst():
        world = MeteredWorld(seed)
        most, count = world.random.choice((1, 5, 20, 40)), world.random.choice((1, 3, 8))
        world.limits, world.latency, world.thinking = Limits(**{name: most}), world.random.choice((0.005, 0.1)), (30,)
        instances = [world.start(worker=False) for _ in range(count)]

        async def send():
            await asyncio.sleep(world.random.random() * world.latency * (seed % 3))
            ask = world.random.choice(instances).ask
            try:
                return bool(await ask(lambda host: host.run("clerk", "hi", caller=Caller("alice"), store=False)))
            except RateLimited:
                return False

        return most, sum(await asyncio.gather(*(send() for _ in range(40)))), count

    most, admitted, instances = live(burst())
    assert most <= admitted < most + instances
