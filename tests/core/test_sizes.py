"""What a call reads and writes grows with what it needs, and not with the thread."""

import contextvars
import gc
from contextlib import aclosing

import pytest
from agent_framework import AgentSession, Message, chat_middleware

from agentfn import Invalid, TooLarge, TurnFailed, limits, memory_share
from agentfn.engine import transcript_match
from agentfn.ids import item_id
from agentfn.targets.base import CONTEXT
from agentfn.threads import store
from agentfn.threads.sizes import weight
from tests.support.hosts import ALICE, working
from tests.support.rows import noise, thread_rows
from tests.support.workflows import Finish, Step, chain

PHOTO = 300_000
STORED = PHOTO * 3 // 4
"""What that much `noise` takes in the store."""


async def add_photos(host, count, size=PHOTO):
    space = host.space(ALICE)
    thread = await space.create_thread()
    return thread.id, [await space.add_messages(thread.id, noise(size, seed)) for seed in range(count)]


async def test_a_thread_that_outgrows_the_cache_reads_only_what_does_not_fit(instances, monkeypatch):
    monkeypatch.setattr(store, "CACHE_BYTES", 10 * PHOTO)
    host = await instances.start()
    thread, _ = await add_photos(host, 10)
    for _ in range(3):
        host.table.reset()
        await host.run("a", "/say ok", caller=ALICE, thread=thread)
        assert 0 < host.table.bytes_read < 1.1 * STORED
        assert instances.heard[:10] == [noise(PHOTO, seed) for seed in range(10)]


async def test_a_new_instance_reads_many_large_turns_in_two_calls(on_each_store):
    thread, _ = await add_photos(await on_each_store.start(), 12, 20_000)
    host = await on_each_store.start()
    await host.run("a", "/say ok", caller=ALICE, thread=thread)
    assert on_each_store.heard[:12] == [noise(20_000, seed) for seed in range(12)]
    assert host.table.calls["read"] == 2


async def test_a_branch_is_read_whole_when_other_turns_lie_between_its_own(instances):
    host, tips = await instances.start(), {}
    tips["a"] = tips["b"] = await host.run("a", "/say root", caller=ALICE)
    for seed, branch in enumerate("ababab"):
        tips[branch] = await host.run("a", f"{noise(20_000, seed)}\n/say ok", caller=ALICE, parent=tips[branch].id)
    turns = await (await instances.start()).space(ALICE).ancestors(tips["b"].id)
    assert [turn.input[0].text[:20_000] for turn in turns[1:]] == [noise(20_000, seed) for seed in (1, 3, 5)]


async def test_a_full_thread_refuses_a_turn_until_some_are_deleted_and_still_opens(instances, monkeypatch):
    monkeypatch.setattr(limits, "THREAD_BYTES", 2**20)
    host = await instances.start()
    space, (thread, turns) = host.space(ALICE), await add_photos(host, 4)
    with pytest.raises(Invalid, match="limit of 1 MB") as refusal:
        await host.run("a", "more", caller=ALICE, thread=thread)
    assert refusal.value.code == "thread_too_large"
    assert len(await space.history(thread)) == 4
    assert len([record async for record in space.export()]) == 5
    await space.delete_input(turns[0].id, 0)
    await space.add_messages(thread, noise(PHOTO))
    with pytest.raises(Invalid, match="limit of 1 MB"):
        await space.add_messages(thread, "more")
    await space.delete_turn(turns[1].id)
    assert (await host.run("a", "/say ok", caller=ALICE, thread=thread)).text == "ok"


async def test_an_erase_or_a_delete_reads_no_content_that_it_does_not_need(on_each_store):
    _, turns = await add_photos(await on_each_store.start(), 4)
    host = await on_each_store.start()
    await host.space(ALICE).delete_turn(turns[0].id)
    assert host.table.bytes_read < 2.1 * STORED
    host.table.reset()
    assert [count async for count in host.space(ALICE).erase()] == [1]
    assert host.table.bytes_read < 5000
    assert [row.key for row in await thread_rows(host)] == ["a"]


async def test_a_thread_is_gone_through_in_outline_without_its_content(instances):
    thread, turns = await add_photos(await instances.start(), 5)
    host = await instances.start()
    found = [turn async for turn in host.space(ALICE).each_turn(thread, content=lambda turn: turn.id == turns[2].id)]
    assert [(turn.id, turn.parent_id, turn.status) for turn in found] == [(t.id, t.parent_id, t.status) for t in turns]
    assert [len(turn.input) for turn in found] == [0, 0, 1, 0, 0]
    assert host.table.bytes_read < 1.1 * STORED


async def test_a_background_workflow_keeps_only_its_last_checkpoints(instances):
    held = []

    async def weigh(_):
        rows = await thread_rows(host)
        held.append(sum(len(row.value) for row in rows if row.key.startswith(("j", "xj"))))

    class Heavy(Step):
        async def on_checkpoint_save(self):
            return {"state": noise(400_000, len(held))}

    host = await instances.workflow(
        lambda: chain(Heavy("first", weigh), *(Step(f"s{n}", weigh) for n in range(8)), Finish("finish"))
    )
    turn = await host.run("w", "go", caller=ALICE, background=True)
    async with working(host):
        assert (await host.space(ALICE).follow(turn.id).result()).status == "completed"
    assert len(held) == 9
    assert 300_000 < min(held[1:]) <= max(held) < 320_000


async def test_adding_a_message_reads_no_history(instances):
    thread, _ = await add_photos(await instances.start(), 5)
    host = await instances.start()
    await host.space(ALICE).add_messages(thread, "more")
    assert host.table.bytes_read < 1.1 * STORED


async def test_a_history_past_the_limit_loses_its_oldest_turns_and_the_result_says_so(instances, take, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_BYTES", 3.5 * PHOTO)
    space = (await instances.start()).space(ALICE)
    thread = (await space.create_thread()).id
    await space.add_messages(thread, [Message("system", ["Speak French."]), Message("user", ["hello"])])
    for seed in range(8):
        await space.add_messages(thread, noise(PHOTO, seed))
    host = await instances.start()
    for _ in range(2):
        assert (await take(host, "a", "/say ok", caller=ALICE, thread=thread)).left_out == 6
        assert instances.heard[:4] == [*(noise(PHOTO, seed) for seed in (5, 6, 7)), "/say ok"]
        assert instances.model.requests[-1].texts("system") == ["Speak French."]
    assert host.table.bytes_read < 3.2 * STORED
    assert len(await space.history(thread)) == 11
    with pytest.raises(Invalid, match="`truncation` is disabled"):
        await host.run("a", "hi", caller=ALICE, thread=thread, options={"truncation": "disabled"})


async def test_a_connection_that_outlives_its_turn_does_not_keep_the_history(instances, take):
    @chat_middleware
    async def connect(context, call_next):
        connections.append(contextvars.copy_context())  # As the event loop does for each socket.
        await call_next()

    connections, host = [], await instances.start(lambda: instances.agent(middleware=[connect]))
    thread = (await add_photos(host, 3, size := 412_344))[0]
    await take(host, "a", "/say ok", caller=ALICE, thread=thread)
    gc.collect()
    assert [each[CONTEXT].turn.past.turns for each in connections] == [()]
    assert sum(type(each) is Message and len(each.text) == size for each in gc.get_objects()) == 0


async def test_many_small_parts_count_against_that_limit_too(instances, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_BYTES", 1_000_000)
    host = await instances.start()
    thread = (await host.space(ALICE).create_thread()).id
    for _ in range(5):
        await host.space(ALICE).add_messages(thread, ["x"] * 900)
    assert (await host.run("a", "/say ok", caller=ALICE, thread=thread)).left_out == 3


@pytest.mark.parametrize(("mark", "left_out"), [("é", 0), ("—", 1), ("🍰", 2)])
async def test_and_so_does_text_that_python_keeps_in_wider_characters(instances, monkeypatch, mark, left_out):
    monkeypatch.setattr(limits, "HISTORY_BYTES", 330_000)
    host = await instances.start()
    thread = (await host.space(ALICE).create_thread()).id
    for _ in range(3):
        await host.space(ALICE).add_messages(thread, mark + "x" * 100_000)
    assert (await host.run("a", "/say ok", caller=ALICE, thread=thread)).left_out == left_out


@pytest.mark.parametrize(("older", "new", "left_out"), [("", "", 0), ("", "🍰", 2), ("🍰", "", 2)])
async def test_one_emoji_halves_that_limit_on_a_small_instance(instances, monkeypatch, older, new, left_out):
    monkeypatch.setattr(limits, "HISTORY_BYTES", 330_000)
    monkeypatch.setattr(memory_share, "budget", lambda _: 0)
    host = await instances.start()
    thread, _ = await add_photos(host, 2, 100_000)
    await host.space(ALICE).add_messages(thread, [noise(100_000), f"{older}!"])
    assert (
        await (await instances.start()).run("a", f"{new}\n/say ok", caller=ALICE, thread=thread)
    ).left_out == left_out


async def test_a_saved_session_keeps_a_history_that_is_past_that_limit(instances, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_BYTES", PHOTO)
    host = await instances.start()
    thread, turns = await add_photos(host, 3)
    sessions = host.sessions("a", ALICE)
    session = await sessions.get(thread)
    other = await instances.start()
    await other.sessions("a", ALICE).set(thread, session)
    assert other.table.bytes_read < 1.1 * STORED
    assert [turn.id for turn in await host.space(ALICE).history(thread)][:3] == [turn.id for turn in turns]

    monkeypatch.setattr(memory_share, "budget", lambda _: 6 * PHOTO)
    other.table.reset()
    for whole in (other.sessions("a", ALICE).get(thread), other.sessions("a", ALICE).set(thread, AgentSession())):
        with pytest.raises(TooLarge, match="larger instance"):
            await whole
    assert other.table.bytes_read < STORED


async def test_a_transcript_that_reaches_past_that_limit_is_still_matched(instances, monkeypatch):
    host, said = await instances.start(), []
    monkeypatch.setattr(limits, "HISTORY_BYTES", 50_000)
    for seed in range(5):
        said.append(Message("user", [f"{noise(20_000, seed)}\n/say {seed}"]))
        turn = await host.run("a", said, caller=ALICE, thread="t", match_transcript=True)
        said.append(Message("assistant", [turn.text]))
    assert [(len(turn.input), turn.text) for turn in await host.space(ALICE).history("t")] == [
        (1, str(seed)) for seed in range(5)
    ]


async def test_that_transcript_is_matched_without_holding_the_thread(instances, monkeypatch):
    host = await instances.start()
    thread, turns = await add_photos(host, 6, size := 112_344)
    first = Message("user", [noise(size, 0)], message_id=item_id("msg", turns[0].id, "i0"))
    said = [first, Message("assistant", ["a reply that the page made"]), Message("user", ["/say ok"])]
    monkeypatch.setattr(limits, "HISTORY_BYTES", 1.5 * size)
    read, held = transcript_match.read, []
    monkeypatch.setattr(transcript_match, "read", lambda chain, *rest: held.append(chain) or read(chain, *rest))
    await host.run("a", said, caller=ALICE, thread=thread, match_transcript=True)
    assert (len(held[-1]), sum(map(weight, held[-1])) < 1.5 * size) == (6, True)
    assert [len(turn.input) for turn in await host.space(ALICE).history(thread)] == [1] * 7


async def test_a_thread_that_format_1_left_past_the_limit_opens_and_exports(instances, monkeypatch):
    with monkeypatch.context() as released:  # It had no outlines, and did not count bytes.
        released.setattr("agentfn.threads.thread.LARGE", 1 << 30)
        released.setattr("agentfn.threads.ending.content_bytes", lambda _: 0)
        thread, turns = await add_photos(await instances.start(), 6, 400_000)
    monkeypatch.setattr(limits, "THREAD_BYTES", 2**20)
    host = await instances.start()
    async with aclosing(host.space(ALICE).each_in_history(thread, newest_first=True)) as newest:
        assert (await anext(newest)).input[0].text == noise(400_000, 5)
    assert host.table.bytes_read < 330_000
    assert [record["id"] async for record in host.space(ALICE).export()] == [thread, *(t.id for t in turns[::-1])]
    assert (await host.run("a", "/say ok", caller=ALICE, thread=thread)).text == "ok"


async def test_an_agent_that_compacts_reports_that_limit_and_one_that_never_cuts_refuses(instances, monkeypatch):
    async def keep_all(messages):
        return False

    monkeypatch.setattr(limits, "HISTORY_BYTES", 1.5 * PHOTO)
    host = await instances.start(lambda: instances.agent(compaction_strategy=keep_all))
    thread, _ = await add_photos(host, 3)
    assert (await host.run("a", "/say ok", caller=ALICE, thread=thread)).left_out == 2
    strict = await instances.start(lambda: instances.agent(default_options={"truncation": "disabled"}))
    with pytest.raises(Invalid, match="`truncation` is disabled"):
        await strict.run("a", "hi", caller=ALICE, thread=thread)


async def test_a_reader_does_not_keep_what_the_cache_has_let_go(instances, monkeypatch):
    monkeypatch.setattr(store, "CACHE_BYTES", 1.5 * PHOTO)
    host = await instances.start()
    thread, _ = await add_photos(host, 1, size := 312_344)
    async with aclosing(host.space(ALICE).each_turn(thread, content=lambda _: False)) as turns:
        await anext(turns)
        await add_photos(host, 1)
        caches = [each for each in gc.get_objects() if type(each) is store.TurnCache]
        assert not [row for cache in caches for row in cache.turns.values() if 0 < len(row.input) - size < 100]


async def test_following_or_cancelling_a_queued_turn_does_not_read_its_large_input(instances):
    queued = await (await instances.start()).run("a", noise(PHOTO), caller=ALICE, background=True, extra={"tag": 1})
    host = await instances.start()
    async with aclosing(host.space(ALICE).follow(queued.id).batches()) as batches:
        assert (await anext(batches))[0].turn.extra == {"tag": 1}
    assert (await host.space(ALICE).cancel(queued.id)).extra == {"tag": 1}
    assert host.table.bytes_read < 5000


async def test_a_page_of_the_timeline_counts_the_output_of_turns_that_failed(instances, monkeypatch):
    def report() -> str:
        return noise(100_000)

    monkeypatch.setattr(limits, "PAGE_BYTES", 150_000)
    host = await instances.start(lambda: instances.agent(tools=[report]))
    for _ in range(3):
        with pytest.raises(TurnFailed):
            await host.run("a", "/call report {}\n/fail-after-tool 400", caller=ALICE, thread="t")
    assert len((await host.space(ALICE).timeline("t")).entries) == 2


async def test_large_metadata_that_is_replaced_leaves_nothing_behind_on_a_table_with_small_batches(instances):
    host = await instances.start()
    host._engine.store.batch_bytes = 256 * 1024
    thread = await host.space(ALICE).create_thread()
    for value in (noise(99_000), "short"):
        await host.space(ALICE).set_metadata(thread.id, {"note": value})
    assert sum(len(row.value) for row in await thread_rows(host)) < 1000
