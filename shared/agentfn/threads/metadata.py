"""A thread's metadata: text values that its owner sets, in a row of their own."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from agentfn.errors import Invalid
from agentfn.tables import Put
from agentfn.threads.records import METADATA, Blob, Head
from agentfn.threads.thread import Change, Thread

_TITLE_LENGTH = 512


async def read_metadata(thread: Thread) -> dict[str, str]:
    blob = await thread.get(METADATA, Blob)
    return msgspec.json.decode(blob.data, type=dict[str, str]) if blob else {}


async def write_metadata(thread: Thread, metadata: Mapping[str, str]) -> None:
    data = msgspec.json.encode(dict(metadata))
    if len(data) > 100_000:
        raise Invalid("`metadata` is past the limit of 100 KB.", param="metadata")
    check = thread.same_generation()
    writes = [Put(METADATA, thread.encode(METADATA, Blob(data=data)))]  # In chunks, old values would stay behind.

    async def decide(head: Head | None) -> Change:
        return Change(replace(check(head), own_title=title_in(metadata)), writes)

    await thread.change(decide)


def title_in(metadata: Mapping[str, str]) -> str:
    """The title as a listing shows it. The head has a copy, so that a listing reads nothing else."""
    return " ".join(str(metadata.get("title") or "").split())[:_TITLE_LENGTH]
