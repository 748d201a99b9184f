import contextlib
import signal
import socket
import sys

import httpx2

from tests.robustness.wires import LAST_EVENTS, ends_with_last_event, wire
from tests.support.platforms import AUTH_ENV, AUTH_HEADERS
from tests.support.process import Process, free_port, listening, wait_until
from tests.support.server import importable

# So long that a turn goes on in time only if it was let go of.
LONG_LEASE = {"AGENTFN_LEASE_SECONDS": "300"}


def assert_exits_cleanly(process):
    assert process.process.wait(30) == 0
    assert "Traceback" not in process.logs


def test_serve_lets_short_turns_finish_and_ends_every_other_stream_with_its_last_event(start, model, sqlite_env):
    env = model.env | sqlite_env | LONG_LEASE
    server = start(env, "agent_app:host")
    requests = {name: wire(name, "/gate long", thread=name, stream=True, target="support") for name in LAST_EVENTS}
    requests["short"] = wire("responses", "/gate short", stream=True, target="support")
    requests["follow"] = wire("responses", "/gate background", stream=True, target="support")
    requests["follow"].body["background"] = True
    with contextlib.ExitStack() as stack:
        streams = {name: stack.enter_context(request.stream(server.http)) for name, request in requests.items()}
        stalled = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        stalled.sendall(
            b"POST /mcp HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\nauthorization: %s\r\n\r\n{"
            % AUTH_HEADERS["authorization"].encode()
        )
        for gate, count in {"long": len(LAST_EVENTS), "short": 1, "background": 1}.items():
            model.gate(gate).wait(count)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not listening(server.port), "the port to close")
        model.gate("short").release()
        texts = {name: stream.read().decode() for name, stream in streams.items()}
        assert_exits_cleanly(server)
    assert "response.completed" in texts.pop("short")
    # The background turn goes on elsewhere, so its follower is told of no ending.
    assert texts.pop("follow").split("event: ")[-1].startswith('error\ndata: {"type":"error"')
    for name, text in texts.items():
        assert ends_with_last_event(name, text), text
        assert "stopping" in text

    server = start(env, "agent_app:host")
    assert "heard: again" in wire("responses", "again", thread="agui", target="support").post(server.http).text
    model.gate("background").wait(2)


def test_a_worker_hands_its_turn_to_the_next(model, sqlite_env):
    env = importable(model.env | sqlite_env | LONG_LEASE | AUTH_ENV)
    command = [sys.executable, "-m", "agentfn_serve"]
    port = free_port()
    with (
        Process([*command, "serve", "--no-worker", "--port", str(port)], env) as server,
        Process([*command, "worker"], env) as first,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=AUTH_HEADERS, trust_env=False, timeout=60) as http,
    ):
        server.wait_for(lambda: "is serving" in server.logs, "its banner")
        accepted = http.post("/v1/responses", json={"model": "support", "input": "/gate g", "background": True})
        model.gate("g").wait()
        first.process.send_signal(signal.SIGTERM)
        assert_exits_cleanly(first)
        with Process([*command, "worker"], env) as second:
            model.gate("g").wait(2)
            model.gate("g").release()
            wait_until(lambda: http.get(f"/v1/responses/{accepted.json()['id']}").json()["status"] == "completed")
            second.process.send_signal(signal.SIGINT)
            assert_exits_cleanly(second)
