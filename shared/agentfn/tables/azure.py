"""A table in Azure Table Storage."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, quote

from azure.core import MatchConditions
from azure.data.tables import TableClient, TableEntity, UpdateMode

from agentfn.backends.azure import AzureRejected, AzureService, check_sender
from agentfn.errors import SetupError
from agentfn.tables.base import MAX_VALUE_BYTES, Delete, Insert, Put, Refused, Replace, Row, Write

_PAGE_ROWS = 1000
_PROPERTY_BYTES = 64 * 1024
_PROPERTIES = ("v0", "v1", "v2", "v3")
_ETAG = re.compile(r'W/"[!#-~]+"')
# The SDK gives a single insert's error no code, so that one is known by its status.
_REFUSALS: set[str | int] = {
    *("ResourceNotFound", "EntityNotFound", "UpdateConditionNotSatisfied", "ConditionNotMet"),
    *("EntityAlreadyExists", 409),
}


class AzureTable:
    """A row is an entity, its version the ETag, and its value up to four binary properties."""

    def __init__(self, name: str, environ: Mapping[str, str]) -> None:
        self._service = AzureService(TableClient, "table", name, environ)
        self._client = self._service.client

    async def read(self, partition: str, start: str, end: str, limit: int) -> list[Row]:
        rows: list[Row] = []
        cursor: str | None = ""
        while cursor is not None and len(rows) < limit:
            page, cursor = await self._page(_range(partition, start, end), cursor, min(limit - len(rows), _PAGE_ROWS))
            rows += page
        return rows

    async def write(self, partition: str, batch: Sequence[Write]) -> str:
        pending = batch
        while pending:
            try:
                version = await self._submit(partition, pending)
            except AzureRejected as rejected:
                failed = pending[rejected.index]
                if rejected.status != 404 or not _may_be_missing(failed):
                    raise Refused from None
                pending = await self._without_missing(partition, [write for write in pending if write is not failed])
            else:
                return "" if isinstance(batch[0], Delete) else version
        return ""

    async def walk(self, key: str, cursor: str | None) -> tuple[list[Row], str | None]:
        return await self._page(f"RowKey eq '{key}'", cursor or "")

    async def create(self) -> None:
        # Look first: the right to use a table does not bring the right to create one.
        try:
            await self._check_exists()
        except SetupError:
            with suppress(AzureRejected):
                await self._service.call(self._client.create_table, expect={"TableAlreadyExists"})

    async def close(self) -> None:
        self._service.close()

    async def _check_exists(self) -> None:
        await self.read("-", "-", "-", 1)

    async def _page(
        self, query: str, cursor: str, size: int | None = None, select: str | None = None
    ) -> tuple[list[Row], str | None]:
        """The timer stores a cursor, so the SDK's continuation token is turned into text and back."""

        def fetch() -> tuple[list[Row], str | None]:
            token: Any = {name.removeprefix("Next"): mark for name, mark in parse_qsl(cursor)} or None
            pages: Any = self._client.query_entities(query, results_per_page=size, select=select).by_page(token)
            rows = [_row(entity) for entity in next(pages)]
            marks = pages.continuation_token or {}
            return rows, "".join(f"&Next{name}={quote(mark, safe='')}" for name, mark in marks.items() if mark) or None

        return await self._service.call(fetch)

    async def _submit(self, partition: str, batch: Sequence[Write]) -> str:
        operations = [_operation(partition, write) for write in batch]
        if len(batch) > 1:
            first = await self._service.call(lambda: self._client.submit_transaction(operations)[0], _REFUSALS)
            return str(first.get("etag", ""))
        # Outside a transaction, a write takes a third of the CPU.
        [(action, entity, options)] = operations
        if action == "delete":
            await self._delete(entity, options)
            return ""
        if action == "create":
            options["headers"] = {"Prefer": "return-no-content"}
        method = getattr(self._client, f"{action}_entity")
        return str((await self._service.call(lambda: method(entity, **options), _REFUSALS))["etag"])

    async def _delete(self, entity: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        """The SDK hides a 404, which may mean a failed condition or a missing table."""
        statuses = []

        def note(exchange: Any) -> None:
            check_sender(exchange)
            statuses.append(exchange.http_response.status_code)

        await self._service.call(
            lambda: self._client.delete_entity(entity, raw_response_hook=note, **options), _REFUSALS
        )
        if statuses[-1] == 404:
            await self._check_exists()
            raise AzureRejected(404, 0)

    async def _without_missing(self, partition: str, batch: list[Write]) -> list[Write]:
        """Azure fails a batch that deletes a missing row, and names only the first. One query finds the rest."""
        missing = {write.key for write in batch if _may_be_missing(write)}
        query = _range(partition, min(missing, default=""), max(missing, default=""))
        cursor: str | None = ""
        while missing and cursor is not None:
            rows, cursor = await self._page(query, cursor, select="RowKey")
            missing -= {row.key for row in rows}
        return [write for write in batch if write.key not in missing]


def _operation(partition: str, write: Write) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """A change as the SDK takes it: the action, the entity and the options."""
    keys = {"PartitionKey": partition, "RowKey": write.key}
    match write:
        case Insert():
            return "create", keys | _properties(write.value), {}
        case Put():
            return "upsert", keys | _properties(write.value), {"mode": UpdateMode.REPLACE}
        case Replace():
            return "update", keys | _properties(write.value), {"mode": UpdateMode.REPLACE, **_condition(write.version)}
        case Delete():
            return "delete", keys, {} if write.version is None else _condition(write.version)


def _condition(version: str) -> dict[str, Any]:
    # No row has such a version, and to the service a starred one would mean "any".
    if not _ETAG.fullmatch(version):
        raise Refused
    return {"etag": version, "match_condition": MatchConditions.IfNotModified}


def _properties(value: bytes) -> dict[str, Any]:
    if len(value) > MAX_VALUE_BYTES:
        raise ValueError("A value is larger than MAX_VALUE_BYTES.")
    offsets = range(0, len(value), _PROPERTY_BYTES)
    return {name: value[offset : offset + _PROPERTY_BYTES] for name, offset in zip(_PROPERTIES, offsets, strict=False)}


def _row(entity: TableEntity) -> Row:
    value = b"".join(entity.get(name, b"") for name in _PROPERTIES)
    return Row(entity.get("PartitionKey", ""), entity["RowKey"], value, entity.metadata["etag"] or "")


def _range(partition: str, start: str, end: str) -> str:
    keys = f"RowKey eq '{start}'" if start == end else f"RowKey ge '{start}' and RowKey le '{end}'"
    return f"PartitionKey eq '{partition}' and {keys}"


def _may_be_missing(write: Write) -> bool:
    return isinstance(write, Delete) and write.version is None
