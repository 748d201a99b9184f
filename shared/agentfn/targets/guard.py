"""What agentfn puts around an agent's tool calls and model calls. Outside a turn, none of it does anything."""

import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from agent_framework import (
    AgentMiddlewareLayer,
    BaseChatClient,
    ChatContext,
    ChatMiddleware,
    Content,
    ContextProvider,
    FunctionInvocationContext,
    FunctionMiddleware,
    FunctionTool,
    HistoryProvider,
    Message,
    MiddlewareFailure,
    MiddlewareTermination,
    RawAgent,
    SessionContext,
)
from agent_framework.exceptions import ToolExecutionException, UserInputRequiredException

from agentfn import telemetry
from agentfn.blocking import in_thread, resolve
from agentfn.errors import AgentfnError, SetupError
from agentfn.memory_share import MemoryShare
from agentfn.messages import decode_messages, encode_messages
from agentfn.targets import framework
from agentfn.targets.answers import reason_text, tool_changed
from agentfn.targets.approved_call import approved_call, as_approved
from agentfn.targets.base import CONTEXT, OPEN_GATE, TurnContext, TurnInput
from agentfn.targets.composition import refuse_another_turns_workflow
from agentfn.targets.storage_rules import refuse_providers
from agentfn.threads.ledger import Ledger
from agentfn.threads.records import Effect
from agentfn.transcript import NO_RESULT, settle

_FAILED = "Error: Function failed."
UNKNOWN_OUTCOME = (
    "The outcome of this call is unknown: it started, and its server stopped before it gave a result. "
    "It may or may not have taken effect. It was not run again."
)


class ToolGuard(FunctionMiddleware):
    """Notes each tool that runs, and runs an approved one at most once, in all branches together."""

    async def process(self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]) -> None:
        if (running := CONTEXT.get()) is None:
            return await call_next()
        approval = framework.approval_of(context)
        source, name = (approval.id or "") if approval else "", context.function.name
        call_id, approval_id = framework.call_id_of(context), running.approved.get(source)
        share, tool = MemoryShare.current(), (running.turn.request.target, name)
        expected = await share.expect_result(tool) if share else 0
        running.output.tool_starts(call_id, name, context.arguments, approval_id, running.announces_tools)
        running.so_far.tool_starts(call_id, name, context.arguments)
        try:
            if approval is None or running.ledger is None or not running.turn.past.asked:
                running.tools_ran = True
                await call_next()
            else:
                with running.shield():
                    await run_once(running, running.ledger, effect_identity(running.turn, source), context, call_next)
            running.so_far.tool_ends(call_id, context.result, failed=False)
            if share:
                await share.add_result(tool, _size_of(context.result), expected)
            return None
        except _LedgerFailed as error:
            # The framework would show any other error to the model, and go on.
            raise MiddlewareFailure("The ledger could not be written.") from error.__cause__
        except Exception as error:
            running.so_far.tool_ends(call_id, _FAILED, failed=True)
            if share:  # Frees the room that was kept for a result.
                await share.add_result(tool, 0, expected)
            if isinstance(error, ToolExecutionException) and framework.is_sub_agent_approval(error):
                advice = f"The sub-agent behind `{name}` asked for an approval. Put the approval on `{name}` itself."
                raise MiddlewareFailure("A sub-agent cannot pause.") from SetupError(advice)
            raise


def _size_of(result: object) -> int:
    contents = result if isinstance(result, list) else [result]
    return sum(sys.getsizeof(each.text or each.uri if isinstance(each, Content) else each) for each in contents)


class _LedgerFailed(Exception):
    pass


def effect_identity(turn: TurnInput, source: str) -> str:
    """Names a call in the same way in every branch: by the turn that made it, and the framework's id for it."""
    # The framework holds back the plain calls that came with an approval, and releases them as approved.
    asked = next((each for each in turn.past.asked if source and each.source == source), turn.past.asked[0])
    return f"{asked.origin}/{source}"


async def run_once(
    running: TurnContext,
    ledger: Ledger,
    identity: str,
    context: FunctionInvocationContext,
    call: Callable[[], Awaitable[None]],
) -> None:
    earlier = await _in_ledger(ledger.begin(identity))
    running.tools_ran = True
    if earlier is not None:
        if earlier.failed:
            raise ToolExecutionException("The tool failed when it ran for an earlier answer.")
        context.result = result_of(earlier)
        return
    try:
        with approved_call(context):
            await call()
    except MiddlewareTermination:
        await _in_ledger(ledger.finish(identity, _encode(context.result), failed=False))
        raise
    except Exception:
        await _in_ledger(ledger.finish(identity, _encode(_FAILED), failed=True))
        raise
    await _in_ledger(ledger.finish(identity, _encode(context.result), failed=False))


async def _in_ledger(write: Awaitable[Effect | None]) -> Effect | None:
    """Keeps the ledger's errors apart from those that the tool itself may raise."""
    try:
        return await write
    except AgentfnError as error:
        raise _LedgerFailed from error


def result_of(effect: Effect) -> list[Content]:
    return [Content.from_text(UNKNOWN_OUTCOME)] if effect.result is None else decode_messages(effect.result)[0].contents


def _encode(result: Any) -> bytes:
    return encode_messages([Message("tool", FunctionTool.parse_result(result))])


class TranscriptGuard(ChatMiddleware):
    """Makes what the model is sent after a pause valid and true.

    The framework puts an answer's result after any text that came with it, which models refuse. It has no place for
    the reason of a refusal. And if an approved tool no longer exists, it passes over the call in silence.
    """

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        if (running := CONTEXT.get()) is not None:
            # A service that keeps the thread is sent results without their calls.
            if not (context.options or {}).get("conversation_id"):
                context.messages = settle(list(context.messages))
            if running.must_run or running.reasons:
                context.messages = [*context.messages, *_complete_answers(running, context.messages)]
        await call_next()


def _complete_answers(running: TurnContext, messages: Sequence[Message]) -> list[Message]:
    """Check that each approved call ran, and add each reason to its refusal. Returns any messages to send as well."""
    more = []
    for content in (content for message in reversed(messages) for content in message.contents):
        call_id = (content.function_call or content).call_id or ""
        if content.type == "function_result":
            if (name := running.must_run.pop(call_id, None)) and content.result == NO_RESULT:
                raise tool_changed(name)
            if reason := running.reasons.pop(call_id, None):  # In place, so that history has it too.
                content.result = f"{content.result} {reason_text(reason)}"
                content.items = [Content.from_text(content.result)]
        elif content.type == "function_approval_response" and (reason := running.reasons.pop(call_id, None)):
            more.append(Message("user", [reason_text(reason)]))  # The model's own service holds this call.
    return more


TOOL_GUARD, TRANSCRIPT_GUARD = ToolGuard(), TranscriptGuard()
_BOTH: list[FunctionMiddleware | ChatMiddleware] = [TOOL_GUARD, TRANSCRIPT_GUARD]


class _Guards(ContextProvider):
    """A `RawAgent` has no middleware of its own, but takes some from its context providers."""

    async def before_run(self, *, context: SessionContext, **_: Any) -> None:
        context.extend_middleware(self.source_id, _BOTH)


_GUARDS = _Guards("agentfn")


def install(agent: Any, guards: Sequence[FunctionMiddleware | ChatMiddleware] = _BOTH) -> None:
    if isinstance(agent, AgentMiddlewareLayer):
        present = getattr(agent, "middleware", None) or ()
        agent.middleware = [*present, *(guard for guard in guards if guard not in present)]  # type: ignore[attr-defined]
    elif _GUARDS not in agent.context_providers:
        agent.context_providers = [*agent.context_providers, _GUARDS]


def has_guardrails(agent: Any) -> bool:
    """Whether the app has put anything between this agent's messages and its model that could redact them."""
    return bool(_providers_of(agent)) or _has_middleware(agent)


def may_check_answer(agent: Any) -> bool:
    """Whether any of those guardrails could see this agent's answer, and not only its question."""
    return _has_middleware(agent) or not all(map(_only_adds_context, _providers_of(agent)))


def _has_middleware(agent: Any) -> bool:
    middleware = [*(getattr(agent, "middleware", None) or ()), *(getattr(agent.client, "chat_middleware", None) or ())]
    return any(each not in _BOTH and not isinstance(each, FunctionMiddleware) for each in middleware)


def _providers_of(agent: Any) -> list[ContextProvider]:
    return [each for each in agent.context_providers if each is not _GUARDS and not isinstance(each, HistoryProvider)]


def _only_adds_context(provider: ContextProvider) -> bool:
    """An app's own provider may add chat middleware as it runs, so only the framework's and agentfn's can be judged."""
    kind = type(provider)
    is_known = kind.__module__.partition(".")[0] in ("agent_framework", "agentfn")
    return is_known and kind.after_run is ContextProvider.after_run


def agents_in(holder: object, depth: int = 3) -> list[Any]:
    """All that runs like an agent among the attributes of an executor or of a wrapping agent, and among theirs."""
    values = getattr(holder, "__dict__", {}).values() if depth else ()
    held = [value for value in values if hasattr(type(value), "run") and not hasattr(value, "executors")]
    return [found for value in held for found in (value, *agents_in(value, depth - 1))]


def chat_agents_in(holder: object) -> list[RawAgent[Any]]:
    return [agent for agent in agents_in(holder) if isinstance(agent, RawAgent)]


def chat_agents_of(agent: Any) -> list[RawAgent[Any]]:
    """The agent itself if it is built on a chat client, and otherwise those that it holds."""
    return [agent] if isinstance(agent, RawAgent) else chat_agents_in(agent)


@functools.cache
def wrap_framework_calls() -> None:
    """Wrap the methods through which the framework starts every agent, and makes every model call and tool call.

    Middleware reaches only the agents that agentfn is given. A tool or an executor can make agents and clients of its
    own, and those must be counted and repaired too. A call that is not part of a turn goes straight through.
    """
    get_response = BaseChatClient.get_response

    @functools.wraps(get_response)
    def guarded(client: Any, *arguments: Any, **keywords: Any) -> Any:
        if (running := CONTEXT.get()) is None:
            return get_response(client, *arguments, **keywords)
        running.so_far.clients.append(client)
        client = running.models.guard(client, running.meter.open_replies)
        return running.meter.watch(get_response(client, *arguments, **keywords))

    async def on_own_thread(invoke: framework.Invoke, tool: FunctionTool, arguments: Mapping[str, Any]) -> Any:
        if inspect.iscoroutinefunction(tool.func) or framework.runs_on_the_loop(tool):
            return await invoke(tool, arguments)
        return await resolve(await in_thread(functools.partial(tool, **arguments)))

    async def guarded_tool(invoke: framework.Invoke, tool: FunctionTool, arguments: Mapping[str, Any]) -> Any:
        if (running := CONTEXT.get()) is None:
            return await invoke(tool, arguments)
        try:
            if tool.name in running.gated and OPEN_GATE.get() != tool.name:
                raise SetupError(f"`{tool.name}` needs approval, so only the model of its own agent may call it.")
            return await as_approved(tool, arguments, functools.partial(on_own_thread, invoke, tool, arguments))
        except (MiddlewareTermination, UserInputRequiredException):  # How a tool ends a run, or pauses it.
            raise
        except Exception as error:  # The model is told only that the tool failed, and the turn goes on.
            telemetry.log_failure(f"The tool `{tool.name}` raised an error.", error, running.turn.ref.id)
            raise

    def check(agent: RawAgent[Any]) -> None:
        if running := CONTEXT.get():
            refuse_providers(running.turn.request.target, agent.context_providers)

    framework.check_agents_as_they_start(check)
    framework.check_workflows_as_they_run(refuse_another_turns_workflow)
    framework.close_mcp_with_its_loop()
    BaseChatClient.get_response = guarded  # type: ignore[method-assign, assignment]
    framework.wrap_tool_calls(guarded_tool)
