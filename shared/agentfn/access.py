"""What one caller may reach. Every lookup of a target, a thread or a turn goes through here."""

import asyncio

from msgspec import Struct

from agentfn import limits
from agentfn.blocking import resolve
from agentfn.engine import line
from agentfn.engine.engine import Engine
from agentfn.errors import Forbidden, Invalid
from agentfn.identity import Caller
from agentfn.ids import THREAD_PREFIX, TurnRef
from agentfn.registry import serves
from agentfn.targets.base import Target
from agentfn.threads.addresses import thread_of, turn_ref
from agentfn.threads.owner import Owner
from agentfn.threads.reading import is_visible
from agentfn.threads.records import Head, Open, TurnRow
from agentfn.threads.removal import sweep
from agentfn.threads.thread import Thread, no_such_thread, no_such_turn


class Access(Struct, frozen=True):
    engine: Engine
    caller: Caller
    owner: Owner
    protocol: str | None
    """If set, targets that are not served over this protocol are out of reach, and so are their threads."""

    async def allowed_targets(self) -> list[Target]:
        return [target for target in self.engine.targets if await self.may_use(target)]

    async def authorized(self, name: str) -> Target:
        target = self.engine.targets.find(name, self.protocol)
        if not await self.may_use(target):
            raise Forbidden(f"This caller may not use `{target.name}`.", param="target")
        return target

    async def find_thread(self, thread: str, target: str | None, turns: int = 0) -> tuple[Thread, Head]:
        """A live thread that the caller may use. A name with no target must be in use with just one."""
        limits.check_id(thread, "thread")
        wanted = (await self.authorized(target)).name if target else None
        by_id = thread.startswith(THREAD_PREFIX)
        names = [wanted or ""] if wanted or by_id else [each.name for each in await self.allowed_targets()]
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

    async def find_turn(self, turn_id: str) -> tuple[Thread, TurnRef, Open | TurnRow]:
        ref = turn_ref(limits.check_id(turn_id, "turn"))
        thread = self.engine.thread(self.owner, ref.thread)
        found = await line.look(self.engine, thread, ref)
        if found is None or not is_visible(found):
            await sweep(thread)
            raise no_such_turn()
        await self._require(thread.live(thread.head))
        return thread, ref, found

    async def _require(self, head: Head) -> None:
        if head.target and self.engine.targets.get(head.target):
            await self.authorized(head.target)

    async def may_see(self, head: Head) -> bool:
        """A thread whose target has left the app is still its owner's to read and delete."""
        target = self.engine.targets.get(head.target)
        return target is None or await self.may_use(target)

    async def may_use(self, target: Target) -> bool:
        if not serves(target, self.protocol):
            return False
        return target.authorize is None or bool(await resolve(target.authorize(self.caller)))
