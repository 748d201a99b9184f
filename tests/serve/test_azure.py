"""The project's own `function_app.py`, under the real Functions runtime, on Azurite."""

import json
import socket
import subprocess
import sys

import httpx2
import openai
import pytest
from azure.data.tables import TableServiceClient

from agentfn_serve.asgi import PROTOCOLS
from tests.support.environment import child_environment
from tests.support.functions import FunctionsHost
from tests.support.platforms import AUTH_ENV, AUTH_HEADERS, KEY, openai_client, provisioned
from tests.support.process import wait_until
from tests.support.tools import ROOT

TARGET = "support"


@pytest.fixture(scope="module")
def env(azurite, model):
    return {**provisioned(azurite.store_env()), **model.env, **AUTH_ENV, "AGENTFN_LEASE_SECONDS": "2"}


@pytest.fixture(scope="module")
def functions(env):
    with FunctionsHost(env) as instance:
        yield instance


@pytest.fixture
def client(functions):
    with openai_client(functions) as client:
        yield client


def test_the_first_token_arrives_before_the_model_has_finished(client, model):
    events = client.responses.create(model=TARGET, input="/tokens 3\n/gate g", stream=True)
    deltas = (event.delta for event in events if event.type == "response.output_text.delta")
    assert next(deltas) == "t0"
    model.gate("g").release()
    assert "".join(deltas) == " t1 t2"


def test_a_thread_continues_on_a_new_instance(client, env):
    first = client.responses.create(model=TARGET, input="one")
    with FunctionsHost(env) as other, openai_client(other) as other_client:
        second = other_client.responses.create(model=TARGET, input="two", previous_response_id=first.id)
    assert second.output_text == "heard: one | two"


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_cancels_its_turn(functions, client, model, stream):
    thread = client.conversations.create().id
    body = json.dumps({"model": TARGET, "input": "/gate g", "conversation": thread, "stream": stream})
    head = f"POST /v1/responses HTTP/1.1\r\nAuthorization: Bearer {KEY}\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        model.gate("g").wait()
    model.gate("g").wait_abandoned()
    assert client.responses.create(model=TARGET, input="next", conversation=thread).output_text == "heard: next"
    assert "failed" not in functions.logs


def test_each_protocol_has_a_function_of_its_own(functions):
    for name, protocol in PROTOCOLS.items():
        for path in protocol.paths:
            httpx2.get(functions.url + path)
            assert functions.status()["invoked"][-1] == ("web" if name == "own" else name)


@pytest.mark.parametrize("path", ["/docs", "/openapi.json", "/v1/responsesx"])
def test_an_unknown_path_is_not_found(functions, path):
    assert httpx2.get(functions.url + path, headers=AUTH_HEADERS).status_code == 404
    assert functions.status()["invoked"][-1] == "web"


def test_a_request_with_no_key_is_refused_although_it_comes_over_loopback(functions):
    assert httpx2.get(f"{functions.url}/v1/models").status_code == 401


def test_the_runtime_keeps_nothing_of_finished_requests(functions, client):
    client.models.list()
    assert functions.status()["contexts"] == 0


def test_the_app_sees_its_public_address_and_no_local_client(env, tmp_path):
    entry = (ROOT / "function_app.py").read_text().replace("from agent_app", "from tests.serve.probe_app")
    (tmp_path / "function_app.py").write_text(entry)
    with FunctionsHost({**env, "WEBSITE_HOSTNAME": "app.example"}, tmp_path) as probe, openai_client(probe) as client:
        seen = json.loads(client.responses.create(model="probe", input="hi").output_text)
    assert (seen["scheme"], seen["host"], seen["client"]) == ("https", "app.example", None)


def test_a_background_turn_runs_from_the_queue_trigger(functions, client):
    queued = client.responses.create(model=TARGET, input="later", background=True)
    assert client.responses.retrieve(queued.id).status == "queued"
    assert functions.pump() == 1
    assert client.responses.retrieve(queued.id).output_text == "heard: later"


def test_the_timer_queues_a_turn_again_when_its_message_is_lost(functions, client):
    queued = client.responses.create(model=TARGET, input="lost", background=True)
    with functions.queue() as queue:
        queue.clear_messages()

    def delivered():
        assert functions.fire_timer() is None
        return functions.pump()

    wait_until(delivered, "the timer to queue the turn again")
    assert client.responses.retrieve(queued.id).output_text == "heard: lost"


def test_a_managed_identity_reaches_storage_with_no_key(keyless_azurite, model):
    storage, env = keyless_azurite, keyless_azurite.store_env()
    name = env["AGENTFN_STORE"].removeprefix("azure:")
    trust = {"connection_verify": storage.certificate, "use_env_settings": False}
    with TableServiceClient.from_connection_string(storage.connection_string, **trust) as tables:
        table = tables.create_table(name)
        with FunctionsHost({**env, **model.env, **AUTH_ENV}) as instance, openai_client(instance) as client:
            assert client.responses.create(model=TARGET, input="hi").output_text == "heard: hi"
        assert list(table.list_entities())
    assert storage.identity.requests


@pytest.mark.parametrize("left_out", ["AGENTFN_API_KEYS", "AGENTFN_STORE"])
def test_an_unsafe_app_refuses_to_start_and_says_what_to_set(env, left_out):
    with pytest.raises(RuntimeError, match=f"SetupError: .*{left_out}"):
        FunctionsHost({name: value for name, value in env.items() if not name.startswith(left_out)})


def test_starting_loads_the_sdks_that_a_turn_needs_and_neither_fastapi_nor_the_other_cloud(env):
    code = "import gc, sys, function_app; assert gc.isenabled(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], env=child_environment(env), cwd=ROOT, text=True)
    watched = {"openai", "azure.data.tables", "azure.storage.queue", "fastapi", "botocore", "mangum"}
    assert watched & set(loaded.split()) == {"openai", "azure.data.tables"}


def test_a_model_client_that_cannot_be_built_does_not_stop_the_start(env, tmp_path):
    broken = child_environment({**env, "SSL_CERT_FILE": str(tmp_path / "missing.pem")})
    code = "import function_app; print(len(function_app.app.get_functions()))"
    assert int(subprocess.check_output([sys.executable, "-c", code], env=broken, cwd=ROOT, text=True)) > len(PROTOCOLS)


def test_a_store_whose_queue_has_no_trigger_is_named_at_the_start(env, postgres):
    with FunctionsHost({**env, **postgres.store_env()}) as instance:
        assert "the postgres queue, so background turns need `agentfn worker`" in instance.logs


def test_the_demo_model_is_refused_and_the_log_says_what_to_set(env):
    no_model = {name: value for name, value in env.items() if not name.startswith("OPENAI_")}
    with FunctionsHost(no_model) as instance, openai_client(instance) as client:
        with pytest.raises(openai.InternalServerError):
            client.responses.create(model=TARGET, input="hi")
        assert "OPENAI_" in instance.logs
