"""Limits, usage, webhooks and A2A push under faults: a world that has them, and the audit of their promises."""

import asyncio
import json
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import date
from functools import partial

from agent_framework import ChatResponse, ChatResponseUpdate, Content, Message

from agentfn import Limits, Unavailable, current_turn
from agentfn.addons.limits import install, ledger
from agentfn.addons.limits.standing import UsageSnapshot
from agentfn.clock import DAY
from agentfn.threads.records import UPKEEP
from agentfn_serve import protocols
from tests.faults.audit import _Audit, _drain, require
from tests.faults.clients import OWNERS
from tests.faults.contents import contents
from tests.faults.pushing import PUSH_OWNERS, PushClients, audit_pushes, receiving, with_push
from tests.faults.simulation import Simulation
from tests.faults.targets import _Model
from tests.faults.world import LEASE, World
from tests.support.receiver import SECRET

ROOMY = [Limits(concurrent=50, tokens_per_day=10**6), Limits(turns_per_minute=500, per="user")]


class _Charging(_Model):
    """Each call that answers costs one token."""

    def _inner_get_response(self, *, messages, stream, options, **_):
        world, turn, cost = self.witness, current_turn(), {"output_token_count": 1}
        world.began.add(turn.id)

        async def reply():
            await world.think()
            contents = self._reply(messages, options)
            world.charged[turn.caller.id] += 1
            return contents

        async def whole():
            return ChatResponse(messages=[Message("assistant", await reply())], usage_details=cost)

        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=[*await reply(), Content.from_usage(cost)])

        return self._build_response_stream(updates()) if stream else whole()


class MeteredWorld(World):
    def __init__(self, seed=0, *, limits=ROOMY, workflows=False, hooks=True):
        super().__init__(seed, workflows=workflows, hooks=True)
        self.limits, self.charged, self.events, self.pushes = limits, Counter(), [], []
        self.offered = defaultdict(set)
        """For each owner, the turns that the outbox has asked to have counted."""
        self._clerk.client = _Charging()
        self._clerk.client.witness = self

    def start(self, **arguments):
        self.settings = with_push(self.settings)
        host = (instance := super().start(**arguments)).host
        install(host, self.limits)
        host.records_usage, handlers = True, host._engine.hooks.handlers
        handlers["usage"] = replace(handlers["usage"], run=partial(self._count, handlers["usage"].run))
        host.add_webhook("https://receiver.example/", secret=SECRET)
        host.webhooks._sender.post = self._receive
        protocols.install(host)
        return instance

    async def _count(self, count, follow_up):
        self.offered[follow_up.caller.id].add(follow_up.turn.id)
        await count(follow_up)

    async def reach_receiver(self):
        await self.think()
        if self.random.random() < self.hook_failures:
            raise Unavailable("The receiver is away.")

    async def _receive(self, url, body, headers):
        await self.reach_receiver()
        self.events.append(json.loads(body))


class MeteredSimulation(Simulation):
    def __init__(self, seed):
        super().__init__(seed, MeteredWorld, PushClients)
        self.moves.append(self.watch)

    async def run(self):
        with receiving(self.world):
            return await super().run()

    async def watch(self, _):
        random = self.random
        owner, word = random.choice(PUSH_OWNERS), random.choice(("", "refund", "fail"))
        await self.clients.watch(owner, word, background=random.random() < 0.5)
        if random.random() < 0.3:
            await self.erase(owner)

    async def audit(self):
        await audit(self.clients)


async def audit(clients):
    await _drain(clients.world)
    await _MeteredAudit(clients).run()


class _MeteredAudit(_Audit):
    async def _threads_are_usable(self):
        """The last step before the audit runs turns of its own."""
        await self._each_turn_counts_once()
        self._each_event_is_sent()
        await audit_pushes(self.clients, self.host)
        await super()._threads_are_usable()

    async def _each_turn_counts_once(self):
        await asyncio.sleep(3 * LEASE)
        missed = self.world.began.difference(*self.world.offered.values())
        require(not missed, "Counted once: nothing counted", missed)
        for owner in OWNERS:
            rows = [row async for row in self.host.usage.of(owner, date.min, date.max)]
            turns, tokens = sum(row.turns for row in rows), sum(row.output_tokens for row in rows)
            ended = self.world.offered[owner]  # One that was cancelled before it began may count, or not.
            require(len(ended & self.world.began) <= turns <= len(ended), "Counted once:", turns, "turns for", ended)
            answered = {turn.id: turn for turn in self.stored.values() if self.sent[turn.label].owner == owner}
            least = sum(turn.usage.output_tokens for turn in answered.values() if turn.status == "completed")
            require(least <= tokens <= self.world.charged[owner], "Counted once:", owner, "has", tokens, "tokens.")

            standing = await UsageSnapshot.read(ledger.rows_of(self.host, ledger.owner_id(owner)), ())
            held = standing.refusal([Limits(concurrent=1)], "", self.host.clock.now(), new_turn=True)
            require(held is None, "Shares are freed:", owner, "has", standing.shares)
            budget = sum(sum(total.months.values()) for total in standing.owner)
            require(budget == tokens, "Counted once: the budget has", budget, "tokens, and the bill", tokens)

    def _each_event_is_sent(self):
        ids = defaultdict(set)
        for event in self.world.events:
            ids[event["type"], event["data"]["id"]].add(event["id"])
        require(all(len(each) == 1 for each in ids.values()), "Webhooks: an event has two ids:", ids)
        require("secret-" not in json.dumps(self.world.events), "Webhooks: an event holds content.")
        missed = self.world.began - {about for kind, about in ids if kind.startswith("response.")}
        require(not missed, "Webhooks: nothing was sent for", missed)
        for turn in self.stored.values():
            wanted = [("approval.requested", pause.id) for pause in turn.pauses if pause.kind == "approval"]
            if turn.target == "clerk" and not self.clients.removals:
                wanted += [("approval.decided", pause) for pause in turn.answers]
            if turn.status in ("completed", "failed") and turn.id in self.world.began:
                wanted.append((f"response.{turn.status}", turn.id))
            require(all(each in ids for each in wanted), "Webhooks:", wanted, "are not all in", list(ids))

    async def _erasing_leaves_nothing(self):
        owners = (*OWNERS, *PUSH_OWNERS)
        for owner in owners:
            async for _ in self.host.erase(owner):
                pass
        await _drain(self.world)
        stored = contents(self.world.table)
        require(not any(owner in stored for owner in owners), "Nothing lingers: a name outlived an operator's erase.")
        require("secret-push" not in stored, "Push: credentials outlived an operator's erase.")
        self.world.epoch += ledger.KEEP_SECONDS + DAY
        await self.host.maintain()
        await self.host.maintain()  # The first may have finished an earlier walk.
        left = [(row.partition, row.key) for row in self.world.table.rows() if row.partition != UPKEEP]
        require(not left, "Nothing lingers: a month after an operator's erase, the table has", left)
