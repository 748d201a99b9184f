import gzip
import socket
import sys

import httpx2
import pytest

from agentfn import limits
from tests.robustness import sizes
from tests.robustness.wires import APP, PROTOCOLS, megabytes, wire
from tests.support.platforms import AUTH_ENV, AUTH_HEADERS
from tests.support.server import Server
from tests.support.telegram import Telegram

LIMITED = [case for case in sizes.CASES if case.words and case.build is not sizes.many_calls]
# Running 50,000 messages or 100,000 parts takes seconds, and is left to `sizes`.
QUICK = [case for case in LIMITED if case.build not in (sizes.many_messages, sizes.many_parts)]
DROPPED = "held no readable update"


@pytest.fixture(scope="module")
def server():
    with (
        Telegram() as telegram,
        Server(APP, AUTH_ENV | telegram.env) as server,
        httpx2.Client(base_url=server.url, timeout=120, trust_env=False) as server.http,
    ):
        yield server


def each(cases):
    return [pytest.param(c, name, id=f"{c.build.__name__}-{name}") for c in cases for name in c.protocols]


def assert_refused(server, request, words, content=None, **headers):
    dropped = server.logs.count(DROPPED)
    reply = request.post(server.http, content, **headers)
    assert reply.status_code < 500
    if request.path.startswith("/telegram"):  # Telegram would deliver a refused update again and again.
        assert (reply.status_code, server.logs.count(DROPPED)) == (200, dropped + 1)
    else:
        assert words.replace(",", "") in reply.text.replace(",", "")
        assert reply.status_code >= 400 or '"error":{' in reply.text or '"isError":true' in reply.text
    assert sys.platform != "linux" or megabytes(server.pid, "VmHWM") < 300


@pytest.fixture(autouse=True)
def _forget_the_peak(server):
    if sys.platform == "linux":
        with open(f"/proc/{server.pid}/clear_refs", "w") as control:
            control.write("5")


@pytest.mark.parametrize(("case", "protocol"), each(LIMITED))
def test_just_over_a_limit_is_refused_by_name(server, case, protocol):
    assert_refused(server, case.build(protocol, case.limit + case.over), case.words)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_neither_chunks_nor_gzip_get_past_the_size_limit(server, protocol):
    megabyte = b" " * 2**20
    assert_refused(server, wire(protocol), "20 MB", iter([megabyte] * 21))
    assert_refused(server, wire(protocol), "20 MB", gzip.compress(megabyte * 21, 1), **{"content-encoding": "gzip"})


def test_a_full_thread_refuses_one_more_turn_on_every_protocol(server):
    waiting = wire("responses", "stream 1 600", thread="full")
    waiting.body["background"] = True
    accepted = [waiting.post(server.http).json() for _ in range(limits.OPEN_TURNS)]
    assert {turn["status"] for turn in accepted} == {"queued"}
    for protocol in ("responses", "a2a", "mcp", "agui"):
        assert_refused(server, wire(protocol, thread="full"), "32 open turns")
    server.http.delete(f"/v1/conversations/{accepted[0]['conversation']['id']}", headers=AUTH_HEADERS)


def test_clients_that_stop_sending_or_reading_hold_up_no_one(server):
    request = wire("responses", stream=True)
    request.body["instructions"] = "x" * 4_000_000  # Three events repeat it, which fills every buffer on the way.
    lines = [f"{name}: {value}" for name, value in {**request.headers, "content-length": len(request.content)}.items()]
    head = "\r\n".join(["POST /v1/responses HTTP/1.1", "host: a", *lines, "", ""]).encode()
    address = ("127.0.0.1", server.port)
    with socket.create_connection(address, 60) as sender, socket.create_connection(address, 60) as reader:
        sender.sendall(head + b"{")
        reader.sendall(head + request.content)
        assert reader.recv(12) == b"HTTP/1.1 200"
        assert wire("responses").post(server.http).json()["status"] == "completed"


@pytest.mark.parametrize(("case", "protocol"), each(QUICK))
def test_just_under_a_limit_is_served(server, case, protocol):
    request, dropped = case.build(protocol, case.limit), server.logs.count(DROPPED)
    reply = request.post(server.http, gzip.compress(request.content, 1), **{"content-encoding": "gzip"})
    assert (reply.status_code, server.logs.count(DROPPED)) == (200, dropped)
    assert not [sign for sign in ('"error":{', '"isError":true', "_FAILED", "RUN_ERROR") if sign in reply.text]
