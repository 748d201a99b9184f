"""Waiting for a message, for the queues that cannot hold a request open."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from agentfn.clock import poll_delays
from agentfn.queues.base import Delivery


class Poller:
    """Looks for a message ever less often, so that an idle worker costs little. The pauses grow up to `longest`."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self._waiting: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}

    async def poll(self, take: Callable[[], Awaitable[Delivery | None]], wait: float) -> Delivery | None:
        """Call `take` until it finds a message, or `wait` seconds have passed."""
        deadline, delays, sent = time.monotonic() + wait, poll_delays(self._longest, self._first), asyncio.Event()
        self._waiting[sent] = loop = asyncio.get_running_loop()
        try:
            while (delivery := await take()) is None and (left := deadline - time.monotonic()) > 0:
                timer = loop.call_later(min(left, next(delays)), sent.set)
                await sent.wait()
                timer.cancel()
                sent.clear()
            return delivery
        finally:
            del self._waiting[sent]

    def wake(self) -> None:
        """This process has sent a message, so its own workers need not wait for their next look."""
        for sent, loop in list(self._waiting.items()):
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                loop.call_soon_threadsafe(sent.set)
