"""Tables: the interface, and the four that come with agentfn."""

from collections.abc import Mapping

from agentfn.backends import needs_extra, unknown_store
from agentfn.tables.base import (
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

__all__ = [
    "MAX_BATCH_BYTES",
    "MAX_BATCH_ROWS",
    "MAX_VALUE_BYTES",
    "Delete",
    "Insert",
    "Put",
    "Refused",
    "Replace",
    "Row",
    "Table",
    "Write",
    "open_table",
]


def open_table(kind: str, name: str, environ: Mapping[str, str]) -> Table:
    """The table of a store. It connects on first use, with its variables from `environ`."""
    match kind:
        case "sqlite":
            from agentfn.tables.sqlite import SqliteTable

            return SqliteTable(name)
        case "postgres":
            with needs_extra("postgres"):
                from agentfn.tables.postgres import PostgresTable

            return PostgresTable(name, environ)
        case "azure":
            with needs_extra("azure"):
                from agentfn.tables.azure import AzureTable

            return AzureTable(name, environ)
        case "dynamodb":
            with needs_extra("aws"):
                from agentfn.tables.dynamodb import DynamoTable

            return DynamoTable(name, environ)
    raise unknown_store(kind)
