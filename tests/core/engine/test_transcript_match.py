"""Resent transcripts, through a real host. `u` is a user message, and `a` a reply as a client holds it."""

import random

import pytest
from agent_framework import Agent, Content, Message, WorkflowBuilder, WorkflowContext, executor, tool

from agentfn import ClientTool, Conflict, Invalid, item_id
from agentfn.engine import transcript_match
from agentfn.engine.transcript_ids import mark_of
from tests.support.hosts import ALICE

LOCATE = {"tools": [ClientTool("locate")]}


def u(text, id=None):
    return Message("user", [text], message_id=id)


def a(turn, text=None):
    return Message("assistant", [text or turn.text], message_id=item_id("msg", turn.id, turn.output[-1].part))


def call(call_id, name="locate"):
    return Message("assistant", [Content.from_function_call(call_id, name, arguments="{}")])


def result(call_id, text):
    return Message("tool", [Content.from_function_result(call_id, result=text)])


def stored(turn):
    return [message.text or message.contents[0].result for message in turn.input]


@tool
def track() -> str:
    return "on its way"


@tool(approval_mode="always_require")
def refund() -> str:
    return "refunded"


@executor(id="twice")
async def twice(text: str, ctx: WorkflowContext[None, str]) -> None:
    await ctx.yield_output(text)
    await ctx.yield_output(text)


@pytest.fixture
async def host(instances):
    return await instances.start(Agent(client=instances.client(), tools=[track, refund]))


@pytest.fixture
def send(host):
    """Sends a transcript or, as another protocol would, one text."""
    return lambda input, **more: host.run(
        "a", input, caller=ALICE, thread="t", match_transcript=not isinstance(input, str), **more
    )


async def test_only_what_is_new_is_stored(send):
    one = await send([u("same")])
    two = await send([u("same"), a(one), u("same")])
    three = await send([u("same"), a(one), u("same"), a(two), u("x"), u("y")])
    assert (stored(two), stored(three), three.parent_id) == (["same"], ["x", "y"], two.id)


async def test_a_transcript_from_elsewhere_is_stored_whole_and_once(send):
    start = [
        Message("assistant", ["Welcome."]),
        u("one", "1"),
        Message("assistant", ["Yes."], message_id="2"),
        u("two", "3"),
    ]
    first = await send(start)
    assert stored(first) == ["Welcome.", "one", "Yes.", "two"]
    assert stored(await send([*start, a(first), u("three")])) == ["three"]
    start[2] = Message("assistant", ["No."], message_id="2")
    assert stored(await send(start)) == ["Welcome.", "one", "No.", "two"]


async def test_a_regenerated_or_edited_turn_gives_way_to_a_new_tip(send):
    one = await send([u("one", "1")])
    await send([u("one", "1"), a(one), u("two", "2")])
    for text, id in [("two", "2"), ("zwei", "2"), ("zwei", "new"), ("deux", None)]:
        again = await send([u("one", "1"), a(one), u(text, id)])
        assert (again.parent_id, stored(again)) == (one.id, [text])
    assert (await send("next")).text == "heard: one | deux | next"
    assert (await send([u("un", "1")])).parent_id is None


@pytest.mark.parametrize("ids", [True, False])
async def test_a_transcript_that_matches_nothing_is_added_to_the_thread(send, ids):
    for number, text in enumerate(["yes", "yes", "no"]):
        last = await send([u(text, str(number) if ids else None)])
    assert last.text == "heard: yes | yes | no"


async def test_words_skip_what_is_stored_and_never_drop_a_turn(send):
    one = await send([u("one", "1")])
    await send([u("one", "1"), a(one), u("two", "2")])
    renamed = [u("one", "a"), Message("assistant", [one.text], message_id="b"), u("three", "c")]
    assert (await send(renamed)).text == "heard: one | two | three"


async def test_a_tab_does_not_drop_the_turns_of_another_that_never_had_its_transcript(send):
    one = await send([u("one", "1")])
    other = await send([u("other", "a")])
    await send([u("other", "a"), a(other), u("more", "b")])
    assert (await send([u("one", "1"), a(one), u("two", "2")])).text == "heard: one | other | more | two"


async def test_a_client_may_leave_out_the_oldest_turns_or_delete_one_in_the_middle(send):
    transcript = []
    for text in ("one", "two", "three"):
        transcript.append(u(text, text))
        transcript.append(a(await send(transcript)))
    four = await send([*transcript[4:], u("four", "4")])
    assert four.text == "heard: one | two | three | four"
    assert (await send([*transcript[:2], *transcript[4:], u("five", "5")])).text == "heard: one | three | five"


async def test_a_deleted_turn_does_not_come_back_with_the_transcript(send, host):
    one = await send([u("secret", "1")])
    two = await send([u("secret", "1"), a(one), u("two", "2")])
    await host.space(ALICE).delete_turn(one.id)
    assert (await send([u("secret", "1"), a(one), u("two", "2"), a(two), u("three", "3")])).text == "heard: two | three"


async def test_a_reply_whose_parts_the_client_joined_is_no_edit(instances):
    host = await instances.workflow(lambda: WorkflowBuilder(start_executor=twice).build())
    arguments = {"caller": ALICE, "thread": "t", "match_transcript": True}
    one = await host.run("w", [u("one", "1")], **arguments)
    joined = Message("assistant", ["one one"], message_id=item_id("msg", one.id, 1))
    assert (await host.run("w", [u("one", "1"), joined, u("two", "2")], **arguments)).parent_id == one.id


@pytest.mark.parametrize("reply_ids", [True, False])
async def test_turns_that_have_only_hashes_still_match(send, monkeypatch, reply_ids):
    def reply(turn):
        return a(turn) if reply_ids else Message("assistant", [turn.text], message_id=f"own {turn.text}")

    with monkeypatch.context() as patch:  # As format 1 has them.
        patch.setattr(transcript_match, "to_keep", lambda messages, _: tuple(map(mark_of, messages)))
        one = await send([u("one", "1")])
        two = await send([u("one", "1"), reply(one), u("two", "2")])
    start = [u("one", "1"), reply(one)]
    assert (await send([*start, u("two", "2"), reply(two), u("three", "3")])).text == "heard: one | two | three"
    assert (await send([*start, u("deux", "2")])).text == "heard: one | deux"


async def test_an_edited_reply_replaces_its_turn(send, model):
    one = await send([u("one")])
    two = await send([u("one"), a(one), u("two")])
    transcript = [u("one"), a(one), u("two"), a(two, two.text + " and more"), u("three")]
    three = await send(transcript)
    assert (three.parent_id, stored(three)) == (one.id, ["two", "heard: one | two and more", "three"])
    assert (await send([*transcript, a(three), u("four")])).parent_id == three.id


@pytest.mark.parametrize("kept", [0, 3])
async def test_a_reply_that_was_not_received_whole_still_stands(send, kept):
    one = await send([u("one")])
    assert (await send([u("one"), *([a(one, one.text[:kept])] if kept else []), u("two")])).parent_id == one.id


async def test_the_start_of_a_failed_reply_is_not_sent_to_the_model(send):
    assert stored(await send([u("one"), Message("assistant", ["hear"])])) == ["one"]


async def test_a_transcript_with_nothing_new_is_refused(send):
    one = await send([u("one")])
    with pytest.raises(Invalid, match="nothing new"):
        await send([u("one"), a(one)])


@pytest.mark.parametrize("seen", [True, False])
async def test_another_protocols_turns_stand_whether_or_not_the_client_saw_them(send, seen):
    one = await send("one")
    transcript = [u("one"), a(one), u("two")] if seen else [u("two")]
    two = await send(transcript)
    three = await send("three")
    transcript += [a(two), u("three"), a(three)] if seen else [a(two)]
    assert (await send([*transcript, u("four")])).text == "heard: one | two | three | four"


async def test_saying_the_same_as_another_protocol_loses_no_turn(send):
    await send("hi")
    two = await send([u("hi")])
    assert (await send([u("hi"), a(two), u("next")])).text == "heard: hi | hi | next"


async def test_a_client_tools_result_answers_and_can_be_changed(send):
    asked = await send([u("/call locate")], options=LOCATE)
    start = [u("/call locate"), call(pause := asked.pauses[0].id)]
    for place in ("Oslo", "Oslo", "Lima"):
        turn = await send([*start, result(pause, place)], options=LOCATE)
        assert (turn.parent_id, turn.text) == (asked.id, f"results: {place}")
    assert (await send([*start, result(pause, "Lima"), a(turn), u("next")])).parent_id == turn.id


async def test_a_transcript_that_ends_in_a_server_tools_result_regenerates_from_it(send, model):
    first = await send([u("/call track")])
    call_id = first.output[0].call_id
    again = await send([u("/call track"), call(call_id, "track"), result(call_id, "on its way")])
    assert again.text == "results: on its way"
    assert [role for role, _ in model.requests[-1].messages] == ["user", "call", "tool"]


async def test_an_answer_needs_no_transcript_and_its_repeat_drops_no_turn(send):
    asked = await send([u("/call refund")])
    first = await send([], answers={asked.pauses[0].id: True})
    assert (first.parent_id, first.text) == (asked.id, "results: refunded")
    for transcript in ([], [u("/call refund")], [u("/call refund", "another id")]):
        later = await send("later")
        assert (await send(transcript, answers={asked.pauses[0].id: "yes"})).id == first.id
        assert (await send("after")).parent_id == later.id


async def test_an_edited_reply_to_an_approval_keeps_the_tools_result(send, model):
    asked = await send([u("/call refund")])
    done = await send([u("/call refund")], answers={asked.pauses[0].id: True})
    await send([u("/call refund"), a(done, "All done."), u("next")])
    assert model.requests[-1].messages[2:] == [("tool", "refunded"), ("assistant", "All done."), ("user", "next")]


async def test_after_any_edits_the_model_sees_the_clients_transcript(send, model):
    chance, transcript = random.Random(4), []
    for number in range(60):
        if len(transcript) > 2 and chance.random() < 0.2:
            del transcript[chance.randrange(2, len(transcript), 2) :]
        if transcript and chance.random() < 0.2:
            changed = transcript[chance.randrange(len(transcript))]
            changed.contents = [Content.from_text(chance.choice("xy"))]
        transcript.append(u(chance.choice("xy"), str(number)))
        turn = await send(transcript)
        assert model.requests[-1].messages == [(message.role, message.text) for message in transcript]
        transcript.append(a(turn))


async def test_an_approval_that_came_as_a_tool_result_cannot_be_changed(send):
    pause = (await send([u("/call refund")])).pauses[0].id
    start = [u("/call refund"), call(pause, "refund")]
    assert (await send([*start, result(pause, "true")])).text == "results: refunded"
    with pytest.raises(Conflict, match="first answer is final"):
        await send([*start, result(pause, "false")])


def greeting(text="Welcome."):
    return Message("assistant", [text], message_id="greeting")


@pytest.mark.parametrize(("words", "added"), [("Welcome.", []), ("Good evening.", ["Good evening."])])
async def test_a_page_that_starts_again_from_its_greeting_drops_no_turn(send, words, added):
    one = await send([greeting(), u("one", "1")])
    two = await send([greeting(), u("one", "1"), a(one), u("two", "2")])
    three = await send([greeting(words), u("three", "3")])
    assert (three.text, stored(three)) == ("heard: one | two | three", [*added, "three"])
    four = await send([greeting(words), u("three", "3"), a(three), u("four", "4")])
    assert (four.text, stored(four)) == ("heard: one | two | three | four", ["four"])
    five = await send([greeting(), u("one", "1"), a(one), u("two", "2"), a(two), u("five", "5")])
    assert (five.text, stored(five)) == ("heard: one | two | three | four | five", ["five"])


async def test_a_greeting_that_keeps_its_id_doubles_no_renamed_message_and_outlasts_an_edit(send):
    one = await send([greeting(), u("one", "1")])
    renamed = [greeting(), u("one", "a"), Message("assistant", [one.text], message_id="b"), u("two", "c")]
    assert stored(await send(renamed)) == ["two"]
    edited = await send([greeting(), u("un", "1")])
    assert (edited.parent_id, stored(edited)) == (None, ["Welcome.", "un"])


async def test_a_pages_own_notice_that_keeps_its_id_drops_no_turn(send):
    notice = Message("assistant", ["That failed."], message_id="notice")
    two = await send([u("one", "1"), notice, u("two", "2")])
    await send([u("one", "1"), notice, u("two", "2"), a(two), u("three", "3")])
    assert (await send([u("four", "4"), notice, u("five", "5")])).text == "heard: one | two | three | four | five"


async def test_the_last_reply_under_a_new_id_is_not_stored_twice(send):
    one = await send([u("one", "1")])
    assert stored(await send([Message("assistant", [one.text], message_id="new"), u("two", "2")])) == ["two"]
    assert stored(await send([Message("assistant", ["Other."], message_id="b"), u("x", "3")])) == ["Other.", "x"]
