"""A queue in a SQLite file."""

import os
import sqlite3
import time

from agentfn.backends.sqlite import Connection
from agentfn.queues.base import Delivery
from agentfn.queues.polling import Poller

_SCHEMA = """
CREATE TABLE IF NOT EXISTS messages (text TEXT NOT NULL, visible REAL NOT NULL, receipt TEXT UNIQUE);
CREATE INDEX IF NOT EXISTS messages_by_time ON messages (visible)"""
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.05, 0.15


class SqliteQueue:
    """Safe across processes, and may share its file with a table. It creates the file on first use."""

    def __init__(self, path: str) -> None:
        self._connection = Connection(path, _SCHEMA)
        self._poller = Poller(_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS)

    async def send(self, text: str, delay: float = 0) -> None:
        await self._execute("INSERT INTO messages VALUES (?, ?, NULL)", text, time.time() + delay)
        if not delay:
            self._poller.wake()

    async def receive(self, wait: float, hide: float) -> Delivery | None:
        return await self._poller.poll(lambda: self._take(hide), wait)

    async def hide(self, delivery: Delivery, seconds: float) -> Delivery:
        await self._execute(
            "UPDATE messages SET visible = ? WHERE receipt = ?", time.time() + seconds, delivery.receipt
        )
        return delivery

    async def acknowledge(self, delivery: Delivery) -> None:
        await self._execute("DELETE FROM messages WHERE receipt = ?", delivery.receipt)

    async def create(self) -> None:
        await self._connection.run(lambda db: None)

    async def close(self) -> None:
        await self._connection.close()

    async def _take(self, hide: float) -> Delivery | None:
        # Look before locking, so that an idle worker never holds up a writer.
        if await self._connection.run(_next) is None:
            return None
        return await self._connection.write(lambda db: _claim(db, hide))

    async def _execute(self, statement: str, *values: str | float) -> None:
        await self._connection.write(lambda db: db.execute(statement, values).close())


def _claim(db: sqlite3.Connection, hide: float) -> Delivery | None:
    db.execute("BEGIN IMMEDIATE")
    if (found := _next(db)) is None:
        return None
    rowid, text = found
    receipt = os.urandom(12).hex()
    db.execute("UPDATE messages SET visible = ?, receipt = ? WHERE rowid = ?", (time.time() + hide, receipt, rowid))
    return Delivery(text, receipt)


def _next(db: sqlite3.Connection) -> tuple[int, str] | None:
    query = "SELECT rowid, text FROM messages WHERE visible <= ? ORDER BY visible LIMIT 1"
    found: tuple[int, str] | None = db.execute(query, (time.time(),)).fetchone()
    return found
