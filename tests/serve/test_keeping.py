"""Memory and schedules as callers meet them: the manual's pages, the routes, and each cloud's triggers."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.aws_lambda import Lambda
from tests.support.docs import ROOT, examples, run_example
from tests.support.functions import FunctionsHost
from tests.support.platforms import AUTH_ENV, AUTH_HEADERS, provisioned
from tests.support.server import Server

APP = """
from agent_framework import Agent, FileMemoryProvider
from agentfn import Host, Reminders, model_client

host = Host()
providers = [FileMemoryProvider(host.files()), Reminders()]
host.add_agent("assistant", lambda: Agent(client=model_client(), context_providers=providers), schedules=True)
host.add_agent("plain", lambda: Agent(client=model_client()))
"""
SOUND = {"model": "assistant", "input": "Stretch.", "cron": "0 9 * * *"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "agent_app.py").write_text(APP)
    for name in ("function_app.py", "lambda_function.py", "host.json"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def server(project, model):
    with Server(env={**AUTH_ENV, **model.env}, cwd=project) as server:
        yield server


@pytest.fixture
def http(server, request):
    with client_of(server, request.node.originalname) as http:
        yield http


def client_of(instance, user="someone"):
    return httpx2.Client(base_url=f"{instance.url}/v1", headers={**AUTH_HEADERS, "x-agentfn-user": user}, timeout=60)


def call(name, **arguments):
    return f"/call {name} {json.dumps(arguments)}"


def say(http, text, **more):
    reply = http.post("/responses", json={"model": "assistant", "input": text, **more}).raise_for_status()
    return reply.json()["output"][-1]["content"][0]["text"]


def test_the_page_on_memory(serve, tmp_path):
    app, client = examples("memory.md")
    (tmp_path / "agent_app.py").write_text(app)
    ada, ben, paths, deleted = run_example(client, serve(cwd=tmp_path).url).splitlines()
    assert ada.endswith("I take my tea with lemon")
    assert paths == "['assistant/memory/drink.md']"
    assert all(line.endswith("File 'drink.md' not found.") for line in (ben, deleted))


def test_the_page_on_schedules_with_two_servers(serve, tmp_path):
    app, client = examples("schedules.md")
    (tmp_path / "agent_app.py").write_text(app)
    first = serve(cwd=tmp_path)
    with ThreadPoolExecutor() as threads:
        printed = threads.submit(run_example, client, first.url)
        serve(cwd=tmp_path)  # Its first timer comes a few seconds after its start.
        assert printed.result().splitlines()[-1] == "['Time to stretch.']"


def test_a_file_is_listed_read_and_deleted_by_its_owner_alone(server, http):
    say(http, call("file_memory_write", file_name="é #1%?.md", content="<b>tea</b>"))
    (listed,) = http.get("/me/files").json()["data"]
    assert (listed["path"], listed["target"], listed["size"]) == ("assistant/memory/é #1%?.md", "assistant", 10)
    path = "/me/files/assistant/memory/%C3%A9%20%231%25%3F.md"
    with client_of(server) as other:
        assert (other.get(path).status_code, other.delete(path).status_code) == (404, 404)
    assert httpx2.get(f"{server.url}/v1{path}").status_code == 401
    assert http.get(path).json() == {**listed, "content": "<b>tea</b>"}
    assert [http.delete(path).status_code for _ in range(2)] == [200, 404]
    for bad in ("assistant/%2E%2E/plain/x", "%2E%2E/x", "assistant/a%00b", "assistant/" + "n" * 300):
        assert http.get(f"/me/files/{bad}").json()["error"]["code"] == "invalid_path"


def test_a_schedule_is_made_listed_and_deleted_by_its_owner_alone(server, http):
    thread = http.post("/conversations").json()["id"]
    body = {**SOUND, "at": None, "timezone": "europe/oslo", "conversation": {"id": thread}, "unknown": 1}
    made, again = (http.post("/schedules", json=body, headers={"idempotency-key": "k"}).json() for _ in range(2))
    assert (made["timezone"], made["conversation"], made["model"], again) == ("Europe/Oslo", thread, "assistant", made)
    path = f"/schedules/{made['id']}"
    with client_of(server) as other:
        assert (other.get("/schedules").json()["data"], other.delete(path).status_code) == ([], 404)
        assert other.post("/schedules", json=body).status_code == 404
    assert http.get("/schedules").json()["data"] == [http.get(path).json()] == [made]
    assert [http.delete(path).status_code for _ in range(2)] == [200, 404]


def test_a_bad_schedule_gets_an_error_that_names_its_field(http):
    cases = [
        ({"model": None}, 400, "model"),
        ({"model": "missing"}, 404, "model"),
        ({"model": "plain"}, 400, "model"),
        ({"input": ["Stretch."]}, 400, "input"),
        ({"input": None}, 400, "input"),
        ({"cron": "0 9 31 2 *"}, 400, "cron"),
        ({"cron": "0 9 * * ²"}, 400, "cron"),
        ({"cron": "*/0 9 * * *"}, 400, "cron"),
        ({"cron": None, "at": 1_900_000_000}, 400, "at"),
        ({"cron": None, "at": "0001-01-01T00:00:00"}, 400, "at"),
        ({"timezone": "Nowhere\0"}, 400, "timezone"),
        ({"conversation": 7}, 400, "conversation"),
    ]
    for change, status, param in cases:
        reply = http.post("/schedules", json=SOUND | change)
        assert (reply.status_code, reply.json()["error"]["param"]) == (status, param), change
    assert http.post("/schedules", json=[]).status_code == 400
    assert http.get("/schedules").json()["data"] == []


def remember_and_remind(instance, fire_timer, pump):
    with client_of(instance) as http:
        thread = http.post("/conversations").json()["id"]
        say(http, call("file_memory_write", file_name="drink.md", content="tea with lemon"))
        reminder = call("create_schedule", input=call("file_memory_read", file_name="drink.md"), at="in 0 seconds")
        assert "sched_" in say(http, reminder, conversation=thread)
        for _ in range(2):
            fire_timer()
            pump()
        assert http.get(f"/conversations/{thread}/items").text.count("results: tea with lemon") == 1
        assert http.get("/schedules").json()["data"] == []
        assert http.delete("/me/files/assistant/memory/drink.md").json()["deleted"]


def test_under_azures_triggers(project, azurite, model):
    with FunctionsHost({**provisioned(azurite.store_env()), **AUTH_ENV, **model.env}, project) as functions:
        remember_and_remind(functions, functions.fire_timer, functions.pump)


def test_under_lambdas_triggers(project, moto, model):
    env = {**provisioned(moto.store_env()), **AUTH_ENV, **model.env}
    queue = env["AGENTFN_STORE"].removeprefix("dynamodb:")
    with Lambda(env, project) as function:
        remember_and_remind(function, function.fire_schedule, lambda: function.pump(moto.client("sqs"), queue))
