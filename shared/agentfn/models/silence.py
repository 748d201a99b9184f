"""Ends a wait for a model that says nothing."""

import asyncio
from types import TracebackType
from typing import Any


class Silence:
    """Put `with silence:` around each wait. One that lasts too long raises `TimeoutError`, and sets `expired`.

    `asyncio.timeout` would set a timer for each token. This keeps one timer for the whole reply.
    """

    def __init__(self, seconds: float) -> None:
        self.expired = False
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._since = 0.0
        self._waiting: asyncio.Task[Any] | None = None
        self._timer = self._loop.call_later(seconds, self._check)

    def __enter__(self) -> None:
        self._since, self._waiting = self._loop.time(), asyncio.current_task()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        task, self._waiting = self._waiting, None
        if self.expired and task and task.uncancel() == 0:
            raise TimeoutError from error

    def close(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        left = self._since + self._seconds - self._loop.time() if self._waiting else self._seconds
        if self._waiting and left <= 0:
            self.expired = True
            self._waiting.cancel()
        else:
            self._timer = self._loop.call_later(left, self._check)
