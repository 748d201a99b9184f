"""A queue in a PostgreSQL table."""

from collections.abc import Mapping

from agentfn.backends.postgres import PostgresDatabase
from agentfn.queues.base import Delivery
from agentfn.queues.polling import Poller

_CONNECTIONS = 2
# LISTEN would save the polling, but does not work behind a transaction pooler.
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.02, 0.2
_COLUMNS = "receipt, text, visible"
_SCHEMA = """
CREATE TABLE {table} (
    receipt uuid PRIMARY KEY DEFAULT gen_random_uuid(), text text NOT NULL, visible timestamptz NOT NULL
);
CREATE INDEX ON {table} (visible)"""
_SEND = "INSERT INTO {table} (text, visible) VALUES (%(text)s, now() + make_interval(secs => %(seconds)s))"
_TAKE = """
UPDATE {table} SET receipt = gen_random_uuid(), visible = now() + make_interval(secs => %(seconds)s)
WHERE receipt = (SELECT receipt FROM {table} WHERE visible <= now() ORDER BY visible LIMIT 1 FOR UPDATE SKIP LOCKED)
RETURNING text, receipt::text"""
_HIDE = "UPDATE {table} SET visible = now() + make_interval(secs => %(seconds)s) WHERE receipt = %(receipt)s"
_ACKNOWLEDGE = "DELETE FROM {table} WHERE receipt = %(receipt)s"


class PostgresQueue:
    """A message is a row of `NAME_queue`, and gets a new receipt with each delivery. Times are the server's."""

    def __init__(self, name: str, environ: Mapping[str, str]) -> None:
        self._database = PostgresDatabase(f"{name}_queue", environ, _CONNECTIONS)
        self._poller = Poller(_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS)

    async def send(self, text: str, delay: float = 0) -> None:
        await self._database.execute(_SEND, text=text, seconds=float(delay))
        if not delay:
            self._poller.wake()

    async def receive(self, wait: float, hide: float) -> Delivery | None:
        return await self._poller.poll(lambda: self._take(hide), wait)

    async def hide(self, delivery: Delivery, seconds: float) -> Delivery:
        await self._database.execute(_HIDE, receipt=delivery.receipt, seconds=float(seconds))
        return delivery

    async def acknowledge(self, delivery: Delivery) -> None:
        await self._database.execute(_ACKNOWLEDGE, receipt=delivery.receipt)

    async def create(self) -> None:
        await self._database.create(_COLUMNS, _SCHEMA)

    async def close(self) -> None:
        self._database.close()

    async def _take(self, hide: float) -> Delivery | None:
        taken = await self._database.execute(_TAKE, seconds=float(hide))
        return Delivery(*taken[0]) if taken else None
