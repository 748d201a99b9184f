"""What is really in a store."""

import base64
import contextlib
import random
import subprocess
from pathlib import Path

import zstandard

from agentfn.threads.outbox import PARTITIONS


def noise(size, seed=0):
    """Text that hardly compresses."""
    return base64.b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()


async def thread_rows(host):
    rows, cursor = [], None
    while True:
        heads, cursor = await host.table.walk("a", cursor)
        for head in (each for each in heads if not each.partition.startswith("e-")):  # The marks of erases.
            rows += await host.table.read(head.partition, "-", "zz", 100_000)
        if cursor is None:
            return rows


async def everything_stored(host):
    """The keys and values of all rows, decompressed too, and SQLite's files as they are."""
    rows = await thread_rows(host)
    for partition in (*PARTITIONS, "upkeep"):
        rows += await host.table.read(partition, "-", "zz", 100_000)
    found = [f"{row.partition}/{row.key}".encode() + row.value for row in rows]
    for row in rows:
        with contextlib.suppress(zstandard.ZstdError):
            found.append(zstandard.decompress(row.value[2:]))
    if host.settings.store.kind == "sqlite":
        found.append(files_of(Path(host.settings.store.name)))
    return b"\n".join(found)


def files_of(database):
    # By another process: to close the file in this one would drop the locks that its connections hold.
    return subprocess.run(["cat", *database.parent.glob(f"{database.name}*")], capture_output=True, check=True).stdout


async def outbox_rows(host):
    return [row for partition in PARTITIONS for row in await host.table.read(partition, "-", "zz", 100_000)]
