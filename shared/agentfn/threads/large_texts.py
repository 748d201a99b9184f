"""Storing a large tool result once, though the ledger, the event log and the turn's row all hold it.

The first of them to meet a large text gives it a row of its own. Each then holds a placeholder, which `Thread.stage`
puts in and `Thread.decode` takes out. Only its own turn may refer to a text, since the text is deleted with that turn.
"""

from collections.abc import Iterator

import msgspec

from agentfn.threads.placeholders import shorten
from agentfn.threads.records import Blob, text_key, texts_prefix
from agentfn.threads.thread import Check, Thread

SMALLEST = 256 * 1024
"""A shorter text is simply repeated, since a row of its own costs each reader another call."""


async def read_texts(thread: Thread, position: int) -> dict[str, bytes]:
    """A turn's stored texts by their keys, each as JSON without its quotes."""
    pages = thread.store.scan(thread.partition, texts_prefix(position), page=8)
    return {row.key: (await thread.decode(row, Blob)).data async for rows in pages for row in rows}


async def store_texts(thread: Thread, position: int, data: bytes, texts: dict[str, bytes], check: Check) -> None:
    """Give a row to each large string in this JSON that is not among the turn's `texts`, and add it to those."""
    if len(data) < SMALLEST or len(shorten(data, texts)) < SMALLEST:
        return
    for string in _long_strings(msgspec.json.decode(data)):
        text = msgspec.json.encode(string)[1:-1]
        if text not in texts.values() and len(shorten(text, texts)) >= SMALLEST:
            key = text_key(position, thread.store.clock.token(4), len(text))
            await thread.write(await thread.stage(key, Blob(data=text), check), check)
            texts[key] = text


def _long_strings(value: object) -> Iterator[str]:
    if isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _long_strings(each)
    elif isinstance(value, str) and len(value) >= SMALLEST // 4:  # A character may take four bytes.
        yield value
