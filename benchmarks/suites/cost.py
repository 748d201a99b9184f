"""What a million turns cost in each cloud's table, from the calls that they make and the rows that they leave."""

from collections import Counter
from math import ceil

from agentfn.tables import Delete, open_table
from benchmarks.cpu import HERE
from benchmarks.local import HostThread, local_host
from benchmarks.report import Result

# List prices in US dollars. docs/maintainers/performance.md says where they are from.
_AZURE_CALL, _AZURE_GB = 0.00036 / 10_000, 0.045
_DYNAMO_WRITE, _DYNAMO_READ, _DYNAMO_GB = 0.625 / 1e6, 0.125 / 1e6, 0.25
_TURNS = 10


class _Billed:
    """A table that counts as the clouds do. agentfn makes the same calls on every store."""

    def __init__(self, table):
        self._table, self.used, self.rows = table, Counter(), {}

    def __getattr__(self, name):
        return getattr(self._table, name)

    async def read(self, partition, start, end, limit):
        rows = await self._table.read(partition, start, end, limit)
        size = sum(_item_bytes(partition, row.key, row.value) for row in rows)
        self.used.update(calls=1, reads=max(1, ceil(size / 4096)))
        return rows

    async def write(self, partition, batch):
        for write in batch:
            # An overwrite is billed by the larger of the two items, and a transaction twice.
            value = max(getattr(write, "value", b""), self.rows.get((partition, write.key), b""), key=len)
            self.used["writes"] += ceil(_item_bytes(partition, write.key, value) / 1024) * min(len(batch), 2)
        self.used["calls"] += 1
        version = await self._table.write(partition, batch)
        for write in batch:
            if isinstance(write, Delete):
                self.rows.pop((partition, write.key), None)
            else:
                self.rows[partition, write.key] = write.value
        return version


def _item_bytes(partition, key, value):
    """A DynamoDB item: its four attributes' names and values."""
    return len("pkskvalver") + len(partition) + len(key) + len(value) + 24


def _entity_bytes(partition, key, value):
    """An Azure entity: its keys in UTF-16, its timestamp, and one binary property with a short name."""
    return 4 + 2 * len(partition + key) + 34 + 16 + len(value)


async def cost(rig):
    """The store's calls and bytes for a turn, and their price for a million turns on each cloud."""
    threads, env = rig.size(10, 1), rig.store("sqlite")
    warm, cold = [await _bill(env, threads, cold=cold) for cold in (False, True)]
    used = [{name: count / threads / _TURNS for name, count in table.used.items()} for table in (cold, warm)]

    def row(measure, unit, figure):
        return Result(measure, unit, *map(figure, used))

    yield row("calls for a turn", "", lambda turn: turn["calls"])
    yield row("DynamoDB write units for a turn", "", lambda turn: turn["writes"])
    yield row("DynamoDB read units for a turn", "", lambda turn: turn["reads"])
    yield row("kept for a turn, in DynamoDB", "KB", lambda turn: turn["items"] / 1000)
    yield row("Azure Tables: a million turns", "USD", lambda turn: turn["calls"] * 1e6 * _AZURE_CALL)
    yield row("Azure Tables: keeping them for a month", "USD", lambda turn: turn["entities"] * 1e6 / 2**30 * _AZURE_GB)
    yield row(
        "DynamoDB: a million turns",
        "USD",
        lambda turn: (turn["writes"] * _DYNAMO_WRITE + turn["reads"] * _DYNAMO_READ) * 1e6,
    )
    yield row("DynamoDB: keeping them for a month", "USD", lambda turn: turn["items"] * 1e6 / 2**30 * _DYNAMO_GB)


async def _bill(env, threads, *, cold):
    table = _Billed(open_table(*env["AGENTFN_STORE"].split(":", 1), env))
    async with local_host(env, table) as home:
        for _ in range(threads):
            thread = HostThread(home)
            while cold and thread.turns < _TURNS:
                async with local_host(env, table) as thread.host:
                    await thread.turn(HERE)
            await thread.grow(HERE, _TURNS)
    for (partition, key), value in table.rows.items():
        # DynamoDB adds 100 bytes to each stored item.
        table.used.update(items=_item_bytes(partition, key, value) + 100, entities=_entity_bytes(partition, key, value))
    return table
