"""The model's Chat Completions API."""

import json
import time

from tests.support.model.script import Refusal, new_id, text_of


def transcript(body):
    for message in body.get("messages") or []:
        role = message["role"].replace("developer", "system")
        if message.get("content") or not message.get("tool_calls"):
            yield role, text_of(message.get("content"))
        for call in message.get("tool_calls") or []:
            yield "call", "{name} {arguments}".format(**call["function"])


def check(body):
    if not body.get("messages"):
        raise Refusal("'messages' must not be empty.")
    waiting = set()
    for index, message in enumerate(body["messages"]):
        if message["role"] not in ("system", "developer", "user", "assistant", "tool"):
            raise Refusal(f"messages[{index}] has an unknown role.")
        if message.get("content") is None and not (message.get("tool_calls") or message.get("refusal")):
            raise Refusal(f"messages[{index}] has no content.")
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting:
                raise Refusal(f"messages[{index}] is a tool result that follows no open call.")
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            break
        calls = message.get("tool_calls") or []
        waiting = {call["id"] for call in calls}
        if len(waiting) < len(calls):
            raise Refusal(f"messages[{index}] repeats a tool call's id.")
    if waiting:
        raise Refusal(f"Tool calls must be followed at once by their results. These were not: {sorted(waiting)}.")


def whole(body, answer, tokens):
    message = {"role": "assistant", "content": "".join(tokens) or None, "refusal": None}
    if answer.refusal:
        message |= {"content": None, "refusal": message["content"]}
    if answer.source and not answer.calls:
        message["annotations"] = [{"type": "url_citation", "url_citation": answer.source}]
    if answer.calls:
        message["content"] = answer.comment
        message["tool_calls"] = [_call(call, call.arguments) for call in answer.calls]
    if answer.reasoning:
        message["reasoning_content"] = answer.reasoning
    choice = {"index": 0, "message": message, "finish_reason": _finish(answer), "logprobs": None}
    return {**_envelope(body, "chat.completion"), "choices": [choice], "usage": _usage(answer)}


def stream(body, answer, tokens):
    envelope = _envelope(body, "chat.completion.chunk")

    def chunk(delta, finish=None):
        return _data({**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk({"role": "assistant", "content": ""})
    if answer.reasoning:
        yield chunk({"reasoning_content": answer.reasoning})
    for token in tokens:
        yield chunk({"refusal" if answer.refusal else "content": token})
    if answer.source and not answer.calls:
        yield chunk({"annotations": [{"type": "url_citation", "url_citation": answer.source}]})
    if answer.comment and answer.calls:
        yield chunk({"content": answer.comment})
    for index, call in enumerate(answer.calls):
        yield chunk({"tool_calls": [{"index": index, **_call(call, "")}]})
        for piece in (call.arguments[:1], call.arguments[1:]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, _finish(answer))
    if (body.get("stream_options") or {}).get("include_usage"):
        yield _data({**envelope, "choices": [], "usage": _usage(answer)})
    yield b"data: [DONE]\n\n"


def _data(value):
    return f"data: {json.dumps(value)}\n\n".encode()


def _envelope(body, kind):
    return {"id": new_id("chatcmpl"), "object": kind, "created": int(time.time()), "model": body.get("model")}


def _call(call, arguments):
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _finish(answer):
    return "tool_calls" if answer.calls else "length" if answer.truncated else "stop"


def _usage(answer):
    return {
        "prompt_tokens": answer.input_tokens,
        "completion_tokens": answer.output_tokens,
        "total_tokens": answer.input_tokens + answer.output_tokens,
        "completion_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
    }
