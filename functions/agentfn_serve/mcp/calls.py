"""`tools/call`: a new message, the answers to a paused call, or a look at where a thread stands.

A model writes a call's arguments, and only the client writes its `inputResponses`. So an approval is read from those
alone. `requestState` is the paused turn's id, which needs no signature: it only names a row in the caller's own space.
"""

from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

import mcp_types as types
import msgspec
from pydantic import BaseModel, Field, StrictInt

from agentfn import AgentfnError, Ended, Event, Forbidden, Invalid, NotFound, Pause, TargetInfo, Turn, TurnArguments
from agentfn_serve.mcp import forms, results, resuming, tasks
from agentfn_serve.mcp.exchange import Exchange, Messages
from agentfn_serve.mcp.rpc import Json, RpcError, parse
from agentfn_serve.mcp.tools import read_arguments
from agentfn_serve.web import check_json, start


class _Meta(BaseModel):
    token: str | StrictInt | None = Field(None, alias="progressToken")


class _Params(BaseModel):
    """More lenient than MCP's own type, which refuses a null token and responses that nothing asked for."""

    name: str
    arguments: Json | None = None
    request_state: str | None = Field(None, alias="requestState")
    responses: Json | None = Field(None, alias="inputResponses")
    meta: _Meta | None = Field(None, alias="_meta")


async def call_tool(exchange: Exchange) -> Json | Messages:
    """What a model can put right is a result with `isError`. What only its client can is a JSON-RPC error."""
    params, target, token = _read(exchange)
    if params.request_state is not None and exchange.call.modern:
        return await resume(exchange, params.request_state, params.responses or {})
    try:
        arguments = read_arguments(target, params.arguments or {})
        if arguments.message is None:
            return await _latest(exchange, target, arguments.thread or "")
        if arguments.thread and (answers := await _answers_in(exchange, target, arguments.thread, arguments.message)):
            return await _run(exchange, target, None, {"thread": arguments.thread, "answers": answers}, token)
        return await _run(exchange, target, arguments.message, {"thread": arguments.thread}, token)
    except Forbidden:
        raise
    except AgentfnError as error:
        return results.of_error(error)


def _read(exchange: Exchange) -> tuple[_Params, TargetInfo, str | int | None]:
    params = parse(_Params, exchange.call.params)
    token = params.meta.token if params.meta and exchange.may_stream else None
    return params, exchange.service.host.target(params.name, "mcp"), token


async def _run(
    exchange: Exchange, target: TargetInfo, message: str | None, arguments: TurnArguments, token: str | int | None
) -> Json | Messages:
    host, caller = exchange.service.host, exchange.space.caller
    arguments = exchange.arguments() | arguments
    if exchange.call.tasks and target.stores:
        return await tasks.create(exchange, target, message, arguments)
    if token is None:
        return _outcome(exchange, await host.run(target.name, message, caller=caller, **arguments))
    return _with_progress(exchange, await start(host.stream(target.name, message, caller=caller, **arguments)), token)


async def _with_progress(exchange: Exchange, batches: AsyncGenerator[list[Event], None], token: str | int) -> Messages:
    async with aclosing(batches):
        async for batch in batches:
            yield exchange.progress.notifications(token, batch)
            if batch and isinstance(last := batch[-1], Ended):
                yield _outcome(exchange, last.turn)


def _outcome(exchange: Exchange, turn: Turn, note: str = "") -> Json:
    if exchange.call.forms and turn.pauses:
        return {"resultType": "input_required", "inputRequests": forms.requests(_keyed(turn)), "requestState": turn.id}
    return results.of_turn(exchange, turn, note)


def _keyed(turn: Turn) -> dict[str, Pause]:
    """Clients may show a form's key, so it is the name of the step or tool that asks, where that is unique."""
    names = [pause.author or pause.id if pause.kind == "input" else pause.name for pause in turn.pauses]
    uses = Counter(names)
    return {name if uses[name] == 1 else pause.id: pause for name, pause in zip(names, turn.pauses, strict=True)}


async def resume(exchange: Exchange, state: str, responses: Json) -> Json | Messages:
    _, target, token = _read(exchange)
    try:
        turn = await exchange.space.turn(state)
    except (NotFound, Invalid):
        turn = None
    if turn is None or turn.target != target.name or not turn.pauses:
        raise RpcError(types.INVALID_PARAMS, "This `requestState` is not that of a paused call of this tool.")
    filled = forms.read(_keyed(turn), responses)
    if filled.declined:
        return results.of_turn(exchange, await exchange.space.cancel(turn.id, paused=True))
    if filled.dismissed:  # The pause stands, but the same form must not come straight back.
        exchange = replace(exchange, call=replace(exchange.call, forms=False))
    if not filled.answers:
        return _outcome(exchange, turn)
    try:
        return await _run(exchange, target, None, resuming.arguments(turn, filled.answers), token)
    except AgentfnError as error:
        if refusal := resuming.refusal(turn, error):
            raise refusal from None
        return results.of_error(error, turn.thread_id)


async def _latest(exchange: Exchange, target: TargetInfo, thread: str) -> Json:
    info, note = await exchange.space.thread(thread, target.name), ""
    if info.open_turn_ids:
        return results.notice("A turn is still running. Call again with no message in a moment.", "running", info.id)
    if info.last_turn_id is None:
        return results.notice("This thread has no result yet. Send a message.", "completed", info.id)
    turn = await exchange.space.turn(info.last_turn_id)
    if turn.pauses:  # An answer that failed, or that started a branch, leaves the thread's tip paused.
        newest = (await exchange.space.all_turns(info.id, since=turn.id))[-1]
        if newest.error:
            note = f"The attempt to go on from here failed. {results.explain(newest.error)} Send a message to go on."
        elif newest.status in ("completed", "paused"):
            turn = newest
    return _outcome(exchange, turn, note)


async def _answers_in(exchange: Exchange, target: TargetInfo, thread: str, message: str) -> Json:
    """The answers that a message of JSON gives to a workflow's requests for input. Never to an approval."""
    if target.kind != "workflow":
        return {}
    try:
        check_json(message.encode())
        value = msgspec.json.decode(message)
        last = await exchange.space.history(thread, target.name, last=1)
    except (ValueError, Invalid, NotFound):
        return {}
    pauses = last[-1].pauses if last else ()
    asked = [pause.id for pause in pauses if pause.kind == "input"]
    if isinstance(value, dict) and (named := {pause: value[pause] for pause in asked if pause in value}):
        return named
    if asked and len(pauses) > 1:
        raise Invalid(f'Several requests are waiting. Name the ones that you answer: {{"{asked[0]}": …}}.')
    return dict.fromkeys(asked, message)
