"""The SDK's routes, without their logs or their spans. All that leans on the SDK's insides is here."""

import logging
from collections.abc import AsyncGenerator
from importlib import import_module

from a2a.server.request_handlers import RequestHandler
from a2a.server.routes import ServerCallContextBuilder, create_jsonrpc_routes, create_rest_routes
from starlette.responses import Response
from starlette.routing import Route

_ROUTES = "a2a.server.routes"
# These quote request bodies, and the parser's complaints about them.
_LOGGERS = (
    f"{_ROUTES}.jsonrpc_dispatcher",
    f"{_ROUTES}.rest_dispatcher",
    "a2a.compat.v0_3.jsonrpc_adapter",
    "a2a.compat.v0_3.rest_handler",
    "a2a.utils.error_handlers",
    "a2a.utils.version_validator",
)
# Their spans record the same complaints.
_TRACED = (
    (f"{_ROUTES}.jsonrpc_dispatcher", "JsonRpcDispatcher"),
    (f"{_ROUTES}.rest_dispatcher", "RestDispatcher"),
    ("a2a.compat.v0_3.rest_handler", "REST03Handler"),
)


def routes(handler: RequestHandler, contexts: ServerCallContextBuilder, path: str) -> list[Route]:
    """JSON-RPC at `path` and HTTP+JSON under it, each in both versions. The routes for tenants are left out."""
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_drop)
    for module, name in _TRACED:
        _untrace(getattr(import_module(module), name))
    made = [
        *create_jsonrpc_routes(handler, path, contexts, enable_v0_3_compat=True),
        *create_rest_routes(handler, contexts, enable_v0_3_compat=True, path_prefix=path),
    ]
    return [route for route in made if isinstance(route, Route)]


async def event_data(response: Response) -> AsyncGenerator[str, None]:
    """The JSON of each event in one of the SDK's streams. Each binding wraps it in its own way."""
    async for event in response.body_iterator:  # type: ignore[attr-defined]
        yield event["data"] if isinstance(event, dict) else event if isinstance(event, str) else event.data


def _drop(_: logging.LogRecord) -> bool:
    return False


def _untrace(kind: type) -> None:
    for name, method in list(vars(kind).items()):
        if hasattr(method, "__wrapped__") and method.__globals__["__name__"] == "a2a.utils.telemetry":
            setattr(kind, name, method.__wrapped__)
