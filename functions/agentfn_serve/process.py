"""Settings for the processes that agentfn owns. An app that mounts agentfn keeps its own."""

import asyncio
import gc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from weakref import WeakSet

_DEFAULT_THREADS = 1000
_MARGIN_SECONDS = 2
_widened: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


@contextmanager
def starting() -> Iterator[None]:
    """Pause the garbage collector while modules are loaded, and afterwards keep it from ever walking them.

    Imports make almost no garbage, and looking for it would take a tenth of the start. From then on the collector runs
    less often than by default, when building one long history would set it off many times.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def widen_thread_pool(loop: asyncio.AbstractEventLoop) -> None:
    """Let `asyncio.to_thread` run many calls at once. A plain `def` executor, and a DNS look-up, each need a thread.

    By default there are as few as five, and one caller's slow steps could keep everyone else waiting.
    """
    if loop not in _widened:
        _widened.add(loop)
        loop.set_default_executor(ThreadPoolExecutor(_DEFAULT_THREADS, "asyncio"))


def usable_seconds(until_killed: float) -> float:
    """How long a turn may run and still leave time to free its thread and answer."""
    return max(until_killed - _MARGIN_SECONDS, until_killed / 2)
