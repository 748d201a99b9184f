import contextlib

import httpx2
import openai
import pytest
from agent_framework import Agent

from agentfn import model_client
from agentfn.models import call
from agentfn_serve import asgi_app
from tests.support.hosts import ALICE, Instances

KEY = "key-of-alice-0123456789abcdef"
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
FORMATS = ["responses", "chat", "anthropic", "gemini"]
SERVERS = [f"chat:{name}" for name in ("deepseek", "mistral", "groq", "qwen", "gemma", "gemini", "openrouter")]


class OnProvider(Instances):
    """Instances whose agents use one wire format and, after a colon, one of the stand-in's models."""

    def __init__(self, store_env, model, name):
        super().__init__(store_env, model)
        self.use(name)

    def use(self, name):
        self.api, _, model = name.partition(":")
        self._env = self.model.env_for(self.api, model or "test-model")

    def client(self):
        return model_client(self._env)

    def agent(self, default_options=None, **arguments):
        thinking = THINKING if self.api == "anthropic" and default_options is None else {}
        return Agent(client=self.client(), default_options=default_options or thinking, **arguments)

    async def start(self, *arguments, **keywords):
        call._QUIRKS.clear()  # A new instance has learned nothing.
        return await super().start(*arguments, **keywords)

    async def host(self, **arguments):
        """A new instance, with an agent made from these arguments."""
        return await self.start(lambda: self.agent(**arguments))


@pytest.fixture(params=FORMATS)
async def provider(request, sqlite_env, model, monkeypatch):
    monkeypatch.setattr(call, "_FIRST_WAIT", 0)
    instances = OnProvider(sqlite_env, model, request.param)
    yield instances
    await instances.close()
    assert model.refusals == []


def on(*names):
    return pytest.mark.parametrize("provider", names, indirect=True)


@pytest.fixture(params=["plain", "streamed"])
def say(request):
    """`await say(host, input, ...)` takes Alice's turn, and raises if it fails. In the background a turn streams."""

    async def plain(host, input, target="a", **arguments):
        return await host.run(target, input, caller=ALICE, **arguments)

    async def streamed(host, input, target="a", **arguments):
        return (await host.stream(target, input, caller=ALICE, **arguments).result()).unless_failed()

    return plain if request.param == "plain" else streamed


@contextlib.asynccontextmanager
async def client_of(provider):
    app = asgi_app(await provider.start(settings={"API_KEYS": f"alice={KEY}"}))
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
        yield openai.AsyncOpenAI(base_url="http://127.0.0.1/v1", api_key=KEY, http_client=http, max_retries=0)
