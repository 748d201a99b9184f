"""A workflow's pauses: recording its requests, and turning answers into what each request takes."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import msgspec
from agent_framework import Content, Message, WorkflowCheckpoint, WorkflowEvent

from agentfn.errors import Conflict, Invalid
from agentfn.identity import digest
from agentfn.ids import pause_id
from agentfn.messages import OWN_PROMPT, as_json, encode_messages, to_json
from agentfn.targets import attachments
from agentfn.targets.answers import (
    Decision,
    approval_verdict,
    call_pause,
    fits,
    invalid_answer,
    read_approval,
    reason_text,
    require_all,
    require_unchanged_tool,
    tool_result,
)
from agentfn.targets.base import TurnContext, TurnInput
from agentfn.targets.guard import effect_identity, result_of
from agentfn.targets.typed import from_json, from_messages, members, schema_of
from agentfn.threads.ledger import DECLINED, Verdict
from agentfn.threads.records import Asked
from agentfn.transcript import REQUEST_INPUT
from agentfn.turn import Pause


@dataclass(slots=True)
class Replies:
    """What a workflow's turn says to the requests before it. With no responses, the workflow starts afresh."""

    responses: dict[str, Any] = field(default_factory=dict)
    answers: dict[str, Any] = field(default_factory=dict)
    said: list[Message] = field(default_factory=list)
    """What this turn adds to history ahead of its new messages."""
    verdicts: list[Verdict] = field(default_factory=list)
    decisions: dict[str, tuple[Content, Decision]] = field(default_factory=dict)
    """The framework's request and the caller's decision, for each approval's id."""


def asked_in(turn: TurnInput, checkpoint: WorkflowCheckpoint, replies: Replies, agents: list[Any]) -> list[Asked]:
    """A request that is still waiting keeps its pause, and so its id. To wait for the next message is no pause."""
    if _request_for_next_message(checkpoint):
        return []
    waiting = {
        each.source: each for each in turn.past.asked if replies.responses and each.source not in replies.responses
    }
    asked = []
    for number, (source, event) in enumerate(checkpoint.pending_request_info_events.items()):
        pause = _pause(pause_id(turn.ref, number), event)
        fitted = fits(event.data.function_call, agents) if pause.kind == "approval" else None
        asked.append(waiting.get(source) or Asked(pause=pause, origin=turn.ref.position, source=source, fits=fitted))
    return asked


def _request_for_next_message(checkpoint: WorkflowCheckpoint) -> str | None:
    """The id of the request that a handoff makes after every reply, if that is all that the workflow waits for."""
    match list(checkpoint.pending_request_info_events.items()):
        case [(source, event)] if type(event.data).__name__ == "HandoffAgentUserRequest":
            return source
    return None


def may_go_on(turn: TurnInput) -> bool:
    """Whether the turn before kept a checkpoint that has the whole conversation, but for this turn's user messages."""
    parent = turn.past.parent
    only_said = all(message.role in ("user", "system") for message in turn.messages)
    return bool(parent and turn.past.state and parent.state_at == parent.position and only_said)


def _pause(asked_id: str, event: WorkflowEvent[Any]) -> Pause:
    step = event.source_executor_id
    if isinstance(event.data, Content) and (pause := call_pause(asked_id, event.data, step)):
        return pause
    arguments = {"data": as_json(event.data), "response_schema": schema_of(event.response_type)}
    return Pause(asked_id, "input", REQUEST_INPUT, msgspec.json.encode(arguments).decode(), step)


def read_replies(
    turn: TurnInput, checkpoint: WorkflowCheckpoint | None, agents: list[Any], *, message_may_answer: bool
) -> Replies:
    """Check the answers against their requests. `checkpoint` is `None` if the workflow changed or never paused."""
    replies, unanswered = Replies(), [asked for asked in turn.past.asked if asked.pause.id not in turn.answers]
    if checkpoint is None and turn.answers:
        raise Conflict(
            "The workflow has changed since it asked. Send a new message to start afresh.", code="workflow_changed"
        )
    if checkpoint is not None and not turn.past.asked:
        source, said = _request_for_next_message(checkpoint), [each for each in turn.messages if each.role == "user"]
        return Replies({source: said} if source and said else {})
    if checkpoint is not None:
        for asked in turn.past.asked:
            if asked.pause.id in turn.answers:
                _read(turn, asked, checkpoint.pending_request_info_events[asked.source], replies, agents)
        if turn.request.resolves:  # The answer is an approver's, and must not be shown as the caller's own.
            replies.answers.clear()
            for message in replies.said:
                message.additional_properties[OWN_PROMPT] = True
        if not turn.has_message:
            require_all(turn, unanswered)
            return replies
        if any(verdict.answer != DECLINED for verdict in replies.verdicts):
            raise Invalid("Send a workflow its answer first, and a new message in the next turn.", param="input")
        if message_may_answer and (as_answer := _message_as_answer(turn, checkpoint)):
            return as_answer
    declines = [Verdict(asked.pause.id, DECLINED, explicit=False) for asked in unanswered]
    reasons = [Message("user", [reason_text(each.reason)]) for _, each in replies.decisions.values() if each.reason]
    return Replies(answers=replies.answers, said=reasons, verdicts=[*replies.verdicts, *declines])


def _message_as_answer(turn: TurnInput, checkpoint: WorkflowCheckpoint) -> Replies | None:
    """If the workflow's one request is for text or messages, the new message is its answer."""
    lone, *others = turn.past.asked
    said = [message for message in turn.messages if message.role == "user"]
    if others or lone.pause.kind != "input" or not said:
        return None
    if (response := from_messages(checkpoint.pending_request_info_events[lone.source].response_type, said)) is None:
        return None
    if isinstance(response, str) and any(attachments.is_attachment(c) for m in said for c in m.contents):
        raise attachments.refused("The workflow asked for text, and cannot take an attachment.")
    return Replies({lone.source: response}, verdicts=[Verdict(lone.pause.id, digest(encode_messages(said)), False)])


def _read(turn: TurnInput, asked: Asked, request: WorkflowEvent[Any], replies: Replies, agents: list[Any]) -> None:
    pause, answer = asked.pause, turn.answers[asked.pause.id]
    if pause.kind == "approval":
        if (decision := read_approval(pause, answer)).approved:
            require_unchanged_tool(asked, request.data.function_call, agents)
        replies.responses[asked.source] = request.data.to_function_approval_response(decision.approved)
        replies.answers[pause.id], replies.decisions[pause.id] = decision.approved, (request.data, decision)
        replies.verdicts.append(approval_verdict(pause, decision.approved, explicit=True))
        return
    if pause.kind == "tool":
        replies.responses[asked.source] = result = tool_result(request.data, answer)
        shown = result.result
    else:
        replies.responses[asked.source], shown = _typed(pause, request.response_type, answer)
        replies.said.append(Message("user", [shown if isinstance(shown, str) else to_json(shown).decode()]))
    replies.answers[pause.id] = shown
    replies.verdicts.append(Verdict(pause.id, digest(to_json(shown, sort=True)), explicit=True))


def _typed(pause: Pause, kind: Any, answer: Any) -> tuple[Any, Any]:
    """The answer as the request's type, and as JSON. Text is read as JSON where that fits, else as itself."""
    readings = [as_json(answer)]
    if isinstance(answer, Content):
        if any(map(attachments.is_attachment, answer.items or ())):
            raise attachments.refused("The answer to a workflow's request cannot hold an attachment.")
        readings = [str(answer.result)]
    if isinstance(readings[0], str) and (isinstance(answer, Content) or str not in members(kind)):
        with contextlib.suppress(ValueError, RecursionError):
            readings.insert(0, msgspec.json.decode(readings[0]))
    problems = []
    for reading in readings:
        try:
            return from_json(kind, reading), reading
        except ValueError as error:
            problems.append(error)
    text, is_json = readings[-1], len(readings) > 1 and isinstance(readings[0], dict | list)
    if isinstance(text, str) and not is_json and (response := from_messages(kind, [Message("user", [text])])):
        return response, text
    raise invalid_answer(pause, f"does not fit its `response_schema`: {problems[0]}")


async def notes_on_tools_that_ran(context: TurnContext) -> list[Message]:
    """For a fresh start: what each approved tool gave, if it ran in a turn that then failed."""
    notes = []
    for asked in context.turn.past.asked:
        pause = asked.pause
        if (
            context.ledger
            and pause.id in context.overruled
            and pause.kind == "approval"
            and (effect := await context.ledger.outcome(effect_identity(context.turn, asked.source)))
        ):
            result = " ".join(content.text or "" for content in result_of(effect))
            notes.append(Message("assistant", [f"The approved call {pause.name}({pause.arguments}) gave: {result}"]))
    return notes
