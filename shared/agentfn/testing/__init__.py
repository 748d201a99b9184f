"""For your own tests: a scripted model and a throwaway host for agents, and contracts for a `Table` or a `Queue`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentfn.testing.host import run_queued, throwaway
from agentfn.testing.model import ModelRequest, ScriptedModel, call

if TYPE_CHECKING:
    from agentfn.testing.contracts import QueueContract, TableContract

__all__ = ["ModelRequest", "QueueContract", "ScriptedModel", "TableContract", "call", "run_queued", "throwaway"]


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name in ("QueueContract", "TableContract"):  # Only these need pytest.
            return getattr(import_module("agentfn.testing.contracts"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
