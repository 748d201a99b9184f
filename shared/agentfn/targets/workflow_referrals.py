"""A workflow's referrals. It pauses as for its caller, and only the turn that follows the decision may answer."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace as with_fields
from typing import Any

import msgspec
from agent_framework import Message, Workflow, WorkflowCheckpoint
from msgspec.structs import replace

from agentfn.errors import Conflict, Forbidden, NotFound, SetupError
from agentfn.targets import checkpoints
from agentfn.targets.answers import own_tools
from agentfn.targets.base import ApprovalRule, Outcome, Plan, TurnContext, TurnInput
from agentfn.targets.gate import ToolGate, can_be_gated, closed, install_gate, no_such_tool
from agentfn.targets.guard import chat_agents_in
from agentfn.targets.referring import (
    expire_later,
    has_expired,
    new_referral,
    refusal_text,
    refuse_late_answers,
    say,
    tool_rules,
    waiting_text,
    was_put_to_caller,
)
from agentfn.threads.records import Asked, ReferralRow

Rules = Mapping[Any, ApprovalRule]


def check_rules(target: str, rules: Rules, workflow: Workflow) -> None:
    steps = checkpoints.executors_of(workflow)
    agents = [agent for step in steps for agent in chat_agents_in(step) if can_be_gated(agent)]
    missing = tool_rules(rules).keys() - {tool.name for agent in agents for tool in own_tools(agent)}
    if missing and not any(agent.mcp_tools for agent in agents):  # A server's tools are not known until it runs.
        raise no_such_tool(target, missing)
    for key in (key for key in rules if isinstance(key, type)):
        if not any(step.is_request_supported(key, Any) for step in steps):
            raise SetupError(
                f"`approvals` of `{target}` names the type {key.__name__}, and no step has a response handler for "
                "requests of that type. The key is the type of the request's data, and not of its answer."
            )


class WorkflowReferrals:
    """What one turn of a workflow does about referrals."""

    def __init__(self, turn: TurnInput, rules: Rules, paused: WorkflowCheckpoint | None) -> None:
        self.turn, self.rules = turn, rules
        keys = {asked.pause.id: self._key(asked, paused) for asked in turn.past.asked}
        referred = {each.pause.id for each in turn.past.asked if each.referral or self._refers(keys[each.pause.id])}
        expired = [each for each in turn.past.asked if has_expired(turn, each, rules.get(keys[each.pause.id]))]
        self.message_may_answer = not (referred or expired)
        if not referred.isdisjoint(turn.answers):
            raise Forbidden(
                "Someone else must decide this request, so its requester cannot answer it.",
                code="requester_cannot_decide",
                param="answers",
            )
        if turn.has_message and (waiting := next((each for each in turn.referrals if each.waiting), None)):
            raise Conflict(
                f"This workflow is waiting for approval. Send the message once {waiting.row.id} has been decided, or "
                "withdraw that request.",
                code="waiting_for_approval",
            )
        refuse_late_answers(turn, expired)

    def _key(self, asked: Asked, checkpoint: WorkflowCheckpoint | None) -> Any:
        """The key of the rule for this pause, or `None`. Of several types, the most specific wins."""
        if asked.pause.kind == "approval":
            return asked.pause.name if asked.pause.name in self.rules else None
        if asked.pause.kind == "tool" or checkpoint is None:
            return None
        data = checkpoint.pending_request_info_events[asked.source].data
        keys = [key for key in (*type(data).__mro__, *self.rules) if key in self.rules]
        return next((key for key in keys if isinstance(key, type) and isinstance(data, key)), None)

    def _refers(self, key: Any) -> bool:
        return key in self.rules and self.rules[key].refer is not None

    def decided(self) -> TurnInput | Plan:
        """For the turn that follows a decision: its input with the answer in it, or a plan that ends the run."""
        turn, referral = self.turn, self.turn.request.resolves or ""
        pause = next((asked.pause for asked in turn.past.asked if asked.referral == referral), None)
        if pause is None:
            raise NotFound("The turn that made this request has been deleted.")
        if referral in turn.request.answers:
            return with_fields(turn, answers={pause.id: turn.request.answers[referral]})
        resolution = next(each.resolution for each in turn.referrals if each.row.id == referral)
        assert resolution is not None, "Only an approval is checked before it is stored, and it has an answer."

        async def end_run(context: TurnContext) -> Outcome:
            say(context, text := f"{refusal_text(resolution)} The workflow went no further.")
            return Outcome(input=[], reply=[Message("assistant", [text])], told=self.told)

        return Plan(end_run)

    @property
    def told(self) -> list[str]:
        return [each.row.id for each in self.turn.referrals if not each.waiting]

    def gate(self, context: TurnContext, agents: Sequence[Any]) -> AbstractContextManager[None]:
        def is_approved(rule: ApprovalRule, approval: str) -> bool:
            if rule.refer is None:
                return was_put_to_caller(self.turn, approval)
            resolutions = (each.resolution for each in self.turn.referrals if each.row.source == approval)
            return any(each and each.status == "approved" for each in resolutions)

        rules = tool_rules(self.rules)
        for agent in filter(can_be_gated, agents if rules else ()):
            install_gate(agent)
        return closed(ToolGate(rules=rules, is_approved=is_approved), context)

    async def refer(
        self, context: TurnContext, pauses: Sequence[Asked], checkpoint: WorkflowCheckpoint
    ) -> tuple[list[Asked], list[ReferralRow]]:
        """Refer the pauses that need it, and tell the caller what is waiting. Returns all pauses, and what was made."""
        asked, made = list[Asked](), list[ReferralRow]()
        for each in pauses:
            if not each.referral and self._refers(key := self._key(each, checkpoint)):
                pause, fields = each.pause, {"source": each.source}
                fields |= {"kind": pause.kind, "name": pause.name, "arguments": pause.arguments}
                made.append(await new_referral(self.turn, self.rules[key], len(made), **fields))
                each = replace(each, referral=made[-1].id)
            asked.append(each)
        await expire_later(self.turn, [(each, self.rules.get(self._key(each, checkpoint))) for each in asked])
        earlier = [each.row for each in self.turn.referrals if each.waiting]
        if waiting := [row for row in (*earlier, *made) if any(each.referral == row.id for each in asked)]:
            say(context, "\n\n".join(map(waiting_text, waiting)))
        return asked, made


def answer_for(row: ReferralRow, status: str, reason: str | None) -> dict[str, Any]:
    """A plain yes or no as `answers`. It is empty if the request takes neither, and so the run cannot go on."""
    if row.kind == "approval":
        return {row.id: {"approved": status == "approved", "reason": "It expired." if status == "expired" else reason}}
    takes_bool = (msgspec.json.decode(row.arguments)["response_schema"] or {}).get("type") == "boolean"
    return {row.id: status == "approved"} if takes_bool else {}
