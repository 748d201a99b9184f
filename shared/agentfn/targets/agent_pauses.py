"""An agent's pauses: recording what it asks for, reading the caller's answers, and giving those to the agent."""

import functools
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from agent_framework import AgentResponse, ChatMiddlewareLayer, Content, FunctionTool, Message, RawAgent
from msgspec import Struct, field
from msgspec.structs import replace

from agentfn.errors import TurnFailed
from agentfn.ids import pause_id, paused_turn
from agentfn.messages import decode_messages, encode_messages
from agentfn.models.attached import pack
from agentfn.targets.answers import (
    Decision,
    approval_verdict,
    call_pause,
    fits,
    read_approval,
    reason_text,
    require_all,
    require_unchanged_tool,
    tool_result,
)
from agentfn.targets.attachments import Api, deliverable
from agentfn.targets.base import TurnContext, TurnInput
from agentfn.targets.guard import UNKNOWN_OUTCOME, chat_agents_of
from agentfn.targets.previews import Previews
from agentfn.threads.ledger import Verdict
from agentfn.threads.records import Asked
from agentfn.transcript import NO_RESULT


def asked_by(turn: TurnInput, agent: Any, response: AgentResponse[Any]) -> list[Asked]:
    asked: dict[str | None, Asked] = {}
    called = any(content.type == "function_call" for message in response.messages for content in message.contents)
    # Middleware may ask about one batch of calls over several turns.
    origin = turn.past.asked[0].origin if turn.past.asked and not called else turn.ref.position
    for request in response.user_input_requests:
        if request.type == "text":  # A remote agent's question, which the next message answers.
            continue
        ours = _must_come_back(turn) or request.type == "function_approval_request"
        taken = [each.pause.id for each in asked.values()]
        asked_id = pause_id(turn.ref, len(asked)) if ours else unused_call_id(turn, request.call_id or "", taken)
        pause = call_pause(asked_id, request)
        if pause is None:
            raise TurnFailed(f"The agent asked for a `{request.type}`, which agentfn cannot ask a caller for.")
        source = encode_messages([Message("assistant", [request])]).decode()
        fitted = fits(request.function_call, chat_agents_of(agent)) if request.function_call else None
        asked.setdefault(request.id or request.call_id, Asked(pause=pause, origin=origin, source=source, fits=fitted))
    pauses = list(asked.values())
    if pauses and not any(paused_turn(each.pause.id) for each in pauses):
        # These ids do not lead back to this turn, so a caller that resends its transcript must carry the reasoning.
        call_id = next(each.call_id for each in response.user_input_requests if each.type != "text")
        pauses[0] = replace(pauses[0], pause=replace(pauses[0].pause, attached=pack(response.messages, call_id)))
    return pauses


def _must_come_back(turn: TurnInput) -> bool:
    """A client that keeps its own transcript never saw the approved call, so any result must come back to this turn."""
    return turn.request.keep == "pauses" and bool(turn.past.asked)


def allow_previews(previews: Previews, turn: TurnInput, agent: Any, options: Mapping[str, Any]) -> None:
    """Name the tools whose calls are certain to be shown, and under a known id. An approval is shown only whole."""
    own = getattr(agent, "default_options", {}).get("tools", ())
    functions = (tool for tool in own if isinstance(tool, FunctionTool) and not tool.declaration_only)
    previews.server_tools = {tool.name for tool in functions if tool.approval_mode != "always_require"}
    previews.client_tools = set() if _must_come_back(turn) else {tool.name for tool in options.get("tools", ())}
    previews.pause_id = functools.partial(unused_call_id, turn)


def unused_call_id(turn: TurnInput, call_id: str, taken: Collection[str] = ()) -> str:
    """The id that a caller is given for a call of its own tool. Clients file calls by id, and some models reuse one."""
    quoted = b'"call_id":' + msgspec.json.encode(call_id)
    sent = (
        content.call_id for message in turn.request.transcript or turn.request.input for content in message.contents
    )
    if (
        call_id in taken
        or call_id in sent
        or any(quoted in row.reply or quoted in row.input for row in turn.past.turns)
    ):
        return f"{call_id[-24:]}_{turn.ref.nonce}" + (f"_{len(taken)}" if call_id in taken else "")  # Within 40.
    return call_id


class Answers(Struct):
    """What a turn says to the pauses before it."""

    requests: dict[str, Content] = field(default_factory=dict)
    """The framework's request behind each pause's id."""
    given: dict[str, Decision | Content] = field(default_factory=dict)
    """Each answer so far, from this turn or from earlier ones: a decision, or the result of a client's tool."""
    results: list[Message] = field(default_factory=list)
    """The client's results that this turn adds to history."""
    verdicts: list[Verdict] = field(default_factory=list)
    unguarded: list[str] = field(default_factory=list)
    """The pauses whose tools agentfn cannot see run: a custom agent's, or those of the model's own service."""

    @property
    def complete(self) -> bool:
        return len(self.given) == len(self.requests)

    @property
    def decisions(self) -> dict[str, bool]:
        """The approvals that this turn answered."""
        return {each.pause_id: self.given[each.pause_id] == Decision(True) for each in self.verdicts}


def read_answers(turn: TurnInput, agent: Any, apis: Collection[Api]) -> Answers:
    """With new messages, what has no answer is declined. With none, the turn pauses again until all have one."""
    answers, agents = Answers(), chat_agents_of(agent) if turn.past.asked else []
    for asked in turn.past.asked:
        pause, request = asked.pause, decode_messages(asked.source.encode())[0].contents[0]
        answers.requests[pause.id], call, explicit = request, request.function_call or request, pause.id in turn.answers
        if not agents or call.hosted:
            answers.unguarded.append(pause.id)
        if asked.held is not None and not (explicit and pause.kind == "approval"):
            answers.given[pause.id] = _held_answer(turn, asked, asked.held)
        elif pause.kind == "approval" and (explicit or turn.has_message):
            decision = read_approval(pause, turn.answers[pause.id]) if explicit else Decision(False)
            answers.given[pause.id] = decision
            answers.verdicts.append(approval_verdict(pause, decision.approved, explicit=explicit))
        elif explicit or turn.has_message:
            result = tool_result(request, turn.answers.get(pause.id, NO_RESULT))
            answers.results += deliverable([Message("tool", [result])], apis)
            answers.given[pause.id] = answers.results[-1].contents[0]
        if answers.given.get(pause.id) == Decision(True) and (explicit or not turn.has_message):
            require_unchanged_tool(asked, call, agents)
    require_all(turn, [asked for asked in turn.past.asked if asked.pause.id not in answers.given])
    return answers


def still_asked(turn: TurnInput, answers: Answers) -> list[Asked]:
    """All the pauses again, each with the answer that it has so far."""
    return [replace(asked, held=_hold(answers.given.get(asked.pause.id))) for asked in turn.past.asked]


async def hand_over(context: TurnContext, agent: Any, answers: Answers) -> tuple[list[Message], set[str]]:
    """The messages that give the agent its answers, and the ids of the calls in history that they complete."""
    turn, given, responses = context.turn, dict(answers.given), list[Message]()
    for asked_id in answers.unguarded:  # The approval is handed over only once, since the tool cannot be watched.
        if given[asked_id] == Decision(True) and context.ledger and await context.ledger.begin(asked_id):
            given[asked_id] = Decision(False)
            responses.append(Message("user", [UNKNOWN_OUTCOME]))

    # `TranscriptGuard` adds each reason to its refusal. Where that cannot run, the reason is a message of its own.
    agents = chat_agents_of(agent) if given else []
    has_guard = bool(agents) and all(isinstance(each.client, ChatMiddlewareLayer) for each in agents)
    reasons = {key: each.reason for key, each in given.items() if isinstance(each, Decision) and each.reason}
    said = [] if has_guard else [Message("user", [reason_text(reason)]) for reason in reasons.values()]
    all_declined = all(isinstance(each, Decision) and not each.approved for each in given.values())
    if not given or (isinstance(agent, RawAgent) and not has_guard and all_declined and (turn.has_message or said)):
        # The framework would put the refusals after the message. Without them, history gives the calls their results.
        return [*responses, *said], set()

    for asked_id, request in answers.requests.items():
        if isinstance(answer := given[asked_id], Content):
            responses.append(Message("tool", [answer]))
            continue
        responses.append(Message("user", [request.to_function_approval_response(answer.approved)]))
        note_decision(context, asked_id, request, answer)
    return [*responses, *said], _open_calls(turn)


def note_decision(context: TurnContext, asked_id: str, request: Content, decision: Decision) -> None:
    """Tell the guards what to do about this approval."""
    call = request.function_call or request
    if decision.approved:
        context.approved[request.id or ""] = asked_id
        if not call.hosted and (asked_id in context.turn.answers or not context.turn.has_message):
            context.must_run[call.call_id or ""] = call.name or ""
    elif decision.reason:
        context.reasons[call.call_id or ""] = decision.reason


def _open_calls(turn: TurnInput) -> set[str]:
    """The calls that were asked about, and the plain ones that the framework held back with them."""
    replies = (decode_messages(row.reply) for row in turn.past.turns if row.position >= turn.past.asked[0].origin)
    calls: set[str] = set()
    for content in (content for reply in replies for message in reply for content in message.contents):
        if content.type == "function_call":
            calls.add(content.call_id or "")
        elif content.type == "function_result":
            calls.discard(content.call_id or "")
    return calls


def _hold(answer: Decision | Content | None) -> bytes | None:
    if isinstance(answer, Content):
        return encode_messages([Message("tool", [answer])])
    return None if answer is None else msgspec.json.encode(answer)


def _held_answer(turn: TurnInput, asked: Asked, held: bytes) -> Decision | Content:
    if asked.pause.kind != "approval":
        return decode_messages(held)[0].contents[0]
    # To cancel a paused turn also withdraws the approvals that were only waiting for the other answers.
    cancelled = turn.past.parent is not None and turn.past.parent.dismissed
    return Decision(False) if cancelled else read_approval(asked.pause, held.decode())
