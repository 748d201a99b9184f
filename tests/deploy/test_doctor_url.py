"""`agentfn doctor --url`, against each kind of deployment and against broken ones."""

import contextlib
import json
import re
import threading
import time

import httpx2
import pytest

from agentfn_serve.cli import doctor_url, main
from tests.support.aws_lambda import Lambda
from tests.support.functions import FunctionsHost
from tests.support.platforms import AUTH_ENV, AUTH_HEADERS, KEY, openai_client, provisioned
from tests.support.process import free_port
from tests.support.server import Server
from tests.support.tools import ROOT
from tests.support.web import WebServer

ORIGIN = "https://app.example.com"
CHECKS = [
    "address",
    "authentication",
    "credential",
    "thread",
    "isolation",
    "streaming",
    "background",
    "cors",
    "clean-up",
]
APP = """
from agent_framework import Agent
from agentfn import Host, model_client

host = Host()
host.add_agent("slow", lambda: Agent(client=model_client(), instructions="/tokens 3 0.25"))
host.add_agent("quick", lambda: Agent(client=model_client()))
host.add_agent("broken", lambda: Agent(client=model_client(), instructions="/fail 400"))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    (directory / "agent_app.py").write_text(APP)
    for entry in ("function_app.py", "lambda_function.py"):
        (directory / entry).write_text((ROOT / entry).read_text())
    return directory


@pytest.fixture(scope="module")
def env(model):
    return {**model.env, **AUTH_ENV, "AGENTFN_CORS_ORIGINS": ORIGIN}


@pytest.fixture(scope="module")
def server(env, project):
    with Server(env={**env, "PYTHONPATH": str(project)}) as running:
        yield running


@pytest.fixture
def doctor(capsys, tmp_path, monkeypatch):
    """`doctor(url, *options)` gives the checks that did not pass, each as `verdict: text`."""
    monkeypatch.chdir(tmp_path)

    def run(url, *options, token=KEY, checks=CHECKS):
        code = main(["doctor", "--url", url, "--token", token, "--origin", f"{ORIGIN}/", *options])
        found = re.findall(r"(?m)^(ok|note|FAIL) +(\S+) +(.*)$", out := capsys.readouterr().out)
        assert checks is None or {name for _, name, _ in found} == set(checks), out
        assert code == any(verdict == "FAIL" for verdict, _, _ in found)
        assert token not in out
        return {name: f"{verdict}: {text}" for verdict, name, text in found if verdict != "ok"}

    return run


@contextlib.contextmanager
def repeating(trigger):
    """As a platform polls its queue."""

    def poll():
        while not done.wait(0.1):
            trigger()

    done, thread = threading.Event(), threading.Thread(target=poll)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def proxy(server, *, without=(), adding=None, buffering=False, slow_path=None):
    def forward(exchange):
        sent = {name.lower(): value for name, value in exchange.headers.items() if name.lower() not in without}
        request = {"content": exchange.body, "headers": sent | (adding or {})}
        with httpx2.stream(exchange.command, server.url + exchange.path, **request) as reply:
            time.sleep(2 if exchange.path == slow_path else 0)
            headers = [each for each in reply.headers.items() if each[0] not in ("content-length", "transfer-encoding")]
            exchange.reply_stream(reply.status_code, [reply.read()] if buffering else reply.iter_bytes(), headers)

    return WebServer(forward)


def stored(url):
    """The ids of all that the key's caller and its users have."""
    lines = httpx2.get(f"{url}/v1/me/data", headers=AUTH_HEADERS, timeout=60).text.splitlines()
    return [record["id"] for record in map(json.loads, lines) if record["type"] != "end"]


def test_a_sound_server_passes_and_is_left_as_it_was(doctor, server, model):
    before = stored(server.url)
    assert doctor(f"{server.url}/v1/") == {}
    assert (stored(server.url), len(model.requests)) == (before, 4)


def test_azure_functions_pass_only_if_the_site_lists_the_origin_too(doctor, env, project, azurite):
    env = provisioned({**env, **azurite.store_env()})
    with FunctionsHost({**env, "CORS_ALLOWED_ORIGINS": json.dumps([ORIGIN])}, project) as app, repeating(app.pump):
        assert doctor(app.url) == {}
        assert stored(app.url) == []
    with FunctionsHost(env, project) as app, repeating(app.pump):
        assert "the site's own CORS list" in doctor(app.url, "--target", "quick")["cors"]


def test_lambda_passes_with_a_note_that_it_buffers(doctor, env, project, moto):
    env, sqs = provisioned({**env, **moto.store_env()}), moto.client("sqs")
    with (
        Lambda(env, project, stage="prod") as app,
        repeating(lambda: app.pump(sqs, env["AGENTFN_STORE"].split(":")[1])),
    ):
        [(name, text)] = doctor(app.url, "--target", "quick").items()
        assert (name, text[:4], stored(app.url)) == ("streaming", "note", [])
        assert "Streaming=true" in text


@pytest.mark.parametrize(
    ("fault", "check", "advice"),
    [
        ({"adding": AUTH_HEADERS}, "authentication", "AGENTFN_API_KEYS"),
        ({"without": ["x-agentfn-user"]}, "isolation", "--user-header"),
        ({"without": ["origin"]}, "cors", "AGENTFN_CORS_ORIGINS"),
        ({"buffering": True}, "streaming", "buffering"),
    ],
)
def test_a_proxys_fault_is_named_and_the_callers_own_threads_stay(doctor, server, fault, check, advice):
    httpx2.post(f"{server.url}/v1/conversations", json={}, headers=AUTH_HEADERS).raise_for_status()
    before = stored(server.url)
    with proxy(server, **fault) as front:
        found = doctor(front.url)
    assert list(found) == [check]
    assert re.match(f"FAIL: .*{advice}", found[check])
    assert stored(server.url) == before


def test_a_model_that_fails_is_named(doctor, server):
    found = doctor(server.url, "--target", " Broken", checks=set(CHECKS) - {"isolation"})
    assert set(found) == {"thread", "streaming", "background"}
    assert all("OPENAI_MODEL" in text for text in found.values())


def test_with_no_worker_time_runs_out_and_the_turn_is_removed(doctor, env, project, moto, monkeypatch):
    monkeypatch.setattr(doctor_url, "CHECK_SECONDS", 5)
    with Lambda(provisioned({**env, **moto.store_env()}), project) as app, openai_client(app) as client:
        client.responses.create(model="quick", input="warm up", store=False)
        assert "queue trigger" in doctor(app.url, "--target", "quick", checks=None)["background"]
        assert stored(app.url) == []


def test_a_thread_that_is_still_being_made_when_time_runs_out_is_removed(doctor, server, monkeypatch):
    monkeypatch.setattr(doctor_url, "CHECK_SECONDS", 2)
    before = stored(server.url)
    with proxy(server, slow_path="/v1/conversations") as front:
        doctor(front.url, checks=None)
    assert stored(server.url) == before


def test_a_wrong_key_target_or_address_is_named(doctor, server):
    first = ["address", "authentication", "credential", "cors"]
    assert "$AGENT_TOKEN" in doctor(server.url, token="not-the-key", checks=first)["credential"]
    assert "slow, quick, broken" in doctor(server.url, "--target", "other", checks=first)["credential"]
    assert "its path" in doctor(f"{server.url}/api", checks=["address"])["address"]
    assert "connection failed" in doctor(f"http://127.0.0.1:{free_port()}", checks=["address"])["address"]


@pytest.mark.parametrize(("status", "advice"), [(200, "any proxy"), (302, "/signin. "), (502, "refused to start")])
def test_a_page_that_is_not_agentfns_is_named(doctor, status, advice):
    with WebServer(lambda exchange: exchange.reply(status, b"<html>", [("location", "/signin?state=x")])) as other:
        assert advice in doctor(other.url, checks=["address"])["address"]


def test_a_token_is_not_sent_in_clear(server, monkeypatch, capsys):
    monkeypatch.setattr(doctor_url, "is_loopback", lambda host: False)
    assert main(["doctor", "--url", server.url, "--token", KEY]) == 1
    assert "https" in capsys.readouterr().err
