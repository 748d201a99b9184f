import asyncio
import subprocess
import sys

import pytest
from agent_framework import Agent

from agentfn import SetupError, model_client
from agentfn.models import uses_demo_model
from tests.support.azurite import ManagedIdentity
from tests.support.hosts import ALICE
from tests.support.web import WebServer

OPENAI = {"OPENAI_API_KEY": "hunter2", "OPENAI_MODEL": "m"}
ANTHROPIC = {"ANTHROPIC_API_KEY": "hunter2", "ANTHROPIC_MODEL": "m"}
GEMINI = {"GEMINI_API_KEY": "hunter2", "GEMINI_MODEL": "m"}
AZURE = {"AZURE_OPENAI_ENDPOINT": "http://127.0.0.1:9", "AZURE_OPENAI_MODEL": "m", "AZURE_OPENAI_API_KEY": "hunter2"}


@pytest.fixture
def azure(model):
    return {**AZURE, "AZURE_OPENAI_ENDPOINT": model.base_url.removesuffix("/v1")}


async def ask(client, text="hi", **arguments):
    return (await Agent(client=client).run(text, **arguments)).text


async def test_a_base_url_in_dotenv_uses_chat_completions_and_needs_no_key(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text(f"OPENAI_BASE_URL={model.base_url}/\nopenai_model=small\nOPENAI_API_KEY=\n")
    assert await ask(model_client()) == "heard: hi"
    [request] = model.requests
    assert (request.api, request.body["model"], request.body["store"]) == ("chat", "small", False)


def test_openai_itself_uses_responses():
    from agent_framework_openai import OpenAIChatClient

    client = model_client(OPENAI)
    assert isinstance(client, OpenAIChatClient)
    assert client.service_url() == "https://api.openai.com/v1/"


@pytest.mark.parametrize("path", ["", "/", "/openai/v1/"])
async def test_azure_uses_responses_and_history_stays_here(model, azure, path):
    agent = Agent(client=model_client({**azure, "AZURE_OPENAI_ENDPOINT": azure["AZURE_OPENAI_ENDPOINT"] + path}))
    session = agent.create_session()
    await agent.run("one", session=session)
    assert (await agent.run("two", session=session, stream=True).get_final_response()).text == "heard: one | two"
    assert session.service_session_id is None
    for request in model.requests:
        assert request.path.startswith("/openai/v1/responses")
        assert (request.body["store"], request.headers["api-key"]) == (False, "hunter2")


async def test_keyless_azure_signs_in_once_as_the_user_assigned_identity(model, azure, set_env):
    with ManagedIdentity() as identity:
        set_env(azure, identity.env, AZURE_OPENAI_API_KEY="", AZURE_CLIENT_ID="mine")
        for _ in range(2):
            assert await ask(model_client()) == "heard: hi"
    [asked] = identity.requests
    assert "mine" in str(asked)
    assert "cognitiveservices.azure.com" in str(asked)
    assert model.requests[1].headers["authorization"].startswith("Bearer ey")


def test_clients_share_a_connection_and_work_on_any_event_loop():
    ports = []

    def answer(exchange):
        ports.append(exchange.client_address[1])
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ok"}}
        exchange.reply_json(200, {"id": "1", "created": 1, "model": "m", "choices": [choice]})

    with WebServer(answer) as server:
        environ = {**OPENAI, "OPENAI_BASE_URL": server.url}
        kept = model_client(environ)

        async def request():
            async with Agent(client=model_client(environ)) as agent:
                await agent.run("hi")
            return await ask(kept)

        assert [asyncio.run(request()) for _ in range(2)] == ["ok", "ok"]
    assert ports[0] == ports[1] != ports[2] == ports[3]


@pytest.mark.parametrize(
    ("environ", "named"),
    [
        ({"OPENAI_API_KEY": "hunter2"}, "OPENAI_MODEL must be"),
        ({"OPENAI_MODEL": "m"}, "OPENAI_API_KEY must be"),
        ({**OPENAI, "OPENAI_CHAT_MODEL": "other"}, "differ"),
        ({**OPENAI, "OPENAI_BASE_URL": "localhost:11434"}, "OPENAI_BASE_URL must be"),
        ({**OPENAI, "OPENAI_API_KEY": "hunter2\nx"}, "line break"),
        ({**OPENAI, "OPENAI_API_KEY": "@Microsoft.KeyVault(SecretName=hunter2)"}, "Key Vault"),
        ({**AZURE, "AZURE_OPENAI_ENDPOINT": ""}, "AZURE_OPENAI_ENDPOINT must be"),
        ({**AZURE, "AZURE_OPENAI_MODEL": ""}, "AZURE_OPENAI_MODEL must be"),
        ({**AZURE, "AZURE_OPENAI_ENDPOINT": "http://127.0.0.1:9/openai/deployments/m"}, "resource's address"),
        ({**AZURE, "OPENAI_API_KEY": "hunter2"}, "Both OpenAI"),
        ({**ANTHROPIC, **GEMINI}, "Both ANTHROPIC_MODEL and GEMINI_MODEL"),
        ({**GEMINI, "GEMINI_API_KEY": "@Microsoft.KeyVault(SecretName=hunter2)"}, "Key Vault"),
        ({"WEBSITE_SITE_NAME": "app"}, "demo model"),
        ({"AWS_LAMBDA_FUNCTION_NAME": "app"}, "demo model"),
    ],
)
def test_partial_or_conflicting_settings_are_named(environ, named):
    with pytest.raises(SetupError, match=named) as raised:
        model_client(environ)
    assert "hunter2" not in str(raised.value)


def test_the_demo_model_is_used_only_when_nothing_is_set():
    assert uses_demo_model({"OPENAI_API_KEY": " "})
    assert not uses_demo_model({"openai_model": "m"})


def test_the_demo_model_does_not_load_the_openai_sdk():
    program = "import sys, agentfn; agentfn.model_client({}); print('openai' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_a_key_alone_selects_neither_anthropic_nor_gemini_and_openai_wins_over_both():
    assert uses_demo_model({"ANTHROPIC_API_KEY": "k", "GEMINI_API_KEY": "k"})
    assert uses_demo_model({"ANTHROPIC_MODEL": "m", "GOOGLE_API_KEY": "k"})
    assert model_client({**ANTHROPIC, **GEMINI, **OPENAI}).service_url() == "https://api.openai.com/v1/"


@pytest.mark.parametrize(
    ("environ", "address"),
    [
        (ANTHROPIC, "https://api.anthropic.com"),
        ({"ANTHROPIC_API_KEY": "k", "ANTHROPIC_CHAT_MODEL": "m"}, "https://api.anthropic.com"),
        (GEMINI, "https://generativelanguage.googleapis.com"),
        ({"GOOGLE_API_KEY": "k", "GOOGLE_MODEL": "m"}, "https://generativelanguage.googleapis.com"),
    ],
)
def test_anthropic_and_gemini_are_chosen_by_a_key_and_a_model(environ, address):
    client = model_client(environ)
    assert (client.model, client.service_url().rstrip("/")) == ("m", address)


@pytest.mark.parametrize(("api", "header"), [("anthropic", "authorization"), ("gemini", "x-goog-api-key")])
def test_anthropic_and_gemini_work_on_any_event_loop(model, api, header):
    assert [asyncio.run(ask(model_client(model.env_for(api)))) for _ in range(2)] == ["heard: hi"] * 2
    assert model.requests[-1].headers[header].removeprefix("Bearer ") == "model-key"


@pytest.mark.parametrize("api", ["anthropic", "gemini"])
async def test_the_keys_of_other_programs_on_this_machine_are_not_sent(instances, model, set_env, api):
    set_env(ANTHROPIC_AUTH_TOKEN="not-ours", ANTHROPIC_API_KEY="not-ours", GOOGLE_API_KEY="not-ours")
    host = await instances.start(lambda: Agent(client=model_client(model.env_for(api))))
    await host.run("a", "hi", caller=ALICE)
    sent = str(model.requests[-1].headers)
    assert ("model-key" in sent, "not-ours" in sent) == (True, False)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "agentfn.models.anthropic_client", raising=False)
    monkeypatch.setitem(sys.modules, "agent_framework_anthropic", None)
    with pytest.raises(SetupError, match=r"agentfn\[anthropic\]"):
        model_client(ANTHROPIC)


@pytest.mark.parametrize("path", ["", "/api/projects/P"])
async def test_a_turn_signs_in_with_the_managed_identity(instances, model, azure, set_env, path):
    with ManagedIdentity() as identity:
        set_env(azure, identity.env, AZURE_OPENAI_API_KEY="", AZURE_OPENAI_ENDPOINT=model.url + path)
        set_env(AZURE_CLIENT_ID="in-a-turn")
        host = await instances.start(lambda: Agent(client=model_client()))
        assert (await host.run("a", "hi", caller=ALICE)).text == "heard: hi"
    assert model.requests[0].headers["authorization"].startswith("Bearer ey")


async def test_a_foundry_project_is_sent_its_own_scope_and_no_api_version(model, azure, set_env):
    with ManagedIdentity() as identity:
        set_env(azure, identity.env, AZURE_OPENAI_API_KEY="", AZURE_OPENAI_ENDPOINT=f"{model.url}/api/projects/P")
        assert await ask(model_client()) == "heard: hi"
    assert "ai.azure.com" in str(identity.requests)
    assert model.requests[0].path == "/api/projects/P/openai/v1/responses"
    assert model.requests[0].headers["authorization"].startswith("Bearer ey")
