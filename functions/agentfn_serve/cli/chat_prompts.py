"""What the terminal chat reads: messages, approvals, and values that fit a schema."""

import contextlib
import json
import sys

from agentfn_serve.cli.chat_client import Item, Thread
from agentfn_serve.cli.chat_screen import Screen, harmless
from agentfn_serve.schemas import Schema, resolved

_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


def message(text: str) -> Item:
    return Item("message", role="user", content=[{"type": "input_text", "text": text}])


def next_input(thread: Thread, screen: Screen) -> Item | None:
    """The answer to the thread's first pause, or else a message. `None` at the end of the input."""
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  It gives `input` its editing keys and its history.
    while True:
        try:
            return _ask(thread, screen)
        except (EOFError, KeyboardInterrupt) as error:
            if sys.stdin.isatty():
                print(file=sys.stderr)
            if isinstance(error, EOFError):
                return None
            if not sys.stdin.isatty():
                raise
            screen.note("Ctrl-D leaves.")


def _ask(thread: Thread, screen: Screen) -> Item:
    if not thread.pauses:
        schema = thread.model.agentfn.input_schema
        return message(_value(schema) if schema else _line("> "))
    pause = thread.pauses[0]
    if pause.type == "mcp_approval_request":
        _drop_typed_keys()
        screen.question(f"Run {pause.name} {pause.arguments}?")
        text = _line("y, n, or a message instead: ")
        if (approve := _YES_OR_NO.get(text.strip().lower())) is None:
            return message(text)
        return Item("mcp_approval_response", approval_request_id=pause.id, approve=approve)
    if pause.name == "request_input" and pause.call_id.startswith("ask_"):
        request = json.loads(pause.arguments)
        screen.question(f"{pause.author or 'The workflow'} needs an answer:\n{_shown(request['data'])}")
        output = _value(request["response_schema"] or {})
    else:
        screen.question(f"The client's tool {pause.name} was called with {pause.arguments}")
        output = _line("its result: ")
    return Item("function_call_output", call_id=pause.call_id, output=output)


def _drop_typed_keys() -> None:
    """What was typed before a question was shown is no answer to it."""
    if sys.platform != "win32" and sys.stdin.isatty():
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _shown(data: object) -> str:
    def text(value: object) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    lines = [f"{name}: {text(value)}" for name, value in data.items()] if isinstance(data, dict) else [text(data)]
    return "\n".join(f"  {line}" for line in lines)


def _value(schema: Schema) -> str:
    """JSON text. An object is asked for field by field, unless the first line is the whole of it."""
    if not schema.get("properties"):
        return json.dumps(_read_as(_line(f"answer ({_hint(schema, schema)}): "), schema, schema), ensure_ascii=False)
    value = {}
    for index, (name, field) in enumerate(schema["properties"].items()):
        required = name in schema.get("required", ())
        text = _line(f"{name} ({_hint(field, schema)}{'' if required else ', optional'}): ", required=required)
        if index == 0 and text.lstrip().startswith("{") and resolved(field, schema).get("type") != "object":
            return text
        if text.strip():
            value[name] = _read_as(text, field, schema)
    return json.dumps(value, ensure_ascii=False)


def _hint(field: Schema, root: Schema) -> str:
    field = resolved(field, root)
    if "enum" in field:
        return " or ".join(map(str, field["enum"]))
    hints = {"boolean": "y or n", "string": "text", "integer": "whole number", "number": "number", "array": "JSON list"}
    return hints.get(str(field.get("type")), "JSON")


def _read_as(text: str, field: Schema, root: Schema) -> object:
    """Text that does not fit is sent as it is, and the server says what is wrong with it."""
    field = resolved(field, root)
    if field.get("type") == "string" or text in field.get("enum", ()):
        return text
    if field.get("type") == "boolean" and text.strip().lower() in _YES_OR_NO:
        return _YES_OR_NO[text.strip().lower()]
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _line(prompt: str, *, required: bool = True) -> str:
    prompt = harmless(prompt) if sys.stdin.isatty() else ""
    while True:
        if not sys.stdout.isatty():  # `input` would put the prompt among the answers.
            print(prompt, end="", file=sys.stderr, flush=True)
        if (text := input(prompt if sys.stdout.isatty() else "").rstrip("\r")).strip() or not required:
            return text
