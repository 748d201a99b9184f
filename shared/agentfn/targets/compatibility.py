"""The check that a minor version of Agent Framework that agentfn has not been tested on still works with it.

It resumes an agent's approval and a workflow's checkpoint that version 1.26 made, through the code that resumes real
ones. `compatibility.json` holds the two, and never changes.
"""

import asyncio
import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, nullcontext
from importlib.resources import files
from typing import Any

import agent_framework
import msgspec
from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    Message,
    ResponseStream,
    Workflow,
    WorkflowBuilder,
    tool,
)

from agentfn.errors import SetupError
from agentfn.identity import Caller
from agentfn.ids import TurnRef
from agentfn.models.call import ModelCalls
from agentfn.request import make_request
from agentfn.settings import Settings
from agentfn.targets import framework
from agentfn.targets.agent import AgentTarget
from agentfn.targets.agent_source import AgentSource
from agentfn.targets.base import CONTEXT, Target, TurnContext, TurnInput
from agentfn.targets.checkpoints import allow_list
from agentfn.targets.guard import wrap_framework_calls
from agentfn.targets.output import Output
from agentfn.targets.usage import UsageMeter
from agentfn.targets.workflow import WorkflowTarget
from agentfn.threads.history import Past
from agentfn.threads.owner import Owner
from agentfn.threads.records import TurnRow
from agentfn.turn import Text, Usage

Samples = dict[str, tuple[TurnRow, bytes]]
"""For each sample target, its paused turn and the state that went with it."""


@functools.cache
def require_compatible() -> None:
    # On a thread, because the app may be importing under an event loop that is already running.
    with ThreadPoolExecutor(1) as thread:
        problem = thread.submit(lambda: asyncio.run(_first_problem())).result()
    if problem:
        raise SetupError(
            f"agentfn does not work with agent-framework-core {agent_framework.__version__}: {problem}. "
            f"Upgrade agentfn, or install 'agent-framework-core=={framework.TESTED_MINORS[-1]}.*'."
        )


def sample_targets() -> list[Target]:
    return [
        AgentTarget(name="approval", source=AgentSource("approval", _agent, per_turn=False)),
        WorkflowTarget(name="checkpoint", factory=_workflow, allowed=allow_list(())),
    ]


async def _first_problem() -> str | None:
    step = "building a sample agent"
    try:
        if missing := framework.missing_names():
            return f"it has no {', '.join(missing)}"
        if framework.agent_behind(_agent().as_tool()) is None:
            return "its as_tool() no longer shows which agent a tool runs"
        samples = msgspec.json.decode(files(__package__).joinpath("compatibility.json").read_bytes(), type=Samples)
        for target in sample_targets():
            step = f"resuming a stored {target.name}"
            if not await _resumes(target, *samples[target.name]):
                return f"{step} gave a wrong result"
    except Exception as error:
        return f"{step} failed with {error.__cause__ or error!r}"
    return None


async def _resumes(target: Target, paused: TurnRow, state: bytes) -> bool:
    """Whether approving the paused call runs the tool, with the history before it, and counts the model's tokens."""
    answers = {paused.asked[0].pause.id: True}
    turn = TurnInput(
        ref=TurnRef("0" * 32, 2, "0" * 12),
        request=make_request(target.name, Caller("sample"), Owner.of("sample", None), 0, None, {"answers": answers}),
        session_id="sample",
        past=Past([paused], paused, state),
        messages=[],
        answers=answers,
    )
    output, meter = Output(lambda _: None, streaming=False), UsageMeter(Usage())
    models = ModelCalls(Settings().model_seconds, (), meter.add)
    context = TurnContext(turn=turn, output=output, meter=meter, models=models, ledger=None, shield=nullcontext)
    wrap_framework_calls()
    async with AsyncExitStack() as cleanup:
        plan = await target.prepare(turn, cleanup)
        CONTEXT.set(context)
        await plan.execute(context)
    said = [part.text for part in output.parts if isinstance(part, Text)]
    return said[-1:] == ["go, paid"] and context.tools_ran and meter.total().input_tokens > 0


def _agent() -> Agent[Any]:
    return Agent(
        _SampleClient(), name="payer", tools=[tool(lambda: "paid", name="pay", approval_mode="always_require")]
    )


def _workflow() -> Workflow:
    return WorkflowBuilder(name="sample", start_executor=_agent()).build()


class _SampleClient(FunctionInvocationLayer[Any], ChatMiddlewareLayer[Any], BaseChatClient[Any]):
    """Calls `pay`, and then answers with the first message that it was sent and the tool's result."""

    def _inner_get_response(
        self, *, messages: Sequence[Message], stream: bool, options: Mapping[str, Any], **kwargs: Any
    ) -> Any:
        result = messages[-1].contents[0].result
        content = (
            Content.from_text(f"{messages[0].text}, {result}") if result else Content.from_function_call("1", "pay")
        )
        usage = Content.from_usage({"input_token_count": 1})

        async def updates() -> Any:
            yield ChatResponseUpdate(role="assistant", contents=[content, usage])

        response: Any = ResponseStream(updates(), finalizer=ChatResponse.from_updates)
        return response if stream else response.get_final_response()
