import asyncio
import logging
import traceback

import psycopg
import pytest

from agentfn.backends import workers
from agentfn.errors import SetupError, Unavailable
from agentfn.tables import Delete, Insert, Put, Refused, Replace, open_table
from tests.core.tables.stores import queue_of, table_of
from tests.robustness.relay import Relay
from tests.support.environment import store_name
from tests.support.process import wait_until


def name_of(env):
    return env["AGENTFN_STORE"].removeprefix("postgres:")


async def made(env):
    table = table_of(env)
    await table.create()
    return table


async def values(table):
    return {row.key: row.value for row in await table.read("p", "a", "z", 100)}


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+asyncpg", " PostgreSQL"])
async def test_the_url_is_read_as_other_programs_write_it(postgres, scheme):
    url = postgres.url.replace("postgresql", scheme, 1) + "?sslmode=disable\r\n"
    assert await values(await made({**postgres.store_env(), "DATABASE_URL": url})) == {}


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("", "needs DATABASE_URL"),
        ("mysql://me:secret@127.0.0.1/db", "must be postgresql://"),
        ("postgresql://me:my@secret@127.0.0.1/db", "Percent-encode"),
        ("postgresql://me:secret/1@127.0.0.1/db", "Percent-encode"),
        ("postgresql://me:secret%@127.0.0.1/db", "Percent-encode"),
        ("postgresql://me:secret@127.0.0.1/db?pgbouncer=true", "the option 'pgbouncer'"),
    ],
)
def test_a_bad_url_is_refused_at_once_without_its_password(url, advice):
    with pytest.raises(SetupError, match=advice) as caught:
        open_table("postgres", "things", {"DATABASE_URL": url})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("server", ["postgres", "pgbouncer"])
async def test_a_refused_login_says_what_to_fix(request, server):
    server = request.getfixturevalue(server)
    for url, advice in [
        (server.url.replace(server.password, "wrong"), "the user or the password"),
        (server.url.replace(f":{server.password}", ""), "the user or the password"),
        (server.url + "x", "no such database"),
        (server.url + "?sslmode=require", "TLS"),
        (server.url + "?sslmode=yes", "one of the options"),
        (server.url + "?connect_timeout=soon", "one of the options"),
    ]:
        with pytest.raises(SetupError, match=advice):
            await made({**server.store_env(), "DATABASE_URL": url})


async def test_another_programs_table_is_left_alone(postgres):
    env = postgres.store_env()
    postgres.sql(f"CREATE TABLE {name_of(env)} (id int)")
    with pytest.raises(SetupError, match="no other program has a table of that name"):
        await made(env)
    assert postgres.sql(f"SELECT relrowsecurity FROM pg_class WHERE relname = '{name_of(env)}'") == [(False,)]


async def test_a_name_that_sql_reserves_works(postgres):
    assert await values(await made({**postgres.store_env(), "AGENTFN_STORE": "postgres:user"})) == {}


async def test_a_granted_role_reaches_the_rows_only_if_it_logs_in_itself(postgres):
    env, role = postgres.store_env(), store_name()
    await (await made(env)).write("p", [Put("a", b"1")])
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{postgres.password}'")
    as_role = {**env, "DATABASE_URL": postgres.url.replace("agentfn:", f"{role}:")}
    for denied in (table_of(as_role), queue_of(as_role)):
        with pytest.raises(SetupError, match="InsufficientPrivilege"):
            await denied.create()

    postgres.sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {name_of(env)} TO {role}")
    table = await made(as_role)
    await table.write("p", [Insert("b", b"2"), Delete("a")])
    assert await values(table) == {"b": b"2"}
    with psycopg.connect(postgres.url) as gateway:
        gateway.execute(f"SET ROLE {role}")
        assert gateway.execute(f"SELECT * FROM {name_of(env)}").fetchall() == []


@pytest.mark.parametrize("race", ["replace", "insert"])
async def test_a_batch_that_waits_for_another_writer_is_judged_by_what_that_one_wrote(postgres, race):
    env = postgres.store_env()
    table = await made(env)
    version = await table.write("p", [Put("a", b"1")])
    write, statement = {
        "replace": (Replace("a", b"2", version), "UPDATE {} SET version = 'other'"),
        "insert": (Insert("b", b"2"), "INSERT INTO {} VALUES ('p', 'b', 'other', '')"),
    }[race]
    with psycopg.connect(postgres.url) as other:
        other.execute(statement.format(name_of(env)))
        late = asyncio.create_task(table.write("p", [Put("c", b"2"), write]))
        await asyncio.to_thread(wait_until, lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
    with pytest.raises(Refused):
        await late
    assert b"2" not in (await values(table)).values()


async def test_a_burst_takes_few_connections_and_their_loss_fails_one_call(postgres):
    env = postgres.store_env()
    table = await made({**env, "DATABASE_URL": f"{postgres.url}?application_name={name_of(env)}"})
    await asyncio.gather(*(table.write("p", [Put("a", b"1")]) for _ in range(200)))
    ours = f"FROM pg_stat_activity WHERE application_name = '{name_of(env)}'"
    assert 1 < len(postgres.sql(f"SELECT pg_terminate_backend(pid, 5000) {ours}")) <= 8
    with pytest.raises(Unavailable):
        await values(table)
    assert await values(table) == {"a": b"1"}


@pytest.mark.parametrize("fault", ["down", "silent"])
async def test_a_server_that_is_down_or_silent_is_unavailable_until_it_is_back(postgres, monkeypatch, fault):
    with Relay(postgres.url) as relay:
        table = await made({**postgres.store_env(), "DATABASE_URL": relay.url})
        relay.fault = fault
        with monkeypatch.context() as patch:
            patch.setattr(workers, "READ_SECONDS", 0.2)
            with pytest.raises(Unavailable):
                await table.write("p", [Put("a", b"1")])
        relay.fault = None
        assert await values(table) == {}


async def test_a_server_that_has_become_a_standby_is_left_for_a_new_connection(postgres):
    env = postgres.store_env()
    await made(env)
    table = table_of(env)
    postgres.sql("ALTER DATABASE postgres SET default_transaction_read_only = on")
    try:
        await values(table)
    finally:
        with psycopg.connect(postgres.url, options="-c default_transaction_read_only=off") as admin:
            admin.execute("ALTER DATABASE postgres RESET default_transaction_read_only")
    with pytest.raises(Unavailable):
        await table.write("p", [Put("a", b"1")])
    assert await table.write("p", [Put("a", b"1")])


async def test_errors_and_logs_hold_no_password_and_no_content(postgres, caplog):
    caplog.set_level(logging.DEBUG)
    env = postgres.store_env()
    table = await made(env)
    logged = len(postgres.process.logs)
    await table.write("p", [Insert("a", b"private")])
    with pytest.raises(Refused):
        await table.write("p", [Insert("a", b"private")])
    assert "ERROR" not in postgres.process.logs[logged:]  # A refusal is routine.
    postgres.sql(f"ALTER TABLE {name_of(env)} ADD CHECK (key = 'a')")
    content = b"private"
    with pytest.raises(SetupError) as caught:
        await table.write("p", [Put("b", content)])
    said = caplog.text + "".join(traceback.format_exception(caught.value))
    assert not [secret for secret in (postgres.password, "private", content.hex()) if secret in said]
