"""A large tool result is written and kept once, and whatever holds it reads back whole."""

import asyncio
import base64

import pytest
from agent_framework import Content, tool

from agentfn import File, ToolResult, TurnFailed
from tests.support.hosts import ALICE, working
from tests.support.rows import noise, thread_rows

RESULT = noise(800_000) + ' "é\\🍰\n\0'
ONCE = 600_000
"""What that takes in the store."""
ASK = "/call report {}\n/say ok"


def report() -> str:
    return RESULT


async def start(instances, function=report, *, approved=True, **arguments):
    made = tool(function, name="report", approval_mode="always_require" if approved else "never_require")
    return await instances.start(lambda: instances.agent(tools=[made]), **arguments)


async def in_background(host, *arguments, **keywords):
    accepted = await host.run(*arguments, **keywords, background=True)
    async with working(host):
        return await host.space(ALICE).follow(accepted.id).result()


async def approve(host, take=in_background, ask=ASK):
    paused = await host.run("a", ask, caller=ALICE, thread="t")
    return paused, await take(host, "a", caller=ALICE, thread="t", answers={paused.pauses[0].id: True})


async def kept(host):
    return sum(len(row.value) for row in await thread_rows(host))


def results(parts):
    return [part.result for part in parts if isinstance(part, ToolResult)]


@pytest.mark.parametrize("approved", [False, True])
async def test_a_large_tool_result_is_written_and_kept_once(instances, take, approved):
    host = await start(instances, approved=approved)
    turn = (await approve(host, take))[1] if approved else await take(host, "a", ASK, caller=ALICE, thread="t")
    assert ONCE < await kept(host) <= host.table.bytes_written < 1.05 * ONCE

    space = (await instances.start()).space(ALICE)
    assert results([event async for event in space.follow(turn.id)]) == results(turn.output) == [RESULT]
    assert (await space.turn(turn.id)).output == turn.output
    [exported] = [record async for record in space.export() if record["id"] == turn.id]
    assert RESULT in [part.get("result") for part in exported["output"]]
    await (await instances.start()).run("a", "/say again", caller=ALICE, thread="t")
    assert instances.model.requests[-1].texts("tool") == [RESULT]


async def test_so_is_a_file_that_a_tool_returns(instances):
    image = Content.from_data(base64.b64decode(noise(800_000)), "image/png")
    host = await start(instances, lambda: image)
    _, turn = await approve(host)
    assert host.table.bytes_written < 1.05 * ONCE
    read = await (await instances.start()).space(ALICE).turn(turn.id)
    assert [part.uri for part in read.output if isinstance(part, File)] == [image.uri]


async def test_a_turn_that_fails_keeps_it_once_and_its_retry_gets_it_without_running_the_tool(instances):
    runs = []
    host = await start(instances, lambda: runs.append(1) or RESULT)
    paused, failed = await approve(host, ask="/call report {}\n/fail-after-tool 400")
    assert (failed.status, await kept(host) < 1.05 * ONCE) == ("failed", True)
    other = await start(instances, lambda: runs.append(1))
    assert results((await other.space(ALICE).turn(failed.id)).output) == [RESULT]
    with pytest.raises(TurnFailed):
        await other.run("a", caller=ALICE, thread="t", answers={paused.pauses[0].id: True})
    assert (instances.model.requests[-1].texts("tool"), runs) == ([RESULT], [1])


@pytest.mark.parametrize("what", ["the turn", "the result", "the answer", "the question"])
async def test_a_delete_removes_it_or_leaves_it_whole_and_once(instances, what):
    host = await start(instances, approved=what != "the question")
    if what == "the question":
        turn = await in_background(host, "a", ASK, caller=ALICE, thread="t")
        await host.space(ALICE).delete_input(turn.id, 0)
    else:
        _, turn = await approve(host)
        part = turn.output[-1 if what == "the answer" else -2].part
        space = host.space(ALICE)
        await (space.delete_turn(turn.id) if what == "the turn" else space.delete_part(turn.id, part))
    left = [] if what in ("the turn", "the result") else [RESULT]
    assert await kept(host) < (len(left) + 0.05) * ONCE
    history = await (await instances.start()).space(ALICE).history("t")
    assert results(part for each in history for part in each.output) == left


async def test_a_result_that_comes_after_its_turn_was_deleted_is_not_kept(instances):
    async def late() -> str:
        running.set()
        await deleted.wait()
        return RESULT

    running, deleted = asyncio.Event(), asyncio.Event()
    host, space = await start(instances, late), (await instances.start()).space(ALICE)
    approving = asyncio.create_task(approve(host, type(host).run))
    await running.wait()
    [turn_id] = (await space.thread("t")).open_turn_ids
    await space.cancel(turn_id)
    await space.delete_turn(turn_id)
    deleted.set()
    await asyncio.gather(approving, return_exceptions=True)
    assert await kept(host) < 0.05 * ONCE


async def test_it_is_encrypted_again_with_the_rest(instances):
    old, new = (base64.b64encode(bytes([byte] * 32)).decode() for byte in (1, 2))
    _, turn = await approve(await start(instances, settings={"ENCRYPTION_KEYS": old}))
    assert [done async for done in (await instances.start(settings={"ENCRYPTION_KEYS": f"{new},{old}"})).rekey()]
    host = await instances.start(settings={"ENCRYPTION_KEYS": new})
    assert results([event async for event in host.space(ALICE).follow(turn.id)]) == [RESULT]
    assert await kept(host) < 1.05 * ONCE
