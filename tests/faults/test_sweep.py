"""Fails each store and queue call of each scenario in turn, in every way, and then audits the promises."""

import asyncio
import itertools
import math

import pytest

from tests.faults.audit import audit
from tests.faults.clients import Clients
from tests.faults.scenarios import SCENARIOS
from tests.faults.world import LEASE, Fault, World, live

OUTAGES = (Fault.BEFORE, Fault.AFTER, Fault.LATE)
BLOWS = (*OUTAGES, Fault.STALL, Fault.DEATH_BEFORE, Fault.DEATH_AFTER)


class Blow:
    """The weather that hits one call or, if it lasts, all that its instance then makes for two leases."""

    def __init__(self, number=None, fault=None, lasts=False):
        self.number, self.fault, self.lasts = number, fault, lasts
        self.calls, self._victim, self._until = [], None, -math.inf

    def __call__(self, instance, call):
        now = instance.loop.time()
        self.calls.append(call)
        if len(self.calls) - 1 == self.number:
            self._victim, self._until = instance, now + 2 * LEASE
            return self.fault
        return self.fault if self.lasts and instance is self._victim and now < self._until else None

    def __repr__(self):
        return f"call {self.number} {self.fault.value}{', as do the next' if self.lasts else ''}"


async def play(name, blow):
    """Requests go in turn to an instance that has seen the thread and to one that has not."""
    world = World(workflows="workflow" in name, hooks="hooks" in name)
    warm = world.start()
    clients = Clients(world, lambda: warm)
    story = SCENARIOS[name](clients)
    await anext(story)
    instances = itertools.cycle([warm, world.start()])
    clients.route = lambda: instance if not (instance := next(instances)).death.done() else world.start()
    world.weather = blow
    await anext(story, None)
    await asyncio.sleep(2)  # Background work goes on under the same weather.
    await audit(clients)
    return world


def blows_for(calls):
    for number, call in enumerate(calls):
        # A read has no effect, so it is all one when it fails.
        faults = (Fault.BEFORE, Fault.STALL, Fault.DEATH_BEFORE) if call == "read" else BLOWS
        yield from (Blow(number, fault) for fault in faults)
        yield from (Blow(number, fault, lasts=True) for fault in faults if fault in OUTAGES)


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_promises_hold_whichever_call_fails(name):
    live(play(name, calm := Blow()))
    blows = list(blows_for(calm.calls))
    for blow in blows:
        try:
            assert live(play(name, blow)).faults[blow.fault], "The fault was never injected."
        except Exception as error:
            error.add_note(f"In {name}, {blow}. Its calls are: {' '.join(calm.calls)}")
            raise
    assert blows
    print(f"{name}: {len(calm.calls)} calls, {len(blows)} runs")
