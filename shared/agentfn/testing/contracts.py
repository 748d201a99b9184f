"""Tests that every `Table` and `Queue` must pass. They need `pytest` and `pytest-asyncio`.

Subclass a contract as `TestSomething`, and give it a fixture named `table` or `queue`.
"""

import asyncio
import random
import uuid
from collections.abc import Sequence

import pytest

from agentfn.errors import Unavailable
from agentfn.queues import Delivery, Queue
from agentfn.tables import (
    MAX_BATCH_BYTES,
    MAX_BATCH_ROWS,
    MAX_VALUE_BYTES,
    Delete,
    Insert,
    Put,
    Refused,
    Replace,
    Row,
    Table,
    Write,
)

__all__ = ["QueueContract", "TableContract"]

_LAST_KEY = "z" * 200


@pytest.mark.asyncio
class TableContract:
    """The `table` fixture gives a table that exists. It may hold other rows, and keeps those that the tests add."""

    @pytest.fixture
    def partition(self) -> str:
        return uuid.uuid4().hex

    async def test_a_row_reads_back_with_the_version_that_its_write_returned(
        self, table: Table, partition: str
    ) -> None:
        assert await _rows(table, partition) == []
        version = await table.write(partition, [Insert("a", b"1")])
        assert await _rows(table, partition) == [Row(partition, "a", b"1", version)]

    async def test_a_batch_returns_the_version_of_its_first_row(self, table: Table, partition: str) -> None:
        version = await table.write(partition, [Insert("m", b"1"), Put("a", b"2"), Insert("z", b"3")])
        version = await table.write(partition, [Replace("m", b"4", version), Delete("z"), Put("a", b"5")])
        assert await table.read(partition, "m", "m", 1) == [Row(partition, "m", b"4", version)]
        assert await table.write(partition, [Delete("m", version), Put("b", b"6")]) == ""
        assert await table.write(partition, [Delete("b")]) == ""
        assert await _values(table, partition) == {"a": b"5"}

    @pytest.mark.parametrize("position", ["alone", "first", "last"])
    async def test_a_failed_condition_refuses_the_whole_batch(
        self, table: Table, partition: str, position: str
    ) -> None:
        stale = await table.write(partition, [Insert("a", b"0"), Insert("kept", b"0"), Insert("old", b"0")])
        current = await table.write(partition, [Put("a", b"1")])
        before = await _rows(table, partition)
        others: list[Write] = [Insert("new", b"2"), Delete("absent"), Put("old", b"2"), Delete("kept")]
        failing: list[Write] = [Insert("a", b"2"), Replace("a", b"2", stale), Delete("a", stale)]
        failing += [Replace("missing", b"2", current), Delete("missing", current), Replace("a", b"2", "")]
        for write in failing:
            batch = {"alone": [write], "first": [write, *others], "last": [*others, write]}[position]
            with pytest.raises(Refused):
                await table.write(partition, batch)
            assert await _rows(table, partition) == before

    async def test_deleting_missing_rows_is_no_error(self, table: Table, partition: str) -> None:
        assert await table.write(partition, [Delete("a")]) == ""
        assert await table.write(partition, [Delete("a"), Delete("b")]) == ""
        version = await table.write(partition, [Insert("head", b"1"), Insert("c", b""), Insert("e", b"")])
        version = await table.write(partition, [Replace("head", b"2", version), *map(Delete, "abcdef")])
        assert await _rows(table, partition) == [Row(partition, "head", b"2", version)]
        assert await table.write(partition, [Delete("a"), Put("b", b"3")]) == ""
        assert await _values(table, partition) == {"b": b"3", "head": b"2"}

    async def test_a_version_never_repeats_even_after_a_delete(self, table: Table, partition: str) -> None:
        versions = []
        for _ in range(5):
            versions.append(await table.write(partition, [Insert("a", b"same")]))
            versions.append(await table.write(partition, [Replace("a", b"same", versions[-1])]))
            versions.append(await table.write(partition, [Put("a", b"same"), Put("b", b"same")]))
            await table.write(partition, [Delete("a", versions[-1])])
        assert len(set(versions)) == len(versions)

    async def test_keys_are_ordered_as_ascii_and_a_range_includes_both_ends(self, table: Table, partition: str) -> None:
        keys = ["-", ".", "..", "0", "10", "9", "_", "a", "a-", "a-b", "a.b", "a0", "a_b", "aa", "ab", _LAST_KEY]
        await table.write(partition, [Insert(key, b"") for key in reversed(keys)])
        for start, end in [("-", _LAST_KEY), ("a", "aa"), ("a-", "a."), ("9", "9"), ("b", "b"), ("b", "c"), ("b", "a")]:
            found = await table.read(partition, start, end, 100)
            assert [row.key for row in found] == [key for key in keys if start <= key <= end]
        assert [row.key for row in await table.read(partition, "0", "z", 3)] == ["0", "10", "9"]

    async def test_partitions_are_separate(self, table: Table, partition: str) -> None:
        names = [partition, partition + "-", partition.ljust(200, ".")]
        for name in names:
            await table.write(name, [Insert(_LAST_KEY, name.encode())])
        await table.write(partition, [Delete(_LAST_KEY)])
        for name in names[1:]:
            await table.write(name, [Put(_LAST_KEY, name.encode())])
            assert await _values(table, name) == {_LAST_KEY: name.encode()}
        assert await _rows(table, partition) == []

    async def test_values_of_every_size_come_back_whole(self, table: Table, partition: str) -> None:
        for size in (1, 65536, 65537, MAX_VALUE_BYTES, 3, 0):
            await table.write(partition, [Put("a", _noise(size))])
            assert await _values(table, partition) == {"a": _noise(size)}

    async def test_the_largest_batch_is_written_and_read_back(self, table: Table, partition: str) -> None:
        size = MAX_BATCH_BYTES // MAX_BATCH_ROWS
        values = {f"{number:0200}": _noise(size - 1) + bytes([number]) for number in range(MAX_BATCH_ROWS)}
        await table.write(partition, [Insert(key, value) for key, value in values.items()])
        assert await _values(table, partition) == values
        await table.write(partition, [Delete(key) for key in values])
        assert await _rows(table, partition) == []

    async def test_a_thousand_rows_written_at_once_are_read_across_pages(self, table: Table, partition: str) -> None:
        keys = [f"{number:04}" for number in range(1100)]
        assert all(await asyncio.gather(*(_wins(table, partition, [Put(key, b"")]) for key in keys)))
        for limit in (1050, 5000):
            assert [row.key for row in await table.read(partition, "0", "9", limit)] == keys[:limit]

    @pytest.mark.parametrize("kind", ["insert", "replace", "batch"])
    async def test_a_race_has_exactly_one_winner(self, table: Table, partition: str, kind: str) -> None:
        version = "" if kind == "insert" else await table.write(partition, [Insert("head", b"")])

        def batch(name: str) -> list[Write]:
            head = Replace("head", name.encode(), version) if version else Insert("head", name.encode())
            return [head, Insert(name, b"")] if kind == "batch" else [head]

        names = [f"racer{number}" for number in range(12)]
        results = await asyncio.gather(*(_wins(table, partition, batch(name)) for name in names))
        [winner] = [name for name, won in zip(names, results, strict=True) if won]
        assert await _values(table, partition) == {
            "head": winner.encode(),
            **({winner: b""} if kind == "batch" else {}),
        }

    async def test_a_walk_finds_the_key_once_in_every_partition(self, table: Table, partition: str) -> None:
        key, expected = uuid.uuid4().hex, []
        for name in (f"{partition}.{number:03}" for number in range(105)):
            expected.append(Row(name, key, name.encode(), await table.write(name, [Insert(key, name.encode())])))
        await table.write(partition, [Insert(key + "0", b""), Insert(key[:-1], b"")])
        found, cursor = await table.walk(key, None)
        while cursor is not None:
            rows, cursor = await table.walk(key, cursor)
            found += rows
        assert sorted(found, key=lambda row: row.partition) == expected

    async def test_closing_and_creating_again_lose_nothing(self, table: Table, partition: str) -> None:
        await table.write(partition, [Insert("a", b"1")])
        await table.close()
        await table.close()
        await table.create()
        assert await _values(table, partition) == {"a": b"1"}


@pytest.mark.asyncio
class QueueContract:
    """The `queue` fixture gives an empty queue that exists."""

    async def test_a_message_arrives_unchanged(self, queue: Queue) -> None:
        text = "".join(map(chr, range(32, 127))).ljust(1000)
        await queue.send(text)
        assert (await _next(queue)).text == text

    async def test_a_waiting_worker_gets_a_later_message(self, queue: Queue) -> None:
        waiting = asyncio.create_task(_next(queue))
        assert await queue.receive(0, 60) is None
        await queue.send("a")
        assert (await waiting).text == "a"

    async def test_a_delayed_message_waits_its_time(self, queue: Queue) -> None:
        await queue.send("late", delay=900)
        await queue.send("soon", delay=0.5)
        assert (await _next(queue)).text == "soon"
        assert await queue.receive(0.1, 60) is None

    async def test_each_message_goes_to_one_worker(self, queue: Queue) -> None:
        texts = [str(number) for number in range(10)]
        await asyncio.gather(*map(queue.send, texts))
        deliveries = await asyncio.gather(*(_next(queue) for _ in texts))
        assert sorted(delivery.text for delivery in deliveries) == texts
        assert await queue.receive(0, 60) is None

    async def test_only_an_unacknowledged_message_returns(self, queue: Queue) -> None:
        await queue.send("done")
        await queue.acknowledge(await queue.hide(await _next(queue), 1))
        await queue.send("dropped")
        await _next(queue, hide=1)
        assert (await _next(queue)).text == "dropped"
        assert await queue.receive(0, 60) is None

    async def test_hiding_counts_from_now(self, queue: Queue) -> None:
        await queue.send("a")
        delivery = await queue.hide(await _next(queue), 600)
        assert await queue.receive(0, 60) is None
        await queue.hide(delivery, 0)
        assert (await _next(queue)).text == "a"

    async def test_a_message_that_has_passed_on_or_gone_is_no_error(self, queue: Queue) -> None:
        await queue.send("a")
        first = await queue.hide(await _next(queue), 0)
        second = await _next(queue)
        for delivery in (first, second, second):
            await queue.acknowledge(await queue.hide(delivery, 60))

    async def test_closing_and_creating_again_lose_nothing(self, queue: Queue) -> None:
        await queue.send("a")
        await queue.close()
        await queue.create()
        assert (await _next(queue)).text == "a"


async def _rows(table: Table, partition: str) -> list[Row]:
    return await table.read(partition, "-", _LAST_KEY, 1000)


async def _values(table: Table, partition: str) -> dict[str, bytes]:
    return {row.key: row.value for row in await _rows(table, partition)}


async def _wins(table: Table, partition: str, batch: Sequence[Write]) -> bool:
    for attempt in range(20):
        try:
            await table.write(partition, batch)
        except Refused:
            return False
        except Unavailable:  # A store may report a race as a conflict.
            await asyncio.sleep(random.uniform(0, 0.05 * attempt))
        else:
            return True
    pytest.fail("The table stayed unavailable.")


async def _next(queue: Queue, hide: float = 60) -> Delivery:
    delivery = await queue.receive(30, hide)
    assert delivery is not None
    return delivery


def _noise(size: int) -> bytes:
    return random.Random(size).randbytes(size)
