import json

import pytest

from tests.serve.responses.rig import REFUND, TRACK, WEATHER, refusal
from tests.serve.responses.wire import approval, kinds, result, said, whole_stream


def test_an_approved_tool_runs_once_however_often_it_is_approved(ask, rig, agent):
    paused = ask(model=agent, input=REFUND)
    (request,) = paused.output
    assert (request.type, request.name, request.arguments) == ("mcp_approval_request", "refund", '{"order": "A1"}')
    assert rig.ran == []
    for _ in range(2):
        done = ask(model=agent, input=[approval(request)], previous_response_id=paused.id)
        assert (done.output[0].approval_request_id, done.output[0].output) == (request.id, "refunded A1")
        assert done.output_text == "results: refunded A1"
    assert rig.ran == ["refund A1"]


@pytest.mark.parametrize("answer", [lambda request: approval(request, False), lambda _: said("/say never mind")])
def test_a_refusal_or_plain_text_declines_for_good(client, rig, agent, answer):
    paused = client.responses.create(model=agent, input=REFUND)
    request = {"model": agent, "previous_response_id": paused.id}
    assert kinds(client.responses.create(input=[answer(paused.output[0])], **request).output) == ["message"]
    refusal(409, client.responses.create, input=[approval(paused.output[0])], **request)
    assert rig.ran == []


@pytest.mark.parametrize("approve", [True, False])
def test_a_client_that_resends_everything_can_answer_and_go_on(ask, rig, model, approve):
    input = [said(REFUND)]
    (request,) = ask(model="support", input=input).output
    input += [request.to_dict(), approval(request, approve)]
    input += [*ask(model="support", input=input).output, said("/say bye")]
    assert ask(model="support", input=input).output_text == "bye"
    assert rig.ran == (["refund A1"] if approve else [])
    assert model.requests[-1].texts("user") == [REFUND, "/say bye"]


def test_an_approval_that_shows_other_arguments_is_refused_and_the_pause_stands(client, rig):
    create = client.responses.create
    (request,) = create(model="support", input=REFUND).output
    changed = {"arguments": '{"order": "B2"}'}
    for input in ([request.to_dict() | changed, approval(request)], [approval(request) | changed]):
        assert refusal(400, create, model="support", input=input).code == "invalid_answer"
    assert rig.ran == []
    assert create(model="support", input=[approval(request)]).output_text == "results: refunded A1"


def test_the_reason_for_a_refusal_reaches_the_model(ask, agent):
    (request,) = ask(model=agent, input=REFUND).output
    assert "too much" in ask(model=agent, input=[approval(request, False) | {"reason": "too much"}]).output_text


def test_cancelling_a_paused_response_withdraws_its_pause(client, rig):
    paused = client.responses.create(model="support", input=REFUND)
    assert client.responses.cancel(paused.id).status == "cancelled"
    refusal(409, client.responses.create, model="support", input=[approval(paused.output[0])])
    assert rig.ran == []


def test_an_idempotency_key_holds_for_a_response_that_is_not_stored(client, rig):
    request = {"model": "support", "input": TRACK, "store": False, "extra_headers": {"Idempotency-Key": "k"}}
    client.responses.create(**request)
    assert refusal(409, client.responses.create, **request).code == "already_ran"
    assert rig.ran == ["track A1"]


def test_an_approval_and_a_client_tool_are_answered_together(ask, rig, agent):
    request = {"model": agent, "conversation": "c", "tools": [{"type": "function", **WEATHER}]}
    pauses = {item.type: item for item in ask(input=f"{REFUND}\n/call weather", **request).output}
    done = ask(input=[result(pauses["function_call"], "dry"), approval(pauses["mcp_approval_request"])], **request)
    assert sorted(done.output_text.removeprefix("results: ").split(" | ")) == ["dry", "refunded A1"]
    assert rig.ran == ["refund A1"]


def test_a_forged_unknown_or_mistyped_answer_runs_nothing_and_keeps_the_pause(client, rig):
    (request,) = client.responses.create(model="support", input=REFUND, conversation="c").output
    (other,) = client.responses.create(model="support", input=REFUND, conversation="d").output
    good = approval(request)
    for param, input in [
        ("input", [approval(other)]),
        ("input", [good | {"approval_request_id": request.id[:-1] + "7"}]),
        ("input[0].approval_request_id", [good | {"approval_request_id": "mcpr_1"}]),
        ("input[0].approve", [good | {"approve": "yes"}]),
        ("input[0].approve", [good | {"approve": None}]),
        ("input[1].approve", [good, approval(request, False)]),
        ("input", [{"type": "function_call_output", "call_id": request.id, "output": "perhaps"}]),
    ]:
        assert refusal(400, client.responses.create, model="support", input=input, conversation="c").param == param
    assert rig.ran == []
    client.responses.create(model="support", input=[good], conversation="c")
    client.responses.create(model="support", input="later", conversation="c")
    assert refusal(400, client.responses.create, model="support", input=[good], conversation="c").param == "input"
    assert rig.ran == ["refund A1"]


def test_a_pause_under_store_false_names_store(client):
    assert refusal(400, client.responses.create, model="support", input=REFUND, store=False).param == "store"


def test_after_an_approved_tool_and_a_failed_model_the_model_sees_the_real_result(client, rig, model):
    request = {"model": "support", "conversation": "c"}
    (pause,) = client.responses.create(input=f"{REFUND}\n/fail-after-tool 500", **request).output
    error = refusal(502, client.responses.create, input=[approval(pause)], **request)
    assert error.response.headers["x-should-retry"] == "false"
    client.responses.create(input="did it work?", **request)
    assert (model.requests[-1].texts("tool"), rig.ran) == (["refunded A1"], ["refund A1"])


def test_a_workflow_shows_progress_asks_and_takes_only_a_valid_answer(ask, client):
    paused = ask(model="review", input="launch", conversation="c")
    progress, call = paused.output
    assert (progress.type, progress.author, progress.summary[0].text) == ("reasoning", "write", "drafting")
    assert (paused.output_text, paused.agentfn["steps"], call.name) == ("", ["write", "review"], "request_input")
    arguments = json.loads(call.arguments)
    assert (arguments["data"], arguments["response_schema"]["required"]) == ({"text": "launch"}, ["publish"])
    as_approval = {"type": "mcp_approval_response", "approval_request_id": call.call_id, "approve": True}
    for wrong in (result(call, '{"publish": "soon"}'), result(call, "{"), as_approval):
        error = refusal(400, client.responses.create, model="review", input=[wrong], conversation="c")
        assert (error.code, error.param) == ("invalid_answer", "input")
    done = ask(model="review", input=[result(call, '{"publish": true}')], conversation="c")
    assert (done.output_text, done.output[0].author) == ("Published: launch", "review")
    (answer,) = client.responses.input_items.list(done.id)
    assert (answer.call_id, json.loads(answer.output)["publish"]) == (call.call_id, True)
    again = {"input": [result(call, '{"publish": false}')], "previous_response_id": paused.id}
    refusal(409, client.responses.create, model="review", **again)


def test_step_events_are_sent_only_on_request(http):
    def steps(**more):
        body = {"model": "review", "input": "launch", "stream": True, **more}
        events = whole_stream(http.post("/responses", json=body).text)
        return [(event["name"], event["done"]) for event in events if event["type"] == "agentfn.step"]

    assert steps() == []
    assert steps(include=["agentfn.steps"]) == [("write", False), ("write", True), ("review", False), ("review", True)]


def test_a_result_after_a_refusal_is_its_reason_unless_a_call_waits_for_it(client, model):
    tools = [{"type": "function", "name": "locate", "parameters": {"type": "object", "properties": {}}}]
    asked = client.responses.create(model="support", input='/call refund {"order": "A1"}\n/call locate', tools=tools)
    request, call = sorted(asked.output, key=lambda item: item.type, reverse=True)
    refused = {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": False}
    results = [
        {"type": "function_call_output", "call_id": call_id, "output": text}
        for call_id, text in (("P9tITseJd39QAZE4", "too dear"), (call.call_id, "Oslo"))
    ]
    for sent, reason in ((results[1:], False), (results, True)):
        client.responses.create(model="support", previous_response_id=asked.id, input=[refused, *sent], tools=tools)
        heard = model.requests[-1].texts("tool")
        assert ("Oslo" in heard, "too dear" in str(heard)) == (True, reason)
