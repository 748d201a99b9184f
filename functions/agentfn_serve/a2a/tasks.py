"""Finding A2A's tasks. Each turn that A2A sends has a label, which names the task that it belongs to."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

from agentfn import Invalid, NotFound, Space, ThreadInfo, Turn, digest
from agentfn_serve.tasks import Task, tasks_in, turns_for_tasks

_AT_ONCE = 16


@dataclass(frozen=True, slots=True)
class Label:
    """What A2A stores in a turn's `label`. Unlike `extra`, a label can be read while the turn is still open."""

    task: str
    """Empty in a task's first turn."""
    named: bool
    """The client's `contextId` is the thread's name, and not its id."""
    message: str
    """A hash of the `messageId`."""

    def __str__(self) -> str:
        return f"a2a:{self.task}:{self.named:d}:{self.message}"

    @classmethod
    def of(cls, turn: Turn) -> Self | None:
        match (turn.label or "").split(":"):
            case ["a2a", task, named, message]:
                return cls(task, named == "1", message)
        return None


@dataclass(frozen=True, slots=True, kw_only=True)
class ContextTask(Task):
    """A task, with the `contextId` under which its client knows its thread."""

    context_id: str

    def then(self, turn: Turn) -> "ContextTask":
        """The task with this as its last turn."""
        return ContextTask([*(each for each in self.turns if each.id != turn.id), turn], context_id=self.context_id)

    def before(self, message_id: str) -> "ContextTask | None":
        """The task as this message found it, if it has been sent before."""
        wanted = digest(message_id)
        for index, turn in enumerate(self.turns):
            if index and (label := Label.of(turn)) and label.message == wanted:
                return ContextTask(self.turns[:index], context_id=self.context_id)
        return None


async def find(space: Space, target: str, turn_id: str) -> ContextTask | None:
    """The task that a turn is part of."""
    try:
        turn = await space.turn(turn_id)
        if (label := Label.of(turn)) is None or turn.target != target:
            return None
        name = (await space.thread(turn.thread_id)).name if label.named else None
        alone = not label.task and turn.status != "paused"
        first = label.task or turn.id

        def in_task(other: Turn) -> bool:
            return other.id == first or ((its := Label.of(other)) is not None and its.task == first)

        turns = [turn] if alone else await turns_for_tasks(space, turn.thread_id, since=first, also=in_task)
    except (NotFound, Invalid):
        return None
    return next((task for task in _tasks(turns, name) if task.id == first), None)


async def load(space: Space, target: str, task_id: str) -> ContextTask:
    task = await find(space, target, task_id)
    if task is None or task.id != task_id:
        raise NotFound("No such task. It may have been deleted, or never stored.", code="task_not_found")
    return task


async def every(space: Space, target: str, context_id: str) -> AsyncGenerator[ContextTask, None]:
    """The caller's tasks with a target, in one context or in all, in no order, and with little but their states."""

    async def of(thread: ThreadInfo) -> list[ContextTask]:
        with contextlib.suppress(NotFound):  # It was deleted meanwhile.
            return _tasks(await turns_for_tasks(space, thread.id), thread.name)
        return []

    threads = []
    if context_id:
        with contextlib.suppress(NotFound, Invalid):
            threads.append(await space.thread(context_id, target))
    else:
        async for thread in space.threads(target=target):
            threads.append(thread)
            if len(threads) == _AT_ONCE:
                for task in chain(*await asyncio.gather(*map(of, threads))):
                    yield task
                threads.clear()
    for task in chain(*await asyncio.gather(*map(of, threads))):
        yield task


async def with_content(space: Space, task: ContextTask) -> ContextTask:
    """A task that `every` gave, with what was said in it."""
    try:
        return replace(task, turns=[await space.turn(turn.id) for turn in task.turns])
    except NotFound:  # It was deleted meanwhile.
        return task


async def meant_by(space: Space, target: str, context_id: str, message_id: str) -> ContextTask | None:
    """The task that a message with no `taskId` would answer: the one paused at its thread's tip when first sent."""
    try:
        # A message's id is its turn's idempotency key.
        if sent := await space.turn_with_key(context_id, message_id, target):
            task = await find(space, target, sent)
            if task and (task.before(message_id) or task.id == sent):
                return None if task.id == sent else task
        thread = await space.thread(context_id, target)
        async with contextlib.aclosing(space.each_in_history(thread.id, newest_first=True, content=_none)) as turns:
            tip = await anext(turns, None)
    except (NotFound, Invalid):
        return None
    if tip is None or tip.status != "paused":
        return None
    task_id = await id_of_task(space, tip)
    task = await find(space, target, task_id) if task_id else None
    return task if task and task.pauses and task.current.id == tip.id else None


async def id_of_task(space: Space, turn: Turn) -> str:
    """Empty if the turn is in no task. One that another protocol sent is in the task of the pause that it follows."""
    with contextlib.suppress(NotFound):
        while (label := Label.of(turn)) is None:
            if turn.parent_id is None or (turn := await space.turn(turn.parent_id)).status != "paused":
                return ""
        return label.task or turn.id
    return ""


def _none(turn: Turn) -> bool:
    return False


def _came_second(turn: Turn) -> bool:
    """Whether this is a background answer that failed because another came first. Its task has not failed."""
    return turn.error is not None and (turn.error.param == "answers" or turn.error.status == 409)


def _tasks(turns: Sequence[Turn], name: str | None) -> list[ContextTask]:
    """A thread's turns, in order of arrival, as tasks."""

    def starts(turn: Turn) -> bool:
        return (label := Label.of(turn)) is not None and not label.task

    def joins(turn: Turn) -> str | None:
        return label.task if (label := Label.of(turn)) and not _came_second(turn) else None

    def context_of(first: Turn) -> str:
        return name if name and (label := Label.of(first)) and label.named else first.thread_id

    found = tasks_in(turns, starts, joins)
    return [ContextTask(task.turns, task.overtaken_by, context_id=context_of(task.turns[0])) for task in found]
