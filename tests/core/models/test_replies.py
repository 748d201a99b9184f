"""A reply that did not finish is not an answer, and nothing is lost from one that did."""

import base64
import json

import pytest
from agent_framework import Content, Message, WorkflowBuilder, tool
from pydantic import BaseModel

from agentfn import AgentfnError, Citation, File, Reasoning, Text, TimedOut, TurnFailed
from tests.core.models.conftest import FORMATS, on
from tests.support.hosts import ALICE, working
from tests.support.model import UPSTREAM_SECRET, gemini


class Tide(BaseModel):
    hour: int


def booking_tool(ran, approval="never_require"):
    @tool(approval_mode=approval)
    def cancel(booking: str = "all") -> str:
        ran.append(booking)
        return "cancelled"

    return cancel


@pytest.mark.parametrize("how", ["failed", "error", "silent"])
async def test_a_reply_that_broke_off_fails_the_turn_and_stays_out_of_history(provider, say, model, how):
    host, script = await provider.start(), f"/say The dose is 2\n/end {how}"
    for _ in range(2):
        calls = len(model.requests)
        with pytest.raises(TurnFailed) as raised:
            await say(host, script, thread="t", idempotency_key="k")
        assert len(model.requests) > calls
    assert raised.value.code == "model_unfinished"
    assert UPSTREAM_SECRET not in raised.value.message
    assert (await say(host, "next", thread="t")).text == "heard: next"


@pytest.mark.parametrize("how", ["failed", "silent"])
async def test_no_tool_runs_for_a_reply_that_broke_off(provider, say, how):
    ran = []
    with pytest.raises(TurnFailed):
        await say(await provider.host(tools=[booking_tool(ran)]), f"/call cancel\n/end {how}")
    assert ran == []


async def test_a_web_page_is_not_a_reply(provider, say):
    with pytest.raises(TurnFailed, match="web page") as raised:
        await say(await provider.start(), "/end html")
    assert raised.value.code == "model_unreadable"


async def test_a_filter_cuts_an_answer_short_and_refuses_a_turn_with_none(provider, say):
    host = await provider.start()
    turn = await say(host, "/say So far\n/end filter", thread="t")
    assert (turn.text, turn.cut_short) == ("So far", "content_filter")
    with pytest.raises(AgentfnError) as raised:
        await say(host, "forbidden\n/end blocked", thread="t")
    assert (raised.value.status, raised.value.code) == (400, "content_filter")
    assert raised.value.turn.usage.input_tokens > 0
    assert "forbidden" not in (await say(host, "next", thread="t")).text


@pytest.mark.parametrize("approval", ["never_require", "always_require"])
async def test_a_call_that_was_cut_off_neither_runs_nor_pauses(provider, say, model, approval):
    ran = []
    host = await provider.host(tools=[booking_tool(ran, approval)])
    turn = await say(host, '/call cancel {"booking": "A0"}\n/call cancel {"booking": "A1"}\n/end in-call', thread="t")
    assert (turn.status, turn.cut_short, ran) == ("completed", "length", [])
    assert turn.usage.output_tokens > 0
    assert (await say(host, "/say Next.", thread="t")).text == "Next."
    assert model.requests[-1].texts("call") == []


@on("responses", "chat")
async def test_a_call_with_broken_arguments_does_not_run_with_its_defaults(provider, say):
    ran = []
    with pytest.raises(TurnFailed) as raised:
        await say(await provider.host(tools=[booking_tool(ran)]), '/call cancel {"booking": "A1')
    assert (raised.value.code, ran) == ("model_broken_call", [])


@pytest.mark.parametrize("format", [Tide, Tide.model_json_schema()], ids=["class", "schema"])
async def test_an_answer_that_breaks_the_agents_format_fails_the_turn(provider, say, format):
    host = await provider.host(default_options={"response_format": format})
    for script in ('/say {"nope": 1}', "/say Six.", "/end empty"):
        with pytest.raises(TurnFailed, match="`Tide`") as raised:
            await say(host, script)
        assert raised.value.turn.usage.input_tokens > 0
    assert (await say(host, '/say {"hour": 6}')).value in (Tide(hour=6), {"hour": 6})
    cut = await say(host, '/say {"hour"\n/length')
    assert (cut.text, cut.cut_short, cut.value) == ('{"hour"', "length", None)


TIDES = {
    "type": "object",
    "properties": {"tides": {"type": "array", "items": {"$ref": "#/$defs/tide"}}},
    "$defs": {
        "tide": {"type": "object", "properties": {"hour": {"type": "integer", "maximum": 23}}, "required": ["hour"]}
    },
}


@on("responses")
@pytest.mark.parametrize(
    "format",
    [
        TIDES | {"title": "Tides"},
        {"type": "json_schema", "json_schema": {"name": "Tides", "schema": TIDES}},
        {"type": "json_schema", "name": "Tides", "schema": TIDES},
        {"format": {"type": "json_schema", "name": "Tides", "schema": TIDES}},
    ],
    ids=["bare", "chat", "responses", "text"],
)
async def test_all_of_the_agents_json_schema_is_checked(provider, format):
    host = await provider.host(default_options={"response_format": format})
    for answer in (None, [], {"tides": 6}, {"tides": [{}]}, {"tides": [{"hour": "6"}]}, {"tides": [{"hour": 24}]}):
        with pytest.raises(TurnFailed, match="`Tides`"):
            await host.run("a", f"/say {json.dumps(answer)}", caller=ALICE)
    assert (await host.run("a", '/say {"tides": [{"hour": 6}]}', caller=ALICE)).value == {"tides": [{"hour": 6}]}


@on("chat")
async def test_a_schema_that_cannot_be_applied_here_fails_no_turn_and_is_not_fetched(provider, model, caplog):
    for name in ({"$ref": f"{model.url}/name.json"}, {"pattern": r"^\p{L}+$"}):
        caplog.clear()
        host = await provider.host(default_options={"response_format": {"properties": {"name": name}}})
        assert (await host.run("a", '/say {"name": "Ada"}', caller=ALICE)).value == {"name": "Ada"}
        assert "could not be checked in full" in caplog.text


@on("responses", "chat")
async def test_a_refusal_is_not_a_broken_format(provider, say):
    host = await provider.host(default_options={"response_format": Tide})
    turn = await say(host, "/refuse I cannot.", thread="t")
    assert (turn.refused, turn.text, turn.value) == (True, "I cannot.", None)
    assert (await say(host, '/say {"hour": 6}', thread="t")).value == Tide(hour=6)


@on("responses")
async def test_commentary_keeps_its_phase_for_the_caller_and_for_the_model(provider, say, model):
    host = await provider.host(default_options={"response_format": Tide})
    turn = await say(host, '/comment Let me look.\n/say {"hour": 6}', thread="t")
    assert [(part.text, part.phase) for part in turn.output] == [
        ("Let me look.", "commentary"),
        ('{"hour": 6}', "final_answer"),
    ]
    assert (turn.text, turn.value) == ('{"hour": 6}', Tide(hour=6))
    await say(await provider.start(), "next", thread="t")
    assert [item.get("phase") for item in model.requests[-1].body["input"]] == [
        None,
        "commentary",
        "final_answer",
        None,
    ]


async def test_a_citation_covers_the_words_that_it_supports(provider, say):
    host = await provider.start()
    turn = await say(host, "/say Flöde turns at six.\n/cite https://example.com/t Tides", thread="t")
    assert turn.citations == [Citation(0, 5, "Tides", "https://example.com/t")]
    assert (await host.space(ALICE).turn(turn.id)).citations == turn.citations
    assert (await say(host, "/say Next.", thread="t")).text == "Next."


@on("responses")
async def test_a_background_turn_keeps_its_citations_and_fails_if_its_reply_broke_off(provider):
    host = await provider.start()
    scripts = ["/say Tides turn.\n/cite https://example.com/t T", "/say The dose is 2\n/end silent"]
    accepted = [await host.run("a", script, caller=ALICE, background=True) for script in scripts]
    async with working(host):
        cited = [event async for event in host.space(ALICE).follow(accepted[0].id)]
        with pytest.raises(TurnFailed, match="broke off"):
            (await host.space(ALICE).follow(accepted[1].id).result()).unless_failed()
    sent = [source for event in cited if isinstance(event, Text) for source in event.citations]
    assert sent == cited[-1].turn.citations == [Citation(0, 5, "T", "https://example.com/t")]


@pytest.mark.parametrize(
    ("pieces", "text"),
    [(["a \ud83c", "\udf70 b"], "a 🍰 b"), (["a \ud83c", " b", "\udf70"], "a � b�"), (["a", "\ud83c"], "a�")],
)
async def test_an_emoji_that_is_split_is_joined_and_half_of_one_is_replaced(provider, pieces, text):
    host, script = await provider.start(), f"/pieces {json.dumps(pieces)}"
    events = [event async for event in host.stream("a", script, caller=ALICE)]
    assert "".join(event.text for event in events if isinstance(event, Text)) == events[-1].turn.text == text
    assert (await host.run("a", script, caller=ALICE)).text == text


@on(*FORMATS, "chat:gemini", "chat:openrouter", "chat:mistral")
async def test_usage_is_what_the_provider_bills_and_reasoning_is_shown(provider, say, model):
    turn = await say(await provider.start(), "/reason one two three\n/say four five")
    assert (turn.usage.input_tokens, turn.usage.output_tokens) == (model.requests[-1].tokens, 5)
    assert [part.text for part in turn.output if isinstance(part, Reasoning)] == ["one two three"]


@on("gemini:painter")
async def test_a_picture_from_gemini_reaches_the_caller_and_goes_back_signed(provider, say, model):
    turn = await say(await provider.start(), "draw", thread="t")
    assert [part.uri for part in turn.output if isinstance(part, File)] == [f"data:image/png;base64,{gemini.PICTURE}"]
    await say(await provider.start(), "again", thread="t")
    [picture] = [part for part in model.requests[-1].body["contents"][1]["parts"] if "inlineData" in part]
    assert picture["thoughtSignature"]


@pytest.mark.parametrize("kind", ["image/png", "application/pdf"])
async def test_a_tools_file_reaches_the_caller_and_the_model_gets_it_or_is_told(provider, say, model, kind):
    @tool
    def chart() -> Content:
        return Content.from_data(b"0123456789", kind, name="chart")

    turn = await say(await provider.host(tools=[chart]), "/call chart")
    assert [(part.name, part.media_type) for part in turn.output if isinstance(part, File)] == [("chart", kind)]
    arrives = provider.api in ("responses", "anthropic")
    assert (base64.b64encode(b"0123456789").decode() if arrives else "cannot be shown") in str(model.requests[-1].body)


@pytest.mark.parametrize("kind", ["application/pdf", "text/csv", "image/png", "image/bmp", "audio/ogg", "video/mp4"])
async def test_an_attachment_arrives_or_is_refused(provider, model, kind):
    host, file = await provider.start(), Content.from_data(b"0123456789", kind, name="a")
    takes = {"responses": ("application", "text", "image"), "chat": ("application", "text", "image"), "gemini": ""}
    if kind.startswith(takes.get(provider.api, ("application", "text", "image/png"))):
        await host.run("a", Message("user", ["Read it.", file]), caller=ALICE)
        assert any(form in str(model.requests[-1].body) for form in ("0123456789", "MDEyMzQ1Njc4OQ"))
    else:
        with pytest.raises(AgentfnError, match=kind) as raised:
            await host.run("a", Message("user", ["Read it.", file]), caller=ALICE)
        assert (raised.value.status, model.requests) == (400, [])


async def test_a_workflow_says_that_its_answer_was_cut_short_and_fails_if_it_broke_off(provider):
    host = await provider.workflow(lambda: WorkflowBuilder(start_executor=provider.agent(name="one")).build())
    assert (await host.run("w", "/say So far\n/length", caller=ALICE)).cut_short == "length"
    with pytest.raises(TurnFailed, match="broke off"):
        await host.run("w", "/say So far\n/end silent", caller=ALICE)


@pytest.mark.parametrize("script", ["/stall", "/say one two\n/gate never"])
async def test_a_model_that_stays_silent_fails_the_turn_by_name(provider, say, model, script):
    host = await provider.start(settings={"MODEL_SECONDS": 0.15})
    with pytest.raises(TimedOut, match=r"`test-model` sent nothing for 0\.15 seconds.*AGENTFN_MODEL_SECONDS") as raised:
        await say(host, script)
    assert raised.value.code == "model_timeout"
    assert len(model.requests) <= 1


@on("chat")
async def test_a_slow_answer_is_not_silence(provider):
    host = await provider.start(settings={"MODEL_SECONDS": 1})
    assert (await host.stream("a", "/tokens 25 0.05", caller=ALICE).result()).text.endswith("t24")
