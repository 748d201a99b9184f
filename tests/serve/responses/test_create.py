import base64

import pytest
from pydantic import BaseModel

from tests.serve.responses.rig import PIXEL, TRACK, WEATHER, refusal
from tests.serve.responses.wire import kinds, parse_events, result, said

TOOLS = [{"type": "function", **WEATHER}]


def test_a_response_has_its_text_and_usage_and_reads_back_the_same(ask, client, agent):
    response = ask(model=agent, input="/say one two three", metadata={"ticket": "7"})
    assert (response.status, response.model, response.output_text) == ("completed", agent, "one two three")
    assert (response.usage.output_tokens, response.usage.total_tokens) == (3, response.usage.input_tokens + 3)
    assert response.metadata == {"ticket": "7"}
    assert client.responses.retrieve(response.id).to_dict() == response.to_dict()


def test_a_response_has_every_field_that_open_responses_requires(http):
    body = http.post("/responses", json={"model": "support", "input": [{"type": "message", **said("hi")}]}).json()
    nullable = "incomplete_details previous_response_id instructions error reasoning max_output_tokens max_tool_calls"
    assert {name: body[name] for name in nullable.split()} == dict.fromkeys(nullable.split())
    assert {"safety_identifier", "prompt_cache_key", "tools", "tool_choice", "truncation", "service_tier"} <= set(body)
    for name in ("temperature", "top_p", "presence_penalty", "frequency_penalty", "top_logprobs"):
        assert isinstance(body[name], int | float)
    assert (type(body["created_at"]), type(body["completed_at"])) == (int, int)
    assert (body["store"], body["background"], body["text"]) == (True, False, {"format": {"type": "text"}})


def test_a_branch_sees_only_its_ancestors(ask, agent):
    root = ask(model=agent, input="root")
    ask(model=agent, input="left", previous_response_id=root.id)
    right = ask(model=agent, input="right", previous_response_id=root.id)
    assert (right.output_text, right.previous_response_id) == ("heard: root | right", root.id)


def test_instructions_last_one_turn_and_a_developer_message_stays(client, model):
    input = [{"role": "developer", "content": "Be kind."}, said("a"), {"role": "assistant", "content": "b"}, said("c")]
    first = client.responses.create(model="support", input=input, instructions="Be brief.")
    client.responses.create(model="support", input="d", previous_response_id=first.id)
    assert [request.texts("system") for request in model.requests] == [["Be brief.\n\nBe kind."], ["Be kind."]]
    assert (first.output_text, first.instructions) == ("heard: a | c", "Be brief.")


def test_options_reach_the_model_and_are_repeated(client, model, agent):
    options = {"temperature": 0, "top_p": 0.5, "max_output_tokens": 99, "parallel_tool_calls": False}
    choice = {"type": "function", "name": "weather"}
    response = client.responses.create(model=agent, input="hi", tools=TOOLS, tool_choice=choice, **options)
    sent = model.requests[0].body
    assert (sent["temperature"], sent["top_p"], sent["parallel_tool_calls"]) == (0, 0.5, False)
    assert sent.get("max_output_tokens", sent.get("max_completion_tokens")) == 99
    assert sent["tool_choice"].get("function", sent["tool_choice"])["name"] == "weather"
    assert response.to_dict().items() >= (options | {"tool_choice": choice}).items()


def test_allowed_tools_leaves_only_those_of_the_clients_tools(client, model):
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "weather"}]}
    tools = [*TOOLS, {"type": "function", "name": "clock"}]
    client.responses.create(model="support", input="hi", tools=tools, tool_choice=choice)
    assert sorted(model.requests[0].tools) == ["refund", "track", "weather"]


def test_reasoning_is_an_item_before_the_answer(ask, model):
    response = ask(model="thinker", input="/reason let me think\n/say done", reasoning={"effort": "low"})
    assert kinds(response.output) == ["reasoning", "message"]
    assert (response.output[0].summary[0].text, response.output_text) == ("let me think", "done")
    assert response.usage.output_tokens_details.reasoning_tokens == 3
    assert model.requests[0].body["reasoning"] == {"effort": "low"}


def test_an_answer_that_hits_the_length_is_incomplete(ask, agent):
    response = ask(model=agent, input="/say half an\n/length")
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (response.output[0].status, response.output_text) == ("incomplete", "half an")


def test_structured_output_parses_plain_and_streamed(client, model, agent):
    class City(BaseModel):
        name: str

    request = {"model": agent, "input": '/say {"name": "Oslo"}', "text_format": City}
    assert client.responses.parse(**request).output_parsed == City(name="Oslo")
    with client.responses.stream(**request) as stream:
        assert stream.get_final_response().output_parsed == City(name="Oslo")
    for request in model.requests:
        format = request.body["text"]["format"] if "text" in request.body else request.body["response_format"]
        assert format.get("json_schema", format)["schema"]["required"] == ["name"]


def test_a_server_tool_is_shown_as_done_and_a_client_tools_call_appears_once(ask, agent):
    done = ask(model=agent, input=TRACK, tools=TOOLS)
    assert kinds(done.output) == ["mcp_call", "message"]
    assert (done.output[0].name, done.output[0].output) == ("track", "A1 is on its way")
    asked = ask(model=agent, input='/call weather {"city": "Oslo"}\n/call weather {"city": "Rome"}', tools=TOOLS)
    assert [call.arguments for call in asked.output] == ['{"city": "Oslo"}', '{"city": "Rome"}']
    answers = [result(call, text) for call, text in zip(asked.output, ["cold", "warm"], strict=True)]
    answered = ask(model=agent, input=answers, tools=TOOLS, previous_response_id=asked.id)
    assert answered.output_text == "results: cold | warm"


def test_a_server_tool_that_raises_is_a_failed_call_with_none_of_its_text(ask):
    response = ask(model="support", input='/call track {"order": "broken"}')
    assert (response.output[0].status, response.output[0].error.type) == ("failed", "mcp_tool_execution_error")
    assert "private-detail" not in response.to_json()


def test_earlier_output_is_accepted_as_input_and_runs_nothing(ask, rig, model, agent):
    input = [said(f"/reason hm\n{TRACK}")]
    input += [*ask(model=agent, input=input, store=False).output, said("/call weather\n/call weather")]
    calls = ask(model=agent, input=input, tools=TOOLS, store=False).output
    input += [*calls, *(result(call, "sunny") for call in calls)]
    assert ask(model=agent, input=input, tools=TOOLS, store=False).output_text == "results: sunny | sunny"
    assert model.requests[-1].texts("tool") == ["A1 is on its way", "sunny", "sunny"]
    assert rig.ran == ["track A1"]


def test_new_text_while_a_call_is_unanswered_gives_the_model_a_valid_transcript(client, agent):
    asked = client.responses.create(model=agent, input="/call weather", tools=TOOLS)
    response = client.responses.create(model=agent, input="/say moving on", previous_response_id=asked.id)
    assert response.output_text == "moving on"


def test_an_item_reference_is_the_callers_stored_item_and_unknown_to_another(client, stranger, model):
    first = client.responses.create(model="support-on-responses", input=f"/reason hm\n{TRACK}")
    ids = [item.id for item in (*client.responses.input_items.list(first.id), *first.output)]
    input = [*({"type": "item_reference", "id": id} for id in ids[:-1]), {"id": ids[-1]}, said("next")]
    client.responses.create(model="support", input=input)
    assert [role for role, _ in model.requests[-1].messages] == ["user", "call", "tool", "assistant", "user"]
    assert model.requests[-1].texts("assistant") == [first.output_text]
    assert refusal(404, stranger.responses.create, model="support", input=input).param == "input[0].id"


def test_references_cannot_add_up_to_more_than_a_request_may_hold(client):
    first = client.responses.create(model="support", input="x" * 1_000_000)
    reference = {"type": "item_reference", "id": client.responses.input_items.list(first.id).data[0].id}
    assert "20 MB" in refusal(413, client.responses.create, model="support", input=[reference] * 25).message


def test_images_and_files_reach_the_model_and_are_listed(client, model, agent):
    content = [
        {"type": "input_image", "image_url": f"data:image/png;base64,{PIXEL}", "detail": "low"},
        {"type": "input_image", "image_url": f"{model.url}/picture"},
        {"type": "input_file", "filename": "a.pdf", "file_data": base64.b64encode(b"%PDF-1.4").decode()},
        {"type": "input_file", "filename": "a.csv", "file_data": base64.b64encode(b"a,b").decode()},
    ]
    response = client.responses.create(model=agent, input=[said(content)])
    sent = str(model.requests[0].body)
    for expected in (PIXEL, "'detail': 'low'", "/picture", "data:application/pdf;base64,JVBERi0xLjQ=", "a,b"):
        assert expected in sent
    listed = client.responses.input_items.list(response.id).data[0].content
    assert kinds(listed) == ["input_image", "input_image", "input_file", "input_text"]


def test_a_file_in_the_output_is_a_citation(ask):
    response = ask(model="draw", input="a dot")
    citation = response.output[1].content[0].annotations[0]
    assert (response.output_text, citation.title, citation.url) == (
        "Here.",
        "dot.png",
        f"data:image/png;base64,{PIXEL}",
    )


def test_store_false_leaves_nothing_to_get_or_continue(ask, client):
    response = ask(model="support", input="secret", store=False)
    assert (response.store, response.agentfn["conversation_id"]) == (False, None)
    refusal(404, client.responses.retrieve, response.id)
    error = refusal(404, client.responses.create, model="support", input="x", previous_response_id=response.id)
    assert error.param == "previous_response_id"


def test_an_idempotency_key_runs_once_and_refuses_another_body(ask, client, model):
    request = {"model": "support", "extra_headers": {"Idempotency-Key": "k1"}}
    first, again = ask(input="hi", **request), ask(input="hi", **request)
    assert (again.to_dict(), len(model.requests)) == (first.to_dict(), 1)
    assert refusal(409, client.responses.create, input="other", **request).param == "Idempotency-Key"


def test_nulls_case_and_fields_that_change_nothing_give_the_same_request(http, model):
    nulls = "instructions previous_response_id conversation tools tool_choice text metadata store include prompt"
    untidy = {
        **dict.fromkeys(nulls.split()),
        "model": " LOCKED ",
        "input": [None, {"type": "Message", "role": "USER", "id": None, "content": [{"type": "text", "text": "hi"}]}],
        "reasoning": {"summary": "auto", "effort": None},
        "truncation": "disabled",
        "service_tier": "auto",
        "parallel_tool_calls": True,
        "top_logprobs": 0,
        "user": "u",
        "prompt_cache_key": "k",
        "something_new": {"a": 1},
    }
    for body in ({"model": "locked", "input": "hi"}, untidy):
        assert http.post("/responses", json=body).json()["status"] == "completed"
    assert model.requests[0].body == model.requests[1].body


def test_a_deleted_response_is_gone_and_later_turns_no_longer_see_it(client):
    first = client.responses.create(model="support", input="one")
    second = client.responses.create(model="support", input="/say two", previous_response_id=first.id)
    client.responses.delete(first.id)
    refusal(404, client.responses.retrieve, first.id)
    third = client.responses.create(model="support", input="three", previous_response_id=second.id)
    assert third.output_text == "heard: /say two | three"


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_input_items_come_in_pages(client, order):
    response = client.responses.create(model="support", input=[said(str(n)) for n in range(7)])
    page = client.responses.input_items.list(response.id, limit=3, order=order)
    assert (len(page.data), page.has_more) == (3, True)
    assert "".join(item.content[0].text for item in page) == ("0123456" if order == "asc" else "6543210")


def test_a_foreground_response_replays_whole_and_takes_no_cursor(client, http):
    response = client.responses.create(model="support", input=TRACK)
    events = parse_events(http.get(f"/responses/{response.id}?stream=true").text)
    assert events[-1]["response"] == response.to_dict()
    assert refusal(400, client.responses.retrieve, response.id, stream=True, starting_after=2).param == "starting_after"


def test_models_are_the_targets_that_the_caller_may_use(client, stranger):
    names = [model.id for model in client.models.list()]
    assert {"support", "review", "chat-only"} <= set(names)
    assert [model.id for model in stranger.models.list() if model.id not in names] == ["private"]
    assert client.models.retrieve("support").description == "Helps with orders."
    assert client.models.retrieve("chat-only").id == "chat-only"
    assert "mcp-only" not in names
    assert refusal(404, client.models.retrieve, "mcp-only").param == "model"
    refusal(403, client.models.retrieve, "private")
    assert refusal(404, client.responses.create, model="chat-only", input="hi").param == "model"
