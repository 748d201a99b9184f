"""Each file in examples/, used as its reader would use it."""

import runpy
import sys

import httpx
import openai
import pytest

from agentfn.testing import TableContract
from tests.support.docs import ROOT
from tests.support.issuer import Issuer
from tests.support.process import Process, free_port, listening
from tests.support.server import importable
from tests.support.web import WebServer


def ask(server, target, text, key="unused", **more):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0) as client:
        return client.responses.create(model=target, input=text, **{"conversation": "t", **more})


def listen(arguments, port, env=None):
    process = Process([sys.executable, "-m", *arguments, str(port)], importable(env))
    process.wait_for(lambda: listening(port), "its port to open")
    return process


def test_the_list_of_examples_is_whole():
    listed = (ROOT / "examples/README.md").read_text()
    assert [file.name for file in ROOT.glob("examples/*.py") if f"({file.name})" not in listed] == []


def test_fastapi_app(model):
    port, env = free_port(), {**model.env, "SESSION_SECRET": "secret", "DEMO_PASSWORD": "password"}
    body = {"model": "helper", "conversation": "t"}
    with listen(["uvicorn", "examples.fastapi_app:app", "--port"], port, env):
        for name, text, heard in (("x", "1", "1"), ("y", "2", "2"), ("x", "3", "1 | 3")):
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as browser:
                assert browser.post("/agents/v1/responses", json={**body, "input": text}).status_code == 401
                browser.post("/login", json={"name": name, "password": "password"}).raise_for_status()
                response = browser.post("/agents/v1/responses", json={**body, "input": text}).json()
                assert response["output"][0]["content"][0]["text"] == f"heard: {heard}"


def test_flask_app(model, sqlite_env, set_env):
    set_env(model.env, sqlite_env, SESSION_SECRET="secret")
    browser = runpy.run_path(str(ROOT / "examples/flask_app.py"))["app"].test_client()
    assert browser.post("/chat/t", json={"message": "0"}).status_code == 401
    with browser.session_transaction() as session:
        session["name"] = "x"
    assert [browser.post("/chat/t", json={"message": text}).json["answer"] for text in "12"] == [
        "heard: 1",
        "heard: 1 | 2",
    ]
    assert browser.post("/chat/t", json={}).status_code == 400


def test_mcp_tools_work_again_after_their_server_was_down(serve, model):
    port, call = free_port(), '/call shelf {"title": "Emma"}'
    server = serve("examples.mcp_tools:host", {**model.env, "MCP_URL": f"http://127.0.0.1:{port}/mcp"})
    for tried_meanwhile in (True, False, True):
        if tried_meanwhile:
            with pytest.raises(openai.InternalServerError):
                ask(server, "librarian", call)
        with listen(["tests.support.mcp_library"], port) as library:
            assert "Emma is on shelf 4" in ask(server, "librarian", call).output_text
            library.kill()


def test_callers_token(serve, model):
    api = WebServer(lambda exchange: exchange.reply_json(200, exchange.headers["authorization"]))
    with api, Issuer() as issuer:
        server = serve("examples.callers_token:host", {**model.env, **issuer.environ, "ORDERS_URL": api.url})
        for name in "xy":
            token = issuer.mint(name)
            assert ask(server, "orders", "/call orders", token).output[0].output == f'"Bearer {token}"'


def test_handoff(serve):
    server = serve("examples.handoff:host")
    assert ask(server, "desk", "handoff_to_billing").output[-1].type == "message"
    request = ask(server, "desk", "refund A123").output[-1]
    answer = {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": True}
    assert "refunded A123" in ask(server, "desk", [answer]).output_text


def test_tenants(serve, model):
    with Issuer() as issuer:
        server = serve("examples.tenants:host", {**model.env, **issuer.environ})
        for name, tenant, heard in (("x", "one", "x"), ("y", "one", "x | y"), ("z", "two", "z")):
            assert ask(server, "team", name, issuer.mint(name, tid=tenant)).output_text == f"heard: {heard}"
        assert ask(server, "admin", "hi", issuer.mint("x", tid="one", roles=["Admin"])).output_text == "heard: hi"
        for target, token in (("admin", issuer.mint("x", tid="one")), ("team", issuer.mint("x"))):
            with pytest.raises(openai.PermissionDeniedError):
                ask(server, target, "hi", token)


def test_own_table_keeps_a_thread_through_a_restart(serve, model, tmp_path):
    for text, heard in (("1", "1"), ("2", "1 | 2")):
        with serve("examples.own_table:host", model.env, tmp_path) as server:
            assert ask(server, "helper", text).output_text == f"heard: {heard}"


class TestOwnTable(TableContract):
    @pytest.fixture
    def table(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        return runpy.run_path(str(ROOT / "examples/own_table.py"))["LmdbTable"](str(tmp_path / "other.lmdb"))
