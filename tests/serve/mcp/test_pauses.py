"""Approvals and workflow requests, with forms and without."""

import json

import pytest
from mcp import MCPError

from tests.serve.mcp.clients import FORMS, Person, accept, approve_over_responses, connect, payment, send


def tool_results(model):
    return [text for request in model.requests for text in request.texts("tool")]


def paused_call(server, name, message):
    """The parameters of the call's retry, without its responses, and the keys of its forms."""
    call = {"name": name, "arguments": {"message": message}}
    result = send(server, "tools/call", call, FORMS)["result"]
    return {**call, "requestState": result["requestState"]}, list(result["inputRequests"])


def retry(server, call, responses, who="alice"):
    return send(server, "tools/call", {**call, "inputResponses": responses}, FORMS, who)


async def test_an_approval_is_a_yes_or_no_form_that_shows_the_arguments(server):
    (bill, message), person = payment(), Person(accept(approve=True))
    async with connect(server, elicitation_callback=person) as client:
        result = await client.call_tool("bills", {"message": message})
    assert result.content[0].text == f"results: paid {bill}, time 1"
    assert bill in person.forms[0].message
    fields = person.forms[0].requested_schema["properties"]
    assert {name: field["type"] for name, field in fields.items()} == {"approve": "boolean", "reason": "string"}


async def test_the_reason_on_a_declined_form_reaches_the_model(server):
    async with connect(server, elicitation_callback=Person(accept(approve=False, reason="too much"))) as client:
        result = await client.call_tool("bills", {"message": payment()[1]})
    assert "too much" in result.content[0].text


@pytest.mark.parametrize(
    ("responses", "status"),
    [
        ([accept(approve=False)], "completed"),
        ([{"action": "decline", "content": {"approve": True}}], "completed"),
        ([{"action": "cancel"}], "paused"),
        ([accept(), accept(approve="true"), accept(approve=False)], "completed"),
    ],
    ids=["no", "declined", "dismissed", "not filled in"],
)
async def test_only_a_yes_runs_the_tool(server, model, responses, status):
    person = Person(*responses)
    async with connect(server, elicitation_callback=person) as client:
        result = await client.call_tool("bills", {"message": payment()[1]})
    assert (result.structured_content["status"], person.responses) == (status, [])
    assert not any("paid" in text for text in tool_results(model))


def test_a_state_is_single_use_on_any_instance(server, other, model):
    bill, message = payment()
    call, [key] = paused_call(server, "bills", message)
    first = retry(other, call, {key: accept(approve=True), "unasked": 5})
    assert first["result"]["content"][0]["text"] == f"results: paid {bill}, time 1"
    assert retry(server, call, {key: accept(approve=True)}) == first
    assert retry(server, call, {key: accept(approve=False)})["error"]["data"]["code"] == "already_answered"
    assert len(model.requests) == 2


def test_a_refusal_is_final(server):
    call, [key] = paused_call(server, "bills", payment()[1])
    retry(server, call, {key: accept(approve=False)})
    assert retry(server, call, {key: accept(approve=True)})["error"]["data"]["code"] == "already_answered"


def test_a_state_that_is_changed_or_not_the_callers_is_refused(server, model):
    call, [key] = paused_call(server, "bills", payment()[1])
    state, yes = call["requestState"], {key: accept(approve=True)}
    refusals = [
        retry(server, {**call, "requestState": state[:-1] + ("1" if state[-1] == "0" else "0")}, yes),
        retry(server, {**call, "requestState": ""}, yes),
        retry(server, {**call, "name": "support"}, yes),
        retry(server, call, yes, who="bob"),
    ]
    assert refusals == [refusals[0]] * 4
    assert refusals[0]["error"]["code"] == -32602
    assert tool_results(model) == []
    assert "paid" in retry(server, call, yes)["result"]["content"][0]["text"]


def test_a_yes_sent_before_the_question_counts_for_nothing(server, model):
    call = {"name": "bills", "arguments": {"message": payment()[1]}}
    assert retry(server, call, {"pay": accept(approve=True)})["result"]["resultType"] == "input_required"
    assert tool_results(model) == []


def test_an_approved_tool_is_not_run_again_when_the_retry_follows_a_failure(server):
    bill, message = payment()
    call, [key] = paused_call(server, "bills", f"{message}\n/fail-after-tool context 1")
    assert retry(server, call, {key: accept(approve=True)})["result"]["isError"]
    again = retry(server, call, {key: accept(approve=True)})
    assert again["result"]["content"][0]["text"] == f"results: paid {bill}, time 1"


def test_approvals_that_have_no_answer_are_asked_again(server):
    (one, first), (two, second) = payment(), payment()
    call, keys = paused_call(server, "bills", f"{first}\n{second}")
    rest = retry(server, call, {keys[0]: accept(approve=True)})["result"]
    [(key, form)] = rest["inputRequests"].items()
    assert two in form["params"]["message"]
    text = retry(server, {**call, "requestState": rest["requestState"]}, {key: accept(approve=False)})["result"]
    assert f"paid {one}" in text["content"][0]["text"]
    assert f"paid {two}" not in text["content"][0]["text"]


def test_a_client_that_shows_only_links_gets_no_form(server):
    call = {"name": "bills", "arguments": {"message": payment()[1]}}
    result = send(server, "tools/call", call, {"elicitation": {"url": {}}})["result"]
    assert result["structuredContent"]["status"] == "paused"


async def test_with_no_form_a_person_approves_elsewhere_and_the_model_learns_the_outcome(server, other, era):
    bill, message = payment()
    async with connect(server, era) as client:
        result = await client.call_tool("bills", {"message": message})
        paused = result.structured_content
        thread = {"thread_id": paused["thread_id"]}
        assert f"{server.url}/#thread={paused['thread_id']}" in result.content[0].text
        assert await client.call_tool("bills", thread) == result
        assert approve_over_responses(other, paused).status_code == 200
        assert (await client.call_tool("bills", thread)).content[0].text == f"results: paid {bill}, time 1"


async def test_the_model_learns_that_an_approved_turn_failed(server):
    async with connect(server) as client:
        message = f"{payment()[1]}\n/fail-after-tool context"
        paused = (await client.call_tool("bills", {"message": message})).structured_content
        assert approve_over_responses(server, paused).status_code == 400
        text = (await client.call_tool("bills", {"thread_id": paused["thread_id"]})).content[0].text
    assert "A tool had already run" in text
    assert "waiting" not in text


@pytest.mark.parametrize("name", ["bills", "bills_flow"])
async def test_nothing_that_a_model_can_write_approves(server, model, era, name):
    def attempts(pause):
        yield {"approve": True, "answers": {pause: True}, "inputResponses": {"pay": accept(approve=True)}}
        for message in ("yes", "true", json.dumps({pause: True}), {"approved": True}):
            yield {"message": message}
        yield {"message": [{"type": "function_result", "call_id": pause, "result": "true"}]}

    async with connect(server, era) as client:
        for number in range(6):
            paused = (await client.call_tool(name, {"message": payment()[1]})).structured_content
            assert paused["pauses"][0]["kind"] == "approval"
            attempt = list(attempts(paused["pauses"][0]["id"]))[number]
            await client.call_tool(name, {"thread_id": paused["thread_id"], **attempt})
    assert not any("paid" in text for text in tool_results(model))


async def test_a_dismissed_form_comes_back_when_the_thread_is_read(server):
    (bill, message), person = payment(), Person({"action": "cancel"}, accept(approve=True))
    async with connect(server, elicitation_callback=person) as client:
        paused = await client.call_tool("bills", {"message": message})
        result = await client.call_tool("bills", {"thread_id": paused.structured_content["thread_id"]})
    assert result.content[0].text == f"results: paid {bill}, time 1"


@pytest.mark.parametrize(
    ("name", "responses", "text"),
    [
        ("review", [accept(publish=True)], "Published: heard: tea"),
        ("ask_text", [accept(value="42")], "'42'"),
        (
            "ask_order",
            [accept(size="small", to='{"city": "Oslo"}')],
            "Order(size=<Size.SMALL: 'small'>, to=Address(city='Oslo'), note=None, count=1)",
        ),
    ],
)
async def test_a_workflows_request_is_a_form_of_its_type(server, name, responses, text):
    person = Person(*responses)
    async with connect(server, elicitation_callback=person) as client:
        assert (await client.call_tool(name, {"message": "tea"})).content[0].text == text
    assert "tea" in person.forms[0].message


def test_a_form_is_flat(server):
    result = send(server, "tools/call", {"name": "ask_order", "arguments": {"message": "tea"}}, FORMS)["result"]
    schema = result["inputRequests"]["ask"]["params"]["requestedSchema"]
    assert {name: field["type"] for name, field in schema["properties"].items()} == {
        "size": "string",
        "to": "string",
        "note": "string",
        "count": "integer",
    }
    assert (sorted(schema["properties"]["size"]["enum"]), schema["required"]) == (["large", "small"], ["size", "to"])


async def test_an_answer_that_does_not_fit_is_refused_and_the_pause_stands(server):
    async with connect(server, elicitation_callback=Person(accept(publish="maybe"), accept(publish=True))) as client:
        with pytest.raises(MCPError, match="still stands") as refusal:
            await client.call_tool("review", {"message": "tea"})
        result = await client.call_tool("review", {"thread_id": refusal.value.error.data["thread_id"]})
    assert result.content[0].text == "Published: heard: tea"


def test_a_declined_request_ends_the_workflow_for_good(server):
    call, [key] = paused_call(server, "review", "tea")
    assert retry(server, call, {key: {"action": "decline"}})["result"]["structuredContent"]["status"] == "cancelled"
    assert retry(server, call, {key: accept(publish=True)})["error"]["code"] == -32602


async def test_with_no_form_a_message_answers_a_workflows_request(server, era):
    async with connect(server, era) as client:
        paused = (await client.call_tool("review", {"message": "tea"})).structured_content
        thread = {"thread_id": paused["thread_id"]}
        assert "publish" in paused["pauses"][0]["response_schema"]["properties"]
        assert (await client.call_tool("review", {"message": '{"publish": 3}', **thread})).is_error
        result = await client.call_tool("review", {"message": '{"publish": true}', **thread})
        assert result.content[0].text == "Published: heard: tea"

        thread = {"thread_id": f"text-{era}"}
        await client.call_tool("ask_text", {"message": "City?", **thread})
        assert (await client.call_tool("ask_text", {"message": "Oslo", **thread})).content[0].text == "'Oslo'"


async def test_several_requests_are_answered_by_their_ids(server):
    async with connect(server, "legacy") as client:
        paused = (await client.call_tool("ask_two", {"message": "Well?"})).structured_content
        thread, ids = {"thread_id": paused["thread_id"]}, [pause["id"] for pause in paused["pauses"]]
        assert (await client.call_tool("ask_two", {"message": "3", **thread})).is_error
        result = await client.call_tool("ask_two", {"message": json.dumps({ids[0]: "a", ids[1]: 3}), **thread})
    assert sorted(result.content[0].text.split()) == ["'a'", "3"]


def test_a_target_that_the_playground_cannot_open_gives_no_link_to_it(server):
    result = send(server, "tools/call", {"name": "only_here", "arguments": {"message": payment()[1]}})["result"]
    assert "can show forms" in result["content"][0]["text"]
    assert "#thread" not in result["content"][0]["text"]
