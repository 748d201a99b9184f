"""Turns that run no target: messages added by the caller, and sessions saved through a `SessionStore`."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

from agent_framework import Message

from agentfn.engine.engine import Engine
from agentfn.engine.foreground import run_foreground
from agentfn.identity import Caller
from agentfn.request import TurnRequest
from agentfn.targets.base import Outcome, Plan, Target, TurnInput
from agentfn.threads.owner import Owner
from agentfn.turn import Turn


@dataclass(kw_only=True, eq=False)
class _Writer(Target):
    needs_whole_history = True
    write: Callable[[TurnInput], Outcome]

    async def prepare(self, turn: TurnInput, cleanup: AsyncExitStack) -> Plan:
        return Plan.returning(self.write(turn))


async def write_turn(
    engine: Engine,
    caller: Caller,
    owner: Owner,
    target: str,
    thread: str,
    write: Callable[[TurnInput], Outcome],
    history_turns: int | None = None,
) -> Turn:
    """Wait in line like any turn, then commit what `write` makes of the thread's past."""
    request = TurnRequest(
        target=target,
        caller=caller,
        owner=owner,
        arrived=engine.clock.now(),
        input=[Message("user", ["unused"])],
        answers={},
        options={},
        thread=thread,
        ask_hooks=False,
    )
    writer = _Writer(name=target, write=write, history_turns=history_turns)
    return (await run_foreground(engine, writer, request)).unless_failed()
