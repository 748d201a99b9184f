"""One caller's view of a host: the targets that it may use, and its threads and turns."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from agentfn import limits
from agentfn.blocking import resolve
from agentfn.engine import follow, items, line, owner_data
from agentfn.engine.by_hand import write_turn
from agentfn.engine.engine import Engine
from agentfn.engine.stream import TurnStream
from agentfn.errors import Conflict, Forbidden, Invalid, NotFound
from agentfn.identity import Caller
from agentfn.ids import THREAD_PREFIX, TurnRef
from agentfn.request import Input, make_request, to_messages
from agentfn.targets.attachments import deliverable
from agentfn.targets.base import Outcome, Target, TurnInput
from agentfn.threads import rewrite, views
from agentfn.threads.addresses import thread_of, turn_ref
from agentfn.threads.claim import new_head
from agentfn.threads.history import ancestors
from agentfn.threads.owner import Owner
from agentfn.threads.reading import is_visible, read_turn
from agentfn.threads.records import METADATA, Blob, Head, Open, TurnRow
from agentfn.threads.removal import mark_deleted, sweep
from agentfn.threads.thread import ALL_TURNS, Change, Thread, no_such_thread, no_such_turn
from agentfn.transcript import one_call_each
from agentfn.turn import Event, ThreadInfo, Turn


@dataclass(frozen=True, slots=True)
class TargetInfo:
    name: str
    kind: Literal["agent", "workflow"]
    description: str
    protocols: tuple[str, ...] | None
    """`None` means all that are installed."""
    restricted: bool
    """It has an `authorize`, so even its description is not public."""
    stores: bool
    input_schema: dict[str, Any] | None
    """For a workflow that starts from JSON."""

    def serves(self, protocol: str) -> bool:
        return _serves(self, protocol)


def describe(target: Target) -> TargetInfo:
    protocols = None if target.protocols is None else tuple(target.protocols)
    restricted, schema = target.authorize is not None, getattr(target, "input_schema", None)
    return TargetInfo(target.name, target.kind, target.description, protocols, restricted, target.store, schema)


def find_target(engine: Engine, name: str, protocol: str | None) -> Target:
    target = engine.targets.get(limits.check_id(name, "target").strip().casefold())
    if target is None or not _serves(target, protocol):
        raise NotFound(f"There is no agent or workflow named `{name}` here.", code="target_not_found", param="target")
    return target


def _serves(target: Target | TargetInfo, protocol: str | None) -> bool:
    return protocol is None or target.protocols is None or protocol in target.protocols


class Space:
    """Another owner's id is `NotFound`, like an unknown one. A thread is given by id, or by name with its target."""

    def __init__(self, engine: Engine, caller: Caller, owner: Owner, protocol: str | None) -> None:
        self.engine = engine
        self.caller = caller
        self.owner = owner
        self._protocol = protocol

    async def targets(self) -> list[TargetInfo]:
        return [describe(target) for target in self.engine.targets.values() if await self._may_use(target)]

    async def target(self, name: str) -> TargetInfo:
        return describe(await self.authorized(name))

    async def authorized(self, name: str) -> Target:
        target = find_target(self.engine, name, self._protocol)
        if not await self._may_use(target):
            raise Forbidden(f"This caller may not use `{target.name}`.", param="target")
        return target

    async def threads(self, *, target: str | None = None, after: str | None = None) -> AsyncGenerator[ThreadInfo, None]:
        """Newest first, read as they are asked for. `after` is a thread's `cursor`."""
        name = (await self.authorized(target)).name if target else None
        if after and (len(after) > 100 or not set(after) <= set("0123456789abcdef.")):
            raise Invalid("`after` must be the cursor of a listed thread.", param="after")
        async for thread, head in owner_data.listed(self.engine.store, self.owner, f"{self.owner.user}.", after or ""):
            if head.expires is None and name in (None, head.target) and await self._may_see(head):
                yield views.thread_info(thread.id, head)

    async def thread(self, thread: str, target: str | None = None) -> ThreadInfo:
        found, head = await self.locate(thread, target)
        return views.thread_info(found.id, head)

    async def create_thread(self, metadata: Mapping[str, str] | None = None) -> ThreadInfo:
        """An empty thread. Its first turn chooses its target."""
        thread = self.engine.thread(self.owner, self.engine.clock.token(16))
        thread.assume_new()
        head = await new_head(thread, self.owner)

        async def decide(old: Head | None) -> Change:
            if old is not None:  # An erase got there first.
                raise no_such_thread()
            return Change(head)

        await thread.change(decide)
        if metadata:
            await _write_metadata(thread, metadata)
        return views.thread_info(thread.id, head)

    async def metadata(self, thread: str, target: str | None = None) -> dict[str, str]:
        return await owner_data.read_metadata((await self.locate(thread, target))[0])

    async def set_metadata(self, thread: str, metadata: Mapping[str, str], target: str | None = None) -> None:
        await _write_metadata((await self.locate(thread, target))[0], metadata)

    async def add_messages(self, thread: str, input: Input, target: str | None = None) -> Turn:
        """Add to a thread's history without running its target."""
        found, head = await self.locate(thread, target)
        # The target may not be known yet, so the messages must suit any that the thread could be given to.
        messages = one_call_each(deliverable(to_messages(input), ("chat", "responses")))
        for each in self.engine.targets.values():
            if head.target in (None, each.name) and await self._may_use(each):
                each.allowed_options(make_request(each.name, self.caller, self.owner, 0, messages, {}))

        def write(turn: TurnInput) -> Outcome:
            if turn.past.asked and not (turn.past.parent and turn.past.parent.dismissed):
                raise Conflict("This thread is paused. Answer it, or send a message, in a turn.", code="thread_paused")
            return Outcome(input=messages, state=turn.past.state)

        return await write_turn(
            self.engine, self.caller, self.owner, head.target or "", THREAD_PREFIX + found.id, write
        )

    async def delete_thread(self, thread: str, target: str | None = None) -> None:
        """Its open turns are cancelled."""
        found, seen = await self.locate(thread, target)
        await mark_deleted(found, lambda head: head.generation == seen.generation, by_caller=True)
        await sweep(found)

    async def history(self, thread: str, target: str | None = None, *, last: int | None = None) -> list[Turn]:
        """The turns that the thread's next one would see, oldest first: all of them, or the last few."""
        found, head = await self.locate(thread, target, ALL_TURNS if last is None else last)
        return _shown(found, head, await ancestors(found, head.tip, last))

    async def ancestors(self, turn_id: str, *, last: int | None = None) -> list[Turn]:
        """A turn and those that it saw, oldest first: all of them, or the last few."""
        thread, ref, found = await self._find(turn_id)
        if isinstance(found, Open):
            return [await read_turn(thread, found)]
        return _shown(thread, thread.live(thread.head), await ancestors(thread, ref.position, last))

    async def all_turns(self, thread: str, target: str | None = None, *, since: str | None = None) -> list[Turn]:
        """A thread's turns in order of arrival, failed, open and branches too: all, or from the turn `since` on."""
        found, head = await self.locate(thread, target)
        if head.open:
            await line.look(self.engine, found, TurnRef(found.id, 0, ""))
            head = found.live(found.head)
        first, cache = turn_ref(since).position if since else 1, found.cache
        positions = [position for position in range(first, head.last + 1) if not head.entry(position)]
        if missing := [position for position in positions if position not in cache.turns]:
            await found.read_turns(cache, missing[-1], ALL_TURNS, missing[0])
        ended = [cache.turns[position] for position in positions if position in cache.turns]
        opened = [await read_turn(found, entry) for entry in head.open if not entry.hidden and entry.position >= first]
        return sorted([*_shown(found, head, ended), *opened], key=lambda turn: turn.id)

    async def turn(self, turn_id: str) -> Turn:
        thread, _, found = await self._find(turn_id)
        return await read_turn(thread, found)

    def follow(self, turn_id: str) -> TurnStream:
        """A turn's events from its start, on any instance. Closing the stream does not cancel the turn."""

        async def batches() -> AsyncGenerator[list[Event], None]:
            thread, _, found = await self._find(turn_id)
            async with aclosing(follow.follow(self.engine, thread, await read_turn(thread, found), found)) as events:
                async for batch in events:
                    yield batch

        return TurnStream(batches())

    async def cancel(self, turn_id: str, *, paused: bool = True) -> Turn:
        """Cancel an open turn or, unless `paused` is false, a paused one. Returns the turn as it then stands."""
        thread, ref, found = await self._find(turn_id)
        if isinstance(found, Open):
            await line.cancel(self.engine, thread, found)
        row = await thread.turn(ref.position)
        if paused and row and row.status == "paused" and not row.dismissed:
            await rewrite.dismiss(thread, ref)
        return await read_turn(thread, await thread.turn(ref.position))

    async def delete_turn(self, turn_id: str) -> None:
        """Remove a turn's content. The turns after it stay, and no longer see it."""
        thread, ref, found = await self._find(turn_id)
        if isinstance(found, Open):
            await line.cancel(self.engine, thread, found)
        await rewrite.delete(thread, ref)

    async def delete_input(self, turn_id: str, index: int) -> None:
        """Remove one message of `turn.input`."""
        thread, ref, _ = await self._find(turn_id)
        await rewrite.edit(thread, ref, lambda row: items.without_input(row, index))

    async def delete_part(self, turn_id: str, part: int) -> None:
        """Remove the part of `turn.output` with this number."""
        thread, ref, _ = await self._find(turn_id)
        await rewrite.edit(thread, ref, lambda row: items.without_part(row, part))

    def export(self, after: str | None = None) -> AsyncGenerator[dict[str, Any], None]:
        """JSON records of all that is stored for the caller and, unless it names a user, for all its users.

        `after` is a record's `cursor`.
        """
        return owner_data.export(self.engine.store, self.owner, self._prefix, self._may_see, after)

    def erase(self) -> AsyncIterator[int]:
        """Erase the same, whatever the target. Yields the number of threads so far, and is done when it ends."""
        return owner_data.erase(self.engine.store, self.owner, self._prefix)

    @property
    def _prefix(self) -> str:
        return "" if self.caller.user is None else f"{self.owner.user}."

    async def locate(self, thread: str, target: str | None, turns: int = 0) -> tuple[Thread, Head]:
        """A live thread that the caller may use. A name with no target must be in use with just one."""
        limits.check_id(thread, "thread")
        wanted = (await self.authorized(target)).name if target else None
        by_id = thread.startswith(THREAD_PREFIX)
        names = [wanted or ""] if wanted or by_id else [each.name for each in await self.targets()]
        threads = [self.engine.thread(self.owner, thread_of(self.owner, name, thread)) for name in names]
        heads = await asyncio.gather(*(each.refresh(turns) for each in threads))
        for each in threads:
            await sweep(each)
        live = [(each, head) for each, head in zip(threads, heads, strict=True) if head and each.is_live(head)]
        if not live:
            raise no_such_thread()
        if len(live) > 1:
            raise Invalid("Threads with several targets have this name. Use the thread's id.", param="thread")
        found, head = live[0]
        if wanted and head.target not in (None, wanted):
            raise Invalid(f"This thread belongs to `{head.target}`.", code="wrong_target", param="target")
        await self._require(head)
        return found, head

    async def _find(self, turn_id: str) -> tuple[Thread, TurnRef, Open | TurnRow]:
        ref = turn_ref(limits.check_id(turn_id, "turn"))
        thread = self.engine.thread(self.owner, ref.thread)
        found = await line.look(self.engine, thread, ref)
        if found is None or not is_visible(found):
            await sweep(thread)
            raise no_such_turn()
        await self._require(thread.live(thread.head))
        return thread, ref, found

    async def _require(self, head: Head) -> None:
        if head.target and head.target.casefold() in self.engine.targets:
            await self.authorized(head.target)

    async def _may_see(self, head: Head) -> bool:
        """A thread whose target has left the app is still its owner's to read and delete."""
        target = self.engine.targets.get((head.target or "").casefold())
        return target is None or await self._may_use(target)

    async def _may_use(self, target: Target) -> bool:
        if not _serves(target, self._protocol):
            return False
        return target.authorize is None or bool(await resolve(target.authorize(self.caller)))


def _shown(thread: Thread, head: Head, rows: list[TurnRow]) -> list[Turn]:
    return [views.ended_turn(thread.id, head.target or "", row) for row in rows if not row.blank]


async def _write_metadata(thread: Thread, metadata: Mapping[str, str]) -> None:
    data = msgspec.json.encode(dict(metadata))
    if len(data) > 100_000:
        raise Invalid("`metadata` is past the limit of 100 KB.", param="metadata")
    check = thread.same_generation()
    await thread.write(await thread.stage(METADATA, Blob(data=data), check), check)
