"""No one turn makes a thread unusable."""

import pytest
from agent_framework import (
    Agent,
    Content,
    InMemoryHistoryProvider,
    Message,
    SlidingWindowStrategy,
    WorkflowBuilder,
    tool,
)
from agent_framework.orchestrations import HandoffBuilder, SequentialBuilder

from agentfn import Invalid
from tests.core.models.conftest import FORMATS, SERVERS, on
from tests.support.hosts import ALICE, BOB

PADDING = "x" * 380
"""With its number, a message of about 100 tokens."""


@tool
def look(up: str = "") -> str:
    return up or "found"


def numbered(count, start=0):
    return [
        message
        for number in range(start, start + count)
        for message in (Message("user", [f"{number} {PADDING}"]), Message("assistant", ["OK"]))
    ]


def numbers(request):
    return [int(text.split()[0]) for text in request.texts("user") if text[0].isdigit()]


def picture(url):
    return Content.from_uri(url, media_type="image/png")


async def test_a_thread_that_outgrows_the_context_goes_on_without_its_oldest_turns(provider, say, model):
    model.context, turns = 600, []
    for number in range(9):
        host = await provider.host(instructions="/say OK")
        opening = [Message("system", ["Be kind."])] if number == 0 else []
        turns.append(await say(host, [*opening, Message("user", [f"{number} {PADDING}"])], thread="t"))
        assert numbers(model.requests[-1]) == list(range(turns[-1].left_out, number + 1))
        assert "Be kind." in "".join(model.requests[-1].texts("system"))
    assert [turn.left_out for turn in turns[:6]] == [0] * 6
    assert 0 < turns[6].left_out == turns[7].left_out < 6, "The cut leaves room, and is remembered."
    assert len(model.requests) <= len(turns) + 2
    assert (await host.space(ALICE).turn(turns[0].id)).input[-1].text.startswith("0 ")
    assert (await host.space(ALICE).turn(turns[7].id)).left_out == turns[7].left_out


async def test_only_the_call_that_was_refused_is_made_again(provider, say, model):
    ran = []

    @tool
    def read() -> str:
        ran.append(1)
        return "y" * 1200

    host, model.context = await provider.host(tools=[read]), 600
    turn = await say(host, [*numbered(5), Message("user", ["/call read\n/say Done."])], thread="t")
    assert (turn.text, ran) == ("Done.", [1])
    assert numbers(model.requests[-1]) == list(range(turn.left_out, 5)) != list(range(5))
    calls = len(model.requests)
    await say(host, "/say OK", thread="t")
    assert len(model.requests) == calls + 1


async def test_a_resent_transcript_is_trimmed_too(provider, say, model):
    model.context = 1000
    turn = await say(await provider.start(), [*numbered(200), Message("user", ["/say OK"])], store=False)
    assert numbers(model.requests[-1]) == list(range(turn.left_out, 200)) != []
    assert len(model.requests) == 2


@on("chat")
@pytest.mark.parametrize("store", [False, True])
async def test_the_cut_of_a_resent_transcript_holds_for_what_goes_on_from_it(provider, model, store):
    host, model.context = await provider.host(instructions="/say OK", tools=[look]), 1000

    async def send(transcript, caller=ALICE, **options):
        """How many calls the turn took, and how many turns it left out."""
        model.requests.clear()
        turn = await host.run("a", transcript, caller=caller, store=store, options=options)
        assert numbers(model.requests[-1])[0] == turn.left_out
        return len(model.requests), turn.left_out

    calls, left_out = await send(numbered(30)[:-1])
    assert (calls, await send(numbered(31)[:-1])) == (2, (1, left_out))
    assert await send(numbered(5)[:-1]) == (1, 0), "The user went back to an early turn."
    assert await send([*numbered(1), *(Message("user", [str(n)]) for n in range(1, 40))]) == (1, 0)
    assert (await send(numbered(31)[:-1], caller=BOB))[0] == 2
    with pytest.raises(Invalid, match="context"):
        await send(numbered(31)[:-1], truncation="disabled")
    calls, more = await send(numbered(40)[:-1])
    assert (calls, await send(numbered(41)[:-1])) == (2, (1, more))


@on("chat")
@pytest.mark.parametrize("large", ["reply", "system message", "instructions"])
async def test_a_transcript_that_fits_is_not_cut_because_another_had_the_same_questions(provider, model, large):
    host, model.context = await provider.start(), 600

    async def left_out(size):
        filler = {large: "y" * size}
        transcript = [
            Message("system", [filler.get("system message", "Be kind.")]),
            *numbered(2),
            Message("user", ["Go on."]),
            Message("assistant", [filler.get("reply", "OK")]),
            Message("user", ["/say OK"]),
        ]
        options = {"instructions": filler.get("instructions", "Be brief.")}
        return (await host.run("a", transcript, caller=ALICE, store=False, options=options)).left_out

    assert await left_out(1800) > 0
    assert await left_out(2) == 0


@on("chat")
async def test_a_cut_that_only_a_tools_result_needed_is_not_made_in_the_next_transcript(provider, model):
    @tool
    def read() -> str:
        return "y" * 1200

    host, model.context = await provider.host(tools=[read]), 600
    transcript = [*numbered(5), Message("user", ["/call read\n/say Done."])]
    assert (await host.run("a", transcript, caller=ALICE, store=False)).left_out
    transcript += [Message("assistant", ["Done."]), Message("user", ["/say OK"])]
    assert (await host.run("a", transcript, caller=ALICE, store=False)).left_out == 0


@on("chat")
async def test_a_turn_that_cannot_fit_is_refused_and_leaves_the_thread_whole(provider, say, model):
    host, model.context = await provider.start(), 600
    await say(host, "1 short", thread="t")
    with pytest.raises(Invalid) as raised:
        await say(host, "y" * 4000, thread="t")
    assert raised.value.code == "context_length_exceeded"
    assert (await say(host, "2 short", thread="t")).text == "heard: 1 short | 2 short"


@on("chat")
async def test_a_huge_message_that_the_model_never_answered_is_left_out(provider, say, model):
    host = await provider.start()
    await say(host, f"{'y' * 4000}\n/end empty", thread="t")
    model.context = 600
    assert (await say(host, "next", thread="t")).text == "heard: next"


@on("responses")
async def test_nothing_is_left_out_with_truncation_disabled_or_over_the_agents_own_compaction(provider, model):
    input, model.context = [*numbered(8), Message("user", ["/say OK"])], 600
    for arguments, options in (
        ({}, {"truncation": "disabled"}),
        ({"default_options": {"truncation": "disabled"}}, {}),
        ({"compaction_strategy": SlidingWindowStrategy(keep_last_groups=100)}, {}),
    ):
        with pytest.raises(Invalid, match="context"):
            await (await provider.host(**arguments)).run("a", input, caller=ALICE, options=options)
    assert len(model.requests) == 3
    assert (await (await provider.start()).run("a", input, caller=ALICE, options={"truncation": "auto"})).left_out


async def test_a_workflows_thread_is_trimmed_for_its_agents(provider, model):
    def build():
        return SequentialBuilder(participants=[provider.agent(name="one", instructions="/say OK")]).build()

    host, model.context = await provider.workflow(build), 600
    turns = [await host.run("w", f"{number} {PADDING}", caller=ALICE, thread="t") for number in range(8)]
    assert numbers(model.requests[-1]) == list(range(turns[-1].left_out, 8)) != list(range(8))
    assert len(model.requests) == 9


@on("chat", "gemini")
@pytest.mark.parametrize("target", ["a", "w"], ids=["own history provider", "handoff"])
async def test_history_that_the_target_holds_itself_is_trimmed_too(provider, model, target):
    def build():
        arguments = {"instructions": "/say OK", "require_per_service_call_history_persistence": True}
        agents = [provider.agent(name=name, **arguments) for name in ("one", "two")]
        return HandoffBuilder(participants=agents).with_start_agent(agents[0]).build()

    model.context, cuts = 600, set()
    for number in range(14):
        host = await provider.host(instructions="/say OK", context_providers=[InMemoryHistoryProvider("own")])
        host.add_workflow("w", build)
        turn = await host.run(target, f"{number} {PADDING}", caller=ALICE, thread="t")
        assert numbers(model.requests[-1]) == list(range(turn.left_out, number + 1))
        cuts.add(turn.left_out)
    assert turn.left_out >= 8
    assert len(model.requests) == 14 + len(cuts - {0}) <= 18, "Only a new cut costs a refused call."


@on("chat")
async def test_a_cut_is_not_made_again_in_a_history_that_the_agent_has_shortened_itself(provider, model):
    class Recent(InMemoryHistoryProvider):
        async def get_messages(self, *arguments, **keywords):
            return (await super().get_messages(*arguments, **keywords))[-12:]

    host, model.context = await provider.host(instructions="/say OK", context_providers=[Recent("own")]), 600
    turns = [await host.run("a", f"{number} {PADDING}", caller=ALICE, thread="t") for number in range(7)]
    model.context = None
    turn = await host.run("a", "7 short", caller=ALICE, thread="t")
    assert (turns[-1].left_out > 0, turn.left_out, numbers(model.requests[-1])) == (True, 0, list(range(1, 8)))


@on("chat")
async def test_a_conversation_that_a_tool_has_with_the_model_is_never_trimmed(provider, model):
    @tool
    async def consult() -> str:
        return (await Agent(client=provider.client()).run([*numbered(2, 100), Message("user", ["/say Yes."])])).text

    host, model.context = await provider.host(tools=[consult]), 600
    assert (await host.run("a", [*numbered(8), Message("user", ["/call consult"])], caller=ALICE)).left_out
    assert numbers(model.requests[-2]) == [100, 101]


@on("chat")
@pytest.mark.parametrize("kind", ["agent", "workflow"])
async def test_history_turns_holds_for_a_resent_transcript_and_an_imported_one(provider, model, kind):
    host, name = await provider.start(history_turns=10), "a"
    if kind == "workflow":
        host.add_workflow(
            name := "w", lambda: WorkflowBuilder(start_executor=provider.agent(name="one")).build(), history_turns=10
        )
    transcript = [Message("system", ["Be kind."]), *numbered(300)]
    await host.run(name, [*transcript, Message("user", ["300"])], caller=ALICE, store="pauses")
    assert (numbers(model.requests[-1]), model.requests[-1].texts("system")) == (list(range(290, 301)), ["Be kind."])
    first = await host.run(name, [*transcript, Message("user", ["300"])], caller=ALICE, thread="t")
    second = await host.run(name, "301", caller=ALICE, thread="t")
    assert numbers(model.requests[-1]) == list(range(291, 302))
    assert (len(first.input), second.left_out) == (602, 0)


@pytest.mark.parametrize("how", ["in-reasoning", "empty"])
async def test_a_reply_with_nothing_but_reasoning_does_not_break_the_next(provider, say, how):
    first = await say(await provider.start(), f"/end {how}", thread="t")
    assert (first.text, first.cut_short) == ("", "length" if how == "in-reasoning" else None)
    assert (await say(await provider.start(), "/say Next.", thread="t")).text == "Next."


async def test_an_expired_link_is_left_out_and_the_model_is_told(provider, say, model):
    host, url = await provider.start(), "https://example.com/a.png?secret=1"
    await say(host, Message("user", ["Look.", picture(url), Content.from_data(b"fine", "image/png")]), thread="t")
    model.expired.add(url)
    assert (await say(host, "/say Next.", thread="t")).text == "Next."
    sent = str(model.requests[-1].body)
    assert "cannot be shown to you: https://example.com/a.png]" in sent
    assert "ZmluZQ" in sent


@pytest.mark.parametrize(
    ("file", "name"),
    [
        (picture("https://example.com/expired.png?secret=1"), "`https://example.com/expired.png`"),
        (Content.from_data(b"corrupt", "application/pdf", name="bad.pdf"), "`bad.pdf`"),
    ],
    ids=["link", "file"],
)
async def test_a_new_attachment_that_the_model_refuses_gets_400_by_name(provider, say, file, name):
    host = await provider.start()
    await say(host, Message("user", ["Look.", picture("https://example.com/good.png")]), thread="t")
    with pytest.raises(Invalid, match=name) as raised:
        await say(host, Message("user", ["And this.", file]), thread="t")
    assert raised.value.code == "unsupported_attachment"


@on("responses", "chat:gemma")
async def test_a_dead_link_that_the_model_never_answered_is_left_out_too(provider, say, model):
    host, url = await provider.start(), "https://example.com/a.png"
    await say(host, Message("user", ["/end empty", picture(url)]), thread="t")
    model.expired.add(url)
    assert (await say(host, "/say Next.", thread="t")).text == "Next."


async def test_a_picture_in_a_resent_answer_is_not_sent_as_text(provider, model):
    answer = Message("assistant", [f"Here.\n\n![dot.png](data:image/png;base64,{'A' * 40_000})"])
    await (await provider.start()).run("a", ["Draw.", answer, "Thanks."], caller=ALICE)
    assert model.requests[-1].texts("assistant") == ["Here.\n\n![dot.png](a file: image/png)"]


def call(id, arguments="{}", name="look"):
    return Message("assistant", [Content.from_function_call(id, name, arguments=arguments)])


def result(id, text="found"):
    return Message("tool", [Content.from_function_result(id, result=text)])


ODD_HISTORIES = {
    "cut arguments": ["Go.", call("c", '{"booking": "A1')],
    "broken arguments that ran": ["Go.", call("c", "[1"), result("c")],
    "one id twice": ["Go.", call("c"), result("c"), "Again.", call("c"), result("c")],
    "odd ids and names": ["Go.", call("functions.look:0" * 5, name="a.b"), result("functions.look:0" * 5, "")],
    "blank text": [" ", Message("assistant", [""]), "Go.", Message("assistant", ["\n"])],
    "the assistant first": [Message("assistant", ["Hello."]), call("c"), result("c")],
    "system messages": ["Go.", Message("system", ["One."]), Message("assistant", ["OK"]), Message("system", ["Two."])],
    "lone reasoning": [
        "Go.",
        Message("assistant", [Content.from_text_reasoning(id="rs_1", protected_data="sealed_rs_1")]),
    ],
    "unsigned reasoning": ["Go.", Message("assistant", [Content.from_text_reasoning(id="rs_1", text="Hm")]), call("c")],
}


@on(*FORMATS, *SERVERS)
async def test_odd_history_is_repaired_as_it_is_sent_and_stays_as_it_was(provider):
    host = await provider.host(tools=[look], instructions="Be brief.")
    for name, history in ODD_HISTORIES.items():
        first = await host.run("a", [*history, "/say One."], caller=ALICE, thread=name.replace(" ", "-"))
        turn = await host.run("a", "/call look\n/say Two.", caller=ALICE, thread=first.thread_id)
        assert (first.text, turn.text) == ("One.", "Two."), name
        if name == "cut arguments":
            assert first.input[1].contents[0].arguments == '{"booking": "A1'


@on("chat")
async def test_a_thread_moves_between_providers(provider, say):
    everyone = [*FORMATS, "chat:openrouter", "chat:gemini"]
    for name in [*everyone, *reversed(everyone)]:
        provider.use(name)
        turn = await say(await provider.host(tools=[look]), "/reason Hm.\n/call look\n/say Done.", thread="t")
        assert turn.text == "Done.", name


@on("responses")
async def test_reasoning_that_the_provider_no_longer_accepts_is_left_out(provider, say, model):
    stale = Message("assistant", [Content.from_text_reasoning(id="rs_1", protected_data="another account's"), "Hi."])
    assert (await say(await provider.start(), ["Hello.", stale, "/say OK"])).text == "OK"
    assert model.requests[-1].texts("assistant") == ["Hi."]


async def test_history_that_is_refused_for_an_unknown_reason_is_sent_as_plain_text(provider, say, model):
    turn = await say(await provider.start(), ["Go.", call("c"), result("c"), "/fail 400 1\n/say OK"])
    assert (turn.text, model.requests[-1].texts("call")) == ("OK", [])
    assert "found" in "".join(model.requests[-1].texts("assistant"))


@on("chat:mistral")
async def test_a_message_straight_after_a_result_costs_one_refusal_and_keeps_its_calls(provider, model):
    host = await provider.start()
    await host.run("a", ["Go.", call("abcdefghi"), result("abcdefghi"), "Never mind."], caller=ALICE, thread="t")
    model.requests.clear()
    await host.run("a", Message("assistant", ["Anything else?"]), caller=ALICE, thread="t")
    assert [each.texts("call") for each in model.requests] == [["look {}"]]


@on("chat:mistral")
async def test_words_that_a_refusal_quotes_are_not_taken_for_its_reason(provider):
    thought = Content.from_text_reasoning(text="Mind the context window.")
    history = [
        "One.",
        Message("assistant", ["OK"]),
        "Two.",
        Message("assistant", [thought, *call("abcdefghi").contents]),
    ]
    turn = await (await provider.start()).run("a", [*history, result("abcdefghi")], caller=ALICE)
    assert (turn.text, turn.left_out) == ("results: found", 0)


@on("chat:perplexity")
async def test_two_messages_in_a_row_are_joined_for_a_model_that_wants_turns(provider):
    turn = await (await provider.start()).run("a", [Message("user", ["One."]), Message("user", ["Two."])], caller=ALICE)
    assert turn.text == "heard: One.  Two."


@on("chat:gemma-2", "gemini:gemma")
@pytest.mark.parametrize("instructions", [None, "Be brief."])
async def test_a_model_with_no_system_role_gets_its_instructions_from_the_user(provider, model, instructions):
    host = await provider.host(instructions=instructions)
    await host.run("a", [Message("system", ["Be kind."]), Message("user", ["Hello."])], caller=ALICE)
    said = " ".join(model.requests[-1].texts("user")).split()
    assert said == f"{instructions or ''} Be kind. Hello.".split()


@on("chat")
async def test_nothing_is_learned_from_the_words_in_a_link(provider, model):
    host, url = await provider.host(instructions="Be brief."), "https://example.com/extra_content/store/a.png"
    await host.run("a", Message("user", ["Look.", picture(url)]), caller=ALICE, thread="t")
    model.expired.add(url)
    await host.run("a", "Next.", caller=ALICE, thread="t")
    assert [each.body["store"] for each in model.requests] == [False] * 3
