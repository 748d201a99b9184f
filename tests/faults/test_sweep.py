"""Fails each store and queue call of each scenario in turn, in every way, and then audits the promises."""

import asyncio
from functools import partial

import pytest

from tests.faults.audit import audit
from tests.faults.clients import Clients
from tests.faults.scenarios import SCENARIOS
from tests.faults.sweep import in_turn, sweep
from tests.faults.world import World


async def play(name, blow):
    """Requests go in turn to an instance that has seen the thread and to one that has not."""
    world = World(workflows="workflow" in name, hooks="hooks" in name)
    warm = world.start()
    clients = Clients(world, lambda: warm)
    story = SCENARIOS[name](clients)
    await anext(story)
    clients.route = in_turn(world, warm, world.start())
    world.weather = blow
    await anext(story, None)
    await asyncio.sleep(2)  # Background work goes on under the same weather.
    await audit(clients)
    return world


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_promises_hold_whichever_call_fails(name):
    sweep(name, partial(play, name))
