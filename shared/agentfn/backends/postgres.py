"""Statements on a PostgreSQL server, through psycopg.

Each call is one statement, which commits by itself and leaves nothing on its connection. So a transaction pooler may
give each to a different server process, and an instance that freezes or dies never holds a lock.
"""

import re
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from agentfn.backends import workers
from agentfn.errors import SetupError

_TITLE = "PostgreSQL"
_MISSING_TABLE, _DUPLICATE_KEY, _READ_ONLY = "42P01", "23505", "25006"
# The classes of SQLSTATE for a lost connection, a conflict, a lack of resources, a lock, a shutdown and a server fault.
_PASSING = ("08", "40", "53", "55", "57", "58", "XX", _READ_ONLY)
# A failure to connect has no SQLSTATE. Its text is never shown, because a mistyped URL puts the password in it.
_REFUSED_LOGINS = {
    r"authentication failed|no password supplied|no such user|role .* does not exist|not permitted to log in": (
        "refused the user or the password"
    ),
    r"database .* does not exist|no such database": "has no such database",
    r"pg_hba\.conf|permission denied for database": "does not let this user in from this machine",
    r"certificate|does not support SSL|SSL required": "could not agree on TLS",
    r"(invalid|bad) .*value": "cannot use one of the options",
}
# Services such as Supabase offer each new table over HTTP, by logging in as one role and switching to another.
# The policy keeps the rows from those. It restricts neither the table's owner nor a role that logs in itself.
_CREATE = """
SELECT pg_advisory_xact_lock(hashtext('agentfn'));
DO $$ BEGIN
    {schema};
    ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
    CREATE POLICY logged_in ON {table} USING (current_user = session_user);
EXCEPTION WHEN duplicate_table THEN NULL;
END $$"""


class DuplicateKey(Exception):
    """The statement inserted a key that exists, and changed nothing."""


class _MissingTable(SetupError):
    pass


class _TimedConnection(psycopg.Connection[tuple[Any, ...]]):
    """Gives up on a server that does not answer. `statement_timeout` cannot, since the server enforces that."""

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(gen, interval, timeout or workers.READ_SECONDS)

    def __del__(self, *_: Any) -> None:
        self.close()  # An app need not close its host.


class PostgresDatabase:
    """The database that `DATABASE_URL` names, as used for one table. In a statement, `{table}` stands for its name.

    Connections open on demand. `psycopg_pool` is not used, because it reports a wrong password as a timeout.
    """

    def __init__(self, table: str, environ: Mapping[str, str], connections: int) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,62}", table):
            raise SetupError(f"In AGENTFN_STORE, {table!r} must be lower-case letters, digits and underscores.")
        self._table = f'"{table}"'
        self._idle: deque[_TimedConnection] = deque()
        self._options = _connection_options(environ)
        self._workers = workers.Workers(_TITLE, connections)

    async def execute(self, statement: str, **values: object) -> list[tuple[Any, ...]]:
        """The rows that the statement returns. It names a value as `%(name)s`, or `%(name)b` for binary."""
        statement = statement.format(table=self._table)
        return await self._workers.run(lambda: self._execute(statement, values))

    async def create(self, columns: str, schema: str) -> None:
        """Run `schema` unless the table exists. One that exists without these columns is another program's."""
        # Look first: the right to use a table does not bring the right to create one.
        try:
            await self.execute(f"SELECT {columns} FROM {{table}} LIMIT 0")
        except _MissingTable:
            await self.execute(_CREATE.replace("{schema}", schema))

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _execute(self, statement: str, values: Mapping[str, object]) -> list[tuple[Any, ...]]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect()
        try:
            # Several statements can be sent together only as text.
            with connection.execute(statement, values or None, binary=bool(values)) as cursor:
                return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            if connection.closed or not error.sqlstate or error.sqlstate == _READ_ONLY:
                # The server has restarted, fallen silent or become a standby. Its other connections are no better.
                connection.close()
                self.close()
            raise self._failure(error) from None
        finally:
            if not connection.closed:
                self._idle.append(connection)

    def _connect(self) -> _TimedConnection:
        try:
            return _TimedConnection.connect(autocommit=True, prepare_threshold=None, **self._options)
        except (psycopg.Error, UnicodeError) as error:
            for pattern, meaning in _REFUSED_LOGINS.items():
                if re.search(pattern, str(error)):
                    raise SetupError(f"{_TITLE} {meaning}. Check DATABASE_URL.") from None
            raise workers.unavailable(_TITLE, "no connection") from None

    def _failure(self, error: psycopg.Error) -> Exception:
        """The server's own text is left out, because it may quote a row."""
        state, reason = error.sqlstate, type(error).__name__
        if state == _DUPLICATE_KEY:
            return DuplicateKey()
        if state == _MISSING_TABLE:
            return _MissingTable(f"{_TITLE} lacks the table {self._table}. Run `agentfn serve` once to create it.")
        if not state or state.startswith(_PASSING):
            return workers.unavailable(_TITLE, reason if state else "no answer")
        return SetupError(
            f"{_TITLE} refused a statement on the table {self._table} ({reason}). Check that the user in DATABASE_URL "
            "may create it, or read and write it, and that no other program has a table of that name."
        )


def _connection_options(environ: Mapping[str, str]) -> dict[str, Any]:
    if not (url := environ.get("DATABASE_URL", "").strip()):
        raise SetupError("The PostgreSQL store needs DATABASE_URL, such as postgresql://USER:PASSWORD@HOST/DATABASE.")
    # An app that uses SQLAlchemy names its driver in the same variable.
    url = re.sub(r"^postgres(ql)?(\+\w+)?://", "postgresql://", url, flags=re.IGNORECASE)
    try:
        given = conninfo_to_dict(url)
        if "@" in str(given.get("host")) or not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            raise ValueError
    except (psycopg.Error, ValueError) as error:
        unknown = re.search(r'query parameter: "(\w+)"', str(error))
        raise SetupError(
            f"DATABASE_URL has the option {unknown[1]!r}, which PostgreSQL's client does not know. Remove it."
            if unknown
            else "DATABASE_URL must be postgresql://USER:PASSWORD@HOST/DATABASE. Percent-encode the password's symbols."
        ) from None
    # Keepalives stop a load balancer from dropping an idle connection in silence.
    defaults = {"connect_timeout": int(workers.CONNECT_SECONDS), "keepalives_idle": 60, "application_name": "agentfn"}
    return {**defaults, **given, "client_encoding": "utf8"}
