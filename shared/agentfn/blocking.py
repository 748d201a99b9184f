"""Calling the app's plain `def` functions, which may block, without holding up anyone else."""

import asyncio
import contextvars
import functools
import inspect
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# An event loop's own pool has as few as five threads, and one caller's slow tools could fill them all. This pool starts
# a thread whenever none is idle, so a call never waits for one.
_THREADS = ThreadPoolExecutor(sys.maxsize, "agentfn-call")


async def resolve(value: Any) -> Any:
    """The result of a call that may be sync or async."""
    return await value if inspect.isawaitable(value) else value


async def in_thread(function: Callable[[], Any]) -> Any:
    """Run a plain function on a thread, with the caller's context variables."""

    def call() -> Any:
        try:
            return function()
        except StopIteration as error:  # As from `next()`. A future cannot hold this error, and would never finish.
            raise RuntimeError("A function raised StopIteration.") from error

    return await asyncio.get_running_loop().run_in_executor(_THREADS, contextvars.copy_context().run, call)


async def call_app(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that the app gave: an async one here, and a plain one on a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    return await resolve(await in_thread(functools.partial(function, *arguments)))
