"""Large bodies, turns, tool results and replies share one budget, and wait when together they would pass it."""

import asyncio
import gzip
import json
import math

import httpx
import pytest

from agentfn import Unavailable, memory_share
from agentfn_serve import asgi_app
from tests.support.hosts import ALICE, Instances, eventually, working
from tests.support.rows import noise

MB = 1_000_000


@pytest.fixture
async def start(sqlite_env, model, monkeypatch):
    """Gives a host on an instance with a budget of so many megabytes."""
    instances = Instances(sqlite_env, model)

    async def start(megabytes, tools=(), **settings):
        monkeypatch.setattr(memory_share, "budget", lambda _: megabytes * MB)
        arguments = {"authenticate": lambda _: ALICE}
        return await instances.start(lambda: instances.agent(tools=tools), host_arguments=arguments, settings=settings)

    yield start
    await instances.close()
    assert memory_share._holders == set()
    memory_share._last_results.clear()


def client(host):
    return httpx.AsyncClient(transport=httpx.ASGITransport(asgi_app(host)), base_url="http://app")


async def thread_of(host, size):
    thread = await host.space(ALICE).create_thread()
    await host.space(ALICE).add_messages(thread.id, noise(size))
    return thread.id


async def waiting(count=1):
    """Returns once so many calls are waiting for memory."""

    def takes(task):
        awaited = task.get_coro()
        while awaited and getattr(awaited, "__name__", "") != "_take":
            awaited = getattr(awaited, "cr_await", None)
        return awaited is not None

    async def check():
        return sum(map(takes, asyncio.all_tasks())) >= count

    await eventually(check)


class Upload:
    """A POST whose client sends its body only when told to."""

    def __init__(self, host, body, headers):
        self.pieces, self.reads, self.sent = asyncio.Queue(), 0, []
        self.body = body
        scope = {"type": "http", "method": "POST", "path": "/v1/responses", "query_string": b"", "headers": headers}
        self.task = asyncio.create_task(asgi_app(host)(scope, self._receive, self._send))

    def send(self):
        for start in range(0, len(self.body), 300_000):
            piece, more = self.body[start : start + 300_000], start + 300_000 < len(self.body)
            self.pieces.put_nowait({"type": "http.request", "body": piece, "more_body": more})
        return self

    async def is_being_read(self):
        return self.reads

    async def reply(self):
        await self.task
        return self.sent[0]["status"], dict(self.sent[0]["headers"]), json.loads(self.sent[1]["body"])

    async def _receive(self):
        self.reads += 1
        return await self.pieces.get()

    async def _send(self, message):
        self.sent.append(message)


def upload(host, kind="stated", size=MB):
    body = json.dumps({"model": "a", "input": "/say ok", "unused": "x" * size}).encode()
    body = gzip.compress(body) if kind == "gzip" else body
    length, encoding = (b"content-length", b"%d" % len(body)), (b"content-encoding", b"gzip")
    return Upload(host, body, {"stated": [length], "chunked": [], "gzip": [length, encoding]}[kind])


@pytest.mark.parametrize("kind", ["stated", "chunked", "gzip"])
async def test_a_large_body_waits_for_room_before_it_is_read_or_inflated(start, monkeypatch, kind):
    monkeypatch.setattr(memory_share, "STALLED_SECONDS", math.inf)
    host = await start(24)
    first = upload(host)
    await eventually(first.is_being_read)
    second = upload(host, kind).send()
    await waiting()
    assert second.pieces.qsize() == {"stated": 4, "chunked": 3, "gzip": 0}[kind]
    assert (await upload(host, kind, 1000).send().reply())[0] == 200
    assert [(await each.reply())[0] for each in (first.send(), second)] == [200, 200]


async def test_a_body_that_finds_no_room_is_told_to_try_again(start, monkeypatch):
    monkeypatch.setattr(memory_share, "STALLED_SECONDS", math.inf)
    monkeypatch.setattr(memory_share.MemoryShare.__init__, "__defaults__", (0.01,))
    host = await start(24)
    first = upload(host)
    await eventually(first.is_being_read)
    status, headers, body = await (second := upload(host)).reply()
    assert (status, headers[b"retry-after"], body["error"]["code"], second.reads) == (503, b"1", "memory_full", 0)
    assert (await first.send().reply())[0] == 200


async def test_so_is_one_that_stalls_while_another_needs_its_room(start, monkeypatch):
    monkeypatch.setattr(memory_share, "STALLED_SECONDS", 0.05)
    host = await start(24)
    stalled = upload(host)
    await eventually(stalled.is_being_read)
    assert (await upload(host).send().reply())[0] == 200
    status, _, body = await stalled.reply()
    assert (status, body["error"]["code"]) == (503, "memory_full")


async def test_a_photo_is_not_held_up_by_one_body_that_is_past_the_bodies_part(start, monkeypatch):
    monkeypatch.setattr(memory_share, "STALLED_SECONDS", math.inf)
    monkeypatch.setattr(memory_share.MemoryShare.__init__, "__defaults__", (0.01,))
    host = await start(24)
    slow = upload(host, size=2 * MB)
    await eventually(slow.is_being_read)
    assert (await upload(host, size=300_000).send().reply())[0] == 200
    assert (await slow.send().reply())[0] == 200


async def test_one_of_unknown_length_is_not_held_up_by_a_turn_that_leaves_room(start, model, monkeypatch):
    monkeypatch.setattr(memory_share.MemoryShare.__init__, "__defaults__", (0.01,))
    host = await start(160)
    running = asyncio.create_task(host.run("a", f"{noise(MB)}\n/gate held", caller=ALICE))
    await model.gate("held").reached()
    status, _, _ = await upload(host, "chunked", 400_000).send().reply()
    model.gate("held").release()
    assert (status, (await running).status) == (200, "completed")


async def test_small_reads_and_queued_turns_go_on_while_the_budget_is_spent(start, model, monkeypatch):
    monkeypatch.setattr(memory_share.MemoryShare.__init__, "__defaults__", (0.01,))
    host = await start(6)
    thread = await thread_of(host, 150_000)
    large = asyncio.create_task(host.run("a", f"{noise(600_000)}\n/gate held", caller=ALICE))
    await model.gate("held").reached()
    try:
        space = host.space(ALICE)
        with memory_share.MemoryShare(host.settings):
            assert len(await space.history(thread)) == 1
            assert [record async for record in space.export() if record["type"] == "turn"]
        queued = await host.run("a", f"{noise(100_000)}\n/say ok", caller=ALICE, background=True)
        async with working(host), asyncio.timeout(60):
            assert (await space.follow(queued.id).result()).text == "ok"
    finally:
        model.gate("held").release()
        await large


async def test_a_tool_that_fails_frees_the_room_that_was_kept_for_its_result(start, model):
    async def report(fail: bool) -> str:
        if fail:
            raise OSError
        return noise(MB)

    host = await start(100, [report])
    await host.run("a", '/call report {"fail": false}', caller=ALICE)
    failing = asyncio.create_task(host.run("a", '/call report {"fail": true}\n/gate held', caller=ALICE))
    await model.gate("held").reached()
    held = [sum(share._held.values()) for share in memory_share._holders]
    model.gate("held").release()
    assert ((await failing).status, held) == ("completed", [0])


async def test_large_turns_that_do_not_fit_together_run_one_after_the_other(start):
    async def hold() -> str:
        nested = await host.run("a", "/say inner", caller=ALICE, thread=threads[2])
        holding.set()
        await done.wait()
        return nested.text

    holding, done = asyncio.Event(), asyncio.Event()
    host = await start(9, [hold])
    threads = [await thread_of(host, 1_200_000) for _ in range(3)]
    first = asyncio.create_task(host.run("a", "/call hold {}", caller=ALICE, thread=threads[0]))
    await holding.wait()

    hasty = await start(9, BUSY_SECONDS=0.01)
    for large in ({"input": "hi", "thread": threads[1]}, {"input": noise(600_000)}):
        with pytest.raises(Unavailable) as refused:
            await hasty.run("a", caller=ALICE, **large)
        assert refused.value.code == "memory_full"
    assert hasty.table.bytes_read < 100_000
    second = asyncio.create_task(host.run("a", "/say second", caller=ALICE, thread=threads[1]))
    assert (await host.run("a", "/say small", caller=ALICE)).text == "small"
    await waiting()

    done.set()
    assert ((await first).status, (await second).text) == ("completed", "second")
    assert len(await host.space(ALICE).all_turns(threads[1])) == 2


async def test_bodies_that_wait_in_line_or_follow_their_turn_do_not_hold_it_up(start):
    host = await start(12)
    thread, text = await thread_of(host, 2 * MB), f"{noise(300_000)}\n/say ok"
    async with client(host) as http, working(host):
        body = {"model": "a", "conversation": thread, "input": text}
        bodies = [body, body, {**body, "background": True, "stream": True}]
        replies = await asyncio.gather(*(http.post("/v1/responses", json=each) for each in bodies))
    assert [(reply.status_code, '"status":"completed"' in reply.text) for reply in replies] == [(200, True)] * 3


async def test_a_worker_waits_before_it_reads_a_large_request_and_can_hand_it_back(start, model):
    host = await start(9)
    queued = await host.run("a", f"{noise(MB)}\n/say ok", caller=ALICE, background=True)
    first = asyncio.create_task(host.run("a", f"{noise(600_000)}\n/gate held", caller=ALICE))
    await model.gate("held").reached()
    host.table.reset()
    async with working(host):
        await waiting()
    assert host.table.bytes_read < 100_000
    assert (await host.space(ALICE).turn(queued.id)).status == "queued"
    model.gate("held").release()
    await first
    async with working(host):
        assert (await host.space(ALICE).follow(queued.id).result()).text == "ok"


async def test_large_tool_results_go_on_one_at_a_time_and_later_calls_wait_to_start(start, model):
    async def report() -> str:
        calls.append(1)
        await go.wait()
        return noise(MB)

    async def both_called():
        return len(calls) == 2

    def ask(then="/say ok"):
        return asyncio.create_task(host.run("a", f"/call report {{}}\n{then}", caller=ALICE))

    async def hold() -> str:
        holding.set()
        await done.wait()
        return "held"

    calls, (go, holding, done) = [], (asyncio.Event() for _ in range(3))
    host = await start(13, [report, hold], BUSY_SECONDS=0.01)
    large = asyncio.create_task(host.run("a", f"{noise(MB)}\n/call hold {{}}", caller=ALICE))
    await holding.wait()
    turns = [ask(), ask()]
    await eventually(both_called)
    go.set()
    await waiting(2)
    turns.append(ask())
    await waiting(3)
    assert (len(calls), [request for request in model.requests if request.texts("tool")]) == (2, [])
    done.set()
    assert [turn.status for turn in await asyncio.gather(large, *turns)] == ["completed"] * 4


async def test_stalled_readers_are_dropped_when_another_needs_their_room(start, monkeypatch):
    monkeypatch.setattr(memory_share, "STALLED_SECONDS", 0.3)
    host = await start(10)
    turn = await host.space(ALICE).add_messages((await host.space(ALICE).create_thread()).id, noise(MB))
    app, path, stalled, most = asgi_app(host), f"/v1/responses/{turn.id}/input_items", set(), 0

    async def stall(number):
        async def send(message):
            nonlocal most
            if message.get("body"):
                assert len(message["body"]) <= 64 * 1024
                stalled.add(number)
                most = max(most, len(stalled))
                await asyncio.Event().wait()

        scope = {"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": []}
        await app(scope, asyncio.Event().wait, send)
        stalled.remove(number)

    readers = [asyncio.create_task(stall(number)) for number in range(6)]
    while sum(reader.done() for reader in readers) < 4:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    assert most == 2
    async with client(host) as http:
        assert (await http.get(path)).json()["data"][0]["content"][0]["text"] == noise(MB)
    assert all(reader.result() is None for reader in readers if reader.done())
    for reader in readers:
        reader.cancel()
    await asyncio.wait(readers)


@pytest.mark.parametrize(
    ("setting", "variable", "container", "megabytes"),
    [(None, "512", "max\n", 288), (None, "1024", "536870912\n", 288), (1024, "512", None, 800), (None, "", None, 3872)],
)
def test_the_budget_follows_the_instances_size(monkeypatch, tmp_path, setting, variable, container, megabytes):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", variable)
    monkeypatch.setattr(memory_share.os, "sysconf", {"SC_PHYS_PAGES": 2**20, "SC_PAGE_SIZE": 4096}.get)
    monkeypatch.setattr(memory_share, "_CONTAINER_BYTES", tmp_path / "memory.max")
    if container:
        (tmp_path / "memory.max").write_text(container)
    assert memory_share.budget.__wrapped__(setting) == megabytes * 2**20
