"""The HTTP client under every SDK client that `model_client()` makes."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import Any

import httpx2

from agentfn.models.joining import join_pieces

# What the SDKs use when they are given no client.
_TIMEOUT = httpx2.Timeout(600, connect=5)
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)


def _plain_pool() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(timeout=_TIMEOUT, limits=_LIMITS, follow_redirects=True)


class PoolPerLoop(httpx2.AsyncClient):
    """Sends through the running loop's own pool, since a connection works only on the loop that opened it."""

    def __init__(self, make_pool: Callable[[], httpx2.AsyncClient] = _plain_pool) -> None:
        super().__init__(
            transport=httpx2.AsyncBaseTransport(), trust_env=False, timeout=_TIMEOUT, follow_redirects=True
        )
        self._make_pool = make_pool
        self._pools: dict[asyncio.AbstractEventLoop, tuple[httpx2.AsyncClient, AsyncGenerator[None, None]]] = {}

    async def send(self, request: httpx2.Request, **kwargs: Any) -> httpx2.Response:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            for other in list(self._pools):
                if other.is_closed():
                    self._pools.pop(other, None)
            pool = self._make_pool()
            closer = _close_with_loop(pool)
            self._pools[loop] = pool, closer
            await anext(closer)
        response = await self._pools[loop][0].send(request, **kwargs)
        if kwargs.get("stream"):
            join_pieces(response)
        return response

    async def aclose(self) -> None:
        """Leaves the pools open: other clients share them, and each closes with its loop."""


async def _close_with_loop(pool: httpx2.AsyncClient) -> AsyncGenerator[None, None]:
    # A loop has no shutdown hook, but `asyncio.run` finishes its suspended generators before it closes.
    try:
        yield
    finally:
        await pool.aclose()
