"""All that one owner has stored, as JSON records, a page at a time."""

import asyncio
import base64
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any

import msgspec

from agentfn.errors import Invalid, NotFound
from agentfn.ids import LAST_POSITION
from agentfn.memory_share import make_room
from agentfn.threads import views
from agentfn.threads.addresses import turn_ref
from agentfn.threads.listing import listed
from agentfn.threads.metadata import read_metadata
from agentfn.threads.owner import Owner, is_collection, parse_index_key
from agentfn.threads.reading import read_turn
from agentfn.threads.records import OWNER_RECORDS, Head, OwnerRecordRow, TurnRow, turn_key
from agentfn.threads.referrals import read_resolution
from agentfn.threads.state import load_state
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Thread, no_such_turn
from agentfn.threads.unfinished import with_record
from agentfn.turn import Turn

_AT_ONCE = 25
_CURSOR = re.compile(r"([0-9a-f]{32}\.[0-9a-fr.]{40,100})\.([0-9a-f]{1,32})")


async def export(
    store: ThreadStore, owner: Owner, prefix: str, visible: Callable[[Head], Awaitable[bool]], after: str | None = None
) -> AsyncGenerator[dict[str, Any], None]:
    """A JSON record for each thread, followed by one for each of its turns, newest first, in every branch.
    One for each owner record follows a user's threads.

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
        if not await visible(head):
            continue
        if is_collection(thread.partition):
            async for record in _owner_records(thread, head, f"{below:032x}" if key == resumed else ""):
                yield record
        else:
            try:
                if key != resumed:
                    below = head.last + 1
                    yield {**await _thread_record(thread, head), "cursor": f"{key}.{below:x}"}
                async for position, turn in _turns(thread, head, below):
                    yield {
                        **_turn_record(turn),
                        **await _approvals(thread, head, position, turn),
                        "cursor": f"{key}.{position:x}",
                    }
            except NotFound:  # It was deleted meanwhile.
                continue
            finally:
                store.remember(thread.partition, None)


async def export_turn(store: ThreadStore, owner: Owner, prefix: str, turn_id: str) -> dict[str, Any]:
    """One turn's record. Its id does not say which of the owner's users it belongs to, so the index is searched."""
    ref = turn_ref(turn_id)
    async for rows in store.scan(owner.index, prefix, page=1000):
        for partition in {parse_index_key(row.key)[0] for row in rows if f".{ref.thread}." in row.key}:
            thread = Thread(store, partition)
            head = await thread.refresh()
            found = head and not head.deleted and (head.entry(ref.position) or await thread.turn(ref.position))
            if found and found.nonce == ref.nonce:
                return _turn_record(await with_record(thread, ref.position, await read_turn(thread, found)))
    raise no_such_turn()


async def _owner_records(collection: Thread, head: Head, after: str) -> AsyncIterator[dict[str, Any]]:
    async for rows in collection.store.scan(
        collection.partition, OWNER_RECORDS, after and OWNER_RECORDS + after, _AT_ONCE
    ):
        for stored in rows:
            row = await collection.decode(stored, OwnerRecordRow)
            yield {
                "type": "record",
                "id": f"rec_{collection.id}{stored.key[1:]}",
                "collection": head.name,
                "target": head.target,
                "key": row.key,
                "value": msgspec.json.decode(row.value),
                "updated_at": row.updated,
                "cursor": f"{head.index[1]}.{stored.key[1:]}",
            }


async def _turns(thread: Thread, head: Head, below: int) -> AsyncIterator[tuple[int, Turn]]:
    """The ended and the open turns below a position, newest first. None is kept in cache."""
    waiting = sorted((e for e in head.open if not e.hidden and e.position < below), key=lambda e: e.position)
    async for rows in thread.store.scan(thread.partition, "b", turn_key(min(below, LAST_POSITION)), _AT_ONCE):
        for stored in rows:
            row = await thread.decode(stored, TurnRow, make_room)
            while waiting and waiting[-1].position >= row.position:
                if (entry := waiting.pop()).position > row.position:
                    yield entry.position, await read_turn(thread, entry)
            if not row.blank and row.generation == head.generation:
                turn = views.ended_turn(thread.id, head.target or "", row)
                yield row.position, await with_record(thread, row.position, turn)
    for entry in reversed(waiting):
        yield entry.position, await read_turn(thread, entry)


async def _thread_record(thread: Thread, head: Head) -> dict[str, Any]:
    info = views.thread_info(thread.id, head)
    metadata, tip = await asyncio.gather(read_metadata(thread), thread.outline(head.tip))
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


async def _approvals(thread: Thread, head: Head, position: int, turn: Turn) -> dict[str, Any]:
    """What the turn left for someone else to decide, with who decided, when and why."""
    row, records = await thread.turn(position) if turn.approval_ids else None, []
    for each in row.referrals if row else ():
        record = {
            "id": each.id,
            "name": each.name,
            "arguments": msgspec.json.decode(each.arguments),
            "status": "waiting",
        }
        if ending := await read_resolution(thread, head, each.id):
            record |= {"status": ending.status, "decided_by": ending.by, "decided_by_name": ending.by_name}
            record |= {"decided_at": ending.at, "reason": ending.reason, "answer": msgspec.json.decode(ending.answer)}
        records.append(record)
    return {"approvals": records} if records else {}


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
        "cause": turn.cause,
        "extra": turn.extra,
    }
