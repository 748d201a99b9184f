"""Requests at each limit, on each protocol that has it. `python -m tests.robustness.sizes` times and weighs them."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import httpx2

from agentfn import limits
from tests.robustness.wires import APP, PROTOCOLS, megabytes, wire
from tests.support.platforms import AUTH_ENV
from tests.support.server import Server
from tests.support.telegram import Telegram

_WITH_TRANSCRIPTS = ["responses", "chat", "agui"]
_ENVELOPE_BYTES, _ENVELOPE_VALUES = 500, 50


def long_text(protocol, size):
    return wire(protocol, "x" * (size - _ENVELOPE_BYTES))


def nested(protocol, depth):
    return _with_unused(protocol, _nest(depth - 1, lambda inner: [inner]))


def many_values(protocol, count):
    return _with_unused(protocol, [0] * (count - _ENVELOPE_VALUES))


def long_id(protocol, length):
    return wire(protocol, thread="t" * length)


def many_tools(protocol, count, schema=None):
    request = wire(protocol)
    tools = [{"name": f"t{n}", "description": "", "parameters": schema or {"type": "object"}} for n in range(count)]
    request.body["tools"] = [
        {"responses": {"type": "function", **tool}, "chat": {"type": "function", "function": tool}}.get(protocol, tool)
        for tool in tools
    ]
    return request


def many_messages(protocol, count):
    said = [{"role": ("assistant", "user")[(count - n) % 2], "content": "x" * 380} for n in range(count)]
    return _with_transcript(protocol, said)


def many_calls(protocol, count):
    """Calls and their results, `count` messages in all."""
    said, function = [], {"name": "f", "arguments": '{"a":"%s"}' % ("x" * 300)}
    for call_id in map("c{}".format, range(count // 2 - 1)):
        if protocol == "responses":
            said.append({"type": "function_call", "call_id": call_id, **function})
            said.append({"type": "function_call_output", "call_id": call_id, "output": "x" * 300})
        else:
            calls, answers = ("tool_calls", "tool_call_id") if protocol == "chat" else ("toolCalls", "toolCallId")
            said.append({"role": "assistant", calls: [{"id": call_id, "type": "function", "function": function}]})
            said.append({"role": "tool", answers: call_id, "content": "x" * 300})
    return _with_transcript(protocol, [*said, {"role": "user", "content": "hi"}])


def many_parts(protocol, count):
    request = wire(protocol)
    if protocol == "a2a":
        request.body["params"]["message"]["parts"] = [{"text": "x"}] * count
        return request
    part = {"type": "input_text" if protocol == "responses" else "text", "text": "x"}
    return _with_transcript(protocol, [{"role": "user", "content": [part] * count}])


def nested_schemas(protocol, values):
    deep = _nest(25, lambda inner: {"type": "object", "description": "x" * 100, "properties": {"a": inner or {}}})
    schema = {"type": "object", "properties": {f"p{n}": deep for n in range(values // limits.CLIENT_TOOLS // 105)}}
    return many_tools(protocol, limits.CLIENT_TOOLS, schema)


@dataclass(frozen=True)
class Case:
    """`build(protocol, limit)` is accepted. With `over` added it is refused, with `words` in the message."""

    build: Callable
    limit: int
    protocols: list
    words: str | None = None
    over: int = 1


CASES = [
    Case(long_text, limits.REQUEST_BYTES, PROTOCOLS, "20 MB", _ENVELOPE_BYTES),
    Case(nested, limits.JSON_DEPTH, PROTOCOLS, "64 levels"),
    Case(many_values, limits.JSON_VALUES, PROTOCOLS, "500,000 values", _ENVELOPE_VALUES),
    Case(long_id, limits.ID_LENGTH, ["responses", "a2a", "mcp", "agui"], "256"),
    Case(many_tools, limits.CLIENT_TOOLS, _WITH_TRANSCRIPTS, "128"),
    Case(many_messages, limits.INPUT_MESSAGES, _WITH_TRANSCRIPTS, "50,000"),
    Case(many_calls, limits.INPUT_MESSAGES, _WITH_TRANSCRIPTS, "50,000", 4),
    Case(many_parts, limits.INPUT_PARTS, [*_WITH_TRANSCRIPTS, "a2a"], "100,000 parts"),
    Case(nested_schemas, limits.JSON_VALUES, _WITH_TRANSCRIPTS),
]


def _nest(times, wrap):
    value = None
    for _ in range(times):
        value = wrap(value)
    return value


def _with_unused(protocol, value):
    request = wire(protocol)
    request.body["unused"] = value
    return request


def _with_transcript(protocol, messages):
    request = wire(protocol)
    request.body["input" if protocol == "responses" else "messages"] = messages
    return request


def _measure(server, client, request):
    """The status, the server's CPU time, and its peak memory so far."""
    before = cpu_seconds(server.pid)
    status = request.post(client).status_code
    return f"{status} {cpu_seconds(server.pid) - before:5.2f} s {megabytes(server.pid):4.0f} MB"


def cpu_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def main():
    print(f"{'':26}{'over the limit':22}{'a tenth of it':22}at it")
    with Telegram() as telegram:
        for case in (case for case in CASES if case.build.__name__ in sys.argv[1:] or not sys.argv[1:]):
            for protocol in case.protocols:
                with (
                    Server(APP, AUTH_ENV | telegram.env) as server,
                    httpx2.Client(base_url=server.url, timeout=120, trust_env=False) as client,
                ):
                    wire(protocol).post(client)
                    sizes = [case.words and case.limit + case.over, case.limit // 10, case.limit]
                    cells = [_measure(server, client, case.build(protocol, size)) if size else "" for size in sizes]
                    print(f"{case.build.__name__:15}{protocol:11}" + "".join(f"{c:22}" for c in cells), flush=True)


if __name__ == "__main__":
    main()
