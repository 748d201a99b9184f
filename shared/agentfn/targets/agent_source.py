"""Where a turn's agent comes from: one that all turns share, or a factory that is called for each."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from agent_framework import SupportsAgentRun

from agentfn.blocking import resolve
from agentfn.errors import SetupError
from agentfn.targets import framework
from agentfn.targets.composition import refuse_nested_approvals, refuse_shared_state, stateful_parts
from agentfn.targets.storage_rules import refuse_outside_storage

AgentFactory = Callable[[], SupportsAgentRun | Awaitable[SupportsAgentRun]]


def is_instance(agent: object) -> bool:
    return hasattr(agent, "run") and not isinstance(agent, type)


class AgentSource:
    def __init__(self, name: str, agent: SupportsAgentRun | AgentFactory, *, per_turn: bool) -> None:
        self._name = name
        self._given: Any = agent
        self._per_turn = per_turn
        self._checked = False
        self._shared: Any = None
        self._task: asyncio.Task[None] | None = None
        self._mcp_loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        if is_instance(agent):
            if per_turn:
                raise SetupError(f"`{name}` has per_turn=True, so it needs a factory: pass `lambda: Agent(...)`.")
            refuse_shared_state(name, self._require_agent(agent), agent)
            refuse_nested_approvals(name, agent)
            refuse_outside_storage(name, agent)
        elif not callable(agent):
            raise SetupError(f"`{name}` must be an agent, or a function that returns one.")

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        agent = await self.shared()
        if getattr(agent, "mcp_tools", None):
            if self._owns_connections():
                await self._run_once_for_all(self._reconnect)
            elif is_instance(self._given):
                raise SetupError(
                    f"The MCP tools of `{self._name}` are connected on another event loop that is still open. "
                    "To run it from several threads, pass a factory: `lambda: Agent(...)`."
                )
            else:
                agent = None  # This turn gets an agent of its own.
        if agent is not None:
            yield agent
            return
        agent = await self._call_factory()
        async with AsyncExitStack() as stack:
            if isinstance(agent, AbstractAsyncContextManager):
                await stack.enter_async_context(agent)
            yield agent

    async def shared(self) -> Any:
        """The agent that all turns share, or `None` if each turn builds its own."""
        while self._shared is None and not self._per_turn:  # Again, if the host was closed meanwhile.
            await self._run_once_for_all(self._build)
        return self._shared

    async def close(self) -> None:
        agent, self._shared = self._shared, None
        if getattr(agent, "mcp_tools", None) and self._owns_connections():
            await agent.close()
            self._mcp_loop = None

    def _owns_connections(self) -> bool:
        """A connection works only on the event loop that opened it. The first loop to ask has them until it closes."""
        with self._lock:
            if self._mcp_loop is None or self._mcp_loop.is_closed():
                self._mcp_loop = asyncio.get_running_loop()
            return self._mcp_loop is asyncio.get_running_loop()

    async def _run_once_for_all(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Turns that wait share one run. Its context is empty, so that nothing made in it can keep a turn's caller."""
        task = self._task
        if task is None or task.done() or task.get_loop() is not asyncio.get_running_loop():
            task = self._task = asyncio.create_task(work(), context=contextvars.Context())
        await asyncio.shield(task)

    async def _reconnect(self) -> None:
        """The framework keeps a connection that its MCP server has dropped, and every later call on it fails."""
        for server in self._shared.mcp_tools:
            try:
                await framework.try_mcp_connection(server)
            except Exception:
                await server.connect(reset=True)

    async def _build(self) -> None:
        agent = self._given if is_instance(self._given) else await self._call_factory()
        if not self._per_turn:
            if getattr(agent, "mcp_tools", None) and self._owns_connections():
                framework.close_mcp_with_its_loop()
                await agent.open()
            self._shared = agent

    async def _call_factory(self) -> Any:
        """The first agent is inspected. If it holds a workflow, every turn gets an agent of its own from then on."""
        agent = self._require_agent(await resolve(self._given()))
        if not self._checked:
            refuse_nested_approvals(self._name, agent)
            refuse_outside_storage(self._name, agent)
            if stateful_parts(agent):
                refuse_shared_state(self._name, agent, await resolve(self._given()))
                self._per_turn = True
            self._checked = True
        return agent

    def _require_agent(self, agent: Any) -> Any:
        kinds = {kind.__name__ for kind in type(agent).__mro__}
        if "Workflow" in kinds or "WorkflowAgent" in kinds:
            raise SetupError(f"`{self._name}` is a workflow, which keeps state. Pass its factory to add_workflow().")
        if not is_instance(agent):
            raise SetupError(f"The factory of `{self._name}` returned a {type(agent).__name__}, which has no run().")
        return agent
