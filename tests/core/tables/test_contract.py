import asyncio
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentfn.errors import SetupError
from agentfn.tables import Delete, Insert, Put, Replace, open_table
from agentfn.testing import TableContract
from tests.core.tables.stores import cloud_env, on_every_store, table_of
from tests.support.environment import child_environment


@pytest.fixture
def table(store_env):
    table = table_of(store_env)
    asyncio.run(table.create())
    yield table
    asyncio.run(table.close())


@on_every_store
class TestTables(TableContract):
    pass


@on_every_store
def test_a_table_serves_many_event_loops_in_turn_and_at_once(table):
    def requests(name):
        version = asyncio.run(table.write(name, [Insert("a", b"0")]))
        for number in range(1, 5):
            version = asyncio.run(table.write(name, [Replace("a", b"%d" % number, version)]))
        return asyncio.run(table.read(name, "a", "a", 1))[0].value

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(requests, "abcd")) == [b"4"] * 4


@on_every_store
async def test_several_instances_may_create_a_table_at_once(store_env):
    tables = [table_of(store_env) for _ in range(3)]
    await asyncio.gather(*(table.create() for table in tables))
    await tables[0].write("p", [Insert("a", b"1")])
    assert [row.value for row in await tables[2].read("p", "a", "a", 1)] == [b"1"]


@pytest.mark.parametrize("store_env", ["postgres", "azure", "dynamodb"], indirect=True)
async def test_a_missing_table_is_not_taken_for_a_missing_row(store_env):
    table, other = table_of(store_env), table_of({**store_env, "AGENTFN_STORE": store_env["AGENTFN_STORE"] + "x"})
    await other.create()
    version = await other.write("p", [Put("a", b"")])
    writes = [Insert("a", b""), Replace("a", b"", version), Put("a", b""), Delete("a"), Delete("a", version)]
    batches = [[write, *more] for write in writes for more in ([], [Put("b", b"")])]
    for call in [table.read("p", "a", "a", 1), table.walk("a", None), *(table.write("p", batch) for batch in batches)]:
        with pytest.raises(SetupError, match="lacks the table"):
            await call


@on_every_store
def test_a_store_imports_only_its_own_sdk_and_leaves_no_warning_if_never_closed(store_env):
    script = """
        import asyncio, gc, os, sys
        from agentfn.queues import open_queue
        from agentfn.tables import open_table

        store = os.environ["AGENTFN_STORE"].split(":", 1)
        for open_part in open_table, open_queue:
            opened = open_part(*store, os.environ)
            asyncio.run(opened.create())
            asyncio.run(opened.create())
            sdks = {"sqlite3", "azure.core", "azure.identity", "azure.storage.queue", "botocore", "psycopg"}
            print(*sorted(sdks & set(sys.modules)))
        del opened
        gc.collect()
    """
    command = [
        sys.executable,
        "-W",
        "error::ResourceWarning",
        "-W",
        "error::RuntimeWarning",
        "-c",
        textwrap.dedent(script),
    ]
    result = subprocess.run(command, env=child_environment(store_env), capture_output=True, text=True)
    with_table_and_with_queue = {
        "sqlite": ["sqlite3", "sqlite3"],
        "postgres": ["psycopg", "psycopg"],
        "azure": ["azure.core", "azure.core azure.storage.queue"],
        "dynamodb": ["botocore", "botocore"],
    }[store_env["AGENTFN_STORE"].split(":")[0]]
    assert (result.stdout.splitlines(), result.stderr) == (with_table_and_with_queue, "")


def test_an_unknown_kind_is_named():
    with pytest.raises(SetupError, match="'redis'"):
        open_table("redis", "things", {})


def test_a_missing_sdk_names_the_extra_to_install(monkeypatch):
    for module in ("agentfn.tables.dynamodb", "agentfn.backends.aws"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(SetupError, match=r"agentfn\[aws\]"):
        table_of(cloud_env("dynamodb", "http://127.0.0.1:9"))
