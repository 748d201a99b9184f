"""The connections under a model's client."""

import asyncio

import httpx2

from agentfn.models.pool import PoolPerLoop
from tests.support.hosts import ALICE


async def test_a_crowd_of_streams_is_spread_over_small_pools_that_are_used_again():
    made = []

    class Endless(httpx2.AsyncByteStream):
        async def __aiter__(self):
            yield b"more"

    def make_pool(verify):
        made.append(verify)
        return httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, stream=Endless())))

    client = PoolPerLoop(make_pool)
    for _ in range(2):
        sending = (client.send(client.build_request("GET", "http://model"), stream=True) for _ in range(100))
        for response in await asyncio.gather(*sending):
            await response.aclose()
    assert (len(made), len(set(made))) == (5, 1)


async def test_a_connection_that_times_out_is_tried_again(instances, monkeypatch):
    send, failures = PoolPerLoop.send, [httpx2.ConnectTimeout("")]

    async def slow_to_connect(*arguments, **keywords):
        if failures:
            raise failures.pop()
        return await send(*arguments, **keywords)

    monkeypatch.setattr(PoolPerLoop, "send", slow_to_connect)
    assert (await (await instances.start()).run("a", "hello", caller=ALICE)).text == "heard: hello"
