"""Refuses the framework's parts that keep what a turn writes outside agentfn's store.

They suit a program with one user on one machine. Here they would show one caller's data to another, keep it on one
instance, or keep it after an erase. A store that the app has written itself is the app's own responsibility.
"""

from collections.abc import Iterable
from typing import Any

from agentfn.errors import SetupError
from agentfn.targets import framework
from agentfn.targets.composition import framework_classes, parts_of

_ONE_INSTANCE = "on one instance, where an erase cannot reach"
_SAME_FOR_ALL = {"FileSkillsSource", "InMemorySkillsSource"}
_PASS_ON = {"AggregatingSkillsSource", "CachingSkillsSource", "DeduplicatingSkillsSource"}


def refuse_outside_storage(name: str, root: object) -> None:
    """Raise if an agent or a workflow has such a part anywhere inside it."""
    _refuse(name, parts_of(root))


def refuse_providers(name: str, providers: Iterable[object]) -> None:
    """The same for one agent as it starts to run. A tool or a factory may have made it only now."""
    for provider in providers:
        _refuse(name, [provider, *_skills_sources(provider)])


def _refuse(name: str, parts: Iterable[object]) -> None:
    for part in parts:
        for kind in framework_classes(type(part)):
            if problem := _problem(kind, part):
                raise SetupError(f"In `{name}`, {kind} {problem}")


def _problem(kind: str, part: Any) -> str | None:
    """What is wrong with a part of this class, and the fix."""
    match kind:
        case "FileMemoryProvider" if _is_ready_made(part.store):
            return (
                f"keeps its files {_ONE_INSTANCE}. Give it host.files() as its store. For create_harness_agent, pass "
                "file_memory_store=host.files(), or disable_file_memory=True."
            )
        case "FileAccessProvider" if _is_ready_made(part.store) and not part.disable_write_tools:
            return (
                f"writes files that other callers can reach, or that stay {_ONE_INSTANCE}. Give it host.files() as "
                "its store, or disable_write_tools=True for a folder that all may read. For create_harness_agent, "
                "pass file_access_store=host.files(), or file_access_disable_write_tools=True."
            )
        case "TodoProvider" if "TodoFileStore" in framework_classes(type(part.store)):
            return f"keeps its list {_ONE_INSTANCE}. Leave out store=, and the list is kept with the thread."
        case "MemoryContextProvider" if "MemoryFileStore" in framework_classes(type(part.store)):
            return f"keeps its memory {_ONE_INSTANCE}. Use FileMemoryProvider(host.files()) in its place."
        case "FileHistoryProvider":
            return f"keeps the history {_ONE_INSTANCE}. Remove it, and agentfn keeps the history."
        case "VectorStoreHistoryProvider" if "InMemoryStore" in framework_classes(type(part.vector_store)):
            return f"keeps the history {_ONE_INSTANCE}. Remove it, and agentfn keeps the history."
        case "VectorCollectionContextProvider" if _writes_for_all(part):
            return (
                f"writes records that other callers can reach, or that stay {_ONE_INSTANCE}. Pass "
                "include_upsert_tool=False and include_delete_tool=False, and remember with host.files()."
            )
        case "BackgroundAgentsProvider":
            return f"keeps its tasks and their results {_ONE_INSTANCE}. Pass each agent as a tool, with as_tool()."
        case "CachingSkillsSource" if framework.has_one_cache(part) and _may_differ_by_caller(part):
            return "would give every caller the skills of the first. Give it a cache_isolation_key_selector."
        case "FileCheckpointStorage" | "InMemoryCheckpointStorage":
            return f"keeps checkpoints {_ONE_INSTANCE}. Leave out checkpoint_storage=, and agentfn keeps them."
    return None


def _is_ready_made(store: object) -> bool:
    return any(kind != "AgentFileStore" for kind in framework_classes(type(store)))


def _writes_for_all(provider: Any) -> bool:
    shared = provider.scope_filter is None or "InMemoryCollection" in framework_classes(type(provider.collection))
    return shared and any(tool.name in ("upsert", "delete") for tool in provider.tools)


def _may_differ_by_caller(cache: object) -> bool:
    return any(type(source).__name__ not in _SAME_FOR_ALL | _PASS_ON for source in _skills_sources(cache))


def _skills_sources(holder: object) -> list[object]:
    """The sources that a `SkillsProvider` or a source takes its skills from, at any depth."""
    if not {"SkillsProvider", "SkillsSource"}.intersection(framework_classes(type(holder))):
        return []
    held = [each for value in vars(holder).values() for each in (value if type(value) is list else [value])]
    sources = [each for each in held if "SkillsSource" in framework_classes(type(each))]
    return [found for source in sources for found in (source, *_skills_sources(source))]
