"""A table in PostgreSQL."""

import os
from collections.abc import Mapping, Sequence

from agentfn.backends.postgres import DuplicateKey, PostgresDatabase
from agentfn.tables.base import Delete, Insert, Put, Refused, Replace, Row, Write

_CONNECTIONS = 8
_READ_ROWS, _WALK_ROWS = 250, 100
_COLUMNS = "partition, key, value, version"
# The collation "C" orders as ASCII. Values come compressed, and EXTERNAL keeps the server from trying again.
_SCHEMA = """
CREATE TABLE {table} (
    partition text COLLATE "C", key text COLLATE "C", version text NOT NULL, value bytea NOT NULL,
    PRIMARY KEY (partition, key)
);
ALTER TABLE {table} ALTER value SET STORAGE EXTERNAL;
CREATE INDEX ON {table} (key, partition)"""
_READ = f"SELECT {_COLUMNS} FROM {{table}} WHERE partition = $1 AND key BETWEEN $2 AND $3 ORDER BY key LIMIT $4"
_WALK = f"SELECT {_COLUMNS} FROM {{table}} WHERE key = $1 AND partition > $2 ORDER BY partition LIMIT $3"
# A whole batch. It locks the rows that exist, checks every condition, and writes only if all hold.
# A row that does not exist cannot be locked, so an insert that loses a race fails the statement with a duplicate key.
_WRITE = """
WITH changes AS (
    SELECT * FROM unnest($3::text[], $4::text[], $5::text[], $6::bytea[]) AS change (key, action, expected, value)
), locked AS (
    SELECT key, version FROM {table} WHERE partition = $1 AND key = ANY($3) ORDER BY key FOR UPDATE
), verdict AS (
    SELECT bool_and(CASE
        WHEN action = 'insert' THEN version IS NULL
        ELSE expected IS NULL OR expected IS NOT DISTINCT FROM version
    END) AS holds
    FROM changes LEFT JOIN locked USING (key)
), allowed AS (
    SELECT changes.* FROM changes, verdict WHERE holds
), inserted AS (
    INSERT INTO {table} (partition, key, version, value) SELECT $1, key, $2, value FROM allowed WHERE action = 'insert'
), put AS (
    INSERT INTO {table} (partition, key, version, value) SELECT $1, key, $2, value FROM allowed WHERE action = 'put'
    ON CONFLICT (partition, key) DO UPDATE SET version = excluded.version, value = excluded.value
), deleted AS (
    DELETE FROM {table} WHERE partition = $1 AND key = ANY(ARRAY(SELECT key FROM allowed WHERE action = 'delete'))
)
SELECT holds FROM verdict"""


class PostgresTable:
    """A row is a row, with a random version."""

    def __init__(self, name: str, environ: Mapping[str, str]) -> None:
        self._database = PostgresDatabase(name, environ, _CONNECTIONS)

    async def read(self, partition: str, start: str, end: str, limit: int) -> list[Row]:
        rows: list[Row] = []
        # In pages, because each statement has only so long to answer.
        while (wanted := min(limit - len(rows), _READ_ROWS)) > 0:
            page = await self._database.execute(_READ, partition, start, end, wanted)
            rows += (Row(*row) for row in page)
            if len(page) < wanted:
                break
            start = rows[-1].key + " "  # A space sorts before every character of a key.
        return rows

    async def write(self, partition: str, batch: Sequence[Write]) -> str:
        version = os.urandom(12).hex()
        columns = map(list, zip(*map(_change, batch), strict=True))
        try:
            [(holds,)] = await self._database.execute(_WRITE, partition, version, *columns)
        except DuplicateKey:
            raise Refused from None
        if not holds:
            raise Refused
        return "" if isinstance(batch[0], Delete) else version

    async def walk(self, key: str, cursor: str | None) -> tuple[list[Row], str | None]:
        rows = [Row(*row) for row in await self._database.execute(_WALK, key, cursor or "", _WALK_ROWS)]
        return rows, rows[-1].partition if len(rows) == _WALK_ROWS else None

    async def create(self) -> None:
        await self._database.create(_COLUMNS, _SCHEMA)

    async def close(self) -> None:
        self._database.close()


def _change(write: Write) -> tuple[str, str, str | None, bytes]:
    """The key, the action, the version that the row must have, and the value."""
    match write:
        case Insert():
            return write.key, "insert", None, write.value
        case Put():
            return write.key, "put", None, write.value
        case Replace():
            return write.key, "put", write.version, write.value
        case Delete():
            return write.key, "delete", write.version, b""
