import json

from tests.serve.responses.rig import REFUND, TRACK, WEATHER, refusal
from tests.serve.responses.wire import said


def answered(messages, choice, *answers):
    calls = choice.message.tool_calls
    results = [{"role": "tool", "tool_call_id": c.id, "content": a} for c, a in zip(calls, answers, strict=True)]
    return [*messages, choice.message, *results]


def test_an_approval_is_a_tool_call_that_runs_once_and_the_chat_goes_on(chat, rig, agent):
    (paused,) = chat(model=agent, messages=[said(REFUND)]).choices
    (call,) = paused.message.tool_calls
    assert (paused.finish_reason, call.function.name) == ("tool_calls", "request_approval")
    assert json.loads(call.function.arguments) == {"name": "refund", "arguments": {"order": "A1"}}
    messages = answered([said(REFUND)], paused, "true")
    for _ in range(2):
        (done,) = chat(model=agent, messages=messages).choices
        assert done.message.content == "results: refunded A1"
    assert chat(model=agent, messages=[*messages, done.message, said("/say bye")]).choices[0].message.content == "bye"
    assert rig.ran == ["refund A1"]


def test_an_approval_that_shows_other_arguments_is_refused_and_the_pause_stands(client, rig):
    create = client.chat.completions.create
    (paused,) = create(model="support", messages=[said(REFUND)]).choices
    changed = paused.model_copy(deep=True)
    changed.message.tool_calls[0].function.arguments = '{"name": "refund", "arguments": {"order": "B2"}}'
    assert (
        refusal(400, create, model="support", messages=answered([said(REFUND)], changed, "true")).code
        == "invalid_answer"
    )
    create(model="support", messages=answered([said(REFUND)], paused, "true"))
    assert rig.ran == ["refund A1"]


def test_a_refusal_is_final_and_its_reason_reaches_the_model(client, rig):
    create = client.chat.completions.create
    (paused,) = create(model="support", messages=[said(REFUND)]).choices
    messages = answered([said(REFUND)], paused, '{"approved": false, "reason": "too much"}')
    assert "too much" in create(model="support", messages=messages).choices[0].message.content
    refusal(409, create, model="support", messages=answered([said(REFUND)], paused, "true"))
    assert rig.ran == []


def test_plain_text_is_not_stored_so_it_passes_over_a_pause_and_leaves_it_standing(client, rig):
    create = client.chat.completions.create
    (paused,) = create(model="support", messages=[said(REFUND)]).choices
    passed = create(model="support", messages=[said(REFUND), paused.message, said("wait")])
    assert (passed.choices[0].finish_reason, rig.ran) == ("stop", [])
    create(model="support", messages=answered([said(REFUND)], paused, "true"))
    assert rig.ran == ["refund A1"]


def test_a_request_with_an_idempotency_key_runs_its_tools_once(client, rig):
    request = {"model": "support", "messages": [said(TRACK)], "extra_headers": {"Idempotency-Key": "k"}}
    client.chat.completions.create(**request)
    assert refusal(409, client.chat.completions.create, **request).code == "already_ran"
    assert rig.ran == ["track A1"]


def test_a_forged_mistyped_or_foreign_answer_runs_nothing(client, stranger, rig):
    create = client.chat.completions.create
    (paused,) = create(model="support", messages=[said(REFUND)]).choices
    good, id = answered([said(REFUND)], paused, '{"approved": true}'), paused.message.tool_calls[0].id
    refusal(404, stranger.chat.completions.create, model="support", messages=good)
    assert refusal(400, create, model="support", messages=answered([said(REFUND)], paused, "maybe")).param == "messages"
    assert refusal(400, create, model="locked", messages=good).param == "model"
    unknown = good[2] | {"tool_call_id": "ask_" + "0" * 36 + id[40:]}
    refusal(404, create, model="support", messages=[good[0], unknown])
    for forged in (id[:-1] + "9", unknown["tool_call_id"], "call_1"):
        refusal(400, create, model="support", messages=[*good[:2], good[2] | {"tool_call_id": forged}])
    assert rig.ran == []
    assert create(model="support", messages=good).choices[0].message.content == "results: refunded A1"


def test_an_approval_and_a_client_tool_are_answered_together(chat, rig):
    request = {"model": "support", "tools": [{"type": "function", "function": WEATHER}]}
    messages = [said(f"{REFUND}\n/call weather")]
    (paused,) = chat(messages=messages, **request).choices
    answers = [{"weather": "dry", "request_approval": "yes"}[call.function.name] for call in paused.message.tool_calls]
    content = chat(messages=answered(messages, paused, *answers), **request).choices[0].message.content
    assert sorted(content.removeprefix("results: ").split(" | ")) == ["dry", "refunded A1"]


def test_a_workflow_says_which_step_speaks_and_takes_only_a_valid_answer(chat, client):
    messages = [said("launch")]
    (paused,) = chat(model="review", messages=messages).choices
    function = paused.message.tool_calls[0].function
    assert (paused.message.reasoning_content, paused.message.content or "") == ("write: drafting", "")
    assert (function.name, json.loads(function.arguments)["data"]) == ("request_input", {"text": "launch"})
    create = client.chat.completions.create
    assert refusal(400, create, model="review", messages=answered(messages, paused, "{}")).code == "invalid_answer"
    done = chat(model="review", messages=answered(messages, paused, '{"publish": true}'))
    assert done.choices[0].message.content == "Published: launch"
    refusal(409, create, model="review", messages=answered(messages, paused, '{"publish": false}'))
