"""Keeping this process's calls under the rate that a service allows."""

import asyncio
import threading
import time

from cachetools import LRUCache


class Pacer:
    """Allows each key `rate` units a second, and `burst` units at once after a quiet time. It serves any event loop."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst = rate, burst
        self._paid_off: LRUCache[str, float] = LRUCache(1000)
        """For each key, when the rate will have made up for the units spent so far."""
        self._lock = threading.Lock()

    async def wait(self, key: str, units: float = 0) -> None:
        """Spend these units, as soon as they are allowed. More than a burst are allowed when a whole burst is."""
        owed = self.spend(key, units) - max(0, units - self._burst)
        if owed > self._burst:
            await asyncio.sleep((owed - self._burst) / self._rate)

    def spend(self, key: str, units: float) -> float:
        """Count units that were known only after the call. Returns how many the rate has yet to make up for."""
        with self._lock:
            now = time.monotonic()
            self._paid_off[key] = max(self._paid_off.get(key, now), now) + units / self._rate
            return (self._paid_off[key] - now) * self._rate
