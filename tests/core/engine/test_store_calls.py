"""What the engine asks of a store, and how it bears one that throttles."""

import asyncio
import time

import pytest
from agent_framework import agent_middleware, tool

from agentfn import Unavailable
from agentfn.tables import Delete
from agentfn.threads import retries
from agentfn.threads.records import job_key, progress_key
from tests.support.hosts import ALICE, working
from tests.support.rows import noise, thread_rows
from tests.support.workflows import Order, graph


class Throttle:
    """Makes a host's table refuse every call for a while."""

    def __init__(self, host):
        self.refused, self._until = 0, 0
        host.table.read, host.table.write = self._wrap(host.table.read), self._wrap(host.table.write)

    def start(self, seconds):
        self._until = time.monotonic() + seconds

    def _wrap(self, method):
        async def call(*arguments):
            if time.monotonic() < self._until:
                self.refused += 1
                raise Unavailable("Throttled.")
            return await method(*arguments)

        return call


def throttle_after_the_model(instances, seconds):
    """An agent factory, and the list to put the throttle in."""
    throttles = []

    @agent_middleware
    async def then_throttle(context, call_next):
        await call_next()
        throttles[0].start(seconds)

    return lambda: instances.agent(middleware=[then_throttle]), throttles


async def test_a_short_throttle_refuses_no_turn_and_no_read(instances, take):
    host = await instances.start()
    throttle = Throttle(host)
    throttle.start(0.3)
    turn = await take(host, "a", "one", caller=ALICE, thread="t")
    throttle.start(0.3)
    assert (await host.space(ALICE).turn(turn.id)).status == "completed"
    assert throttle.refused > 3


async def test_turns_in_line_for_a_store_that_stays_away_give_up_together(instances, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.5)
    host = await instances.start()
    (throttle := Throttle(host)).start(60)
    turns = [host.run("a", "one", caller=ALICE, thread="t") for _ in range(5)]
    assert {type(error) for error in await asyncio.gather(*turns, return_exceptions=True)} == {Unavailable}
    assert throttle.refused <= 6 + 4 * 3  # The first takes the time, and each of the others tries three times.


@pytest.mark.parametrize("text", ["one", noise(1_500_000)], ids=["small", "in chunks"])
async def test_a_commit_outlasts_a_throttle_that_other_calls_would_not(instances, monkeypatch, text):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.05)
    agent, throttles = throttle_after_the_model(instances, 0.7)
    host = await instances.start(agent)
    throttles.append(Throttle(host))
    turn = await host.run("a", text, caller=ALICE, thread="t")
    assert throttles[0].refused > 3
    assert (await (await instances.start()).space(ALICE).turn(turn.id)).status == "completed"
    assert len(instances.model.requests) == 1


async def test_a_commit_gives_up_once_its_lease_must_have_ended(instances, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.05)
    agent, throttles = throttle_after_the_model(instances, 600)
    host = await instances.start(agent, settings={"LEASE_SECONDS": 1})
    throttles.append(Throttle(host))
    with pytest.raises(Unavailable):
        await host.run("a", "one", caller=ALICE, thread="t")


async def test_an_approved_tools_result_outlasts_a_throttle(instances, monkeypatch):
    @tool(approval_mode="always_require")
    def refund() -> str:
        throttle.start(0.7)
        return "refunded"

    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.05)
    host = await instances.start(lambda: instances.agent(tools=[refund]))
    throttle = Throttle(host)
    paused = await host.run("a", "/call refund {}", caller=ALICE, thread="t")
    turn = await host.run("a", caller=ALICE, thread="t", answers={paused.pauses[0].id: True})
    assert "refunded" in turn.text
    assert throttle.refused > 3


async def test_no_ending_deletes_a_row_that_was_never_written_or_leaves_one_that_was(instances):
    host, missing = await instances.workflow(lambda: graph(lambda _: None), types=[Order]), []
    write, written = host.table.write, set()

    async def checked(partition, batch):
        missing.extend(each for each in batch if isinstance(each, Delete) and (partition, each.key) not in written)
        written.update((partition, each.key) for each in batch)
        return await write(partition, batch)

    host.table.write, space = checked, host.space(ALICE)
    cancelled = await host.run("a", "one", caller=ALICE, background=True)
    await space.cancel(cancelled.id)
    asked = [("a", "one"), ("a", "/fail 400"), ("w", "go")]
    sent = [await host.run(name, text, caller=ALICE, background=True) for name, text in asked]
    async with working(host):
        ended = [await space.follow(turn.id).result() for turn in sent]
    assert [turn.status for turn in ended] == ["completed", "failed", "paused"]
    assert missing == []
    scratch = {key(1) for key in (job_key, progress_key)}
    assert not scratch & {row.key for row in await thread_rows(host)}
