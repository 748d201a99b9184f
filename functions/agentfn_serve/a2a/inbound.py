"""A sent message as a turn's arguments."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from a2a.types import a2a_pb2 as wire
from agent_framework import Message

from agentfn import Conflict, Invalid, Pause, TooLarge, Turn, TurnArguments, digest, limits, paused_turn
from agentfn_serve.a2a import tasks
from agentfn_serve.a2a.call import Call
from agentfn_serve.a2a.parts import content_of, data_of, is_data
from agentfn_serve.a2a.tasks import ContextTask, Label
from agentfn_serve.tasks import takes_text
from agentfn_serve.web import check_json

MESSAGE_ID = "a2a_message_id"
"""Where a turn's `extra` holds it."""


@dataclass(frozen=True, slots=True)
class Sending:
    input: Message
    arguments: TurnArguments
    context_id: str
    """Empty if the client left it to the server."""
    earlier: ContextTask | None
    """The task that this goes on with."""

    def task(self, turn: Turn) -> ContextTask:
        return (
            self.earlier.then(turn)
            if self.earlier
            else ContextTask([turn], context_id=self.context_id or turn.thread_id)
        )


async def read(call: Call, request: wire.SendMessageRequest) -> Sending:
    message = _checked(request)
    answers, written, parts = _named_answers(message)
    earlier = await _continued(call, message, answers)
    if earlier and not answers:
        answers, parts = _bare_answer(parts, earlier.pauses)
        written = {} if any(map(is_data, message.parts)) else answers
    _refuse_written_approval(written, earlier.pauses if earlier else ())
    if answers and call.target.kind == "workflow":  # Its request takes one value, and no words to go with it.
        parts = [part for part in parts if not part.HasField("text")]
    context_id = earlier.context_id if earlier else message.context_id
    named = bool(context_id) and not context_id.startswith("conv_")
    arguments: TurnArguments = {
        **call.arguments,
        "thread": (context_id or None) if call.target.stores else None,
        "answers": answers,
        "idempotency_key": message.message_id,
        "background": request.configuration.return_immediately,
        "label": str(Label(earlier.id if earlier else "", named, digest(message.message_id))),
        "extra": {MESSAGE_ID: message.message_id},
    }
    contents = [content_of(part) for part in parts if part.text or not part.HasField("text")]
    return Sending(Message("user", contents), arguments, context_id, earlier)


def _checked(request: wire.SendMessageRequest) -> wire.Message:
    message = request.message
    if not message.parts:
        raise Invalid("`message.parts` must have at least one part.")
    limits.check_parts(len(message.parts), "message.parts")
    limits.check_id(message.message_id, "message.messageId")
    if message.role == wire.ROLE_AGENT:
        raise Invalid("`message.role` must be the user's.")
    return message


async def _continued(call: Call, message: wire.Message, answers: dict[str, Any]) -> ContextTask | None:
    """The task that a message names, or whose pause it answers. For a retry, it is as it stood at the first try."""
    space, target = call.space, call.target.name
    task: ContextTask | None = None
    asker = next(filter(None, map(paused_turn, answers)), None)
    if message.task_id:
        task = await tasks.load(space, target, message.task_id)
    elif asker:
        task = await tasks.find(space, target, asker)
    elif message.context_id and any(map(is_data, message.parts)):
        task = await tasks.meant_by(space, target, message.context_id, message.message_id)
    if task is None:
        return None
    if message.context_id not in ("", task.context_id, task.current.thread_id):
        raise Invalid("The task is in another context than `contextId` names. Send the task's own, or none.")
    if retried := task.before(message.message_id):
        return retried
    if task.state != "paused":
        now = "has ended" if task.finished else "is still working"
        raise Conflict(f"This task {now}. Send the message with its `contextId` and no `taskId`.")
    return task


def _named_answers(message: wire.Message) -> tuple[dict[str, Any], dict[str, Any], list[wire.Part]]:
    """The answers in parts of the form `{"answers": {pause id: answer}}`, those that came as text, and the rest."""
    answers, written, rest = dict[str, Any](), dict[str, Any](), []
    for part in message.parts:
        named = (_object_in(part) or {}).get("answers")
        if not isinstance(named, dict) or not any(map(paused_turn, named)):
            rest.append(part)
        elif is_data(part) or message.task_id:
            answers |= named
            written |= {} if is_data(part) else named
        else:  # A model may have written it, from a pause's id that it saw elsewhere.
            raise Invalid("Answers that are written as text need the task's `taskId`. Add it, or send a data part.")
    return answers, written, rest


def _refuse_written_approval(written: dict[str, Any], pauses: Sequence[Pause]) -> None:
    """Text may come from a model, so it can answer a workflow of this task, or decline, and do nothing else."""
    requests = {pause.id for pause in pauses if pause.kind == "input"}
    for pause, answer in written.items():
        verdict = answer.get("approved", answer.get("approve")) if isinstance(answer, dict) else answer
        if pause not in requests and verdict is not False:
            raise Invalid(
                "Text cannot approve a call. Send the JSON as a data part, or as a file part of the type "
                "`application/json`. The task still waits."
            )


def _bare_answer(parts: list[wire.Part], pauses: Sequence[Pause]) -> tuple[dict[str, Any], list[wire.Part]]:
    """If a task asked only one thing, its answer need not name the pause. Returns that answer, and the other parts."""
    lone, *others = pauses
    data = [data_of(part) for part in parts if is_data(part)]
    if not data:  # Text is left to the core, unless it is the JSON asked for.
        value = None if others or len(parts) > 1 or takes_text(pauses) else _object_in(parts[0])
        return ({}, parts) if value is None else ({lone.id: value}, [])
    if others:
        raise Invalid('This task asks for several things. Send the data {"answers": {pause id: answer}}.')
    if len(data) > 1:
        raise Invalid("This task asks for one thing, and the message has several data parts. Send one.")
    return {lone.id: data[0]}, [part for part in parts if not is_data(part)]


def _object_in(part: wire.Part) -> dict[str, Any] | None:
    """The JSON object that a part holds, as data or as text."""
    value = data_of(part) if part.HasField("data") else None
    with contextlib.suppress(ValueError, Invalid, TooLarge):  # Then it is plain text, or an attachment.
        if part.HasField("raw") and is_data(part):
            value = data_of(part)
        elif part.text.lstrip().startswith("{"):
            check_json(text := part.text.encode())
            value = msgspec.json.decode(text)
    return value if isinstance(value, dict) else None
