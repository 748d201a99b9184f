"""Every private name of Agent Framework that agentfn relies on. Each is here because no public name does the job.

Nothing private is touched at import, so that `compatibility.py` can report a name that a newer framework has moved.
"""

import asyncio
import contextlib
import functools
import inspect
import pkgutil
import re
from collections.abc import Awaitable, Callable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import agent_framework
from agent_framework import AgentSession, Content, FunctionInvocationContext, FunctionTool, Message, RawAgent

from agentfn.errors import SetupError
from agentfn.targets.imports import when_imported
from agentfn.transcript import without_controls

if TYPE_CHECKING:
    from agent_framework import Workflow, WorkflowCheckpoint, WorkflowExecutor

TESTED_MINORS = ("1.26",)
APPROVAL_STATE = "tool_approval"
"""The key of a session's state under which the framework keeps pending approvals."""
ATTRIBUTION = "_attribution"
"""The property with which the framework marks where it found a message. It is true of one run only."""

_OPENAI_NAMES = ("_prepare_options", "_prepare_message_for_openai", "_parse_response_from_openai")
PRIVATE_NAMES = {
    "agent_framework:FunctionTool": ("_invoke_function", "_invoke_sync_on_event_loop"),
    "agent_framework:RawAgent": ("_prepare_session_and_messages",),
    "agent_framework:BaseChatClient": ("_inner_get_response",),
    "agent_framework:CachingSkillsSource": ("_cache_isolation_key_selector",),
    "agent_framework._workflows._workflow:Workflow": ("_runner", "run"),
    "agent_framework._workflows._functional:FunctionalWorkflow": ("run",),
    "agent_framework:WorkflowExecutor": ("_propagate_request",),
    "agent_framework:AgentExecutor": (
        "_build_invocation_messages",
        "_cache",
        "_full_conversation",
        "_pending_agent_requests",
    ),
    "agent_framework._mcp:MCPTool": ("_run_lifecycle_owner", "_close_on_owner", "_exit_stack", "_connection"),
    "agent_framework._workflows._checkpoint_encoding": ("_RestrictedUnpickler", "_REGISTERED_CHECKPOINT_TYPE_KEYS"),
    "agent_framework_openai:RawOpenAIChatClient": _OPENAI_NAMES,
    "agent_framework_openai:RawOpenAIChatCompletionClient": _OPENAI_NAMES,
    "agent_framework_anthropic:RawAnthropicClient": ("_prepare_message_for_anthropic", "_process_message"),
    "agent_framework_gemini:RawGeminiChatClient": ("_convert_message_contents",),
}
"""Each module or class, and the private names in it that this module uses. `agent_behind` is checked by calling it."""

Invoke = Callable[[FunctionTool, Mapping[str, Any]], Awaitable[Any]]


def is_tested() -> bool:
    return ".".join(agent_framework.__version__.split(".")[:2]) in TESTED_MINORS


def missing_names() -> list[str]:
    """The names in `PRIVATE_NAMES` that the installed packages lack."""
    installed = {path: names for path, names in PRIVATE_NAMES.items() if find_spec(re.split("[.:]", path)[0])}
    return [
        f"{re.split('[.:]', path)[-1]}.{name}"
        for path, names in installed.items()
        for name in names
        if not _has(path, name)
    ]


def _has(path: str, name: str) -> bool:
    """Whether the module or class has this name. An attribute of its instances counts if an `__init__` names it."""
    try:
        holder = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return False
    inits = (inspect.unwrap(base.__init__) for base in getattr(holder, "__mro__", ()))
    return hasattr(holder, name) or any(name in init.__code__.co_names for init in inits if inspect.isfunction(init))


def _method_of(client: Any, *names: str) -> str:
    """The one of these names that this client has. A client's package can be upgraded while the core stays tested."""
    for name in names:
        if hasattr(client, name):
            return name
    raise SetupError(
        f"agentfn does not work with this version of {type(client).__name__}: it has no {' or '.join(names)}. "
        "Upgrade agentfn, or install an older version of that client's package."
    )


def forget_pending_approvals(session: AgentSession) -> None:
    if isinstance(approvals := session.state.get(APPROVAL_STATE), dict):
        for key in [key for key in approvals if key.startswith(("pending_", "already_approved_"))]:
            del approvals[key]


def approval_of(context: FunctionInvocationContext) -> Content | None:
    """The approval under which a tool is being called, if it has one."""
    return context.metadata.get("approval_response")


def call_id_of(context: FunctionInvocationContext) -> str:
    return str(context.metadata.get("call_id", ""))


def agent_behind(tool: object) -> Any:
    """The agent that `as_tool()` made this tool from, or `None`."""
    return getattr(tool, "_wrapped_agent", None) if issubclass(type(tool), FunctionTool) else None


def is_sub_agent_approval(error: Exception) -> bool:
    """Whether a tool from `as_tool()` failed because its agent asked for an approval."""
    return "its sub-agent requested approval" in str(error)


def wrap_tool_calls(wrapper: Callable[[Invoke, FunctionTool, Mapping[str, Any]], Awaitable[Any]]) -> None:
    """Put `wrapper` around the method that calls a tool's function, once its arguments have been checked."""
    invoke = FunctionTool._invoke_function

    @functools.wraps(invoke)
    async def wrapped(tool: FunctionTool, call_kwargs: Mapping[str, Any]) -> Any:
        return await wrapper(invoke, tool, call_kwargs)

    FunctionTool._invoke_function = wrapped  # type: ignore[method-assign, assignment]


def check_agents_as_they_start(check: Callable[[RawAgent[Any]], None]) -> None:
    """Call `check` in every run of any agent, before its context providers are called."""
    prepare = RawAgent._prepare_session_and_messages

    @functools.wraps(prepare)
    def checked(agent: RawAgent[Any], **arguments: Any) -> Any:
        check(agent)
        return prepare(agent, **arguments)

    RawAgent._prepare_session_and_messages = checked  # type: ignore[method-assign, assignment]


def has_one_cache(source: Any) -> bool:
    """Whether a `CachingSkillsSource` gives every run the same skills."""
    return source._cache_isolation_key_selector is None


def check_workflows_as_they_run(check: Callable[[Any], None]) -> None:
    """Call `check` before every run of any workflow, even one that a tool imports in the middle of a turn."""
    when_imported("agent_framework._workflows._workflow", lambda module: _check_first(module.Workflow, check))
    when_imported(
        "agent_framework._workflows._functional", lambda module: _check_first(module.FunctionalWorkflow, check)
    )


def _check_first(kind: Any, check: Callable[[Any], None]) -> None:
    run = kind.run

    @functools.wraps(run)
    def checked(workflow: Any, *arguments: Any, **keywords: Any) -> Any:
        check(workflow)
        return run(workflow, *arguments, **keywords)

    kind.run = checked


@functools.cache
def close_mcp_with_its_loop() -> None:
    """Make each MCP tool disconnect when `asyncio.run` ends, so that it can connect again on the next event loop.

    Otherwise it keeps a connection that no loop serves.
    """
    when_imported("agent_framework._mcp", lambda module: _close_when_cancelled(module.MCPTool))


async def try_mcp_connection(tool: Any) -> None:
    """Raises if this MCP tool's server has dropped it. The newest MCP has no ping, and public calls use a cache."""
    await tool._connection.session.list_tools()


def _close_when_cancelled(tools: Any) -> None:
    hold_connection = tools._run_lifecycle_owner

    async def hold_then_close(tool: Any) -> None:
        try:
            await hold_connection(tool)
        except asyncio.CancelledError:
            # Only this task can close the connection. Its transport has been cancelled too, and until that is closed,
            # it cancels whatever else this task waits for.
            with contextlib.suppress(asyncio.CancelledError, Exception):
                await tool._exit_stack.aclose()
            await tool._close_on_owner()
            # A lock or an event belongs for good to the first loop that had to wait for it.
            for name, value in list(vars(tool).items()):
                if isinstance(value, asyncio.Lock | asyncio.Event):
                    setattr(tool, name, fresh := type(value)())
                    if isinstance(value, asyncio.Event) and isinstance(fresh, asyncio.Event) and value.is_set():
                        fresh.set()
            raise

    tools._run_lifecycle_owner = hold_then_close


def runs_on_the_loop(tool: FunctionTool) -> bool:
    """The framework marks a few of its own plain functions as not to be moved to a thread."""
    return bool(getattr(tool, "_invoke_sync_on_event_loop", False))


def edit_requests(client: Any, edit: Callable[[dict[str, Any]], None]) -> None:
    """Let `edit` change the arguments that this OpenAI client is about to give its SDK."""
    prepare = getattr(client, _method_of(client, "_prepare_options"))

    def edited(request: dict[str, Any]) -> dict[str, Any]:
        edit(request)
        return request

    async def prepare_async(*arguments: Any, **keywords: Any) -> dict[str, Any]:
        return edited(await prepare(*arguments, **keywords))

    def prepare_sync(*arguments: Any, **keywords: Any) -> dict[str, Any]:
        return edited(prepare(*arguments, **keywords))

    client._prepare_options = prepare_async if inspect.iscoroutinefunction(prepare) else prepare_sync


def edit_messages(client: Any, edit: Callable[[Any, Any], None], before: Callable[[Any], Any] | None = None) -> None:
    """Show `edit` each message and what this client made of it. Gemini's client is given only a message's contents."""
    name = _method_of(
        client, "_prepare_message_for_openai", "_prepare_message_for_anthropic", "_convert_message_contents"
    )
    prepare = getattr(client, name)

    def edited(message: Any, *arguments: Any, **keywords: Any) -> Any:
        sent = prepare(before(message) if before else message, *arguments, **keywords)
        edit(message, sent)
        return sent

    setattr(client, name, edited)


def convert_texts_alike(client: Any) -> None:
    """Have this OpenAI client convert one sample text for each speaker, and copy the result for each plain text.

    Converting each would be a quarter of a turn's CPU on a long thread. A client with conversion code of the app's
    own is left alone, since that code may depend on the text.
    """
    is_stock = type(client).__module__.partition(".")[0] in ("agent_framework_openai", "agentfn")
    if not is_stock or getattr(client, "message_preparer", None):
        return
    prepare, samples = client._prepare_message_for_openai, dict[tuple[str, str | None], dict[str, Any]]()

    def converted(message: Message, **keywords: Any) -> Any:
        if (text := _only_text(message)) is None:
            return prepare(message, **keywords)
        if (item := samples.get(speaker := (message.role, message.author_name))) is None:
            sample = Message(message.role, ["-"], author_name=message.author_name)
            item = samples[speaker] = prepare(sample, **keywords)[0]
        # Chat Completions has the text as a string, and Responses in a list of one part.
        content = item["content"]
        return [{**item, "content": text if isinstance(content, str) else [{**content[0], "text": text}]}]

    client._prepare_message_for_openai = converted


def _only_text(message: Message) -> str | None:
    if len(message.contents) != 1 or message.role not in ("user", "assistant"):
        return None
    only, properties = message.contents[0], message.additional_properties
    has_more = only.annotations or only.additional_properties or len(properties) > (ATTRIBUTION in properties)
    return None if has_more or only.type != "text" else only.text or None


def see_replies(client: Any, see: Callable[[Any], None]) -> None:
    """Show `see` each unstreamed reply of the SDK before this OpenAI or Anthropic client reads it."""
    name = _method_of(client, "_parse_response_from_openai", "_process_message")
    parse = getattr(client, name)

    def seen(raw: Any, *arguments: Any, **keywords: Any) -> Any:
        see(raw)
        response = parse(raw, *arguments, **keywords)
        response.raw_representation = raw  # The Chat Completions client leaves it out.
        return response

    setattr(client, name, seen)


async def build_checkpoint(workflow: "Workflow") -> "WorkflowCheckpoint":
    """The public way, a `CheckpointStorage`, is called at every step, and a failure there is only logged."""
    return await workflow._runner.build_checkpoint()


async def restore_checkpoint(workflow: "Workflow", checkpoint: "WorkflowCheckpoint") -> None:
    """The public way also runs the workflow, which leaves no moment for `keep_conversation`."""
    await workflow._runner.restore_checkpoint(checkpoint)


def unpickle(encoded: bytes, allowed: frozenset[str], functions: Mapping[tuple[str, str], object]) -> Any:
    """Load a pickle under the framework's own allow-list, with these types and functions added."""
    return _unpickler()(encoded, allowed, functions).load()


@functools.cache
def _unpickler() -> Callable[[bytes, frozenset[str], Mapping[tuple[str, str], object]], Any]:
    from agent_framework._workflows._checkpoint_encoding import _REGISTERED_CHECKPOINT_TYPE_KEYS, _RestrictedUnpickler

    class Unpickler(_RestrictedUnpickler):
        def __init__(self, data: bytes, allowed: frozenset[str], functions: Mapping[tuple[str, str], object]) -> None:
            super().__init__(data, allowed | _REGISTERED_CHECKPOINT_TYPE_KEYS)
            self._functions = functions

        def find_class(self, module: str, name: str) -> Any:
            return self._functions.get((module, name)) or super().find_class(module, name)

    return Unpickler


def pass_requests_on(executor: "WorkflowExecutor") -> None:
    """Do what `WorkflowExecutor(propagate_request=True)` does, for an executor that is already built."""
    executor._propagate_request = True


def keep_conversation(executor: Any) -> None:
    """Work round a fault in an `AgentExecutor` that has paused.

    When it resumes, it gives the next agent only the answer, and forgets all that was said before the pause.
    """
    calls = [request.function_call or request for request in executor._pending_agent_requests.values()]

    def build_once() -> list[Message]:
        del executor._build_invocation_messages
        answers: list[Message] = executor._build_invocation_messages()
        executor._cache = without_controls(
            [*executor._full_conversation, Message("assistant", calls), *executor._cache]
        )
        return answers

    if calls:
        executor._build_invocation_messages = build_once
