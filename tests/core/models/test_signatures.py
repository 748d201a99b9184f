"""What a provider needs back, it gets back: on any instance, with stored and with resent transcripts."""

import pytest
from agent_framework import Content, Message, tool
from agent_framework.orchestrations import HandoffBuilder

from agentfn import attached_reasoning
from agentfn.models import call
from tests.core.models.conftest import FORMATS, SERVERS, client_of, on
from tests.support.hosts import ALICE
from tests.support.model.script import signature_of

WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {}}}
SCRIPT = "/reason Which city?\n/comment One moment.\n/call weather\n/call weather"
SIGNING = {
    "responses": "sealed_rs_",
    "anthropic": signature_of("Which city?"),
    "gemini": signature_of("weather"),
    "chat:gemini": signature_of("weather"),
    "chat:openrouter": signature_of("Which city?"),
    "chat:deepseek": "'reasoning_content': 'Which city?'",
}
signing = pytest.mark.parametrize(("provider", "signature"), SIGNING.items(), indirect=["provider"], ids=list(SIGNING))


@tool(name="weather", approval_mode="always_require")
def weather() -> str:
    return "rain"


@on(*FORMATS, *SERVERS, "responses:no-reasoning")
async def test_an_approval_resumes_on_another_instance_with_what_the_model_attached(provider, say, model, request):
    paused = await say(await provider.host(tools=[weather]), SCRIPT, thread="t")
    answers = {pause.id: True for pause in paused.pauses}
    turn = await say(await provider.host(tools=[weather]), [], thread="t", answers=answers)
    assert turn.text == "results: rain | rain"
    assert SIGNING.get(request.node.callspec.params["provider"], "") in str(model.requests[-1].body)
    said = [role for role, _ in model.requests[-1].messages]
    assert said == ["user", "assistant", "call", "call", "tool", "tool"]


@signing
@pytest.mark.parametrize("stream", [False, True])
async def test_a_chat_completions_client_carries_the_signature(provider, model, signature, stream):
    request = {"model": "a", "tools": [{"type": "function", "function": WEATHER | {"strict": True}}]}
    messages = [{"role": "user", "content": SCRIPT}]
    async with client_of(provider) as client:
        if stream:
            async with client.chat.completions.stream(messages=messages, **request) as events:
                message = (await events.get_final_completion()).choices[0].message
        else:
            message = (await client.chat.completions.create(messages=messages, **request)).choices[0].message
    results = [{"role": "tool", "tool_call_id": each.id, "content": "sun"} for each in message.tool_calls]
    async with client_of(provider) as client:
        answer = await client.chat.completions.create(messages=[*messages, message, *results], **request)
    assert answer.choices[0].message.content == "results: sun | sun"
    assert signature in str(model.requests[-1].body)


@signing
@pytest.mark.parametrize("store", [False, True])
async def test_a_responses_client_that_resends_its_items_carries_the_signature(provider, model, signature, store):
    request = {"model": "a", "store": store, "tools": [{"type": "function", **WEATHER}]}
    input = [{"role": "user", "content": SCRIPT}]
    async with client_of(provider) as client:
        output = (await client.responses.create(input=input, **request)).output
        calls = [item for item in output if item.type == "function_call"]
        results = [{"type": "function_call_output", "call_id": each.call_id, "output": "sun"} for each in calls]
        answer = await client.responses.create(input=[*input, *output, *results], **request)
    assert answer.output_text == "results: sun | sun"
    assert signature in str(model.requests[-1].body)


@signing
async def test_a_client_that_names_the_turn_and_resends_its_items_too_gives_the_signature_once(
    provider, model, signature
):
    request = {"model": "a", "tools": [{"type": "function", **WEATHER}]}
    async with client_of(provider) as client:
        paused = await client.responses.create(input="/reason Which city?\n/call weather", **request)
        result = {"type": "function_call_output", "call_id": paused.output[-1].call_id, "output": "sun"}
        answer = await client.responses.create(
            input=[*paused.output, result], previous_response_id=paused.id, **request
        )
    assert answer.output_text == "results: sun"
    assert str(model.requests[-1].body).count(signature) == 1


@on("chat:deepseek")
async def test_deleting_reasoning_deletes_the_copy_that_travels_with_its_call(provider):
    async with client_of(provider) as client:
        thread = (await client.conversations.create()).id
        tools = [{"type": "function", **WEATHER}]
        paused = await client.responses.create(model="a", input=SCRIPT, conversation=thread, tools=tools)
        shown, carried = (each for each in paused.output if each.type == "reasoning")
        assert attached_reasoning(carried.encrypted_content)[0].text == "Which city?"
        await client.conversations.items.delete(shown.id, conversation_id=thread)
        assert "reasoning" not in [each.type for each in (await client.responses.retrieve(paused.id)).output]


def resent(script, paused):
    calls = [Content.from_function_call(pause.id, pause.name, arguments=pause.arguments) for pause in paused.pauses]
    results = [Content.from_function_result(pause.id, result="sun") for pause in paused.pauses]
    reply = Message("assistant", [paused.text, *attached_reasoning(paused.pauses[0].attached), *calls])
    return [script, reply, Message("tool", results)]


@on("responses")
async def test_openais_reasoning_goes_back_in_its_place_with_no_id_and_to_no_other_provider(provider, say, model):
    arguments = {"options": {"tools": [WEATHER]}, "store": False}
    transcript = resent(SCRIPT, await say(await provider.start(), SCRIPT, **arguments))
    await say(await provider.start(), transcript, **arguments)
    _, reasoning, text, first_call, *_ = model.requests[-1].body["input"]
    assert (reasoning["encrypted_content"][:7], "id" in reasoning) == ("sealed_", False)
    assert (text["role"], first_call["type"], len(model.requests)) == ("assistant", "function_call", 2)
    for name in ("chat", "anthropic", "gemini"):
        provider.use(name)
        model.requests.clear()
        assert (await say(await provider.start(), transcript, **arguments)).text == "results: sun | sun"
        assert ["sealed" in str(each.body) for each in model.requests] == [False]


@on("chat:deepseek")
async def test_reasoning_travels_with_a_call_whose_id_the_model_has_used_before(provider, model, monkeypatch):
    monkeypatch.setattr("tests.support.model.script.new_id", lambda prefix: "call_0")
    host, arguments = await provider.start(), {"caller": ALICE, "options": {"tools": [WEATHER]}, "store": False}
    transcript = []
    for city in ("Oslo", "Lima"):
        script = f"/reason {city}\n/comment Wait.\n/call weather"
        transcript += resent(script, await host.run("a", [*transcript, script], **arguments))
    await host.run("a", transcript, **arguments)
    sent = model.requests[-1].body["messages"]
    assert [each["reasoning_content"] for each in sent if "tool_calls" in each] == ["Oslo", "Lima"]


@on(*FORMATS, *SERVERS)
async def test_a_client_that_drops_the_signature_can_still_give_its_result(provider, say):
    options = {"tools": [WEATHER]}
    paused = await say(await provider.start(), SCRIPT, options=options, store=False)
    calls = [Content.from_function_call(pause.id, pause.name, arguments=pause.arguments) for pause in paused.pauses]
    results = [Content.from_function_result(pause.id, result="sun") for pause in paused.pauses]
    transcript = [SCRIPT, Message("assistant", ["One moment."]), Message("assistant", calls), Message("tool", results)]
    assert (await say(await provider.start(), transcript, options=options, store=False)).text == "results: sun | sun"


@pytest.mark.parametrize("attached", [None, 5, "", "gAAAA", "agentfn.!", "agentfn.e30=", "agentfn.W1sxXV0="])
def test_an_attachment_that_agentfn_did_not_make_is_passed_over(attached):
    assert attached_reasoning(attached) == []


@on("chat:qwen", "anthropic", "gemini")
async def test_the_agents_instructions_and_the_callers_are_one_system_message(provider, say, model):
    host = await provider.host(instructions="Be brief.")
    for text in ("one", "two"):
        await say(host, [Message("system", ["Be kind."]), Message("user", [text])], thread="t")
    assert model.requests[-1].texts("system") == ["Be brief.\n\nBe kind."]


@on("responses:no-reasoning", "chat:mistral", "chat:gemini")
async def test_a_field_that_a_service_refuses_is_left_out_from_then_on(provider, say, model):
    host = await provider.start()
    assert (await say(host, "one", options={"max_tokens": 50})).text == "heard: one"
    assert len(model.requests) > 1
    assert "50" in str({name: value for name, value in model.requests[-1].body.items() if name.startswith("max")})
    model.requests.clear()
    await say(host, "two", options={"max_tokens": 50})
    assert len(model.requests) == 1


@on("responses:no-reasoning")
async def test_nothing_is_learned_from_a_call_that_failed_anyway(provider):
    host = await provider.start()
    assert (await host.stream("a", "/fail 400", caller=ALICE).result()).status == "failed"
    assert call._QUIRKS == {}


async def test_a_handoff_runs(provider):
    def build():
        persist = {"require_per_service_call_history_persistence": True}
        triage = provider.agent(name="triage", instructions="/call handoff_to_billing", **persist)
        billing = provider.agent(name="billing", instructions="/say Refunded.", **persist)
        return HandoffBuilder(participants=[triage, billing]).with_start_agent(triage).build()

    host = await provider.workflow(build)
    assert (await host.run("w", "A refund, please.", caller=ALICE)).text == "Refunded."
