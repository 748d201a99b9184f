"""Writes a table with every kind of row to `formats/N.json`, for the format that this code writes.

Run `python -m tests.faults.make_fixture` once, when `FORMAT` rises. A file that exists is never made again.
"""

import asyncio
import base64
import contextlib
import json
from pathlib import Path
from unittest import mock

from agentfn import Reply, TurnFailed
from agentfn.threads import codec, large_texts, state
from tests.faults.approvals import with_inbox
from tests.faults.clients import caller
from tests.faults.world import WITH_KEY, Fault, Gone, World, live

FOLDER = Path(__file__).parent / "formats"
ALICE = caller("alice")


async def _ended(host):
    def say(text, **arguments):
        return host.run("clerk", text, caller=ALICE, **({"thread": "plain"} | arguments))

    space = host.space(ALICE)
    first = await say("one", idempotency_key="key")
    await space.set_metadata("plain", {"topic": "formats"})
    with contextlib.suppress(TurnFailed):
        await say("lost x fail")
    await space.delete_turn((await say("deleted")).id)
    await say("two")
    # Small limits keep the file small. A reader does not depend on them.
    with mock.patch.object(codec, "MAX_VALUE_BYTES", 150), mock.patch.object(state, "_LARGEST_INLINE", 0):
        await say("three")
    branch = await say("aside", parent=first.id)
    answered = await say("paid x refund", thread="answered")
    with mock.patch.object(large_texts, "SMALLEST", 12):
        await say(None, thread="answered", answers={answered.pauses[0].id: True})
    approval = await say("unpaid x refund", thread="approval")
    workflow = await host.run("review", "essay", caller=ALICE)
    await say("gone", thread="swept")
    await space.delete_thread("swept", "clerk")
    await host.maintain()
    return {"first": first, "branch": branch, "answered": answered, "approval": approval, "workflow": workflow}


async def _referred(host):
    withdrawn, referred = [await host.run("clerk", f"{tag} x refund", caller=ALICE, thread="referred") for tag in "ab"]
    await host.approvals(ALICE).withdraw(withdrawn.approval_ids[0])
    return {"withdrawn": withdrawn, "referred": referred}


async def _die_after_one_write(world, request):
    world.weather = lambda _, call: Fault.DEATH_AFTER if call == "write" else None
    with contextlib.suppress(Gone):
        await world.start(worker=False).ask(lambda host: request(host.space(ALICE)))
    world.heal()


async def _unfinished(world, host):
    """Work whose instance died, or that no worker has taken yet."""
    await host.run("clerk", "gone secret-marked", caller=ALICE, thread="marked")
    await _die_after_one_write(world, lambda space: space.delete_thread("marked", "clerk"))
    littered = await host.run("clerk", "gone secret-littered", caller=ALICE, background=True)
    await host.work(world.queue.messages.pop().text)
    await _die_after_one_write(world, lambda space: space.delete_turn(littered.id))

    world.thinking, world.steps, worker = (1,), [], world.start()
    halfway = await host.run("review", "report", caller=ALICE, background=True)
    foreground = world.start(worker=False)
    foreground.spawn(foreground.host.run("clerk", "abandoned", caller=ALICE, thread="plain"))
    await asyncio.sleep(0.5)
    foreground.kill()
    await asyncio.sleep(1)
    worker.kill()
    assert [step[1] for step in world.steps] == ["draft", "ask"]
    queued = await host.run("clerk", "queued", caller=ALICE, background=True, reply=Reply("post", "home"))
    return {"halfway": halfway, "queued": queued}


async def _make():
    world = World()
    host = world.start(worker=False).host
    turns = await _ended(host) | await _referred(with_inbox(world, host)) | await _unfinished(world, host)
    await host.records(ALICE, "notes").write({"list": ["kept"]})
    await host.private_value(ALICE, turns["first"].thread_id, "push").change(lambda _: ["kept"])
    world.hooks, world.hook_failures = True, 1
    turns["hooked"] = await world.start(worker=False).host.run("clerk", "hooked", caller=ALICE)
    world.settings, world.hooks = WITH_KEY, False
    await world.start(worker=False).host.run("clerk", "sealed secret-sealed", caller=ALICE, thread="encrypted")
    return {
        "turns": {name: turn.id for name, turn in turns.items()},
        "messages": [message.text for message in world.queue.messages],
        "rows": {f"{row.partition}/{row.key}": base64.b64encode(row.value).decode() for row in world.table.rows()},
    }


if __name__ == "__main__":
    fixture = json.dumps(live(_make()), indent=1)
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / f"{codec.FORMAT}.json").open("x") as file:
        print(fixture, file=file)
