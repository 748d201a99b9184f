"""Waiting for a message, for the queues that cannot hold a request open."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from agentfn.clock import poll_delays
from agentfn.queues.base import Delivery


async def poll(
    take: Callable[[], Awaitable[Delivery | None]], wait: float, first: float, longest: float
) -> Delivery | None:
    """Call `take` until it finds a message or `wait` seconds have passed. The pauses grow from `first` to `longest`."""
    deadline, delays = time.monotonic() + wait, poll_delays(longest, first)
    while True:
        delivery, left = await take(), deadline - time.monotonic()
        if delivery is not None or left <= 0:
            return delivery
        await asyncio.sleep(min(left, next(delays)))
