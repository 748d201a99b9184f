"""Approvals and workflow requests as interrupts, and a run's `resume` as their answers."""

import contextlib
import itertools
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_framework import Message
from msgspec.structs import replace

from agentfn import (
    AgentfnError,
    Conflict,
    Event,
    Invalid,
    NotFound,
    Pause,
    Space,
    Started,
    Text,
    Turn,
    item_id,
    limits,
    paused_turn,
)
from agentfn_serve.agui.inputs import Answer, RunInput

_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


@dataclass(frozen=True, slots=True)
class Resume:
    answers: dict[str, Any] = field(default_factory=dict)
    abandoned: bool = False
    """Interrupts were cancelled and nothing else was said, so there is no turn to run."""
    replays: str | None = None
    """The turn that has already gone on from them, which is shown in place of a new one."""


def interrupt(pause: Pause) -> dict[str, Any]:
    """The pause has been shown as a tool call with the same id."""
    common = {"id": pause.id, "toolCallId": pause.id}
    if pause.kind == "approval":
        message = f"Allow {pause.name} with {pause.arguments}?"
        return {**common, "reason": "tool_call", "message": message, "responseSchema": _APPROVAL_SCHEMA}
    data = pause.data
    return {
        **common,
        "reason": "input_required",
        "message": data if isinstance(data, str) and data else "The workflow needs an answer.",
        "responseSchema": pause.response_schema or {},
        "metadata": {"data": data},
    }


async def read_resume(space: Space, target: str, input: RunInput, messages: Sequence[Message]) -> Resume:
    """Any interrupt can be cancelled, even one that is answered or gone: a client cannot run until it has resumed."""
    entries = _distinct(input.resume or ())
    answers = {entry.interrupt_id: entry.payload for entry in entries if entry.status == "resolved"}
    cancelled = {entry.interrupt_id for entry in entries} - answers.keys()
    if not cancelled:  # Only a cancel needs to know what was asked, which costs a read.
        return Resume(answers)
    turns = await history(space, target, input.thread_id)
    approvals = {pause.id for turn in turns for pause in turn.pauses if pause.kind == "approval"}
    approved = {pause for turn in turns for pause, answer in turn.answers.items() if answer is True}
    declinable = cancelled & approvals - approved
    declined = {entry.interrupt_id: _refusal(entry) for entry in entries if entry.interrupt_id in declinable}
    if answers:
        return Resume(answers | declined)
    # A new message declines whatever is pending, and may come with an edit that leaves nothing to answer.
    goes_on = bool(messages) and messages[-1].role == "user"
    waiting = cancelled & {pause.id for turn in turns[-1:] for pause in turn.pauses}
    if not waiting:
        return _too_late(turns, cancelled, messages if goes_on else ())
    if waiting <= approvals:
        return Resume({} if goes_on else declined)
    with contextlib.suppress(Conflict, NotFound):  # It was answered or erased meanwhile.
        await space.cancel(turns[-1].id, paused=True)
    return Resume(abandoned=not goes_on)


def _too_late(turns: Sequence[Turn], cancelled: set[str], messages: Sequence[Message]) -> Resume:
    """What to do when a client cancels interrupts that no longer wait. `messages` is empty unless it ends in a user's.

    A new message runs as usual. One that the thread already has is not run again, since that would count as a
    regeneration and drop the later turns. The client is shown the turn that followed the interrupts instead.
    """
    askers = set(map(paused_turn, cancelled))
    since = list(itertools.dropwhile(lambda turn: turn.id not in askers, turns))
    answered = next((turn.id for turn in reversed(since) if not cancelled.isdisjoint(turn.answers)), None)
    if not messages:
        return Resume(abandoned=answered is None, replays=answered)
    if same := next((turn for turn in since[1:] if _ends_alike(turn.input, messages)), None):
        return Resume(replays=same.id)
    shown = any(content.call_id in cancelled for message in messages for content in message.contents)
    if since[1:] and not shown and _ends_alike(since[0].input, messages):
        return Resume(abandoned=answered is None, replays=answered)
    return Resume()


def _ends_alike(stored: Sequence[Message], sent: Sequence[Message]) -> bool:
    return bool(stored) and stored[-1].text == sent[-1].text


async def settled_elsewhere(space: Space, target: str, input: RunInput, error: AgentfnError) -> list[str]:
    """After a run was refused: the interrupts that it answers, and that the thread no longer waits for."""
    if error.code not in ("already_answered", "unknown_pause"):
        return []
    turns = await history(space, target, input.thread_id)
    answered = [entry.interrupt_id for entry in input.resume or () if entry.status == "resolved"]
    earlier = {pause.id for turn in turns for pause in turn.pauses}
    settled = earlier - {pause.id for turn in turns[-1:] for pause in turn.pauses}
    # A thread shows no sign of an answer whose turn failed.
    return [each for each in answered if each in settled] or (answered if error.code == "already_answered" else [])


def without_answers(input: RunInput, interrupts: Sequence[str]) -> RunInput:
    """The same run, with these interrupts cancelled."""
    entries = [
        Answer(each.interrupt_id, "cancelled") if each.interrupt_id in interrupts else each
        for each in input.resume or ()
    ]
    return replace(input, resume=entries)


async def history(space: Space, target: str, thread: str) -> list[Turn]:
    try:
        return await space.history(thread, target, most_bytes=limits.HISTORY_BYTES)
    except NotFound:
        return []


async def unseen(batches: AsyncGenerator[list[Event], None], input: RunInput) -> AsyncGenerator[list[Event], None]:
    """The events without the text that the client has. It would add a replayed reply to the end of its own copy."""
    held = {entry.id: entry.content for entry in input.messages or () if isinstance(entry.content, str)}
    turn_id = ""

    def rest(event: Event) -> Iterator[Event]:
        nonlocal turn_id
        if isinstance(event, Started):
            turn_id = event.turn.id
        if isinstance(event, Text) and (start := held.get(message := item_id("msg", turn_id, event.part))):
            held[message] = start[len(event.text) :]
            if text := event.text[len(start) :]:
                yield replace(event, text=text)
        else:
            yield event

    async with contextlib.aclosing(batches):
        async for batch in batches:
            yield [each for event in batch for each in rest(event)]


def _distinct(entries: Sequence[Answer]) -> list[Answer]:
    seen: dict[str, Answer] = {}
    for entry in entries:
        if seen.setdefault(limits.check_id(entry.interrupt_id, "interruptId"), entry) != entry:
            message = f"`resume` has two different answers to `{entry.interrupt_id}`."
            raise Invalid(message, code="invalid_answer", param="answers")
    return list(seen.values())


def _refusal(cancelled: Answer) -> Any:
    reason = cancelled.payload.get("reason") if isinstance(cancelled.payload, dict) else None
    return {"approved": False, "reason": reason} if reason else False
