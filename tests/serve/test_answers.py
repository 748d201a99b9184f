"""Sources, refusals, commentary and a tool's files reach the caller on each protocol."""

import base64
import json
import uuid

import httpx2
import openai
import pytest
from agent_framework import Agent, Content, tool
from pydantic import BaseModel

from agentfn import Host, Settings, model_client
from agentfn_serve import asgi_app
from tests.serve.agui.client import events_in
from tests.serve.responses.rig import PIXEL

URL = "https://example.com/tides"
CITED = f"/say Tides turn at six.\n/cite {URL} Tide tables"
SOURCE = {"start": 0, "end": 5, "url": URL, "title": "Tide tables"}
ANNOTATION = {"start_index": 0, "end_index": 5, "url": URL, "title": "Tide tables"}
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


class Tide(BaseModel):
    hour: int


@tool
def chart() -> list[Content]:
    """Draw a chart."""
    return [Content.from_text("Drawn."), Content.from_data(base64.b64decode(PIXEL), "image/png", name="dot.png")]


@pytest.fixture
async def http(sqlite_env, model):
    key = uuid.uuid4().hex
    azure = {"AZURE_OPENAI_ENDPOINT": model.url, "AZURE_OPENAI_MODEL": "test-model", "AZURE_OPENAI_API_KEY": "key"}
    host = Host(settings=Settings.load({**sqlite_env, "AGENTFN_API_KEYS": f"alice={key}"}))
    host.add_agent("a", lambda: Agent(client=model_client(azure), tools=[chart]))
    await host.setup()
    transport, headers = httpx2.ASGITransport(asgi_app(host)), {"authorization": f"Bearer {key}"}
    async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers) as client:
        yield client
    await host.close()
    assert model.refusals == []


@pytest.fixture
def client(http):
    key = http.headers["authorization"].removeprefix("Bearer ")
    return openai.AsyncOpenAI(base_url="http://127.0.0.1/v1", api_key=key, http_client=http, max_retries=0)


async def respond(client, stream, text, **more):
    if not stream:
        return await client.responses.parse(model="a", input=text, **more), []
    async with client.responses.stream(model="a", input=text, **more) as events:
        seen = [event async for event in events]
        return await events.get_final_response(), seen


async def complete(client, stream, text, **more):
    request = {"model": "a", "messages": [{"role": "user", "content": text}], **more}
    if not stream:
        return (await client.chat.completions.parse(**request)).choices[0].message
    async with client.chat.completions.stream(**request) as events:
        return (await events.get_final_completion()).choices[0].message


def events_of(response):
    return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]


async def a2a_answer(http, stream, text, **more):
    message = {**more, "messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}]}
    call = {"method": "SendStreamingMessage" if stream else "SendMessage", "params": {"message": message}}
    response = await http.post("/a2a/a", json={"jsonrpc": "2.0", "id": 1, **call}, headers={"A2A-Version": "1.0"})
    if not stream:
        return response.json()["result"]["task"]["artifacts"][0]
    updates = [event["result"].get("artifactUpdate") for event in events_of(response)]
    return [update for update in updates if update][-1]["artifact"]


async def mcp_result(http, text, **more):
    call = {"method": "tools/call", "params": {"name": "a", "arguments": {"message": text, **more}}}
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2025-11-25"}
    response = await http.post("/mcp", json={"jsonrpc": "2.0", "id": 1, **call}, headers=headers)
    return (events_of(response) or [response.json()])[-1]["result"]


async def agui_custom(http, text, thread=None):
    run = {
        "threadId": thread or uuid.uuid4().hex,
        "runId": "r",
        "messages": [{"id": "m", "role": "user", "content": text}],
    }
    events = events_of(await http.post("/agui/a", json=run))
    message = next(event["messageId"] for event in events if event["type"] == "TEXT_MESSAGE_START")
    return message, [(event["name"], event["value"]) for event in events if event["type"] == "CUSTOM"]


@streamed_or_not
async def test_responses_carries_a_citation_and_stores_it(client, stream):
    response, events = await respond(client, stream, CITED)
    for shown in (response, await client.responses.retrieve(response.id)):
        [content] = shown.output[0].content
        assert content.text == "Tides turn at six."
        assert [each.to_dict() for each in content.annotations] == [{"type": "url_citation", **ANNOTATION}]
    assert sum(event.type == "response.output_text.annotation.added" for event in events) == stream


@streamed_or_not
async def test_chat_completions_and_a2a_carry_a_citation(client, http, stream):
    message = await complete(client, stream, CITED)
    assert [each.url_citation.to_dict() for each in message.annotations] == [ANNOTATION]
    assert (await a2a_answer(http, stream, CITED))["metadata"] == {"citations": [SOURCE]}


async def test_mcp_and_ag_ui_carry_a_citation(http):
    result = await mcp_result(http, CITED)
    assert result["structuredContent"]["citations"] == [SOURCE]
    assert result["content"][1]["text"] == f"Sources:\nTide tables {URL}"
    message, custom = await agui_custom(http, CITED)
    assert custom == [("citation", {"messageId": message, **SOURCE})]


async def test_an_ag_ui_page_that_reloads_gets_its_files_sources_and_refusals_again(http):
    async def run(*texts):
        messages = [{"id": text, "role": "user", "content": text} for text in texts]
        body = {"threadId": "t", "runId": uuid.uuid4().hex, "messages": messages}
        return events_in((await http.post("/agui/a", json=body)).text)

    live = [event for text in ("/call chart", CITED, "/refuse No.") for event in await run(text)]
    _, snapshot, *custom, _ = await run()
    (result,) = [each for each in snapshot["messages"] if each["role"] == "tool"]
    assert [each["name"] for each in custom] == ["file", "citation", "refusal"]
    assert custom[0]["value"].pop("afterMessageId") == result["id"]
    assert custom == [event for event in live if event["type"] == "CUSTOM"]


@streamed_or_not
async def test_a_refusal_is_in_each_protocols_own_field(client, http, stream):
    response, _ = await respond(client, stream, "/refuse I cannot.", text_format=Tide)
    assert response.output_parsed is None
    assert [each.to_dict() for each in response.output[0].content] == [{"type": "refusal", "refusal": "I cannot."}]
    message = await complete(client, stream, "/refuse I cannot.", response_format=Tide)
    assert (message.refusal, message.parsed) == ("I cannot.", None)
    assert (await a2a_answer(http, stream, "/refuse I cannot."))["metadata"] == {"refusal": True}
    assert (await mcp_result(http, "/refuse I cannot."))["structuredContent"]["refusal"] is True
    message, custom = await agui_custom(http, "/refuse I cannot.")
    assert custom == [("refusal", {"messageId": message})]


@streamed_or_not
async def test_a_tools_file_reaches_the_caller(client, http, stream):
    picture = f"data:image/png;base64,{PIXEL}"
    response, _ = await respond(client, stream, "/call chart")
    call, file, _ = response.output
    assert (call.output, file.content[0].annotations[0].url) == ("Drawn.", picture)
    assert f"![dot.png]({picture})" in (await complete(client, stream, "/call chart")).content
    assert (await mcp_result(http, "/call chart"))["content"][1]["data"] == PIXEL


@streamed_or_not
async def test_neither_words_nor_a_file_before_a_structured_answer_break_it(client, stream):
    script = '/comment Let me look.\n/call chart\n/say {"hour": 6}'
    response, _ = await respond(client, stream, script, text_format=Tide)
    assert response.output_parsed == Tide(hour=6)
    message = await complete(client, stream, script, response_format=Tide)
    assert message.parsed == Tide(hour=6)
    assert message.reasoning_content.startswith("Let me look.")


@pytest.mark.parametrize(("item", "left"), [(0, ["message"]), (1, ["mcp_call", "message"])], ids=["call", "file"])
async def test_a_tools_file_can_be_deleted_alone_or_with_its_call(client, model, item, left):
    response, _ = await respond(client, False, "/call chart\n/say Done.", conversation="t")
    await client.conversations.items.delete(response.output[item].id, conversation_id="t")
    assert [each.type for each in (await client.responses.retrieve(response.id)).output] == left
    await respond(client, False, "next", conversation="t")
    assert PIXEL not in str(model.requests[-1].body)
    assert model.requests[-1].texts("tool") == ["Drawn."] * item


async def test_deleted_commentary_leaves_the_models_history(client, model):
    script = '/comment Let me look.\n/say {"hour": 6}'
    response, _ = await respond(client, True, script, text_format=Tide, conversation="t")
    assert ([item.phase for item in response.output], response.output_parsed) == (
        ["commentary", "final_answer"],
        Tide(hour=6),
    )
    await client.conversations.items.delete(response.output[0].id, conversation_id="t")
    await respond(client, False, "next", conversation="t")
    assert model.requests[-1].texts("assistant") == ['{"hour": 6}']


@streamed_or_not
async def test_each_protocol_says_how_many_turns_were_left_out(client, http, model, stream):
    old = [{"role": role, "content": "x" * 400} for role in ("user", "assistant")]
    transcript, model.context = [*old, {"role": "user", "content": "/say OK"}], 100
    response, _ = await respond(client, stream, transcript, conversation="t")
    assert response.agentfn["turns_left_out"] == 1
    with pytest.raises(openai.BadRequestError, match="context"):
        await respond(client, False, "/say OK", conversation="t", truncation="disabled")
    completion = await client.chat.completions.create(model="a", messages=transcript, stream=stream)
    last = [chunk async for chunk in completion][-1] if stream else completion
    assert last.agentfn == {"turns_left_out": 1}
    assert (await a2a_answer(http, stream, "/say OK", contextId="t"))["metadata"] == {"turnsLeftOut": 1}
    assert (await mcp_result(http, "/say OK", thread_id="t"))["structuredContent"]["turns_left_out"] == 1
    assert (await agui_custom(http, "/say Fine.", "t"))[1] == [("turns_left_out", 1)]


async def test_a_resent_message_keeps_its_phase_and_a_resent_refusal_is_accepted(client, model):
    first = await client.responses.create(model="a", input="/comment Let me look.\n/refuse No.", store=False)
    await client.responses.create(model="a", input=[*first.output, {"role": "user", "content": "Why?"}], store=False)
    assert [item.get("phase") for item in model.requests[-1].body["input"]] == ["commentary", None, None]
