"""The one endpoint: it reads a message, runs its method, and answers as JSON or as a stream."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import cache
from importlib.metadata import version
from urllib.parse import urlsplit

import mcp_types as types
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION
from starlette.requests import Request
from starlette.responses import Response

from agentfn import AgentfnError, Forbidden, Invalid, Space, telemetry
from agentfn_serve.mcp import calls, sessions, tasks, tools
from agentfn_serve.mcp.exchange import Exchange, Messages
from agentfn_serve.mcp.rpc import TASKS, VERSIONS, Call, Json, RpcError, id_of, read_call
from agentfn_serve.web import EventStream, Service, json_response, read_json, sse

BATCH_MESSAGES = 32
_BATCH_VERSIONS = (None, "2024-11-05", "2025-03-26")


async def post(service: Service, request: Request) -> Response:
    _check_origin(service, request)
    space = await service.space(request)
    body = await read_json(request)
    if isinstance(body, list):
        return await _batch(service, request, space, body)
    may_stream = "text/event-stream" in request.headers.get("accept", "")
    status, reply = await _reply(service, request, space, body, may_stream)
    if reply is None:
        return Response(status_code=status)
    if not isinstance(reply, dict):
        return EventStream(reply)
    opens = "result" in reply and body["method"] == "initialize"
    return json_response(reply, status, {sessions.HEADER: sessions.new_id(body.get("params"))} if opens else None)


def _check_origin(service: Service, request: Request) -> None:
    """MCP asks for this check even where callers authenticate. An open server has already made a stricter one."""
    origin, allowed = request.headers.get("origin", "").lower(), service.host.settings.cors_origins
    if not origin or service.authenticator.open or origin in allowed or "*" in allowed:
        return
    if origin.partition("://")[2] != urlsplit(service.base_url(request)).netloc.lower():
        raise Forbidden("Pages of this origin may not call. List it in AGENTFN_CORS_ORIGINS.")


async def _batch(service: Service, request: Request, space: Space, messages: list[object]) -> Response:
    if request.headers.get("mcp-protocol-version") not in _BATCH_VERSIONS:
        raise Invalid("This revision of MCP has no batches. Send one message a request.")
    if not 0 < len(messages) <= BATCH_MESSAGES:
        raise Invalid(f"A batch must hold from 1 to {BATCH_MESSAGES} messages.")
    answered = await asyncio.gather(*(_reply(service, request, space, message, False) for message in messages))
    replies = [reply for _, reply in answered if isinstance(reply, dict)]
    return json_response(replies) if replies else Response(status_code=202)


async def _reply(
    service: Service, request: Request, space: Space, message: object, may_stream: bool
) -> tuple[int, Json | AsyncGenerator[bytes, None] | None]:
    try:
        if (call := read_call(message, request.headers)) is None:
            await sessions.pass_on(service, request, space, message)
            return 202, None
        method = (_MODERN if call.modern else _HANDSHAKE).get(call.method)
        if method is None:
            raise RpcError(
                types.METHOD_NOT_FOUND,
                f"This server has tools only, and no `{call.method[:100]}` in revision {call.version}.",
                status=404 if call.modern else 200,
            )
        result = await method(Exchange(service, request, space, call, may_stream))
    except Exception as cause:
        error = _public(cause)
        return error.status, _failure(id_of(message), error)
    return 200, _success(call, result) if isinstance(result, dict) else _events(call, result)


async def _events(call: Call, messages: Messages) -> AsyncGenerator[bytes, None]:
    try:
        async with aclosing(messages):
            async for item in messages:
                yield b"".join(
                    sse(each, "message") for each in (item if isinstance(item, list) else [_success(call, item)])
                )
    except Exception as cause:
        yield sse(_failure(call.id, _public(cause)), "message")


def _success(call: Call, result: Json) -> Json:
    if call.modern:
        result = {"resultType": "complete", **result, "_meta": {types.SERVER_INFO_META_KEY: _server_info()}}
    else:
        result.pop("resultType", None)
    return {"jsonrpc": "2.0", "id": call.id, "result": result}


def _failure(request_id: str | int | None, error: RpcError) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": error.wire()}


def _public(cause: Exception) -> RpcError:
    if isinstance(cause, RpcError):
        return cause
    if isinstance(cause, AgentfnError):
        return RpcError.of_method(cause)
    telemetry.log_failure("An MCP request failed.", cause)
    return RpcError(types.INTERNAL_ERROR, "The server failed. Its log says where.")


@cache
def _server_info() -> Json:
    return {"name": "agentfn", "version": version("agentfn")}


async def _initialize(exchange: Exchange) -> Json:
    offered = exchange.call.params.get("protocolVersion")
    agreed = offered if offered in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION
    return {"protocolVersion": agreed, "capabilities": {"tools": {}}, "serverInfo": _server_info()}


async def _ping(_: Exchange) -> Json:
    return {}


async def _discover(_: Exchange) -> Json:
    return {"supportedVersions": VERSIONS, "capabilities": {"tools": {}, "extensions": {TASKS: {}}}, **tools.CACHING}


_Method = Callable[[Exchange], Awaitable[Json | Messages]]
_HANDSHAKE: dict[str, _Method] = {
    "tools/list": tools.listing,
    "tools/call": sessions.call_tool,
    "initialize": _initialize,
    "ping": _ping,
}
_MODERN: dict[str, _Method] = {
    "tools/list": tools.listing,
    "tools/call": calls.call_tool,
    "server/discover": _discover,
    "tasks/get": tasks.get,
    "tasks/update": tasks.update,
    "tasks/cancel": tasks.cancel,
}
