"""The app that `scale` measures. `bench` has its model in this process, and `real` calls one with the OpenAI client."""

import os

from agent_framework import Agent

from agentfn import Host, model_client
from agentfn.tables.sqlite import SqliteTable
from benchmarks.apps.agent import NAME, build_agent
from tests.support.rows import noise


async def report() -> str:
    """Not a plain function, since the stacks of its threads would count against the cap."""
    return noise(5_000_000)


class Table(SqliteTable):
    """It writes the size of each read to a file."""

    async def read(self, *arguments):
        rows = await super().read(*arguments)
        os.write(_reads, b"%d\n" % sum(len(row.value) for row in rows))
        return rows


_reads = os.open(os.environ["READS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
host = Host(store=Table(os.environ["AGENTFN_STORE"].removeprefix("sqlite:")))
host.add_agent(NAME, build_agent)
host.add_agent("real", lambda: Agent(client=model_client(), tools=[report]))
