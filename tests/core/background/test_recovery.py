"""The timer replaces messages that were lost, and adds nothing to a queue that is only long."""

import asyncio
import time

from agentfn import Clock, Unavailable
from tests.support.hosts import ALICE, eventually, working
from tests.support.rows import outbox_rows

TURNS = 60


class Later:
    """A host with a hook and a clock that the test moves, and a count of the messages that it sends."""

    def __init__(self):
        self.ahead, self.sent, self.billed, self.lose = 0, [], [], False

    async def start(self, instances, **settings):
        clock = Clock(now=lambda: time.time() + self.ahead)
        self.host = host = await instances.start(settings=settings, host_arguments={"clock": clock})
        host.after_turn(lambda caller, turn: self.billed.append(turn.id))
        send = host.queue.send

        async def counting(text, delay=0):
            if not self.lose:
                self.sent.append(text)
                await send(text, delay)

        host.queue.send = counting
        return self

    async def queue_turns(self):
        """Half of them are cancelled, which leaves only their follow-ups to run."""
        turns = [await self.host.run("a", "/say ok", caller=ALICE, background=True) for _ in range(TURNS)]
        for turn in turns[::2]:
            await self.host.space(ALICE).cancel(turn.id)
        self.sent.clear()
        return turns

    async def timer(self, minutes):
        for _ in range(minutes):
            self.ahead += 60
            await self.host.maintain()

    async def drained(self):
        async def done():
            return not await outbox_rows(self.host)

        async with working(self.host):
            await eventually(done)


async def test_with_no_worker_the_timer_adds_a_few_messages_once_and_reads_no_outbox(instances):
    app = await Later().start(instances)
    turns = await app.queue_turns()
    await app.timer(2)
    assert 0 < len(app.sent) <= 17
    app.sent.clear()
    app.host.table.reset()
    await app.timer(120)
    assert len(app.sent) <= 7
    assert all(text.startswith("probe.") for text in app.sent)
    assert app.host.table.rows_read <= 2 * 120
    await app.drained()
    assert sorted(app.billed) == sorted(turn.id for turn in turns)


async def test_one_run_of_the_timer_recovers_any_number_of_lost_messages(instances):
    app = await Later().start(instances)
    app.lose = True
    turns = await app.queue_turns()
    app.ahead, app.lose = 300, False
    await app.timer(1)
    await app.drained()
    assert sorted(app.billed) == sorted(turn.id for turn in turns)


async def test_a_probe_that_is_lost_is_sent_again(instances):
    app = await Later().start(instances)
    app.lose = True
    await app.queue_turns()
    await app.timer(3)
    app.lose = False
    await app.timer(5)
    await app.drained()
    assert len(app.billed) == TURNS


async def test_polling_a_turn_that_no_worker_takes_sends_ever_fewer_messages(instances):
    app = await Later().start(instances)
    turn = await app.host.run("a", "hi", caller=ALICE, background=True)
    for _ in range(60):
        app.ahead += 60
        assert (await app.host.space(ALICE).turn(turn.id)).status == "queued"
    assert 2 <= len(app.sent) <= 8


async def test_retention_runs_even_if_the_queue_hangs_or_fails(instances):
    app = await Later().start(instances, RETENTION_DAYS=1)
    await app.host.run("a", "hi", caller=ALICE, background=True)

    async def hangs(*_):
        await asyncio.Event().wait()

    async def fails(*_):
        raise Unavailable("The queue is down.")

    for send in (hangs, fails):
        await app.host.run("a", "hi", caller=ALICE, thread="idle")
        app.ahead, app.host.queue.send = app.ahead + 2 * 24 * 3600, send
        await asyncio.gather(app.host.maintain(2), return_exceptions=True)
        assert [thread.name async for thread in app.host.space(ALICE).threads()] == [None]
