"""Sound requests and rows that use most of their fields, for tests to damage."""

from agent_framework import Content, Message

from agentfn.messages import encode_messages
from agentfn.threads import records
from agentfn.turn import Pause, Usage
from tests.robustness.wires import Wire, wire

_IMAGE, _LINK = "data:image/png;base64,aGk=", "https://example.com/a.pdf"
_FUNCTION = {"name": "f", "description": "d", "parameters": {"type": "object", "properties": {"a": {"type": "string"}}}}
_CALL = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
_FORMAT = {"name": "n", "schema": _FUNCTION["parameters"], "strict": True}
_SAMPLING = {"temperature": 0.5, "top_p": 1, "metadata": {"a": "b"}, "user": "u", "store": True}
_PARTS = [
    {"type": "input_text", "text": "refund A123"},
    {"type": "input_image", "image_url": _IMAGE, "detail": "low"},
    {"type": "input_file", "file_data": "aGk=", "filename": "a.txt"},
]
_ITEMS = [
    {"role": "developer", "content": "Be brief."},
    {"type": "message", "role": "assistant", "id": "msg_1", "content": [{"type": "output_text", "text": "a"}]},
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "a"}]},
    {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c1", "output": "b"},
    {"role": "user", "content": _PARTS},
]
_A2A_PARTS = [{"text": "hi"}, {"raw": "aGk=", "mediaType": "image/png", "filename": "a"}, {"data": {"approved": True}}]
_OLD_A2A_PARTS = [{"kind": "text", "text": "hi"}, {"kind": "file", "file": {"uri": _LINK, "mimeType": "text/plain"}}]
_MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
}


def requests(name):
    """Against the sample app."""
    if name == "conversations":
        return [Wire("/v1/conversations", {"items": _ITEMS, "metadata": {"a": "b"}})]
    plain = [wire(name, "refund A123", target=target, stream=target == "review") for target in ("support", "review")]
    path, body, headers = plain[0].path, plain[0].body, plain[0].headers
    return [*plain, *(Wire(path, body | more, headers | extra) for more, extra in _variants(name))]


def _variants(name):
    match name:
        case "responses":
            tools = {"tools": [{"type": "function", **_FUNCTION}], "tool_choice": {"type": "function", "name": "f"}}
            yield {"input": _ITEMS, "instructions": "a", "max_output_tokens": 99, "conversation": {"id": "t"}}, {}
            yield {**tools, **_SAMPLING, "text": {"format": {"type": "json_schema", **_FORMAT}}, "include": ["a"]}, {}
            yield {"input": [{"type": "mcp_approval_response", "approval_request_id": "a", "approve": True}]}, {}
            yield {"input": [{"type": "item_reference", "id": "msg_1"}], "previous_response_id": "resp_1"}, {}
            yield {"background": True, "reasoning": {"effort": None}}, {"idempotency-key": "k"}
        case "chat":
            parts = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": _IMAGE}}]
            said = [{"role": "assistant", "tool_calls": [_CALL]}, {"role": "tool", "tool_call_id": "c1", "content": ""}]
            yield {"messages": [*said, {"role": "user", "name": "a", "content": parts}], "stop": ["a"], "n": 1}, {}
            yield {"tools": [{"type": "function", "function": _FUNCTION}], "tool_choice": "auto", **_SAMPLING}, {}
            yield {"response_format": {"type": "json_schema", "json_schema": _FORMAT}, "seed": 1}, {}
        case "a2a":
            message = {"messageId": "m", "role": "ROLE_USER", "parts": _A2A_PARTS, "metadata": {"a": 1}}
            yield {"params": {"message": message, "configuration": {"historyLength": 1}}}, {}
            yield {"method": "GetTask", "params": {"id": "resp_1", "historyLength": 1}}, {}
            yield {"method": "ListTasks", "params": {"contextId": "t", "pageSize": 2, "pageToken": "a"}}, {}
            old = {"kind": "message", "messageId": "m", "role": "user", "parts": _OLD_A2A_PARTS}
            yield {"method": "message/send", "params": {"message": old}}, {"a2a-version": "0.3"}
        case "mcp":
            yield {"method": "initialize", "params": {"protocolVersion": "2025-11-25", "capabilities": {}}}, {}
            yield {"method": "tools/list", "params": {"cursor": None}}, {}
            call = {"name": "support", "arguments": {"message": "refund A123"}, "_meta": _MODERN}
            modern = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "support"}
            yield {"params": call}, modern
            yield {"params": call | {"requestState": "a", "inputResponses": {"a": {"action": "accept"}}}}, modern
        case "agui":
            parts = [{"type": "image", "source": {"type": "data", "value": "aGk=", "mimeType": "image/png"}}]
            said = [{"role": "assistant", "toolCalls": [_CALL]}, {"role": "tool", "toolCallId": "c1", "content": "a"}]
            yield {"messages": [*said, {"role": "user", "content": parts}], "tools": [_FUNCTION], "state": {"a": 1}}, {}
            yield {"resume": [{"interruptId": "a", "payload": {"approved": True}}], "context": [{"value": "a"}]}, {}
        case "telegram":
            message = wire(name).body["message"] | {"chat": {"id": -1, "type": "supergroup"}, "text": "/new@Shop_Bot"}
            marks = [{"type": "bot_command", "offset": 0, "length": 13}]
            yield {"message": message | {"entities": marks, "reply_to_message": message, "message_thread_id": 1}}, {}
            photo = [{"file_id": "a", "file_size": 1, "width": 1, "height": 1}]
            yield {"message": message | {"photo": photo, "media_group_id": "a", "document": {"file_id": "a"}}}, {}
            yield {"callback_query": {"id": "a", "from": message["from"], "message": message, "data": "y:a"}}, {}


_MESSAGES = encode_messages([Message("user", ["hi " * 200, Content.from_function_call("c1", "f", arguments="{}")])])
_OPEN = records.Open(position=2, nonce="b", created=1.0, holder="c", expires=2.0, label="é")
ROWS = [
    records.Head(generation="a", index=("o", "k"), created=1.0, updated=2.0, open=(_OPEN,), title="hi", tip=1),
    records.TurnRow(
        generation="a",
        position=1,
        nonce="b",
        status="paused",
        created=1.0,
        ended=2.0,
        input=_MESSAGES,
        usage=Usage(1, 2),
        asked=(records.Asked(pause=Pause("ask_1", "approval", "f", "{}"), origin=1, source="{}"),),
        patch=records.Patch(frame=b"\0"),
    ),
    records.Job(input=_MESSAGES, arguments=b"{}"),
    records.RetryKey(position=1, nonce="b", body="c"),
    records.Effect(position=1, holder="c", result=b"1"),
    records.FollowUpRow(name="after_turn", data="a", created=1),
    records.Blob(data=b"a"),
]
