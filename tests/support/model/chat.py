"""The model's Chat Completions API. These models have the ways of one kind of server:

deepseek     wants `reasoning_content` back with each call
mistral      refuses each field that it does not know, and a call's id unless it has nine letters or digits;
             wants a reply between a tool's result and the user; sends its reasoning as a chunk of the content
qwen         allows one system message, at the start
groq         sends reasoning, and refuses to take it back
gemma        wants the user and the assistant to alternate
gemma-2      the same, and has no system role
perplexity   wants them to alternate too, in other words
gemini       signs its calls and numbers them alike, refuses `store`, and counts reasoning only in the total
openrouter   sends signed `reasoning_details`, in pieces
"""

import json
import re
import time

from tests.support.model.script import UPSTREAM_SECRET, Refusal, is_object, new_id, signature_of, text_of

_FAILURE = {"code": 502, "message": f"The provider failed: {UPSTREAM_SECRET}."}


def transcript(body):
    for message in body.get("messages") or []:
        role = message["role"].replace("developer", "system")
        if message.get("content") or not message.get("tool_calls"):
            content = message.get("content")
            if body.get("model") == "gemma" and isinstance(content, list):  # It may have been several messages.
                texts = [part["text"] for part in content if "text" in part]
                content = "\n\n".join(texts) + "\n[file]" * (len(content) - len(texts))
            yield role, text_of(content)
        for call in message.get("tool_calls") or []:
            yield "call", "{name} {arguments}".format(**call["function"])


def check(request):
    body = request.body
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
        if not all(is_object(call["function"]["arguments"]) for call in calls):
            raise Refusal(f"messages[{index}] has a call whose arguments are not a JSON object.")
        if any(len(call["id"]) > 40 for call in calls) and request.model == "test-model":
            param = f"messages[{index}].tool_calls[0].id"
            raise Refusal(
                f"Invalid '{param}': string too long.", code="string_above_max_length", param=param, fair=True
            )
        waiting = {call["id"] for call in calls}
        if len(waiting) < len(calls):
            raise Refusal(f"messages[{index}] repeats a tool call's id.")
    if waiting:
        raise Refusal(f"Tool calls must be followed at once by their results. These were not: {sorted(waiting)}.")
    _check_dialect(request)


def _check_dialect(request):
    """Nothing tells a client which server it is talking to, so it may break each of these rules once."""
    body, messages = request.body, request.body["messages"]
    last_user = max((index for index, each in enumerate(messages) if each["role"] == "user"), default=0)
    for index, message in enumerate(messages):
        calls = message.get("tool_calls") or []
        match request.model:
            case "deepseek" if calls and not message.get("reasoning_content"):
                raise Refusal("The `reasoning_content` in the thinking mode must be passed back to the API.", fair=True)
            case "qwen" if index and message["role"] in ("system", "developer"):
                raise Refusal("System message must be at the beginning.", 500)
            case "mistral" if extra := message.keys() - {"role", "content", "name", "tool_calls", "tool_call_id"}:
                raise _forbidden(message, extra, "messages", index, message["role"])
            case "mistral" if message["role"] == "user" and index and messages[index - 1]["role"] == "tool":
                raise Refusal("Unexpected role 'user' after role 'tool'", code="3230", fair=True)
            case "mistral" if message["role"] == "assistant" and index + 1 == len(messages):
                said = "Expected last role User or Tool (or Assistant with prefix True) for serving but got assistant"
                raise Refusal(said, code="3230", fair=True)
            case "mistral" if any(not re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]) for call in calls):
                raise Refusal(
                    f"Tool call id was {calls[0]['id']} but must be a-z, A-Z, 0-9, with a length of 9.", fair=True
                )
            case "groq" if "reasoning_content" in message:
                rule = f"('messages.{index}' : property 'reasoning_content' is unsupported)"
                said = f"'messages.{index}' : for 'role:assistant' the following must be satisfied[{rule}]"
                raise Refusal(said, fair=True)
            case "gemma-2" if message["role"] in ("system", "developer"):
                raise Refusal("System role not supported", fair=True)
            case "perplexity" if index and message["role"] == messages[index - 1]["role"] != "system":
                said = "user or tool message(s) should alternate with assistant message(s)."
                raise Refusal(f"After the (optional) system message(s), {said}", fair=True)
            case "gemma" | "gemma-2" if index and message["role"] == messages[index - 1]["role"] != "tool":
                raise Refusal("Conversation roles must alternate user/assistant/user/assistant/...", 500, fair=True)
            case "gemini" if calls and index > last_user:
                signature = calls[0].get("extra_content", {}).get("google", {}).get("thought_signature")
                if signature not in (signature_of(calls[0]["function"]["name"]), "skip_thought_signature_validator"):
                    raise Refusal("Function call is missing a thought_signature in functionCall parts.", fair=True)
            case "openrouter" if details := message.get("reasoning_details"):
                if any(each.get("signature") != signature_of(each.get("text", "")) for each in details):
                    raise Refusal("Invalid signature in thinking block.")
    if request.model == "gemini" and "store" in body:
        raise Refusal('Invalid JSON payload received. Unknown name "store": Cannot find field.', fair=True)
    if request.model == "mistral" and (extra := body.keys() & {"store", "stream_options", "max_completion_tokens"}):
        raise _forbidden(body, extra)


def _forbidden(holder, names, *place):
    """Mistral's `message` is an object, and repeats each value that it refuses."""
    error = {"type": "extra_forbidden", "msg": "Extra inputs are not permitted"}
    detail = [error | {"loc": ["body", *place, name], "input": holder[name]} for name in sorted(names)]
    return Refusal(
        "", 422, fair=True, body={"object": "error", "message": {"detail": detail}, "type": "invalid_request_error"}
    )


def whole(request, answer, tokens):
    if answer.end == "error":  # OpenRouter has sent its 200 before the provider behind it fails.
        return {"error": _FAILURE}
    message = {"role": "assistant", "content": "".join(tokens) or None, "refusal": None}
    if answer.refusal:
        message |= {"content": None, "refusal": message["content"]}
    if answer.source and not answer.calls:
        message["annotations"] = [{"type": "url_citation", "url_citation": answer.source}]
    if answer.calls:
        message["content"] = answer.comment
        message["tool_calls"] = [_call(request, answer, call, call.arguments) for call in answer.calls]
    if answer.reasoning:
        said = [{"type": "text", "text": message["content"]}] if message["content"] else []
        message |= _reasoning(request, answer.reasoning, signature_of(answer.reasoning))
        if request.model == "mistral":
            message["content"] += said
    finish = "abort" if answer.end == "silent" else _finish(answer)
    choice = {"index": 0, "message": message, "finish_reason": finish, "logprobs": None}
    return {**_envelope(request, "chat.completion"), "choices": [choice], "usage": _usage(request, answer)}


def stream(request, answer, tokens):
    envelope = _envelope(request, "chat.completion.chunk")
    if request.model == "gemini":
        envelope["usage"] = _usage(request, answer)

    def chunk(delta, finish=None):
        return _data({**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk({"role": "assistant", "content": ""})
    if answer.reasoning and request.model == "openrouter":
        yield chunk(_reasoning(request, answer.reasoning[:1], None))
        yield chunk(_reasoning(request, answer.reasoning[1:], signature_of(answer.reasoning)))
    elif answer.reasoning:
        yield chunk(_reasoning(request, answer.reasoning, None))
    for token in tokens:
        yield chunk({"refusal" if answer.refusal else "content": token})
    if answer.source and not answer.calls:
        yield chunk({"annotations": [{"type": "url_citation", "url_citation": answer.source}]})
    if answer.comment and answer.calls:
        yield chunk({"content": answer.comment})
    for index, call in enumerate(answer.calls):
        if request.model == "gemini":
            yield chunk({"tool_calls": [{"index": 0, **_call(request, answer, call, call.arguments)}]})
            continue
        yield chunk({"tool_calls": [{"index": index, **_call(request, answer, call, "")}]})
        for piece in (call.arguments[:1], call.arguments[1:]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    if answer.end in ("silent", "error"):
        yield from [_data({"error": _FAILURE})] if answer.end == "error" else []
        return
    yield chunk({}, _finish(answer))
    if (request.body.get("stream_options") or {}).get("include_usage") or request.model == "mistral":
        yield _data({**envelope, "choices": [], "usage": _usage(request, answer)})
    yield b"data: [DONE]\n\n"


def _data(value):
    return f"data: {json.dumps(value)}\n\n".encode()


def _envelope(request, kind):
    return {"id": new_id("chatcmpl"), "object": kind, "created": int(time.time()), "model": request.model}


def _reasoning(request, text, signature):
    if request.model == "mistral":
        return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}
    if request.model != "openrouter":
        return {"reasoning_content": text}
    detail = {"type": "reasoning.text", "index": 0, "text": text, "signature": signature}
    return {"reasoning": text, "reasoning_details": [detail]}


def _call(request, answer, call, arguments):
    made = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
    if request.model == "gemini" and call is answer.calls[0]:
        made["extra_content"] = {"google": {"thought_signature": signature_of(call.name)}}
    return made


def _finish(answer):
    odd = {"failed": "error", "filter": "content_filter", "blocked": "content_filter", "in-call": "length"}
    return odd.get(answer.end) or ("tool_calls" if answer.calls else "length" if answer.truncated else "stop")


def _usage(request, answer):
    return {
        "prompt_tokens": answer.input_tokens,
        "completion_tokens": answer.output_tokens - (answer.reasoning_tokens if request.model == "gemini" else 0),
        "total_tokens": answer.input_tokens + answer.output_tokens,
        "completion_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
    }
