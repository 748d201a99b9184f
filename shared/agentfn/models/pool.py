"""The HTTP client under every SDK client that `model_client()` makes."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Callable
from typing import Any
from weakref import WeakSet

import httpx2
from msgspec import Struct, field

from agentfn.models.joining import join_pieces

# What the SDKs use when they are given no client.
_TIMEOUT = httpx2.Timeout(600, connect=5)
_REQUESTS_A_POOL = 20


def _plain_pool(verify: ssl.SSLContext) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(timeout=_TIMEOUT, verify=verify, follow_redirects=True)


class PoolPerLoop(httpx2.AsyncClient):
    """Sends through the running loop's own pools, since a connection works only on the loop that opened it."""

    def __init__(self, make_pool: Callable[..., httpx2.AsyncClient] = _plain_pool) -> None:
        super().__init__(
            transport=httpx2.AsyncBaseTransport(), trust_env=False, timeout=_TIMEOUT, follow_redirects=True
        )
        # Loading the trusted certificates takes 20 ms, so all pools share them.
        tls = httpx2.create_ssl_context()
        self._make_pool: Callable[[], httpx2.AsyncClient] = lambda: make_pool(verify=tls)
        self._pools: dict[asyncio.AbstractEventLoop, tuple[list[_Pool], AsyncGenerator[None, None]]] = {}

    async def send(self, request: httpx2.Request, **kwargs: Any) -> httpx2.Response:
        pools = await self._loops_pools()
        if (pool := next((each for each in pools if each.has_room()), None)) is None:
            pools.append(pool := _Pool(self._make_pool()))
        pool.sending += 1
        try:
            response = await pool.client.send(request, **kwargs)
        finally:
            pool.sending -= 1
        if kwargs.get("stream"):
            pool.streams.add(response)
            join_pieces(response)
        return response

    async def aclose(self) -> None:
        """Leaves the pools open: other clients share them, and each closes with its loop."""

    async def _loops_pools(self) -> list["_Pool"]:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            for other in list(self._pools):
                if other.is_closed():
                    self._pools.pop(other, None)
            closer = _close_with_loop(pools := list[_Pool]())
            self._pools[loop] = pools, closer
            await anext(closer)
        return self._pools[loop][0]


class _Pool(Struct):
    """The HTTP client walks all of a pool's connections for each request, so a crowd gets many small pools."""

    client: httpx2.AsyncClient
    sending: int = 0
    streams: WeakSet[httpx2.Response] = field(default_factory=WeakSet)
    """Weak, so that a pool keeps no finished request, with all its history, in memory."""

    def has_room(self) -> bool:
        return self.sending + sum(not response.is_closed for response in self.streams) < _REQUESTS_A_POOL


async def _close_with_loop(pools: list[_Pool]) -> AsyncGenerator[None, None]:
    # A loop has no shutdown hook, but `asyncio.run` finishes its suspended generators before it closes.
    try:
        yield
    finally:
        for pool in pools:
            await pool.client.aclose()
