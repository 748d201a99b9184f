"""A turn as a response object."""

from collections.abc import Mapping
from typing import Any

from agentfn import AgentfnError, Step, Turn, Usage
from agentfn_serve.openai_wire.fields import renamed
from agentfn_serve.responses.items import output_items

ECHO = "responses"
"""The key in `Turn.extra` of the request's fields that a response repeats."""
STEP_EVENTS = "agentfn.steps"
"""What a request puts in `include` to be sent step events, and the key in `Turn.extra` that says it did."""

WIRE_NAMES = {
    "target": "model",
    "thread": "conversation",
    "parent": "previous_response_id",
    "turn": "response_id",
    "answers": "input",
    "idempotency_key": "Idempotency-Key",
    "max_tokens": "max_output_tokens",
    "response_format": "text.format",
    "verbosity": "text.verbosity",
    "allow_multiple_tool_calls": "parallel_tool_calls",
}

_UNSET: dict[str, Any] = {
    **dict.fromkeys(("completed_at", "incomplete_details", "error", "usage", "previous_response_id", "instructions")),
    **dict.fromkeys(("reasoning", "max_output_tokens", "max_tool_calls", "safety_identifier", "prompt_cache_key")),
    "output": (),
    "tools": (),
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "truncation": "auto",
    "text": {"format": {"type": "text"}},
    "temperature": 1.0,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "top_logprobs": 0,
    "service_tier": "default",
    "metadata": {},
}
_CUT_SHORT = {"length": "max_output_tokens", "content_filter": "content_filter"}
# The API has a closed list of codes for a failed response.
_ERROR_CODES = {400: "invalid_prompt", 429: "rate_limit_exceeded"}


def opened(turn: Turn, status: str) -> dict[str, Any]:
    """The response before it has any output."""
    echo: Mapping[str, Any] = turn.extra.get(ECHO, {})
    return {
        "id": turn.id,
        "object": "response",
        "created_at": int(turn.created_at),
        "status": status,
        "model": turn.target,
        **_UNSET,
        **echo,
        "conversation": {"id": turn.thread_id} if "conversation" in echo else None,
        "store": turn.stored,
        "background": turn.background,
    }


def response(turn: Turn) -> dict[str, Any]:
    if not turn.ended:
        return opened(turn, "queued" if turn.status == "queued" else "in_progress")
    body = opened(turn, "completed" if turn.status == "paused" else turn.status)
    ended_at = turn.ended_at or turn.created_at
    body["output"], body["usage"] = output_items(turn), usage_fields(turn.usage)
    body["agentfn"] = {
        "conversation_id": turn.thread_id if turn.stored else None,
        "elapsed_ms": round((ended_at - turn.created_at) * 1000),
        "steps": [part.name for part in turn.output if isinstance(part, Step) and not part.done],
    }
    if turn.left_out:
        body["agentfn"]["turns_left_out"] = turn.left_out
    if turn.error:
        body["error"] = _error(renamed(turn.error, WIRE_NAMES))
    elif turn.cut_short:
        body["status"], body["incomplete_details"] = "incomplete", {"reason": _CUT_SHORT[turn.cut_short]}
    elif body["status"] == "completed":
        body["completed_at"] = int(ended_at)
    return body


def usage_fields(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.total_tokens,
    }


def _error(error: AgentfnError) -> dict[str, Any]:
    code = _ERROR_CODES.get(error.status, "server_error")
    more = {"reason": error.code, "retry_after": error.retry_after, "tools_ran": error.tools_ran}
    return {"code": code, "message": error.message, "param": error.param, **more}
