"""Memory and schedules under faults: a world that has both, what its clients do, and the audit of their promises."""

import asyncio
import contextlib
import json
import math
from collections import Counter
from dataclasses import dataclass

from agent_framework import Agent, Content, FileMemoryProvider

from agentfn import AgentfnError, Caller, current_turn
from agentfn.clock import DAY
from agentfn.threads.records import UPKEEP
from tests.faults.audit import _drain, require
from tests.faults.clients import OWNERS, Clients, caller, erase
from tests.faults.contents import contents
from tests.faults.simulation import Simulation
from tests.faults.targets import _Model
from tests.faults.world import World

OPS = Caller("ops")
DUE_IN = 4
"""How many seconds after a world begins the app's hourly schedule is due."""


class _Keeper(_Model):
    """Adds the user's line to a file: it reads the file, writes it back, and starts again if it is told to."""

    def _reply(self, messages, options):
        line = next(message.text for message in reversed(messages) if message.role == "user")
        last = messages[-1].contents[0]
        if not line.startswith("secret-line"):
            return [Content.from_text("done")]
        if last.type != "function_result" or "try again" in last.result:
            return self._call("file_memory_read")
        if last.result.endswith("written.") or line in last.result:
            self.witness.kept.add(line)
            return [Content.from_text("kept")]
        if last.result.startswith(("Error", "Could not")):
            return [Content.from_text("gave up")]
        require("not found" in last.result or f"-{current_turn().caller.id}-" in last.result, "Isolation:", last.result)
        return self._call(
            "file_memory_write", content=("" if "not found" in last.result else last.result) + f"{line}\n"
        )

    def _call(self, name, **arguments):
        arguments = json.dumps({"file_name": "list.md", **arguments})
        return [Content.from_function_call(f"call-{self.witness.unique()}", name, arguments=arguments)]


class KeepingWorld(World):
    def __init__(self, seed=0, **arguments):
        super().__init__(seed, workflows=False, hooks=arguments.get("hooks", False))
        self.epoch -= DUE_IN
        self.kept = set()
        """The lines that the model was told are in the file."""

    def start(self, **arguments):
        instance, model = super().start(**arguments), _Keeper()
        host, model.witness = instance.host, self
        host.add_agent("keeper", Agent(model, context_providers=[FileMemoryProvider(host.files())]), schedules=True)
        host.add_schedule("hourly", "keeper", "tick", cron="0 * * * *", caller=OPS)
        return instance


@dataclass(eq=False)
class Wish:
    """A line to remember, or the input of a schedule."""

    owner: str
    text: str
    began: int
    ended: float = math.inf
    schedule: object = None
    cancel_sent: bool = False


class KeepingClients(Clients):
    def __init__(self, world, route):
        super().__init__(world, route)
        self.lines, self.reminders = [], []

    async def remember(self, owner="alice", **arguments):
        wish = self._wish(self.lines, owner, "line")
        if await self._try(lambda host: host.run("keeper", wish.text, caller=caller(owner), **arguments)):
            wish.ended = math.inf if arguments.get("background") else self.world.unique()

    async def remind(self, owner="alice", seconds=1):
        wish = self._wish(self.reminders, owner, "reminder")
        at = f"in {seconds} seconds"
        wish.schedule = await self._try(lambda host: host.schedules(caller(owner)).create("keeper", wish.text, at=at))
        wish.ended = self.world.unique() if wish.schedule else math.inf
        return wish

    async def call_off(self, wish):
        wish.cancel_sent = True
        await self._try(lambda host: host.schedules(caller(wish.owner)).delete(wish.schedule.id))

    async def timers(self, count=1):
        await asyncio.gather(*(self._try(lambda host: host.maintain()) for _ in range(count)))

    def _wish(self, wishes, owner, kind):
        began = self.world.unique()
        wishes.append(Wish(owner, f"secret-{kind}-{began}-{owner}-", began))
        return wishes[-1]


async def audit(clients):
    world = clients.world
    await _drain(world)
    host = world.start(worker=False).host
    for _ in range(2):
        await asyncio.sleep(60)
        await host.maintain()
        await _drain(world)
    runs, lines = Counter(), {}
    for who in (OPS, *map(caller, OWNERS)):
        space, files = host.space(who), host.files().of(who)
        async for thread in space.threads():
            # A timer that dies before its turn is accepted leaves a lost turn, which never ran.
            turns = [turn for turn in await space.all_turns(thread.id) if turn.label and turn.background]
            runs.update((who.id, turn.label) for turn in turns)
        lines[who.id] = [line for info in await files.list() for line in (await files.read(info.path))[1].split()]
        require(len(set(lines[who.id])) == len(lines[who.id]), "No lost edit: a line is there twice:", lines)
        require(not await host.schedules(who).list(), "One run: a schedule of", who.id, "never ran.")
    require(runs["ops", "hourly"] == 1 and max(runs.values()) == 1, "One run:", runs)

    stored, skewed = contents(world.table), world.faults["skew"]
    for wish in (*clients.lines, *clients.reminders):
        erases = [each for each in clients.removals if each.owner == wish.owner]
        if any(wish.ended < each.began for each in erases) and not skewed:
            require(wish.text not in stored, "Nothing lingers:", wish.text, "outlived an erase.")
        if any(each.ended > wish.began or skewed for each in erases):
            continue
        if wish.text in world.kept:
            require(wish.text in lines[wish.owner], "No lost edit:", wish.text, "is not in", lines)
        if wish.schedule and not wish.cancel_sent:
            require(runs[wish.owner, wish.schedule.id] == 1, "One run:", wish.text, "never ran.")
    await _erasing_leaves_nothing(world, host)


async def _erasing_leaves_nothing(world, host):
    """Only how far the app's own schedule has got stays, and the marks of the two partitions of shared rows."""
    world.epoch += 2 * DAY
    await host.maintain()
    await _drain(world)
    for who in (OPS, *map(caller, OWNERS)):
        await erase(host.space(who))
    require(not [row async for row in host.shared_rows("schedules", "due").scan()], "Nothing lingers in the index.")
    rows = [row for row in world.table.rows() if row.partition != UPKEEP and row.key != "a"]
    require(len(rows) == 1 and "secret-" not in contents(world.table), "Nothing lingers:", rows)


async def settle_in(world):
    """A first timer, so that the app's schedule counts as deployed before it is due."""
    instance = world.start()
    await instance.ask(lambda host: host.maintain())
    return instance


class KeepingSimulation(Simulation):
    """The same faults as every simulation's, with these clients."""

    def __init__(self, seed):
        super().__init__(seed, KeepingWorld, KeepingClients)
        self.moves = [self.remember, self.remind, *self.random.sample([self.remember, self.remind, self.erase], 1)]

    async def run(self):
        world = self.world
        world.weather, weather = (lambda *_: None), world.weather
        world.latency, latency = 0, world.latency
        await settle_in(world)
        world.instances[0].kill()  # It has no encryption keys.
        world.weather, world.latency = weather, latency
        return await super().run()

    async def audit(self):
        await audit(self.clients)

    async def remember(self, owner):
        background = self.random.random() < self.background
        await asyncio.gather(*(self.clients.remember(owner, background=background) for _ in range(2)))

    async def remind(self, owner):
        wish = await self.clients.remind(owner, self.random.randint(0, 2))
        await asyncio.sleep(self.random.uniform(0, 3))
        calls = [self.clients.timers(self.random.randint(1, 3))]
        if wish.schedule and self.random.random() < 0.2:
            calls.append(self.clients.call_off(wish))
        with contextlib.suppress(AgentfnError):
            await asyncio.gather(*calls)
