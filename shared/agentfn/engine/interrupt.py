"""Running a turn that a later message may interrupt. That message's claim marks the turn's entry in the head."""

import asyncio
import contextlib
from dataclasses import replace

from agentfn.engine.attempt import Attempt
from agentfn.engine.stop import Stop, Stopped
from agentfn.errors import AgentfnError
from agentfn.targets.base import Outcome, Plan, TurnContext
from agentfn.threads.lease import Lease

_READ_SECONDS = 0.5
_READY_SECONDS = 0.02


async def until_interrupted(attempt: Attempt, context: TurnContext, plan: Plan) -> Outcome:
    """The plan's outcome or, if the turn is interrupted, what it has so far."""
    assert attempt.lease is not None, "A stored turn has a thread."
    lease, stop, so_far = attempt.lease, Stop(None), list[Outcome]()

    async def watch() -> None:
        await _marked(lease)
        while attempt.stop.shielded or (outcome := context.if_interrupted()) is None:  # noqa: ASYNC110
            await asyncio.sleep(_READY_SECONDS)
        so_far.append(outcome)
        stop.request("left")

    watching = asyncio.create_task(watch())
    try:
        async with stop.stoppable():
            return await plan.execute(context)
    except Stopped:
        return replace(context.if_interrupted() or so_far[0], interrupted=True)
    finally:
        watching.cancel()


async def _marked(lease: Lease) -> None:
    """Wait until the turn is marked as interrupted. A mark from another instance is found by polling the head."""
    thread, now = lease.thread, asyncio.get_running_loop().time
    read_at = now() + _READ_SECONDS
    while True:
        seen = thread.store.recall(thread.partition)
        entries = (head.entry(lease.entry.position) for head in (thread.head, seen.head if seen else None) if head)
        if any(entry and entry.interrupted and entry.nonce == lease.entry.nonce for entry in entries):
            return
        if now() < read_at:
            await thread.local.wait(read_at - now() + 0.001)
        else:
            read_at = now() + _READ_SECONDS
            with contextlib.suppress(AgentfnError):
                await thread.refresh()
