"""Running a turn that a later message may interrupt. That message says so in its own entry in the head."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from dataclasses import replace

from agentfn.engine.attempt import Attempt
from agentfn.engine.stop import Stop, Stopped
from agentfn.errors import AgentfnError
from agentfn.targets.base import Outcome, Plan, TurnContext
from agentfn.threads.busy import is_interrupted
from agentfn.threads.lease import Lease

_READ_SECONDS = 0.5
_READY_SECONDS = 0.02


async def until_interrupted(attempt: Attempt, context: TurnContext, plan: Plan) -> Outcome:
    """The plan's outcome or, if the turn is interrupted, what it has so far."""
    assert attempt.lease is not None, "A stored turn has a thread."
    lease, stop, so_far = attempt.lease, Stop(None), list[Outcome]()

    async def watch() -> None:
        async with contextlib.aclosing(_while_interrupted(lease)) as chances:
            async for _ in chances:
                if not attempt.stop.shielded and (outcome := context.if_interrupted()) is not None:
                    so_far.append(outcome)
                    break
        stop.request("left")

    watching = asyncio.create_task(watch())
    try:
        async with stop.stoppable():
            return await plan.execute(context)
    except Stopped:
        return replace(context.if_interrupted() or so_far[0], interrupted=True)
    finally:
        watching.cancel()


async def _while_interrupted(lease: Lease) -> AsyncGenerator[None, None]:
    """Yields again and again while a later turn asks this one to stop. It polls the head, to hear other instances."""
    thread, now = lease.thread, asyncio.get_running_loop().time
    read_at = now() + _READ_SECONDS
    while True:
        if now() >= read_at:
            read_at = now() + _READ_SECONDS
            with contextlib.suppress(AgentfnError):
                await thread.refresh()
        seen = thread.store.recall(thread.partition)
        heads = [head for head in (thread.head, seen.head if seen else None) if head]
        if heads and is_interrupted(max(heads, key=lambda head: head.serial), lease.entry):
            yield
            await asyncio.sleep(_READY_SECONDS)
        else:
            await thread.local.wait(read_at - now() + 0.001)
