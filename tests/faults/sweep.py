"""What every sweep shares: it plays a story once to list its calls, and then once for each way that each can fail."""

import itertools
import math

from tests.faults.world import LEASE, Fault, live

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


def _blows_for(calls):
    for number, call in enumerate(calls):
        # A read has no effect, so it is all one when it fails.
        faults = (Fault.BEFORE, Fault.STALL, Fault.DEATH_BEFORE) if call == "read" else BLOWS
        yield from (Blow(number, fault) for fault in faults)
        yield from (Blow(number, fault, lasts=True) for fault in faults if fault in OUTAGES)


def sweep(name, play, *, only=None, faults=BLOWS, step=1):
    """`play(blow)` audits one run and returns its world. `only` names the kinds of call to fail, if not all."""
    live(play(calm := Blow()))
    blows = [blow for blow in _blows_for(calm.calls) if only is None or calm.calls[blow.number] in only]
    blows = [blow for blow in blows if blow.fault in faults][::step]
    for blow in blows:
        try:
            assert live(play(blow)).faults[blow.fault], "The fault was never injected."
        except Exception as error:
            error.add_note(f"In {name}, {blow}. Its calls are: {' '.join(calm.calls)}")
            raise
    assert blows
    print(f"{name}: {len(calm.calls)} calls, {len(blows)} runs")


def in_turn(world, *instances):
    """A route to each of these instances in turn, and to a new one in place of any that has died."""
    turns = itertools.cycle(instances)
    return lambda: instance if not (instance := next(turns)).death.done() else world.start()


def run_seed(make_simulation, seed):
    """Run one seed of a simulation, and name the seed if it fails."""

    async def story():
        return await make_simulation(seed).run()

    try:
        live(story())
    except Exception as error:
        error.add_note(f"Its seed is {seed}.")
        raise
