"""An agent's referrals. The thread goes on meanwhile, so a referred call is not a pause.

The model gets a result at once, which says that the call is waiting. The turn that follows the decision makes the same
call again at the thread's tip, and this time the result is the tool's own, or the refusal. That call has no
signed reasoning, which `models/providers` makes up for where a provider demands it.
"""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from agent_framework import Content, Message

from agentfn.errors import Conflict, NotFound, SetupError
from agentfn.identity import digest
from agentfn.targets import framework
from agentfn.targets.agent_source import is_instance
from agentfn.targets.answers import fits, may_add_tools, own_tools
from agentfn.targets.base import ApprovalRule, TurnContext, TurnInput
from agentfn.targets.composition import parts_of
from agentfn.targets.gate import Replay, ToolGate, can_be_gated, closed, install_gate, no_such_tool
from agentfn.targets.guard import result_of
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
from agentfn.threads.referrals import ReferralStatus

_WAITING = (
    "This call has not run. It needs approval, and request {} is waiting for someone else to decide. "
    "You will be given the outcome. Do not call it again."
)


def check_rules(target: str, rules: Mapping[Any, ApprovalRule], agent: Any, *, connected: bool) -> None:
    """Raise `SetupError` for a key that cannot be a tool of this agent. An MCP server's are known once `connected`."""
    if types := [key.__name__ for key in rules if not isinstance(key, str)]:
        raise SetupError(f"`approvals` of `{target}` has the type {types[0]} as a key. An agent's keys are tool names.")
    if not can_be_gated(agent):
        raise no_such_tool(target, rules)
    missing = rules.keys() - {tool.name for tool in own_tools(agent)}
    if missing and not may_add_tools(agent) and (connected or not agent.mcp_tools):
        raise no_such_tool(target, missing)
    for inner in () if connected else filter(can_be_gated, map(framework.agent_behind, parts_of(agent))):
        if nested := rules.keys() & {tool.name for tool in own_tools(inner)}:
            raise no_such_tool(target, nested)


def check_at_start(target: str, rules: Mapping[Any, ApprovalRule], given: Any) -> None:
    """A factory that is async, or needs `current_turn()`, is checked in each turn instead."""
    with contextlib.suppress(RuntimeError):
        if inspect.iscoroutine(agent := given if is_instance(given) else given()):
            agent.close()
        else:
            check_rules(target, rules, agent, connected=False)


class AgentReferrals:
    """What one turn of an agent does about referrals."""

    def __init__(self, turn: TurnInput, agent: Any, rules: Mapping[Any, ApprovalRule]) -> None:
        self.turn, self.agent, self.rules = turn, agent, tool_rules(rules)
        self.told: list[str] = []
        self._made: list[ReferralRow] = []
        self._joined: dict[str, ReferralRow] = {}
        self._decided = next((each for each in turn.referrals if each.row.id == turn.request.resolves), None)
        if turn.request.resolves and self._decided is None:
            raise NotFound("The turn that made this request has been deleted.")
        if rules:
            check_rules(turn.request.target, rules, agent, connected=True)
        refuse_late_answers(turn, [a for a in turn.past.asked if has_expired(turn, a, self.rules.get(a.pause.name))])
        self._replay = self._replay_of(self._decided) if self._decided else None

    def _replay_of(self, decided: ReferralStatus) -> Replay:
        row, resolution = decided.row, decided.resolution
        call = Content.from_function_call(f"call_{digest(row.id)[:24]}", row.name, arguments=row.arguments)
        # With no resolution yet, this is the check that comes before an approval is accepted.
        refusal = refusal_text(resolution) if resolution and resolution.status != "approved" else None
        if refusal is None and not (can_be_gated(self.agent) and (fits(call, [self.agent]) or not row.fits)):
            raise Conflict(
                f"The tool `{row.name}` has been renamed or takes other arguments since this request was made, so it "
                "cannot be approved. Restore the tool, or decline the request.",
                code="tool_changed",
            )
        return Replay(call, row.arguments, row.id, refusal and f"This call was not run. {refusal}")

    def gate(self, context: TurnContext, agent: Any, *, ends_run: bool) -> AbstractContextManager[None]:
        """`ends_run` is false where the model's service keeps the thread, and so must be sent each call's result."""
        if can_be_gated(agent):
            install_gate(agent)
        gate = ToolGate(
            rules=self.rules,
            refer=self._refer,
            is_approved=lambda _, approval: was_put_to_caller(self.turn, approval),
            replay=self._replay,
            ends_run=ends_run,
            unseen=set(self.rules),
        )
        return closed(gate, context)

    async def _refer(self, call_id: str, name: str, arguments: str) -> str:
        waiting = [*(each.row for each in self.turn.referrals if each.waiting), *self._made]
        if row := next((each for each in waiting if (each.name, each.arguments) == (name, arguments)), None):
            self._joined[row.id] = row
        else:
            fitted = fits(Content.from_function_call(call_id, name, arguments=arguments), [self.agent])
            fields = {"kind": "approval", "name": name, "arguments": arguments, "fits": fitted}
            row = await new_referral(self.turn, self.rules[name], len(self._made), **fields)
            self._made.append(row)
        return _WAITING.format(row.id)

    def add_reminder(self, options: dict[str, Any]) -> None:
        """An instruction for this turn, since the calls themselves may have left the model's history."""
        waiting = [f"{each.row.id} (`{each.row.name}`)" for each in self.turn.referrals if each.waiting]
        if waiting:
            reminder = f"These calls have not run, and are waiting for approval: {', '.join(waiting)}."
            options["instructions"] = "\n\n".join(filter(None, [options.get("instructions"), reminder]))

    async def news(self, context: TurnContext) -> list[Message]:
        """The outcomes that this history lacks: of a withdrawal, of a turn that failed, or of one on another branch."""
        notes = []
        for each in self.turn.referrals if self.turn.has_message else ():  # They go in ahead of the message.
            if each.resolution is None or each.waiting or each is self._decided:
                continue
            if each.resolution.status != "approved":
                outcome = f"was not run. {refusal_text(each.resolution)}"
            elif context.ledger and (effect := await context.ledger.outcome(each.row.id)):
                outcome = "was approved, and gave: " + " ".join(part.text or "" for part in result_of(effect))
            else:
                outcome = "was approved, but its turn stopped before it ran. It needs a new approval."
            notes.append(Message("assistant", [f"The call {each.row.name}({each.row.arguments}) {outcome}"]))
            self.told.append(each.row.id)
        return notes

    async def note_pauses(self, pauses: Sequence[Asked]) -> None:
        await expire_later(self.turn, [(each, self.rules.get(each.pause.name)) for each in pauses])

    def conclude(self, context: TurnContext, reply: list[Message]) -> list[ReferralRow]:
        """Tell the caller what is waiting, at the end of `reply`. Returns the referrals to store with the turn."""
        results = {c.call_id for message in reply for c in message.contents if c.type == "function_result"}
        if self._replay and self._replay.call.call_id in results:
            self.told.append(self._replay.identity)
        if waiting := {row.id: row for row in self._made} | self._joined:
            say(context, text := "\n\n".join(map(waiting_text, waiting.values())))
            reply.append(Message("assistant", [text]))
        return self._made
