"""The promises, checked from a fresh instance once the faults have stopped and the work has drained."""

import asyncio
import itertools
import re
from collections import Counter, defaultdict

from agentfn import Restarted, Text, Unavailable, limits
from agentfn.clock import DAY
from agentfn.targets.output import join
from agentfn.threads.records import UPKEEP
from tests.faults.clients import OWNERS, caller, erase
from tests.faults.contents import contents
from tests.faults.targets import STEPS, listed, tags_of
from tests.faults.world import LEASE

HISTORY = ("completed", "paused")


class Broken(AssertionError):
    """A promise does not hold."""


def require(condition, promise, *evidence):
    if not condition:
        raise Broken(" ".join([promise, *map(str, evidence)]))


async def audit(clients):
    await _drain(clients.world)
    await _Audit(clients).run()


async def _drain(world):
    world.heal()
    instance = world.start()
    for _ in range(60):
        await asyncio.sleep(2 * LEASE + 0.1)
        frozen = any(each.held is not None for each in world.living)
        if not (frozen or world.queue.messages or world.outbox):
            return
        await instance.ask(lambda host: host.maintain())
    raise Broken("Background turns end: the queue or the outbox never empties.")


class _Audit:
    def __init__(self, clients):
        self.clients, self.world = clients, clients.world
        self.warm = self.world.living[0]
        self.host = self.world.start(worker=False).host
        self.sent = {sent.tag: sent for sent in clients.sent}
        self.stored, self.lines, self.threads = {}, {}, []

    async def run(self):
        for owner in OWNERS:
            await self._read(owner)
        self._acknowledged_turns_are_kept()
        self._each_request_is_history_at_most_once()
        self._turns_keep_their_order()
        self._answers_are_final()
        self._finished_steps_do_not_repeat()
        self._results_are_delivered()
        self._removed_content_is_gone()
        self._each_turn_is_followed_up()
        await self._records_are_whole()
        for turn in self.stored.values():
            await self._saw_its_ancestors(turn)
            await self._streams_agree(turn)
        await self._threads_are_usable()
        await self._erasing_leaves_nothing()

    def _space(self, turn):
        return self.host.space(caller(self.sent[turn.label].owner))

    def _may_be_removed(self, sent, turn):
        return any(each.covers(sent.owner, turn) and each.ended > sent.began for each in self.clients.removals)

    async def _read(self, owner):
        space = self.host.space(caller(owner))
        async for info in space.threads():
            self.threads.append((owner, info))
            for turn in await space.all_turns(info.id):
                if not turn.ended and not turn.background:  # By a clock that ran ahead, its lease still holds.
                    await asyncio.sleep(3 * LEASE)
                    turn = await space.turn(turn.id)
                require(turn.ended, "No stuck thread:", turn)
                require(self.sent[turn.label].owner == owner, "Isolation:", owner, "has", turn)
                self.stored[turn.id] = turn
            self.lines[info.id] = line = [turn.id for turn in await space.history(info.id)]
            warm = await self.warm.host.space(caller(owner)).history(info.id)
            require([turn.id for turn in warm] == line, "Any instance: a warm one has another history.")

    def _acknowledged_turns_are_kept(self):
        cancelled = {turn_id for turn_id, _ in self.clients.cancels}
        for sent in self.sent.values():
            for error in sent.errors:
                require(getattr(error, "status", 0) not in (500, 502) or self._may_fail(sent, error), repr(error))
            for turn in sent.turns if sent.arguments.get("store", True) else ():
                stored = self.stored.get(turn.id)
                if stored is None:
                    # A repeated answer gets the first one's turn.
                    require(self._may_be_removed(self.sent[turn.label], turn), "No lost turn:", turn)
                elif turn.ended:
                    require(_same(stored, turn), "Whole turns:", turn, "is stored as", stored)
                elif stored.error:
                    excused = self._may_fail(sent, stored.error) or stored.error.status in (400, 409)
                    require(excused, "Background turns end:", stored)
                elif stored.status == "cancelled":
                    require(turn.id in cancelled or self._may_be_removed(sent, turn), "No one cancelled", stored)
        for turn_id, shown in self.clients.cancels:
            if shown and turn_id in self.stored:
                require(_same(self.stored[turn_id], shown), "A cancel stands:", shown, "but", self.stored[turn_id])

    def _may_fail(self, sent, error):
        faults = self.world.faults
        stormy = faults.total() >= limits.BACKGROUND_ATTEMPTS or faults["skew"]
        return sent.word == "fail" or (error.code == "too_many_attempts" and stormy)

    def _results_are_delivered(self):
        for turn in self.stored.values():
            if turn.background and self.sent[turn.label].arguments.get("reply"):
                results = [result for _, result in self.world.delivered if result.id == turn.id]
                require(results and all(_same(turn, each) for each in results), "Delivered:", results, "for", turn)

    def _each_turn_is_followed_up(self):
        heard = {turn.id: turn for sent in self.sent.values() for turn in sent.turns if turn.id in self.world.began}
        for kind, calls in self.world.followed.items() if self.world.hooks else ():
            missed = self.world.began - {turn.id for _, turn in calls}
            require(not missed, "Follow-ups:", kind, "never ran for", missed)
            for owner, turn in calls:
                require(turn.ended, "Follow-ups:", kind, "ran before the end of", turn)
                if stored := self.stored.get(turn.id):
                    require(self.sent[stored.label].owner == owner, "Isolation:", owner, "was told of", turn)
                    require(_same(stored, turn), "Follow-ups:", kind, "was told", turn, "of", stored)
                elif (seen := heard.get(turn.id)) and seen.status in HISTORY and seen.stored:
                    dismissed = (seen.status, turn.status) == ("paused", "cancelled")
                    require(turn.status in HISTORY or dismissed, "Follow-ups: a delete changed", seen, "to", turn)
        for owner in OWNERS if self.world.hooks else ():
            began = {
                turn.id for caller_id, turn in self.world.followed["hook"] if caller_id == owner
            } & self.world.began
            require(self.world.admitted[owner] >= len(began), "Hooks: a turn of", owner, "began unasked.")

    async def _records_are_whole(self):
        for owner in OWNERS:
            record = await self.host.records(caller(owner), "notes").get("list")
            kept = record.value if record else []
            erases = [
                each
                for each in self.clients.removals
                if (each.owner, each.thread_id, each.turn_id) == (owner, None, None)
            ]
            for note in (each for each in self.clients.notes if each.owner == owner):
                if note.confirmed and all(each.ended < note.began for each in erases):
                    require(note.text in kept, "No lost record:", note.text, "is not in", kept)
                if note.confirmed and any(note.ended < each.began for each in erases):
                    require(note.text not in kept, "Nothing lingers:", note.text, "outlived an erase.")
            require(len(set(kept)) == len(kept), "Records: a write was made twice in", kept)
            require(all(f"-{owner}-" in text for text in kept), "Isolation:", owner, "has", kept)

    def _each_request_is_history_at_most_once(self):
        counts = Counter(turn.label for turn in self.stored.values() if turn.status in HISTORY)
        for tag, count in counts.items():
            sent = self.sent[tag]
            require(count == 1, "Safe retries:", tag, "is history", count, "times.")
            stood = any(turn.status != "cancelled" or turn.id in self.stored for turn in sent.turns)
            require(stood or sent.in_doubt, "Whole turns:", tag, "is history after", sent.errors)

    def _turns_keep_their_order(self):
        for turn in self.stored.values():
            sent, line = self.sent[turn.label], self.lines[turn.thread_id]
            if turn.status in HISTORY and not sent.arguments.get("parent"):
                require(turn.id in line, "No lost turn:", turn, "is not in its thread's history.")
        for line in self.lines.values():
            require(line == sorted(line), "Order of arrival:", line)
            for earlier, later in itertools.combinations([self.sent[self.stored[each].label] for each in line], 2):
                require(later.in_doubt or later.ended > earlier.began, "Order:", later.tag, "follows", earlier.tag)

    async def _saw_its_ancestors(self, turn):
        if turn.status != "completed" or turn.target != "clerk":
            return
        parent = self.sent[turn.label].arguments.get("parent")
        require(parent in (None, turn.parent_id), "No lost turn:", turn, "does not follow", parent)
        expected = [tag for each in await self._space(turn).ancestors(turn.id) for tag in tags_of(each.input)]
        deleted = {each.turn_id for each in self.clients.removals} | {*self.clients.edits}
        hidden = {sent.tag for sent in self.sent.values() if any(each.id in deleted for each in sent.turns)}
        for name in ("saw", "kept"):
            seen = [tag for tag in listed(turn.text, name) if tag in expected or tag not in hidden]
            require(seen == expected, "No lost turn:", turn.label, name, seen, "and follows", expected)
        for sent in self.sent.values():
            for removal in self._removals_of(sent):
                too_late = removal.ended < self.sent[turn.label].began
                require(not (too_late and sent.tag in listed(turn.text, "saw")), "Deleted, and seen:", sent.tag)

    def _answers_are_final(self):
        turns = {turn.id: turn for sent in self.sent.values() for turn in sent.turns if turn.ended} | self.stored
        heard = [turn for sent in self.sent.values() for turn in sent.turns]
        heard += [event.turn for _, events in self.clients.streams for event in events[-1:] if hasattr(event, "turn")]
        asked = {pause.id: turn.label for turn in (*heard, *turns.values()) for pause in turn.pauses}
        answers, approved = defaultdict(list), set()
        for turn in turns.values():
            # A message that is not stored passes over a pause for itself alone.
            for pause, value in turn.answers.items() if turn.stored else ():
                answers[pause].append((turn, value))
        for sent in self.sent.values():
            approved |= {asked.get(pause) for pause, value in sent.arguments.get("answers", {}).items() if value}
        for order, count in self.world.refunds.items():
            # After a delete, a request that is sent again is a new one, with a pause of its own.
            pauses = sum(label == order for label in asked.values())
            require(count <= max(pauses, 1), "One effect:", order, "was refunded", count, "times.")
            require(order in approved or not pauses, "One effect:", order, "was refunded with no approval.")
        for pause, given in answers.items():
            require(len({value for _, value in given}) == 1, "One answer:", pause, "has", given)
            (turn, value), order = given[0], asked.get(pause)
            if turn.target == "review":
                require(len(given) == 1, "One answer: a workflow went on twice from", pause)
                require(turn.text.endswith(f" got {value}"), "One answer:", value, "led to", turn.text)
            elif order and sum(label == order for label in asked.values()) == 1:
                for turn, _ in given:
                    self._shows_the_effect(turn, order, value)

    def _shows_the_effect(self, turn, order, approved):
        ran, shown = self.world.refunds[order], re.search(rf"refunded {order}\b", turn.text)
        require(approved or not ran, "One answer:", order, "was declined, and refunded.")
        require(ran or not shown, "One effect:", order, "has a result, and never ran.")
        if approved and turn.status == "completed" and not shown and not self.clients.removals:
            upset = self.world.faults or self.clients.cancels
            require(upset and "outcome of this call is unknown" in turn.text, "One effect: no result in", turn.text)

    def _finished_steps_do_not_repeat(self):
        for first, second in itertools.combinations(self.world.steps, 2):
            (turn, name, started, _), (other, again, _, received) = first, second
            if turn == other and received and received > started:
                require(STEPS.index(again) >= STEPS.index(name), "Background turns:", again, "ran again after", name)

    async def _streams_agree(self, turn):
        if not turn.background or turn.id in self.clients.edits:
            return
        whole = [event async for batch in self._space(turn).follow(turn.id).batches() for event in batch][1:-1]
        if turn.status in HISTORY:
            require(join(whole) == list(turn.output), "Re-stream:", whole, "does not add up to", turn.output)
            runs = [part for part in turn.output if isinstance(part, Text) and "run-" in part.text]
            require(len(runs) <= 1, "Re-stream: two attempts show in", turn.output)
        numbers = [event.part for event in whole]
        require(numbers == sorted(numbers), "Re-stream: parts are out of order in", whole)
        require(all(event.void < event.part for event in whole if isinstance(event, Restarted)), "Re-stream:", whole)
        for turn_id, events in self.clients.streams:
            if turn_id == turn.id and (parts := [event for event in events if hasattr(event, "part")]):
                require(parts == whole[: len(parts)], "Re-stream: a client saw", parts, "of", whole)
                last = getattr(events[-1], "turn", None)
                if last and not isinstance(last.error, Unavailable):
                    require(parts == whole and _same(turn, last), "Re-stream: a client's ended early, as", last)

    def _removals_of(self, sent):
        """Those that began when the request was wholly over."""
        turns = [] if sent.in_doubt else [turn for turn in sent.turns if turn.label == sent.tag]
        return [
            removal
            for removal in self.clients.removals
            if turns and sent.ended < removal.began and all(removal.covers(sent.owner, turn) for turn in turns)
        ]

    def _removed_content_is_gone(self):
        secrets = set(re.findall(r"secret-(token|[a-z]+-\d+)", contents(self.world.table)))
        require("token" not in secrets, "Nothing lingers: a token is stored.")
        require(not (secrets and self.world.settings.encryption_keys), "Nothing lingers: not encrypted:", secrets)
        for turn_id, done in self.clients.edits.items():
            if done and turn_id in self.stored:
                require(not self.stored[turn_id].input[0].contents, "Nothing lingers: a deleted message came back.")
        for sent in self.sent.values():
            if sent.arguments.get("store") is False:
                require(sent.tag not in secrets, "Nothing lingers:", sent.tag, "was not to be stored.")
            for removal in self._removals_of(sent):
                require(sent.turn.id not in self.stored, "Nothing lingers:", sent.turn, "came back.")
                in_state = removal.turn_id and sent.target == "review"
                require(in_state or sent.tag not in secrets, "Nothing lingers:", sent.tag, "is still in the table.")

    async def _threads_are_usable(self):
        for owner, info in self.threads:
            if info.target == "clerk":
                turn = await self.host.run("clerk", "last secret-last", caller=caller(owner), thread=info.id)
                line = [tag for each in self.lines[info.id] for tag in tags_of(self.stored[each].input)]
                require(listed(turn.text, "saw") == [*line, "last"], "No lost turn:", turn.text, "follows", line)

    async def _erasing_leaves_nothing(self):
        for owner in OWNERS:
            await erase(self.host.space(caller(owner)))
        self.world.epoch += 2 * DAY
        await self.host.maintain()
        await self.host.maintain()  # The first may have finished an earlier walk.
        left = [(row.partition, row.key) for row in self.world.table.rows() if row.partition != UPKEEP]
        require(not left, "Nothing lingers: two days after an erase, the table has", left)


def _same(stored, heard):
    dismissed = (heard.status, stored.status) == ("paused", "cancelled")
    return (dismissed or stored.status == heard.status) and stored.text == heard.text
