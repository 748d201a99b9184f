"""What the commands put into the environment before they import the app."""

import json
import logging
import os
from pathlib import Path

import pytest
from agent_framework.observability import OBSERVABILITY_SETTINGS

from agentfn import Settings, SetupError
from tests.support.commands import APP
from tests.support.environment import store_name

SHOWING = APP + "import json, os\nprint(json.dumps({n: v for n, v in os.environ.items() if 'SHOP_' in n.upper()}))"


@pytest.fixture
def seen(agentfn, monkeypatch):
    """`seen(text)` is the `SHOP_` variables that the app finds at import, with this in `.env`."""
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def run(text):
        Path(".env").write_text(text)
        return json.loads(agentfn("doctor", app=SHOWING).out.splitlines()[0])

    return run


@pytest.fixture
def secret(moto, set_env):
    set_env(moto.env)
    return lambda text: moto.client("secretsmanager").create_secret(Name=store_name(), SecretString=text)["ARN"]


def test_the_app_sees_dotenv_and_real_variables_win(seen):
    os.environ.update(SHOP_REAL="real", SHOP_HIDDEN="")
    text = "SHOP_KEY=' a$b${HOME} '\r\nshop_real=file\nSHOP_HIDDEN=file\nSHOP_EMPTY=\n"
    assert seen(text) == {"SHOP_KEY": " a$b${HOME} ", "SHOP_REAL": "real", "SHOP_HIDDEN": ""}


def test_the_framework_sees_it_although_it_was_imported_first(seen, monkeypatch):
    monkeypatch.setattr(OBSERVABILITY_SETTINGS, "enable_sensitive_data", False)
    seen("ENABLE_SENSITIVE_DATA=true")
    assert OBSERVABILITY_SETTINGS.enable_sensitive_data


def test_secrets_fill_in_what_has_no_value_and_are_not_logged(secret, seen, caplog):
    first = secret('{"SHOP_A": "first", "SHOP_B": "", "SHOP_REAL": "secret", "SHOP_PORT": 5432, "SHOP_NULL": null}')
    second = secret('{"SHOP_A": "second", "SHOP_B": "hunter2", "SHOP_BLANK": "filled"}')
    os.environ.update(SHOP_REAL="real", SHOP_BLANK="")
    with caplog.at_level(logging.DEBUG):
        found = seen(f"AGENTFN_AWS_SECRETS={first}, {second},")
    assert found == {
        "SHOP_A": "first",
        "SHOP_B": "hunter2",
        "SHOP_REAL": "real",
        "SHOP_PORT": "5432",
        "SHOP_BLANK": "filled",
    }
    assert "hunter2" not in caplog.text


def test_settings_come_from_a_secret_with_no_command(secret, set_env):
    set_env(AGENTFN_AWS_SECRETS=secret(json.dumps({"AGENTFN_ENCRYPTION_KEYS": "A" * 43})))
    assert Settings.load().encryption_keys == (bytes(32),)


@pytest.mark.parametrize(
    ("text", "cause"), [("hunter2", "JSON object"), ('["hunter2"]', "JSON object"), (None, "ResourceNotFound")]
)
def test_a_secret_that_cannot_be_used_stops_the_start_by_name(secret, set_env, text, cause):
    set_env(AGENTFN_AWS_SECRETS=(name := secret(text) if text else "missing"))
    with pytest.raises(SetupError, match=f"{name} .*{cause}") as raised:
        Settings.load()
    assert "hunter2" not in str(raised.value)
