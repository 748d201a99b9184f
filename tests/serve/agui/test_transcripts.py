"""What a thread keeps when clients lose, rename, reload and edit their transcripts."""

import base64
import random
import uuid
from dataclasses import dataclass, field

import pytest

from agentfn import locate_item
from tests.serve.agui.client import events_in
from tests.serve.agui.test_interrupts import YES, approve, elsewhere, pay
from tests.serve.agui.test_runs import LOCATE


def test_runs_that_have_only_their_newest_message_keep_the_history(chat):
    talk = chat()
    for text in ("yes", "yes", "no"):
        talk.messages = []
        run = talk.say(text)
    assert run.text == "heard: yes | yes | no"


def test_a_turn_that_a_stale_tab_left_out_stays_stored_and_a_tab_that_reloads_edits_nothing(chat, http):
    talk = chat()
    talk.say("one")
    stale = list(talk.messages)
    two, _ = locate_item(talk.say("two").of("TEXT_MESSAGE_START")[0]["messageId"])
    talk.messages = stale
    assert talk.say("three").text == "heard: one | three"
    assert http.get(f"/v1/responses/{two}").json()["output"][0]["content"][0]["text"] == "heard: one | two"
    talk.messages = []
    talk.run()
    assert talk.say("four").text == "heard: one | three | four"


@pytest.mark.parametrize("keeps_transcript", [True, False])
def test_saying_the_same_on_two_protocols_drops_no_paid_refund(chat, http, model, receipt, keeps_transcript):
    talk = chat("shop")
    elsewhere(http, talk, "yes")
    talk.say("yes")
    elsewhere(http, talk, approve(elsewhere(http, talk, pay(receipt))["output"][-1]))
    talk.messages = talk.messages if keeps_transcript else []
    talk.say("yes")
    assert model.requests[-1].texts("user") == ["yes", "yes", pay(receipt), "yes"]
    assert model.requests[-1].texts("tool") == ["paid"]


def test_a_page_reloads_its_messages_state_and_interrupts_and_goes_on(chat, model, receipt):
    talk, png = chat("shop"), base64.b64encode(b"png").decode()
    picture = {"type": "image", "source": {"type": "data", "value": png, "mimeType": "image/png"}}
    talk.say([picture, {"type": "text", "text": '/call add_item {"item": "milk"}'}])
    talk.resume(talk.say(pay(receipt)).interrupts[0], {"approved": False})
    interrupts = talk.say(pay(receipt)).interrupts

    reloaded, asked = chat("shop", thread=talk.thread), len(model.requests)
    run = reloaded.run()
    assert run.kinds == ["RUN_STARTED", "STATE_SNAPSHOT", "MESSAGES_SNAPSHOT", "RUN_FINISHED"]
    assert (reloaded.state, run.interrupts, len(model.requests)) == (talk.state, interrupts, asked)
    assert reloaded.messages == talk.messages
    assert reloaded.resume(interrupts[0], YES).text == "results: paid"
    reloaded.state = {}
    reloaded.say("thanks")
    assert model.requests[-1].texts("user")[2:] == [pay(receipt), pay(receipt), "thanks"]


def test_a_reloaded_page_can_give_a_frontend_result_and_edit_a_message_that_was_stored_changed(chat, http, model):
    talk, csv = chat(), base64.b64encode(b"a,b").decode()
    talk.say([{"type": "document", "source": {"type": "data", "value": csv, "mimeType": "text/csv"}}])
    elsewhere(http, talk, "elsewhere")
    talk.say("/call locate", tools=[LOCATE])
    reloaded = chat(thread=talk.thread)
    (call_id,) = reloaded.run().last["outcome"]["pendingToolCallIds"]
    reloaded.add("tool", "Oslo", toolCallId=call_id)
    assert reloaded.run(tools=[LOCATE]).text == "results: Oslo"
    reloaded.messages[4:] = [{**reloaded.messages[4], "content": "edited"}]
    assert reloaded.run().text.endswith("| elsewhere | edited")
    assert len(http.get(f"/v1/conversations/{talk.thread}/items?model=support").json()["data"]) == 6


def test_a_new_page_loads_an_empty_thread_and_makes_none(chat, http, model):
    talk = chat()
    talk.add("system", "Be brief.")
    own, run = list(talk.messages), talk.run()
    assert run.kinds == ["RUN_STARTED", "MESSAGES_SNAPSHOT", "RUN_FINISHED"]
    assert (talk.messages, run.last["outcome"], model.requests) == (own, {"type": "success"}, [])
    assert http.get(f"/v1/conversations/{talk.thread}/items?model=support").status_code == 404
    assert talk.say("hi").text == "heard: hi"


def test_a_greeting_that_was_stored_twice_is_reloaded_under_two_ids(chat):
    talk = chat()
    for greeting in ("Good morning.", "Good evening."):
        talk.messages = [{"id": "greeting", "role": "assistant", "content": greeting}]
        talk.say("hi")
    reloaded = chat(thread=talk.thread)
    reloaded.run()
    assert len({each["id"] for each in reloaded.messages}) == 6
    assert reloaded.say("bye").text == "heard: hi | hi | bye"


def test_a_workflows_answer_is_reloaded_once(chat):
    talk = chat("review")
    talk.resume(talk.say("tea").interrupts[0], {"publish": True})
    reloaded = chat("review", thread=talk.thread)
    reloaded.run()
    assert [each["role"] for each in reloaded.messages] == ["user", "assistant", "tool", "assistant"]


def test_a_call_that_was_stopped_has_an_unknown_outcome(chat, model):
    talk = chat("shop")
    talk.add("user", "/call wait")
    talk.run(on_call=talk.abort)
    assert [each["role"] for each in talk.messages] == ["user", "assistant"]
    talk.say("and now?")
    (result,) = model.requests[-1].texts("tool")
    assert "outcome of this call is unknown" in result


@pytest.mark.parametrize("name", ["track", "locate"])
def test_calls_have_their_own_ids_when_the_model_reuses_one(chat, model, name):
    talk = chat("repeater")
    for place in ("Oslo", "Lima", "Rome"):
        outcome = talk.say(f'/call {name} {{"order": "{place}"}}', tools=[LOCATE]).last["outcome"]
        for call_id in outcome.get("pendingToolCallIds", ()):
            talk.add("tool", place, toolCallId=call_id)
            assert talk.run(tools=[LOCATE]).text == f"results: {place}"
    reloaded = chat("repeater", thread=talk.thread)
    reloaded.run()
    for messages in (talk.messages, reloaded.messages):
        calls = {call["id"]: call["function"]["arguments"] for each in messages for call in each.get("toolCalls", ())}
        results = {each["toolCallId"]: each["content"] for each in messages if each["role"] == "tool"}
        assert len(calls) == 3
        assert [calls[call_id][-6:-2] in result for call_id, result in results.items()] == [True] * 3
    assert "call_0" in str(model.requests[-1].body)


@dataclass(eq=False)
class Said:
    """A turn that must be in the model's history, until the user edits it away."""

    text: str
    by_page: bool = True
    after: "Said | None" = None
    """The last turn that its page had, under ids that the server knew."""
    roles: tuple = ("user", "assistant")


@dataclass
class Page:
    turns: list = field(default_factory=list)
    """For each turn that it shows: the turn, its messages, and whether they still have their ids."""


class World:
    """Two pages and three other protocols on one thread, beside the history that they should add up to."""

    def __init__(self, http, model, seed):
        self.http, self.model, self.chance = http, model, random.Random(seed)
        self.thread, self.history, self.pages, self.log = uuid.uuid4().hex, [], [Page(), Page()], []
        self.greeting = [{"id": "greeting", "role": "assistant", "content": "Welcome."}] * (seed % 2)

    def step(self):
        moves = [self.say] * 4 + [self.edit] * 3 + [self.other_protocol] * 2
        moves += [self.regenerate, self.lose, self.rename, self.reload, self.refund, self.keep_the_end]
        move, number, text = self.chance.choice(moves), self.chance.randrange(2), self.chance.choice(["yes", "no"])
        self.log.append((move.__name__, number, text))
        move(self.pages[number], text)

    def say(self, page, text, id=None):
        message = {"id": id or uuid.uuid4().hex, "role": "user", "content": text}
        events = self._run([*self.greeting, *(each for _, messages, _ in page.turns for each in messages), message])
        pieces = [event for event in events if event["type"] == "TEXT_MESSAGE_CONTENT"]
        reply = {"id": pieces[0]["messageId"], "role": "assistant", "content": "".join(e["delta"] for e in pieces)}
        turn = Said(text, after=next((turn for turn, _, has_ids in reversed(page.turns) if has_ids), None))
        page.turns.append((turn, [message, reply], True))
        self._heard(turn)

    def edit(self, page, text=None):
        """In place, or as a new message. A new id shows an edit only if the turn before is the one that it followed."""
        editable = [n for n, (turn, _, has_ids) in enumerate(page.turns) if turn.by_page and has_ids]
        if not editable:
            return
        number = self.chance.choice(editable)
        turn, (message, *_), _ = page.turns[number]
        follows = any(each is turn.after and has_ids for each, _, has_ids in page.turns[:number])
        del page.turns[number:], self.history[self.history.index(turn) :]
        for other in self.pages:  # A page that showed a turn that has gone would bring it back.
            other.turns = other.turns if all(each in self.history for each, _, _ in other.turns) else []
        self.say(page, text or turn.text, None if follows and self.chance.random() < 0.5 else message["id"])

    def regenerate(self, page, text):
        self.edit(page)

    def lose(self, page, text):
        page.turns = []

    def keep_the_end(self, page, text):
        del page.turns[:-1]

    def rename(self, page, text):
        page.turns = [
            (turn, [{**each, "id": uuid.uuid4().hex} for each in messages], False) for turn, messages, _ in page.turns
        ]

    def reload(self, page, text):
        if self.history:
            (snapshot,) = [event["messages"] for event in self._run([]) if event["type"] == "MESSAGES_SNAPSHOT"]
            snapshot = [each for each in snapshot if each.get("content") != "Welcome."]
            assert [each["role"] for each in snapshot] == [role for turn in self.history for role in turn.roles]
            rest = iter(snapshot)
            for other in self.pages:  # Two pages that go on from one transcript look like one page that edits.
                other.turns = []
            page.turns = [(turn, [next(rest) for _ in turn.roles], True) for turn in self.history]

    def other_protocol(self, page, text):
        message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "contextId": self.thread}
        call = {"name": "support", "arguments": {"message": text, "thread_id": self.thread}}
        path, body = self.chance.choice(
            [
                ("/v1/responses", {"model": "support", "conversation": self.thread, "input": text}),
                ("/a2a/support/message:send", {"message": {**message, "parts": [{"text": text}]}}),
                ("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}),
            ]
        )
        self.http.post(path, json=body, headers={"A2A-Version": "1.0"}).raise_for_status()
        self._heard(Said(text, by_page=False))

    def refund(self, page, text):
        body = {"model": "support", "conversation": self.thread, "input": '/call refund {"order": "A1"}'}
        asked = self.http.post("/v1/responses", json=body).json()["output"][-1]
        self.http.post("/v1/responses", json=body | {"input": approve(asked)}).raise_for_status()
        self._heard(Said(body["input"], by_page=False, roles=("user", "assistant", "tool", "assistant")))

    def _run(self, messages):
        body = {"threadId": self.thread, "runId": uuid.uuid4().hex, "messages": messages}
        return events_in(self.http.post("/agui/support", json=body).raise_for_status().text)

    def _heard(self, turn):
        self.history.append(turn)
        request = self.model.requests[-1]
        assert request.texts("user") == [each.text for each in self.history], self.log
        assert request.texts("assistant").count("Welcome.") <= 1, self.log
        assert len(request.texts("tool")) == sum("tool" in each.roles for each in self.history), self.log


@pytest.mark.parametrize("seed", range(8))
def test_the_model_sees_every_turn_once_until_the_user_edits_it_away(http, model, seed):
    world = World(http, model, seed)
    for _ in range(40):
        world.step()
