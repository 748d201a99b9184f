"""The model's Anthropic Messages API. The model `reasoner` takes no sampling options, and `no-reasoning` no effort."""

import json
import re
from itertools import groupby

from tests.support.model.script import UPSTREAM_SECRET, Refusal, new_id, signature_of, text_of

_FIELDS = {"model", "messages", "max_tokens", "system", "stream", "tools", "tool_choice", "thinking", "metadata"}
_FIELDS |= {"stop_sequences", "output_config", "service_tier", "temperature", "top_p"}
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_CACHED = 1


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def transcript(body):
    if body.get("system"):
        yield "system", text_of(body["system"])
    for message in body.get("messages") or []:
        said = [each for each in _blocks(message) if each["type"] in ("text", "image", "document")]
        yield from (("tool", text_of(each["content"])) for each in _blocks(message) if each["type"] == "tool_result")
        if said:
            yield message["role"], text_of(said)
        for block in (each for each in _blocks(message) if each["type"] == "tool_use"):
            yield "call", f"{block['name']} {json.dumps(block['input'])}"


def check(request):
    body = request.body
    if extra := body.keys() - _FIELDS:
        raise Refusal(f"{min(extra)}: Extra inputs are not permitted")
    if request.model == "reasoner" and "temperature" in body:
        raise Refusal("`temperature` is deprecated for this model.", fair=True)
    if request.model == "no-reasoning" and "effort" in body.get("output_config", {}):
        raise Refusal("This model does not support the effort parameter.", fair=True)
    if not all(each["content"] for each in body["messages"]):
        raise Refusal("all messages must have non-empty content")
    # The service joins neighbouring messages of one role.
    turns = [(role, [b for each in run for b in _blocks(each)]) for role, run in groupby(body["messages"], _role)]
    if not turns or turns[0][0] != "user" or turns[-1][0] != "user":
        raise Refusal("The conversation must begin and end with a user message.")
    waiting, used, opening = [], set(), None
    for role, blocks in turns:
        for block in blocks:
            _check_block(role, block)
        results = [block.get("tool_use_id") for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(waiting) or any(each["type"] != "tool_result" for each in blocks[: len(results)]):
            raise Refusal("Each `tool_use` block must have a `tool_result` block at the start of the next message.")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if used & set(waiting) or len(set(waiting)) < len(waiting):
            raise Refusal("`tool_use` ids must be unique")
        used |= set(waiting)
        if role == "assistant" and blocks[-1]["type"] == "thinking":
            raise Refusal("The final block in an assistant message cannot be `thinking`.")
        opening = opening or blocks[0]["type"] if role == "assistant" else opening if results else None
    if _thinks(body) and opening not in (None, "thinking", "redacted_thinking"):
        raise Refusal(f"Expected `thinking` or `redacted_thinking`, but found `{opening}`.")
    if not _thinks(body) and opening == "thinking":
        raise Refusal("When thinking is disabled, an `assistant` message in the final position cannot contain it.")


def _role(message):
    return message["role"]


def _thinks(body):
    return body.get("thinking", {}).get("type") == "enabled"


def _check_block(role, block):
    match block:
        case {"type": "text", "text": text} if not text.strip():
            raise Refusal("text content blocks must contain non-whitespace text")
        case {"type": "thinking"} if not block.get("signature"):
            raise Refusal("thinking.signature: Field required")
        case {"type": "thinking"} if block["signature"] != signature_of(block["thinking"]):
            raise Refusal("Invalid `signature` in `thinking` block", fair=True)
        case {"type": "tool_use"} if not (re.fullmatch(r"[\w-]+", block["id"]) and isinstance(block["input"], dict)):
            raise Refusal("tool_use.id should match '^[a-zA-Z0-9_-]+$', and its input should be a dictionary")
        case {"type": "image" | "document"} if role == "assistant":
            raise Refusal("'image' blocks are not permitted within assistant turns.")
        case {"type": "image", "source": {"media_type": kind}} if kind not in _IMAGES:
            raise Refusal(f"image.source.base64.media_type: Input should be one of {_IMAGES}")
        case {"type": "tool_result", "content": list(inner)}:
            for each in inner:
                _check_block(role, each)


def whole(request, answer, tokens):
    content = []
    for start, deltas in _content(request, answer, tokens):
        content.append(dict(start))
        for delta in deltas:
            for name in delta.keys() & {"text", "thinking", "signature"}:
                content[-1][name] += delta[name]
            if "citation" in delta:
                content[-1]["citations"] = [delta["citation"]]
    for block, call in zip((each for each in content if each["type"] == "tool_use"), answer.calls, strict=True):
        block["input"] = {} if answer.end == "in-call" else json.loads(call.arguments)
    return _message(request, answer, content, None if answer.end == "silent" else _stop_reason(answer))


def stream(request, answer, tokens):
    opened = _message(request, answer, [], None)
    yield _event("message_start", message=opened | {"usage": opened["usage"] | {"output_tokens": 1}})
    yield _event("ping")
    for index, (start, deltas) in enumerate(_content(request, answer, tokens)):
        yield _event("content_block_start", index=index, content_block=start)
        for delta in deltas:
            yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    if answer.end == "error":
        yield _event("error", error={"type": "overloaded_error", "message": f"Overloaded: {UPSTREAM_SECRET}"})
    elif answer.end != "silent":
        ending = {"stop_reason": _stop_reason(answer), "stop_sequence": None}
        yield _event("message_delta", delta=ending, usage={"output_tokens": answer.output_tokens})
        yield _event("message_stop")


def _content(request, answer, tokens):
    """Each block as it starts, and its deltas."""
    if _thinks(request.body) and (answer.reasoning or not request.results):
        thought = answer.reasoning or "Hm."
        deltas = [{"type": "thinking_delta", "thinking": thought}]
        if answer.end != "in-reasoning":
            deltas.append({"type": "signature_delta", "signature": signature_of(thought)})
        yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
    text = {"type": "text", "text": ""}
    if answer.comment and answer.calls:
        yield text, [{"type": "text_delta", "text": answer.comment}]
    if answer.source and answer.tokens:
        source = {
            "url": answer.source["url"],
            "title": answer.source["title"],
            "cited_text": "",
            "encrypted_index": "x",
        }
        citation = {"type": "citations_delta", "citation": {"type": "web_search_result_location", **source}}
        yield text, [citation, {"type": "text_delta", "text": next(tokens)}]
    if answer.tokens:
        yield text, ({"type": "text_delta", "text": token} for token in tokens)
    for call in answer.calls:
        pieces = [{"type": "input_json_delta", "partial_json": each} for each in ("", call.arguments)]
        yield {"type": "tool_use", "id": call.id.replace("call", "toolu"), "name": call.name, "input": {}}, pieces


def _message(request, answer, content, stop_reason):
    usage = {"input_tokens": answer.input_tokens - _CACHED, "cache_read_input_tokens": _CACHED}
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": usage | {"output_tokens": answer.output_tokens},
    }


def _stop_reason(answer):
    odd = {"failed": "server_timeout", "error": "server_timeout", "filter": "refusal", "blocked": "refusal"}
    return odd.get(answer.end) or ("max_tokens" if answer.truncated else "tool_use" if answer.calls else "end_turn")


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
