"""One host, used from one `asyncio.run` after another, and from several at once."""

import asyncio
import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from agent_framework import Agent, MCPStdioTool, MCPStreamableHTTPTool

from agentfn import AgentfnError, Caller, Host, Settings, SetupError, model_client
from tests.support.process import Process, free_port, listening
from tests.support.tools import ROOT


@pytest.fixture(scope="module")
def library():
    port = free_port()
    with Process([sys.executable, "-m", "tests.support.mcp_library", str(port)], cwd=ROOT) as server:
        server.wait_for(lambda: listening(port), "the MCP server to listen")
        url = f"http://127.0.0.1:{port}/mcp"
        yield lambda: Agent(client=model_client({}), name="shelf", tools=[MCPStreamableHTTPTool("library", url)])


@pytest.fixture
def host(sqlite_env):
    return Host(settings=Settings.load(sqlite_env))


async def ask(host, text="shelf Emma", turns=3):
    async with asyncio.timeout(60):
        for turn in await asyncio.gather(*(host.run("a", text, caller=Caller("alice")) for _ in range(turns))):
            assert "Emma is on shelf 4" in turn.text


@pytest.mark.parametrize("kind", ["factory", "instance", "sub-agent"])
def test_mcp_tools_work_on_each_new_loop(host, library, kind, caplog, recwarn):
    if kind == "sub-agent":
        host.add_agent("a", Agent(client=model_client({}), tools=[library().as_tool(name="ask")]))
    else:
        host.add_agent("a", library if kind == "factory" else library())
    for _ in range(3):
        asyncio.run(ask(host, "ask shelf Emma"))
    asyncio.run(host.close())
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING] == []
    assert [each for each in recwarn if "MCPTool.session" in str(each.message)] == []


def test_an_mcp_servers_process_ends_with_each_loop(host):
    code = "from tests.support.mcp_library import server; server.run()"
    tool = MCPStdioTool("library", sys.executable, args=["-c", code], cwd=ROOT)
    host.add_agent("a", Agent(client=model_client({}), tools=[tool]))
    before = psutil.Process().children()
    for _ in range(2):
        asyncio.run(ask(host))
        assert [child for child in psutil.Process().children() if child not in before] == []


def test_a_factorys_mcp_tools_work_on_several_threads_at_once(host, library):
    host.add_agent("a", library)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: asyncio.run(ask(host, turns=1)), range(12)))


def test_an_instance_that_another_open_loop_holds_is_refused_with_the_fix(host, library, caplog):
    host.add_agent("a", library())
    with asyncio.Runner() as first:
        first.run(ask(host))
        with pytest.raises((AgentfnError, SetupError)) as raised:
            asyncio.run(ask(host, turns=1))
        assert "pass a factory" in f"{raised.value} {caplog.text}"
        first.run(ask(host))
