"""The sweep and the simulation, for approval by someone else and for interruptions."""

import asyncio
import os
from functools import partial

import pytest
from msgspec.structs import replace

from agentfn import referrals
from agentfn.tables import Put
from agentfn.threads.thread import Change
from tests.faults.approvals import STORIES, Office, People, audit, random_history
from tests.faults.audit import Broken
from tests.faults.sweep import in_turn, sweep
from tests.faults.world import live

SEEDS, STEP = (500, 1) if os.environ.get("ALL_FAULTS") else (40, 7)
"""The suite runs every seventh blow of the sweep. A call has three to nine, so each kind comes up."""


async def play(name, blow):
    world = Office(workflows="workflow" in name)
    warm = world.start()
    people = People(world, lambda: warm)
    story = STORIES[name](people)
    await anext(story)
    people.route = in_turn(world, warm, world.start())
    world.weather = blow
    await anext(story, None)
    await asyncio.sleep(2)
    await audit(people)
    return world


@pytest.mark.parametrize("name", STORIES)
def test_the_promises_hold_whichever_call_fails(name):
    sweep(name, partial(play, name), step=STEP)


def test_the_promises_hold_under_random_faults():
    statuses, interrupted = set(), 0
    for seed in range(SEEDS):
        try:
            people = live(random_history(seed))
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
        statuses |= {status for heard in people.heard.values() for status, _ in heard}
        interrupted += sum(turn.interrupted for turn in people.turns)
    assert (statuses, interrupted > 0) == ({"approved", "declined", "withdrawn"}, True)


def test_it_finds_a_second_decision_if_any_may_be_written(monkeypatch):
    def unconditional(thread, head, referral, resolution, **keywords):
        waiting = replace(head, referred=tuple(replace(each, turn=None) for each in head.referred))
        change = resolved(thread, waiting, referral, resolution, **keywords)
        return Change(change.head, [Put(each.key, each.value) for each in change.writes])

    resolved = referrals.resolved
    monkeypatch.setattr(referrals, "resolved", unconditional)
    with pytest.raises(Broken, match=r"One (decision|effect)"):
        [live(random_history(seed)) for seed in range(200)]


def test_an_inbox_row_that_lands_after_its_request_was_decided_is_removed():
    async def story():
        world = Office(workflows=False)
        instance, apply, sent = world.start(), world.table.apply, []
        people = People(world, lambda: instance)

        def noting(partition, batch):
            sent.append((partition, batch))
            return apply(partition, batch)

        world.table.apply = noting
        id = await people.ask()
        *_, (partition, batch) = (each for each in sent if each[0].startswith("s-"))
        await people.decide(id, True)
        apply(partition, batch)  # As a copy that was sent earlier, and got no answer, would.
        await audit(people)

    live(story())
