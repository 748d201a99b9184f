"""Gates: code that admits a turn, stays with it while it runs, and may stop it before any model call."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from agentfn import telemetry
from agentfn.identity import Caller
from agentfn.turn import Usage

Interrupts = Callable[[], Awaitable[int]]
"""Gives the number of open turns that a request would interrupt. It may read the store."""


class Permit(Protocol):
    """One gate's hold on one turn, on one instance. A background turn's worker gets a new one, already admitted."""

    async def admit(self, interrupts: Interrupts) -> None:
        """Called after the `before_turn` hooks. To refuse the turn, raise an `AgentfnError`."""

    async def begin(self) -> None:
        """The last chance to refuse. The turn's follow-ups have been written, or are about to be."""

    async def give_back(self) -> None:
        """The request did not become a turn, so no follow-up will run. This may come at any point after `admit`."""

    async def queued(self) -> None:
        """The turn was accepted for a worker."""

    def running(self, usage: Callable[[], Usage]) -> None:
        """The target starts here. `usage` gives the turn's tokens so far."""

    async def before_model_call(self) -> None:
        """To fail the turn, raise an `AgentfnError`."""

    async def stopped(self) -> None:
        """The target has stopped here, for whatever reason. Its result has not been stored yet."""


class Gate(Protocol):
    def __call__(self, caller: Caller, ticket: str, *, admitted: bool) -> Permit:
        """`ticket` is random for each request. It is also the `data` of the follow-up that has the gate's name."""


class Permits:
    """The permits of all gates for one turn."""

    def __init__(self, gates: Mapping[str, Gate], caller: Caller, tickets: Mapping[str, str], admitted: bool) -> None:
        self._all = [
            gate(caller, tickets[name], admitted=admitted) for name, gate in gates.items() if tickets.get(name)
        ]

    async def admit(self, interrupts: Interrupts) -> None:
        for permit in self._all:
            await permit.admit(interrupts)

    async def begin(self) -> None:
        for permit in self._all:
            await permit.begin()

    def running(self, usage: Callable[[], Usage]) -> None:
        for permit in self._all:
            permit.running(usage)

    async def before_model_call(self) -> None:
        for permit in self._all:
            await permit.before_model_call()

    async def give_back(self) -> None:
        _log(await asyncio.gather(*(permit.give_back() for permit in self._all), return_exceptions=True))

    async def queued(self) -> None:
        _log(await asyncio.gather(*(permit.queued() for permit in self._all), return_exceptions=True))

    async def stopped(self) -> None:
        _log(await asyncio.gather(*(permit.stopped() for permit in self._all), return_exceptions=True))


def _log(results: list[BaseException | None]) -> None:
    """By now the request has its outcome, which a gate's failure must not change."""
    for error in filter(None, results):
        telemetry.log_failure("A gate could not note what became of a turn.", error)
