"""A process for each protocol, which no other protocol's request ever reaches."""

import contextlib
import re

import pytest

from tests.scenarios.drivers import DRIVERS, driving
from tests.scenarios.sites import SETTINGS
from tests.support.server import Server

MODULES = {
    "responses": {"agentfn_serve.responses"},
    "chat": {"agentfn_serve.chat"},
    "a2a": {"agentfn_serve.a2a", "a2a", "google.protobuf"},
    "mcp": {"agentfn_serve.mcp", "mcp_types"},
    "agui": {"agentfn_serve.agui"},
    "telegram": {"agentfn_serve.telegram"},
}
NEVER = {"ag_ui", "mcp"}


@pytest.fixture(scope="module")
def server_for(model, telegram, tmp_path_factory):
    shared = {"AGENTFN_STORE": f"sqlite:{tmp_path_factory.mktemp('together') / 'state.db'}"}
    env, servers = SETTINGS | model.env | telegram.env | {"PYTHONVERBOSE": "1"}, {}
    with contextlib.ExitStack() as stack:

        def server_for(protocol):
            if protocol not in servers:
                # Any worker on a store may take a Telegram turn, so that protocol has a store to itself.
                servers[protocol] = Server(env=env if protocol == "telegram" else env | shared)
                stack.callback(servers[protocol].kill)  # With PYTHONVERBOSE, an orderly exit takes seconds.
            return servers[protocol]

        yield server_for


@pytest.fixture
def talking(server_for, request):
    @contextlib.asynccontextmanager
    async def talking(protocol, thread=None):
        async with driving(protocol, server_for(protocol).url, request.getfixturevalue, thread) as talk:
            yield await talk()

    return talking


@pytest.mark.parametrize("form", ["name", "id"])
async def test_one_thread_goes_through_four_protocols_and_the_model_sees_each_message_once(talking, model, form):
    async with talking("responses") as alice:
        thread = (await alice.client.conversations.create()).id if form == "id" else alice.thread
    expected = []
    async with contextlib.AsyncExitStack() as stack:
        protocols = ("responses", "a2a", "mcp", "agui")
        drivers = {protocol: await stack.enter_async_context(talking(protocol, thread)) for protocol in protocols}
        for number, protocol in enumerate(protocols * 2):
            expected.append(("user", text := f"{number} by {protocol}"))
            reply = await drivers[protocol].say(text)
            assert model.requests[-1].messages[1:] == expected
            expected.append(("assistant", reply.text))


@pytest.mark.parametrize("protocol", DRIVERS)
async def test_a_request_on_one_protocol_imports_no_other(talking, server_for, model, protocol):
    async with talking(protocol) as alice:
        assert (await alice.say("one")).text == "heard: one"
    imported = set(re.findall(r"^import '([\w.]+)'", server_for(protocol).logs, re.MULTILINE))
    assert imported & NEVER.union(*MODULES.values()) == MODULES[protocol]
