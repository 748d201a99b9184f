"""The tasks extension. A task is a background turn, whose id it has, and the turns that answer its pauses."""

import asyncio
import contextlib
from datetime import UTC, datetime

import mcp_types as types
from pydantic import BaseModel, Field

from agentfn import AgentfnError, Busy, Conflict, Invalid, NotFound, TargetInfo, Turn, TurnArguments
from agentfn_serve.mcp import forms, results, resuming
from agentfn_serve.mcp.exchange import Exchange
from agentfn_serve.mcp.rpc import TASKS, Json, RpcError, parse
from agentfn_serve.tasks import Task, tasks_in, turns_for_tasks

_ASKS = "mcp:asks"
"""The label of a first turn whose client can show forms. Any other client's task ends at a pause."""
_POLL_MILLISECONDS = 1000
_TRIES, _RETRY_SECONDS = 30, 0.5
_SETTLE_SECONDS = 3


class _Params(BaseModel):
    task_id: str = Field(alias="taskId")
    responses: Json | None = Field(None, alias="inputResponses")


def _status(task: Task) -> str:
    if task.state == "cancelled":
        return "cancelled"
    if not task.current.ended:
        return "working"
    # A failed turn is a tool's error. MCP keeps `failed` for those of JSON-RPC.
    return "input_required" if task.pauses and _asks(task) else "completed"


async def create(exchange: Exchange, target: TargetInfo, message: str | None, arguments: TurnArguments) -> Json:
    arguments = {"label": _ASKS if exchange.call.forms else None, **arguments, "background": True}
    turn = await exchange.service.host.run(target.name, message, caller=exchange.space.caller, **arguments)
    return {**_summary(exchange, Task([turn])), "resultType": "task", "status": "working"}


async def get(exchange: Exchange) -> Json:
    task = await _find(exchange, _params(exchange).task_id)
    wire = _summary(exchange, task)
    if _status(task) == "input_required":
        wire["inputRequests"] = forms.requests({pause.id: pause for pause in task.current.pauses})
    elif _status(task) == "completed":
        wire["result"] = results.of_turn(exchange, task.current)
    return wire


async def update(exchange: Exchange) -> Json:
    """A client sends each answer once, so one that meets another's turn waits for it rather than being dropped."""
    params = _params(exchange)
    for _ in range(_TRIES):
        if await _answer(exchange, await _find(exchange, params.task_id), params.responses or {}):
            return {}
        await asyncio.sleep(_RETRY_SECONDS)
    raise Busy("The task is still working on an earlier answer. Send this one again.")


async def cancel(exchange: Exchange) -> Json:
    await _stop(exchange, await _find(exchange, _params(exchange).task_id))
    return {}


async def _answer(exchange: Exchange, task: Task, responses: Json) -> bool:
    """Returns false if the answers cannot be taken yet."""
    turn = task.current
    if _status(task) == "working" and len(task.turns) > 1:
        waiting = {pause.id for pause in task.turns[-2].pauses} - set(turn.extra.get("answered", ()))
        return waiting.isdisjoint(responses)
    if _status(task) != "input_required":
        return True
    pauses = {pause.id: pause for pause in turn.pauses}
    filled = forms.read(pauses, responses)
    if filled.declined or filled.dismissed:
        await _stop(exchange, task)
        return True
    if unread := (pauses.keys() & responses.keys()) - filled.answers.keys():
        raise RpcError(types.INVALID_PARAMS, f"The response to `{min(unread)}` does not fill in its form.")
    return not filled.answers or await _go_on(exchange, turn, filled.answers)


async def _go_on(exchange: Exchange, paused: Turn, answers: Json) -> bool:
    arguments = exchange.service.arguments(exchange.request) | resuming.arguments(paused, answers)
    arguments |= {"background": True, "extra": {"answered": list(answers)}}
    try:
        turn = await exchange.service.host.run(paused.target, caller=exchange.space.caller, **arguments)
    except AgentfnError as error:
        if error.code == resuming.USED:
            return False
        raise resuming.refusal(paused, error) or error from None
    if len(answers) < len(paused.pauses):  # So that the next poll most often shows the rest, and not `working`.
        with contextlib.suppress(TimeoutError, AgentfnError):
            async with asyncio.timeout(_SETTLE_SECONDS):
                await exchange.space.follow(turn.id).result()
    return True


async def _stop(exchange: Exchange, task: Task) -> None:
    if _status(task) in ("working", "input_required"):
        with contextlib.suppress(Conflict):  # An answer got there first.
            await exchange.space.cancel(task.current.id, paused=_asks(task))


def _params(exchange: Exchange) -> _Params:
    if not exchange.call.tasks:
        needed: Json = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
        message = f"The request must declare the extension `{TASKS}`."
        raise RpcError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, message, needed, status=400)
    return parse(_Params, exchange.call.params)


async def _find(exchange: Exchange, task_id: str) -> Task:
    try:
        first = await exchange.space.turn(task_id)
    except (NotFound, Invalid):
        first = None
    if first is None or not first.background:
        raise RpcError(types.INVALID_PARAMS, "No such task. Its thread may have been deleted.")
    if _status(Task([first])) != "input_required":
        return Task([first])
    turns = await turns_for_tasks(
        exchange.space, first.thread_id, since=first.id, also=lambda turn: bool(resuming.paused_id(turn))
    )
    return next(iter(tasks_in(turns, lambda turn: turn.id == first.id, resuming.paused_id)), Task([first]))


def _asks(task: Task) -> bool:
    return (task.turns[0].label or "").startswith("mcp:")


def _summary(exchange: Exchange, task: Task) -> Json:
    days = exchange.service.host.settings.retention_days
    return {
        "taskId": task.id,
        "status": _status(task),
        "statusMessage": f"thread_id: {task.turns[0].thread_id}",
        "createdAt": _timestamp(task.turns[0].created_at),
        "lastUpdatedAt": _timestamp(task.updated_at),
        "ttlMs": int(days * 86_400_000) if days else None,
        "pollIntervalMs": _POLL_MILLISECONDS,
    }


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
