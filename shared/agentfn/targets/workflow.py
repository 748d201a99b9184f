"""One turn of a workflow: a fresh run, or a resume from the checkpoint of the turn before."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import msgspec
from agent_framework import (
    Message,
    SubWorkflowRequestMessage,
    Workflow,
    WorkflowCheckpoint,
    WorkflowExecutor,
    WorkflowRunState,
)

from agentfn import telemetry
from agentfn.blocking import resolve
from agentfn.errors import Conflict, SetupError
from agentfn.messages import as_json
from agentfn.models.window import PINNED
from agentfn.request import TurnRequest
from agentfn.targets import attachments, checkpoints, framework
from agentfn.targets.agent_pauses import note_decision
from agentfn.targets.base import Outcome, Plan, Target, TurnContext, TurnInput
from agentfn.targets.composition import refuse_nested_approvals, refuse_shared_state
from agentfn.targets.guard import chat_agents_in, has_guardrails, install
from agentfn.targets.options import declare, refuse_taken_names
from agentfn.targets.storage_rules import refuse_outside_storage
from agentfn.targets.trimming import Trimming
from agentfn.targets.workflow_events import EventWriter
from agentfn.targets.workflow_pauses import Replies, asked_in, may_go_on, notes_on_tools_that_ran, read_replies
from agentfn.targets.workflow_start import start_message, start_schema
from agentfn.threads.records import Progress, ReferralRow
from agentfn.transcript import settle
from agentfn.turn import Text

if TYPE_CHECKING:
    from agentfn.targets.workflow_referrals import WorkflowReferrals

WorkflowFactory = Callable[[], Workflow | Awaitable[Workflow]]


@dataclass(kw_only=True, eq=False)
class WorkflowTarget(Target):
    kind: ClassVar[Literal["agent", "workflow"]] = "workflow"
    factory: WorkflowFactory
    allowed: frozenset[str]
    _sample: Workflow | None = field(default=None, init=False, repr=False)
    """One build that is never run. It shows what the start takes, and that the factory is sound."""

    def __post_init__(self) -> None:
        if isinstance(self.factory, Workflow) or not callable(self.factory):
            raise SetupError(
                f"`{self.name}` needs a function that builds its workflow. A built one would carry one caller's "
                "state to the next."
            )
        # A factory that is async, or needs `current_turn()`, is checked in its first turn instead.
        with contextlib.suppress(RuntimeError):
            if inspect.iscoroutine(first := self.factory()):
                first.close()
            else:
                self._check_pair(first, self.factory())

    async def probe(self) -> None:
        await self._build()

    @property
    def input_schema(self) -> dict[str, Any] | None:
        return start_schema(self._sample) if self._sample else None

    async def check(self, request: TurnRequest) -> None:
        await super().check(request)
        if self._sample and request.thread is None and request.parent is None:
            start_message(self._sample, request.input, [], request.input)

    async def prepare(self, turn: TurnInput, cleanup: AsyncExitStack) -> Plan:
        workflow, options = await self._build(), self.allowed_options(turn.request)
        agents = [agent for step in checkpoints.executors_of(workflow) for agent in chat_agents_in(step)]
        apis = {api for agent in agents for api in attachments.apis_of(getattr(agent, "client", None))}
        turn = replace(turn, messages=attachments.deliverable(turn.messages, apis))
        for agent in agents:
            refuse_taken_names(options.get("tools", ()), getattr(agent, "default_options", {}).get("tools", ()))

        paused = self._load(turn.past.state, workflow) if turn.past.asked or may_go_on(turn) else None
        referrals = None
        if self.rules or turn.referrals:
            from agentfn.targets.workflow_referrals import WorkflowReferrals

            referrals = WorkflowReferrals(turn, self.rules, paused)
            if isinstance(decided := referrals.decided() if turn.request.resolves else turn, Plan):
                return decided
            turn = decided
        message_may_answer = referrals is None or referrals.message_may_answer
        replies, reached = read_replies(turn, paused, agents, message_may_answer=message_may_answer), None
        if turn.progress and (reached := self._load(turn.progress.checkpoint, workflow)) is None:
            raise Conflict("The workflow changed while this turn ran. Send it again.", code="workflow_changed")
        if not replies.responses:
            start_message(workflow, turn.messages, [], turn.messages or turn.past.unanswered)
        compacts = any(getattr(agent, "compaction_strategy", None) for agent in agents)
        trimming = Trimming(turn, self, allowed=not compacts)
        prepared = _PreparedWorkflow(
            turn, workflow, agents, self.allowed, options, replies, paused, reached, trimming, referrals
        )
        # Its steps may have effects of their own, so a repeated answer gets the first turn, and not a second run.
        return Plan(prepared.execute, replies.verdicts, once=bool(replies.responses and turn.past.asked))

    async def _build(self) -> Workflow:
        workflow: Workflow = await resolve(self.factory())
        if self._sample is None:
            self._check_pair(await resolve(self.factory()), workflow)
        _surface_nested_requests(workflow)
        return workflow

    def _check_pair(self, first: Any, second: Any) -> None:
        if not isinstance(first, Workflow):
            raise SetupError(f"The factory of `{self.name}` returned a {type(first).__name__}, and not a Workflow.")
        refuse_shared_state(self.name, first, second)
        refuse_nested_approvals(self.name, first)
        refuse_outside_storage(self.name, first)
        if first.graph_signature_hash != second.graph_signature_hash:
            raise SetupError(
                f"The factory of `{self.name}` builds a different graph each time, so no pause could be resumed. "
                "Give every agent a name and every executor a fixed id."
            )
        if self.rules:
            from agentfn.targets.workflow_referrals import check_rules

            check_rules(self.name, self.rules, first)
        self._sample = first

    def _load(self, encoded: bytes, workflow: Workflow) -> WorkflowCheckpoint | None:
        """`None` if the app has changed so that the checkpoint no longer fits it. The log then says how."""
        try:
            checkpoint = checkpoints.load(encoded, self.allowed)
        except Exception as error:
            telemetry.log.warning("A checkpoint of %s cannot be loaded: %s", self.name, checkpoints.why_not(error))
            return None
        if checkpoint.graph_signature_hash != workflow.graph_signature_hash:
            telemetry.log.warning(
                "A checkpoint of %s cannot be loaded: its executors or edges have changed.", self.name
            )
            return None
        return checkpoint


@dataclass(slots=True)
class _PreparedWorkflow:
    turn: TurnInput
    workflow: Workflow
    agents: list[Any]
    allowed: frozenset[str]
    options: dict[str, Any]
    replies: Replies
    paused: WorkflowCheckpoint | None
    """The checkpoint of the turn before, if that paused, or waits for the next message."""
    reached: WorkflowCheckpoint | None
    """The checkpoint after the last step that an earlier attempt at this turn finished."""
    trimming: Trimming
    referrals: "WorkflowReferrals | None"

    async def execute(self, context: TurnContext) -> Outcome:
        turn, workflow, replies = self.turn, self.workflow, self.replies
        if context.overruled and replies.responses:  # The request has had another answer, so the message starts afresh.
            replies = Replies()
        if not replies.responses:
            replies.said += await notes_on_tools_that_ran(context)
        for asked_id, (request, decision) in replies.decisions.items():
            note_decision(context, asked_id, request, decision)
        for agent in self.agents:
            install(agent)
        context.so_far.input, context.so_far.screened = lambda: turn.messages, any(map(has_guardrails, self.agents))

        writer = EventWriter(context.output, msgspec.json.decode(turn.progress.value) if turn.progress else None)
        if not (replies.responses and turn.past.asked):  # A run that has spent an answer must finish.
            context.if_interrupted = lambda: self._outcome(context, replies)
        with self.referrals.gate(context, self.agents) if self.referrals else contextlib.nullcontext():
            await self._drive(context, await self._run_arguments(context, replies), writer)
        context.if_interrupted = lambda: None
        state, asked, made = b"", [], list[ReferralRow]()
        if workflow.status == WorkflowRunState.IDLE_WITH_PENDING_REQUESTS:
            checkpoint, state = await checkpoints.take(workflow, self.allowed)
            asked = asked_in(turn, checkpoint, replies, self.agents)
            if not asked and PINNED.encode() in state:  # Instructions and context hold for one turn of a handoff.
                state = checkpoints.without_messages(checkpoint, PINNED)
            if self.referrals:
                asked, made = await self.referrals.refer(context, asked, checkpoint)
        outcome = replace(self._outcome(context, replies), cut_short=writer.cut_short)
        return replace(outcome, state=state, asked=asked, value=writer.value, referrals=made)

    def _outcome(self, context: TurnContext, replies: Replies) -> Outcome:
        said = [part for part in context.output.parts if isinstance(part, Text) and not part.progress]
        return Outcome(
            input=[*replies.said, *self.turn.messages],
            reply=[Message("assistant", [part.text]) for part in said],
            answers=replies.answers,
            cut=self.trimming.cut([*replies.said, *self.turn.messages]),
            told=self.referrals.told if self.referrals else (),
        )

    async def _run_arguments(self, context: TurnContext, replies: Replies) -> dict[str, Any]:
        """What `Workflow.run` is given: a step to go on from, the answers to its requests, or a message to start."""
        turn, options = self.turn, self.options
        arguments: dict[str, Any] = {"tools": declare(options["tools"])} if options.get("tools") else {}
        context.models.window = self.trimming.open_window()
        if self.reached:
            return arguments | {"checkpoint_id": "reached", "checkpoint_storage": checkpoints.storage_of(self.reached)}
        given = (("system", options.get("instructions")), ("user", turn.request.context))
        preamble = [Message(role, [text], message_id=PINNED) for role, text in given if text]
        if self.paused and replies.responses:
            await checkpoints.restore(self.workflow, self.paused)
            if not turn.past.asked:  # A handoff is given its next message.
                return arguments | {"responses": {key: [*preamble, *turn.messages] for key in replies.responses}}
            return arguments | {"responses": replies.responses}
        earlier, new = self.trimming.history(), [*replies.said, *turn.messages]
        context.models.window = window = self.trimming.window(earlier, new)
        history = [*window.apply(settle([*earlier, *new]))]
        new = turn.messages or turn.past.unanswered
        return arguments | {"message": start_message(self.workflow, history, preamble, new)}

    async def _drive(self, context: TurnContext, arguments: dict[str, Any], writer: EventWriter) -> None:
        async with self.workflow.run(stream=True, **arguments) as events:
            async for event in events:
                if event.type == "executor_invoked":
                    context.tools_ran = True  # A step is the user's code, and may have any effect.
                writer.add(event)
                if event.type == "superstep_completed":
                    writer.release()
                    if context.save:  # The workflow stands still until its next event is asked for.
                        _, checkpoint = await checkpoints.take(self.workflow, self.allowed)
                        parts, value = context.output.count, msgspec.json.encode(as_json(writer.value))
                        await context.save(
                            Progress(checkpoint=checkpoint, parts=parts, usage=context.meter.total(), value=value)
                        )
        writer.release()


def _surface_nested_requests(workflow: Workflow) -> None:
    """The framework drops a nested workflow's request if no step handles it. Such a request goes to the caller."""
    for outer in checkpoints.workflows_in(workflow):
        steps = outer.get_executors_list()
        nested = [step for step in steps if isinstance(step, WorkflowExecutor)]
        if nested and not any(SubWorkflowRequestMessage in step.input_types for step in steps if step not in nested):
            for step in nested:
                framework.pass_requests_on(step)
