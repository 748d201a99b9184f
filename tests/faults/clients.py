"""What clients do, and a record of all that they heard."""

import asyncio
import math
from dataclasses import dataclass, field

from agentfn import AgentfnError, Caller, Ended, NotFound, Unavailable, Unreadable
from tests.faults.world import Gone

OWNERS = ("alice", "bob")


def caller(owner):
    return Caller(owner, token="secret-token")


@dataclass(eq=False)
class Sent:
    """One request, with the outcome of each time that it was sent."""

    owner: str
    target: str
    tag: str
    word: str
    arguments: dict
    began: int
    ended: float = math.inf
    turns: list = field(default_factory=list)
    errors: list = field(default_factory=list)

    @property
    def turn(self):
        return self.turns[-1] if self.turns else None

    @property
    def in_doubt(self):
        return any(map(says_nothing, self.errors))


@dataclass(eq=False)
class Removal:
    """A delete or an erase. With neither a thread nor a turn, it covers all that its owner has."""

    owner: str
    thread_id: str | None
    turn_id: str | None
    began: int
    ended: float = math.inf

    def covers(self, owner, turn):
        return owner == self.owner and self.thread_id in (None, turn.thread_id) and self.turn_id in (None, turn.id)


@dataclass(eq=False)
class Note:
    """A text that was to be added to the list in an owner's record."""

    owner: str
    text: str
    began: int
    ended: float = math.inf
    confirmed: bool = False


def says_nothing(error):
    """Whether the request may have taken effect all the same."""
    return isinstance(error, Gone | Unavailable)


class Clients:
    """`route()` chooses the instance for each request."""

    def __init__(self, world, route):
        self.world, self.route = world, route
        self.sent, self.removals, self.streams = [], [], []
        self.notes = []
        self.edits = {}
        """The id of each turn whose message was to be deleted, and whether that was confirmed."""
        self.cancels = []
        """The id of each turn that was to be cancelled, and the turn as the answer showed it, if one came."""

    async def send(self, owner="alice", word="", *, target="clerk", copies=0, padding="", patience=None, **arguments):
        """With `copies`, the request has a retry key, and that many clients each send it until they get an answer."""
        began = self.world.unique()
        tag = f"{owner}-{began}"
        self.sent.append(sent := Sent(owner, target, tag, word, arguments, began))
        text = None if arguments.get("answers") else f"{tag} secret-{tag} {word} {padding}"
        arguments = {"caller": caller(owner), "label": tag, "idempotency_key": tag if copies else None, **arguments}
        streamed = self.world.random.random() < 0.2 and not arguments.get("background")

        async def request(host):
            if not streamed:
                return await host.run(target, text, **arguments)
            return [event async for event in host.stream(target, text, **arguments)][-1].turn

        async def client():
            for _ in range(4 if copies else 1):
                try:
                    sent.turns.append(await self._ask(request, patience))
                    return
                except (AgentfnError, Gone) as error:
                    sent.errors.append(error)
                    if not says_nothing(error):
                        return
                await asyncio.sleep(0.5)

        await (asyncio.gather(*(client() for _ in range(copies))) if copies > 1 else client())
        sent.ended = self.world.unique()
        return sent.turn

    async def answer(self, owner, paused, value, **arguments):
        answers = {paused.pauses[0].id: value}
        return await self.send(owner, target=paused.target, answers=answers, **({"parent": paused.id} | arguments))

    async def follow(self, owner, turn):
        """Stream a turn's events, and return it if it was seen to end."""
        self.streams.append((turn.id, events := []))

        async def request(host):
            async for batch in host.space(caller(owner)).follow(turn.id).batches():
                events.extend(batch)

        await self._try(request)
        return events[-1].turn if events and isinstance(events[-1], Ended) else None

    async def cancel(self, owner, turn_id, **arguments):
        self.cancels.append([turn_id, None])
        record = self.cancels[-1]
        record[1] = await self._try(lambda host: host.space(caller(owner)).cancel(turn_id, **arguments))

    async def open_turns(self, owner, thread):
        info = await self._try(lambda host: host.space(caller(owner)).thread(thread, "clerk"))
        return info.open_turn_ids if info else ()

    async def delete_input(self, owner, turn):
        async def request(host):
            await host.space(caller(owner)).delete_input(turn.id, 0)
            return True

        self.edits.setdefault(turn.id, False)
        if await self._try(request):
            self.edits[turn.id] = True

    async def delete_turn(self, owner, turn):
        await self._remove(owner, None, turn.id, lambda space: space.delete_turn(turn.id))

    async def delete_thread(self, owner, turn):
        await self._remove(owner, turn.thread_id, None, lambda space: space.delete_thread(turn.thread_id))

    async def erase(self, owner):
        await self._remove(owner, None, None, erase)

    async def note(self, owner):
        """Read a record, add to it, and write it back unless someone else has."""
        began = self.world.unique()
        self.notes.append(note := Note(owner, f"secret-note-{began}-{owner}-", began))

        async def request(host):
            records = host.records(caller(owner), "notes")
            old = await records.get("list")
            return await records.write(
                {"list": [*(old.value if old else ()), note.text]}, expect={"list": old and old.version}
            )

        note.confirmed = bool(await self._try(request))
        note.ended = self.world.unique()

    async def pry(self, owner, turn):
        """Try another owner's ids."""
        other = caller(next(each for each in OWNERS if each != owner))
        requests = [
            lambda host: host.space(other).turn(turn.id),
            lambda host: host.space(other).cancel(turn.id),
            lambda host: host.space(other).delete_thread(turn.thread_id),
            lambda host: host.run(turn.target, "x", caller=other, parent=turn.id),
            lambda host: host.run(turn.target, "x", caller=other, thread=turn.thread_id),
        ]
        try:
            await self._ask(self.world.random.choice(requests))
        except (NotFound, Unavailable, Gone):
            return
        raise AssertionError("Isolation: another owner's id was accepted.")

    async def _remove(self, owner, thread_id, turn_id, request):
        """Asks until it is done. To a client, 404 says so too."""
        self.removals.append(removal := Removal(owner, thread_id, turn_id, self.world.unique()))
        while removal.ended == math.inf:
            try:
                await self._ask(lambda host: request(host.space(caller(owner))))
            except (Unavailable, Gone):
                await asyncio.sleep(0.5)
                continue
            except NotFound:
                pass
            removal.ended = self.world.unique()

    async def _try(self, request):
        try:
            return await self._ask(request)
        except (AgentfnError, Gone):
            return None

    async def _ask(self, request, patience=None):
        try:
            return await self.route().ask(request, patience)
        except Unreadable as error:
            raise AssertionError(f"A client was told that the store is damaged: {error}") from error


async def erase(space):
    async for _ in space.erase():
        pass
