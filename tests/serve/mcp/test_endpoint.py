"""The transport: envelopes, headers, batches, and bodies that no client should send."""

import base64
import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.serve.mcp.clients import FORMS, TASKS, bearer, envelope, send
from tests.support.server import importable

CALL = {"name": "support", "arguments": {"message": "hi"}}


def post(server, body, headers=None):
    return server.http.post("/mcp", json=body, headers=bearer() | (headers or {}))


def request(method, params=None, id=1):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_there_is_no_stream_to_open_and_no_session_to_end(server, method):
    response = server.http.request(method, "/mcp", headers=bearer())
    assert (response.status_code, response.headers["allow"]) == (405, "POST")


@pytest.mark.parametrize(
    ("offered", "agreed"), [("2025-03-26", "2025-03-26"), ("2025-06-18", "2025-06-18"), ("2031-01-01", "2025-11-25")]
)
def test_a_handshake_agrees_on_a_version_and_opens_a_session(server, offered, agreed):
    response = post(server, request("initialize", {"protocolVersion": offered}), {"mcp-protocol-version": offered})
    assert response.json()["result"]["protocolVersion"] == agreed
    assert len(response.headers["mcp-session-id"]) == 32


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"{", -32700),
        (b"\xff", -32700),
        (b"", -32600),
        (b"[]", -32600),
        (b"[" * 100 + b"]" * 100, -32600),
        (json.dumps(request("ping", id=None)), -32600),
        (json.dumps(request("ping", id=True)), -32600),
        (json.dumps(request(5)), -32600),
        (json.dumps(request("ping", [1])), -32602),
        (json.dumps([request("ping")] * 33), -32600),
    ],
    ids=range(10),
)
def test_a_malformed_body_gets_a_json_rpc_error(server, content, code):
    response = server.http.post("/mcp", content=content, headers=bearer())
    assert (response.status_code, response.json()["error"]["code"]) == (400, code)


@pytest.mark.parametrize(
    "change",
    [{"mcp-name": "bills"}, {"mcp-name": "=?base64?!?="}, {"mcp-method": ""}, {"mcp-protocol-version": "2025-11-25"}],
)
def test_headers_must_match_the_body(server, model, change):
    body, headers = envelope("tools/call", CALL)
    response = post(server, body, headers | change)
    assert (response.status_code, response.json()["error"]["code"], model.requests) == (400, -32020, [])


def test_a_name_may_come_in_base64(server):
    body, headers = envelope("tools/call", CALL)
    response = post(server, body, headers | {"mcp-name": f"=?base64?{base64.b64encode(b'support').decode()}?="})
    assert response.json()["result"]["content"][0]["text"] == "heard: hi"


def test_nulls_mean_the_same_as_leaving_a_field_out(server):
    params = {**CALL, "requestState": None, "inputResponses": None, "_meta": {"progressToken": None}}
    assert send(server, "tools/call", params)["result"]["content"][0]["text"] == "heard: hi"


def test_only_the_revision_that_has_batches_takes_them(server):
    told = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    batch = [request("tools/call", CALL), told, request("nothing", id="b")]
    called, unknown = post(server, batch).json()
    assert (called["result"]["content"][0]["text"], unknown["id"], unknown["error"]["code"]) == (
        "heard: hi",
        "b",
        -32601,
    )
    assert post(server, [told]).status_code == 202
    assert post(server, batch, {"mcp-protocol-version": "2025-06-18"}).status_code == 400


def test_a_revision_with_no_links_gets_them_as_text(server):
    result = post(server, request("tools/call", {**CALL, "name": "attach"})).json()["result"]
    assert result["content"][4]["text"].endswith("https://files.example/report.pdf")
    assert "resultType" not in result


def test_a_page_of_another_origin_is_refused_even_with_a_key(server):
    assert post(server, request("ping"), {"origin": "https://elsewhere.example"}).status_code == 403
    assert post(server, request("ping"), {"origin": server.url}).status_code == 200


def test_no_json_body_is_a_server_error(server):
    call = {"name": "ask_order", "arguments": {"message": "hi"}}
    state = send(server, "tools/call", call, FORMS)["result"]["requestState"]
    scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
    anything = st.recursive(
        scalars | st.text(max_size=8),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
        max_leaves=5,
    )

    def mostly(usual):
        return st.integers(0, 7).flatmap(lambda roll: anything if roll == 7 else usual)

    def shape(**fields):
        return mostly(st.fixed_dictionaries({name: mostly(field) for name, field in fields.items()}))

    response = shape(action=st.just("accept"), content=shape(size=scalars, to=st.text(max_size=4), note=anything))
    names = st.sampled_from(["ask_order", "ship", "forgetful"])
    params = shape(
        name=names,
        arguments=shape(message=anything, thread_id=st.sampled_from([None, "generated"])),
        requestState=st.sampled_from([None, state]),
        inputResponses=shape(ask=response),
        taskId=st.just(state),
        protocolVersion=anything,
    )
    methods = st.sampled_from(["tools/call"] * 5 + ["tools/list", "initialize", "tasks/get", "tasks/update"])
    capabilities = shape(elicitation=st.just({}), extensions=st.sampled_from([{}, {TASKS: {}}]))

    @settings(max_examples=300, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(shape(jsonrpc=st.just("2.0"), id=st.integers(), method=methods, params=params), capabilities, st.booleans())
    def check(body, declared, modern):
        headers = {}
        if modern and isinstance(body, dict) and isinstance(body.get("params"), dict):
            name = state if "tasks" in str(body.get("method")) else body["params"].get("name")
            sound, headers = envelope(
                json.dumps(body.get("method")).strip('"'), {"name": json.dumps(name).strip('"')}, declared
            )
            headers = {header: value.strip() for header, value in headers.items()}
            body = {**body, "params": {**body["params"], "_meta": sound["params"]["_meta"]}}
        answer = server.http.post("/mcp", content=json.dumps(body), headers=bearer() | headers)
        assert answer.status_code in (200, 202, 400, 404)
        assert "-32603" not in answer.text
        assert answer.status_code == 202 or '"jsonrpc":"2.0"' in answer.text

    check()


def test_a_call_imports_neither_the_sdk_nor_another_protocol(sqlite_env, set_env, tmp_path):
    code = f"""
import sys
from starlette.testclient import TestClient
from agent_app import host
from agentfn_serve import asgi_app
import asyncio
asyncio.run(host.setup())
with TestClient(asgi_app(host)) as client:
    print(client.post("/mcp", json={request("tools/call", CALL)}, headers={bearer()}).json()["result"]["isError"])
print(*sys.modules)
"""
    set_env(importable(sqlite_env), AGENTFN_API_KEYS="alice=" + bearer()["authorization"].split()[1])
    failed, *modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    others = {f"agentfn_serve.{name}" for name in ("responses", "chat", "a2a", "agui", "telegram")}
    assert (failed, {"mcp", "a2a", "ag_ui", "openai", *others} & set(modules)) == ("False", set())
