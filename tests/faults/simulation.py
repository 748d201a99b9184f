"""Seeded histories of several clients and instances under faults. A seed always gives the same history."""

import argparse
import asyncio
import contextlib
import gc
import sys
import time
import traceback
from collections import Counter
from dataclasses import replace
from unittest import mock

from agentfn import AgentfnError, Reply
from agentfn.threads import codec, large_texts, state, thread
from agentfn.threads.records import UPKEEP
from tests.faults.audit import audit
from tests.faults.clients import Clients
from tests.faults.world import LEASE, SETTINGS, Fault, World, live

_MOVES = 9


class Simulation:
    """Each seed turns on only some moves and some faults, so that the rare ones meet each other."""

    def __init__(self, seed, make_world=World, make_clients=Clients):
        self.world = world = make_world(seed, workflows=seed % 6 == 0, hooks=seed % 5 < 2)
        self.random = random = world.random
        self.clients = make_clients(world, self._route)
        others = [self.branch, self.approve, self.approve, self.cancel, self.delete_turn, self.delete_thread]
        others += [self.erase, self.pry, self.unstored, self.delete_input, self.note]
        self.moves = [self.review] if world.workflows else [self.say, self.say]
        self.moves += random.sample(others, random.randint(1, 3))
        self.faults = random.sample(list(Fault), random.randint(1, 4))
        self.rate = random.choice((0, 0.02, 0.05, 0.1))
        self.background = random.choice((0, 0, 0.3, 0.8))
        self.skew = random.choice((0, 0, 0, LEASE / 2, 2 * LEASE))
        self.unruly_queue = random.random() < 0.5
        self.reply = Reply("post", "home") if random.random() < 0.2 else None
        self.throttled_until = 0
        self.keys = [bytes(32), b"k" * 32] if random.random() < 0.15 else []
        world.latency = random.choice((0.005, 0.05, 0.3))
        world.thinking = random.choice([(0, 0.02), (0.02, 0.3), (0.02, 0.3, 0.5 * LEASE)])
        world.weather, world.hook_failures = self._weather, random.choice((0, 0.3))
        if random.random() < 0.3:
            world.ambush = self._ambush
        if seed % 20 == 1:  # Two workers on one turn need all of these at once.
            self.background, world.thinking, world.ambush = 1, (LEASE / 2,), self._ambush

    async def run(self):
        world, random = self.world, self.random
        world.faults["skew"] += self.skew > 0
        world.faults["slow store"] += world.latency > 0.1
        world.faults = +world.faults
        for _ in range(random.randint(2, 3)):
            self._start()
        turmoil = asyncio.create_task(self._turmoil())
        with self._small_limits() if random.random() < 0.3 else contextlib.nullcontext():
            moves = iter(range(_MOVES // 3 if world.workflows else _MOVES))
            await asyncio.gather(*(self._client(moves) for _ in range(3)))
            turmoil.cancel()
            await self.audit()
        return self

    async def audit(self):
        await audit(self.clients)

    async def _client(self, moves):
        for _ in moves:
            await self.random.choice(self.moves)("bob" if self.random.random() < 0.15 else "alice")

    async def say(self, owner, word=None, **arguments):
        word = ("fail" if self.random.random() < 0.08 else "") if word is None else word
        place = {} if "parent" in arguments else {"thread": None if self.random.random() < 0.1 else "t"}
        return await self._finish(owner, await self.clients.send(owner, word, **(place | self._style() | arguments)))

    async def branch(self, owner):
        if turn := self._known(owner):
            await self.say(owner, "", parent=turn.id, target=turn.target)

    async def approve(self, owner):
        await self._answer(owner, await self.say(owner, "refund"), (True, True, True, False))

    async def review(self, owner):
        await self._answer(owner, await self.say(owner, "", target="review"), (1, 1, 2))

    async def unstored(self, owner):
        await self.say(owner, store=False, background=False, copies=0, thread=self.random.choice(("t", None)))

    async def cancel(self, owner):
        await self.world.think()
        if ids := await self.clients.open_turns(owner, "t"):
            await self.clients.cancel(owner, self.random.choice(ids))
        elif turn := self._known(owner):
            await self.clients.cancel(owner, turn.id, paused=True)

    async def delete_input(self, owner):
        if turn := self._known(owner):
            await self.clients.delete_input(owner, turn)

    async def delete_turn(self, owner):
        if turn := self._known(owner):
            await self.clients.delete_turn(owner, turn)

    async def delete_thread(self, owner):
        if turn := self._known(owner):
            await self.clients.delete_thread(owner, turn)

    async def erase(self, owner):
        await self.world.think()
        await self.clients.erase(owner)

    async def note(self, owner):
        await asyncio.gather(*(self.clients.note(owner) for _ in range(self.random.randint(1, 2))))

    async def pry(self, owner):
        if turn := self._known(owner):
            await self.clients.pry(owner, turn)

    async def _answer(self, owner, paused, values):
        async def answer():
            await self.world.think()
            place = {"parent": None, "thread": paused.thread_id} if self.random.random() < 0.3 else {}
            await self.clients.answer(owner, paused, self.random.choice(values), **place, **self._style())

        if paused and paused.pauses:
            await asyncio.gather(*(answer() for _ in range(self.random.randint(1, 3))))

    async def _finish(self, owner, turn):
        if turn and not turn.ended and self.random.random() < 0.6:
            turn = await self.clients.follow(owner, turn) or turn
        return turn

    def _style(self):
        random = self.random
        return {
            "background": random.random() < self.background,
            "reply": self.reply,
            "copies": random.choice((0, 0, 1, 2)),
            "patience": random.uniform(0, 0.5) if random.random() < 0.08 else None,
        }

    def _known(self, owner):
        turns = [sent.turn for sent in self.clients.sent if sent.owner == owner and sent.turn and sent.turn.stored]
        return self.random.choice(turns) if turns else None

    def _start(self):
        self.keys.reverse()  # As in a rotation, instances differ on which key is the newest.
        self.world.settings = replace(SETTINGS, encryption_keys=tuple(self.keys))
        return self.world.start(skew=self.random.uniform(-self.skew, self.skew) / 2)

    def _route(self):
        living = self.world.living
        return self.random.choice(living) if len(living) > 1 else self._start()

    def _weather(self, instance, call):
        world, random = self.world, self.random
        if world.loop.time() < self.throttled_until:
            return Fault.BEFORE
        return random.choice(self.faults) if random.random() < self.rate else None

    def _ambush(self, instance):
        """The stall ends while another instance is likely to be running the same turn."""
        chance = self.random.random()
        if chance < 0.12:
            self.world.faults["stall"] += 1
            instance.stall(LEASE * self.random.uniform(1, 1.8))
        elif chance < 0.15:
            self.world.faults["death"] += 1
            instance.kill()

    async def _turmoil(self):
        """What happens between calls: stalls, deaths, restarts, throttling, an unruly queue, and the timer."""
        world, random = self.world, self.random
        while True:
            await asyncio.sleep(random.expovariate(1 / 1.5))
            instance, chance = self._route(), random.random()
            if self.unruly_queue and world.queue.messages:
                self._upset_queue(random.choice(world.queue.messages))
            if chance < 0.3:
                world.table.partitions.pop(UPKEEP, None)  # So that the daily walk meets the other work.
                instance.spawn(_upkeep(instance.host))
            elif chance < 0.3 + 4 * self.rate:
                kind = random.choice(("stall", "stall", "death", "shutdown", "throttling"))
                world.faults[kind] += 1
                if kind == "stall":
                    instance.stall(LEASE * random.uniform(0.5, 3))
                elif kind == "death":
                    instance.kill()
                elif kind == "shutdown":
                    instance.spawn(instance.host.close())
                else:
                    self.throttled_until = world.loop.time() + random.uniform(0, LEASE)

    def _upset_queue(self, message):
        world = self.world
        kind = self.random.choice(("duplicate message", "late message", "lost message"))
        world.faults[kind] += 1
        if kind == "duplicate message":
            world.queue.add(message.text)
        else:
            world.queue.messages.remove(message)
            if kind == "late message":
                world.queue.add(message.text, self.random.uniform(0, 3 * LEASE))

    @contextlib.contextmanager
    def _small_limits(self):
        """Store values as if they were large and threads as if they were long, which would be too slow for real."""

        def split(key, value, *rest):
            with mock.patch.object(codec, "MAX_VALUE_BYTES", -(-len(value) // self.random.choice((1, 2, 4)))):
                return codec.split(key, value, *rest)

        with (
            mock.patch.multiple(thread, split=split, LARGE=self.random.choice((0, 600, thread.LARGE))),
            mock.patch.object(large_texts, "SMALLEST", self.random.choice((12, large_texts.SMALLEST))),
            mock.patch.multiple(state, _LARGEST_INLINE=0, _LONGEST_CHAIN=3),
        ):
            yield


async def _upkeep(host):
    with contextlib.suppress(AgentfnError):
        await host.maintain()
        if host.settings.encryption_keys:
            async for _ in host.rekey():
                pass


def simulate(seed):
    """Raises if the seed's history breaks a promise."""

    async def story():
        return await Simulation(seed).run()

    return live(story())


def main():
    parser = argparse.ArgumentParser(prog="scripts/simulate", description=__doc__)
    parser.add_argument("--seeds", type=int, default=20_000, help="how many to run (default: 20000)")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default: 0)")
    arguments = parser.parse_args()
    totals, failed = Counter(), []
    gc.freeze()
    gc.set_threshold(50_000)
    for seed in range(arguments.first, arguments.first + arguments.seeds):
        try:
            done = simulate(seed)
        except Exception:
            failed.append(seed)
            print(f"Seed {seed}:", traceback.format_exc(limit=-3), flush=True)
            continue
        faults = {getattr(fault, "value", fault): count for fault, count in done.world.faults.items()}
        totals.update(faults, requests=len(done.clients.sent), notes=len(done.clients.notes), calls=done.world.calls)
        totals.update(refunds=done.world.refunds.total(), removals=len(done.clients.removals))
        if (seed + 1) % 1000 == 0:
            print(f"{seed + 1:,} seeds, {len(failed)} failed", file=sys.stderr, flush=True)
    print(*(f"{count:>12,}  {name}" for name, count in totals.most_common()), sep="\n")
    print(f"{arguments.seeds:,} seeds in {time.process_time():.0f} s of CPU. Failed: {failed or 'none'}.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
