"""A turn's events as AG-UI's. Clients refuse a null field, and a run that finishes with anything still open."""

from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

import msgspec
from starlette.responses import Response

from agentfn import (
    AgentfnError,
    CallPreview,
    Ended,
    Event,
    File,
    Reasoning,
    SharedPreview,
    Started,
    Step,
    Text,
    ToolCall,
    ToolResult,
    Turn,
    Usage,
    as_json,
    item_id,
    locate_item,
    paused_turn,
)
from agentfn_serve.agui.calls import DECLINED, CallIds
from agentfn_serve.agui.custom import about, file_event
from agentfn_serve.agui.inputs import RunInput
from agentfn_serve.agui.interrupts import interrupt
from agentfn_serve.agui.snapshot import snapshot_of
from agentfn_serve.web import as_text, sse

_PROTOCOL_VERSION = "1.0"
_json = msgspec.json.Encoder().encode


def run_error(error: AgentfnError) -> dict[str, Any]:
    message = error.message
    if error.code == "idempotency_key_reused":
        message = "This `runId` was used with another input. Use a new one."
    elif error.code in ("already_answered", "unknown_pause", "workflow_changed"):
        message += ' If the client still holds the interrupt, resume it with the status "cancelled".'
    return {"type": "RUN_ERROR", "message": message, "code": error.code}


class Encoder:
    """Encodes one run."""

    def __init__(self, input: RunInput) -> None:
        self.ids = {"threadId": input.thread_id, "runId": input.run_id}
        self._input = input
        self._resumed = {entry.interrupt_id for entry in input.resume or ()}
        self._sent = input.messages or []
        self._turn_id = ""
        self._part = -1
        self._delta = b""
        """The start of each piece of the open message. Only the text is encoded for a token."""
        self._closing = b""
        self._parent: str | None = None
        """The assistant message that the next tool call belongs to."""
        self._steps = Counter[str]()
        self._calls = CallIds("")
        self._writing: dict[str, tuple[str, list[str]]] = {}
        """The calls that are open, by the model's id or their pause's: the id shown, and the arguments sent."""
        self._calls_shown = 0
        self._held_back = input.open_calls()
        self._state = input.state
        self._approved: set[str] = set()
        """The interrupts whose tools have run in this turn."""
        self.too_late: Sequence[str] = ()
        """The interrupts that this run answers, and that had already been settled in another way."""
        self.moved_on: Sequence[Turn] = ()
        """The thread's history, if this run shows an earlier turn again."""
        self.not_shown = 0
        """How many of the thread's oldest turns are too much for its snapshot."""

    def whole(self, *events: dict[str, Any]) -> Response:
        """A run that ends before any turn starts."""
        return Response(self._started() + b"".join(map(sse, events)), media_type="text/event-stream")

    def reloaded(self, turns: Sequence[Turn]) -> Response:
        state = next((turn.shared for turn in reversed(turns) if turn.shared is not None), None)
        shown = [] if state is None or self._input.state else [{"type": "STATE_SNAPSHOT", "snapshot": state}]
        return self.whole(*shown, *self._as_it_stands(turns))

    def _as_it_stands(self, turns: Sequence[Turn]) -> list[dict[str, Any]]:
        """The events that end a run by giving the client the thread's messages, and what the thread waits for."""
        outcome = _outcome(turns[-1]) if turns and turns[-1].pauses else {"type": "success"}
        seen = {found[0] for each in self._sent if (found := locate_item(each.id or ""))} | {self._turn_id}
        messages, custom = snapshot_of(turns, seen)
        partial = {"type": "CUSTOM", "name": "turns_not_shown", "value": self.not_shown}
        return [
            *([partial] if self.not_shown else []),
            {"type": "MESSAGES_SNAPSHOT", "messages": [*self._input.own_messages(), *messages]},
            *custom,
            {"type": "RUN_FINISHED", **self.ids, "outcome": outcome},
        ]

    def cancelled(self) -> Response:
        return self.whole({"type": "RUN_FINISHED", **self.ids, "outcome": {"type": "cancelled"}})

    async def chunks(self, batches: AsyncGenerator[list[Event], None]) -> AsyncGenerator[bytes, None]:
        async with aclosing(batches):
            try:
                async for batch in batches:
                    yield b"".join([self._encode(event) for event in batch])
            except AgentfnError as error:  # A client would take a stream that just stops for a success.
                yield self._close() + sse(run_error(error))

    def _encode(self, event: Event) -> bytes:
        if isinstance(event, Text | Reasoning):
            opening = b"" if event.part == self._part else self._close() + self._open(event)
            if isinstance(event, Text) and event.citations:
                self._closing += b"".join(
                    [sse(about(self._turn_id, event, "citation", each)) for each in event.citations]
                )
            return b"%s%s%s}\n\n" % (opening, self._delta, _json(event.text)) if event.text else opening
        if isinstance(event, SharedPreview):  # It may come in the middle of a message.
            return self._new_state(event.shared)
        return self._close() + self._other(event)

    def _new_state(self, state: Any) -> bytes:
        before, self._state = self._state, state
        return b"" if state in (None, before) else sse({"type": "STATE_SNAPSHOT", "snapshot": state})

    def _other(self, event: Event) -> bytes:
        match event:
            case Started(turn):
                self._turn_id, self._calls = turn.id, CallIds(turn.id)
                return self._started()
            case ToolCall(approval_id=str()):
                self._approved.add(self._calls.of_call(event))
            case CallPreview():
                return self._preview(event)
            case ToolCall():
                return self._server_call(event)
            case ToolResult():
                return self._result(self._calls.latest(event.call_id), event.result, event.part)
            case File():
                return sse(file_event(event, self._calls.latest(event.call_id or "")))
            case Step():
                return self._step(event)
            case Ended(turn):
                return self._ended(turn)
        return b""

    def _started(self) -> bytes:
        started = sse({"type": "RUN_STARTED", **self.ids, "protocolVersion": _PROTOCOL_VERSION})
        late = {"type": "CUSTOM", "name": "already_answered", "value": {"interruptIds": self.too_late}}
        return started + sse(late) if self.too_late else started

    def _open(self, event: Text | Reasoning) -> bytes:
        """A workflow's intermediate output is shown as reasoning, so that only the answer joins the transcript."""
        is_answer = isinstance(event, Text) and not event.progress
        message_id = item_id("msg" if is_answer else "rs", self._turn_id, event.part)
        kind, named = "TEXT_MESSAGE" if is_answer else "REASONING_MESSAGE", {"messageId": message_id}
        self._part, self._parent = event.part, message_id if is_answer else None
        self._delta = b'data: {"type":"%s_CONTENT","messageId":"%s","delta":' % (kind.encode(), message_id.encode())
        self._closing = sse({"type": f"{kind}_END", **named})
        if isinstance(event, Text) and event.refusal:
            self._closing += sse(about(self._turn_id, event, "refusal"))
        if is_answer:
            author = {"name": event.author} if event.author else {}
            return sse({"type": "TEXT_MESSAGE_START", **named, "role": "assistant", **author})
        self._closing += sse({"type": "REASONING_END", **named})
        return sse({"type": "REASONING_START", **named}) + sse({"type": f"{kind}_START", **named, "role": "reasoning"})

    def _close(self) -> bytes:
        closing, self._closing, self._part = self._closing, b"", -1
        return closing

    def _preview(self, piece: CallPreview) -> bytes:
        key, opening = piece.pause_id or piece.call_id, b""
        if key not in self._writing:
            self._writing[key] = (piece.pause_id or self._calls.new(piece.call_id), [])
            opening = self._start_call(self._writing[key][0], piece.name)
        shown, sent = self._writing[key]
        sent.append(piece.arguments)
        return opening + sse({"type": "TOOL_CALL_ARGS", "toolCallId": shown, "delta": piece.arguments})

    def _server_call(self, call: ToolCall) -> bytes:
        if call.call_id in self._writing:
            return self._end_call(call.call_id, call.arguments)
        # A call that was made beside one that paused has been shown in the run before.
        for earlier in reversed(self._held_back):
            if earlier.id.startswith(CallIds.stem(call.call_id)) and earlier.function.name == call.name:
                self._held_back.remove(earlier)
                self._calls.adopt(call.call_id, earlier.id)
                return b""
        return self._call(self._calls.new(call.call_id), call.name, call.arguments)

    def _call(self, call_id: str, name: str, arguments: str) -> bytes:
        opening = b"" if call_id in self._writing else self._start_call(call_id, name)
        self._writing.setdefault(call_id, (call_id, []))
        return opening + self._end_call(call_id, arguments)

    def _start_call(self, call_id: str, name: str) -> bytes:
        self._calls_shown += 1
        self._parent = self._parent or item_id("msg", self._turn_id, f"c{self._calls_shown}")
        fields = {"toolCallId": call_id, "toolCallName": name, "parentMessageId": self._parent}
        return sse({"type": "TOOL_CALL_START", **fields})

    def _end_call(self, key: str, arguments: str) -> bytes:
        shown, pieces = self._writing.pop(key)
        rest = arguments.removeprefix(sent) if arguments.startswith(sent := "".join(pieces)) else ""
        more = sse({"type": "TOOL_CALL_ARGS", "toolCallId": shown, "delta": rest}) if rest else b""
        return more + sse({"type": "TOOL_CALL_END", "toolCallId": shown})

    def _result(self, call_id: str, content: str, suffix: int | str) -> bytes:
        self._parent = None
        ids = {
            "messageId": self._earlier_result(call_id) or item_id("out", self._turn_id, suffix),
            "toolCallId": call_id,
        }
        return sse({"type": "TOOL_CALL_RESULT", **ids, "role": "tool", "content": content})

    def _earlier_result(self, call_id: str) -> str | None:
        """The id of an interrupt's result that the client already has, so that it does not get a second one."""
        sent = reversed(self._sent) if paused_turn(call_id) else ()
        return next((each.id for each in sent if each.tool_call_id == call_id and locate_item(each.id or "")), None)

    def _step(self, step: Step) -> bytes:
        """A step may run several times at once, and a client allows one of each name."""
        before = self._steps[step.name]
        self._steps[step.name] = after = max(before + (-1 if step.done else 1), 0)
        if bool(before) == bool(after):
            return b""
        return sse({"type": "STEP_FINISHED" if step.done else "STEP_STARTED", "stepName": step.name})

    def _ended(self, turn: Turn) -> bytes:
        events = [sse({"type": "STEP_FINISHED", "stepName": name}) for name in +self._steps]
        usage = _usage(turn.usage)
        if turn.error:
            return b"".join([*events, sse(run_error(turn.error) | usage)])
        events += self._answered(turn)
        if turn.left_out:
            events.append(sse({"type": "CUSTOM", "name": "turns_left_out", "value": turn.left_out}))
        if self.moved_on:
            return b"".join([*events, *map(sse, self._as_it_stands(self.moved_on))])
        events += [self._call(pause.id, pause.name, pause.arguments) for pause in turn.pauses]
        events += [self._end_call(key, "") for key in list(self._writing)]
        if turn.shared is not None:
            events.append(self._new_state(turn.shared))
        finished = {"type": "RUN_FINISHED", **self.ids, "outcome": _outcome(turn), **usage}
        return b"".join([*events, sse(finished | _result(turn))])

    def _answered(self, turn: Turn) -> list[bytes]:
        """Results for the interrupts that were answered without a tool running."""
        # While an approval waits for the other answers, its result is still to come.
        waiting = {answer for answer, value in turn.answers.items() if value is True and not turn.output}
        return [
            self._result(pause, DECLINED if answer is False else as_text(answer), f"a{number}")
            for number, (pause, answer) in enumerate(turn.answers.items())
            if pause in self._resumed and pause not in waiting and pause not in self._approved
        ]


def _outcome(turn: Turn) -> dict[str, Any]:
    if turn.status == "cancelled":
        return {"type": "cancelled"}
    if interrupts := [interrupt(pause) for pause in turn.pauses if pause.kind != "tool"]:
        return {"type": "interrupt", "interrupts": interrupts}
    return {"type": "success"} | ({"pendingToolCallIds": [pause.id for pause in turn.pauses]} if turn.pauses else {})


def _result(turn: Turn) -> dict[str, Any]:
    return {} if turn.value is None else {"result": as_json(turn.value)}


def _usage(usage: Usage) -> dict[str, Any]:
    counts = {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "totalTokens": usage.total_tokens,
        "reasoningTokens": usage.reasoning_tokens,
        "cachedInputTokens": usage.cached_tokens,
    }
    return {"usage": [counts]} if usage.total_tokens else {}
