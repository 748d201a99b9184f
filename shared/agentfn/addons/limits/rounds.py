"""Serving the turns of one owner together, so that 200 at once take a few store calls and not hundreds."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True, eq=False)
class Waiting(Generic[Item, Result]):
    item: Item
    future: asyncio.Future[Result]

    def answer(self, result: Result) -> None:
        if not self.future.done():
            self.future.set_result(result)


class Rounds(Generic[Item, Result]):
    """For each key, one call of `serve` runs at a time. What arrives meanwhile is served in the next.

    `serve` answers each item. If it raises, those that have no answer get its error.
    """

    def __init__(self, serve: Callable[[str, list[Waiting[Item, Result]]], Awaitable[None]], most: int) -> None:
        self._serve, self._most = serve, most
        self._lines: dict[tuple[asyncio.AbstractEventLoop, str], list[Waiting[Item, Result]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def join(self, key: str, item: Item) -> Result:
        loop = asyncio.get_running_loop()  # A host may serve several threads' event loops.
        if (line := self._lines.get((loop, key))) is None:
            line = self._lines[loop, key] = []
            self._tasks.add(task := loop.create_task(self._run(key, line)))
            task.add_done_callback(self._tasks.discard)
        future: asyncio.Future[Result] = loop.create_future()
        line.append(Waiting(item, future))
        return await future

    async def _run(self, key: str, line: list[Waiting[Item, Result]]) -> None:
        loop = asyncio.get_running_loop()
        try:
            while line:
                batch = line[: self._most]
                try:
                    await self._serve(key, batch)
                except Exception as error:
                    for waiting in batch:
                        if not waiting.future.done():
                            waiting.future.set_exception(error)
                del line[: len(batch)]
        finally:
            del self._lines[loop, key]
            for waiting in line:
                waiting.future.cancel()
