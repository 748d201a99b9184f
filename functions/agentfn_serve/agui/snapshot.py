"""A thread's history as AG-UI messages, with the ids that its runs gave them, so that a client can go on from it."""

import base64
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from agent_framework import Content, Message

from agentfn import File, Pause, Reasoning, Text, ToolCall, ToolResult, Turn, data_bytes, item_id
from agentfn_serve.agui.calls import DECLINED, CallIds
from agentfn_serve.agui.custom import about, file_event
from agentfn_serve.web import as_text

Json = dict[str, Any]


def snapshot_of(turns: Sequence[Turn], seen: Collection[str]) -> tuple[list[Json], list[Json]]:
    """The messages of all the turns, and the custom events of those whose ids are not in `seen`."""
    messages, events, asked = list[Json](), list[Json](), dict[str, Pause]()
    used = set[str]()
    for turn in turns:
        messages += [*_answers(turn, asked), *_input(turn, asked, used)]
        output, custom = _output(turn, asked, messages[-1]["id"] if messages else None)
        messages += output
        events += [] if turn.id in seen else custom
        asked |= {pause.id: pause for pause in turn.pauses}
    return messages, events


def _answers(turn: Turn, asked: dict[str, Pause]) -> Iterator[Json]:
    """An approved call's result is in the output."""
    for number, (pause, answer) in enumerate(turn.answers.items()):
        if pause in asked and not (answer is True and asked[pause].kind == "approval"):
            declined = answer is False and asked[pause].kind == "approval"
            yield _result(item_id("out", turn.id, f"a{number}"), pause, DECLINED if declined else as_text(answer))


def _input(turn: Turn, asked: dict[str, Pause], used: set[str]) -> Iterator[Json]:
    # A workflow's answers open its input, and have already been shown as results.
    answers = sum(pause in asked and asked[pause].kind == "input" for pause in turn.answers)
    for index, message in list(enumerate(turn.input))[answers:]:
        own = None if message.message_id in used else message.message_id  # A client files messages by id.
        name = own or item_id("msg", turn.id, f"i{index}")
        used.add(name)
        if message.role == "user" and (content := _user_content(message)):
            yield {"id": name, "role": "user", "content": content}
        elif message.role == "assistant" and message.contents:
            calls = [each for each in message.contents if each.type == "function_call"]
            reply = {"id": item_id("msg", turn.id, f"i{index}") if calls and not message.text else name}
            listed = [_call(each.call_id or "", each.name or "", as_text(each.arguments or "{}")) for each in calls]
            yield reply | {"role": "assistant", "content": message.text} | ({"toolCalls": listed} if calls else {})
        for number, each in enumerate(message.contents):
            if each.type == "function_result":
                name = item_id("out", turn.id, f"i{index}c{number}")
                yield _result(name, _pause_of(each.call_id or "", asked), str(each.result or ""))


def _pause_of(call_id: str, asked: dict[str, Pause]) -> str:
    """A frontend call whose id the model had used before was given a longer one."""
    stem = CallIds.stem(call_id)
    return next((pause for pause in reversed(asked) if pause == call_id or pause.startswith(stem)), call_id)


def _user_content(message: Message) -> str | list[Json]:
    parts = [part for content in message.contents if (part := _part(content))]
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts


def _part(content: Content) -> Json | None:
    if not content.uri:
        return {"type": "text", "text": content.text} if content.text else None
    media_type, inline = content.media_type or "application/octet-stream", content.uri.startswith("data:")
    value = base64.b64encode(data_bytes(content.uri)).decode() if inline else content.uri
    kind = media_type.partition("/")[0]
    return {
        "type": kind if kind in ("image", "audio", "video") else "document",
        "source": {"type": "data" if inline else "url", "value": value, "mimeType": media_type},
        **({"metadata": {"filename": content.name}} if content.name else {}),
    }


def _output(turn: Turn, asked: dict[str, Pause], last_id: str | None) -> tuple[list[Json], list[Json]]:
    messages, events, ids = list[Json](), list[Json](), CallIds(turn.id)
    numbers = itertools.count(1)

    def add_call(call: Json) -> None:
        suffix = f"c{next(numbers)}"
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"id": item_id("msg", turn.id, suffix), "role": "assistant"})
        messages[-1].setdefault("toolCalls", []).append(call)

    for part in turn.output:
        match part:
            case Text(progress=False):
                reply = {"id": item_id("msg", turn.id, part.part), "role": "assistant", "content": part.text}
                messages.append(reply | ({"name": part.author} if part.author else {}))
            case Text() | Reasoning():
                messages.append({"id": item_id("rs", turn.id, part.part), "role": "reasoning", "content": part.text})
            case ToolCall():
                if (shown := ids.of_call(part)) != part.approval_id:
                    add_call(_call(shown, part.name, part.arguments))
            case ToolResult():
                messages.append(_result(item_id("out", turn.id, part.part), ids.latest(part.call_id), part.result))
            case File():
                follows = messages[-1]["id"] if messages else last_id
                events.append(file_event(part, ids.latest(part.call_id or ""), follows))
        if isinstance(part, Text):
            events += [about(turn.id, part, "refusal")] if part.refusal else []
            events += [about(turn.id, part, "citation", source) for source in part.citations]
    for pause in turn.pauses:
        if pause.id not in asked:
            add_call(_call(pause.id, pause.name, pause.arguments))
    return messages, events


def _call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _result(name: str, call_id: str, content: str) -> Json:
    return {"id": name, "role": "tool", "toolCallId": call_id, "content": content}
