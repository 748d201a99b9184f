"""`agentfn serve`."""

import argparse
import asyncio
import signal
import socket
import sys

import uvicorn

from agentfn import Host, is_loopback, uses_demo_model
from agentfn_serve.asgi import build_app
from agentfn_serve.auth import Authenticator
from agentfn_serve.cli.app import add_app_argument, load_host
from agentfn_serve.cli.listener import LimitedProtocol, listen
from agentfn_serve.cli.worker import build_targets, keep_setting_up, try_setup, work_and_maintain
from agentfn_serve.monitoring.logs import log_turns
from agentfn_serve.process import starting, widen_thread_pool
from agentfn_serve.protocols import PROTOCOLS
from agentfn_serve.telegram_settings import TelegramSettings

_GRACE_SECONDS = 7
"""How long turns get to finish after SIGTERM. Docker kills a process after ten."""
_LAST_EVENT_SECONDS = 1.5
_IDLE_SECONDS = 75
"""Longer than clients and load balancers keep an idle connection, so that none sends on one that is closing."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_app_argument(parser)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, default=7071, help="the port to listen on (default: 7071)")
    parser.add_argument("--reload", action="store_true", help="start again when a Python file or .env changes")
    parser.add_argument("--no-worker", action="store_true", help="leave background turns to `agentfn worker`")


def run(arguments: argparse.Namespace) -> None:
    if arguments.reload:
        from agentfn_serve.cli.reload import run_with_reload

        run_with_reload(arguments)
        return
    log_turns()
    with starting():
        host = load_host(arguments.app, or_demo=True)
    authenticator = Authenticator(host.settings, host.authenticate, local=is_loopback(arguments.host))
    config = uvicorn.Config(
        build_app(host, authenticator),
        lifespan="off",
        http=LimitedProtocol,
        ws="none",
        timeout_keep_alive=_IDLE_SECONDS,
        log_config=None,
        access_log=False,
        server_header=False,
    )
    with (
        listen(arguments.host, arguments.port) as listener,
        asyncio.Runner(loop_factory=config.get_loop_factory()) as runner,
    ):
        runner.run(_serve(_Server(config, host, authenticator, not arguments.no_worker), listener))


async def _serve(server: "_Server", listener: socket.socket) -> None:
    widen_thread_pool(asyncio.get_running_loop())
    # uvicorn raises the signal again once it has stopped, which would end the process as if it had been killed.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    try:
        await server.serve([listener])
    finally:
        await server.host.close()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, host: Host, authenticator: Authenticator, works: bool) -> None:
        super().__init__(config)
        self.host = host
        self._authenticator = authenticator
        self._works = works
        self._tasks: list[asyncio.Task[None]] = []

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._tasks.append(asyncio.create_task(self._authenticator.warm()))
        with starting():
            await build_targets(self.host)
        if not await try_setup(self.host):
            self._tasks.append(asyncio.create_task(keep_setting_up(self.host)))
        await super().startup(sockets)
        if self._works:
            self._tasks.append(asyncio.create_task(work_and_maintain(self.host)))
        if sockets:
            print(_banner(self.host, self._authenticator, sockets[0]), file=sys.stderr, flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Background turns go back to the queue at once. The others may finish, and then end with a clear error."""
        for task in self._tasks:
            task.cancel()
        closing = asyncio.create_task(super().shutdown(sockets))
        await asyncio.wait([closing], timeout=_GRACE_SECONDS)
        await asyncio.wait(self._tasks)
        await self.host.close()
        await asyncio.wait([closing], timeout=_LAST_EVENT_SECONDS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        self.force_exit = True
        await closing


def _banner(host: Host, authenticator: Authenticator, listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    places = {"Playground": f"{url}/", "OpenAI": f"{url}/v1"}
    for label, name, path in (("A2A", "a2a", "/a2a/NAME"), ("MCP", "mcp", "/mcp"), ("AG-UI", "agui", "/agui/NAME")):
        if PROTOCOLS[name].installed:
            places[label] = url + path
    if TelegramSettings.of(host.settings).token:
        places["Telegram"] = f"{url}/telegram/NAME"
    width = max(10, *(len(target.name) for target in host.targets), 0)
    lines = ["agentfn is serving", *(f"  {t.name:{width}}  {t.kind:8}  {t.description}".rstrip() for t in host.targets)]
    lines += ["at", *(f"  {label:{width}}  {place}" for label, place in places.items())]
    if authenticator.open:
        lines.append("No authentication is set, so only this machine may call.")
    if uses_demo_model(host.settings.environ):
        lines.append("No model is set, so model_client() gives the demo model. Set OPENAI_API_KEY and OPENAI_MODEL.")
    return "\n".join(lines)
