"""One attempt's hold on an open turn: renewing it, waiting in line, and giving it up."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from agentfn.clock import Heartbeat, poll_delays
from agentfn.errors import AgentfnError, Busy
from agentfn.ids import TurnRef
from agentfn.tables import Delete, Write
from agentfn.threads.activity import listed_as_active
from agentfn.threads.ending import Lost, empty_row, end_expired, end_turn, put_row, without_entry
from agentfn.threads.large_texts import store_texts
from agentfn.threads.records import Head, Open, TurnRow, Unfinished, turn_key, unfinished_key
from agentfn.threads.removal import sweep
from agentfn.threads.thread import Change, Thread
from agentfn.turn import Usage


def with_entry(head: Head, entry: Open) -> Head:
    return replace(head, open=tuple(entry if old.position == entry.position else old for old in head.open))


class Lease:
    """Only the attempt that holds a turn's lease can write for that turn. Every write checks this, and renews it."""

    def __init__(self, thread: Thread, generation: str, entry: Open, *, made_thread: bool = False) -> None:
        self.thread = thread
        self.generation = generation
        self.entry = entry
        self.ref = TurnRef(thread.id, entry.position, entry.nonce)
        self.usage: Callable[[], Usage] = lambda: entry.usage
        """Gives the tokens that the turn has used so far. Each renewal stores them."""
        self.texts: dict[str, bytes] = {}
        """The turn's large texts that have rows of their own, by key."""
        self._made_thread = made_thread
        self._store = thread.store
        self._heartbeat: Heartbeat | None = None

    def check(self, head: Head | None) -> Head:
        """The head, if this attempt still holds the turn. Raises `Lost` if not."""
        entry = head.entry(self.entry.position) if head and head.generation == self.generation else None
        if head is None or entry is None or entry.holder != self.entry.holder:
            raise Lost
        return head

    async def write(self, writes: Sequence[Write] = (), **fields: Any) -> None:
        """Write rows, change these fields of the turn's entry, and renew its lease."""

        async def decide(head: Head | None) -> Change:
            return self.renewed(head, writes, **fields)

        await self.thread.change(decide)

    async def store_texts(self, data: bytes) -> None:
        """Store the large strings in this JSON, so that the turn's other rows need not repeat them."""
        await store_texts(self.thread, self.entry.position, data, self.texts, self.check)

    def renewed(self, head: Head | None, writes: Sequence[Write] = (), **fields: Any) -> Change:
        expires = self._store.clock.now() + self._store.settings.lease_seconds
        head = self.check(head)
        return Change(
            with_entry(head, replace(self._current(head), expires=expires, usage=self.usage(), **fields)), writes
        )

    def keep_alive(self, on_lost: Callable[[], None], watch_seconds: float | None = None) -> None:
        """Renew every third of the lease until `stop_renewing`, and look for a cancel every `watch_seconds`."""
        now, renew_every = asyncio.get_running_loop().time, self._store.settings.lease_seconds / 3
        every, renewed = min(renew_every, watch_seconds or renew_every), now()

        async def beat() -> None:
            nonlocal renewed
            started = now()
            try:
                if started - renewed >= renew_every - every / 2:
                    await self.write()
                    renewed = started
                else:
                    self.check(await self.thread.refresh())
            except Lost:
                self.stop_renewing()
                on_lost()
            except Exception:  # The turn may go on without a renewal, because its commit checks the lease again.
                pass

        def watch(head: Head) -> None:
            try:
                self.check(head)
            except Lost:
                on_lost()

        self.thread.local.watchers[self.thread] = watch
        self._heartbeat = Heartbeat(every, beat)

    def stop_renewing(self) -> None:
        self.thread.local.watchers.pop(self.thread, None)
        if self._heartbeat:
            self._heartbeat.stop()
        self._heartbeat = None

    @property
    def waiting(self) -> bool:
        """Whether, by the head last seen, other turns are ahead in line."""
        return not self.check(self.thread.head).may_run(self.entry)

    async def wait(self, seconds: float) -> int:
        """Wait until the turn may run, and return the position of its parent."""
        now, delays = asyncio.get_running_loop().time, poll_delays(0.25)
        give_up = now() + seconds
        while self.waiting:
            if (left := give_up - now()) <= 0:
                raise Busy(f"Other turns held this thread for {seconds:g} seconds. Try again.", retry_after=1)
            await self.thread.local.wait(min(next(delays), left))
            self.check(await self.thread.refresh())
            await end_expired(self.thread)
        head = self.check(self.thread.head)
        return head.tip if self.entry.branch_from is None else self.entry.branch_from

    async def branch_from(self, position: int) -> None:
        """Leave the line, and run as a branch from this turn, so that the thread's tip stays where it is."""
        await self.write(branch_from=position)
        self.entry = replace(self.entry, branch_from=position)

    async def commit(self, row: TurnRow, state: bytes, writes: Sequence[Write], title: str) -> None:
        """End the turn as completed or paused."""
        staged = await self.thread.stage(turn_key(row.position), row, self.check, self.texts)

        async def decide(head: Head | None) -> Change:
            head = replace(self.check(head), active=active) if active else self.check(head)
            return end_turn(head, self.entry, row, [*staged, *writes], title)

        # Get the cache before the write, so that a turn that is deleted meanwhile is not put into the new cache.
        cache = self.thread.cache
        async with listed_as_active(self.thread, 0 if row.blank else row.ended) as active:
            await self.thread.change(decide)
        cache.keep(row)
        if row.patch:
            cache.state = (row.position, state)
        self.thread.weigh()

    async def fail(self, error: AgentfnError | None, record: Unfinished | None, **fields: Any) -> TurnRow:
        """End the turn as failed or, with no error, as cancelled."""
        rows: list[TurnRow] = []
        key = unfinished_key(self.entry.position)
        staged = await self.thread.stage(key, record, self.check, self.texts) if record else []

        async def decide(head: Head | None) -> Change:
            head = self.check(head)
            rows.append(empty_row(self.generation, self._current(head), self._store.clock.now(), error, **fields))
            if error and record and record.input != b"[]" and (failure := rows[-1].failure):
                rows[-1] = replace(rows[-1], failure=replace(failure, message=error.message))  # It may quote content.
            return end_turn(head, self.entry, rows[-1], [put_row(self.thread, rows[-1]), *staged])

        await self.thread.change(decide)
        return rows[-1]

    async def withdraw(self) -> None:
        """Undo a refused claim: remove its entry, its retry key, and the thread if only this turn made it."""

        async def decide(head: Head | None) -> Change:
            head = self.check(head)
            change = without_entry(head, self.entry)
            key = [Delete(self.entry.retry_key)] if self.entry.retry_key else []
            if self._made_thread and head.last == 1:
                return Change(replace(change.head, deleted="marked", name=None), key)
            return Change(change.head, [*change.writes, *key])

        self.stop_renewing()
        with contextlib.suppress(Lost):
            await self.thread.change(decide)
            await sweep(self.thread)

    def _current(self, head: Head) -> Open:
        return head.entry(self.entry.position) or self.entry
