import pytest

from tests.support.hosts import Instances, working


async def _instances(store_env, model, api="chat"):
    instances = Instances(store_env, model, api)
    yield instances
    await instances.close()
    assert model.refusals == []


@pytest.fixture
async def instances(sqlite_env, model):
    async for made in _instances(sqlite_env, model):
        yield made


@pytest.fixture
async def on_each_store(store_env, model):
    async for made in _instances(store_env, model):
        yield made


@pytest.fixture(params=["chat", "responses"])
async def on_each_api(request, sqlite_env, model):
    """Agents on each of the framework's two OpenAI clients."""
    async for made in _instances(sqlite_env, model, request.param):
        yield made


@pytest.fixture(params=["plain", "streamed", "background"])
def take(request):
    """`await take(host, name, input, ...)` runs a turn to its end: by `host.run`, by `host.stream`, or on a worker."""

    async def plain(host, *arguments, **keywords):
        return await host.run(*arguments, **keywords)

    async def streamed(host, *arguments, **keywords):
        return [event async for event in host.stream(*arguments, **keywords)][-1].turn

    async def background(host, name, *arguments, **keywords):
        if keywords.get("store") not in (None, True) or not host.target(name).stores:
            return await plain(host, name, *arguments, **keywords)  # Only a stored turn can run in the background.
        accepted = await host.run(name, *arguments, **keywords, background=True)
        async with working(host):
            return (await host.space(keywords["caller"]).follow(accepted.id).result()).unless_failed()

    return {"plain": plain, "streamed": streamed, "background": background}[request.param]
