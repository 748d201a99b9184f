"""Orders of events that are too rare to leave to chance, each staged by hand."""

import asyncio
import contextlib
import functools

import pytest
from agent_framework import Message

from agentfn import Conflict, Forbidden, NotFound, Reply, TurnFailed, Unavailable
from agentfn.clock import DAY
from agentfn.tables import Refused
from agentfn.threads.thread import Change, Thread
from tests.faults.audit import _drain
from tests.faults.clients import caller, erase
from tests.faults.contents import contents
from tests.faults.scenarios import LARGE
from tests.faults.targets import listed
from tests.faults.world import LEASE, Fault, Gone, World, live

ALICE = caller("alice")


def staged(story):
    """A test that gets a `World`, and runs in virtual time."""

    async def main():
        await story(World())

    test = functools.wraps(story)(lambda: live(main()))
    del test.__wrapped__
    return test


def say(host, text, **arguments):
    return host.run("clerk", text, caller=ALICE, **({"thread": "t"} | arguments))


async def result_of(host, turn):
    return await host.space(ALICE).follow(turn.id).result()


def nth(call, number, fault):
    """The weather that hits the call of this kind with this number, counted from 1."""
    counter = iter(range(1, 10**6))
    return lambda _, name: fault if name == call and next(counter) == number else None


@staged
async def test_a_read_beside_a_write_cannot_make_it_overwrite_a_newer_head(world):
    one, other = world.start().host, world.start().host
    await say(one, "first")
    space = one.space(ALICE)
    thread = Thread(space._engine.store, (await space._access.find_thread("t", "clerk"))[0].partition)
    interruptions = [lambda: say(other, "second")]

    async def decide(head):
        if interruptions:
            await interruptions.pop()()
            await thread.refresh()  # As a running turn's watch for a cancel does.
        return Change(head)

    await thread.change(decide)
    assert listed((await say(one, "third")).text, "saw") == ["first", "second", "third"]


@staged
async def test_an_old_message_leaves_alone_the_turn_that_now_has_its_position(world):
    host = world.start(worker=False).host
    await say(host, "old", background=True)
    old = world.queue.messages.pop().text
    await host.space(ALICE).delete_thread("t", "clerk")
    turn = await say(host, f"new x {LARGE}", background=True)
    await host.work(old)
    await host.work(world.queue.messages.pop().text)
    assert (await host.space(ALICE).turn(turn.id)).status == "completed"


@staged
async def test_a_turn_with_a_large_extra_can_fail(world):
    host = world.start().host
    with pytest.raises(TurnFailed) as raised:
        await say(host, "a b fail", extra={"tools": LARGE})
    assert (await host.space(ALICE).turn(raised.value.turn.id)).status == "failed"


@staged
async def test_turns_that_wait_in_line_do_not_breed_messages(world):
    host, world.thinking = world.start().host, (20 * LEASE,)
    turns = [await say(host, f"turn-{number}", background=True) for number in range(3)]
    watching = asyncio.create_task(result_of(host, turns[-1]))
    await asyncio.sleep(30 * LEASE)
    assert len(world.queue.messages) <= 2 * len(turns)
    assert listed((await watching).text, "saw") == ["turn-0", "turn-1", "turn-2"]


@pytest.mark.parametrize("wait", [0, 2], ids=["as it runs", "once it has run"])
def test_deleting_a_cancelled_turn_removes_its_tools_result(wait):
    async def story():
        world = World()
        host, space = world.start().host, world.start().host.space(ALICE)
        paused = await say(host, "order x refund")
        world.thinking = (0.5,)
        answering = asyncio.create_task(say(host, None, answers={paused.pauses[0].id: True}))
        await asyncio.sleep(0.2)
        [turn_id] = (await space.thread("t")).open_turn_ids
        await space.cancel(turn_id)
        await asyncio.sleep(wait)
        await space.delete_turn(turn_id)
        assert (await answering).status == "cancelled"
        assert "refunded order" not in contents(world.table)
        await say(host, None, answers={paused.pauses[0].id: True})
        assert world.refunds == {"order": 1}

    live(story())


@staged
async def test_two_edits_of_a_large_turn_at_once_leave_it_readable(world):
    slow, space = world.start(), world.start().host.space(ALICE)
    turn = await say(slow.host, [Message("user", [text]) for text in ("a", "b", f"c d {LARGE}")])
    calls = []

    def weather(instance, call):
        """A stall after the turn is rewritten, and before its old chunks are removed."""
        calls.extend([call] if instance is slow else [])
        return Fault.STALL if instance is slow and calls[-3:] == ["write", "write", "read"] else None

    world.weather = weather
    editing = asyncio.create_task(slow.ask(lambda host: host.space(ALICE).delete_input(turn.id, 0)))
    await asyncio.sleep(1)
    await space.delete_input(turn.id, 1)
    await editing
    assert world.faults[Fault.STALL]
    left = await world.start().host.space(ALICE).turn(turn.id)
    assert [message.text for message in left.input if message.contents] == [f"c d {LARGE}"]


@staged
async def test_a_thread_that_is_deleted_under_a_reader_is_not_found(world):
    turn = await say(world.start().host, "first")
    turn = await say(world.start().host, "second")
    world.weather = nth("read", 3, Fault.STALL)
    reading = asyncio.create_task(world.start().ask(lambda host: host.space(ALICE).ancestors(turn.id)))
    await asyncio.sleep(1)
    await world.start().host.space(ALICE).delete_thread(turn.thread_id)
    with pytest.raises(NotFound):
        await reading


@staged
async def test_a_large_request_that_was_never_accepted_leaves_no_content(world):
    host = world.start().host
    await say(host, "first")
    for number in (2, 3):
        world.weather = nth("write", number, Fault.DEATH_AFTER)
        with pytest.raises(Gone):
            await world.start(worker=False).ask(lambda host: say(host, f"a secret-a {LARGE}", background=True))
        await asyncio.sleep(2 * LEASE)
        for _ in range(2):
            await host.maintain()
            await asyncio.sleep(2 * LEASE)
        assert not world.outbox
        assert "secret-a" not in contents(world.table)


@staged
async def test_the_timer_finishes_a_delete_whose_client_never_came_back(world):
    host = world.start().host
    turn = await say(host, f"first secret-a {LARGE}")
    world.weather = nth("write", 1, Fault.DEATH_AFTER)
    with pytest.raises(Gone):
        await world.start().ask(lambda host: host.space(ALICE).delete_turn(turn.id))
    await host.maintain()
    assert "secret-a" not in contents(world.table)


@staged
async def test_a_turn_that_is_deleted_while_its_group_is_gathered_stays_out_of_it(world):
    host, worker = world.start(worker=False).host, world.start(worker=False)
    first, second = [await say(host, f"{tag} secret-{tag}", background=True, group="g") for tag in "ab"]
    world.weather = nth("write", 2, Fault.STALL)
    working = asyncio.create_task(worker.ask(lambda host: host.work(world.queue.messages[0].text)))
    await asyncio.sleep(1)
    await host.space(ALICE).delete_turn(second.id)
    await working
    assert listed((await result_of(host, first)).text, "saw") == ["a"]
    assert "secret-b" not in contents(world.table)


@staged
async def test_a_turn_that_kills_every_worker_fails_and_frees_its_thread(world):
    host, world.thinking = world.start(worker=False).host, (1,)
    turn = await say(host, "poison", background=True)
    find = host.space(ALICE)._access.find_thread
    for attempts in range(5):
        worker = world.start()
        while (await find("t", "clerk"))[1].open[0].attempts == attempts:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        worker.kill()
        await asyncio.sleep(LEASE + 1)
        await host.maintain()
    world.start()
    assert (await result_of(host, turn)).error.code == "too_many_attempts"
    assert listed((await say(host, "next")).text, "saw") == ["next"]


@staged
async def test_a_short_outage_does_not_lose_a_tools_result(world):
    host = world.start().host
    paused = await say(host, "order x refund")
    failures = iter([Fault.BEFORE] * 4)
    world.weather = lambda *_: next(failures, None) if world.refunds else None
    assert "refunded order" in (await say(host, None, answers={paused.pauses[0].id: True})).text


@staged
async def test_a_store_that_is_down_refuses_a_turn_after_two_to_three_seconds(world):
    host = world.start().host
    world.weather = lambda *_: Fault.BEFORE
    now = asyncio.get_running_loop().time
    sent = now()
    with pytest.raises(Unavailable):
        await say(host, "first")
    assert 2 <= now() - sent < 3.2


@staged
async def test_a_worker_that_stops_hands_back_its_own_turns_at_once_and_no_others(world):
    host, world.thinking = world.start(worker=False).host, (1,)
    worker = asyncio.create_task(host.worker())
    foreground = asyncio.create_task(say(host, "a"))
    await asyncio.sleep(0.1)
    behind, beside = await say(host, "b", background=True), await say(host, "c", background=True, thread=None)
    await asyncio.sleep(0.1)
    worker.cancel()
    assert (await asyncio.wait([worker], timeout=0.3))[0]
    assert (await foreground).status == "completed"
    world.start()
    assert [listed((await result_of(host, turn)).text, "saw") for turn in (behind, beside)] == [["a", "b"], ["c"]]


@staged
async def test_a_shutdown_lets_an_approved_tool_finish(world):
    host = world.start(worker=False).host
    paused = await say(host, "order x refund")
    worker, world.thinking = asyncio.create_task(host.worker()), (1,)
    turn = await say(host, None, answers={paused.pauses[0].id: True}, background=True)
    await asyncio.sleep(0.5)
    assert world.refunds
    worker.cancel()
    world.start()
    assert "refunded order" in (await result_of(host, turn)).text


@staged
async def test_a_retry_gets_its_first_turn_even_when_a_new_turn_would_be_refused(world):
    host = world.start().host
    parent = await say(host, "a")
    first = await say(host, "b", parent=parent.id, idempotency_key="k")
    await host.space(ALICE).delete_turn(parent.id)
    assert (await say(world.start().host, "b", parent=parent.id, idempotency_key="k")).id == first.id


@staged
async def test_a_cancel_on_the_same_instance_stops_a_foreground_turn_at_once(world):
    host, world.thinking = world.start().host, (60,)
    running = asyncio.create_task(say(host, "a"))
    await asyncio.sleep(0.1)
    await host.space(ALICE).cancel((await host.space(ALICE).thread("t")).open_turn_ids[0])
    assert (await asyncio.wait_for(running, 0.1)).status == "cancelled"


@staged
async def test_a_reply_that_is_due_on_a_deleted_thread_is_cleared_after_its_name_is_used_again(world):
    host = world.start(worker=False).host
    await say(host, "old", background=True, reply=Reply("post", "home"))
    await host.space(ALICE).delete_thread("t", "clerk")
    await say(host, "new")
    await host.work(world.queue.messages.pop().text)
    assert (world.outbox, world.delivered) == ([], [])


@staged
async def test_a_retry_on_an_instance_that_remembers_a_deleted_thread_is_not_taken_for_deleted(world):
    stale, other = world.start().host, world.start().host
    await say(stale, "old")
    await other.space(ALICE).delete_thread("t", "clerk")
    paused = await say(other, "new x refund")

    @other.before_turn
    async def refuse_slowly(*_):
        await asyncio.sleep(1)
        raise Forbidden("Not on this instance.")

    answer = {"parent": paused.id, "answers": {paused.pauses[0].id: True}, "idempotency_key": "k"}
    first = asyncio.create_task(say(other, None, **answer))
    await asyncio.sleep(0.5)
    assert (await say(stale, None, **answer)).status == "completed"
    assert isinstance(first.exception(), Forbidden)


def hold_back_outbox_write(world, number):
    """The write to the outbox with this number gets no answer. It lands when the returned function is called."""
    apply, writes = world.table.apply, []

    def holding_back(partition, batch):
        if partition.startswith("outbox"):
            writes.append((partition, batch))
            if len(writes) == number:
                raise Unavailable("The store is unavailable.")
        return apply(partition, batch)

    def land():
        with contextlib.suppress(Refused):
            apply(*writes[number - 1])

    world.table.apply = holding_back
    return land


@pytest.mark.parametrize(
    ("arguments", "number"),
    [({}, 1), ({"background": True}, 1), ({"store": False}, 1), ({"store": False}, 2)],
    ids=["foreground", "background", "with no thread", "a renewal with no thread"],
)
def test_a_write_to_the_outbox_that_lands_after_a_delete_reports_no_other_ending(arguments, number):
    async def story():
        world = World(hooks=True)
        host, world.thinking, land = world.start().host, (LEASE / 2,), hold_back_outbox_write(world, number)
        await say(host, "a", **arguments)
        await asyncio.sleep(5 * LEASE)
        await erase(host.space(ALICE))
        land()
        await _drain(world)
        assert {kind: {turn.status for _, turn in calls} for kind, calls in world.followed.items()} == {
            "hook": {"completed"},
            "worker": {"completed"},
        }

    live(story())


@pytest.mark.parametrize("writer", ["the hook", "a follow-up that it adds"])
def test_a_hook_that_first_succeeds_days_after_an_erase_stores_nothing(writer):
    async def story():
        world, refusals = World(), []
        host, back_at = world.start().host, world.epoch + 5 * DAY

        async def write(*_):
            try:
                await host.records(ALICE, "bills").write({"bill": "secret-bill"})
            except Conflict as error:
                refusals.append(error.code)

        @host.after_turn
        async def bill(caller, turn):
            if host.clock.now() < back_at:
                raise Unavailable("The billing service is away.")
            await (write() if writer == "the hook" else host.follow_up_on(caller, turn.id, "later"))

        host.add_follow_up("later", write, every_turn=False)
        await say(host, "a")
        await erase(host.space(ALICE))
        for _ in range(8):
            world.epoch += DAY + 1
            await host.maintain()
            await asyncio.sleep(5 * LEASE)
        assert refusals == ["deleted_meanwhile"]
        assert {row.partition for row in world.table.rows()} == {"upkeep"}

    live(story())
