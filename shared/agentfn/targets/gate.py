"""The gate in front of the tools that a target's `approvals` name. Nothing in an agent can open it.

It has three parts. The outermost middleware decides about each call before the agent's own middleware sees it. The
innermost runs an approved call at most once, with the arguments that were approved. And the wrapper around every tool's
function refuses a named tool that did not come through both.

A chat client's own middleware runs outside all three, so a decided call is also compared with what was recorded.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy, deepcopy
from dataclasses import dataclass, field
from typing import Any

import msgspec
from agent_framework import (
    AgentMiddlewareLayer,
    ChatContext,
    ChatMiddleware,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationContext,
    FunctionMiddleware,
    FunctionTool,
    Message,
    MiddlewareFailure,
    MiddlewareTermination,
    ResponseStream,
)
from agent_framework.exceptions import ToolExecutionException

from agentfn.errors import SetupError
from agentfn.messages import to_json
from agentfn.targets import framework
from agentfn.targets.approved_call import CHANGED
from agentfn.targets.base import CONTEXT, OPEN_GATE, ApprovalRule, TurnContext
from agentfn.targets.guard import install, run_once

_NOT_APPROVED = "The call was not run, because it needs an approval that it does not have."
_NOT_RECORDABLE = (
    "`{}` cannot wait for approval, because its arguments change when they are stored as JSON and validated again. "
    "Give it no secret types, and no validator that changes a value a second time."
)

_PASS: ContextVar[tuple[object, str | None] | None] = ContextVar("agentfn_pass", default=None)
"""For the call under way, if it was let in: its arguments, and its name in the ledger unless `ToolGuard` has one."""


@dataclass(frozen=True, slots=True)
class Replay:
    """A referred call that is made again, in the model's place, now that it has been decided."""

    call: Content
    arguments: str
    """As the approver saw them. Middleware can reach those in `call`."""
    identity: str
    refusal: str | None
    """What the model is told in place of a result, if the call may not run."""


@dataclass(slots=True, kw_only=True)
class ToolGate:
    """One turn's gate."""

    rules: Mapping[str, ApprovalRule]
    refer: Callable[[str, str, str], Awaitable[str]] | None = None
    """Given an agent's call id, tool name and arguments, it returns what the model is told. A workflow pauses."""
    is_approved: Callable[[ApprovalRule, str], bool]
    """Whether the framework's approval with this id was given by someone who may give it."""
    replay: Replay | None = None
    ends_run: bool = True
    unseen: set[str] = field(default_factory=set)
    """The names that only a context provider can supply, until the model has been offered them."""
    replayed: bool = False
    entered: FunctionInvocationContext | None = None
    """The replayed call, once it has come. Another with its id is the model's own, and has no approval."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def replay_for(self, context: FunctionInvocationContext) -> Replay | None:
        """The replay, if this is its call, for the first time or because the client's middleware tries it again."""
        call = framework.call_id_of(context), context.function.name
        if self.replay and self.entered is None and (self.replay.call.call_id, self.replay.call.name) == call:
            self.entered = context
        return self.replay if self.entered is context else None


GATE: ContextVar[ToolGate | None] = ContextVar("agentfn_gate", default=None)


@contextmanager
def closed(gate: ToolGate, running: TurnContext) -> Iterator[None]:
    running.gated = {*gate.rules, *([gate.replay.call.name or ""] if gate.replay else ())}
    token = GATE.set(gate)
    try:
        yield
    finally:
        GATE.reset(token)


def install_gate(agent: Any) -> None:
    install(agent)
    if _ENTRANCE not in agent.middleware:
        agent.middleware = [_MODEL_SIDE, _ENTRANCE, *agent.middleware, _EXIT]


def can_be_gated(agent: Any) -> bool:
    return isinstance(agent, AgentMiddlewareLayer) and isinstance(getattr(agent, "client", None), ChatMiddlewareLayer)


def no_such_tool(target: str, names: Iterable[str]) -> SetupError:
    return SetupError(
        f"`approvals` of `{target}` names `{min(names)}`, and it has no tool of that name that agentfn runs. Check the "
        "spelling. The tool must belong to an `Agent` on a chat client, and not to a sub-agent or the model's service."
    )


class _ModelSide(ChatMiddleware):
    """Gives each named tool the approval mode that its rule needs, and makes a decided call in the model's place."""

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        if (gate := GATE.get()) is None or (running := CONTEXT.get()) is None:
            return await call_next()
        tools = (context.options or {}).get("tools") or []  # This run's own list, which its calls are looked up in.
        for index, tool in enumerate(tools):
            if isinstance(tool, FunctionTool) and tool.name in running.gated:
                gate.unseen.discard(tool.name)
                rule = gate.rules.get(tool.name)
                pauses = rule is not None and not (rule.refer and gate.refer)
                if gate.replay and not gate.replayed and gate.replay.call.name == tool.name:
                    pauses = False
                if (tool.approval_mode == "always_require") != pauses:
                    tools[index] = copy(tool)
                    tools[index].approval_mode = "always_require" if pauses else "never_require"
        if gate.unseen and gate.refer:
            raise no_such_tool(running.turn.request.target, gate.unseen)
        if gate.replay is None or gate.replayed:
            return await call_next()
        gate.replayed, context.result = True, _as_response([gate.replay.call], context.stream)
        return None


def _as_response(contents: list[Content], stream: bool) -> Any:
    async def updates() -> AsyncIterator[ChatResponseUpdate]:
        yield ChatResponseUpdate(role="assistant", contents=contents, finish_reason="tool_calls")

    if stream:
        return ResponseStream(updates(), finalizer=ChatResponse.from_updates)
    return ChatResponse(messages=[Message("assistant", contents)], finish_reason="tool_calls")


class _Entrance(FunctionMiddleware):
    async def process(self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]) -> None:
        if (gate := GATE.get()) is None or (running := CONTEXT.get()) is None:
            return await call_next()
        name, call_id, identity = context.function.name, framework.call_id_of(context), None
        if replay := gate.replay_for(context):
            if replay.refusal or not _has_arguments(context, replay.arguments):
                running.output.hide(call_id)
                context.result = replay.refusal or CHANGED
                return None
            identity = replay.identity
        elif (rule := gate.rules.get(name)) and rule.refer and gate.refer:
            return await self._refer(gate, running, context)
        elif rule and not ((approval := framework.approval_of(context)) and gate.is_approved(rule, approval.id or "")):
            raise ToolExecutionException(_NOT_APPROVED)
        token = _PASS.set((deepcopy(context.arguments), identity) if name in running.gated else None)
        try:
            return await call_next()
        finally:
            _PASS.reset(token)

    async def _refer(self, gate: ToolGate, running: TurnContext, context: FunctionInvocationContext) -> None:
        assert gate.refer is not None
        call_id = framework.call_id_of(context)
        running.output.hide(call_id)
        if (arguments := _as_json_text(context)) is None:  # The model corrects them, and no one is asked in vain.
            context.result = (
                f"Error: The arguments do not fit `{context.function.name}`. Check them against its schema."
            )
            return
        try:
            if not _has_arguments(context, arguments):
                raise SetupError(_NOT_RECORDABLE.format(context.function.name))
            async with gate.lock:
                context.result = await gate.refer(call_id, context.function.name, arguments)
        except Exception as error:  # The framework would show any other error to the model, and go on.
            raise MiddlewareFailure("The call could not be sent for approval.") from error
        if gate.ends_run:
            raise MiddlewareTermination


class _Exit(FunctionMiddleware):
    async def process(self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]) -> None:
        if (running := CONTEXT.get()) is None or (admitted := _PASS.get()) is None:
            return await call_next()
        arguments, identity = admitted
        if context.arguments != arguments:
            context.result = CHANGED
            return None
        token = OPEN_GATE.set(context.function.name)
        try:
            if identity is None or running.ledger is None:
                return await call_next()
            with running.shield():
                return await run_once(running, running.ledger, identity, context, call_next)
        finally:
            OPEN_GATE.reset(token)


def _as_json_text(context: FunctionInvocationContext) -> str | None:
    """A call's arguments as a model would send them, always in the same order. `None` if its tool refuses them."""
    tool, arguments = context.function, dict(context.arguments)
    if not set(tool.parameters().get("required", ())) <= arguments.keys() and tool.input_model is None:
        return None
    if tool.input_model is not None:
        try:
            checked = tool.input_model.model_validate(arguments, by_name=True)
        except ValueError:
            return None
        arguments = checked.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return to_json(arguments, sort=True).decode()


def _has_arguments(context: FunctionInvocationContext, recorded: str) -> bool:
    """Values are compared, and not their text, since a set has another order in each process."""
    both: list[Any] = [dict(context.arguments), msgspec.json.decode(recorded)]
    if (model := context.function.input_model) is not None:
        try:
            both = [model.model_validate(each, by_name=True).model_dump(exclude_unset=True) for each in both]
        except ValueError:
            return False
    return bool(both[0] == both[1])


_MODEL_SIDE, _ENTRANCE, _EXIT = _ModelSide(), _Entrance(), _Exit()
