"""The model's Responses API. It keeps no conversations.

The model `no-reasoning` has none, and so refuses to encrypt it or to be told an effort.
"""

import json
import re
import time

from tests.support.model.script import UPSTREAM_SECRET, Refusal, is_object, new_id, text_of


def transcript(body):
    if body.get("instructions"):
        yield "system", body["instructions"]
    for item in _items(body):
        match item.get("type", "message"):
            case "message":
                yield item["role"].replace("developer", "system"), text_of(item.get("content"))
            case "function_call":
                yield "call", "{name} {arguments}".format(**item)
            case "function_call_output":
                yield "tool", text_of(item["output"])


def check(request):
    body = request.body
    if request.model == "no-reasoning":
        if "reasoning.encrypted_content" in body.get("include", ()):
            raise Refusal("Encrypted content is not supported with this model.", param="include", fair=True)
        if "reasoning" in body:
            said = "Unsupported parameter: 'reasoning.effort' is not supported with this model."
            raise Refusal(said, code="unsupported_parameter", param="reasoning.effort", fair=True)
    if request.model == "reasoner" and "temperature" in body:
        said = "Unsupported parameter: 'temperature' is not supported with this model."
        raise Refusal(said, param="temperature", fair=True)
    if body.get("previous_response_id") or body.get("conversation"):
        raise Refusal("No such response or conversation is stored.", code="previous_response_not_found")
    if not (items := _items(body)):
        raise Refusal("'input' must not be empty.")
    ids = [item["id"] for item in items if item.get("id")]
    if len(set(ids)) < len(ids):
        raise Refusal("Two input items have the same id.")
    waiting = set()
    for index, item in enumerate(items):
        match item.get("type"):
            case "function_call":
                if len(item.get("id", "")) > 64 or not re.fullmatch(r"[\w-]*", item.get("id", "")):
                    raise Refusal(f"Invalid 'input[{index}].id'.")
                if not is_object(item["arguments"]) or not re.fullmatch(r"[\w-]+", item["name"]):
                    raise Refusal(f"input[{index}] has arguments or a name that are not valid.")
                waiting.add(item["call_id"])
            case "function_call_output" if item["call_id"] in waiting:
                waiting.remove(item["call_id"])
            case "function_call_output":
                raise Refusal(f"input[{index}] is the output of no open call.")
            case "reasoning" if body.get("store") is False and item.get("id") and not item.get("encrypted_content"):
                raise Refusal(f"input[{index}] names a reasoning item that was not stored.", 404)
            case "reasoning" if not item.get("encrypted_content", "sealed").startswith("sealed"):
                raise Refusal(
                    "The encrypted content could not be verified.", code="invalid_encrypted_content", fair=True
                )
            case "reasoning" if item.get("id") and item.get("encrypted_content") not in (None, _seal(item["id"])):
                raise Refusal("Encrypted content item_id did not match the target item id.")
            case "reasoning" if index + 1 == len(items) or items[index + 1].get("role", "assistant") != "assistant":
                raise Refusal(f"input[{index}] of type 'reasoning' was provided without its required following item.")
            case "message" if item["role"] == "assistant" and "'type': 'input_image'" in str(item["content"]):
                raise Refusal(f"input[{index}] is the assistant's, and can hold only output_text and refusal.")
            case "mcp_approval_request" | "mcp_approval_response":
                raise Refusal(f"input[{index}] is an approval for a tool that this service does not host.")
    if waiting:
        raise Refusal(f"These function calls have no output: {sorted(waiting)}.")


def whole(request, answer, tokens):
    *_, (_, last) = _events(request.body, answer, tokens)
    return last["response"] | ({"status": "incomplete"} if answer.end == "silent" else {})


def stream(request, answer, tokens):
    for number, (kind, fields) in enumerate(_events(request.body, answer, tokens)):
        event = {"type": f"response.{kind}", "sequence_number": number, **fields}
        if kind == "completed" and answer.end == "silent":
            return
        if kind == "failed" and answer.end == "error":
            event = {"type": "error", "sequence_number": number, "param": None, **fields["response"]["error"]}
        yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def _items(body):
    items = body.get("input") or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _events(body, answer, tokens):
    response = {
        "id": new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": body.get("model"),
        "status": "in_progress",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    yield "created", {"response": response}
    yield "in_progress", {"response": response}
    sealed = "reasoning.encrypted_content" in body.get("include", ())
    writers = [_reasoning(answer.reasoning, sealed)] if answer.reasoning else []
    if answer.comment:
        writers.append(_message([answer.comment], "commentary"))
    last = _refusal(tokens) if answer.refusal else _message(tokens, answer.comment and "final_answer", answer.source)
    writers += [_call(call) for call in answer.calls] or ([last] if answer.tokens else [])
    output = []
    for index, writer in enumerate(writers):
        for kind, fields in writer:
            yield kind, {"output_index": index, **fields}
        output.append(fields["item"])
    status = "incomplete" if answer.truncated else "completed"
    details = {"reason": "max_output_tokens"} if answer.truncated else None
    if answer.end in ("filter", "blocked"):
        status, details = "incomplete", {"reason": "content_filter"}
    ending = {"status": status, "incomplete_details": details, "output": output, "usage": _usage(answer)}
    if answer.end in ("failed", "error"):
        status = ending["status"] = "failed"
        ending["error"] = {"code": "server_error", "message": f"The model failed: {UPSTREAM_SECRET}."}
    yield status, {"response": {**response, **ending}}


def _seal(item_id):
    return f"sealed_{item_id}"


def _reasoning(text, sealed):
    item = {"id": new_id("rs"), "type": "reasoning", "summary": []}
    where, part = {"item_id": item["id"], "summary_index": 0}, {"type": "summary_text", "text": text}
    yield "output_item.added", {"item": item}
    yield "reasoning_summary_part.added", {**where, "part": {**part, "text": ""}}
    yield "reasoning_summary_text.delta", {**where, "delta": text}
    yield "reasoning_summary_text.done", {**where, "text": text}
    yield "reasoning_summary_part.done", {**where, "part": part}
    yield (
        "output_item.done",
        {"item": {**item, "summary": [part], "encrypted_content": _seal(item["id"]) if sealed else None}},
    )


def _call(call):
    item = {"id": new_id("fc"), "type": "function_call", "call_id": call.id, "name": call.name}
    yield "output_item.added", {"item": {**item, "arguments": "", "status": "in_progress"}}
    for piece in (call.arguments[:1], call.arguments[1:]):
        yield "function_call_arguments.delta", {"item_id": item["id"], "delta": piece}
    yield "function_call_arguments.done", {"item_id": item["id"], "name": call.name, "arguments": call.arguments}
    yield "output_item.done", {"item": {**item, "arguments": call.arguments, "status": "completed"}}


def _refusal(tokens):
    item = {"id": new_id("msg"), "type": "message", "role": "assistant"}
    where, text = {"item_id": item["id"], "content_index": 0}, "".join(tokens)
    part = {"type": "refusal", "refusal": text}
    yield "output_item.added", {"item": {**item, "content": [], "status": "in_progress"}}
    yield "content_part.added", {**where, "part": {**part, "refusal": ""}}
    yield "refusal.delta", {**where, "delta": text}
    yield "refusal.done", {**where, "refusal": text}
    yield "content_part.done", {**where, "part": part}
    yield "output_item.done", {"item": {**item, "content": [part], "status": "completed"}}


def _message(tokens, phase=None, source=None):
    item = {"id": new_id("msg"), "type": "message", "role": "assistant", **({"phase": phase} if phase else {})}
    where, part = {"item_id": item["id"], "content_index": 0}, {"type": "output_text", "text": "", "annotations": []}
    yield "output_item.added", {"item": {**item, "content": [], "status": "in_progress"}}
    yield "content_part.added", {**where, "part": part}
    sent = []
    for token in tokens:
        sent.append(token)
        yield "output_text.delta", {**where, "delta": token, "logprobs": []}
    part = {**part, "text": "".join(sent), "annotations": [{"type": "url_citation", **source}] if source else []}
    for annotation in part["annotations"]:
        yield "output_text.annotation.added", {**where, "annotation_index": 0, "annotation": annotation}
    yield "output_text.done", {**where, "text": part["text"], "logprobs": []}
    yield "content_part.done", {**where, "part": part}
    yield "output_item.done", {"item": {**item, "content": [part], "status": "completed"}}


def _usage(answer):
    return {
        "input_tokens": answer.input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": answer.output_tokens,
        "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        "total_tokens": answer.input_tokens + answer.output_tokens,
    }
