"""Who is shown the cause of a failure, through real servers and commands."""

import json
import subprocess
import sys

import openai
import pytest

from tests.support.model import UPSTREAM_SECRET
from tests.support.platforms import AUTH_ENV, AUTH_HEADERS
from tests.support.server import Server, importable
from tests.support.telegram import Telegram

COMMAND = [sys.executable, "-m", "agentfn_serve"]


def fail(client, **more):
    with pytest.raises(openai.APIStatusError) as raised:
        client.responses.create(model="support", input="/fail 400", conversation="c", **more)
    return raised.value.message


def test_an_open_loopback_server_shows_its_developer_everything_and_telegram_nothing(model, sqlite_env):
    with Telegram() as telegram, Server(env=model.env | sqlite_env | telegram.env) as server:
        chat = telegram.chat(f"{server.url}/telegram/support")
        chat.send("/fail 400")
        assert UPSTREAM_SECRET not in chat.reply().text + server.logs
        assert UPSTREAM_SECRET in fail(openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0))
        server.wait_for(lambda: UPSTREAM_SECRET in server.logs and "Traceback" in server.logs, "the traceback")


def test_with_a_key_the_cause_has_no_content_and_support_staff_can_print_the_turn(model, sqlite_env):
    env = model.env | sqlite_env | AUTH_ENV
    with Server(env=env) as server:
        headers = AUTH_HEADERS | {"x-agentfn-user": "u"}
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", default_headers=headers, max_retries=0)
        assert UPSTREAM_SECRET not in fail(client)
        server.wait_for(lambda: ": failed" in server.logs, "the turn's line")
        assert UPSTREAM_SECRET not in server.logs
        turn_id = next(
            line["turn_id"]
            for line in map(json.loads, server.logs[server.logs.index("{") :].splitlines())
            if "HTTP 400" in line["message"]
        )
        assert client.responses.input_items.list(turn_id).data[0].content[0].text == "/fail 400"
    owner = AUTH_ENV["AGENTFN_API_KEYS"].partition("=")[0]
    printed, missing = (
        subprocess.run(
            [*COMMAND, "export", name, "--turn", turn_id], env=importable(env), capture_output=True, text=True
        )
        for name in (owner, "other")
    )
    record = json.loads(printed.stdout)
    assert (record["status"], "HTTP 400" in record["cause"], len(record["input"])) == ("failed", True, 1)
    assert (missing.returncode, missing.stdout, "There is no turn" in missing.stderr) == (1, "", True)


def test_the_terminal_chat_shows_the_cause_even_if_the_app_has_keys(model, sqlite_env):
    env = importable(model.env | sqlite_env | AUTH_ENV)
    done = subprocess.run([*COMMAND, "chat", "support", "-m", "/fail 400"], env=env, capture_output=True, text=True)
    assert "Traceback" in done.stderr
    assert UPSTREAM_SECRET in done.stderr.splitlines()[-1]
