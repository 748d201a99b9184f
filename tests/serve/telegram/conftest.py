import asyncio
import contextlib
import os
import socket
import threading
from unittest import mock

import pytest
import uvicorn

from agentfn import Caller, Host, Settings
from agentfn_serve import asgi_app
from tests.serve.telegram.app import add_targets
from tests.support.process import wait_until
from tests.support.telegram import Telegram


class Bot:
    """A host with its server and worker, on a thread of this process."""

    def __init__(self, telegram, env, **arguments):
        self.telegram = telegram
        self.host = Host(
            settings=Settings.load({**telegram.env, **env, "AGENTFN_API_KEYS": "unused=" + "k" * 16}), **arguments
        )
        add_targets(self.host)
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = uvicorn.Server(uvicorn.Config(asgi_app(self.host), lifespan="off", log_config=None, ws="none"))
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(listener),), daemon=True)
        self._thread.start()
        wait_until(lambda: self._server.started, "the server")

    async def _serve(self, listener):
        self._loop = asyncio.get_running_loop()
        await self.host.setup()
        worker = asyncio.create_task(self.host.worker())
        await self._server.serve([listener])
        worker.cancel()
        await asyncio.wait([worker])
        await self.host.close()

    def close(self):
        self._server.should_exit = True
        self._thread.join()

    def chat(self, target="support", user=None, **place):
        return self.telegram.chat(f"{self.url}/telegram/{target}?bot=Shop_Bot", user, **place)

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def space(self, chat):
        return self.host.space(Caller(f"telegram:{chat.user}"))

    def stored(self, chat):
        """All that is stored for this person, as text."""

        async def export():
            return str([record async for record in self.space(chat).export()])

        return self.run(export())


@pytest.fixture(scope="module")
def _bot(model, tmp_path_factory):
    store = {"AGENTFN_STORE": f"sqlite:{tmp_path_factory.mktemp('telegram') / 'state.db'}"}
    with (
        mock.patch.dict(os.environ, model.env),
        Telegram() as telegram,
        contextlib.closing(Bot(telegram, store)) as bot,
    ):
        yield bot


@pytest.fixture
def bot(_bot, model):
    yield _bot
    _bot.telegram.before = lambda method, parameters: None
    violations, _bot.telegram.violations = _bot.telegram.violations, []
    assert not violations


@pytest.fixture
def telegram(bot):
    return bot.telegram


@pytest.fixture
def start_bot(model, set_env):
    """A bot of its own, for a test that needs other settings."""
    set_env(model.env)
    with contextlib.ExitStack() as stack:

        def start(env, **arguments):
            return stack.enter_context(contextlib.closing(Bot(stack.enter_context(Telegram()), env, **arguments)))

        yield start
