"""Moves what format 1 kept for a background turn, its marker and its reply, into the outbox."""

import contextlib

from msgspec.structs import replace

from agentfn.errors import NotFound
from agentfn.ids import TurnRef
from agentfn.request import REPLY
from agentfn.tables import Delete
from agentfn.threads import outbox
from agentfn.threads.addresses import address_of
from agentfn.threads.records import PENDING, FollowUpRow, Head, PendingReply, delivery_key
from agentfn.threads.thread import Change, Thread


async def move_to_outbox(thread: Thread, ref: TurnRef) -> None:
    """Safe to cut short and to repeat: the old marker goes last, and the timer looks for those."""
    store, partition, key = thread.store, outbox.partition_of(thread), delivery_key(ref.position)
    await store.write(partition, [outbox.marker(thread, ref, created=0)])
    with contextlib.suppress(NotFound):
        head = thread.live(await thread.refresh())
        check, turn = thread.same_generation(), head.entry(ref.position) or await thread.turn(ref.position)
        if turn and turn.nonce == ref.nonce and (old := await thread.get(key, PendingReply)):
            row = FollowUpRow(
                name=REPLY + old.courier,
                data=old.address,
                target=head.target or "",
                generation=head.generation,
                created=turn.created,
                held_until=old.held_until,
            )
            await outbox.insert(thread, [outbox.Slot.of(thread, ref, row.name).put(row)])

            async def decide(head: Head | None) -> Change:
                return Change(replace(check(head), follow_ups=True), [Delete(key)])

            await thread.change(decide)
    await store.write(PENDING, [Delete(address_of(thread, ref))])
