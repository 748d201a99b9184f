"""The Azure Functions entry point."""

import asyncio
from collections.abc import Iterable
from urllib.parse import urlsplit

import azure.functions as func
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from agentfn import Host
from agentfn_serve.asgi import PROTOCOLS
from agentfn_serve.azure_streams import run_asgi
from agentfn_serve.cloud import cloud_app
from agentfn_serve.process import widen_thread_pool

# Past `functionTimeout` in host.json, the host restarts the worker and every other turn on it.
_WORK_SECONDS = 29 * 60
_TIMER_SECONDS = 50


def function_app(host: Host) -> func.FunctionApp:
    """An app with one HTTP function for each protocol, a queue trigger for background turns, and a timer."""
    asgi = cloud_app(host, "azure")
    # agentfn authenticates every caller itself, and clients have nowhere to put a function key.
    app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)

    async def http(request: Request) -> Response:
        widen_thread_pool(asyncio.get_running_loop())
        _restore_address(request.scope, host.settings.public_url)
        return await run_asgi(asgi, request)

    async def worker(message: func.QueueMessage) -> None:
        widen_thread_pool(asyncio.get_running_loop())
        await host.work(message.get_body().decode(), seconds_left=_WORK_SECONDS)

    async def maintenance(timer: func.TimerRequest) -> None:
        await host.maintain(_TIMER_SECONDS)

    routes = {name: _route(protocol.paths) for name, protocol in PROTOCOLS.items() if name != "own"}
    # The function for all other paths comes last, by name too, because the host may try routes in that order.
    for name, route in {**routes, "web": "{*path}"}.items():
        app.function_name(name)(app.route(route, trigger_arg_name="request")(http))
    if host.settings.store.kind == "azure":
        app.queue_trigger("message", host.settings.store.name.lower(), "AzureWebJobsStorage")(worker)
    app.timer_trigger("timer", "0 * * * * *", use_monitor=False)(maintenance)
    return app


def _route(prefixes: Iterable[str]) -> str:
    """A function has one route, so a protocol's several prefixes become one constraint."""
    choices = "|".join(prefix.strip("/") for prefix in prefixes)
    return f"{{*path:regex(^({choices})(/|$))}}"


def _restore_address(scope: Scope, public_url: str | None) -> None:
    """The host forwards over loopback. Nothing may take the caller for local, or give out that address."""
    scope["client"] = scope["server"] = None
    if public_url:
        url = urlsplit(public_url)
        scope["scheme"] = url.scheme
        MutableHeaders(scope=scope)["host"] = url.netloc
