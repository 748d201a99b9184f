"""A task, as A2A and MCP mean it: a turn, and the turns that go on from its pauses, whichever protocol sent them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from agentfn import Pause, Space, Turn

State = Literal["queued", "running", "completed", "paused", "failed", "cancelled"]


@dataclass(frozen=True, slots=True)
class Task:
    turns: Sequence[Turn]
    overtaken_by: Turn | None = None
    """The turn that went on from this task's pause with a new message, and answered nothing."""

    @property
    def id(self) -> str:
        return self.turns[0].id

    @property
    def current(self) -> Turn:
        return self.turns[-1]

    @property
    def state(self) -> State:
        return "cancelled" if self.overtaken_by else self.current.status

    @property
    def finished(self) -> bool:
        return self.state in ("completed", "failed", "cancelled")

    @property
    def pauses(self) -> Sequence[Pause]:
        return self.current.pauses if self.state == "paused" else ()

    @property
    def updated_at(self) -> float:
        last = self.overtaken_by or self.current
        return last.ended_at or last.created_at


async def turns_for_tasks(
    space: Space, thread: str, *, since: str | None = None, also: Callable[[Turn], bool] = lambda _: False
) -> list[Turn]:
    """A thread's turns for `tasks_in`. Only a pause, what follows one, and those that `also` picks have content."""
    turns, paused = list[Turn](), set[str]()

    def needed(turn: Turn) -> bool:
        return turn.status == "paused" or turn.parent_id in paused or also(turn)

    async for turn in space.each_turn(thread, since=since, content=needed):
        if turn.status == "paused":
            paused.add(turn.id)
        turns.append(turn if needed(turn) else replace(turn, encoded_input=b"[]", output=(), value=None, extra={}))
    return turns


def tasks_in(turns: Iterable[Turn], starts: Callable[[Turn], bool], joins: Callable[[Turn], str | None]) -> list[Task]:
    """The tasks among a thread's turns, which are in order of arrival.

    A turn that is open or failed shows no parent, so a protocol labels its own. `starts` says whether a turn begins a
    task, and `joins` gives the id of an earlier turn of the task that it belongs to.
    """
    members: dict[str, list[Turn]] = {}
    task_of: dict[str, str] = {}
    overtaken: dict[str, Turn] = {}
    for turn in turns:
        task = task_of.get(joins(turn) or "")
        if task is None and (waiting := task_of.get(turn.parent_id or "")) and waiting not in overtaken:
            last = members[waiting][-1]
            if last.id == turn.parent_id and last.status == "paused" and turn.status in ("completed", "paused"):
                if _is_new_message(turn) and not takes_text(last.pauses):
                    overtaken[waiting] = turn
                else:
                    task = waiting
        if task:
            members[task].append(turn)
            task_of[turn.id] = task
        if starts(turn):
            members[turn.id], task_of[turn.id] = [turn], turn.id
    return [
        Task(group, overtaken.get(task) if group[-1].status == "paused" else None) for task, group in members.items()
    ]


def takes_text(pauses: Sequence[Pause]) -> bool:
    """Whether plain text is an answer: a workflow asked for text or messages, and for nothing else."""
    schema = (pauses[0].response_schema or {}) if len(pauses) == 1 else {}
    return any({"type": "string"} in (each, each.get("items")) for each in schema.get("anyOf", [schema]))


def _is_new_message(turn: Turn) -> bool:
    spoke = any(message.role == "user" for message in turn.input)
    return spoke and all(answer is False for answer in turn.answers.values())
