"""Referrals: the tool calls and workflow requests that a turn has left for someone else to decide.

A referral is part of the row of the turn that made it, and the head lists it from that same write on. Its resolution
is a row of its own, written once, together with the head that stops listing it as waiting.
"""

import asyncio
import re
from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from agentfn.errors import Conflict
from agentfn.ids import TurnRef
from agentfn.tables import Insert
from agentfn.threads.owner import Owner, thread_partition
from agentfn.threads.records import Head, ReferralRow, Resolution, TurnRow, resolution_key
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Change, Thread

_ID = re.compile(r"apr_([0-9a-f]{32})([0-9a-f]{32})([0-9a-f]{5})([0-9a-f]{12})_(0|[1-9][0-9]{0,2})")


class ReferralStatus(Struct, frozen=True):
    """A referral and its resolution so far, as a later turn on its thread reads them."""

    position: int
    row: ReferralRow
    resolution: Resolution | None
    waiting: bool
    """It has no resolution, or another turn that is still open is about to act on it."""


def referral_id(owner: Owner, turn: TurnRef, number: int) -> str:
    """It holds the whole address, because whoever decides is not the thread's owner."""
    return f"apr_{owner.user}{turn.thread}{turn.position:05x}{turn.nonce}_{number}"


def locate(store: ThreadStore, referral: str) -> tuple[Thread, TurnRef] | None:
    if not (found := _ID.fullmatch(referral)):
        return None
    return Thread(store, thread_partition(found[1], found[2])), TurnRef(found[2], int(found[3], 16), found[4])


def position_of(referral: str) -> int:
    """The position of the turn that made it."""
    return int(referral[68:73], 16)


async def read_resolution(thread: Thread, head: Head, referral: str) -> Resolution | None:
    if any(each.id == referral and each.turn is None for each in head.referred):
        return None
    return await thread.get(resolution_key(position_of(referral), referral), Resolution)


def resolved(thread: Thread, head: Head, referral: str, resolution: Resolution, *, withdraw_others: bool) -> Change:
    """The change that resolves a waiting referral and, if its workflow cannot go on, withdraws the others."""
    waiting = [each.id for each in head.referred if each.turn is None]
    if referral not in waiting:
        raise Conflict("This request has been decided, and the first decision is final.", code="already_decided")
    others = Resolution(status="withdrawn", at=resolution.at)
    rows = dict.fromkeys(waiting if withdraw_others else (), others) | {referral: resolution}
    referred = tuple(replace(each, turn=rows[each.id].turn) if each.id in rows else each for each in head.referred)
    keys = {resolution_key(position_of(each), each): row for each, row in rows.items()}
    return Change(replace(head, referred=referred), [Insert(key, thread.encode(key, row)) for key, row in keys.items()])


async def referral_statuses(
    thread: Thread, own: int, turns: Sequence[TurnRow], told: Collection[str]
) -> list[ReferralStatus]:
    """For the turn at position `own`: the referrals that the head lists, and those of `turns` not in `told`."""
    head = thread.live(thread.head)
    in_history = [each.id for row in turns for each in row.referrals if each.id not in told]

    async def load(referral: str) -> ReferralStatus | None:
        position = position_of(referral)
        turn, resolution = await asyncio.gather(thread.turn(position), read_resolution(thread, head, referral))
        if (row := next((each for each in turn.referrals if each.id == referral), None) if turn else None) is None:
            return None
        acting = resolution is not None and resolution.turn != own and head.entry(resolution.turn) is not None
        return ReferralStatus(position, row, resolution, waiting=resolution is None or acting)

    wanted = dict.fromkeys([*in_history, *(each.id for each in head.referred)])
    return [each for each in await asyncio.gather(*map(load, wanted)) if each]


async def newest_turn_asking(thread: Thread, referral: str) -> int:
    """The position of the last turn, in any branch, that left a workflow waiting for this referral."""
    head, first = thread.live(thread.head), position_of(referral)
    for position in range(head.last, first, -1):
        row = None if head.entry(position) else await thread.turn(position)
        if row and any(asked.referral == referral for asked in row.asked):
            return position
    return first
