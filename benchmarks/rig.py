"""Starts the hosts on shared emulators and one issuer, and reads what they cost from the operating system."""

import asyncio
import sys
import sysconfig
import tempfile
import time
from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import psutil

from benchmarks.cpu import Clocked
from benchmarks.meter import Meter
from tests.support.azurite import Azurite
from tests.support.issuer import Issuer
from tests.support.moto import Moto
from tests.support.platforms import provisioned
from tests.support.postgres import Postgres
from tests.support.process import Process, free_port, listening
from tests.support.server import importable
from tests.support.tools import TOOLS

SIDES = ("baseline", "agentfn")
STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "azure": "Azurite", "dynamodb": "moto"}

_SERVE = [Path(sysconfig.get_path("scripts"), "agentfn"), "serve"]
_COMMANDS = {
    "baseline": [sys.executable, "-m", "benchmarks.apps.baseline"],
    "agentfn": [*_SERVE, "--app", "benchmarks.apps.hosted:host", "--port"],
    "wide": [*_SERVE, "--app", "benchmarks.apps.wide:host", "--port"],
    "all on": [*_SERVE, "--app", "benchmarks.apps.all_on:host", "--port"],
    "no worker": [*_SERVE, "--app", "benchmarks.apps.hosted:host", "--no-worker", "--port"],
}
# A deployment has its bytecode, whatever this shell or this installation does.
BYTECODE = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(TOOLS / "bytecode")}


def launch(command, env=None):
    return Process(command, importable({**BYTECODE, **(env or {})}))


def in_turns(rounds):
    """The sides, this many times each. Neither always goes first."""
    return [side for number in range(rounds) for side in (SIDES[::-1] if number % 2 else SIDES)]


async def until(condition, process):
    while not condition():
        if process.process.poll() is not None and not condition():
            raise RuntimeError(f"A process ended early. Its output:\n{process.logs}")
        await asyncio.sleep(0.002)


class Server(Clocked):
    """A process that serves at `url`."""

    def __init__(self, process, url, http):
        self.process, self.url, self.http = process, url, http
        self._usage = psutil.Process(process.pid)

    def cpu_ms(self):
        if sys.platform == "linux":
            # The process's CPU clock, as clock_getcpuclockid(3) names it. /proc counts in steps of 10 ms.
            return time.clock_gettime(~self.process.pid << 3 | 2) * 1000
        return sum(self._usage.cpu_times()[:2]) * 1000

    def memory_mb(self):
        return self._usage.memory_info().rss / 1e6


class Rig:
    """All that one benchmark needs, new for each, so that none meets another's rows."""

    def __init__(self, quick):
        self.quick = quick
        self._stack = AsyncExitStack()
        self._stores = {}

    async def __aenter__(self):
        self._issuer = self.keep(Issuer())
        http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            headers={"Authorization": f"Bearer {self._issuer.mint()}"},
        )
        self._http = await self._stack.enter_async_context(http)
        anonymous = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2))
        self.anonymous = await self._stack.enter_async_context(anonymous)
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    def size(self, full, quick):
        return quick if self.quick else full

    def keep(self, service):
        """Stop it when the benchmark ends."""
        return self._stack.enter_context(service)

    def at_end(self, call):
        self._stack.callback(call)

    def store(self, kind, user="agentfn"):
        """The settings for a store that exists. All of one user's processes share it."""
        if (kind, user) not in self._stores:
            if kind == "sqlite":
                env = {"AGENTFN_STORE": f"sqlite:{Path(self.keep(tempfile.TemporaryDirectory()), 'state.db')}"}
            else:
                env = getattr(self, f"_{STORES[kind].lower()}").store_env()
            self._stores[kind, user] = provisioned(env)
        return self._stores[kind, user]

    async def meter(self):
        return await self._stack.enter_async_context(Meter(urlsplit(self._azurite.endpoints["table"]).port))

    async def start(self, app, meter=None, store="azure", **env):
        """A new process, as soon as it listens. Its `started` is the time of its launch."""
        env |= {**self._issuer.environ, **self.store(store, "baseline" if app == "baseline" else "agentfn")}
        if meter:
            address = urlsplit(self._azurite.endpoints["table"]).netloc
            env["AzureWebJobsStorage"] = env["AzureWebJobsStorage"].replace(address, f"127.0.0.1:{meter.port}")
        port, started = free_port(), time.perf_counter()
        server = Server(launch([*_COMMANDS[app], str(port)], env), f"http://127.0.0.1:{port}", self._http)
        server.started = started
        self._stack.callback(server.process.kill)
        await until(lambda: listening(port), server.process)
        return server

    def start_on(self, platform, store):
        """A new instance of a cloud's runtime, which `platform` makes from an environment."""
        instance = self.keep(platform({**BYTECODE, **self._issuer.environ, **self.store(store)}))
        return Server(instance, instance.url, self._http)

    @cached_property
    def _azurite(self):
        return self.keep(Azurite())

    @cached_property
    def _postgresql(self):
        return self.keep(Postgres())

    @cached_property
    def _moto(self):
        return self.keep(Moto())
