"""What one caller can do with its threads and turns, other than run a turn: read, edit, cancel and delete them."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Literal

from agentfn.access import Access
from agentfn.admin.erase import erase
from agentfn.admin.export import export
from agentfn.context import work_began
from agentfn.engine import follow, items, line
from agentfn.engine.direct_write import write_turn
from agentfn.engine.stream import TurnStream
from agentfn.errors import Conflict, Invalid
from agentfn.ids import THREAD_PREFIX
from agentfn.registry import TargetInfo, describe
from agentfn.request import Input, make_request, to_messages
from agentfn.targets.attachments import deliverable
from agentfn.targets.base import Outcome, TurnInput
from agentfn.threads import paging, rewrite, views
from agentfn.threads.activity import activity_cursor, by_activity
from agentfn.threads.addresses import turn_ref
from agentfn.threads.claim import new_head, turn_for_key
from agentfn.threads.erasure import Removed, refuse_if_erased_since
from agentfn.threads.history import ancestors
from agentfn.threads.listing import describe_thread, listed
from agentfn.threads.metadata import read_metadata, write_metadata
from agentfn.threads.owner import is_collection
from agentfn.threads.paging import Wanted
from agentfn.threads.reading import read_turn
from agentfn.threads.records import Head, Open, TurnRow
from agentfn.threads.removal import drop_index, mark_deleted, sweep
from agentfn.threads.thread import ALL_TURNS, Change, Thread, no_such_thread, no_such_turn
from agentfn.threads.timeline import Timeline, read_page, version_of
from agentfn.threads.unfinished import with_record
from agentfn.transcript import one_call_each
from agentfn.turn import Event, ThreadInfo, Turn


class Space:
    """Another owner's id is `NotFound`, like an unknown one. A thread is given by id, or by name with its target."""

    def __init__(self, access: Access) -> None:
        self.caller = access.caller
        self._access, self._engine, self._owner = access, access.engine, access.owner

    async def targets(self) -> list[TargetInfo]:
        return [describe(target) for target in await self._access.allowed_targets()]

    async def target(self, name: str) -> TargetInfo:
        return describe(await self._access.authorized(name))

    async def threads(
        self,
        *,
        target: str | None = None,
        after: str | None = None,
        order: Literal["created", "activity"] = "created",
        expect: int = 0,
    ) -> AsyncGenerator[ThreadInfo, None]:
        """Newest first, or latest turn first, read as they are asked for. `after` is a thread's `cursor` or `id`.

        Each thread costs a read, and they are read ahead. `expect` says how many are wanted, so that no more are read.
        """
        name, store = (await self._access.authorized(target)).name if target else None, self._engine.store
        if after and after.startswith(THREAD_PREFIX):
            thread, head = await self._access.find_thread(after, None)
            by_creation = views.thread_info(thread.id, head).cursor
            after = activity_cursor(thread.id, head) if order == "activity" else by_creation
        if after and (len(after) > 100 or not set(after) <= set("0123456789abcdef.")):
            raise Invalid("`after` must be the cursor of a listed thread.", param="after")
        if order == "activity":
            found = by_activity(store, self._owner, after or "")
        else:
            found = listed(store, self._owner, f"{self._owner.user}.", after or "", expect)
        async for thread, head in found:
            if is_collection(thread.partition):
                return
            if head.expires is None and name in (None, head.target) and await self._access.may_see(head):
                info = await describe_thread(thread, head)
                yield replace(info, cursor=activity_cursor(thread.id, head)) if order == "activity" else info

    async def thread(self, thread: str, target: str | None = None) -> ThreadInfo:
        return await describe_thread(*await self._access.find_thread(thread, target))

    async def create_thread(self, metadata: Mapping[str, str] | None = None) -> ThreadInfo:
        """An empty thread. Its first turn chooses its target."""
        thread = self._engine.thread(self._owner, self._engine.clock.token(16))
        thread.assume_new()
        head = await new_head(thread, self._owner)
        if (began := work_began(head.created)) < head.created:  # A turn's tool or hook is asking.
            try:
                await refuse_if_erased_since(thread.store, self._owner, began)
            except Removed:
                await drop_index(thread.store, head)
                raise

        async def decide(old: Head | None) -> Change:
            if old is not None:  # An erase got there first.
                raise no_such_thread()
            return Change(head)

        await thread.change(decide)
        if metadata:
            await write_metadata(thread, metadata)
        return await describe_thread(thread, thread.head or head)

    async def metadata(self, thread: str, target: str | None = None) -> dict[str, str]:
        return await read_metadata((await self._access.find_thread(thread, target))[0])

    async def set_metadata(self, thread: str, metadata: Mapping[str, str], target: str | None = None) -> None:
        await write_metadata((await self._access.find_thread(thread, target))[0], metadata)

    async def add_messages(self, thread: str, input: Input, target: str | None = None) -> Turn:
        """Add to a thread's history without running its target."""
        found, head = await self._access.find_thread(thread, target)
        # The target may not be known yet, so the messages must suit any that the thread could be given to.
        messages = one_call_each(deliverable(to_messages(input), ("chat", "responses")))
        for each in self._engine.targets:
            if head.target in (None, each.name) and await self._access.may_use(each):
                each.allowed_options(make_request(each.name, self.caller, self._owner, 0, messages, {}))

        def write(turn: TurnInput) -> Outcome:
            if turn.past.asked and not (turn.past.parent and turn.past.parent.dismissed):
                raise Conflict("This thread is paused. Answer it, or send a message, in a turn.", code="thread_paused")
            return Outcome(input=messages, state=turn.past.state)

        return await write_turn(
            self._engine, self.caller, self._owner, head.target or "", THREAD_PREFIX + found.id, write, history_turns=0
        )

    async def delete_thread(self, thread: str, target: str | None = None) -> None:
        """Its open turns are cancelled."""
        found, seen = await self._access.find_thread(thread, target)
        await self._before_delete(each.id for each in seen.referred)
        await mark_deleted(found, lambda head: head.generation == seen.generation, by_caller=True)
        await sweep(found)

    async def history(
        self, thread: str, target: str | None = None, *, last: int | None = None, most_bytes: float = math.inf
    ) -> list[Turn]:
        """The turns that the thread's next one would see, oldest first: all, or the last few, by number or size."""
        found, head = await self._access.find_thread(thread, target, ALL_TURNS if last is None else last)
        return _shown(found, head, await ancestors(found, head.tip, last, most_bytes))

    async def ancestors(self, turn_id: str, *, last: int | None = None, most_bytes: float = math.inf) -> list[Turn]:
        """A turn and those that it saw, oldest first: all, or the last few, by number or size."""
        thread, ref, found = await self._access.find_turn(turn_id)
        if isinstance(found, Open) or not found.in_history:
            return [await with_record(thread, ref.position, await read_turn(thread, found))]
        return _shown(thread, thread.live(thread.head), await ancestors(thread, ref.position, last, most_bytes))

    async def all_turns(self, thread: str, target: str | None = None, *, since: str | None = None) -> list[Turn]:
        """A thread's turns in order of arrival, failed, open and branches too: all, or from the turn `since` on."""
        return [turn async for turn in self.each_turn(thread, target, since=since)]

    async def each_turn(
        self, thread: str, target: str | None = None, *, since: str | None = None, content: Wanted = lambda _: True
    ) -> AsyncGenerator[Turn, None]:
        """The same turns as `all_turns`, read as they are asked for.

        `content` is shown the outline of each large or open turn: its ids, status, times, label and usage. If it
        returns false, that outline is all that is read, and is given in place of the turn.
        """
        found, head = await self._access.find_thread(thread, target)
        if head.open:
            await line.recover(self._engine, found)
            head = found.live(found.head)
        async for turn in paging.in_order(found, head, turn_ref(since).position if since else 1, content):
            yield turn

    async def each_in_history(
        self, thread: str, *, start: str | None = None, newest_first: bool = False, content: Wanted = lambda _: True
    ) -> AsyncGenerator[Turn, None]:
        """The turns of `history`, from either end or from the turn `start`. `content` is as for `each_turn`."""
        found, head = await self._access.find_thread(thread, None)
        position = head.tip if newest_first else 1
        if ref := turn_ref(start) if start else None:
            row = await found.outline(ref.position) if ref.thread == found.id else None
            if row is None or row.nonce != ref.nonce or row.blank:
                raise no_such_turn()
            position = ref.position
        async for turn in (paging.backwards if newest_first else paging.forwards)(found, head, position, content):
            yield turn

    async def timeline(
        self,
        thread: str,
        target: str | None = None,
        *,
        after: str | None = None,
        limit: int = 20,
        known_version: str | None = None,
    ) -> Timeline:
        """A page of the thread's history, newest first, with its open, failed and cancelled turns in their places.

        If the thread still has `known_version`, no turn is read.
        """
        found, head = await self._access.find_thread(thread, target)
        if head.open:
            await line.recover(self._engine, found)
            head = found.live(found.head)
        info, version = await describe_thread(found, head), version_of(head)
        if version == known_version:
            return Timeline(info, version)
        return Timeline(info, version, *await read_page(found, head, after, limit))

    async def turn_with_key(self, thread: str, idempotency_key: str, target: str | None = None) -> str | None:
        """The id of the turn that was last sent to the thread with this key, if there was one."""
        found, _ = await self._access.find_thread(thread, target)
        ref = await turn_for_key(found, idempotency_key)
        return ref.id if ref else None

    async def turn(self, turn_id: str) -> Turn:
        thread, ref, found = await self._access.find_turn(turn_id)
        return await with_record(thread, ref.position, await read_turn(thread, found))

    def follow(self, turn_id: str) -> TurnStream:
        """A turn's events from its start, on any instance. Closing the stream does not cancel the turn."""

        async def batches() -> AsyncGenerator[list[Event], None]:
            thread, _, found = await self._access.find_turn(turn_id)
            turn = await read_turn(thread, found, large_input=False)  # It is held for as long as the turn lasts.
            async with aclosing(follow.follow(self._engine, thread, turn, found)) as events:
                async for batch in events:
                    yield batch

        return TurnStream(batches())

    async def cancel(self, turn_id: str, *, paused: bool = True) -> Turn:
        """Cancel an open turn or, unless `paused` is false, a paused one. Returns the turn as it then stands."""
        thread, ref, found = await self._access.find_turn(turn_id)
        if isinstance(found, Open):
            await line.cancel(self._engine, thread, found)
        row = await thread.turn(ref.position)
        if paused and row and row.status == "paused" and not row.dismissed:
            from agentfn.background.outbox import cancel_paused

            await cancel_paused(self._engine, thread, ref, self.caller)
        return await read_turn(thread, await thread.turn(ref.position))

    async def delete_turn(self, turn_id: str) -> None:
        """Remove a turn's content. The turns after it stay, and no longer see it."""
        thread, ref, found = await self._access.find_turn(turn_id)
        if isinstance(found, Open):
            await line.cancel(self._engine, thread, found)
        else:
            await self._before_delete(each.id for each in found.referrals)
        await rewrite.delete(thread, ref)

    async def delete_input(self, turn_id: str, index: int) -> None:
        """Remove one message of `turn.input`."""
        thread, ref, _ = await self._access.find_turn(turn_id)
        await rewrite.edit(thread, ref, lambda row: items.without_input(row, index))

    async def delete_part(self, turn_id: str, part: int) -> None:
        """Remove the part of `turn.output` with this number."""
        thread, ref, _ = await self._access.find_turn(turn_id)
        await rewrite.edit(thread, ref, lambda row: items.without_part(row, part))

    def export(self, after: str | None = None) -> AsyncGenerator[dict[str, Any], None]:
        """JSON records of all that is stored for the caller and, unless it names a user, for all its users.

        `after` is a record's `cursor`.
        """
        return export(self._engine.store, self._owner, self._prefix, self._access.may_see, after)

    def erase(self) -> AsyncIterator[int]:
        """Erase the same, whatever the target. Yields the number of threads so far, and is done when it ends."""
        return erase(self._engine.store, self._owner, self._prefix)

    async def _before_delete(self, referrals: Iterable[str]) -> None:
        if hook := self._engine.hooks.before_delete:
            for referral in referrals:
                await hook(referral)

    @property
    def _prefix(self) -> str:
        return "" if self.caller.user is None else f"{self._owner.user}."


def _shown(thread: Thread, head: Head, rows: list[TurnRow]) -> list[Turn]:
    return [views.ended_turn(thread.id, head.target or "", row) for row in rows if not row.blank]
