"""A thread's metadata: text values that its owner sets, in a row of their own."""

from collections.abc import Mapping

import msgspec

from agentfn.errors import Invalid
from agentfn.threads.records import METADATA, Blob
from agentfn.threads.thread import Thread


async def read_metadata(thread: Thread) -> dict[str, str]:
    blob = await thread.get(METADATA, Blob)
    return msgspec.json.decode(blob.data, type=dict[str, str]) if blob else {}


async def write_metadata(thread: Thread, metadata: Mapping[str, str]) -> None:
    data = msgspec.json.encode(dict(metadata))
    if len(data) > 100_000:
        raise Invalid("`metadata` is past the limit of 100 KB.", param="metadata")
    check = thread.same_generation()
    await thread.write(await thread.stage(METADATA, Blob(data=data), check), check)
