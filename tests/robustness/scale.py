"""Measures each route on large threads and owners. Run it on Linux as `python -m tests.robustness.scale [PART...]`.

Each request goes to a new server, which may map 512 MB of data and no more. A line gives the server's CPU time, the
megabytes that it read from its table, and its peak resident memory.
"""

import base64
import contextlib
import gzip
import random
import re
import resource
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx2

from agentfn import limits
from tests.robustness.sizes import cpu_seconds, many_parts
from tests.robustness.wires import LAST_EVENTS, megabytes, wire
from tests.support.model import Model
from tests.support.platforms import AUTH_ENV, AUTH_HEADERS
from tests.support.rows import noise
from tests.support.server import Server

CAP = 512 * 2**20
USUAL = 100
"""The turns of a usual long thread, and the threads of a usual owner."""


class Site:
    """One store, and the servers that are started on it."""

    def __init__(self, directory, model):
        self.model, self.reads = model, Path(directory, "reads")
        self.env = {**AUTH_ENV, **model.env, "AGENTFN_STORE": f"sqlite:{directory}/state.db", "READS": str(self.reads)}
        self.env["AGENTFN_MEMORY_MB"] = str(CAP // 2**20)

    @contextlib.contextmanager
    def server(self):
        headers = {**AUTH_HEADERS, "a2a-version": "1.0"}
        with (
            Server("tests.robustness.scale_app:host", self.env) as self.running,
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


def usual(site):
    routes(site, 1)


def tenfold(site):
    routes(site, 10)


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
            assert http.get(path).text.endswith("[DONE]\n\n")
            print(f"  one that reads waited {time.monotonic() - started:.1f} s")
            time.sleep(max(15 - (time.monotonic() - started), 0))


def _crowd(site, name, request, content=None, **headers):
    """Sends the request 40 times at once. A client that is told to try again does."""

    def send(http):
        sent = request()
        while "no memory to spare" in (reply := sent.post(http, content and content(sent), **headers)).text[:2000]:
            refusals.append(reply.status_code)
        if sent.body.get("background"):
            reply = http.get(f"/v1/responses/{reply.json()['id']}?stream=true")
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


def results(site):
    request = partial(wire, "responses", "/call report {}\n/say ok", target="real")
    _crowd(site, "a 5 MB tool result", request)
    _crowd(site, "a 5 MB tool result in the background", lambda: _in_background(request()))


def main():
    for name in sys.argv[1:] or ["usual", "tenfold", "posts", "photos", "together", "tasks", "readers"]:
        with tempfile.TemporaryDirectory() as directory, Model() as model:
            globals()[name](Site(directory, model))


if __name__ == "__main__":
    main()
