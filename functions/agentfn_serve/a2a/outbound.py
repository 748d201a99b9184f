"""A task in A2A's types: its status, its artifacts and its history."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from a2a.types import a2a_pb2 as wire

from agentfn import AgentfnError, File, Invalid, Pause, Turn, item_id, json_or_text
from agentfn_serve.a2a.errors import details, wording
from agentfn_serve.a2a.inbound import MESSAGE_ID
from agentfn_serve.a2a.parts import file_part, json_part, part_of
from agentfn_serve.a2a.tasks import ContextTask
from agentfn_serve.sources import source_fields
from agentfn_serve.tasks import State
from agentfn_serve.web import as_text

STATES: dict[State, wire.TaskState] = {
    "queued": wire.TASK_STATE_SUBMITTED,
    "running": wire.TASK_STATE_WORKING,
    "completed": wire.TASK_STATE_COMPLETED,
    "paused": wire.TASK_STATE_INPUT_REQUIRED,
    "failed": wire.TASK_STATE_FAILED,
    "cancelled": wire.TASK_STATE_CANCELED,
}


def history_length(source: wire.GetTaskRequest | wire.ListTasksRequest | wire.SendMessageConfiguration) -> int | None:
    if source.history_length < 0:
        raise Invalid("`historyLength` must be 0 or more.")
    return source.history_length if source.HasField("history_length") else None


def task_of(task: ContextTask, history: int | None, *, artifacts: bool = True) -> wire.Task:
    """`history` is how many of the last messages to give, or `None` for all."""
    shown = wire.Task(id=task.id, context_id=task.context_id, status=status_of(task))
    if artifacts:
        shown.artifacts.extend(artifact for turn in task.turns for artifact in _artifacts(turn))
    if history != 0:
        shown.history.extend(list(_history(task))[-(history or 0) :])
    return shown


def reply_of(task: ContextTask) -> wire.Message:
    """The answer as a message, for a turn that leaves no task to get."""
    parts = [part for artifact in _artifacts(task.current) for part in artifact.parts]
    message = agent_message(task, task.current, "answer", parts)
    message.ClearField("task_id")
    describe(message, task.current)
    return message


def status_of(task: ContextTask) -> wire.TaskStatus:
    status = wire.TaskStatus(state=STATES[task.state], message=_status_message(task))
    status.timestamp.FromMilliseconds(millis(task))
    return status


def millis(task: ContextTask) -> int:
    return int(task.updated_at * 1000)


def answer_artifact(turn: Turn, part: wire.Part) -> wire.Artifact:
    return wire.Artifact(artifact_id=item_id("art", turn.id, "answer"), name="answer", parts=[part])


def describe(answer: wire.Artifact | wire.Message, turn: Turn) -> None:
    """Add what is known of the answer once it has ended."""
    citations = [source_fields(source) for source in turn.citations]
    known = {"cutShort": turn.cut_short, "refusal": turn.refused, "citations": citations, "turnsLeftOut": turn.left_out}
    for name, value in known.items():
        if value:
            answer.metadata.update({name: value})


def file_artifact(turn: Turn, file: File) -> wire.Artifact:
    part = file_part(file.uri, file.media_type, file.name)
    return wire.Artifact(artifact_id=item_id("art", turn.id, file.part), name=file.name, parts=[part])


def structured(turn: Turn) -> wire.Part | None:
    """The answer as data, if it is structured output and nothing else."""
    if turn.value is not None:
        with contextlib.suppress(ValueError, RecursionError):
            return json_part(msgspec.json.decode(turn.text))
    return None


def agent_message(task: ContextTask, turn: Turn, suffix: str | int, parts: Sequence[wire.Part]) -> wire.Message:
    return _message(task, item_id("msg", turn.id, suffix), wire.ROLE_AGENT, parts)


def _message(task: ContextTask, message_id: str, role: wire.Role, parts: Sequence[wire.Part]) -> wire.Message:
    return wire.Message(message_id=message_id, task_id=task.id, context_id=task.context_id, role=role, parts=parts)


def _artifacts(turn: Turn) -> Iterator[wire.Artifact]:
    files, text = [part for part in turn.output if isinstance(part, File)], turn.text
    if text or (turn.status == "completed" and not files):
        artifact = answer_artifact(turn, structured(turn) or wire.Part(text=text))
        describe(artifact, turn)
        yield artifact
    for file in files:
        yield file_artifact(turn, file)


def _status_message(task: ContextTask) -> wire.Message | None:
    last = task.current
    if task.overtaken_by:
        text = f"The thread went on outside this task, in {task.overtaken_by.id}."
        return agent_message(task, last, "overtaken", [wire.Part(text=text)])
    if task.pauses:
        return _question(task, last, task.pauses)
    return _failure(task, last, last.error) if last.error else None


def _failure(task: ContextTask, turn: Turn, error: AgentfnError) -> wire.Message:
    message = agent_message(task, turn, "error", [wire.Part(text=wording(error))])
    message.metadata.update(details(error))
    return message


def _question(task: ContextTask, turn: Turn, pauses: Sequence[Pause]) -> wire.Message:
    """In words for a person or a model, and as data for a program."""
    data = json_part({"pauses": [_as_data(pause) for pause in pauses]})
    return agent_message(task, turn, "ask", [wire.Part(text="\n".join(map(_in_words, pauses))), data])


def _in_words(pause: Pause) -> str:
    if pause.kind == "input":
        return as_text(pause.data)
    return f"{'Approve' if pause.kind == 'approval' else 'Run'} {pause.name}({pause.arguments})?"


def _as_data(pause: Pause) -> dict[str, Any]:
    asked = {"id": pause.id, "kind": pause.kind, "name": pause.name}
    if pause.kind == "input":
        return {**asked, "data": pause.data, "responseSchema": pause.response_schema}
    return {**asked, "arguments": json_or_text(pause.arguments)}


def _history(task: ContextTask) -> Iterator[wire.Message]:
    """What the client sent, and what it was asked or told. The answers are the artifacts."""
    for turn in task.turns:
        parts = [part_of(content) for message in turn.input if message.role == "user" for content in message.contents]
        if parts := parts or ([json_part({"answers": dict(turn.answers)})] if turn.answers else []):
            yield _message(task, turn.extra.get(MESSAGE_ID, turn.id), wire.ROLE_USER, parts)
        if turn.pauses:
            yield _question(task, turn, turn.pauses)
        elif turn.error:
            yield _failure(task, turn, turn.error)
