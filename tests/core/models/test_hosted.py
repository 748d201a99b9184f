"""The calls of tools that the provider runs reach the caller, and go back to the model as they were made."""

import json

import pytest

from agentfn import Text, ToolCall, ToolResult
from tests.core.models.conftest import client_of, on
from tests.support.hosts import ALICE
from tests.support.model import anthropic, gemini, responses

QUERY = {"query": "high tide"}
MCP = {"type": "mcp_call", "id": "mcp_1", "server_label": "sea", "name": "tides", "arguments": ""}
ASKED = {"arguments": json.dumps(QUERY)}
CODE = {"type": "code_interpreter_call", "id": "ci_1", "container_id": "c", "code": "", "outputs": []}
ITEMS = {
    "search": ({"type": "web_search_call", "id": "ws_1"}, {"action": {"type": "search", **QUERY}}),
    "mcp": (MCP, ASKED | {"output": "At six."}),
    "failed": (MCP, ASKED | {"error": "No such port.", "status": "failed"}),
    "code": (CODE, {"code": "print('high tide')", "outputs": [{"type": "logs", "logs": "At six."}]}),
}
"""Each item as Responses announces it, and what it has gained by its end."""

USE = {"type": "mcp_tool_use", "id": "mcptoolu_1", "name": "tides", "server_name": "sea"}
RESULT = {"type": "mcp_tool_result", "tool_use_id": "mcptoolu_1"}
PAGE = {"type": "web_search_result", "url": "https://example.com/t", "title": "Tides", "encrypted_content": "sealed"}
RAN = {"type": "bash_code_execution_result", "stdout": "At six.", "stderr": "", "return_code": 0, "content": []}
BLOCKS = {
    "search": (
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search"},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [PAGE]},
    ),
    "mcp": (USE, RESULT | {"is_error": False, "content": [{"type": "text", "text": "At six."}]}),
    "failed": (USE, RESULT | {"is_error": True, "content": "No such port."}),
    "code": (
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "bash_code_execution"},
        {"type": "bash_code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": RAN},
    ),
}


@pytest.fixture
def uses(monkeypatch):
    """`uses(kind)` makes the stand-in's next reply begin with a call of such a tool."""
    due, write_events, write_blocks = [], responses._events, anthropic._content

    def events(*arguments):
        item = None
        for kind, fields in write_events(*arguments):
            if kind == "completed" and item:
                fields["response"]["output"].insert(0, item)
            yield kind, fields
            if kind == "in_progress" and due:
                start, end = ITEMS[due.pop()]
                item = start | {"status": "completed"} | end
                yield "output_item.added", {"output_index": 0, "item": start | {"status": "in_progress"}}
                yield "output_item.done", {"output_index": 0, "item": item}

    def blocks(request, *arguments):
        if due:
            use, result = BLOCKS[due.pop()]
            pieces = [{"type": "input_json_delta", "partial_json": each} for each in ('{"query": "hi', 'gh tide"}')]
            yield (use | {"input": {}}, pieces) if request.streamed else (use | {"input": QUERY}, [])
            yield result, []
        yield from write_blocks(request, *arguments)

    monkeypatch.setattr(responses, "_events", events)
    monkeypatch.setattr(anthropic, "_content", blocks)
    return due.append


@on("responses", "anthropic")
@pytest.mark.parametrize(
    ("kind", "name", "said"),
    [
        ("search", "web_search", ""),
        ("mcp", "tides", "At six."),
        ("failed", "tides", "No such port."),
        ("code", "code_interpreter", "At six."),
    ],
)
async def test_a_hosted_call_is_shown_with_its_result(provider, say, uses, kind, name, said):
    uses(kind)
    host = await provider.host(default_options={})
    turn = await say(host, "/say Six.", thread="t")
    call, result, text = turn.output
    assert (type(call), type(result), type(text), turn.text) == (ToolCall, ToolResult, Text, "Six.")
    assert (call.name, call.call_id, result.failed) == (name, result.call_id, kind == "failed")
    assert "high tide" in str(json.loads(call.arguments))
    found = {
        "responses": {"action": ITEMS["search"][1]["action"]},
        "anthropic": [{"title": "Tides", "url": PAGE["url"]}],
    }
    assert result.result == said if said else json.loads(result.result) == found[provider.api]
    assert (await host.space(ALICE).turn(turn.id)).output == turn.output
    assert (await say(await provider.host(default_options={}), "/say Yes.", thread="t")).text == "Yes."


@on("anthropic")
async def test_a_search_goes_back_to_anthropic_with_its_encrypted_pages(provider, say, uses, model):
    uses("search")
    await say(await provider.host(default_options={}), "/say Six.", thread="t")
    await say(await provider.host(default_options={}), "/say Yes.", thread="t")
    use, result, _ = model.requests[-1].body["messages"][1]["content"]
    assert (use["input"], result["content"][0]["encrypted_content"]) == (QUERY, "sealed")


@on("responses", "anthropic")
async def test_a_hosted_call_goes_back_with_its_arguments_until_it_is_deleted(provider, say, uses, model):
    uses("mcp")
    host = await provider.host(default_options={})
    turn = await say(host, "/say Six.", thread="t")
    await say(host, "/say Yes.", thread="t")
    assert all(each in str(model.requests[-1].body) for each in ("high tide", "At six."))
    await host.space(ALICE).delete_part(turn.id, turn.output[0].part)
    await say(host, "/say Yes.", thread="t")
    assert not any(each in str(model.requests[-1].body) for each in ("high tide", "At six."))


@on("responses", "anthropic")
@pytest.mark.parametrize("kind", ["search", "failed"])
async def test_a_responses_client_sees_the_call_and_can_send_it_back(provider, uses, kind):
    uses(kind)
    input = [{"role": "user", "content": "/say Six."}]
    async with client_of(provider) as client:
        async with client.responses.stream(model="a", input=input, store=False) as events:
            output = (await events.get_final_response()).output
        (call,) = [item for item in output if item.type == "mcp_call"]
        assert (call.status == "failed", "high tide" in call.arguments) == (kind == "failed", True)
        resent = [*input, *(item.to_dict(warnings=False) for item in output), {"role": "user", "content": "/say Yes."}]
        assert (await client.responses.create(model="a", input=resent, store=False)).output_text == "Yes."


@on("gemini")
@pytest.mark.parametrize(("outcome", "output"), [("OK", "At six."), ("OK", ""), ("FAILED", "No such port.")])
async def test_code_that_gemini_runs_is_a_call_and_no_part_of_the_answer(
    provider, say, model, monkeypatch, outcome, output
):
    write_parts, due = (
        gemini._parts,
        [
            {"text": "Wait. "},
            {"executableCode": {"language": "PYTHON", "code": "print(tide)"}, "thoughtSignature": "c2lnbmVk"},
            {"codeExecutionResult": {"outcome": f"OUTCOME_{outcome}", "output": output}},
        ],
    )
    monkeypatch.setattr(gemini, "_parts", lambda *arguments: [*due, *write_parts(*arguments)])
    turn = await say(await provider.start(), "/say Six.", thread="t")
    _, call, result, _ = turn.output
    assert (turn.text, call.name, call.arguments) == ("Wait. \n\nSix.", "code_interpreter", '{"code":"print(tide)"}')
    assert (result.call_id, result.result, result.failed) == (call.call_id, output, outcome == "FAILED")
    await say(await provider.start(), "/say Yes.", thread="t")
    parts = model.requests[-1].body["contents"][1]["parts"]
    assert "".join(part["text"] for part in parts) == f"Wait. print(tide){output}Six."
    assert parts[1]["thoughtSignature"] == "c2lnbmVk"
