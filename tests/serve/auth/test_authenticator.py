import asyncio
import subprocess
import sys
import threading

import pytest

from agentfn import Caller, Invalid, Settings, SetupError, Unauthenticated
from agentfn_serve.auth import Authenticator

KEYS = "alice=key-a-0123456789ab,alice=key-new-0123456789ab,bob=key-b-0123456789ab=="
USER = "x-agentfn-user"


@pytest.mark.parametrize(("environ", "local"), [({}, False), ({"WEBSITE_SITE_NAME": "app"}, True)])
def test_with_nothing_set_it_refuses_to_start(gate, environ, local):
    with pytest.raises(SetupError, match="AGENTFN_API_KEYS"):
        gate(environ, local=local)


async def test_a_telegram_bot_alone_starts_and_admits_nobody_else(gate):
    check = gate(telegram_token="1:a", telegram_secret="s", telegram_users="*")
    for token in (None, "1:a", "s"):
        with pytest.raises(Unauthenticated):
            await check(token, ("host", "localhost"))


@pytest.mark.parametrize(
    "key",
    [
        "a",
        "FIRST-KEY",
        "replace-with-a-random-key",
        "replace-with-another",
        "CHANGE_ME_in_production",
        "${WEB_API_KEY_VALUE}",
    ],
)
async def test_a_key_that_could_be_guessed_serves_only_on_loopback(gate, key):
    with pytest.raises(SetupError, match=r"the key of `web`.*openssl rand -hex 32"):
        gate(api_keys=f"{KEYS},web={key}")
    assert await gate(api_keys=f"web={key}", local=True)(key) == Caller("web")


async def test_a_keys_name_is_the_callers_id(gate):
    check = gate(api_keys=KEYS)
    assert [
        (await check(key)).id for key in ("key-a-0123456789ab", "key-new-0123456789ab", "key-b-0123456789ab==")
    ] == ["alice", "alice", "bob"]
    assert await check(None, ("Authorization", " bearer   key-a-0123456789ab ")) == Caller("alice")


@pytest.mark.parametrize(
    "value",
    ["", "Bearer", "key-a-0123456789ab", "Basic key-a-0123456789ab", "Bearer key-", "Bearer alice", b"Bearer \xff"],
)
async def test_anything_but_a_known_key_is_refused_even_on_loopback(gate, value):
    with pytest.raises(Unauthenticated):
        await gate(api_keys=KEYS, local=True)(None, ("authorization", value), ("host", "localhost"))


async def test_two_credentials_are_refused(gate):
    with pytest.raises(Invalid, match="Authorization"):
        await gate(api_keys=KEYS)("key-a-0123456789ab", ("authorization", "Bearer key-b-0123456789ab=="))


async def test_the_user_header_divides_the_callers_own_space(gate):
    assert await gate(api_keys=KEYS)("key-a-0123456789ab", (USER, " bob ")) == Caller("alice", "bob")
    check = gate(api_keys=KEYS, user_header="X-OpenWebUI-User-Id")
    assert await check("key-a-0123456789ab", ("x-openwebui-user-id", "é" * 256), (USER, "x")) == Caller(
        "alice", "é" * 256
    )


@pytest.mark.parametrize("values", [["a", "b"], ["a, b"], [""], ["x" * 257], [b"\xe9"], ["a\x00"]])
async def test_an_ambiguous_user_header_is_refused(gate, values):
    with pytest.raises(Invalid, match="X-Agentfn-User"):
        await gate(api_keys=KEYS)("key-a-0123456789ab", *[(USER, value) for value in values])


def by_name(scope):
    name = dict(scope["headers"]).get(b"name")
    return Caller(name.decode()) if name else None


async def by_name_async(scope):
    return by_name(scope)


@pytest.mark.parametrize("custom", [by_name, by_name_async, lambda scope: by_name_async(scope)])
async def test_a_custom_function_replaces_the_settings(gate, custom):
    check = gate(api_keys=KEYS, custom=custom, local=True)
    assert await check(None, ("name", "carol"), (USER, "u")) == Caller("carol", "u")
    with pytest.raises(Unauthenticated):
        await check("key-a-0123456789ab")


async def test_the_header_cannot_change_a_user_that_a_custom_function_named(gate):
    assert await gate(custom=lambda scope: Caller("app", "alice"))(None, (USER, "bob")) == Caller("app", "alice")


@pytest.mark.parametrize("answer", [True, False, "alice"])
async def test_a_custom_function_that_returns_no_caller_admits_nobody(gate, answer):
    with pytest.raises(SetupError, match="Caller or None"):
        await gate(custom=lambda scope: answer)()


def test_api_keys_load_no_token_library_or_model_sdk():
    program = """
import sys
from agentfn import Settings
from agentfn_serve.auth import Authenticator
Authenticator(Settings.load({"AGENTFN_API_KEYS": "a=" + "b" * 16}))
print(*{"jwt", "cryptography", "openai"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


async def test_plain_functions_that_authenticate_do_not_wait_for_each_other():
    together = threading.Barrier(64)

    def authenticate(_):
        return Caller(str(together.wait(30)))

    authenticator = Authenticator(Settings.load({}), authenticate)
    callers = await asyncio.gather(*(authenticator.caller({"type": "http", "headers": []}) for _ in range(64)))
    assert len({caller.id for caller in callers}) == 64
