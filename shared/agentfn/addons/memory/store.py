"""The store that `host.files()` gives, and the copy of a provider that each run makes to use it."""

import copy
import functools
from collections.abc import Awaitable, Callable
from typing import Any

from agent_framework import (
    DEFAULT_FILE_MEMORY_INSTRUCTIONS,
    AgentFileStore,
    FileAccessProvider,
    FileMemoryProvider,
    FileStoreEntry,
    FunctionInvocationContext,
    FunctionMiddleware,
    SessionContext,
)

from agentfn import Caller, Host, current_turn
from agentfn.addons.memory.caller_files import CallerFiles
from agentfn.addons.memory.views import UNSEEN, TurnFiles, TurnMemory

_SCOPE = "memory"
_INSTRUCTIONS = """\
## Memory
The `file_memory_*` tools hold your memory of this user. It lasts from one conversation to the next.
- Save what will matter later, such as preferences, facts and plans. Give each file a clear name and a description.
- Read the files that bear on a question before you answer it.
- To change a file, read it first, and keep what is still true. Delete what the user asks you to forget."""
"""The framework's own tell the model that it forgets everything when the conversation ends."""


class Files(AgentFileStore):
    """During a turn, the files of that turn's owner, user and target. Outside a turn, use `of`."""

    def __init__(self, host: Host) -> None:
        self._host = host
        _copy_providers_for_each_run()

    def of(self, caller: Caller) -> CallerFiles:
        """A caller's files with every target, to list, read and delete."""
        return CallerFiles(self._host, caller)

    async def read(self, path: str) -> str | None:
        return await self._view().read(path)

    async def write(self, path: str, content: str, *, overwrite: bool = True) -> None:
        await self._view().write(path, content, overwrite=overwrite)

    async def delete(self, path: str) -> bool:
        return await self._view().delete(path)

    async def list_children(self, directory: str = "") -> list[FileStoreEntry]:
        return await self._view().list_children(directory)

    async def file_exists(self, path: str) -> bool:
        return await self._view().file_exists(path)

    async def create_directory(self, path: str) -> None:
        await self._view().create_directory(path)

    async def for_one_run(self, shared: Any) -> Any:
        """A copy of a provider, with a view of its own.

        The framework locks a store while a tool writes to it. With one store for all, every caller would queue.
        """
        provider, is_memory = copy.copy(shared), isinstance(shared, FileMemoryProvider)
        provider.store = view = (TurnMemory if is_memory else TurnFiles)(self._host, current_turn())
        if is_memory:
            # With no scope, each thread would leave files that no later turn can reach, until they fill the cap.
            provider.scope = provider.scope or _SCOPE
            if provider.instructions == DEFAULT_FILE_MEMORY_INSTRUCTIONS:
                provider.instructions = _INSTRUCTIONS
        await view.begin()
        return provider

    def _view(self) -> TurnFiles:
        """For a tool or an executor that calls this store itself."""
        turn = current_turn()
        if self not in turn.scratch:
            turn.scratch[self] = TurnFiles(self._host, turn)
        view: TurnFiles = turn.scratch[self]
        return view


class _UnseenReads(FunctionMiddleware):
    """A search shows only some lines of a file, and an edit by line numbers rests on what the model read before."""

    async def process(self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]) -> None:
        unseen = ("file_memory_grep", "file_memory_replace_lines", "file_access_grep", "file_access_replace_lines")
        token = UNSEEN.set(context.function.name.endswith(unseen))
        try:
            await call_next()
        finally:
            UNSEEN.reset(token)


@functools.cache
def _copy_providers_for_each_run() -> None:
    """On the classes, so that it also holds in sub-agents, in workflows, and in agents that a tool makes."""

    def wrap(before_run: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
        @functools.wraps(before_run)
        async def on_a_copy(provider: Any, *, context: SessionContext, **arguments: Any) -> None:
            if isinstance(provider.store, Files):
                provider = await provider.store.for_one_run(provider)
                context.extend_middleware(provider.source_id, [_UnseenReads()])
            await before_run(provider, context=context, **arguments)

        return on_a_copy

    for kind in (FileMemoryProvider, FileAccessProvider):
        kind.before_run = wrap(kind.before_run)  # type: ignore[method-assign, assignment]
