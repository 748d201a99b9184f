"""A table in DynamoDB."""

import asyncio
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from agentfn.backends.aws import AwsRejected, AwsService
from agentfn.backends.pacing import Pacer
from agentfn.backends.workers import unavailable
from agentfn.clock import poll_delays
from agentfn.tables.base import MAX_VALUE_BYTES, Delete, Insert, Refused, Replace, Row, Write

_REFUSALS = ("ConditionalCheckFailedException", "ConditionalCheckFailed")
_CREATE_POLLS, _CREATE_POLL_SECONDS = 120, 0.5
# A partition serves 1,000 write units and 3,000 read units a second, however much the table may use. A write unit is
# 1 KB, or half that in a transaction, and a read unit is 4 KB.
_WRITE_RATE, _READ_RATE = 900, 2000
# A scan reads one partition after another, while turns need them too.
_SCAN_RATE = 750
_PAGE_UNITS = 256
"""A page ends after 1 MB, whether or not its items pass the filter."""
_ITEM_BYTES = 300
"""About the most that an item has beside its value."""


class DynamoTable:
    """A row is an item with the keys `pk` and `sk`, its value in `val` and a random version in `ver`."""

    batch_bytes = MAX_VALUE_BYTES

    def __init__(self, name: str, environ: Mapping[str, str]) -> None:
        self._name = name
        self._service = AwsService("dynamodb", name, environ)
        self._writes = Pacer(_WRITE_RATE, burst=600)
        self._reads = Pacer(_READ_RATE, burst=2 * _PAGE_UNITS)
        self._scans = Pacer(_SCAN_RATE, burst=_PAGE_UNITS)

    async def read(self, partition: str, start: str, end: str, limit: int) -> list[Row]:
        rows: list[Row] = []
        after: dict[str, Any] = {}
        while start <= end and len(rows) < limit:
            await self._reads.wait(partition)
            page = await self._call(
                "query",
                KeyConditionExpression="pk = :p AND sk BETWEEN :a AND :z",
                ExpressionAttributeValues={":p": {"S": partition}, ":a": {"S": start}, ":z": {"S": end}},
                ConsistentRead=True,
                Limit=limit - len(rows),
                **after,
            )
            found = [_row(item) for item in page["Items"]]
            self._reads.spend(partition, sum(len(row.value) + _ITEM_BYTES for row in found) / 4096)
            rows += found
            if not (last := page.get("LastEvaluatedKey")) or last["sk"]["S"] == end:
                break
            after = {"ExclusiveStartKey": last}
        return rows

    async def write(self, partition: str, batch: Sequence[Write]) -> str:
        version = os.urandom(12).hex()
        changes = [self._change(partition, write, version) for write in batch]
        units = sum(_write_units(write) for write in batch) * min(len(batch), 2)
        await self._writes.wait(partition, units)
        if len(changes) == 1:
            # Outside a transaction, a write costs half as much.
            action, parameters = changes[0]
            operation = f"{action.lower()}_item"
        else:
            # botocore gives each call its own idempotency token, so a resent batch meets its conditions anew.
            operation, parameters = "transact_write_items", {"TransactItems": [dict([change]) for change in changes]}
        try:
            reply = await self._service.call(operation, _REFUSALS, ReturnConsumedCapacity="TOTAL", **parameters)
        except AwsRejected:
            raise Refused from None
        # A delete or an overwrite costs as much as the item that was there, whose size only the service knows.
        self._writes.spend(partition, max(0, _consumed(reply) - units))
        return "" if isinstance(batch[0], Delete) else version

    async def walk(self, key: str, cursor: str | None) -> tuple[list[Row], str | None]:
        after: dict[str, Any] = {"ExclusiveStartKey": _key(*cursor.split(" "))} if cursor else {}
        await self._scans.wait("", _PAGE_UNITS)
        page = await self._call(
            "scan",
            FilterExpression="sk = :k",
            ExpressionAttributeValues={":k": {"S": key}},
            ConsistentRead=True,
            **after,
        )
        last = page.get("LastEvaluatedKey")
        return [_row(item) for item in page["Items"]], f"{last['pk']['S']} {last['sk']['S']}" if last else None

    async def create(self) -> None:
        if await self._is_ready():
            return
        with suppress(AwsRejected):
            await self._call(
                "create_table",
                expect=("ResourceInUseException",),
                AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in ("pk", "sk")],
                KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
                BillingMode="PAY_PER_REQUEST",
            )
        for delay in islice(poll_delays(_CREATE_POLL_SECONDS), _CREATE_POLLS):
            if await self._is_ready():
                return
            await asyncio.sleep(delay)
        raise unavailable("DynamoDB", "the table is still being created")

    async def close(self) -> None:
        self._service.close()

    async def _is_ready(self) -> bool:
        """Asked with a query, which needs no further permission. Until it is active, a table counts as missing."""
        try:
            await self._call(
                "query",
                expect=("ResourceNotFoundException",),
                KeyConditionExpression="pk = :p AND sk = :p",
                ExpressionAttributeValues={":p": {"S": "-"}},
            )
        except AwsRejected:
            return False
        return True

    async def _call(self, operation: str, expect: tuple[str, ...] = (), **parameters: object) -> Any:
        return await self._service.call(operation, expect, TableName=self._name, **parameters)

    def _change(self, partition: str, write: Write, version: str) -> tuple[str, dict[str, object]]:
        parameters: dict[str, object] = {"TableName": self._name}
        if isinstance(write, Insert):
            parameters["ConditionExpression"] = "attribute_not_exists(pk)"
        elif isinstance(write, Replace | Delete) and write.version is not None:
            parameters["ConditionExpression"] = "ver = :v"
            parameters["ExpressionAttributeValues"] = {":v": {"S": write.version}}
        key = _key(partition, write.key)
        if isinstance(write, Delete):
            return "Delete", {**parameters, "Key": key}
        return "Put", {**parameters, "Item": {**key, "val": {"B": write.value}, "ver": {"S": version}}}


def _key(partition: str, key: str) -> dict[str, dict[str, str]]:
    return {"pk": {"S": partition}, "sk": {"S": key}}


def _write_units(write: Write) -> int:
    return 1 if isinstance(write, Delete) else math.ceil((len(write.value) + _ITEM_BYTES) / 1024)


def _consumed(reply: Any) -> float:
    """The units that a write took. A transaction reports a list, with an entry for each table."""
    used = reply.get("ConsumedCapacity") or []
    return float(sum(each.get("CapacityUnits", 0) for each in (used if isinstance(used, list) else [used])))


def _row(item: Any) -> Row:
    return Row(item["pk"]["S"], item["sk"]["S"], item["val"]["B"], item["ver"]["S"])
