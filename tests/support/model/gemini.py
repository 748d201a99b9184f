"""The model's Gemini API. It signs its calls, as Gemini 3 does.

The model `no-reasoning` takes no thinking level, and `gemma` no system instruction.
"""

import base64
import json

from tests.support.model.script import UPSTREAM_SECRET, Refusal, signature_of

PICTURE = base64.b64encode(b"not really a picture").decode()
"""What the model `painter` adds to each answer."""


def transcript(body):
    if system := body.get("systemInstruction"):
        yield "system", "\n".join(part["text"] for part in system["parts"])
    for content in body.get("contents") or []:
        parts = content["parts"]
        for result in (part["functionResponse"]["response"] for part in parts if "functionResponse" in part):
            yield "tool", result["result"] if "result" in result else json.dumps(result)
        said = [part.get("text", "[file]") for part in parts if not part.keys() & {"functionCall", "functionResponse"}]
        if said:
            yield content["role"].replace("model", "assistant"), "\n".join(said)
        for call in (part["functionCall"] for part in parts if "functionCall" in part):
            yield "call", f"{call['name']} {json.dumps(call.get('args', {}))}"


def check(request):
    contents = request.body.get("contents") or []
    if request.model == "no-reasoning" and "thinkingConfig" in request.body.get("generationConfig", {}):
        raise Refusal("Thinking level is not supported for this model.", fair=True)
    if request.model == "gemma" and request.body.get("systemInstruction"):
        raise Refusal("Developer instruction is not enabled for models/gemma", fair=True)
    if not contents or contents[-1]["role"] != "user":
        raise Refusal("Please ensure that requests end with a user role.")
    waiting, unsigned = [], None
    for index, content in enumerate(contents):
        parts = content["parts"]
        if not parts or any(part.get("text") == "" for part in parts):
            raise Refusal("Unable to submit request because it must have a text parameter.")
        if [part["functionResponse"]["name"] for part in parts if "functionResponse" in part] != waiting:
            raise Refusal("Please ensure that function response turn comes immediately after a function call turn.")
        if content["role"] == "user" and not waiting:
            unsigned = None  # Signatures are checked only in the current turn.
        calls = [part for part in parts if "functionCall" in part]
        waiting = [part["functionCall"]["name"] for part in calls]
        if calls and (not index or contents[index - 1]["role"] != "user"):
            raise Refusal("Please ensure that function call turn comes immediately after a user turn.")
        if calls and "thoughtSignature" not in calls[0]:
            unsigned = Refusal("Function call is missing a thought_signature in functionCall parts.")
        elif calls and calls[0]["thoughtSignature"] not in (
            signature_of(waiting[0]),
            "skip_thought_signature_validator",
        ):
            unsigned = Refusal("Corrupted thought signature.", fair=True)
    if unsigned:
        raise unsigned


def whole(request, answer, tokens):
    parts = list(_parts(request, answer, ["".join(tokens)] if answer.tokens else []))
    return _last(request, answer, parts, None if answer.end == "silent" else _finish(answer))


def stream(request, answer, tokens):
    for part in _parts(request, answer, tokens):
        yield _data({"candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}]})
    if answer.end == "error":
        error = {"code": 503, "message": f"The model is overloaded: {UPSTREAM_SECRET}.", "status": "UNAVAILABLE"}
        yield _data({"error": error})
    elif answer.end != "silent":
        last = [{"text": "", "thoughtSignature": signature_of("text")}] if answer.tokens else []
        yield _data(_last(request, answer, last, _finish(answer)))


def _parts(request, answer, tokens):
    if answer.reasoning:
        yield {"text": answer.reasoning, "thought": True}
    if answer.comment and answer.calls:
        yield {"text": answer.comment}
    yield from ({"text": token} for token in tokens)
    if request.model == "painter":
        yield {"inlineData": {"mimeType": "image/png", "data": PICTURE}, "thoughtSignature": signature_of("picture")}
    for call in answer.calls[:-1] if answer.end == "in-call" else answer.calls:  # Gemini sends only whole calls.
        signed = {"thoughtSignature": signature_of(call.name)} if call is answer.calls[0] else {}
        yield {"functionCall": {"name": call.name, "args": json.loads(call.arguments)}, **signed}


def _last(request, answer, parts, finish):
    usage = {
        "promptTokenCount": answer.input_tokens,
        "candidatesTokenCount": answer.output_tokens - answer.reasoning_tokens,
        "thoughtsTokenCount": answer.reasoning_tokens,
        "totalTokenCount": answer.input_tokens + answer.output_tokens,
    }
    if answer.end == "blocked":
        return {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": usage}
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0, "finishReason": finish}
    if answer.source and answer.tokens:
        candidate["groundingMetadata"] = {
            "groundingChunks": [{"web": {"uri": answer.source["url"], "title": answer.source["title"]}}],
            "groundingSupports": [
                {"segment": {"endIndex": len(answer.tokens[0].encode())}, "groundingChunkIndices": [0]}
            ],
        }
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": request.model}


def _finish(answer):
    odd = {"failed": "OTHER", "error": "OTHER", "filter": "SAFETY"}
    return odd.get(answer.end) or ("MAX_TOKENS" if answer.truncated else "STOP")


def _data(value):
    return f"data: {json.dumps(value)}\r\n\r\n".encode()
