"""The ASGI app: it finds a request's protocol, and turns whatever that raises into the protocol's own error."""

from importlib import import_module
from typing import Literal

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from agentfn import AgentfnError, Host, MemoryShare, NotFound, SetupError, not_set_up, telemetry
from agentfn_serve import monitoring
from agentfn_serve.auth import Authenticator, cors
from agentfn_serve.protocols import PROTOCOLS, install, protocol_at
from agentfn_serve.web import Service, plain_error
from agentfn_serve.web.connection import Connection

__all__ = ["PROTOCOLS", "asgi_app", "build_app"]


class _WrongMethod(AgentfnError):
    status, default_code = 405, "method_not_allowed"


def asgi_app(host: Host, *, platform: Literal["azure", "aws"] | None = None) -> ASGIApp:
    """A plain ASGI app, to serve or to mount under any prefix. It needs no lifespan event.

    It refuses to start with no authentication and, on a cloud platform, on SQLite.
    """
    return build_app(host, Authenticator(host.settings, host.authenticate), on_cloud=platform == "aws")


def build_app(host: Host, authenticator: Authenticator, *, on_cloud: bool = False) -> ASGIApp:
    install(host, on_cloud=on_cloud)
    monitoring.start(host.settings)
    return cors(_App(host, authenticator), host.settings)


class _App:
    def __init__(self, host: Host, authenticator: Authenticator) -> None:
        self._host = host
        self._authenticator = authenticator
        self._loaded: dict[str, _Loaded] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        prefix, path = scope.get("root_path", ""), scope["path"]
        if (path := path.rstrip("/")) in ("", prefix):
            path += "/"
        # A copy, so that an app that mounts this one neither sees these changes nor handles its errors.
        scope = {**scope, "path": path, "app": self, "starlette.exception_handlers": ({}, {})}
        name = protocol_at(path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path)
        # Telegram's users may be anyone, even when the server is on a developer's own machine.
        with telemetry.show_causes(self._authenticator.serves_developer and name != "telegram"):
            return await self._serve(name, scope, receive, send)

    async def _serve(self, name: str, scope: Scope, receive: Receive, send: Send) -> None:
        connection, protocol = Connection(receive, send), None
        try:
            protocol = self._loaded.get(name) or self._load(name)
            if name != "telegram":  # It proves itself with its secret, and may come through a tunnel.
                self._authenticator.check_local(scope)
            with telemetry.request_from(name, scope["headers"]), MemoryShare(self._host.settings):
                await connection.serve(protocol.router, scope)
        except Exception as cause:
            error = _public(cause, scope)
            error = error if isinstance(cause, HTTPException) else telemetry.with_cause(error, cause)
            # This frame and the error hold each other, and through its traceback, the body, until a collection.
            cause.__traceback__ = cause.__context__ = cause.__cause__ = None
            if connection.started:
                raise ConnectionAbortedError("The response could not be finished.") from None
            response = protocol.error_response(Request(scope), error) if protocol else plain_error(error)
            if isinstance(cause, HTTPException):
                response.headers.update(cause.headers or {})
            await response(scope, receive, send)

    def _load(self, name: str) -> "_Loaded":
        if not PROTOCOLS[name].installed:
            raise NotFound(f"This server does not speak {name}. It needs agentfn's `{name}` extra.")
        service = Service(self._host, self._authenticator, None if name == "own" else name)
        loaded = self._loaded[name] = _Loaded(name, service)
        return loaded

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self._host.close()
        await send({"type": "lifespan.shutdown.complete"})


class _Loaded:
    def __init__(self, name: str, service: Service) -> None:
        self._module = import_module(f"agentfn_serve.{name}")
        self._service = service
        self.router = Router(self._module.routes(service), redirect_slashes=False)

    def error_response(self, request: Request, error: AgentfnError) -> Response:
        response: Response = self._module.error_response(self._service, request, error)
        return response


def _public(cause: Exception, scope: Scope) -> AgentfnError:
    if isinstance(cause, HTTPException):
        message = f"agentfn has no route `{scope['method'][:20]} {scope['path'][:200]}`."
        return _WrongMethod(message) if cause.status_code == 405 else NotFound(message, code="unknown_path")
    if isinstance(cause, AgentfnError):
        if cause.status == 503:
            telemetry.log.warning("A request could not be served: %s", cause.message)
        return cause
    telemetry.log_failure("A request failed.", cause)
    if isinstance(cause, SetupError):
        return not_set_up()
    return AgentfnError("The server failed. Its log says where.")
