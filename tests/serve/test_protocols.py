"""What the protocols declare to a host, and what is refused at the start because of it."""

import pytest
from agent_framework import Agent

from agentfn import Caller, Host, NotFound, Settings, SetupError, model_client
from agentfn_serve import asgi_app
from agentfn_serve.telegram_settings import TelegramSettings

TELEGRAM = {"telegram_token": "1:hunter2", "telegram_secret": "hunter2", "telegram_users": "7"}


def host_with(protocols=None, **values):
    variables = {f"AGENTFN_{name.upper()}": value for name, value in values.items()}
    host = Host(settings=Settings.load(variables), authenticate=lambda _: Caller("anyone"))
    host.add_agent("a", lambda: Agent(model_client({})), protocols=protocols)
    return host


def test_a_protocol_may_be_written_as_people_write_it():
    asgi_app(host := host_with(["AG-UI", "chat_completions"]))
    assert host.target("a").protocols == ("agui", "chat")


def test_an_unknown_protocol_stops_the_start_whenever_its_target_is_added():
    with pytest.raises(SetupError, match="`grpc` is not a protocol"):
        asgi_app(host_with(["grpc"]))
    asgi_app(host := host_with())
    with pytest.raises(SetupError, match="`grpc` is not a protocol"):
        host.add_agent("late", lambda: Agent(model_client({})), protocols=["grpc"])


def test_an_app_may_declare_a_protocol_of_its_own_with_settings():
    host = host_with(["sms"], sms_number="1")
    host.add_protocol("sms", settings=["AGENTFN_SMS_NUMBER"])
    asgi_app(host)
    assert host.target("a", "sms").name == "a"
    with pytest.raises(NotFound):
        host.target("a", "chat")


@pytest.mark.parametrize(("name", "advice"), [("telegram_tokn", "AGENTFN_TELEGRAM_TOKEN"), ("colour", "The settings")])
def test_an_unknown_setting_stops_the_start(name, advice):
    with pytest.raises(SetupError, match=f"AGENTFN_{name.upper()} is not a setting.*{advice}"):
        asgi_app(host_with(**{name: "x"}))


@pytest.mark.parametrize(
    ("name", "text"),
    [("token", "hunter2/x"), ("secret", "hunter2!"), ("users", "@alice"), ("api", "http://example.com")],
)
def test_a_bad_telegram_value_is_named_and_never_quoted(name, text):
    with pytest.raises(SetupError, match=f"^AGENTFN_TELEGRAM_{name.upper()} ") as raised:
        asgi_app(host_with(**TELEGRAM | {f"telegram_{name}": text}))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("missing", TELEGRAM)
def test_telegrams_settings_come_together(missing):
    with pytest.raises(SetupError, match=f"needs AGENTFN_{missing.upper()}"):
        asgi_app(host_with(**TELEGRAM | {missing: ""}))


def test_telegrams_users_are_read_as_people_write_them_and_its_secrets_are_never_shown():
    settings = TelegramSettings.of(host_with(**TELEGRAM | {"telegram_users": "7, 8,"}).settings)
    assert settings.users == {"7", "8"}
    assert "hunter2" not in repr(settings)
