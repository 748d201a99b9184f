"""Requests for approval and interruptions under faults: what people do, and the promises that must then hold."""

import asyncio
import contextlib
from collections import defaultdict
from datetime import timedelta

from agentfn import AgentfnError, Approval, Caller, Host, NotFound, Unreadable
from agentfn.clock import DAY
from agentfn.threads.records import UPKEEP
from tests.faults.audit import _drain, require
from tests.faults.clients import caller, erase, says_nothing
from tests.faults.contents import contents
from tests.faults.targets import clerk, listed, review
from tests.faults.world import LEASE, Fault, Gone, World

ALICE, BOSS = caller("alice"), Caller("boss")
EXPIRY = 20 * LEASE


class Office(World):
    """`clerk` and `review` wait for the boss. A message to `hasty` interrupts, and the caller approves its refunds."""

    def start(self, *, skew=0, worker=True):
        instance = super().start(skew=skew, worker=False)
        instance.host = with_inbox(self, instance.host, timedelta(seconds=EXPIRY))
        if worker:
            instance.spawn(instance.host.worker())
        return instance


def with_inbox(world, plain, expires=None):
    """A host on the same links as this one, with the office's targets."""

    async def inboxes(caller):
        return ["office"]

    host = Host(store=plain.table, queue=plain.queue, settings=plain.settings, clock=plain.clock, inboxes=inboxes)
    approval = Approval(inbox="office", expires=expires)
    host.add_agent("clerk", agent := clerk(world), approvals={"refund": approval})
    host.add_agent("hasty", agent, when_busy="interrupt")
    if world.workflows:
        host.add_workflow("review", lambda: review(world), approvals={str: approval})
    return host


class People:
    """Each call goes to the instance that `route()` chooses. All that they hear is kept for the audit."""

    def __init__(self, world, route):
        self.world, self.route = world, route
        self.turns, self.asked, self.heard = [], [], defaultdict(set)
        self.sent_decisions = defaultdict(set)
        self.removed = False

    async def say(self, word="", target="clerk", **arguments):
        tag = f"alice-{self.world.unique()}"
        text = None if "answers" in arguments else f"{tag} secret-{tag} {word}"
        arguments = {"caller": ALICE, "thread": "t", "label": tag, **arguments}
        if turn := await self._try(lambda host: host.run(target, text, **arguments)):
            self.turns.append(turn)
            self.asked += turn.approval_ids
        return turn

    async def ask(self, target="clerk"):
        turn = await self.say("refund", target)
        return turn.approval_ids[0] if turn and turn.approval_ids else None

    async def decide(self, id, decision, by=BOSS):
        """`decision` is a bool, or a workflow's answer. It is sent again while the outcome is in doubt."""
        arguments = {"approve": decision} if isinstance(decision, bool) else {"answer": decision}
        if by is BOSS:
            self.sent_decisions[id].add(
                ("declined", None) if decision is False else ("approved", arguments.get("answer"))
            )
        self._note(await self._try(lambda host: host.approvals(by).decide(id, **arguments), tries=3))

    async def withdraw(self, id):
        self.sent_decisions[id].add(("withdrawn", None))
        self._note(await self._try(lambda host: host.approvals(ALICE).withdraw(id)))

    async def inbox(self):
        async def read(host):
            return [each.id async for each in host.approvals(BOSS).waiting()]

        return await self._try(read) or []

    async def run_timer(self):
        await self._try(lambda host: host.maintain())

    async def erase(self):
        self.removed = True
        await self._try(lambda host: erase(host.space(ALICE)))

    async def delete_thread(self, id):
        """And then look at the request that was on it."""
        self.removed = True
        self.sent_decisions[id].add(("withdrawn", None))
        await self._try(lambda host: host.space(ALICE).delete_thread("t", "clerk"), tries=3)
        if (request := await self._try(lambda host: host.approvals(BOSS).get(id))) and request.status != "waiting":
            self._note(request)
            require(request.status != "withdrawn" or not self.world.refunds, "One decision: a withdrawn call ran.")

    def _note(self, request):
        if request:
            self.heard[request.id].add((request.status, request.answer))

    async def _try(self, request, tries=1):
        for _ in range(tries):
            try:
                return await self.route().ask(request)
            except (AgentfnError, Gone) as error:
                require(
                    not isinstance(error, Unreadable) and getattr(error, "status", 0) not in (500, 502), repr(error)
                )
                if not says_nothing(error):
                    break
        return None


async def audit(people):
    world = people.world
    await _drain(world)
    host = world.start().host
    stored = await _stored(host)
    if not people.removed:
        require(stored.keys() >= {*people.asked}, "No lost request:", people.asked, "but", stored)
    now = host.clock.now()
    due = {id for id, each in stored.items() if each.status == "waiting" and each.expires_at > now + 1}
    require(due <= {each.id async for each in host.approvals(BOSS).waiting()}, "No lost request: the inbox lacks one.")

    world.epoch += EXPIRY + DAY + 1
    await host.maintain()
    await _drain(world)
    stored = await _stored(host)
    for id, heard in people.heard.items():
        final = {(stored[id].status, stored[id].answer)} if id in stored else set()
        require(len(heard | final) == 1, "One decision:", heard, "and then", final)
    for id, request in stored.items():
        decision = (request.status, request.answer)
        require(decision in {("expired", None), *people.sent_decisions[id]}, "One decision: no one sent", decision)
    require(all(count == 1 for count in world.refunds.values()), "One effect:", world.refunds)
    await _outcomes_arrive(people, host, stored)
    await _interrupted_turns_are_history(people, host)

    await erase(host.space(ALICE))
    require("secret-" not in contents(world.table), "Nothing lingers after an erase.")
    for _ in range(3):
        world.epoch += 2 * DAY
        await host.maintain()
    left = [(row.partition, row.key) for row in world.table.rows() if row.partition != UPKEEP]
    require(not left, "Nothing lingers: days after an erase, the table has", left)


async def _stored(host):
    ids = [each["id"] async for record in host.space(ALICE).export() for each in record.get("approvals", ())]
    return {id: await host.approvals(BOSS).get(id) for id in ids}


async def _outcomes_arrive(people, host, stored):
    world, space = people.world, host.space(ALICE)
    calls = [each for each in stored.values() if each.target == "clerk"]
    gave_up = any([turn.error.code == "too_many_attempts" async for turn in _turns(space) if turn.error])
    if calls:
        await host.run("clerk", "last secret-last", caller=ALICE, thread="t")
        history = await space.history("t", "clerk")
        told = " ".join(text for turn in history for text in (turn.text, *(each.text for each in turn.input)))
    for request in calls:
        ran = world.refunds[order := request.arguments["order"]]
        require(request.status == "approved" or not ran, "One effect:", order, "ran, and was", request.status)
        if request.status == "approved" and not gave_up and not people.removed:
            unknown = world.faults and "outcome of this call is unknown" in told
            require((ran and f"refunded {order}" in told) or unknown, "An approval takes effect:", order, told)
    answered = [turn async for turn in _turns(space) if turn.target == "review" and " got " in turn.text]
    answers = sorted(each.answer for each in stored.values() if each.answer is not None)
    got = sorted(int(turn.text.rpartition(" ")[2]) for turn in answered)
    require(got == answers or gave_up or people.removed, "One decision:", answers, "led to", got)


async def _interrupted_turns_are_history(people, host):
    turns = [turn async for turn in _turns(host.space(ALICE)) if turn.target == "hasty"]
    if people.removed or not turns:
        return
    last = await host.run("hasty", "last secret-last", caller=ALICE, thread="t")
    kept = [turn for turn in turns if turn.interrupted or turn.status in ("completed", "paused")]
    said = [turn.label for turn in kept if not turn.answers or turn.input]
    require(listed(last.text, "saw") == [*said, "last"], "No lost turn:", last.text, "follows", said)
    for turn in (each for each in people.turns if each.target == "hasty" and each.ended):
        require(turn.id in {each.id for each in kept}, "No lost turn:", turn)
    if any(turn.interrupted and any(turn.answers.values()) for turn in kept):
        ran = _has_result(people.world, last.text)
        require(ran, "An approved tool finishes before an interrupt:", last.text)


def _has_result(world, text):
    """Whether the text has a refund's result, or says that a crash left it unknown."""
    crashed = any(world.faults[each] for each in (*Fault, "death", "stall", "skew"))
    known = [order for order in world.refunds if f"refunded {order}" in text]
    return known or (crashed and "outcome of this call is unknown" in text)


async def _turns(space):
    async for info in space.threads():
        with contextlib.suppress(NotFound):
            for turn in await space.all_turns(info.id):
                yield turn


STORIES = {}


def story(function):
    """As a scenario of the sweep: it runs as far as its `yield` with no faults, and the rest with one."""
    STORIES[function.__name__] = function
    return function


@story
async def request(people):
    yield
    await people.ask()


@story
async def approval(people):
    """Among its faults is a kill after the decision and before the tool."""
    id = await people.ask()
    yield
    await people.decide(id, True)


@story
async def two_decisions(people):
    id = await people.ask()
    yield
    await asyncio.gather(people.decide(id, True), people.decide(id, False))


@story
async def decision_and_withdrawal(people):
    id = await people.ask()
    yield
    await asyncio.gather(people.decide(id, True), _after(0.03, people.withdraw(id)))


@story
async def decision_and_erase(people):
    id = await people.ask()
    yield
    await asyncio.gather(people.decide(id, True), people.erase())


@story
async def decision_and_delete(people):
    id = await people.ask()
    yield
    await asyncio.gather(_after(0.02, people.decide(id, True)), people.delete_thread(id))


@story
async def decision_and_expiry(people):
    id = await people.ask()
    await people.run_timer()
    people.world.epoch += EXPIRY - 0.3
    yield
    await asyncio.gather(_after(0.1, people.decide(id, True)), _after(0.15, people.run_timer()))


@story
async def workflow_answers(people):
    id = await people.ask("review")
    yield
    await asyncio.gather(people.decide(id, 1), people.decide(id, 2))


@story
async def interrupt_during_an_approved_tool(people):
    paused = await people.say("refund", "hasty")
    people.world.thinking = (1,)
    yield
    await asyncio.gather(
        people.say(target="hasty", answers={paused.pauses[0].id: True}), _after(0.3, people.say(target="hasty"))
    )


async def _after(seconds, work):
    await asyncio.sleep(seconds)
    await work


async def random_history(seed):
    """Three people at once, on instances with skewed clocks that fail, stall and die."""
    world = Office(seed, workflows=seed % 4 == 0)
    random, target = world.random, "review" if world.workflows else "clerk"
    faults, rate, skew = random.sample(list(Fault), 3), random.choice((0, 0.02, 0.06)), random.choice((0, 0, LEASE))
    world.weather = lambda *_: random.choice(faults) if random.random() < rate else None
    world.latency, world.thinking = random.choice((0.005, 0.05, 0.2)), random.choice([(0, 0.02), (0.02, 0.3, 1.5)])
    world.faults["skew"] += bool(skew or world.latency > 0.1)
    world.faults = +world.faults

    def route():
        return random.choice(world.living) if len(world.living) > 1 else world.start(skew=random.uniform(0, skew))

    async def race():
        if ids := [await people.ask(target)] if random.random() < 0.7 else await people.inbox():
            if (id := random.choice(ids)) is None:
                return
            yes = random.choice((1, 2)) if world.workflows else True
            rivals = [
                lambda: people.decide(id, yes),
                lambda: people.decide(id, False),
                lambda: people.decide(id, yes, by=ALICE),
                lambda: people.withdraw(id),
                lambda: people.say(target=target),
                expire,
                people.erase if seed % 5 == 0 else people.inbox,
            ]
            chosen = [rivals[0], *random.sample(rivals, random.randint(0, 2))]
            await asyncio.gather(*(_after(random.uniform(0, 0.3), rival()) for rival in chosen))

    async def expire():
        await asyncio.sleep(random.choice((0, EXPIRY - 0.5, EXPIRY)))
        await asyncio.gather(*(people.run_timer() for _ in range(3)))

    async def interrupt():
        paused = await people.say(random.choice(("refund", "")), "hasty")
        answers = {"answers": {paused.pauses[0].id: True}} if paused and paused.pauses else {}
        first = people.say(target="hasty", background=random.random() < 0.3, **answers)
        await asyncio.gather(first, _after(random.uniform(0, 1), people.say(target="hasty")))

    async def person():
        for _ in range(2):
            await (interrupt() if seed % 4 == 1 else race())

    people = People(world, route)
    await asyncio.gather(*(person() for _ in range(3)))
    await audit(people)
    return people
