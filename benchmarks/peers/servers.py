"""How to install, start and call each server. Every answer is checked, so that none looks fast by doing less."""

import json
import subprocess
import sys
import tempfile
import time
import uuid
import zlib
from pathlib import Path

import aiohttp

from benchmarks.client import Failed, Thread, events, send
from benchmarks.rig import BYTECODE, Server, until
from tests.support.process import Process, free_port, listening
from tests.support.tools import ROOT, installed

_APPS = Path(__file__).parent / "apps"
_NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "ENABLE_INSTRUMENTATION": "false",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_API_KEY": "",
    "LANGCHAIN_API_KEY": "",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
}
_MAKE_ENVIRONMENT = """
import subprocess, sys, venv
venv.create(sys.argv[1], with_pip=True)
sys.exit(subprocess.call([sys.argv[1] + "/bin/python", "-m", "pip", "install", "--no-compile", *sys.argv[2:]]))
"""


class Peer(Thread):
    """One thread on a server. The class says how to install and start that server."""

    title = ""
    packages = ()
    environment = ""
    """The name of its folder of packages, if that of the first will not do."""

    @classmethod
    def programs(cls):
        def command(directory):
            return [sys.executable, "-c", _MAKE_ENVIRONMENT, directory, *cls.packages]

        return installed(f"peer {cls.environment or cls.packages[0]}", command) / "bin"

    @classmethod
    def version(cls):
        code = f"from importlib.metadata import version; print(version({cls.versioned!r}))"
        return subprocess.check_output([cls.programs() / "python", "-c", code], text=True).strip()

    @classmethod
    def command(cls, port, folder):
        return [cls.programs() / "python", _APPS / cls.app, str(port)]

    @classmethod
    def model_variables(cls, url, api):
        return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "key", "BENCH_API": api}

    @classmethod
    async def start(cls, rig, model_url, api):
        """A new process with an empty store, as soon as it listens. Its `started` is the time of its launch."""
        port, folder = free_port(), rig.keep(tempfile.TemporaryDirectory())
        command, env = cls.command(port, folder), cls.model_variables(model_url, api) | {"HOME": folder}
        started = time.perf_counter()
        server = Server(
            Process(command, BYTECODE | _NO_TELEMETRY | env, folder), f"http://127.0.0.1:{port}", rig.anonymous
        )
        server.started = started
        rig.at_end(server.process.kill)
        await until(lambda: listening(port), server.process)
        return server

    async def streamed(self, server, input):
        """The body of a streamed answer."""
        raise NotImplementedError

    @staticmethod
    def said_in(body):
        """The text that a stream's events add up to."""
        raise NotImplementedError


class _Responses(Peer):
    path = "/v1/responses"

    async def say(self, server, input):
        body = {"model": "bench", "input": input, "conversation": self.name, "store": True}
        return json.loads(await send(server, self.path, body))["output"][-1]["content"][0]["text"]

    async def streamed(self, server, input):
        body = {"model": "bench", "input": input, "conversation": self.name, "store": True, "stream": True}
        return await send(server, self.path, body)

    @staticmethod
    def said_in(body):
        return "".join(event["delta"] for event in events(body) if event["type"] == "response.output_text.delta")


class Agentfn(_Responses):
    """It too gets an environment of its own, since its libraries would import some of the test tools."""

    title = versioned = "agentfn"
    packages = ("--editable", str(ROOT))
    environment = f"agentfn {zlib.crc32(bytes(ROOT) + (ROOT / 'pyproject.toml').read_bytes()):x}"

    @classmethod
    def command(cls, port, folder):
        return [cls.programs() / "agentfn", "serve", "--app", _APPS / "on_agentfn.py", "--port", str(port)]

    @classmethod
    def model_variables(cls, url, api):
        if api == "responses":
            return {"AZURE_OPENAI_ENDPOINT": url, "AZURE_OPENAI_API_KEY": "key", "AZURE_OPENAI_MODEL": "model"}
        return super().model_variables(url, api) | {"OPENAI_MODEL": "model"}


class Framework(_Responses):
    """Not a peer, but the floor for any host that gives the framework's own client each turn and each token."""

    title, app = "framework alone", "on_framework.py"
    packages, environment = Agentfn.packages, Agentfn.environment


class Foundry(_Responses):
    title, app, path, versioned = "Foundry host", "on_foundry.py", "/responses", "agent-framework-foundry-hosting"
    packages = ("agent-framework-foundry-hosting>=1.0.0b0", "agent-framework-openai")


class Agno(Peer):
    title, app, versioned = "Agno AgentOS", "on_agno.py", "agno"
    packages = ("agno[os]>=3.1,<4", "openai", "sqlalchemy", "aiosqlite", "uvicorn[standard]")

    async def say(self, server, input):
        return json.loads(await self._run(server, input, "false"))["content"]

    async def streamed(self, server, input):
        return await self._run(server, input, "true")

    @staticmethod
    def said_in(body):
        return "".join(event.get("content") or "" for event in events(body) if event["event"] == "RunContent")

    async def _run(self, server, input, stream):
        form = aiohttp.FormData({"message": input, "session_id": self.name, "stream": stream})
        async with server.http.post(f"{server.url}/agents/bench/runs", data=form) as reply:
            content = await reply.read()
        if reply.status != 200:
            raise Failed(f"{reply.status} {content[:300]!r}\n{server.process.logs[-2000:]}")
        return content


class LangGraph(Peer):
    title, versioned = "LangGraph dev server", "langgraph-api"
    packages = ("langgraph-cli[inmem]", "langchain", "langchain-openai")

    @classmethod
    def command(cls, port, folder):
        config = {"dependencies": ["."], "graphs": {"bench": f"{_APPS / 'on_langgraph.py'}:graph"}}
        Path(folder, "langgraph.json").write_text(json.dumps(config))
        quiet = ["--no-browser", "--no-reload", "--allow-blocking", "--server-log-level", "ERROR"]
        return [
            cls.programs() / "langgraph",
            "dev",
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
            "--n-jobs-per-worker",
            "1000",
            *quiet,
        ]

    @classmethod
    def model_variables(cls, url, api):
        return super().model_variables(url, api) | {"LOG_LEVEL": "ERROR"}

    async def say(self, server, input):
        return _text_of(json.loads(await self._run(server, "wait", input))["messages"][-1])

    async def streamed(self, server, input):
        return await self._run(server, "stream", input, stream_mode="messages-tuple")

    @staticmethod
    def said_in(body):
        return "".join(_text_of(json.loads(line[5:])[0]) for line in body.splitlines() if line.startswith(b"data: ["))

    async def _run(self, server, verb, input, **more):
        body = {"assistant_id": "bench", "input": {"messages": [{"role": "user", "content": input}]}, **more}
        return await send(server, f"/threads/{uuid.UUID(self.name)}/runs/{verb}", body | {"if_not_exists": "create"})


def _text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


PEERS = (Agno, Foundry, LangGraph)
