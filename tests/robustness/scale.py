"""Measures each route on large threads and owners. Run it on Linux as `python -m tests.robustness.scale [PART...]`.

Each request goes to a new server, which may map 512 MB of data and no more. A line gives the server's CPU time, the
megabytes that it read from its table, and its peak resident memory.
"""

import asyncio
import base64
import contextlib
import gzip
import json
import random
import re
import resource
import socket
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx2
from mcp_types import CLIENT_CAPABILITIES_META_KEY, LATEST_PROTOCOL_VERSION, PROTOCOL_VERSION_META_KEY

from agentfn import limits
from tests.core.background.test_recovery import Later
from tests.robustness.sizes import cpu_seconds, many_parts
from tests.robustness.wires import LAST_EVENTS, megabytes, wire
from tests.support.hosts import ALICE, Instances
from tests.support.model import Model
from tests.support.platforms import AUTH_ENV, AUTH_HEADERS, KEY
from tests.support.rows import noise
from tests.support.server import Server
from tests.support.telegram import Telegram

CAP = 512 * 2**20
PARTS = "usual tenfold posts photos together tasks readers bodies other_bodies wide results calls workflow queue"
USUAL = 100
"""The turns of a usual long thread, and the threads of a usual owner."""


class Site:
    """One store, and the servers that are started on it."""

    def __init__(self, directory, model):
        self.app, self.database = "host", Path(directory, "state.db")
        self.model, self.reads = model, Path(directory, "reads")
        self.env = {**AUTH_ENV, **model.env, "AGENTFN_STORE": f"sqlite:{directory}/state.db", "READS": str(self.reads)}
        self.env["AGENTFN_MEMORY_MB"] = str(CAP // 2**20)

    @contextlib.contextmanager
    def server(self):
        headers = {**AUTH_HEADERS, "a2a-version": "1.0"}
        with (
            Server(f"tests.robustness.scale_app:{self.app}", self.env) as self.running,
            httpx2.Client(base_url=self.running.url, headers=headers, timeout=300, trust_env=False) as http,
        ):
            resource.prlimit(self.running.pid, resource.RLIMIT_DATA, (CAP, CAP))
            yield http

    def measure(self, name, request, warm="responses"):
        """`warm` is a protocol to load first, or a request to make first."""
        with self.server() as http:
            if callable(warm):
                warm(http)
            else:
                wire(warm).post(http, **{"x-agentfn-user": "other"})
            with self.measured(name):
                for reply in replies if isinstance(replies := request(http), list) else [replies]:
                    assert reply.status_code == 200, reply.text
                    assert not re.search('RUN_ERROR|_FAILED|"error":{|"isError":true', reply.text), reply.text[-500:]
        self.model.reset()

    @contextlib.contextmanager
    def measured(self, name):
        pid = self.running.pid
        cpu = cpu_seconds(pid)
        self.reads.write_text("")
        yield
        cpu, read = cpu_seconds(pid) - cpu, sum(map(int, self.reads.read_text().split())) / 2**20
        print(f"{name:58}{cpu:6.2f} s {read:7.1f} MB read {megabytes(pid):5.0f} MB peak", flush=True)


def _data_part(thread, target="bench"):
    request = wire("a2a", thread=thread, target=target)
    request.body["params"]["message"]["parts"] = [{"data": {"order": 1}}]
    return request.post


def _export(http):
    with http.stream("GET", "/v1/me/data") as reply:
        end = b""
        for chunk in reply.iter_bytes():
            end = (end + chunk)[-100:]
    assert b'"complete":true' in end, end
    return []


def _at_once(count, request):
    def send(http):
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(request, [http] * count))

    return send


def routes(site, times):
    count, text = USUAL * times, noise(1000)
    with site.server() as http:
        for _ in range(count):
            wire("a2a", text).post(http)
        for _ in range(count):
            task = wire("a2a", text, thread="long").post(http).json()["result"]["task"]["id"]
        thread = http.get("/v1/conversations/long").json()["id"]
    items = f"/v1/conversations/{thread}/items"
    for protocol in ("responses", "a2a", "mcp", "agui"):
        site.measure(f"{count}: a turn over {protocol}", wire(protocol, thread="long").post, protocol)
    chat = wire("chat")
    chat.body["messages"] = [{"role": ("user", "assistant")[n % 2], "content": text} for n in range(2 * count + 1)]
    site.measure(f"{count}: a turn over chat", chat.post, "chat")
    site.measure(f"{count}: an A2A data part", _data_part("long"), "a2a")
    site.measure(f"{count}: GetTask", lambda http: http.get(f"/a2a/bench/tasks/{task}"), "a2a")
    site.measure(f"{count}: ListTasks", lambda http: http.get("/a2a/bench/tasks"), "a2a")
    for path in (f"/v1/responses/{task}", items, f"{items}?order=asc", "/v1/threads"):
        site.measure(f"{count}: GET {re.sub('_[0-9a-f]{32,}', '', path)}", lambda http, path=path: http.get(path))
    site.measure(f"{count}: add an item", lambda http: http.post(items, json={"items": [_said("hi")]}))
    site.measure(f"{count}: export", _export)
    site.measure(f"{count}: delete a response", lambda http: http.delete(f"/v1/responses/{task}"))
    site.measure(f"{count}: delete the conversation", lambda http: http.delete(f"/v1/conversations/{thread}"))
    site.measure(f"{count}: erase", lambda http: http.delete("/v1/me/data"))


def _said(content):
    return {"role": "user", "content": content}


def _mcp_task(method, name, /, **params):
    capabilities = {"extensions": {"io.modelcontextprotocol/tasks": {}}, "elicitation": {"form": {}}}
    meta = {PROTOCOL_VERSION_META_KEY: LATEST_PROTOCOL_VERSION, CLIENT_CAPABILITIES_META_KEY: capabilities}
    request = wire("mcp")
    request.body |= {"method": method, "params": {**params, "_meta": meta}}
    request.headers |= {"mcp-protocol-version": LATEST_PROTOCOL_VERSION, "mcp-method": method, "mcp-name": name}
    return request.post


def mcp_tasks(site, count):
    def run(http, message):
        arguments = {"message": message, "thread_id": thread}
        task = _mcp_task("tools/call", "real", name="real", arguments=arguments)(http).json()["result"]["taskId"]
        tasks.append(task)
        return http.get(f"/v1/responses/{task}?stream=true")

    def get(task):
        return _mcp_task("tasks/get", task, taskId=task)

    tasks = []
    with site.server() as http:
        thread = http.post("/v1/conversations").json()["id"]
        for _ in range(count):
            http.post(f"/v1/conversations/{thread}/items", json={"items": [_said(noise(1000))]})
    site.measure(
        f"{count}: an MCP task, to its end",
        lambda http: run(http, "/call refund {}"),
        wire("mcp", "hi", target="real").post,
    )
    site.measure(f"{count}: tasks/get of a paused one", get(tasks[0]), "mcp")


def telegram(site, count):
    with Telegram() as stand_in:
        site.env |= stand_in.env
        with site.server():
            chat = stand_in.chat(f"{site.running.url}/telegram/bench")
            for _ in range(count):
                chat.ask(noise(1000))

        def ask(_, user=None):
            stand_in.chat(f"{site.running.url}/telegram/bench", user).ask("hi")
            return []

        site.measure(f"{count}: a Telegram message, to its reply", partial(ask, user=chat.user), ask)


def add_ons(site, count):
    """The owner has a waiting approval for every 10 turns, a memory file for every 5, and a schedule for every 40."""
    site.app, schedule = "add_ons", {"model": "bench", "input": "hi", "cron": "0 9 * * *"}
    with site.server() as http:
        for number in range(count):
            wire("responses").post(http, **{"x-agentfn-user": f"u{number % 10}"})
            if number % 5 == 0:
                note = json.dumps({"file_name": f"n{number}.md", "content": noise(1000)})
                wire("responses", f"/call file_memory_write {note}", target="real").post(http).raise_for_status()
            if number % 10 == 0:
                wire("responses", "/call credit {}", target="real").post(http).raise_for_status()
            if number % 40 == 39 and number < count - 1:
                http.post("/v1/schedules", json=schedule).raise_for_status()
        approval, file = (http.get(path).json()["data"][0] for path in ("/v1/approvals?mine=true", "/v1/me/files"))
    site.measure(f"{count}: a turn under limits", wire("responses").post)
    site.measure(f"{count}: POST /v1/schedules", lambda http: http.post("/v1/schedules", json=schedule))
    for path in ("usage", "usage/limits", "approvals?mine=true", "schedules", "me/files", f"me/files/{file['path']}"):
        site.measure(f"{count}: GET /v1/{path}", lambda http, path=path: http.get(f"/v1/{path}"))
    site.env["AGENTFN_API_KEYS"] += f",boss={KEY[::-1]}"
    boss = {"authorization": f"Bearer {KEY[::-1]}"}
    site.measure(f"{count}: an approver's list", lambda http: http.get("/v1/approvals", headers=boss))
    decide = f"/v1/approvals/{approval['id']}"
    site.measure(f"{count}: a decision", lambda http: http.post(decide, json={"approve": True}, headers=boss))


def usual(site, times=1):
    routes(site, times)
    others(site, times)


def tenfold(site):
    usual(site, 10)


def others(site, times=1):
    for part in (mcp_tasks, telegram, add_ons):
        part(site, USUAL * times)


def posts(site):
    with site.server() as http, site.measured("30 posts of 19 MB"):
        thread = http.post("/v1/conversations").json()["id"]
        items = f"/v1/conversations/{thread}/items"
        bodies = ({"items": [_said(noise(19 * 2**20, seed))]} for seed in range(30))
        print("  accepted:", sum(http.post(items, json=body).status_code == 200 for body in bodies))
    site.measure("  three pages of one item at once", _at_once(3, lambda http: http.get(f"{items}?limit=1")))
    site.measure("  a page of 100, oldest first", lambda http: http.get(f"{items}?limit=100&order=asc"))
    site.measure("  export", _export)
    site.measure("  erase", lambda http: http.delete("/v1/me/data"))


def _add_photo(http, thread, seed):
    url = "data:image/png;base64," + base64.b64encode(random.Random(seed).randbytes(2 * 2**20)).decode()
    item = _said([{"type": "input_image", "image_url": url}])
    http.post(f"/v1/conversations/{thread}/items", json={"items": [item]}).raise_for_status()


def together(site):
    turns = {name: wire("responses", "/say ok", thread=name, target="real") for name in ("one", "two", "three")}
    with site.server() as http:
        for name, turn in turns.items():
            turn.post(http)
            for seed in range(25):
                _add_photo(http, name, seed)
    left = [*turns.values()]
    site.measure("three turns at once, each after 25 photos", _at_once(3, lambda http: left.pop().post(http)))


def photos(site):
    turn, added = wire("responses", "/say ok", thread="photos", target="real"), 0
    with site.server() as http:
        turn.post(http)
    for count in (17, 19, 100):
        with site.server() as http:
            for seed in range(added, added := count):
                _add_photo(http, "photos", seed)
        site.measure(f"the second text turn after {count} photos of 2 MB", turn.post, turn.post)
    large = wire("responses", f"{noise(19 * 2**20)}\n/say ok", thread="photos", target="real")
    site.measure("  with 19 MB of input", large.post, turn.post)
    site.measure("  over AG-UI", wire("agui", "/say ok", thread="photos", target="real").post, "agui")


def tasks(site):
    with site.server() as http:
        for seed in range(100):
            wire("a2a", noise(2 * 2**20, seed), thread=f"t{seed % 25}").post(http).raise_for_status()
    site.measure("25 threads of 8 MB: ListTasks", lambda http: http.get("/a2a/bench/tasks"), "a2a")
    site.measure("  with history", lambda http: http.get("/a2a/bench/tasks?historyLength=5"), "a2a")
    site.measure("  a data part, and its turn", _data_part("t0"), "a2a")
    site.measure("  erase", lambda http: http.delete("/v1/me/data"))


def readers(site):
    for background in (False, True):
        request = wire("responses", "/call report {}\n/say ok", target="real")
        request.body["background"] = background
        with site.server() as http:
            path = f"/v1/responses/{request.post(http).json()['id']}?stream=true"
            http.get(path)
        headers = "".join(f"{name}: {value}\r\n" for name, value in AUTH_HEADERS.items())
        with site.server() as http, contextlib.ExitStack() as stack:
            stack.enter_context(site.measured(f"40 stalled readers of a 5 MB result, background={background}"))
            for _ in range(40):
                reader = stack.enter_context(socket.create_connection(("127.0.0.1", site.running.port)))
                reader.sendall(f"GET {path} HTTP/1.1\r\nhost: a\r\n{headers}\r\n".encode())
            time.sleep(1)
            started = time.monotonic()
            while "no memory to spare" in (text := http.get(path).text):
                print("  one that reads was told to try again")
            assert text.endswith("[DONE]\n\n")
            print(f"  one that reads waited {time.monotonic() - started:.1f} s")
            time.sleep(max(15 - (time.monotonic() - started), 0))


def _crowd(site, name, request, content=None, **headers):
    """Sends the request 40 times at once. A client that is told to try again does."""

    def send(http):
        sent = request()
        reply = until_served(lambda: sent.post(http, content and content(sent), **headers))
        if sent.body.get("background"):
            return until_served(lambda: http.get(f"/v1/responses/{reply.json()['id']}?stream=true"))
        return reply

    def until_served(ask):
        while "no memory to spare" in (reply := ask()).text:
            refusals.append(reply.status_code)
        return reply

    refusals = []
    site.measure(f"40 at once: {name}", _at_once(40, send))
    print(f"  refusals: {len(refusals)}")


def _in_background(request):
    request.body["background"] = True
    return request


def bodies(site):
    text = f"{noise(19 * 2**20)}\n/say ok"
    for protocol in LAST_EVENTS:
        _crowd(site, f"19 MB over {protocol}", partial(wire, protocol, text, target="real"))


def other_bodies(site):
    request = partial(wire, "responses", f"{noise(19 * 2**20)}\n/say ok", target="real")
    _crowd(site, "19 MB in the background", lambda: _in_background(request()))
    _crowd(site, "19 MB of no stated length", request, lambda sent: iter([sent.content]))
    plain = partial(wire, "responses", "x" * 19 * 2**20)
    _crowd(site, "19 MB as gzip", plain, lambda sent: gzip.compress(sent.content), **{"content-encoding": "gzip"})
    _crowd(site, "100,000 parts", lambda: many_parts("responses", limits.INPUT_PARTS))


def wide(site):
    """Python keeps four bytes for each character of a text that has one emoji."""
    text = f"🍰{noise(19 * 2**20)}\n/say ok"
    for protocol in LAST_EVENTS:
        site.measure(f"19 MB with an emoji over {protocol}", wire(protocol, text, target="real").post, protocol)
    turn = wire("responses", "/say ok", thread="wide", target="real")
    with site.server() as http:
        turn.post(http)
        for seed in range(40):
            item = _said(f"🍰{noise(2 * 2**20, seed)}")
            http.post("/v1/conversations/wide/items", json={"items": [item]}).raise_for_status()
    site.measure("a turn after 40 texts of 2 MB with an emoji", turn.post)
    turn = wire("responses", "🍰\n/say ok", thread="mixed", target="real")
    with site.server() as http:
        turn.post(http)
        for seed in range(700):
            http.post("/v1/conversations/mixed/items", json={"items": [_said(noise(100_000, seed))]})
    site.measure("an emoji after 700 texts of 100 KB", turn.post)


def results(site):
    request = partial(wire, "responses", "/call report {}\n/say ok", target="real")
    _crowd(site, "a 5 MB tool result", request)
    _crowd(site, "a 5 MB tool result in the background", lambda: _in_background(request()))


def calls(site):
    request = wire("responses")
    made = [{"type": "function_call", "call_id": f"c{n}", "name": "f", "arguments": "{}"} for n in range(49_000)]
    request.body["input"] = [*made, _said("hi")]
    site.measure("49,000 calls in a row", request.post)


def workflow(site):
    request, most = _in_background(wire("responses", target="long")), 0
    with site.server() as http, contextlib.closing(sqlite3.connect(site.database)) as database:
        with site.measured("a background workflow of 200 steps with 1 MB of state"):
            path = f"/v1/responses/{request.post(http).json()['id']}"
            while (status := http.get(path).json()["status"]) in ("queued", "in_progress"):
                [(held,)] = database.execute("SELECT total(length(value)) FROM rows WHERE key GLOB '*j0*'")
                most = max(most, held)
                time.sleep(0.02)
        print(f"  {status}, and its checkpoints took at most {most / 2**20:.1f} MB")


def queue(site):
    """In this process, with a clock that runs ahead."""

    async def run():
        instances = Instances({"AGENTFN_STORE": site.env["AGENTFN_STORE"]}, site.model)
        app = await Later().start(instances)
        for _ in range(2000):
            await app.host.run("a", "/say ok", caller=ALICE, background=True)
        for minutes in (2, 58, 23 * 60):
            app.sent.clear()
            await app.timer(minutes)
            print(f"2,000 queued turns and no worker: {len(app.sent)} more messages in the next {minutes} minutes")
        await instances.close()

    asyncio.run(run())


def main():
    for name in sys.argv[1:] or PARTS.split():
        with tempfile.TemporaryDirectory() as directory, Model() as model:
            globals()[name](Site(directory, model))


if __name__ == "__main__":
    main()
