"""An ended turn as the Bot API calls that show it. The same turn always gives the same calls."""

import json
import mimetypes
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from agentfn import File, Pause, Turn, data_bytes, paused_turn
from agentfn_serve.sources import source_list
from agentfn_serve.telegram import notices
from agentfn_serve.telegram.address import Address, button_data, read_button
from agentfn_serve.telegram.files import NOT_FOR_BOT
from agentfn_serve.telegram.text import Span, markdown, pieces

_CUT_SHORT = {"length": "The answer reached its length limit.", "content_filter": "A content filter cut the answer."}


@dataclass(frozen=True, slots=True)
class Call:
    method: str
    parameters: dict[str, Any]
    upload: tuple[str, bytes] | None = None


def calls(address: Address, turn: Turn) -> list[Call]:
    if turn.error:  # Any buttons stay, so that the same one can be pressed to try again.
        return [] if turn.error.code == NOT_FOR_BOT else _notice(address, notices.failure(turn.error))
    if turn.status == "cancelled":
        return [] if turn.interrupted else _notice(address, "That was cancelled.")
    if address.starts_over:
        return _notice(address, notices.STARTED_OVER)
    said = _messages(address, markdown(turn.text))
    if sources := source_list(turn):
        said += _notice(address, sources)
    for part in turn.output:
        if isinstance(part, File):
            said += _file(address, part)
    if turn.cut_short:
        said += _notice(address, _CUT_SHORT[turn.cut_short])
    if not said and not turn.pauses:
        said = _notice(address, "Done, with nothing to say.")
    if turn.first_to_leave_out:
        said += _notice(address, notices.OUTGROWN)
    return [*_mark_pressed(address), *said, *_questions(address, turn)]


def _messages(address: Address, spans: Iterable[Span], keyboard: dict[str, Any] | None = None) -> list[Call]:
    sent = [address.say(piece.text) | {"entities": msgspec.to_builtins(piece.entities)} for piece in pieces(spans)]
    if keyboard:
        sent[-1] |= keyboard
    return [Call("sendMessage", parameters) for parameters in sent]


def _notice(address: Address, text: str) -> list[Call]:
    return _messages(address, [(text, None)])


def _file(address: Address, file: File) -> list[Call]:
    if not file.uri.startswith("data:"):  # As text, because Telegram would fetch a document's link.
        return _notice(address, file.uri)
    name = file.name or f"file{mimetypes.guess_extension(file.media_type or '') or ''}"
    return [Call("sendDocument", address.reply(), (name, data_bytes(file.uri)))]


def _keyboard(buttons: dict[str, str]) -> dict[str, Any]:
    row = [{"text": label, "callback_data": data} for label, data in buttons.items()]
    return {"reply_markup": {"inline_keyboard": [row]}}


def _mark_pressed(address: Address) -> Iterator[Call]:
    """Leave only the choice that was made."""
    if address.pressed and (button := read_button(address.pressed)):
        chosen = _keyboard({"✓ Yes" if button[1] else "✗ No": address.pressed})
        yield Call("editMessageReplyMarkup", {"chat_id": address.chat, "message_id": address.message, **chosen})


def _questions(address: Address, turn: Turn) -> Iterator[Call]:
    """Each new approval, and then one of a workflow's requests, because the next message is the answer to that."""
    for pause in turn.pauses:
        if pause.kind == "approval" and paused_turn(pause.id) == turn.id:
            spans = [("May I run ", None), (pause.name, "code"), ("?\n", None), (_exactly(pause.arguments), "pre")]
            yield from _messages(address, spans, _choice(pause, "Approve", "Decline"))
        elif pause.kind == "tool":
            yield from _notice(address, f"Telegram cannot run the tool {pause.name}. Send a message to go on.")
    if request := next((pause for pause in turn.pauses if pause.kind == "input"), None):
        yield from _request(address, request)


def _request(address: Address, pause: Pause) -> list[Call]:
    data, schema = pause.data, pause.response_schema or {}
    asked: list[Span] = [*markdown(data)] if isinstance(data, str) else [(_pretty(data), "pre")]
    if schema.get("type") == "boolean":
        return _messages(address, [*asked, ("\n\nYes or no?", None)], _choice(pause, "Yes", "No"))
    if "string" in (schema.get("type"), (schema.get("items") or {}).get("type")):
        how: list[Span] = [
            (f"\n\nReply with {'one of: ' + ', '.join(schema['enum']) if 'enum' in schema else 'text'}.", None)
        ]
    else:
        how = [("\n\nReply with JSON that fits this schema:\n", None), (_pretty(schema), "pre")]
    return _messages(address, [*asked, *how])


def _choice(pause: Pause, yes: str, no: str) -> dict[str, Any]:
    return _keyboard({yes: button_data(pause.id, True), no: button_data(pause.id, False)})


def _pretty(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def _exactly(arguments: str) -> str:
    """With escapes for what cannot be seen, or would reorder the rest: a person approves what they read."""
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in arguments)
