"""What the sweep breaks. Each scenario runs as far as its `yield` with no faults, and the rest with one."""

import asyncio
from random import Random

from agentfn import Reply
from agentfn.tables import MAX_VALUE_BYTES

SCENARIOS = {}
# Hex compresses to about half, so this takes three chunks: more than fit in the batch with their row.
LARGE = Random(0).randbytes(MAX_VALUE_BYTES * 2 + 1000).hex()


def scenario(story):
    SCENARIOS[story.__name__] = story
    return story


async def _until_ended(clients, turn):
    if turn:
        await clients.follow("alice", turn)


@scenario
async def first_turn(clients):
    yield
    await clients.send(thread="t")


@scenario
async def follow_up(clients):
    await clients.send(thread="t")
    await clients.send("bob", thread="t")
    yield
    await clients.send(thread="t")
    await clients.send(thread="t")


@scenario
async def branch(clients):
    first = await clients.send(thread="t")
    await clients.send(thread="t")
    yield
    await asyncio.gather(clients.send(parent=first.id), clients.send(thread="t"))


@scenario
async def failed_turn(clients):
    await clients.send(thread="t")
    yield
    await clients.send(word="fail", thread="t")


@scenario
async def large_value(clients):
    yield
    await clients.send(thread="t", padding=LARGE)


@scenario
async def retry_key(clients):
    yield
    await clients.send(copies=2)


@scenario
async def approval(clients):
    paused = await clients.send(word="refund", thread="t")
    yield
    await asyncio.gather(*(clients.answer("alice", paused, True) for _ in range(2)))
    await clients.answer("alice", paused, False)


@scenario
async def workflow_resume(clients):
    paused = await clients.send(target="review", thread="t")
    yield
    await clients.answer("alice", paused, 1)
    await clients.answer("alice", paused, 1)
    await clients.answer("alice", paused, 2)


@scenario
async def background_turn(clients):
    await clients.send(thread="t")
    yield
    await _until_ended(clients, await clients.send(thread="t", background=True, copies=1))


@scenario
async def background_approval(clients):
    paused = await clients.send(word="refund", thread="t")
    yield
    await clients.answer("alice", paused, True, background=True)


@scenario
async def background_workflow(clients):
    yield
    await clients.send(target="review", background=True)


@scenario
async def cancel(clients):
    clients.world.thinking = (1.5,)
    turn = await clients.send(thread="t", background=True)
    await asyncio.sleep(0.5)
    yield
    await clients.cancel("alice", turn.id)


@scenario
async def delete_turn(clients):
    turn = await clients.send(thread="t", background=True)
    await _until_ended(clients, turn)
    await clients.send(thread="t")
    yield
    await clients.delete_turn("alice", turn)


@scenario
async def delete_large_turn(clients):
    turn = await clients.send(thread="t", padding=LARGE)
    yield
    await clients.delete_turn("alice", turn)


@scenario
async def delete_thread(clients):
    turn = await clients.send(thread="t")
    yield
    await clients.delete_thread("alice", turn)
    await clients.send(thread="t")


@scenario
async def erase(clients):
    await clients.send(thread="t")
    await clients.send(word="refund")
    await clients.send("bob", thread="t")
    yield
    await clients.erase("alice")


@scenario
async def hooks_on_a_turn(clients):
    await clients.send(thread="t")
    yield
    await clients.send(thread="t", copies=1)


@scenario
async def hooks_on_a_turn_with_no_thread(clients):
    yield
    await clients.send(store=False)


@scenario
async def hooks_on_a_background_turn_with_a_reply(clients):
    yield
    await clients.send(thread="t", background=True, reply=Reply("post", "home"))


@scenario
async def hooks_that_are_due_at_an_erase(clients):
    clients.world.hook_failures = 1
    await clients.send(thread="t")
    await clients.send(thread="t", background=True)
    yield
    await clients.erase("alice")


@scenario
async def owner_records(clients):
    yield
    await asyncio.gather(clients.note("alice"), clients.note("alice"))
    await clients.erase("alice")
    await clients.note("alice")
