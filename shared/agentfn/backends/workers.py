"""Threads for a store's blocking client. Unlike an async client, it then serves any number of event loops."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from agentfn.errors import Unavailable

T = TypeVar("T")

THREADS = 64
THREAD_NAME = "agentfn-store"
CONNECT_SECONDS = 3.0
READ_SECONDS = 8.0
"""Table Storage may search for five seconds before it answers."""
STALL_SECONDS = 5.0
"""A call gives up its place in line once the service has answered nobody for this long."""
PROBE_SECONDS = 0.5
PROBE_EVERY_SECONDS = 2.0
_FORGET_SECONDS = 15.0


class Workers:
    """Runs calls to one service, so many at a time.

    Once the service has fallen silent, calls fail at once, so that retries and turns in line do not each wait again.
    One call in a while is still sent, and waits briefly. Any answer, however late, ends the silence.
    """

    def __init__(self, service: str, threads: int = THREADS) -> None:
        self._service = service
        self._threads = ThreadPoolExecutor(threads, THREAD_NAME)
        self._answered = self._gave_up = self._probed = -math.inf

    async def run(self, call: Callable[[], T]) -> T:
        asked = time.monotonic()
        silent = self._answered < self._gave_up and asked < self._gave_up + _FORGET_SECONDS
        if silent and asked < self._probed + PROBE_EVERY_SECONDS:
            raise unavailable(self._service, "no answer")
        future = asyncio.get_running_loop().run_in_executor(self._threads, self._run, call, asked)
        if not silent:
            return await future
        self._probed = asked
        try:
            return await asyncio.wait_for(future, PROBE_SECONDS)
        except TimeoutError:
            raise unavailable(self._service, "no answer") from None

    def _run(self, call: Callable[[], T], asked: float) -> T:
        started = time.monotonic()
        if started > max(asked, self._answered) + STALL_SECONDS:
            raise unavailable(self._service, "no answer")
        try:
            result = call()
        except Unavailable:
            # A failure that came at once costs the next call nothing, and one among answers is no outage.
            if self._answered < started < time.monotonic() - PROBE_SECONDS:
                self._gave_up = time.monotonic()
            raise
        self._answered = time.monotonic()
        return result


def unavailable(service: str, reason: str) -> Unavailable:
    return Unavailable(f"{service} cannot serve now ({reason}). Try again.")
