"""A table in DynamoDB."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from agentfn.backends.aws import AwsService, Rejected
from agentfn.backends.workers import unavailable
from agentfn.tables.base import Delete, Insert, Refused, Replace, Row, Write

_REFUSALS = ("ConditionalCheckFailedException", "ConditionalCheckFailed")
_CREATE_POLLS, _CREATE_POLL_SECONDS = 120, 0.5


class DynamoTable:
    """A row is an item with the keys `pk` and `sk`, its value in `val` and a random version in `ver`."""

    def __init__(self, name: str, environ: Mapping[str, str]) -> None:
        self._name = name
        self._service = AwsService("dynamodb", name, environ)

    async def read(self, partition: str, start: str, end: str, limit: int) -> list[Row]:
        rows: list[Row] = []
        after: dict[str, Any] = {}
        while start <= end and len(rows) < limit:
            page = await self._call(
                "query",
                KeyConditionExpression="pk = :p AND sk BETWEEN :a AND :z",
                ExpressionAttributeValues={":p": {"S": partition}, ":a": {"S": start}, ":z": {"S": end}},
                ConsistentRead=True,
                Limit=limit - len(rows),
                **after,
            )
            rows += map(_row, page["Items"])
            if not (last := page.get("LastEvaluatedKey")) or last["sk"]["S"] == end:
                break
            after = {"ExclusiveStartKey": last}
        return rows

    async def write(self, partition: str, batch: Sequence[Write]) -> str:
        version = os.urandom(12).hex()
        changes = [self._change(partition, write, version) for write in batch]
        try:
            if len(changes) == 1:
                # Outside a transaction, a write costs half as much.
                action, parameters = changes[0]
                await self._service.call(f"{action.lower()}_item", _REFUSALS, **parameters)
            else:
                # botocore gives each call its own idempotency token, so a resent batch meets its conditions anew.
                items = [{action: parameters} for action, parameters in changes]
                await self._service.call("transact_write_items", _REFUSALS, TransactItems=items)
        except Rejected:
            raise Refused from None
        return "" if isinstance(batch[0], Delete) else version

    async def walk(self, key: str, cursor: str | None) -> tuple[list[Row], str | None]:
        after: dict[str, Any] = {"ExclusiveStartKey": _key(*cursor.split(" "))} if cursor else {}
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
        with suppress(Rejected):
            await self._call(
                "create_table",
                expect=("ResourceInUseException",),
                AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in ("pk", "sk")],
                KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
                BillingMode="PAY_PER_REQUEST",
            )
        for _ in range(_CREATE_POLLS):
            if await self._is_ready():
                return
            await asyncio.sleep(_CREATE_POLL_SECONDS)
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
        except Rejected:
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


def _row(item: Any) -> Row:
    return Row(item["pk"]["S"], item["sk"]["S"], item["val"]["B"], item["ver"]["S"])
