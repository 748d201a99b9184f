"""One turn of a workflow: a fresh run, or a resume from the checkpoint of the turn before."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import msgspec
from agent_framework import (
    AgentExecutorRequest,
    Message,
    SubWorkflowRequestMessage,
    Workflow,
    WorkflowCheckpoint,
    WorkflowExecutor,
    WorkflowRunState,
)

from agentfn.errors import Conflict, Invalid, SetupError
from agentfn.messages import as_json
from agentfn.request import Request
from agentfn.targets import attachments, checkpoints, framework
from agentfn.targets.agent_source import resolve
from agentfn.targets.base import Outcome, Run, Target
from agentfn.targets.composition import refuse_nested_approvals, refuse_shared_state
from agentfn.targets.guard import guard_agents_in
from agentfn.targets.options import declare, refuse_taken_names
from agentfn.targets.typed import from_json, members, schema_of, takes_messages
from agentfn.targets.workflow_events import Narrator
from agentfn.targets.workflow_pauses import Replies, asked_in, give_up, read_replies
from agentfn.threads.records import Progress
from agentfn.transcript import settle
from agentfn.turn import Text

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
        """The JSON Schema of a typed start."""
        kinds = _start_types(self._sample) if self._sample else [str]
        if any(kind in (str, Message, AgentExecutorRequest, Any, object) or takes_messages(kind) for kind in kinds):
            return None
        return schema_of(kinds[0]) if len(kinds) == 1 else {"anyOf": [schema_of(kind) for kind in kinds]}

    async def check(self, request: Request) -> None:
        await super().check(request)
        if self._sample and request.thread is None and request.parent is None:
            _start(self._sample, request.input, [], request.input)

    async def run(self, run: Run) -> Outcome:
        workflow, options = await self._build(), self.allowed_options(run.request)
        agents = [agent for step in checkpoints.executors_of(workflow) for agent in guard_agents_in(step)]
        apis = {api for agent in agents for api in attachments.apis_of(getattr(agent, "client", None))}
        run.input = attachments.deliverable(run.input, apis)
        for agent in agents:
            refuse_taken_names(options.get("tools", ()), getattr(agent, "default_options", {}).get("tools", ()))
        arguments: dict[str, Any] = {"tools": declare(options["tools"])} if options.get("tools") else {}

        paused = self._load(run.past.state, workflow) if run.past.asked else None
        replies = await _reply(run, workflow, paused)
        if run.progress:
            if (reached := self._load(run.progress.checkpoint, workflow)) is None:
                raise Conflict("The workflow changed while this turn ran. Send it again.", code="workflow_changed")
            run.usage = run.progress.usage
            arguments |= {"checkpoint_id": "reached", "checkpoint_storage": checkpoints.storage_of(workflow, reached)}
        elif paused and replies.responses:
            await checkpoints.restore(workflow, paused)
            arguments["responses"] = replies.responses
        else:
            history = settle([*run.past.messages(), *replies.said, *run.input])
            arguments["message"] = _start(workflow, history, _preamble(run, options), run.input)
        run.begin()

        narrator = Narrator(run.output, msgspec.json.decode(run.progress.value) if run.progress else None)
        await self._drive(run, workflow, arguments, narrator)
        state, asked = b"", []
        if workflow.status == WorkflowRunState.IDLE_WITH_PENDING_REQUESTS:
            checkpoint, state = await checkpoints.take(workflow, self.allowed)
            asked = asked_in(run, checkpoint, replies)
        said = [part for part in run.output.parts if isinstance(part, Text) and not part.progress]
        return Outcome(
            input=[*replies.said, *run.input],
            reply=[Message("assistant", [part.text]) for part in said],
            state=state,
            asked=asked,
            answers=replies.answers,
            value=narrator.value,
        )

    async def _drive(self, run: Run, workflow: Workflow, arguments: dict[str, Any], narrator: Narrator) -> None:
        async with workflow.run(stream=True, **arguments) as events:
            async for event in events:
                if event.type == "executor_invoked":
                    run.tools_ran = True  # A step is the user's code, and may have any effect.
                narrator.tell(event)
                if event.type == "superstep_completed":
                    narrator.release()
                    if run.save:  # The workflow stands still until its next event is asked for.
                        _, checkpoint = await checkpoints.take(workflow, self.allowed)
                        value = msgspec.json.encode(as_json(narrator.value))
                        await run.save(
                            Progress(checkpoint=checkpoint, parts=run.output.count, usage=run.usage, value=value)
                        )
        narrator.release()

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
        if first.graph_signature_hash != second.graph_signature_hash:
            raise SetupError(
                f"The factory of `{self.name}` builds a different graph each time, so no pause could be resumed. "
                "Give every agent a name and every executor a fixed id."
            )
        self._sample = first

    def _load(self, encoded: bytes, workflow: Workflow) -> WorkflowCheckpoint | None:
        """`None` if the app has changed so that the checkpoint no longer fits it."""
        try:
            checkpoint = checkpoints.load(encoded, self.allowed)
        except Exception:  # A class has gone, changed, or is no longer allowed.
            return None
        return checkpoint if checkpoint.graph_signature_hash == workflow.graph_signature_hash else None


async def _reply(run: Run, workflow: Workflow, paused: WorkflowCheckpoint | None) -> Replies:
    if not run.past.asked or run.ledger is None:
        return Replies()
    replies, verdicts = read_replies(run, paused)
    if replies.responses:
        # Its steps may have effects of their own, so a repeated answer gets the first turn, and not a second run.
        if not await run.ledger.record(verdicts, once=True):
            return replies
        replies, verdicts = Replies(), []
    _start(workflow, run.input, [], run.input)  # Refuse a bad start before the pauses are given up for it.
    replies.said += await give_up(run, run.ledger, verdicts)
    return replies


def _surface_nested_requests(workflow: Workflow) -> None:
    """The framework drops a nested workflow's request if no step handles it. Such a request goes to the caller."""
    for outer in checkpoints.workflows_in(workflow):
        steps = outer.get_executors_list()
        nested = [step for step in steps if isinstance(step, WorkflowExecutor)]
        if nested and not any(SubWorkflowRequestMessage in step.input_types for step in steps if step not in nested):
            for step in nested:
                framework.pass_requests_on(step)


def _preamble(run: Run, options: dict[str, Any]) -> list[Message]:
    given = (("system", options.get("instructions")), ("user", run.request.context))
    return [Message(role, [text]) for role, text in given if text]


def _start_types(workflow: Workflow) -> list[Any]:
    return [member for kind in workflow.input_types for member in members(kind)]


def _start(workflow: Workflow, history: list[Message], preamble: list[Message], new: list[Message]) -> Any:
    """What the start takes: the transcript, the last message or its text, or validated JSON."""
    kinds, transcript = _start_types(workflow), [*preamble, *history]
    if type(workflow.get_start_executor()).__name__ == "MagenticOrchestrator":
        return [_as_one_task(transcript)]
    if any(map(takes_messages, kinds)):
        return transcript
    if AgentExecutorRequest in kinds:
        return AgentExecutorRequest(transcript)
    last = next((message for message in reversed(new) if message.role == "user"), None)
    if last is None:
        raise Invalid("This workflow starts from a user's message, and the input has none.", param="input")
    if Message in kinds:
        return last
    if any(map(attachments.is_attachment, last.contents)):
        raise attachments.refused("This workflow's start takes no attachment.")
    if any(kind in (str, Any, object) for kind in kinds):
        return last.text
    return _typed_start(kinds, last.text)


def _typed_start(kinds: list[Any], text: str) -> Any:
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        value = text
    problems = []
    for kind in kinds:
        try:
            return from_json(kind, value)
        except ValueError as error:
            problems.append(str(error))
    schema = msgspec.json.encode(schema_of(kinds[0])).decode()
    raise Invalid(f"This workflow starts from JSON that fits {schema}. {'; '.join(problems)}.", param="input")


def _as_one_task(transcript: list[Message]) -> Message:
    """Magentic refuses more than one message."""
    *earlier, last = transcript
    if not earlier:
        return last
    before = "\n".join(f"{message.role}: {message.text}" for message in earlier if message.text)
    files = [content for message in earlier for content in message.contents if attachments.is_attachment(content)]
    return Message("user", [f"The conversation so far:\n{before}\n\nThe task:\n", *last.contents, *files])
