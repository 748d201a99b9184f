"""The clients that run in a process of their own: those in JavaScript, and one that needs an older `ag_ui`."""

import asyncio
import dataclasses
import json
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

from tests.clients.agent_drivers import A2A_CANNOT, MCP_CANNOT
from tests.clients.driver import Driver, Seen
from tests.serve.agui.client import PACKAGE as AG_UI
from tests.support.environment import child_environment
from tests.support.process import Service
from tests.support.server import importable
from tests.support.tools import installed, node, npm

VERCEL = ("ai@7.1.21", "@ai-sdk/openai@4.0.145", "@ai-sdk/react@4.0.192", "zod@4.6.7")
HERE = Path(__file__).parent


class Bridge(Service):
    """A process that takes one JSON command a line, and answers each `say` with one line."""

    def __init__(self, command, env=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        self._process = subprocess.Popen(command, env=child_environment(env), **pipes)

    async def ask(self, command):
        print(json.dumps(command), file=self._process.stdin, flush=True)
        reading = asyncio.create_task(asyncio.to_thread(self._process.stdout.readline))
        try:
            return json.loads(await asyncio.shield(reading))
        except asyncio.CancelledError:
            print(json.dumps({"stop": True}), file=self._process.stdin, flush=True)
            await reading
            raise

    def stop(self):
        self._process.kill()
        self._process.communicate()


class Remote(Driver):
    bridge: Bridge
    """Set by the test, from `start`."""
    module: ClassVar[str]
    packages: ClassVar[tuple[str, ...]]

    @classmethod
    def start(cls):
        return Bridge([node(22), HERE / "js" / "bridge.mjs", cls.module, npm(*cls.packages)])

    async def say(self, say):
        urls = [self.next_url(), self.next_url()]
        self.next_url()
        command = {"target": self.target, "thread": self.thread, "urls": urls, "say": dataclasses.asdict(say)}
        seen = await self.bridge.ask(command)
        assert "error" not in seen, seen["error"]
        return Seen(**seen)


class Vercel(Remote):
    name, module, packages = "Vercel AI SDK", "vercel", VERCEL


class AgUi(Remote):
    name, module, packages = "`@ag-ui/client`", "agui", (AG_UI,)


class A2aJs(Remote):
    name, module, packages = "A2A SDK for JavaScript", "a2a", ("@a2a-js/sdk@1.3.0",)
    cannot = A2A_CANNOT


class McpJs(Remote):
    name, module, packages = "MCP SDK for TypeScript 2, 2026-07-28", "mcp2", ("@modelcontextprotocol/client@2.6.0",)
    cannot = MCP_CANNOT


class EarlierMcpJs(Remote):
    name, module, packages = "MCP SDK for TypeScript 1, 2025-11-25", "mcp1", ("@modelcontextprotocol/sdk@1.32.3",)
    cannot = MCP_CANNOT


class FrameworkAgUi(Remote):
    name = "Agent Framework, `AGUIChatClient`"

    @classmethod
    def start(cls):
        packages = ["agent-framework-ag-ui==1.8.1", "ag-ui-protocol==0.1.22"]
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", *packages, "--target"]
        folder = installed(" ".join(packages), lambda directory: [*pip, directory])
        return Bridge([sys.executable, HERE / "framework_agui.py"], importable({"PYTHONPATH": str(folder)}))
