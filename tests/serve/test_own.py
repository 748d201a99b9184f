"""The caller's threads, and export and erase, over HTTP."""

import asyncio
import json

import httpx
import openai
import pytest
from openai.pagination import AsyncCursorPage
from openai.types.conversations import Conversation

from agentfn import Caller, Unavailable
from agentfn_serve import asgi_app
from tests.support.docs import examples, run_example
from tests.support.hosts import ALICE, BOB, Instances
from tests.support.rows import noise

KEYS = {"API_KEYS": "alice=alice-key-0123456789,bob=bob-key-0123456789"}


@pytest.fixture
async def instances(sqlite_env, model):
    instances = Instances(sqlite_env, model)
    yield instances
    await instances.close()


@pytest.fixture
async def host(instances):
    return await instances.start(settings=KEYS)


def client(host, key="alice-key-0123456789", **scope):
    """`scope` is what a platform's entry point adds to each request."""
    app = asgi_app(host)
    transport = httpx.ASGITransport(lambda asked, receive, send: app({**asked, **scope}, receive, send))
    return httpx.AsyncClient(transport=transport, base_url="http://app", headers={"authorization": f"Bearer {key}"})


async def export(http, **params):
    reply = await http.get("/v1/me/data", params=params)
    assert (reply.status_code, reply.headers["content-type"]) == (200, "application/x-ndjson")
    *records, end = map(json.loads, reply.content.splitlines())
    return records, end


async def in_pages(http):
    pages, end = [], {"complete": False, "after": ""}
    while not end["complete"]:
        records, end = await export(http, after=end["after"])
        pages.append(records)
    return pages


async def test_a_thread_is_listed_with_its_title_and_its_turns(host):
    turn = await host.run("a", "Where is my order?", caller=ALICE, thread="t")
    queued = await host.run("a", "And the other?", caller=ALICE, thread="t", background=True)
    await host.run("a", "hi", caller=BOB)
    await host.run("a", "hi", caller=Caller("alice", "carol"))
    listing = (await client(host).get("/v1/threads")).json()
    (thread,) = listing.pop("data")
    assert listing == {"object": "list", "first_id": turn.thread_id, "last_id": turn.thread_id, "has_more": False}
    expected = {"id": turn.thread_id, "target": "a", "name": "t", "title": "Where is my order?", "turns": 1}
    assert thread.items() >= expected.items()
    assert (thread["last_turn_id"], thread["open_turn_ids"]) == (turn.id, [queued.id])
    assert abs(thread["created_at"] - turn.created_at) < 60


async def test_openais_client_pages_through_threads_newest_first(instances, host):
    host.add_agent("b", instances.agent)
    made = [(await host.run(target, "hi", caller=ALICE)).thread_id for target in "ababa"]
    sdk = openai.AsyncOpenAI(api_key="alice-key-0123456789", base_url="http://app/v1", http_client=client(host))

    async def listed(**params):
        pages = sdk.get_api_list(
            "/threads", page=AsyncCursorPage[Conversation], model=Conversation, options={"params": params}
        )
        return [each.id async for each in pages]

    assert await listed(limit=2) == made[::-1]
    assert await listed(limit=1, target=" B ") == [made[3], made[1]]


async def test_a_cursor_outlives_its_thread(host):
    older, newer = [await host.run("a", "hi", caller=ALICE) for _ in range(2)]
    cursor = (await client(host).get("/v1/threads?limit=1")).json()["data"][0]["cursor"]
    await host.space(ALICE).delete_thread(newer.thread_id)
    assert (await client(host).get("/v1/threads", params={"after": cursor})).json()["first_id"] == older.thread_id


@pytest.mark.parametrize(
    ("path", "status", "param"),
    [
        ("/v1/threads?limit=0", 400, "limit"),
        ("/v1/threads?limit=many", 400, "limit"),
        ("/v1/threads?after=%00é", 400, "after"),
        ("/v1/threads?after=conv_unknown", 404, None),
        ("/v1/threads?target=nobody", 404, "target"),
        ("/v1/me/data?after=nonsense", 400, "after"),
    ],
)
async def test_a_bad_query_is_named(host, path, status, param):
    reply = await client(host).get(path)
    assert (reply.status_code, reply.json()["error"]["param"]) == (status, param)


@pytest.mark.parametrize("request_line", ["GET /v1/threads", "GET /v1/me/data", "DELETE /v1/me/data"])
async def test_each_route_needs_a_credential(host, request_line):
    assert (await client(host, "wrong").request(*request_line.split())).status_code == 401


async def test_a_caller_exports_and_erases_its_own_data_and_its_users(host):
    for caller in (ALICE, Caller("alice", "carol"), Caller("alice", "dave"), BOB):
        await host.run("a", caller.user or caller.id, caller=caller)
    records, end = await export(client(host))
    assert [record["type"] for record in records] == ["thread", "turn"] * 3
    assert end == {"type": "end", "complete": True, "after": None, "error": None}

    carols = await client(host).delete("/v1/me/data", headers={"x-agentfn-user": "carol"})
    assert carols.json() == {"object": "data.deleted", "deleted": True, "threads": 1}
    assert (await client(host).delete("/v1/me/data")).json()["threads"] == 2
    assert await export(client(host)) == ([], end)
    assert len((await export(client(host, "bob-key-0123456789")))[0]) == 2


async def test_an_export_that_runs_out_of_time_says_where_to_go_on(host):
    for thread in "xyx":
        await host.run("a", "hi", caller=ALICE, thread=thread)
    whole, _ = await export(client(host))
    assert await in_pages(client(host, **{"agentfn.seconds_left": 1e-9})) == [[record] for record in whole]


async def test_an_export_that_lambda_must_buffer_comes_in_pages_that_fit(host):
    for seed in range(3):
        await host.run("a", f"{noise(900_000, seed)}\n/say ok", caller=ALICE)
    whole, _ = await export(client(host))
    first, second = await in_pages(client(host, **{"aws.event": {}}))
    assert first + second == whole


async def test_an_export_that_fails_midway_says_so_and_can_be_finished(host):
    for _ in range(2):
        await host.run("a", "hi", caller=ALICE)
    whole, _ = await export(client(host))
    read, oldest = host.table.read, whole[-1]["thread_id"].removeprefix("conv_")

    async def failing(partition, start, end, limit):
        if partition.endswith(oldest) and start != "a":
            raise Unavailable("The store is down.")
        return await read(partition, start, end, limit)

    host.table.read = failing
    records, end = await export(client(host))
    assert (end["complete"], end["error"]["code"]) == (False, "unavailable")
    host.table.read = read
    assert records + (await export(client(host), after=end["after"]))[0] == whole


async def test_an_erase_that_runs_out_of_time_is_no_success_and_the_next_finishes_it(host):
    await host.run("a", "hi", caller=ALICE)
    write, host.table.write = host.table.write, lambda *_: asyncio.Event().wait()
    reply = await client(host, **{"agentfn.seconds_left": 0.05}).delete("/v1/me/data")
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "erase_incomplete")
    assert reply.headers["retry-after"] == "1"
    host.table.write = write
    assert (await client(host).delete("/v1/me/data")).json()["threads"] == 1


def test_the_manuals_example_exports_a_thread(serve):
    server = serve()
    turn = httpx.post(f"{server.url}/v1/responses", json={"model": "support", "input": "hi"}, timeout=60).json()
    (example,) = examples("operations.md")
    assert run_example(example, server.url).splitlines()[1:] == [f"turn {turn['id']}"]
