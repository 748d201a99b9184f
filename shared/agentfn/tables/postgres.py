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
_READ = """
SELECT partition, key, value, version FROM {table}
WHERE partition = %(partition)s AND key BETWEEN %(start)s AND %(end)s ORDER BY key LIMIT %(limit)s"""
_WALK = """
SELECT partition, key, value, version FROM {table}
WHERE key = %(key)s AND partition > %(after)s ORDER BY partition LIMIT %(limit)s"""
# A whole batch. It locks the rows that exist, checks every condition, and writes only if all hold.
# A row that does not exist cannot be locked, so an insert that loses a race fails the statement with a duplicate key.
_WRITE = """
WITH changes AS (
    SELECT * FROM unnest(%(keys)s::text[], %(actions)s::text[], %(expected)s::text[], %(values)b::bytea[])
    AS change (key, action, expected, value)
), locked AS (
    SELECT key, version FROM {table} WHERE partition = %(partition)s AND key = ANY(%(keys)s) ORDER BY key FOR UPDATE
), verdict AS (
    SELECT bool_and(CASE
        WHEN action = 'insert' THEN version IS NULL
        ELSE expected IS NULL OR expected IS NOT DISTINCT FROM version
    END) AS holds
    FROM changes LEFT JOIN locked USING (key)
), allowed AS (
    SELECT changes.* FROM changes, verdict WHERE holds
), inserted AS (
    INSERT INTO {table} (partition, key, version, value)
    SELECT %(partition)s, key, %(version)s, value FROM allowed WHERE action = 'insert'
), put AS (
    INSERT INTO {table} (partition, key, version, value)
    SELECT %(partition)s, key, %(version)s, value FROM allowed WHERE action = 'put'
    ON CONFLICT (partition, key) DO UPDATE SET version = excluded.version, value = excluded.value
), deleted AS (
    DELETE FROM {table}
    WHERE partition = %(partition)s AND key = ANY(ARRAY(SELECT key FROM allowed WHERE action = 'delete'))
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
            page = await self._database.execute(_READ, partition=partition, start=start, end=end, limit=wanted)
            rows += (Row(*row) for row in page)
            if len(page) < wanted:
                break
            start = rows[-1].key + " "  # A space sorts before every character of a key.
        return rows

    async def write(self, partition: str, batch: Sequence[Write]) -> str:
        version = os.urandom(12).hex()
        keys, actions, expected, values = map(list, zip(*map(_change, batch), strict=True))
        try:
            [(holds,)] = await self._database.execute(
                _WRITE,
                partition=partition,
                version=version,
                keys=keys,
                actions=actions,
                expected=expected,
                values=values,
            )
        except DuplicateKey:
            raise Refused from None
        if not holds:
            raise Refused
        return "" if isinstance(batch[0], Delete) else version

    async def walk(self, key: str, cursor: str | None) -> tuple[list[Row], str | None]:
        page = await self._database.execute(_WALK, key=key, after=cursor or "", limit=_WALK_ROWS)
        rows = [Row(*row) for row in page]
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
