"""Reading a caller's answers to pauses, for agents and workflows alike."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from agent_framework import Content, FunctionTool
from msgspec import Struct

from agentfn.errors import Conflict, Invalid
from agentfn.identity import digest
from agentfn.messages import json_or_text
from agentfn.targets.base import TurnInput
from agentfn.targets.output import arguments_text
from agentfn.threads.ledger import DECLINED, Verdict
from agentfn.threads.records import Asked
from agentfn.turn import Pause

APPROVED = digest("approved")
_WORDS = dict.fromkeys(("true", "yes", "approve", "approved"), True) | dict.fromkeys(
    ("false", "no", "decline", "declined", "deny", "denied", "reject", "rejected"), False
)
_OWN_FIELDS = ("approved", "approve", "reason")
_ARGUMENTS_FIELDS = ("arguments", "args", "editedargs", "editedarguments", "modifiedarguments", "updatedinput")
"""The names under which clients send a call's arguments with their answer, in lower case and with no underscores."""


class Decision(Struct, frozen=True, omit_defaults=True):
    """The answer to an approval."""

    approved: bool
    reason: str | None = None


def invalid_answer(pause: Pause, expected: str) -> Invalid:
    return Invalid(
        f"The answer to `{pause.id}` {expected}. The pause still stands.", code="invalid_answer", param="answers"
    )


def tool_changed(name: str) -> Conflict:
    return Conflict(
        f"The tool `{name}` has been renamed or takes other arguments since this call was made, so it was not run. "
        "The pause still stands: restore the tool and approve again, or send a message.",
        code="tool_changed",
        param="answers",
    )


def reason_text(reason: str) -> str:
    return f"The user's reason for declining: {reason}"


def read_approval(pause: Pause, answer: Any) -> Decision:
    """A bool, a plain word for one, or `{"approved": bool, "reason": str}`; each also as a tool result's text."""
    answer = answer.result if isinstance(answer, Content) else answer
    answer = json_or_text(answer) if isinstance(answer, str) else answer
    fields = answer if isinstance(answer, Mapping) else {}
    if isinstance(answer, str):
        answer = _WORDS.get(answer.strip().lower())
    elif fields:
        answer = fields.get("approved", fields.get("approve"))
    if not isinstance(answer, bool):
        raise invalid_answer(pause, "must be true or false")
    if answer:
        for arguments in _arguments_in(pause, fields):
            require_same_arguments(pause, arguments)
        return Decision(True)
    reason = fields.get("reason")
    return Decision(False, arguments_text(reason).strip() or None if reason else None)


def _arguments_in(pause: Pause, fields: Mapping[str, Any]) -> Iterator[Any]:
    """The arguments that an answer repeats: under a name for them all, or as fields beside `approved`."""
    recorded = json_or_text(pause.arguments)
    recorded = recorded if isinstance(recorded, dict) else {}
    for name, value in fields.items():
        if name in recorded and name not in _OWN_FIELDS and value == recorded[name]:
            continue
        if str(name).lower().replace("_", "") in _ARGUMENTS_FIELDS:
            yield value
        elif name in recorded and name not in _OWN_FIELDS:
            yield {**recorded, name: value}


def require_same_arguments(pause: Pause, arguments: Any) -> None:
    """A person approves what they see, so an approval that shows other arguments must not run the recorded ones."""
    sent = json_or_text(arguments) if isinstance(arguments, str) else arguments
    if sent not in (None, "", {}, json_or_text(pause.arguments)):
        raise invalid_answer(pause, "has other arguments than the call. To change them, decline it with a reason")


def approval_verdict(pause: Pause, approved: bool, *, explicit: bool) -> Verdict:
    return Verdict(pause.id, APPROVED if approved else DECLINED, explicit)


def fits(call: Content, agents: Iterable[Any]) -> bool:
    """Whether one of these agents has a tool of its own that takes this call as it is."""
    arguments = json_or_text(arguments_text(call.arguments))
    return isinstance(arguments, dict) and any(
        tool.name == call.name and _takes(tool, arguments) for agent in agents for tool in own_tools(agent)
    )


def require_unchanged_tool(asked: Asked, call: Content, agents: Iterable[Any]) -> None:
    """Refuse to approve a call that fitted its tool when it was made, and no longer does."""
    agents = list(agents)
    # For a pause in format 1, assume that it fitted, unless the tool may have come from a context provider.
    fitted = asked.fits is None and agents and not call.hosted and not any(map(may_add_tools, agents))
    if (asked.fits or fitted) and not fits(call, agents):
        raise tool_changed(asked.pause.name)


def may_add_tools(agent: Any) -> bool:
    return any(provider.source_id not in ("agentfn", "in_memory") for provider in agent.context_providers)


def own_tools(agent: Any) -> Iterator[FunctionTool]:
    yield from (tool for tool in agent.default_options.get("tools", ()) if isinstance(tool, FunctionTool))
    for server in agent.mcp_tools:
        yield from server.functions


def _takes(tool: FunctionTool, arguments: dict[str, Any]) -> bool:
    schema = tool.parameters()
    # The framework would drop an argument that the tool no longer has, and run it without.
    if not set(schema.get("required", ())) <= arguments.keys() <= schema.get("properties", {}).keys():
        return False
    with contextlib.suppress(ValueError):
        return tool.input_model is None or tool.input_model.model_validate(arguments) is not None
    return False


def tool_result(call: Content, answer: Any) -> Content:
    """The result of a client's tool, tied to the call that the server recorded."""
    if isinstance(answer, Content):
        answer = list(answer.items or ()) or answer.result
    elif not isinstance(answer, str):
        answer = arguments_text(answer) if answer else msgspec.json.encode(answer).decode()
    return Content.from_function_result(call.call_id or "", id=call.id, result=answer)


def call_pause(pause_id: str, request: Content, author: str | None = None) -> Pause | None:
    """The pause for an agent's approval request or its call of a client's tool. Any other request has none."""
    call = request.function_call or request
    if call.type != "function_call":
        return None
    kind = "approval" if request.type == "function_approval_request" else "tool"
    return Pause(pause_id, kind, call.name or "", arguments_text(call.arguments), author)  # type: ignore[arg-type]


def require_all(turn: TurnInput, unanswered: list[Asked]) -> None:
    """A client that names no thread has no way to send the other answers later."""
    unanswered = [asked for asked in unanswered if not asked.referral]
    if unanswered and turn.request.transcript is not None:
        raise Invalid(
            f"`{unanswered[0].pause.id}` has no answer. Answer all the pauses of a turn together, or name its thread.",
            code="missing_answer",
            param="answers",
        )
