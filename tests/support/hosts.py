"""Hosts in the test's own process. Each one that a test starts is a new instance on the same store."""

import asyncio
import contextlib
from collections import Counter

from agent_framework import Agent

from agentfn import Caller, Host, Settings, model_client
from agentfn.tables import open_table

ALICE, BOB = Caller("alice"), Caller("bob")


class MeteredTable:
    """A real table that counts what it is asked."""

    def __init__(self, table):
        self._table = table
        self.reset()

    def reset(self):
        self.calls, self.bytes_written, self.rows_read, self.bytes_read = Counter(), 0, 0, 0

    async def read(self, *arguments):
        self.calls["read"] += 1
        rows = await self._table.read(*arguments)
        self.rows_read += len(rows)
        self.bytes_read += sum(len(row.value) for row in rows)
        return rows

    async def write(self, partition, batch):
        self.calls["write"] += 1
        self.bytes_written += sum(len(getattr(write, "value", b"")) for write in batch)
        return await self._table.write(partition, batch)

    def __getattr__(self, name):
        return getattr(self._table, name)


class Instances:
    def __init__(self, store_env, model, api="chat"):
        self.env, self.model, self._hosts = store_env, model, []
        self._model_env = model.env
        if api == "responses":
            self._model_env = {
                "AZURE_OPENAI_ENDPOINT": model.url,
                "AZURE_OPENAI_MODEL": "test-model",
                "AZURE_OPENAI_API_KEY": "model-key",
            }

    def client(self):
        return model_client(self._model_env)

    def agent(self, **arguments):
        return Agent(client=self.client(), **arguments)

    async def start(self, agent=None, *, settings=None, host_arguments=None, **arguments):
        """A host whose `table` is metered, with one target, `a`: this agent or factory, or a plain agent."""
        loaded = Settings.load({**self.env, **{f"AGENTFN_{name}": str(v) for name, v in (settings or {}).items()}})
        table = MeteredTable(open_table(loaded.store.kind, loaded.store.name, loaded.environ))
        host = Host(store=table, settings=loaded, **(host_arguments or {}))
        host.add_agent("a", agent or self.agent, **arguments)
        if not self._hosts:
            await host.setup()
        self._hosts.append(host)
        return host

    async def workflow(self, factory, *, settings=None, **arguments):
        """A host with the workflow `w`."""
        host = await self.start(settings=settings)
        host.add_workflow("w", factory, **arguments)
        return host

    @property
    def heard(self):
        """The user texts in the model's last request."""
        return self.model.requests[-1].texts("user")

    async def close(self):
        for host in self._hosts:
            await host.close()


@contextlib.asynccontextmanager
async def working(host):
    """Runs the host's worker for the length of the block."""
    task = asyncio.create_task(host.worker())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def eventually(check, seconds=30):
    """Waits until an async function returns something true, and returns that."""
    async with asyncio.timeout(seconds):
        while True:
            if found := await check():
                return found
            await asyncio.sleep(0.02)


async def stored_bytes(host):
    """Every row of every thread, decompressed where it can be."""
    import zstandard

    values, cursor = [], None
    while True:
        heads, cursor = await host.table.walk("a", cursor)
        for head in heads:
            for row in await host.table.read(head.partition, "-", "zz", 100_000):
                values.append(zstandard.decompress(row.value[2:]) if row.value[1:2] == b"\x01" else row.value)
        if cursor is None:
            return b"\n".join(values)
