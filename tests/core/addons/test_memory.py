"""Memory across threads: `host.files()` under the framework's own providers."""

import asyncio
import json
import time

import pytest
from agent_framework import (
    Agent,
    FileAccessProvider,
    FileMemoryProvider,
    WorkflowBuilder,
    create_harness_agent,
    function_middleware,
)

from agentfn import Caller, Clock, Invalid, NotFound, current_turn
from agentfn.addons.memory import folder
from agentfn.clock import DAY
from tests.core.test_owner_records import NEW, OLD
from tests.support.hosts import ALICE, BOB, stored_bytes

IN_GROUP = Caller("alice", claims={"agentfn_room": "chat:1"})


async def start(instances, *, tools=(), middleware=None, **arguments):
    def agent():
        providers = [FileMemoryProvider(host.files(), scope="memory")]
        return instances.agent(context_providers=providers, tools=list(tools), middleware=middleware)

    host = await instances.start(agent, **arguments)
    host.add_agent("b", agent)
    return host


def call(tool, **arguments):
    return f"/call {tool} {json.dumps(arguments)}\n"


def write(name="drink.md", content="likes-tea", **more):
    return call("file_memory_write", file_name=name, content=content, **more)


def read(name="drink.md"):
    return call("file_memory_read", file_name=name)


async def say(host, text, caller=ALICE, target="a", **arguments):
    return (await host.run(target, text, caller=caller, **arguments)).text


async def files(host, caller=ALICE):
    own = host.files().of(caller)
    return {info.path: (await own.read(info.path))[1] for info in await own.list()}


async def test_a_fact_is_recalled_in_a_new_thread_on_another_instance(on_each_store, take):
    await take(await start(on_each_store), "a", write(description="What to serve"), caller=ALICE)
    turn = await take(await start(on_each_store), "a", read("DRINK.md"), caller=ALICE)
    assert turn.text == "results: likes-tea"
    assert "- drink.md: What to serve" in on_each_store.heard[0]


async def test_no_other_owner_user_target_or_room_sees_a_file(instances):
    host = await start(instances)
    places = [(ALICE, "a"), (BOB, "a"), (Caller("alice", "u"), "a"), (ALICE, "b"), (IN_GROUP, "a")]
    for number, place in enumerate(places):
        assert "not found" in await say(host, read(), *place)
        assert instances.heard == [read()]
        await say(host, write(content=f"fact-{number}"), *place)
    for number, place in enumerate(places):
        assert await say(host, read(), *place) == f"results: fact-{number}"
        assert (await say(host, call("file_memory_grep", regex_pattern="fact"), *place)).count("file_name") == 1
    assert sorted((await files(host)).values()) == ["fact-0", "fact-3", "fact-4"]


def meeting(count, tool):
    """Middleware that holds a tool's calls until this many turns are about to make one."""
    barrier = asyncio.Barrier(count)

    @function_middleware
    async def wait(context, call_next):
        if context.function.name == tool:
            await barrier.wait()
        await call_next()

    return [wait]


@pytest.mark.parametrize("existed", [False, True])
async def test_of_two_turns_that_write_one_file_at_once_one_is_told_to_try_again(on_each_store, existed):
    if existed:
        await say(await start(on_each_store), write(content="old"))
    middleware = meeting(2, "file_memory_write")
    hosts = [await start(on_each_store, middleware=middleware) for _ in range(2)]
    answers = await asyncio.gather(*(say(host, write(content=f"edit-{n}")) for n, host in enumerate(hosts)))
    (winner,) = [n for n, answer in enumerate(answers) if "written" in answer]
    assert "Read it again, and then try again" in answers[1 - winner]
    assert await files(hosts[0]) == {"a/memory/drink.md": f"edit-{winner}"}


async def test_turns_that_write_different_files_at_once_all_succeed_and_the_index_has_them_all(instances):
    middleware = meeting(6, "file_memory_write")
    hosts = [await start(instances, middleware=middleware) for _ in range(3)]
    answers = await asyncio.gather(*(say(hosts[n % 3], write(f"{n}.md", description=f"d{n}")) for n in range(6)))
    assert all("written" in answer for answer in answers)
    await say(hosts[0], "hello")
    assert instances.heard[0].endswith("\n".join(f"- {n}.md: d{n}" for n in range(6)))


@pytest.mark.parametrize(
    ("edit", "left"),
    [
        (call("file_memory_replace", file_name="drink.md", old_string="one", new_string="1"), "zero\n1\n"),
        (call("file_memory_replace_lines", file_name="drink.md", edits=[{"line_number": 1, "new_line": "1\n"}]), None),
        (call("file_memory_delete", file_name="drink.md"), None),
    ],
)
async def test_an_edit_that_came_in_between_is_kept(instances, edit, left):
    other = await start(instances)

    @function_middleware
    async def edit_first(context, call_next):
        await say(other, write(content="zero\none\n"))
        await call_next()

    await say(other, write(content="one\n"))
    answer = await say(await start(instances, middleware=[edit_first]), edit)
    assert ("try again" in answer) == (left is None)
    assert await files(other) == {"a/memory/drink.md": left or "zero\none\n"}


async def test_a_tool_that_reads_again_after_a_conflict_can_write(instances):
    other = await start(instances)

    async def append() -> str:
        """Add a line."""
        store = host.files()
        await store.read("memory/drink.md")
        await say(other, write(content="theirs"))
        with pytest.raises(OSError, match="try again"):
            await store.write("memory/drink.md", "mine")
        await store.write("memory/drink.md", await store.read("memory/drink.md") + ", mine")
        return "done"

    host = await start(instances, tools=[append])
    assert await say(host, "/call append") == "results: done"
    assert await files(host) == {"a/memory/drink.md": "theirs, mine"}


async def test_one_callers_write_does_not_wait_for_anothers(instances):
    host, held, release = await start(instances), asyncio.Event(), asyncio.Event()
    plain_write = host.table.write

    async def slow_for_alice(partition, batch):
        if partition.startswith("r-") and current_turn().caller == ALICE:
            held.set()
            await release.wait()
        return await plain_write(partition, batch)

    host.table.write = slow_for_alice
    alice = asyncio.create_task(say(host, write()))
    await held.wait()
    assert "written" in await asyncio.wait_for(say(host, write(), BOB), 20)
    release.set()
    assert "written" in await alice


@pytest.mark.parametrize("store", [False, "pauses"])
async def test_a_turn_that_is_not_stored_reads_and_does_not_write(instances, store):
    host = await start(instances)
    await say(host, write())
    assert await say(host, read(), store=store) == "results: likes-tea"
    for change in (write(content="other"), write("new.md"), call("file_memory_delete", file_name="drink.md")):
        assert "is not stored" in await say(host, change, store=store)
    assert await files(host) == {"a/memory/drink.md": "likes-tea"}


async def test_past_a_cap_the_model_is_told_and_nothing_is_stored(instances, monkeypatch):
    monkeypatch.setattr(folder, "MOST_FILES", 3)
    host = await start(instances, middleware=meeting(5, "file_memory_write"))
    answers = await asyncio.gather(*(say(host, write(f"{n}.md")) for n in range(5)))
    assert sum("limit of 3 files" in answer for answer in answers) == 2
    host, kept = await start(instances), await files(host)
    assert "100,000 bytes" in await say(host, write(min(kept)[9:], "é" * 50_001))
    assert "200 characters" in await say(host, write("n" * 201))
    assert "Could not write" in await say(host, write("../up.md"))
    assert (len(kept), await files(host)) == (3, kept)
    assert "written" in await say(host, write(min(kept)[9:], "é" * 50_000))


async def test_the_store_calls_of_a_write_do_not_grow_with_the_number_of_files(instances):
    host, calls = await start(instances), []
    for number in range(8):
        host.table.reset()
        await say(host, write(f"{number}.md", description="about it"))
        calls.append(host.table.calls.total())
    assert calls[1] == calls[-1]


async def test_a_file_that_the_caller_deletes_leaves_no_trace_in_the_index(instances):
    host = await start(instances)
    await say(host, write(description="about-tea"))
    assert "about-tea" in await say(host, call("file_memory_ls"))
    own = host.files().of(ALICE)
    with pytest.raises(NotFound):
        await host.files().of(BOB).delete("a/memory/drink.md")
    with pytest.raises(Invalid, match="relative"):
        await own.delete("a/memory/../memory/drink.md")
    await own.delete("A/memory/Drink.md")
    await say(host, "hello")
    assert instances.heard == ["hello"]
    assert [record async for record in host.space(ALICE).export() if record["type"] == "record"] == []


async def test_a_caller_who_shares_the_space_and_may_not_use_the_target_sees_none_of_its_files(instances):
    host = await start(instances, host_arguments={"isolate": lambda _: "org"}, authorize=lambda who: who == ALICE)
    await say(host, write())
    assert (await files(host, BOB), [record async for record in host.space(BOB).export()]) == ({}, [])
    with pytest.raises(NotFound):
        await host.files().of(BOB).read("a/memory/drink.md")


async def test_export_erase_rekey_and_retention_cover_files(instances):
    host = await start(instances, settings={"ENCRYPTION_KEYS": OLD})
    for caller in (ALICE, BOB):
        await say(host, write(), caller)
    assert b"likes-tea" not in await stored_bytes(host)
    async for _ in (await start(instances, settings={"ENCRYPTION_KEYS": f"{NEW},{OLD}"})).rekey():
        pass
    host = await start(instances, settings={"ENCRYPTION_KEYS": NEW})
    values = [record["value"] async for record in host.space(ALICE).export() if record["type"] == "record"]
    assert [(each["path"], each["content"]) for each in values if "path" in each] == [("memory/drink.md", "likes-tea")]
    async for _ in host.space(ALICE).erase():
        pass
    assert (await files(host), await files(host, BOB)) == ({}, {"a/memory/drink.md": "likes-tea"})
    clock = Clock(lambda: time.time() + 2 * DAY)
    later = await start(
        instances, settings={"ENCRYPTION_KEYS": NEW, "RETENTION_DAYS": 1}, host_arguments={"clock": clock}
    )
    await later.maintain()
    assert await files(later, BOB) == {}


async def test_the_harness_agent_remembers_across_threads_and_writes_nothing_to_disk(instances, tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    host = await instances.start(
        lambda: create_harness_agent(instances.client(), file_memory_store=host.files(), disable_web_search=True)
    )
    await say(host, write())
    assert await say(host, read()) == "results: likes-tea"
    assert "not found" in await say(host, read(), BOB)
    assert list((tmp_path / "cwd").iterdir()) == []


async def test_file_access_with_its_default_scope_keeps_callers_apart(instances):
    def agent():
        unasked = {"disable_readonly_tool_approval": True, "disable_write_tool_approval": True}
        return instances.agent(context_providers=[FileAccessProvider(host.files(), **unasked)])

    def put(name):
        return call("file_access_write", file_name=name, content="plan")

    host = await instances.start(agent)
    assert "written" in await say(host, put("work/memories.md"))
    assert "already exists" in await say(host, put("work/memories.md"))
    assert "is already a directory" in await say(host, put("work"))
    assert "is already a file" in await say(host, put("work/memories.md/more"))
    assert '"name": "work", "type": "directory"' in await say(host, call("file_access_ls"))
    assert "work/memories.md" in await say(host, call("file_access_grep", regex_pattern="pla."))
    assert "not found" in await say(host, call("file_access_read", file_name="work/memories.md"), BOB)


async def test_an_agent_inside_a_workflow_remembers(instances):
    def workflow():
        agent = Agent(client=instances.client(), name="inner", context_providers=[FileMemoryProvider(host.files())])
        return WorkflowBuilder(start_executor=agent).build()

    host = await instances.start()
    host.add_workflow("w", workflow)
    await say(host, write(), target="w")
    assert await say(host, read(), target="w") == "results: likes-tea"
