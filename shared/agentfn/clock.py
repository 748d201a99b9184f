"""Time and randomness, passed in so that tests can replace both, and the two ways in which agentfn waits."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from random import Random, SystemRandom

DAY = 24 * 3600


@dataclass(frozen=True, slots=True)
class Clock:
    """`now` is wall time, which instances compare. Waits follow the event loop's own clock."""

    now: Callable[[], float] = time.time
    random: Random = field(default_factory=SystemRandom)

    def token(self, size: int) -> str:
        """`size` random bytes, in hex."""
        return self.random.randbytes(size).hex()

    async def back_off(self, attempt: int) -> None:
        """Wait a random time whose ceiling doubles with each attempt, up to a second."""
        await asyncio.sleep(self.random.uniform(0.5, 1) * min(1, 0.02 * 2**attempt))


def poll_delays(longest: float, first: float = 0.02) -> Iterator[float]:
    """The seconds to wait between looks at something that another instance will change. They start short and grow."""
    delay = first
    while True:
        yield delay
        delay = min(delay * 1.5, longest)


class Heartbeat:
    """Calls `beat` every few seconds until it is stopped. Work that ends before the first beat pays for no task."""

    _pending: asyncio.TimerHandle | asyncio.Task[None] | None

    def __init__(self, seconds: float, beat: Callable[[], Awaitable[None]]) -> None:
        async def repeat() -> None:
            while True:
                await beat()
                await asyncio.sleep(seconds)

        def start() -> None:
            self._pending = asyncio.create_task(repeat())

        self._pending = asyncio.get_running_loop().call_later(seconds, start)

    def stop(self) -> None:
        if self._pending:
            self._pending.cancel()
        self._pending = None  # It refers back to the turn, and that cycle would keep the turn's input in memory.
