"""Every private name of Agent Framework that agentfn relies on. Each is here because no public name does the job.

Nothing private is touched at import, so that `compatibility.py` can report a name that a newer framework has moved.
"""

from typing import TYPE_CHECKING, Any

from agent_framework import FunctionTool

if TYPE_CHECKING:
    from agent_framework import WorkflowExecutor


def agent_behind(tool: object) -> Any:
    """The agent that `as_tool()` made this tool from, or `None`."""
    return getattr(tool, "_wrapped_agent", None) if issubclass(type(tool), FunctionTool) else None


def pass_requests_on(executor: "WorkflowExecutor") -> None:
    """Do what `WorkflowExecutor(propagate_request=True)` does, for an executor that is already built."""
    executor._propagate_request = True
