"""Finds what an agent or a workflow is made of, to refuse the combinations that cannot be served safely.

Two things are looked for. A workflow keeps its conversation between runs, so one that several turns share would show
one caller's messages to the next. And an approval inside a sub-agent can never be answered.
"""

import functools
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from agent_framework import BaseChatClient, FunctionTool

from agentfn.context import CURRENT
from agentfn.errors import SetupError
from agentfn.targets import framework

_MOST_OBJECTS = 20_000
_LARGEST_COLLECTION = 1000
"""A larger list or dict holds data, and not the parts of an agent."""
_FIRST_TURN = "_agentfn_first_turn"
_PLAIN = (str, bytes, int, float, bool, type(None))
_LIBRARIES = sys.stdlib_module_names | {"agentfn", "agentfn_serve"}


def parts_of(root: object) -> list[Any]:
    """The root, its tools, providers, executors and sub-agents, and the objects that their functions refer to."""
    found, seen = [root], {id(root): root}
    for value in found:
        for child in _children(value):
            # Each look-up of a method makes a new object, so a method is known by its two halves.
            key: Any = (id(child.__func__), id(child.__self__)) if type(child) is MethodType else id(child)
            if key not in seen and type(child) not in _PLAIN:
                seen[key] = child
                found.append(child)
        if len(found) > _MOST_OBJECTS:
            break
    return found


def stateful_parts(root: object) -> list[Any]:
    """The workflows and executors inside it. Each remembers its last run, so two turns must never share one."""
    return [part for part in parts_of(root) if _is_workflow(part) or _is_stateful_executor(part)]


def refuse_shared_state(name: str, first: object, second: object) -> None:
    """Raise if two builds of a target have a workflow or an executor in common."""
    earlier = {id(part) for part in stateful_parts(first)}
    if (shared := next((part for part in stateful_parts(second) if id(part) in earlier), None)) is not None:
        raise _shared_between_turns(name, shared)


def refuse_another_turns_workflow(workflow: Any) -> None:
    """Raise if a workflow that is about to run, or one of its executors, has already run in another turn.

    This catches what `parts_of` cannot see beforehand, such as a workflow that a tool builds once and then keeps.
    """
    if (turn := CURRENT.get(None)) is None:
        return
    for part in (workflow, *filter(_is_stateful_executor, getattr(workflow, "executors", {}).values())):
        # The object's id is noted too, because a copy of it has the same attributes but its own state.
        noted_on, turn_id = vars(part).get(_FIRST_TURN, (None, None))
        if noted_on == id(part) and turn_id != turn.id:
            raise _shared_between_turns(turn.target, part)
        vars(part)[_FIRST_TURN] = id(part), turn.id


def _shared_between_turns(name: str, part: Any) -> SetupError:
    what = "workflow" if _is_workflow(part) else f"executor `{part.id}`"
    return SetupError(
        f"`{name}` uses the same {what} in every turn, which would carry one caller's messages to the next. "
        "Give the host a factory, and create it inside that factory, or anew in each call of the tool that uses it."
    )


def refuse_nested_approvals(name: str, root: object) -> None:
    """Raise if a tool needs approval inside a sub-agent whose pause the framework cannot resume."""
    for part in parts_of(root):
        if (agent := framework.agent_behind(part)) is not None:
            place, advice = f"the sub-agent behind the tool `{part.name}`", "Put the approval on that tool itself"
        elif _is_a(part, "WorkflowAgent"):
            agent, place = part, f"the workflow agent `{part.name}`"
            advice = "Nest the workflow with WorkflowExecutor in place of as_agent()"
        else:
            continue
        if tool := next(_tools_that_ask(agent), None):
            raise SetupError(
                f"In `{name}`, `{tool}` needs approval inside {place}, and the framework cannot pause there. "
                f"{advice}, or give `{tool}` to the outer agent."
            )


def _tools_that_ask(agent: Any) -> Iterator[str]:
    """The names of the tools that always need approval, in an agent or in the agents of its workflow."""
    if _is_a(agent, "WorkflowAgent"):
        for part in parts_of(agent.workflow):
            if _is_a(part, "RawAgent"):
                yield from _tools_that_ask(part)
    # With this middleware, the agent's own rules may approve every call.
    elif not any(_is_a(each, "ToolApprovalMiddleware") for each in getattr(agent, "middleware", None) or ()):
        for tool in (*getattr(agent, "default_options", {}).get("tools", ()), *getattr(agent, "mcp_tools", ())):
            if isinstance(tool, Mapping):  # A tool that the model's service runs.
                if tool.get("require_approval", "never") != "never":
                    yield str(tool.get("server_label"))
            elif (mode := getattr(tool, "approval_mode", None)) == "always_require" or (
                isinstance(mode, Mapping) and mode.get("always_require_approval")
            ):
                yield tool.name


def _is_workflow(value: object) -> bool:
    return _is_a(value, "Workflow") or _is_a(value, "FunctionalWorkflow")


def _is_stateful_executor(value: object) -> bool:
    return _is_a(value, "Executor") and not _is_a(value, "FunctionExecutor")


def _is_a(value: object, class_name: str) -> bool:
    """Compares names, so that an app with no workflow never imports the framework's workflow modules."""
    return class_name in framework_classes(type(value))


def framework_classes(kind: type) -> list[str]:
    """The names of the framework's own classes among a class and its bases."""
    return [base.__name__ for base in kind.__mro__ if _package(base).startswith("agent_framework")]


def _children(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind in (list, tuple, set, frozenset, dict):
        return () if len(value) > _LARGEST_COLLECTION else list(value.values() if kind is dict else value)
    if kind is FunctionType:
        return _used_by(value)
    if kind is MethodType:
        return [value.__self__, *_used_by(value.__func__, value.__self__)]
    if kind is functools.partial:
        given = [*value.args, *value.keywords.values()]
        return [value.func, *given, *_used_by(value.func, *given)]
    if issubclass(kind, type | ModuleType | BaseChatClient) or _package(kind) in _LIBRARIES:
        return ()
    if framework_classes(kind) or hasattr(kind, "run"):
        own = list(getattr(value, "__dict__", {}).values())
        return [*own, *_used_by(value.func, *own)] if issubclass(kind, FunctionTool) else own
    return _used_by(kind.__call__, value)


def _used_by(function: Any, *given: object) -> list[Any]:
    """The closure and globals of a function, and those of their attributes that its code names."""
    if type(function) is not FunctionType:
        return []
    used: list[Any] = [*given, *(function.__defaults__ or ())]
    for cell in function.__closure__ or ():
        try:
            used.append(cell.cell_contents)
        except ValueError:  # The variable has no value yet.
            continue
    package = function.__globals__.get("__name__", "").partition(".")[0]
    if package in _LIBRARIES or package.startswith("agent_framework"):
        return used
    names = _names_in(function.__code__)
    used += [function.__globals__[name] for name in names if name in function.__globals__]
    seen = set(map(id, used))
    for holder in used:
        is_instance = not issubclass(type(holder), type | ModuleType)
        if _package(type(holder) if is_instance else holder) in _LIBRARIES and type(holder) is not SimpleNamespace:
            continue
        for name in names:
            attribute = inspect.getattr_static(holder, name, None)
            if attribute is not None and id(attribute) not in seen:
                seen.add(id(attribute))
                is_method = is_instance and type(attribute) is FunctionType
                used.append(MethodType(attribute, holder) if is_method else attribute)
    return used


def _names_in(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _package(value: type | ModuleType) -> str:
    return str(value.__name__ if isinstance(value, ModuleType) else value.__module__).partition(".")[0]
