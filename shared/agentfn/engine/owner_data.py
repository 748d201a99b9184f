"""All that one owner has stored: listing, exporting and erasing it, a page at a time."""

import asyncio
import base64
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any

import msgspec

from agentfn.errors import Invalid, NotFound, Unreadable
from agentfn.ids import LAST_POSITION
from agentfn.threads import views
from agentfn.threads.erasure import mark_erased
from agentfn.threads.owner import Owner, parse_index_key
from agentfn.threads.reading import read_turn
from agentfn.threads.records import METADATA, Blob, Head, TurnRow, turn_key
from agentfn.threads.removal import erase_listed
from agentfn.threads.state import load_state
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Thread
from agentfn.turn import Turn

_AT_ONCE = 25
_NOTICE_SECONDS = 0.5
"""What a running turn gets for the renewal, due every third of its lease, that tells it of the erase."""
_CURSOR = re.compile(r"([0-9a-f]{32}\.[0-9a-f.]{40,100})\.([0-9a-f]{1,6})")


async def listed(
    store: ThreadStore, owner: Owner, prefix: str, after: str = "", page: int = _AT_ONCE
) -> AsyncIterator[tuple[Thread, Head]]:
    """The live threads whose index keys start with `prefix`, newest first for each user."""
    async for rows in store.scan(owner.index, prefix, after and prefix + after, page):
        found = [parse_index_key(row.key) for row in rows]
        threads = [Thread(store, partition) for partition, _ in found]
        heads = await asyncio.gather(*(thread.refresh() for thread in threads))
        for thread, head, (_, generation) in zip(threads, heads, found, strict=True):
            if head and head.generation == generation and thread.is_live(head):
                yield thread, head


async def erase(store: ThreadStore, owner: Owner, prefix: str) -> AsyncIterator[int]:
    """Yields the number of threads erased so far. What it has done stays done, so a second call finishes the job.

    It ends only when the turns that it cut off have had time to notice, so that none of them calls a model afterwards.
    """
    count, noticed_by, unreadable = 0, 0.0, list[Unreadable]()
    now = asyncio.get_running_loop().time

    async def erase_one(key: str) -> bool:
        nonlocal noticed_by
        try:
            head = await Thread(store, parse_index_key(key)[0]).refresh()
            was_live = await erase_listed(store, owner.index, key)
        except Unreadable as error:  # It stays as it is, and must not keep the others.
            unreadable[:] = [error]
            return False
        if head and any(entry.holder and entry.expires > store.clock.now() for entry in head.open):
            noticed_by = now() + store.settings.lease_seconds / 3 + _NOTICE_SECONDS
        return was_live

    await mark_erased(store, owner, all_users=not prefix)
    async for rows in store.scan(owner.index, prefix, page=_AT_ONCE):
        count += sum(await asyncio.gather(*(erase_one(row.key) for row in rows)))
        yield count
    await asyncio.sleep(noticed_by - now())
    if unreadable:
        raise unreadable[0]


async def export(
    store: ThreadStore, owner: Owner, prefix: str, visible: Callable[[Head], Awaitable[bool]], after: str | None = None
) -> AsyncGenerator[dict[str, Any], None]:
    """A JSON record for each thread, followed by one for each of its turns, newest first, in every branch.

    A record's cursor is its thread's index key, and the position below which turns are still to come.
    """
    resumed, below = "", 0
    if after:
        if not (found := _CURSOR.fullmatch(after)) or not after.startswith(prefix):
            raise Invalid("`after` must be the cursor of an exported record.", param="after")
        resumed, below = found[1], int(found[2], 16)
    # A key with its last character cut off sorts just before the key itself.
    async for thread, head in listed(store, owner, prefix, resumed[len(prefix) : -1]):
        key = head.index[1]
        if await visible(head):
            try:
                if key != resumed:
                    below = head.last + 1
                    yield {**await _thread_record(thread, head), "cursor": f"{key}.{below:x}"}
                async for position, turn in _turns(thread, head, below):
                    yield {**_turn_record(turn), "cursor": f"{key}.{position:x}"}
            except NotFound:  # It was deleted meanwhile.
                continue
            finally:
                store.remember(thread.partition, None)


async def _turns(thread: Thread, head: Head, below: int) -> AsyncIterator[tuple[int, Turn]]:
    """The ended and the open turns below a position, newest first. None is kept in cache."""
    waiting = sorted((e for e in head.open if not e.hidden and e.position < below), key=lambda e: e.position)
    async for rows in thread.store.scan(thread.partition, "b", turn_key(min(below, LAST_POSITION)), _AT_ONCE):
        for stored in rows:
            row = await thread.decode(stored, TurnRow)
            while waiting and waiting[-1].position >= row.position:
                if (entry := waiting.pop()).position > row.position:
                    yield entry.position, await read_turn(thread, entry)
            if not row.blank and row.generation == head.generation:
                yield row.position, views.ended_turn(thread.id, head.target or "", row)
    for entry in reversed(waiting):
        yield entry.position, await read_turn(thread, entry)


async def read_metadata(thread: Thread) -> dict[str, str]:
    blob = await thread.get(METADATA, Blob)
    return msgspec.json.decode(blob.data, type=dict[str, str]) if blob else {}


async def _thread_record(thread: Thread, head: Head) -> dict[str, Any]:
    info = views.thread_info(thread.id, head)
    metadata, tip = await asyncio.gather(read_metadata(thread), thread.turn(head.tip))
    state = await load_state(thread, tip.state_at) if tip else b""
    return {
        "type": "thread",
        "id": info.id,
        "target": info.target,
        "name": info.name,
        "created_at": info.created_at,
        "updated_at": info.updated_at,
        "last_turn_id": info.last_turn_id,
        "metadata": metadata,
        "state": base64.b64encode(state).decode() or None,
    }


def _turn_record(turn: Turn) -> dict[str, Any]:
    return {
        "type": "turn",
        "id": turn.id,
        "thread_id": turn.thread_id,
        "parent_id": turn.parent_id,
        "status": turn.status,
        "created_at": turn.created_at,
        "ended_at": turn.ended_at,
        "input": [message.to_dict() for message in turn.input],
        "answers": turn.answers,
        "output": msgspec.to_builtins(turn.output),
        "value": turn.value,
        "pauses": msgspec.to_builtins(turn.pauses),
        "shared": turn.shared,
        "usage": msgspec.structs.asdict(turn.usage),
        "error": turn.error.message if turn.error else None,
        "extra": turn.extra,
    }
