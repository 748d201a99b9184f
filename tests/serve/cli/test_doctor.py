import asyncio
import re

import pytest

from tests.support.commands import APP, say
from tests.support.hosts import ALICE
from tests.support.issuer import Issuer
from tests.support.process import free_port
from tests.support.web import WebServer


def findings(result):
    """The verdict and the text for each check."""
    found = re.findall(r"^(ok|note|FAIL) +(.+?)  +(.*)$", result.out, re.MULTILINE)
    return {name: f"{verdict}: {text}" for verdict, name, text in found}


def failed(result):
    failures = {name: text for name, text in findings(result).items() if text.startswith("FAIL")}
    assert result.code == (1 if failures else 0), result
    return failures


def test_a_sound_app_passes_and_its_waiting_turn_is_left_for_a_worker(agentfn, store_env, model, set_env, caplog):
    async def enqueue():
        await host.setup()
        return await host.run("a", "hi", caller=ALICE, background=True)

    async def work_off():
        for _ in range(2):
            await host.work((await host.queue.receive(10, 60)).text)
        ended = await host.space(ALICE).turn(turn.id)
        await host.close()
        return ended

    with Issuer() as issuer:
        set_env(store_env, model.env, issuer.environ)
        exec(APP, app := {})
        host = app["host"]
        turn = asyncio.run(enqueue())
        result = agentfn("doctor")
    checks = ["settings", "authentication", "issuer", "store", "queue", "model", "telemetry", "agent a"]
    assert {name: text[:2] for name, text in findings(result).items()} == {
        **dict.fromkeys(checks, "ok"),
        "limits": "no",
    }
    assert (result.code, len(model.requests)) == (0, 1)
    assert asyncio.run(work_off()).status == "completed"
    assert "names no turn" not in caplog.text


def test_a_first_project_gets_notes_and_no_failure(agentfn):
    result = agentfn("doctor")
    assert failed(result) == {}
    assert "AGENTFN_API_KEYS" in findings(result)["authentication"]
    assert "OPENAI_MODEL" in findings(result)["model"]
    assert "any caller can spend without end" in findings(result)["limits"]


def test_it_shows_limits_webhooks_and_push_and_names_a_bad_setting(agentfn, set_env):
    app = APP.replace("Host()", "Host(limits=Limits(concurrent=4))").replace("import Host", "import Limits, Host")
    set_env(AGENTFN_PUSH_HOSTS="hooks.example.com, *.Partner.example")
    found = findings(
        agentfn("doctor", app=f"{app}host.add_webhook('https://example.com/x?k=1', secret='whsec_{'a' * 32}')")
    )
    assert (found["limits"], found["webhooks"]) == ("ok: set, and usage is recorded", "ok: set to go to example.com")
    assert found["a2a push"] == "ok: callers may have it sent to hooks.example.com, *.partner.example"
    set_env(AGENTFN_USAGE="sometimes")
    assert "AGENTFN_USAGE must be on or off" in failed(agentfn("doctor"))["settings"]


def test_it_goes_on_after_each_failure_and_says_how_to_fix_it(agentfn, moto, set_env):
    nowhere = f"http://127.0.0.1:{free_port()}"
    set_env(moto.store_env(), AGENTFN_ISSUERS=nowhere, AGENTFN_AUDIENCE="api", OPENAI_API_KEY="key")
    set_env(OTEL_EXPORTER_OTLP_ENDPOINT=nowhere, OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
    result = agentfn("doctor", app=APP + "async def build(): {}['oops']\nhost.add_workflow('w', build)")
    advice = {
        "issuer": "AGENTFN_ISSUERS",
        "store": "agentfn serve",
        "queue": "agentfn serve",
        "model": "OPENAI_MODEL",
        "telemetry": "4318",
        "agent a": "OPENAI_MODEL",
        "workflow w": "KeyError: 'oops' (command_app.py, line 7)",
    }
    assert failed(result).keys() == advice.keys()
    for name, text in failed(result).items():
        assert advice[name] in text


@pytest.mark.parametrize(("status", "advice"), [(401, "OPENAI_API_KEY"), (404, "/v1")])
def test_a_models_refusal_is_explained_and_not_quoted(agentfn, set_env, status, advice):
    with WebServer(lambda exchange: exchange.reply_json(status, {"error": {"message": "sk-secret"}})) as service:
        set_env(OPENAI_BASE_URL=service.url, OPENAI_MODEL="m", OPENAI_API_KEY="sk-secret")
        result = agentfn("doctor")
    assert advice in failed(result)["model"]
    assert "sk-secret" not in result.out + result.err


@pytest.mark.parametrize(("api", "name"), [("responses", "no-reasoning"), ("chat", "mistral")])
def test_a_model_that_refuses_a_field_which_turns_do_without_passes(agentfn, set_env, model, monkeypatch, api, name):
    monkeypatch.setattr("agentfn.models.call._QUIRKS", {})
    set_env(model.env_for(api, name))
    assert findings(agentfn("doctor"))["model"] == "ok: answers"
    assert len(model.requests) > 1


def test_a_models_address_that_answers_with_a_page_is_explained(agentfn, set_env):
    with WebServer(lambda exchange: exchange.reply(200, b"<html>", [("content-type", "text/html")])) as service:
        set_env(OPENAI_BASE_URL=service.url, OPENAI_MODEL="m")
        assert "a web page" in failed(agentfn("doctor"))["model"]


def test_a_misspelt_setting_is_named(agentfn, set_env):
    set_env(AGENTFN_STROE="sqlite:x")
    assert "Did you mean AGENTFN_STORE?" in failed(agentfn("doctor"))["settings"]


def test_an_app_that_does_not_load_still_has_its_services_checked(agentfn):
    result = agentfn("doctor", app="import nothing_of_the_kind")
    assert "nothing_of_the_kind" in failed(result)["app"]
    assert findings(result)["store"].startswith("ok")


def test_a_missing_encryption_key_is_found(agentfn, monkeypatch):
    monkeypatch.setenv("AGENTFN_ENCRYPTION_KEYS", "A" * 43)
    say((ALICE, "hi"))
    monkeypatch.delenv("AGENTFN_ENCRYPTION_KEYS")
    assert "AGENTFN_ENCRYPTION_KEYS" in failed(agentfn("doctor"))["store"]


def test_a_bad_connection_string_is_found(agentfn, set_env):
    set_env(APPLICATIONINSIGHTS_CONNECTION_STRING="InstrumentationKey=no;IngestionEndpoint=http://127.0.0.1:9")
    assert "Overview page" in failed(agentfn("doctor"))["telemetry"]


def test_a_factory_that_needs_a_turn_is_no_failure(agentfn):
    app = APP + "from agentfn import current_turn\nhost.add_agent('b', lambda: current_turn(), per_turn=True)"
    result = agentfn("doctor", app=app)
    assert (failed(result), findings(result)["agent b"][:4]) == ({}, "note")


@pytest.mark.parametrize(
    "added", ["add_agent('b', build)", "add_agent('b', build, per_turn=True)", "add_workflow('b', build)"]
)
def test_a_mistake_in_a_factory_is_blamed_on_its_own_line(agentfn, added):
    app = f"{APP}import json\ndef read():\n    return json.loads('oops')\ndef build():\n    read()\nhost.{added}"
    [text] = failed(agentfn("doctor", app=app)).values()
    assert re.search(r"JSONDecodeError: .* \(command_app.py, line 9\)$", text)
