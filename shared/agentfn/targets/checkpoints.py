"""A workflow's checkpoint as bytes. Stored checkpoints name this module, so it must keep its path."""

import io
import pickle
import re
import types
from collections.abc import Collection, Iterator
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin

from agent_framework import AgentExecutor, CheckpointStorage, Executor, Workflow, WorkflowCheckpoint

from agentfn.errors import TurnFailed
from agentfn.targets import framework
from agentfn.targets.guard import agents_in

_ALWAYS = frozenset({"types:GenericAlias", "typing:Any", "collections.abc:Sequence", "collections.abc:Mapping"})
"""A request holds the type of its answer, such as `list[Message]`."""
_FORMS: dict[str, Any] = {"Union": Union, "Literal": Literal}
_BLOCKED = re.compile(r"blocked for (?:\w+ )?type '([\w.:<>]+)'")


def allow_list(kinds: Collection[type]) -> frozenset[str]:
    return _ALWAYS | {f"{kind.__module__}:{kind.__qualname__}" for kind in kinds}


async def take(workflow: Workflow, allowed: frozenset[str]) -> tuple[WorkflowCheckpoint, bytes]:
    """A checkpoint that is known to load. The framework's own saving would swallow a failure, and run at every step."""
    try:
        checkpoint = await framework.build_checkpoint(workflow)
        load(encoded := _dump(checkpoint), allowed)
    except Exception as error:
        blocked = _BLOCKED.search(str(error))
        advice = f"Add `{blocked[1]}` to `types` in add_workflow()." if blocked else "Its state must be picklable."
        raise TurnFailed(f"The workflow's checkpoint could not be saved. {advice}", code="checkpoint_failed") from error
    return checkpoint, encoded


def without_messages(checkpoint: WorkflowCheckpoint, message_id: str) -> bytes:
    """Remove the messages with this id from the executors' conversations and sessions, and encode what is left."""

    def has_the_id(value: Any) -> bool:
        found = value.get("message_id") if isinstance(value, dict) else getattr(value, "message_id", None)
        return bool(found == message_id)

    dicts, seen = [checkpoint.state], set[int]()
    for value in (value for each in dicts for value in each.values()):
        if isinstance(value, list):
            value[:] = [each for each in value if not has_the_id(each)]
        elif isinstance(value, dict) and id(value) not in seen:
            seen.add(id(value))
            dicts.append(value)
    return _dump(checkpoint)


def _dump(checkpoint: WorkflowCheckpoint) -> bytes:
    """As one pickle, since the framework's JSON form turns integer keys into strings."""
    _Pickler(file := io.BytesIO(), protocol=5).dump(checkpoint)
    return file.getvalue()


def load(encoded: bytes, allowed: frozenset[str]) -> WorkflowCheckpoint:
    return cast(WorkflowCheckpoint, framework.unpickle(encoded, allowed, {(__name__, "generic"): generic}))


def why_not(error: Exception) -> str:
    """Why `load` failed, for the log. It names classes, and quotes nothing that the checkpoint holds."""
    if blocked := _BLOCKED.search(str(error)):
        return f"it holds a `{blocked[1]}`, which is not in `types` of add_workflow()."
    if isinstance(error, ImportError) or (isinstance(error, AttributeError) and "Can't get attribute" in str(error)):
        return f"a class that it holds has moved or gone ({error})."
    return f"a value in it no longer fits its class ({type(error).__name__})."


def generic(origin: str | type, arguments: tuple[Any, ...]) -> Any:
    """Rebuilds a type such as `int | None`. Stored checkpoints call it by this name, in this module."""
    if isinstance(origin, str):
        return _FORMS[origin][arguments]
    return types.GenericAlias(origin, arguments)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Python would pickle a union or a literal as calls of functions that no allow-list can afford."""
        if type(value).__module__ not in ("typing", "types") or type(value) is types.GenericAlias:
            return NotImplemented
        kind = getattr(value, "__value__", value)  # What a `type` statement names.
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Literal:
            return generic, ("Literal", arguments)
        if origin in (Union, types.UnionType):
            return generic, ("Union", arguments)
        if origin is Annotated or kind is not value:
            return generic, ("Union", (arguments[0] if origin is Annotated else kind,))
        return (generic, (origin, arguments)) if origin else NotImplemented


async def restore(workflow: Workflow, checkpoint: WorkflowCheckpoint) -> None:
    """Make a new workflow ready for the answers to a checkpoint's requests."""
    checkpoint.iteration_count = 0  # The limit on steps is for one turn, and not for the life of the thread.
    await framework.restore_checkpoint(workflow, checkpoint)
    for executor in executors_of(workflow):
        if isinstance(executor, AgentExecutor):
            framework.keep_conversation(executor)


def storage_of(checkpoint: WorkflowCheckpoint) -> CheckpointStorage:
    """What `Workflow.run` needs in order to go on from a checkpoint that was taken between steps. It saves nothing."""

    class OneCheckpoint:
        async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
            return checkpoint

        async def save(self, saved: WorkflowCheckpoint) -> str:
            return saved.checkpoint_id

    return cast(CheckpointStorage, OneCheckpoint())


def workflows_in(workflow: Workflow) -> Iterator[Workflow]:
    """The workflow, and those that its executors run, directly or as agents."""
    yield workflow
    for executor in workflow.get_executors_list():
        for holder in (executor, *agents_in(executor)):
            if isinstance(inner := getattr(holder, "workflow", None), Workflow):
                yield from workflows_in(inner)


def executors_of(workflow: Workflow) -> list[Executor]:
    return [executor for each in workflows_in(workflow) for executor in each.get_executors_list()]
