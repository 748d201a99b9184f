"""Adding each ended turn to its owner's usage, exactly once, however often the outbox repeats the call."""

import asyncio
import threading
from dataclasses import dataclass, field

from cachetools import LRUCache

from agentfn import Conflict, FollowUp, Host, SharedRows, Turn, Unavailable, Usage, digest
from agentfn.addons.limits import ledger
from agentfn.addons.limits.ledger import COUNTED, OWNER_TOTALS, SHARDS, SHARES, Day, Share, Total, read
from agentfn.addons.limits.rounds import Rounds, Waiting

_A_ROUND = 12
"""A turn takes up to four rows of a batch."""
_TRIES = 12


@dataclass(frozen=True, slots=True)
class _Ended:
    """What is counted of one turn."""

    owner: str
    user: str | None
    turn: Turn
    usage: Usage
    ticket: str

    @property
    def counted_key(self) -> str:
        return COUNTED + digest(self.turn.id)

    @property
    def time(self) -> float:
        return self.turn.ended_at or self.turn.created_at

    def keys(self, shard: int) -> tuple[str, str]:
        """Those of its user's total and of its day."""
        user, day = ledger.user_id(self.owner, self.user), ledger.day_of(self.time).isoformat()
        return ledger.user_total_key(user, shard), ledger.day_key(day, user, self.turn.target, shard)


@dataclass(slots=True)
class _Shard:
    """Some rows of one shard, as they were when its total for the owner had this version."""

    number: int
    version: str | None
    total: Total
    users: dict[str, Total] = field(default_factory=dict)
    days: dict[str, Day] = field(default_factory=dict)


class Counter:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._rounds = Rounds[_Ended, None](self._round, _A_ROUND)
        self._last: LRUCache[str, _Shard] = LRUCache(1000)
        """For each owner, what this instance wrote last. If no one else has written since, a count takes no read."""
        self._lock = threading.Lock()

    async def count(self, follow_up: FollowUp) -> None:
        turn, owner, usage = follow_up.turn, self._host.owner_of(follow_up.caller), follow_up.turn.usage
        owner_id = ledger.owner_id(owner)
        if follow_up.data and turn.status in ("failed", "cancelled"):
            # A turn that another instance ended has the tokens of its last lease renewal. Its share may be newer.
            row = await ledger.rows_of(self._host, owner_id).get(SHARES + follow_up.data)
            usage = max(usage, read(row, Share).usage if row else usage, key=lambda each: each.total_tokens)
        await self._rounds.join(owner_id, _Ended(owner, follow_up.caller.user, turn, usage, follow_up.data))

    async def _round(self, owner_id: str, batch: list[Waiting[_Ended, None]]) -> None:
        rows, clock = ledger.rows_of(self._host, owner_id), self._host.clock
        turns = list({each.item.turn.id: each.item for each in batch}.values())
        with self._lock:
            shard = self._last.pop(owner_id, None)
        counted = set[str]()
        for tries in range(_TRIES):
            if tries or shard is None:
                # A quiet owner has one shard. Instances that meet there move apart.
                number = clock.random.randrange(SHARDS) if tries else 0
                shard, counted = await _read_shard(rows, number, turns if tries else [])
            try:
                await self._add(owner_id, rows, shard, turns, counted)
                break
            except Conflict:
                if tries:
                    await clock.back_off(tries)
        else:
            raise Unavailable("Usage could not be counted, because too many instances were counting at once.")
        with self._lock:
            self._last[owner_id] = shard
        for each in batch:
            each.answer(None)

    async def _add(
        self, owner_id: str, rows: SharedRows, shard: _Shard, turns: list[_Ended], counted: set[str]
    ) -> None:
        """Changes `shard` to what it writes. Raises `Conflict` if the shard has changed, or a turn has been counted."""
        now, new = self._host.clock.now(), [each for each in turns if each.counted_key not in counted]
        await _load(rows, shard, new)
        values: dict[str, object] = {SHARES + each.ticket: None for each in turns if each.ticket}
        marks = list[str]()
        for each in new:
            user_key, day_key = each.keys(shard.number)
            user, day = shard.users[user_key], shard.days[day_key]
            if each.turn.created_at > max(shard.total.erased, user.erased):
                for total in (shard.total, user):
                    total.add(each.turn.created_at, each.time, each.usage.total_tokens, now)
                day.turns += 1
                day.input_tokens += each.usage.input_tokens
                day.output_tokens += each.usage.output_tokens
                values |= {user_key: user, day_key: day}
                marks.append(each.counted_key)
        if marks and not shard.total.listed:
            await ledger.owner_list(self._host).write({owner_id: True})
            shard.total.listed = True
        if marks:
            shard.version = await ledger.write_shard(rows, shard.number, shard.total, shard.version, values, now, marks)
        elif values:
            await rows.write(values)


async def _read_shard(rows: SharedRows, number: int, turns: list[_Ended]) -> tuple[_Shard, set[str]]:
    """The shard, and the keys that say which of these turns have been counted."""
    total, *marks = await asyncio.gather(*map(rows.get, [f"{OWNER_TOTALS}{number}", *(t.counted_key for t in turns)]))
    shard = _Shard(number, total.version, read(total, Total)) if total else _Shard(number, None, Total())
    return shard, {mark.key for mark in marks if mark}


async def _load(rows: SharedRows, shard: _Shard, turns: list[_Ended]) -> None:
    """Make `shard` hold the rows that these turns add to, and no others. They are read after its version was."""
    pairs = [(each, *each.keys(shard.number)) for each in turns]
    missing = list({key: None for _, *keys in pairs for key in keys if key not in shard.users | shard.days})
    found = dict(zip(missing, await asyncio.gather(*map(rows.get, missing)), strict=True))
    users, days = dict[str, Total](), dict[str, Day]()
    for each, user_key, day_key in pairs:
        user, day = found.get(user_key), found.get(day_key)
        empty = Day(each.owner, ledger.day_of(each.time).isoformat(), each.turn.target, each.user)
        users[user_key] = read(user, Total) if user else shard.users.get(user_key, Total())
        days[day_key] = read(day, Day) if day else shard.days.get(day_key, empty)
    shard.users, shard.days = users, days
