"""How long a call to the store is repeated while the store is throttling or away."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from agentfn.clock import Clock

RETRY_SECONDS = 2.0
"""The last try comes up to a second after this."""
_LEAST_TRIES = 3
"""Even past the deadline, since one call that got no answer may have used up all the time."""

_deadline: ContextVar[float] = ContextVar("store_retry_deadline", default=0.0)


@contextmanager
def retry_for(seconds: float = 0) -> Iterator[None]:
    """All calls to the store in this block share one deadline: this long from now, and at least `RETRY_SECONDS`."""
    token = _deadline.set(max(_deadline.get(), _now() + max(seconds, RETRY_SECONDS)))
    try:
        yield
    finally:
        _deadline.reset(token)


class Retries:
    """The tries of one call."""

    def __init__(self, clock: Clock) -> None:
        self.failures = 0
        self._clock = clock
        self._deadline = _deadline.get() or _now() + RETRY_SECONDS

    async def again(self) -> bool:
        """Count a failure, and wait until the next try. Returns false if there is to be none."""
        self.failures += 1
        if self.failures >= _LEAST_TRIES and _now() >= self._deadline:
            return False
        await self._clock.back_off(self.failures)
        return True


def _now() -> float:
    return asyncio.get_running_loop().time()
