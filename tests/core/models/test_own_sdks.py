"""An SDK client that the app has subclassed or wrapped, as tracers and redactors do, is the one that is called."""

import functools
from operator import attrgetter

import openai
import pytest
from agent_framework import Agent
from agent_framework_openai import OpenAIChatCompletionClient

from agentfn import AgentfnError
from agentfn.models.providers import provider_of
from agentfn.models.sdks import is_wrapped
from tests.core.models.conftest import on


def redacting(create):
    def redact(value):
        if isinstance(value, dict):
            return {name: redact(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(redact, value))
        return value.replace("secret", "***") if isinstance(value, str) else value

    @functools.wraps(create)
    async def wrapper(*arguments, **request):
        name = "input" if "input" in request else "messages"
        return await create(*arguments, **{**request, name: redact(request[name])})

    return wrapper


def with_own_sdk(provider):
    """An agent whose SDK client nothing else uses, and the object whose `create` calls the model."""
    agent = provider.agent()
    kind = provider_of(agent.client)
    setattr(agent.client, kind.sdk, sdk := getattr(agent.client, kind.sdk).with_options())
    return agent, attrgetter(kind.resource)(sdk)


@on("responses", "chat", "anthropic")
def test_a_plain_sdk_client_is_not_taken_for_a_wrapped_one(provider):
    kind = provider_of(client := provider.client())
    assert not is_wrapped(getattr(client, kind.sdk), kind.resource)


@on("responses", "chat", "anthropic")
@pytest.mark.parametrize("where", ["client", "class"])
async def test_a_wrapper_of_create_sees_and_may_change_the_messages(provider, say, model, monkeypatch, where):
    agent, resource = with_own_sdk(provider)
    holder = resource if where == "client" else type(resource)
    monkeypatch.setattr(holder, "create", redacting(holder.create))
    assert (await say(await provider.start(lambda: agent), "a secret")).text == "heard: a ***"
    assert "secret" not in str(model.requests[-1].body)


@on("chat")
async def test_a_subclass_of_the_sdks_client_is_called_and_its_retries_are_not_multiplied(provider, say, model):
    class Counting(openai.AsyncOpenAI):
        def __init__(self, url):
            super().__init__(base_url=url, api_key="model-key", max_retries=1)
            self.posts = 0

        async def post(self, *arguments, **keywords):
            self.posts += 1
            return await super().post(*arguments, **keywords)

    async with Counting(model.base_url) as sdk:
        host = await provider.start(lambda: Agent(client=OpenAIChatCompletionClient("test-model", async_client=sdk)))
        assert (await say(host, "hi")).text == "heard: hi"
        with pytest.raises(AgentfnError):
            await say(host, "/fail 503 9")
    assert (sdk.posts, len(model.requests)) == (2, 3)


@on("chat")
async def test_a_tracers_stream_is_entered_read_and_left_as_the_framework_would(provider, say, model):
    steps = []

    class Traced:
        def __init__(self, stream):
            self._stream = stream

        async def __aenter__(self):
            steps.append("entered")
            return self

        async def __aexit__(self, *_):
            steps.append("left")
            await self._stream.close()

        async def __aiter__(self):
            async for chunk in self._stream:
                yield chunk

    agent, completions = with_own_sdk(provider)
    create = completions.create

    async def traced(**request):
        reply = await create(**request)
        steps.append(request["stream"])
        return Traced(reply) if request["stream"] else reply

    completions.create = traced
    assert (await say(await provider.start(lambda: agent), "hi")).text == "heard: hi"
    assert steps == ([True, "entered", "left"] if say.__name__ == "streamed" else [False])


@on("chat")
async def test_a_chat_clients_subclass_has_the_whole_sdk(provider, say, model):
    class Drafting(OpenAIChatCompletionClient):
        def _inner_get_response(self, **arguments):
            found.append(self.client.chat.completions.with_raw_response.create)
            found.append(self.client.chat.with_streaming_response)
            return super()._inner_get_response(**arguments)

    found, sdk = [], provider.client().client
    host = await provider.start(lambda: Agent(client=Drafting("test-model", async_client=sdk)))
    assert ((await say(host, "hi")).text, len(found)) == ("heard: hi", 2)
