"""What a route reads and holds grows with what it shows, and not with the thread or with the number of readers."""

import asyncio
import itertools
import json
from dataclasses import replace

import httpx
import pytest
from agent_framework import tool

from agentfn import limits
from agentfn_serve import asgi_app
from tests.support.hosts import ALICE, Instances, working
from tests.support.rows import noise

LARGE = 200_000
STORED = LARGE * 3 // 4


@tool(approval_mode="always_require")
def refund() -> str:
    return "refunded"


@pytest.fixture
async def start(sqlite_env, model):
    """Each call gives a new instance, and a client of it."""
    instances = Instances(sqlite_env, model)

    async def start(**scope):
        host = await instances.start(
            lambda: instances.agent(tools=[refund]), host_arguments={"authenticate": lambda _: ALICE}, history_turns=1
        )
        app = asgi_app(host)
        transport = httpx.ASGITransport(lambda asked, receive, send: app({**asked, **scope}, receive, send))
        return host, httpx.AsyncClient(transport=transport, base_url="http://app", headers={"A2A-Version": "1.0"})

    yield start
    await instances.close()


async def conversation(host, texts):
    space = host.space(ALICE)
    thread = await space.create_thread()
    return thread.id, [await space.add_messages(thread.id, text) for text in texts]


async def pages(http, thread, **params):
    found, more = [], True
    while more:
        page = (await http.get(f"/v1/conversations/{thread}/items", params=params)).json()
        found.append([item["content"][0]["text"] for item in page["data"]])
        more, params["after"] = page["has_more"], page["last_id"]
    return found


async def send(http, message_id, part, context="c"):
    body = {"message": {"messageId": message_id, "contextId": context, "parts": [part]}}
    return (await http.post("/a2a/a/message:send", json=body)).json()["task"]


@pytest.mark.parametrize(("order", "seed"), [("asc", 0), ("desc", 7)])
async def test_a_page_of_large_items_reads_only_its_own(start, order, seed):
    thread, _ = await conversation((await start())[0], [noise(LARGE, seed) for seed in range(8)])
    host, http = await start()
    page = (await http.get(f"/v1/conversations/{thread}/items", params={"limit": 1, "order": order})).json()
    assert ([item["content"][0]["text"] for item in page["data"]], page["has_more"]) == ([noise(LARGE, seed)], True)
    assert host.table.bytes_read < 1.1 * STORED


async def test_the_oldest_page_of_a_long_thread_reads_only_its_own_rows(start):
    thread, _ = await conversation((await start())[0], map(str, range(150)))
    host, http = await start()
    page = (await http.get(f"/v1/conversations/{thread}/items?limit=3&order=asc")).json()
    assert [item["content"][0]["text"] for item in page["data"]] == ["0", "1", "2"]
    assert host.table.rows_read < 15


async def test_a_page_ends_early_when_it_is_large_and_the_next_goes_on(start, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_BYTES", 1.5 * LARGE)
    host, http = await start()
    thread, _ = await conversation(host, texts := [noise(LARGE, seed) for seed in range(5)])
    assert await pages(http, thread, order="asc") == [texts[:2], texts[2:4], texts[4:]]
    assert await pages(http, thread) == [texts[:2:-1], texts[2:0:-1], texts[:1]]


async def test_pages_in_either_order_leave_out_branches_failures_and_deleted_turns(start):
    host, http = await start()
    thread, turns = await conversation(host, ["one", "two", "three"])
    await host.run("a", "/say aside", caller=ALICE, parent=turns[0].id)
    await asyncio.gather(host.run("a", "/fail 400", caller=ALICE, thread=thread), return_exceptions=True)
    await host.space(ALICE).add_messages(thread, "four")
    await host.space(ALICE).delete_turn(turns[1].id)
    assert await pages(http, thread, order="asc", limit=1) == [["one"], ["three"], ["four"]]
    assert await pages(http, thread, limit=2) == [["four", "three"], ["one"]]


async def test_list_tasks_reads_the_content_only_of_the_tasks_that_it_shows(start, monkeypatch):
    _, http = await start()
    for seed in range(6):
        await send(http, f"m{seed}", {"text": f"{noise(LARGE, seed)}\n/say {seed}"}, f"c{seed % 2}")
    host, http = await start()
    assert (await http.get("/a2a/a/tasks")).json()["totalSize"] == 6
    assert host.table.bytes_read < 5000
    [task] = (await http.get("/a2a/a/tasks?pageSize=1&includeArtifacts=true")).json()["tasks"]
    assert task["artifacts"][0]["parts"] == [{"text": "5"}]
    assert host.table.bytes_read < 1.1 * STORED

    monkeypatch.setattr(limits, "PAGE_BYTES", 3.5 * LARGE)
    first = (await http.get("/a2a/a/tasks?historyLength=1")).json()
    rest = (await http.get("/a2a/a/tasks", params={"historyLength": 1, "pageToken": first["nextPageToken"]})).json()
    assert [[task["history"][0]["messageId"] for task in page["tasks"]] for page in (first, rest)] == [
        ["m5", "m4", "m3", "m2"],
        ["m1", "m0"],
    ]


async def test_a_data_part_finds_its_pause_without_reading_the_thread_and_so_does_its_repeat(start):
    _, http = await start()
    for seed in range(40):
        await send(http, f"m{seed}", {"text": f"{noise(20_000, seed)}\n/say ok"})
    paused = await send(http, "ask", {"text": "/call refund {}"})
    for _ in range(2):
        host, http = await start()
        task = await send(http, "yes", {"data": {"approved": True}})
        assert (task["id"], task["status"]["state"]) == (paused["id"], "TASK_STATE_COMPLETED")
        assert host.table.rows_read < 35
        assert host.table.bytes_read < 30_000


async def test_a_snapshot_says_how_many_turns_it_lacks_and_the_client_can_go_on_from_it(start, monkeypatch):
    async def run(*messages):
        reply = await http.post("/agui/a", json={"threadId": "t", "runId": f"r{next(runs)}", "messages": messages})
        events = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: ")]
        assert events[-1]["type"] == "RUN_FINISHED"
        return {event.get("name", event["type"]): event.get("value", event.get("messages")) for event in events}

    (host, http), runs = await start(), itertools.count()
    turns = [await host.run("a", f"{noise(LARGE, n)}\n/say {n}", caller=ALICE, thread="t") for n in range(5)]
    await host.space(ALICE).delete_turn(turns[0].id)
    assert "turns_not_shown" not in await run()
    monkeypatch.setattr(limits, "HISTORY_BYTES", 2.5 * LARGE)
    shown = await run()
    assert (shown["turns_not_shown"], [each["content"] for each in shown["MESSAGES_SNAPSHOT"][1::2]]) == (2, ["3", "4"])
    await run(*shown["MESSAGES_SNAPSHOT"], {"id": "new", "role": "user", "content": "/say 5"})
    assert [turn.text for turn in await host.space(ALICE).history("t", "a")] == ["1", "2", "3", "4", "5"]


async def test_compaction_refuses_a_history_that_it_cannot_hold_whole(start, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_BYTES", LARGE // 2)
    host, http = await start()
    first = await host.run("a", f"{noise(LARGE)}\n/say 1", caller=ALICE)
    body = {"model": "a", "previous_response_id": (await host.run("a", "/say 2", caller=ALICE, parent=first.id)).id}
    refused = await http.post("/v1/responses/compact", json=body)
    assert (refused.status_code, refused.json()["error"]["param"]) == (413, "previous_response_id")
    await host.space(ALICE).delete_turn(first.id)
    assert (await http.post("/v1/responses/compact", json=body)).status_code == 200


async def test_a_buffered_export_sends_a_large_turn_in_pieces_that_each_fit(start):
    host, http = await start(**{"aws.event": {}})
    await conversation(host, ["before", noise(3_000_000) + '"é\\🍰' * 400_000, "after"])
    records, text, end = [], "", {"complete": False, "after": ""}
    while not end["complete"]:
        reply = await http.get("/v1/me/data", params={"after": end["after"]})
        assert len(reply.content) * 4 / 3 < 6_000_000  # As Lambda carries it, in base64.
        *lines, end = map(json.loads, reply.content.splitlines())
        for record in lines:
            if record["type"] == "piece":
                text = record["text"] if record["first"] else text + record["text"]
                records += [json.loads(text)] if record["last"] else []
            else:
                records.append(record)
    assert len(text) > 5_000_000
    assert records == [record async for record in host.space(ALICE).export()]


async def test_an_agui_replay_on_a_cloud_ends_in_time_though_the_store_hangs(start):
    host, http = await start()
    paused = await host.run("a", "/call refund {}", caller=ALICE, thread="t")
    turn = await host.run("a", caller=ALICE, thread="t", answers={paused.pauses[0].id: True}, background=True)
    async with working(host):
        await host.space(ALICE).follow(turn.id).result()
    read = host.table.read

    async def hangs_on_events(partition, first, *rest):
        return await (asyncio.Event().wait() if first.startswith("e") else read(partition, first, *rest))

    host.table.read, host.settings = hangs_on_events, replace(host.settings, platform="aws", turn_seconds=0.05)
    resume = [{"interruptId": paused.pauses[0].id, "status": "cancelled"}]
    reply = await http.post("/agui/a", json={"threadId": "t", "runId": "r", "messages": [], "resume": resume})
    last = json.loads(reply.text.splitlines()[-2][6:])
    assert (last["type"], last["code"]) == ("RUN_ERROR", "follow_timeout")
