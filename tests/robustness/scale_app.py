"""The app that `scale` measures. `bench` has its model in this process, and `real` calls one with the OpenAI client."""

import os

from agent_framework import Agent, FileMemoryProvider, WorkflowBuilder, tool

from agentfn import Approval, Host, Limits, model_client
from agentfn.tables.sqlite import SqliteTable
from benchmarks.apps.agent import NAME, build_agent
from tests.support.rows import noise
from tests.support.workflows import Finish, Step


async def report() -> str:
    """Not a plain function, since the stacks of its threads would count against the cap."""
    return noise(5_000_000)


@tool(approval_mode="always_require")
def refund() -> str:
    return "refunded"


def credit() -> str:
    return "credited"


class Heavy(Step):
    async def on_checkpoint_save(self):
        return {"state": noise(2**20, os.urandom(4))}


def long_workflow():
    steps = [Heavy("first", str), *(Step(f"s{n}", str) for n in range(198)), Finish("finish")]
    return WorkflowBuilder(start_executor=steps[0], output_from=steps[-1:], max_iterations=300).add_chain(steps).build()


class Table(SqliteTable):
    """It writes the size of each read to a file."""

    async def read(self, *arguments):
        rows = await super().read(*arguments)
        os.write(_reads, b"%d\n" % sum(len(row.value) for row in rows))
        return rows


_reads = os.open(os.environ["READS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_path = os.environ["AGENTFN_STORE"].removeprefix("sqlite:")
host = Host(store=Table(_path))
host.add_agent(NAME, build_agent)
host.add_agent("real", lambda: Agent(client=model_client(), tools=[report, refund]))
host.add_workflow("long", long_workflow)

add_ons = Host(store=Table(_path), limits=Limits(tokens_per_day=10**9), inboxes=lambda _: ["finance"])
add_ons.add_agent(NAME, build_agent, schedules=True)
add_ons.add_agent(
    "real",
    lambda: Agent(
        client=model_client(), tools=[credit], context_providers=[FileMemoryProvider(add_ons.files(), scope="m")]
    ),
    approvals={"credit": Approval(inbox="finance")},
)
