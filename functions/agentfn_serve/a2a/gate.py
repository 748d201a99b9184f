"""Wraps each of the SDK's routes. It authenticates and reads the body first, and then sends any error or stream."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

import msgspec
from a2a.server.context import ServerCallContext
from a2a.server.routes import ServerCallContextBuilder
from starlette.requests import Request
from starlette.responses import Response

from agentfn import Invalid, telemetry
from agentfn_serve.a2a import sdk
from agentfn_serve.a2a.call import KEY, Call, version_of
from agentfn_serve.a2a.errors import OLD_STREAM, REQUEST_ID, as_event
from agentfn_serve.web import EventStream, Service, read_json


class _Checked(Request):
    """A request whose body has been read, within the limits."""

    content: Any
    call: Call

    async def json(self) -> Any:
        return self.content

    async def body(self) -> bytes:
        return msgspec.json.encode(self.content)


class Contexts(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        assert isinstance(request, _Checked)
        return ServerCallContext(state={KEY: request.call, "headers": {"A2A-Version": request.call.version}})


async def serve(
    service: Service, endpoint: Callable[[Request], Awaitable[Response]], rpc: bool, request: Request
) -> Response:
    space, checked = await service.space(request), _Checked(request.scope)
    target = await space.target(request.path_params["target"])
    checked.content = await _content(request, rpc)
    sent = checked.content.get("params", {}) if rpc else request.query_params
    arguments, limit = service.arguments(request), service.follow_limit(request)
    checked.call = call = Call(service.host, space, target, arguments, limit, version_of(request), sent)
    response = await endpoint(checked)
    if response.media_type == EventStream.media_type:
        chunks = _chunks(call, response, old=rpc and "/" in checked.content["method"])
        await anext(chunks)
        return EventStream(chunks)
    _raise_failure(call, bytes(response.body))
    if request.scope.get(OLD_STREAM):  # The SDK itself has refused the request.
        return as_event(msgspec.json.decode(response.body))
    response.headers["content-type"] = "application/json"  # As errors have. Every client reads it, unlike `a2a+json`.
    return response


async def _content(request: Request, rpc: bool) -> dict[str, Any]:
    content = await read_json(request) if request.method == "POST" else {}
    if not isinstance(content, dict):
        raise Invalid("The body must be one JSON object. Batches are not supported.", code="not_an_object")
    if not rpc:
        return content
    if type(content.get("id")) in (str, int):
        request.scope[REQUEST_ID] = content["id"]
    request.scope[OLD_STREAM] = content.get("method") in ("message/stream", "tasks/resubscribe")
    if not isinstance(content.get("params"), dict | None):
        raise Invalid("`params` must be a JSON object.")
    # The SDK refuses an envelope with a null or an extra field.
    return {name: content[name] for name in ("jsonrpc", "id", "method", "params") if content.get(name) is not None}


def _raise_failure(call: Call, reply: bytes) -> None:
    if call.failure:
        raise call.failure
    if not call.reached and msgspec.json.decode(reply).get("error", {}).get("code") in (500, -32603):
        # The SDK calls it an internal error when it trips over a request that it is translating.
        version = f"A2A {call.version}" if call.version else "A2A 0.3, which is meant when `A2A-Version` is absent"
        raise Invalid(f"The request is not valid in {version}. Check its method, its fields and any base64.")


async def _chunks(call: Call, response: Response, *, old: bool) -> AsyncGenerator[bytes, None]:
    """An empty chunk once the first event is there, so that a refusal is still an HTTP error, and then the events."""
    try:
        async with aclosing(sdk.event_data(response)) as events:
            first = (await anext(events)).encode()
            _raise_failure(call, first)
            yield b""
            yield b"data: %s\n\n" % first
            async for data in events:
                if old and call.finishing:  # The SDK leaves `final` off when the stream ends by asking for input.
                    data = data.replace('"final":false', '"final":true', 1)
                yield b"%sdata: %s\n\n" % (b"event: error\n" if call.failure else b"", data.encode())
        if call.failure:
            telemetry.log_failure("An A2A stream broke off.", call.failure)
    finally:
        if call.events:
            await call.events.aclose()
