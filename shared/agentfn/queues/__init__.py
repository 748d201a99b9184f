"""Queues: the interface, and the one that goes with each table."""

from collections.abc import Mapping

from agentfn.backends import needs_extra, unknown_store
from agentfn.queues.base import Delivery, Queue

__all__ = ["Delivery", "Queue", "open_queue"]


def open_queue(kind: str, name: str, environ: Mapping[str, str]) -> Queue:
    """The queue of a store. It connects on first use, with its variables from `environ`."""
    match kind:
        case "sqlite":
            from agentfn.queues.sqlite import SqliteQueue

            return SqliteQueue(name)
        case "postgres":
            with needs_extra("postgres"):
                from agentfn.queues.postgres import PostgresQueue

            return PostgresQueue(name, environ)
        case "azure":
            with needs_extra("azure"):
                from agentfn.queues.azure import AzureQueue

            return AzureQueue(name, environ)
        case "dynamodb":
            with needs_extra("aws"):
                from agentfn.queues.sqs import SqsQueue

            return SqsQueue(name, environ)
    raise unknown_store(kind)
