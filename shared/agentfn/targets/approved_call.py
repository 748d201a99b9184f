"""The last check of an approved call, made where its tool's function is called.

The middleware that a context provider adds runs inside all of agentfn's own, so it could repeat or change the call.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

from agent_framework import FunctionInvocationContext, FunctionTool
from agent_framework.exceptions import ToolExecutionException
from msgspec import Struct, field

from agentfn.targets import framework

CHANGED = "The call was not run, because middleware changed its arguments after it was approved."


class _ApprovedCall(Struct):
    tool: FunctionTool
    arguments: dict[str, Any] | None
    """`None` if the framework asked for the approval, since it then checks them itself."""
    started: bool = False
    results: list[Any] = field(default_factory=list)


_CALL: ContextVar[_ApprovedCall | None] = ContextVar("agentfn_approved_call", default=None)


@contextmanager
def approved_call(context: FunctionInvocationContext) -> Iterator[None]:
    arguments = None if framework.approval_of(context) else deepcopy(dict(context.arguments))
    token = _CALL.set(_ApprovedCall(context.function, arguments))
    try:
        yield
    finally:
        _CALL.reset(token)


async def as_approved(tool: FunctionTool, arguments: Mapping[str, Any], run: Callable[[], Awaitable[Any]]) -> Any:
    """Await `run`. Within an approved call of this tool, a repeat gets the first result instead, or an error."""
    if (call := _CALL.get()) is None or call.tool is not tool:
        return await run()
    given = {name: value for name, value in arguments.items() if not isinstance(value, FunctionInvocationContext)}
    if call.started:
        if not call.results:
            raise ToolExecutionException("This call was approved once, and has already been started.")
    elif call.arguments not in (None, given):
        raise ToolExecutionException(CHANGED)
    else:
        call.started = True
        call.results.append(await run())
    return call.results[0]
