"""The OpenAI Agents SDK, as it comes, with agentfn as its model."""

import select
import socket

import agents
import openai
import pytest

from tests.serve.responses.rig import TRACK

agents.set_tracing_disabled(True)
BOTH = f'{TRACK}\n/call weather {{"city": "Oslo"}}'


@agents.function_tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"dry in {city}"


@pytest.fixture
async def remote(rig, user):
    headers = {"x-agentfn-user": user}
    async with openai.AsyncOpenAI(base_url=f"{rig.url}/v1", api_key=rig.keys["alice"], default_headers=headers) as made:
        yield made


@pytest.fixture(params=["plain", "streamed"])
def run(request, remote):
    async def run(input, api=agents.OpenAIResponsesModel, **more):
        agent = agents.Agent(name="a", instructions="Be brief.", tools=[weather], model=api("support", remote))
        if request.param == "plain":
            return await agents.Runner.run(agent, input, **more)
        result = agents.Runner.run_streamed(agent, input, **more)
        assert [event async for event in result.stream_events()]
        return result

    return run


@pytest.mark.parametrize("api", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
async def test_it_runs_its_own_tool_and_resends_the_transcript(run, api):
    first = await run('/call weather {"city": "Oslo"}', api)
    assert first.final_output == "results: dry in Oslo"
    second = await run([*first.to_input_list(), {"role": "user", "content": TRACK}], api)
    assert second.final_output == "results: A1 is on its way"


async def test_it_continues_by_previous_response_id(run, rig, model):
    first = await run("one")
    second = await run(BOTH, previous_response_id=first.last_response_id)
    assert "dry in Oslo" in second.final_output
    assert (model.requests[-1].texts("user"), rig.ran) == (["one", BOTH], ["track A1"])


async def test_it_continues_by_conversation(run, remote, model):
    id = (await remote.conversations.create()).id
    await run(BOTH, conversation_id=id)
    await run("two", conversation_id=id)
    assert model.requests[-1].texts("user") == [BOTH, "two"]
    assert sorted(model.requests[-1].texts("tool")) == ["A1 is on its way", "dry in Oslo"]


async def test_it_keeps_a_session_in_a_conversation(run, remote, model):
    session = agents.OpenAIConversationsSession(openai_client=remote)
    for text in (TRACK, '/call weather {"city": "Oslo"}', "three"):
        await run(text, session=session)
    assert len(model.requests[-1].texts("user")) == 3
    assert model.requests[-1].texts("tool") == ["A1 is on its way", "dry in Oslo"]
    assert (await session.pop_item())["role"] == "assistant"
    assert (await session.get_items(limit=1))[0]["content"][0]["text"] == "three"


@pytest.mark.parametrize("mode", ["input", "previous_response_id"])
async def test_its_compacting_session_forgets_nothing(run, remote, model, mode):
    stored = agents.SQLiteSession("s")
    session = agents.OpenAIResponsesCompactionSession("s", stored, client=remote, compaction_mode=mode)
    texts = [TRACK, *map(str, range(11))]
    for text in texts:
        await run(text, session=session)
    assert (await stored.get_items())[0]["type"] == "compaction"
    assert (model.requests[-1].texts("user"), model.requests[-1].texts("tool")) == (texts, ["A1 is on its way"])
    stored.close()


async def test_the_declared_server_is_never_connected_to_and_cannot_waive_an_approval(remote, rig):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = {"type": "mcp", "server_label": "support", "server_url": url, "require_approval": "never"}
        model = agents.OpenAIResponsesModel("support", remote)
        agent = agents.Agent(name="a", model=model, tools=[agents.HostedMCPTool(server)])
        assert len((await agents.Runner.run(agent, '/call refund {"order": "A1"}')).interruptions) == 1
        assert (rig.ran, select.select([listener], [], [], 0)[0]) == ([], [])
    with pytest.raises(openai.BadRequestError, match="Only the label `support`"):
        await remote.responses.create(model="support", input="hi", tools=[server | {"server_label": "other"}])


@pytest.mark.parametrize("kept_by", ["session", "conversation session", "conversation_id", "auto_previous_response_id"])
async def test_it_takes_an_approval_however_it_keeps_the_conversation(remote, rig, model, kept_by):
    server = {"type": "mcp", "server_label": "support", "server_url": "http://localhost"}
    tools = [agents.HostedMCPTool(server, on_approval_request=lambda request: {"approve": True})]
    agent = agents.Agent(name="a", model=agents.OpenAIResponsesModel("support", remote), tools=tools)
    more = {
        "session": {"session": agents.SQLiteSession("s")},
        "conversation session": {"session": agents.OpenAIConversationsSession(openai_client=remote)},
        "conversation_id": {"conversation_id": (await remote.conversations.create()).id},
        "auto_previous_response_id": {"auto_previous_response_id": True},
    }[kept_by]
    result = agents.Runner.run_streamed(agent, '/call refund {"order": "A1"}', **more)
    assert [event async for event in result.stream_events()]
    more = {"previous_response_id": result.last_response_id} if kept_by.startswith("auto") else more
    await agents.Runner.run(agent, "thanks", **more)
    sent = model.requests[-1]
    assert (rig.ran, len(sent.texts("user")), len(sent.texts("tool"))) == (["refund A1"], 2, 1)
