"""Every format that was ever written opens and goes on. A newer one is refused, and left as it is."""

import asyncio
import base64
import json
import re
from dataclasses import replace

import pytest

from agentfn import Conflict, NotFound, Restarted, Step, Unreadable
from agentfn.clock import DAY
from agentfn.tables import Put
from agentfn.threads.codec import FORMAT
from agentfn.threads.records import HEAD
from tests.faults.approvals import BOSS, with_inbox
from tests.faults.clients import erase
from tests.faults.contents import contents
from tests.faults.make_fixture import ALICE, FOLDER
from tests.faults.targets import listed
from tests.faults.world import SETTINGS, WITH_KEY, World, live
from tests.support.docs import ROOT


class Restored:
    """A fixture's table a minute after it was made, with a new instance on it."""

    def __init__(self, number):
        fixture = json.loads((FOLDER / f"{number}.json").read_text())
        self.world = world = World(seed=1, settings=WITH_KEY)
        world.epoch += 60
        for address, value in fixture["rows"].items():
            partition, key = address.split("/")
            world.table.apply(partition, [Put(key, base64.b64decode(value))])
        self.ids, self.messages = fixture["turns"], fixture["messages"]
        self.host = world.start(worker=False).host
        self.space = self.host.space(ALICE)

    def say(self, text=None, **arguments):
        return self.host.run("clerk", text, caller=ALICE, **arguments)

    async def answer(self, name, value):
        paused = await self.space.turn(self.ids[name])
        return await self.host.run(paused.target, caller=ALICE, answers={paused.pauses[0].id: value})


def in_every_format(story):
    @pytest.mark.parametrize("number", range(1, FORMAT + 1))
    def test(number):
        async def main():
            await story(Restored(number))

        live(main())

    return test


def test_the_newest_fixture_has_every_kind_of_row_that_the_manual_lists():
    addresses = [address.split("/") for address in json.loads((FOLDER / f"{FORMAT}.json").read_text())["rows"]]
    kinds = set(re.findall(r"^\| `([a-z])[`{]", (ROOT / "docs/maintainers/storage.md").read_text(), re.MULTILINE))
    assert {key[0] for partition, key in addresses if partition[:2] in ("t-", "r-")} == kinds
    assert {partition.split("-")[0] for partition, _ in addresses} == {"t", "r", "o", "s", "outbox", "upkeep"}


@in_every_format
async def test_history_state_branches_and_retry_keys_go_on(old):
    reply = (await old.say("four", thread="plain")).text
    assert listed(reply, "saw") == listed(reply, "kept") == ["one", "two", "three", "four"]
    assert listed((await old.say("more", parent=old.ids["branch"])).text, "saw") == ["one", "aside", "more"]
    assert (await old.say("one", thread="plain", idempotency_key="key")).id == old.ids["first"]
    assert await old.space.metadata("plain") == {"topic": "formats"}
    failed = [turn.error.code for turn in await old.space.all_turns("plain") if turn.error]
    assert failed == ["turn_failed", "turn_lost"]


@in_every_format
async def test_a_paused_approval_runs_once_and_an_answered_one_never_again(old):
    assert "refunded unpaid" in (await old.answer("approval", True)).text
    assert "refunded paid" in (await old.answer("answered", True)).text
    with pytest.raises(Conflict):
        await old.answer("answered", False)
    assert old.world.refunds == {"unpaid": 1}


def test_a_private_value_opens():
    async def main():
        old = Restored(2)
        thread_id = (await old.space.turn(old.ids["first"])).thread_id
        assert await old.host.private_value(ALICE, thread_id, "push").get() == ["kept"]

    live(main())


def test_a_request_in_an_inbox_is_decided_and_a_withdrawn_one_stays_so():
    async def main():
        old = Restored(2)
        approvals = (host := with_inbox(old.world, old.host)).approvals(BOSS)
        assert (await approvals.get((await old.space.turn(old.ids["withdrawn"])).approval_ids[0])).status == "withdrawn"
        (request,) = [each async for each in approvals.waiting()]
        await approvals.decide(request.id, True)
        await host.work(old.world.queue.messages.pop().text)
        assert old.world.refunds == {"b": 1}

    live(main())


@in_every_format
async def test_a_paused_workflow_goes_on_from_its_request(old):
    assert (await old.answer("workflow", 7)).text == "essay got 7"
    assert [step[1] for step in old.world.steps] == ["decide", "publish"]


@in_every_format
async def test_a_queued_and_a_half_finished_background_turn_end(old):
    await asyncio.gather(*map(old.host.work, old.messages))
    [(address, turn)] = old.world.delivered
    assert (address, turn.id, listed(turn.text, "saw")) == ("home", old.ids["queued"], ["queued"])
    *events, last = [event async for event in old.space.follow(old.ids["halfway"])]
    assert [step[1] for step in old.world.steps] == ["ask"]
    assert last.turn.pauses[0].data == "report"
    assert events[1] == Step(0, "draft")
    assert sum(isinstance(event, Restarted) for event in events) == 1
    assert not [row for row in old.world.outbox if old.ids["queued"][-12:] in row.key]


@in_every_format
async def test_the_timer_alone_finds_the_background_turns_whose_messages_are_lost(old):
    old.world.hooks = True
    instance = old.world.start()
    for _ in range(3):
        await instance.host.maintain()
        await asyncio.sleep(10)
    assert [turn.id for _, turn in old.world.delivered] == [old.ids["queued"]]
    assert (await old.space.turn(old.ids["halfway"])).status == "paused"
    assert old.world.outbox == []
    if "hooked" in old.ids:
        assert [(owner, turn.id) for owner, turn in old.world.followed["hook"]] == [("alice", old.ids["hooked"])]
        assert (await old.host.records(ALICE, "notes").get("list")).value == ["kept"]


@in_every_format
async def test_deletes_are_finished_and_their_names_can_be_used_again(old):
    assert {"secret-marked", "secret-littered"} <= set(re.findall(r"secret-[a-z]+", contents(old.world.table)))
    old.world.epoch += DAY / 2
    del old.world.table.partitions["upkeep"]
    await old.host.maintain()
    assert "secret-" not in contents(old.world.table)
    for name in ("swept", "marked"):
        with pytest.raises(NotFound):
            await old.space.thread(name, "clerk")
        assert listed((await old.say("new", thread=name)).text, "saw") == ["new"]


@in_every_format
async def test_encrypted_rows_need_their_key_and_open_beside_a_newer_one(old):
    before = old.world.table.rows()
    old.world.settings = SETTINGS
    with pytest.raises(Unreadable, match="AGENTFN_ENCRYPTION_KEYS"):
        await old.world.start().host.run("clerk", "next", caller=ALICE, thread="encrypted")
    assert old.world.table.rows() == before
    old.world.settings = replace(WITH_KEY, encryption_keys=(bytes(32), *WITH_KEY.encryption_keys))
    turn = await old.world.start().host.run("clerk", "next", caller=ALICE, thread="encrypted")
    assert listed(turn.text, "saw") == ["sealed", "next"]


@in_every_format
async def test_everything_is_exported_and_erased(old):
    await old.host.maintain()
    exported = {record["id"] async for record in old.space.export()}
    assert set(old.ids.values()) <= exported
    await erase(old.space)
    assert {row.key for row in old.world.table.rows() if row.partition.startswith("t-")} == {HEAD}


@in_every_format
async def test_a_newer_format_is_refused_and_never_overwritten(old):
    table = old.world.table

    def threads():
        return [row for row in table.rows() if row.partition.startswith("t-")]

    await old.say("warm", thread="plain")
    for row in threads():
        table.apply(row.partition, [Put(row.key, bytes([FORMAT + 1]) + row.value[1:])])
    before = threads()
    old.world.settings = replace(WITH_KEY, retention_days=1)
    old.world.epoch += 10 * DAY
    for host in (old.host, old.world.start(worker=False).host):
        space = host.space(ALICE)
        for request in (
            host.run("clerk", "next", caller=ALICE, thread="plain"),
            host.run("clerk", "next", caller=ALICE, thread="swept", background=True),
            host.work(old.messages[0]),
            space.cancel(old.ids["queued"]),
            space.delete_turn(old.ids["first"]),
            space.delete_thread("plain", "clerk"),
            erase(space),
        ):
            with pytest.raises(Unreadable, match="Upgrade agentfn"):
                await request
        await host.maintain()
    assert threads() == before
