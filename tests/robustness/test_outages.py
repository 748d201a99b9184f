"""Real servers, with what they rely on down or silent. With `-s`, each test prints how long its callers waited."""

import contextlib
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.robustness.relay import Relay
from tests.robustness.wires import LAST_EVENTS, ends_with_last_event, wire
from tests.support.issuer import Issuer
from tests.support.platforms import AUTH_HEADERS
from tests.support.process import wait_until
from tests.support.telegram import Telegram

IN_LINE = 16
SHORT_LEASE = {"AGENTFN_LEASE_SECONDS": "3"}
"""A commit is tried for this long, and a turn that could not be ended holds its thread for as long."""


@contextlib.contextmanager
def relayed(request, kind):
    """A new store's settings, and the relays in front of its table and its queue."""
    service = request.getfixturevalue({"azure": "azurite", "dynamodb": "moto"}[kind])
    urls = [service.endpoints["table"], service.endpoints["queue"]] if kind == "azure" else [service.url] * 2
    with Relay(urls[0]) as table, Relay(urls[1]) as queue:
        env = service.store_env()
        if kind == "azure":
            env["AzureWebJobsStorage"] = service.connection_string.replace(urls[0], table.url).replace(
                urls[1], queue.url
            )
        else:
            env |= {"AWS_ENDPOINT_URL_DYNAMODB": table.url, "AWS_ENDPOINT_URL_SQS": queue.url}
        yield env, table, queue


def at_once(server, requests, what):
    started = time.monotonic()
    with ThreadPoolExecutor(len(requests)) as pool:
        replies = list(pool.map(lambda request: request.post(server.http), requests))
    print(f"\n{what}: the last of {len(requests)} callers waited {time.monotonic() - started:.1f} s")
    return replies


def assert_retryable(replies, status=503):
    for reply in replies:
        assert (reply.status_code, reply.headers.get("x-should-retry")) == (status, None), reply.text
        assert status != 503 or int(reply.headers["retry-after"]) <= 2


def served(server, request):
    return wait_until(lambda: (reply := request.post(server.http)).status_code == 200 and reply, "service to resume")


def in_background():
    request = wire("responses")
    request.body["background"] = True
    return request


def assert_completes(server, accepted):
    path = f"/v1/responses/{accepted.json()['id']}"
    wait_until(lambda: server.http.get(path, headers=AUTH_HEADERS).json().get("status") == "completed")


@pytest.mark.parametrize("kind", ["azure", "dynamodb"])
def test_callers_are_told_to_retry_while_a_store_is_out_and_served_when_it_is_back(request, start, kind):
    with relayed(request, kind) as (env, table, queue), Telegram() as telegram:
        table.fault = "down"
        server = start(env | telegram.env | SHORT_LEASE)
        assert_retryable(at_once(server, [wire(name) for name in ("responses", "agui", "telegram")], f"{kind} down"))
        table.fault = None
        assert_completes(server, served(server, in_background()))  # The table and the queue were made meanwhile.

        with wire("responses", "stream 2 1", stream=True).stream(server.http) as running:
            table.fault = "silent"
            assert_retryable(at_once(server, [wire("responses", thread="t") for _ in range(IN_LINE)], f"{kind} silent"))
            assert ends_with_last_event("responses", running.read().decode())
        assert len(table.lost) < IN_LINE
        assert wire("chat").post(server.http).status_code == 200
        table.fault = None
        served(server, wire("responses", thread="t"))

        queue.fault = "down"
        assert_retryable(at_once(server, [in_background()], f"{kind} queue down"))
        assert wire("responses").post(server.http).status_code == 200
        queue.fault = None
        assert_completes(server, served(server, in_background()))


def test_a_silent_queue_refuses_background_turns_and_then_runs_them_again(request, start):
    with relayed(request, "azure") as (env, _, queue):
        server = start(env)
        queue.fault = "silent"
        assert_retryable(at_once(server, [in_background() for _ in range(4)], "queue silent"))
        queue.fault = None
        assert_completes(server, served(server, in_background()))


def test_a_locked_sqlite_file_is_an_outage_on_every_protocol(start, sqlite_env):
    server = start(sqlite_env)
    with contextlib.closing(sqlite3.connect(sqlite_env["AGENTFN_STORE"].removeprefix("sqlite:"))) as other:
        other.execute("BEGIN IMMEDIATE")
        requests = [wire("mcp"), wire("a2a"), wire("agui"), *(wire("responses", thread="t") for _ in range(IN_LINE))]
        tool_call, *others = at_once(server, requests, "sqlite locked")
    assert_retryable(others)
    assert tool_call.json()["result"]["isError"]
    assert "Try again" in tool_call.text
    served(server, wire("responses", thread="t"))


def test_the_issuer_may_be_silent_at_the_start_rotate_its_key_and_go_down(start):
    def signed():
        request = wire("chat")
        request.headers["authorization"] = f"Bearer {issuer.mint()}"
        return request

    with Issuer() as issuer:
        issuer.answering.clear()
        server = start(issuer.environ)
        assert_retryable(at_once(server, [signed() for _ in range(4)], "issuer silent"))
        issuer.answering.set()
        served(server, old := signed())
        issuer.rotate(keep_old=False)
        assert signed().post(server.http).status_code == 200
        assert old.post(server.http).status_code == 401
        issuer.down = True
        assert signed().post(server.http).status_code == 200


def test_a_model_that_is_down_or_silent_fails_turns_and_leaves_their_threads_usable(start, model):
    with Relay(model.base_url) as relay:
        server = start(model.env | {"OPENAI_BASE_URL": relay.url, "AGENTFN_TURN_SECONDS": "5"}, "agent_app:host")
        served(server, wire("responses", "one", thread="t", target="support"))
        relay.fault = "down"
        assert_retryable(at_once(server, [wire("responses", thread="t", target="support")], "model down"), 502)
        relay.fault = "silent"
        streams = [wire(name, stream=True, target="support") for name in LAST_EVENTS]
        *streamed, plain = at_once(server, [*streams, wire("responses", thread="t", target="support")], "model silent")
        assert plain.status_code == 504
        for name, reply in zip(LAST_EVENTS, streamed, strict=True):
            assert ends_with_last_event(name, reply.text), reply.text
        relay.fault = None
        assert "heard: one | two" in served(server, wire("responses", "two", thread="t", target="support")).text
