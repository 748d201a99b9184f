"""The one path of every turn: prepare, execute, end."""

import asyncio
from contextlib import AsyncExitStack

from agentfn.engine import end
from agentfn.engine.attempt import Attempt, Listener
from agentfn.engine.execute import execute
from agentfn.engine.prepare import prepare
from agentfn.memory_share import MemoryShare
from agentfn.threads.retries import retry_for
from agentfn.turn import Turn


async def run_attempt(attempt: Attempt, listener: Listener) -> Turn | None:
    """Returns the turn as it ended, or `None` if it is a background turn that another attempt must finish.

    Raises if the request is refused, and `Repeat` if an earlier turn answers it.
    """
    with MemoryShare(attempt.engine.settings, listener.patience):
        return await _run(attempt, listener)


async def _run(attempt: Attempt, listener: Listener) -> Turn | None:
    try:
        try:
            with attempt.as_current_turn():
                async with attempt.stop.stoppable(), AsyncExitStack() as cleanup:
                    await listener.preparing(attempt)
                    prepared = await prepare(attempt, listener.patience, cleanup)
                    outcome = await execute(attempt, prepared, listener)
        finally:
            if attempt.permits and attempt.begun:
                await attempt.permits.stopped()
        # The answer has been paid for, so it is worth trying to store for as long as the lease can last.
        with retry_for(attempt.engine.settings.lease_seconds):
            row = await end.commit(attempt, prepared, outcome, listener)
    except (Exception, asyncio.CancelledError) as cause:
        return await end.after_error(attempt, cause)
    finally:
        if attempt.lease:
            attempt.lease.stop_renewing()
            attempt.lease.texts = {}
        if attempt.context:
            attempt.context.drop_history()
    return await end.finish(attempt, row, outcome.value)
