import copy
import json

import pytest

from tests.serve.agui.test_runs import LOCATE

YES, NO = {"approved": True}, {"approved": False}


def pay(receipt):
    return f"/call pay {json.dumps({'receipt': str(receipt)})}"


def test_an_approved_call_gets_its_result_under_the_id_that_the_interrupt_named(chat, model, receipt):
    talk = chat("shop")
    asked = talk.say(pay(receipt))
    (interrupt,) = asked.interrupts
    assert (interrupt["reason"], receipt.read_text()) == ("tool_call", "")
    assert interrupt["toolCallId"] == asked.of("TOOL_CALL_START")[0]["toolCallId"]
    run = talk.resume(interrupt, YES)
    assert run.of("TOOL_CALL_START") == []
    assert [(each["toolCallId"], each["content"]) for each in run.of("TOOL_CALL_RESULT")] == [(interrupt["id"], "paid")]
    talk.say("thanks")
    assert [role for role, _ in model.requests[-1].messages] == ["user", "call", "tool", "assistant", "user"]


@pytest.mark.parametrize("payload", [NO, None])
def test_a_declined_or_cancelled_call_does_not_run(chat, receipt, payload):
    talk = chat("shop")
    run = talk.resume(talk.say(pay(receipt)).interrupts[0], payload)
    assert run.last["outcome"] == {"type": "success"}
    assert [each["content"] for each in run.of("TOOL_CALL_RESULT")] == ["The call was declined."]
    assert talk.say("next").text.endswith("| next")
    assert receipt.read_text() == ""


def test_a_resume_that_is_sent_again_runs_the_tool_once(chat, model, receipt):
    talk = chat("shop")
    (interrupt,) = talk.say(pay(receipt)).interrupts
    before = copy.deepcopy(talk.messages)
    for messages in (before, before, []):
        talk.messages = messages
        assert talk.resume(interrupt, YES).text == "results: paid"
    assert (receipt.read_text(), model.requests[-1].texts("tool")) == ("paid\n", ["paid"])
    assert talk.resume(interrupt, NO).of("CUSTOM")[0]["name"] == "already_answered"


def test_a_resume_that_failed_after_its_tool_can_be_sent_again(chat, receipt):
    talk = chat("shop")
    (interrupt,) = talk.say(f"{pay(receipt)}\n/fail-after-tool context 1").interrupts
    assert talk.resume(interrupt, YES).last["type"] == "RUN_ERROR"
    assert talk.resume(interrupt, YES).text == "results: paid"
    assert talk.say("thanks").text.endswith("| thanks")
    assert receipt.read_text() == "paid\n"


@pytest.mark.parametrize("payload", ["perhaps", {}, {"approved": True, "editedArgs": {"receipt": "other"}}])
def test_a_bad_answer_is_a_run_error_and_keeps_the_interrupt(chat, receipt, payload):
    talk = chat("shop")
    (interrupt,) = talk.say(pay(receipt)).interrupts
    run = talk.resume(interrupt, payload)
    assert (run.kinds, run.last["code"], receipt.read_text()) == (["RUN_STARTED", "RUN_ERROR"], "invalid_answer", "")
    assert talk.resume(interrupt, YES).text == "results: paid"


@pytest.mark.parametrize("payload", [{"publish": True}, None])
def test_an_interrupt_cannot_be_answered_on_another_thread(chat, payload):
    first, second = chat("review"), chat("support")
    (interrupt,) = first.say("tea").interrupts
    second.say("one")
    last = second.resume(interrupt, payload).last
    assert last["code"] == "unknown_pause" if payload else last["outcome"] == {"type": "cancelled"}
    assert first.resume(interrupt, {"publish": True}).text == "Published: heard: tea"


def test_an_edit_may_cancel_the_interrupt_of_the_turn_that_it_replaces(chat, receipt):
    talk = chat("shop")
    talk.say("one")
    (interrupt,) = talk.say(pay(receipt)).interrupts
    talk.messages[2:] = [{**talk.messages[2], "content": "two"}]
    assert talk.resume(interrupt).text == "heard: one | two"


def test_one_resume_approves_one_call_cancels_another_and_brings_a_frontend_result(chat, model, receipt):
    talk = chat("shop")
    asked = talk.say(f"{pay(receipt)}\n{pay(receipt.with_name('other'))}\n/call locate", tools=[LOCATE])
    first, second = (interrupt["id"] for interrupt in asked.interrupts)
    locate = next(each for each in asked.of("TOOL_CALL_START") if each["toolCallName"] == "locate")
    talk.add("tool", "Oslo", toolCallId=locate["toolCallId"])
    resume = [
        {"interruptId": first, "status": "resolved", "payload": YES},
        {"interruptId": second, "status": "cancelled"},
    ]
    assert talk.run(resume=resume, tools=[LOCATE]).last["outcome"] == {"type": "success"}
    talk.say("thanks")
    assert len(results := model.requests[-1].texts("tool")) == 3
    assert {"paid", "Oslo"} < set(results)
    assert not receipt.with_name("other").exists()


def test_a_frontend_result_may_follow_the_resume(chat, receipt):
    talk = chat("shop")
    (interrupt,) = talk.say(f"{pay(receipt)}\n/call locate", tools=[LOCATE]).interrupts
    (call_id,) = talk.resume(interrupt, YES, tools=[LOCATE]).last["outcome"]["pendingToolCallIds"]
    talk.add("tool", "Oslo", toolCallId=call_id)
    assert talk.run(tools=[LOCATE]).text == "results: paid | Oslo"
    calls = [call["id"] for message in talk.messages for call in message.get("toolCalls", ())]
    assert sorted(calls) == sorted(each["toolCallId"] for each in talk.messages if each["role"] == "tool")
    assert len(calls) == 2


def test_a_workflows_request_has_its_data_and_schema_and_its_answer_can_be_replayed(chat, model):
    talk = chat("review")
    (interrupt,) = talk.say("tea").interrupts
    assert (interrupt["reason"], interrupt["metadata"]) == ("input_required", {"data": {"text": "heard: tea"}})
    assert "publish" in json.dumps(interrupt["responseSchema"])
    assert talk.resume(interrupt, {"publish": "maybe"}).last["code"] == "invalid_answer"
    before = copy.deepcopy(talk.messages)
    answered = talk.resume(interrupt, {"publish": True})
    assert answered.text == "Published: heard: tea"
    after, talk.messages = talk.messages, before
    talk.resume(interrupt, {"publish": True})
    assert talk.messages == after
    assert talk.say("coffee").interrupts[0]["metadata"] == {"data": {"text": "heard: coffee"}}


def test_a_cancelled_request_ends_the_workflow_for_good(chat):
    talk = chat("review")
    (interrupt,) = talk.say("tea").interrupts
    for _ in range(2):
        assert talk.resume(interrupt).last["outcome"] == {"type": "cancelled"}
    assert talk.resume(interrupt, {"publish": True}).last["outcome"] == {"type": "cancelled"}
    assert talk.say("coffee").interrupts[0]["metadata"] == {"data": {"text": "heard: coffee"}}


def test_a_new_message_may_come_with_a_cancelled_request(chat):
    talk = chat("review")
    (interrupt,) = talk.say("tea").interrupts
    talk.add("user", "coffee")
    assert talk.resume(interrupt).interrupts[0]["metadata"] == {"data": {"text": "heard: coffee"}}


def elsewhere(http, talk, input):
    """A turn on the same thread, by Responses."""
    body = {"model": talk.url.rpartition("/")[2], "conversation": talk.thread, "input": input}
    return http.post("/v1/responses", json=body).raise_for_status().json()


def approve(interrupt):
    return [{"type": "mcp_approval_response", "approval_request_id": interrupt["id"], "approve": True}]


@pytest.mark.parametrize(("payload", "message"), [(YES, None), (YES, "go"), (None, None), (None, "go")])
def test_a_replayed_resume_runs_nothing_and_drops_no_later_turn(chat, http, model, receipt, payload, message):
    talk = chat("shop")
    (interrupt,) = talk.say(pay(receipt)).interrupts
    if message:
        talk.add("user", message)
    before = copy.deepcopy(talk.messages)
    first = talk.resume(interrupt, payload)
    elsewhere(http, talk, "later")
    talk.messages = before
    assert (talk.resume(interrupt, payload).text, len(model.requests)) == (first.text, 3)
    assert talk.say("next").text.endswith("| later | next")


@pytest.mark.parametrize("payload", [YES, None])
@pytest.mark.parametrize("kept", [4, None])
def test_a_replay_completes_the_reply_that_the_page_has(chat, http, receipt, payload, kept):
    talk = chat("shop")
    (interrupt,) = talk.say(pay(receipt)).interrupts
    reply = talk.resume(interrupt, payload).text
    elsewhere(http, talk, "later")
    whole, talk.messages[-1]["content"] = copy.deepcopy(talk.messages), reply[:kept]
    talk.resume(interrupt, payload)
    assert talk.messages[: len(whole)] == whole
    assert talk.say("next").text.endswith("| later | next")


def test_a_cancel_from_a_client_that_keeps_only_its_own_messages_drops_no_turn(chat, http, model, receipt):
    talk = chat("shop")
    (interrupt,) = talk.say(pay(receipt)).interrupts
    elsewhere(http, talk, approve(interrupt))
    del talk.messages[1:]
    assert (talk.resume(interrupt).text, len(model.requests)) == ("results: paid", 2)


@pytest.mark.parametrize("payload", [YES, NO, None])
@pytest.mark.parametrize("message", [None, "next"])
def test_a_page_goes_on_from_an_approval_that_was_answered_elsewhere(chat, http, model, receipt, payload, message):
    talk = chat("shop")
    (interrupt,) = talk.say(pay(receipt)).interrupts
    elsewhere(http, talk, approve(interrupt))
    if message:
        talk.add("user", message)
    assert talk.resume(interrupt, payload).text.endswith(message or "results: paid")
    talk.say("thanks")
    assert (model.requests[-1].texts("tool"), receipt.read_text()) == (["paid"], "paid\n")


@pytest.mark.parametrize("payload", [YES, None])
def test_a_page_answers_what_is_left_when_one_approval_was_answered_elsewhere(chat, http, receipt, payload):
    talk = chat("shop")
    first, second = talk.say(f"{pay(receipt)}\n{pay(receipt.with_name('other'))}").interrupts
    elsewhere(http, talk, approve(first))
    answer = {"status": "resolved", "payload": payload} if payload else {"status": "cancelled"}
    run = talk.run(resume=[{"interruptId": each["id"], **answer} for each in (first, second)])
    assert run.last["outcome"] == {"type": "success"}
    assert (receipt.read_text(), receipt.with_name("other").exists()) == ("paid\n", bool(payload))


@pytest.mark.parametrize("payload", [{"publish": True}, {"publish": False}, None])
def test_a_page_goes_on_from_a_request_that_was_answered_elsewhere(chat, http, payload):
    talk = chat("review")
    (interrupt,) = talk.say("tea").interrupts
    elsewhere(http, talk, [{"type": "function_call_output", "call_id": interrupt["id"], "output": '{"publish":true}'}])
    assert talk.resume(interrupt, payload).text == "Published: heard: tea"
    assert talk.say("coffee").interrupts[0]["metadata"] == {"data": {"text": "heard: coffee"}}


def test_a_page_can_cancel_an_approval_whose_turn_failed(chat, receipt):
    talk = chat("shop")
    (interrupt,) = talk.say(f"{pay(receipt)}\n/fail-after-tool context 1").interrupts
    assert talk.resume(interrupt, YES).last["type"] == "RUN_ERROR"
    assert talk.resume(interrupt).last["outcome"] == {"type": "cancelled"}


@pytest.mark.parametrize("message", [None, "next"])
def test_a_page_goes_on_from_an_interrupt_that_was_erased(chat, http, receipt, message):
    talk = chat("shop")
    (interrupt,) = talk.say(pay(receipt)).interrupts
    http.delete("/v1/me/data").raise_for_status()
    assert '"cancelled"' in talk.resume(interrupt, YES).last["message"]
    if not message:
        assert talk.resume(interrupt).last["outcome"] == {"type": "cancelled"}
    talk.add("user", "next")
    assert (talk.resume(interrupt) if message else talk.run()).text.endswith("| next")
    assert receipt.read_text() == ""


@pytest.mark.parametrize("payload", [YES, NO])
def test_the_reply_to_an_answer_can_be_regenerated(chat, model, receipt, payload):
    talk = chat("shop")
    first = talk.resume(talk.say(pay(receipt)).interrupts[0], payload)
    talk.messages.pop()
    roles = [message["role"] for message in talk.messages]
    assert (talk.run().text, len(model.requests)) == (first.text, 3)
    assert [message["role"] for message in talk.messages] == [*roles, "assistant"]
    talk.say("thanks")
    assert [role for role, _ in model.requests[-1].messages] == ["user", "call", "tool", "assistant", "user"]
    assert receipt.read_text() == ("paid\n" if payload["approved"] else "")


def test_regenerating_after_a_workflows_answer_gives_its_reply_again(chat):
    talk = chat("review")
    talk.resume(talk.say("tea").interrupts[0], {"publish": True})
    talk.messages.pop()
    assert talk.run().text == "Published: heard: tea"


@pytest.mark.parametrize(("first", "second"), [(YES, NO), (NO, YES), (YES, YES)])
def test_a_second_tab_is_shown_what_was_decided_and_all_that_followed(chat, model, receipt, first, second):
    one = chat("shop")
    one.add("system", "Be brief.")
    (interrupt,) = one.say(pay(receipt)).interrupts
    two = chat("shop", thread=one.thread)
    two.messages = copy.deepcopy(one.messages[:1])
    assert two.run().interrupts == [interrupt]
    one.resume(interrupt, first)
    one.say("later")
    run = two.resume(interrupt, second)
    assert [each["value"] for each in run.of("CUSTOM")] == [{"interruptIds": [interrupt["id"]]}] * (first != second)
    assert (run.last["outcome"], two.messages) == ({"type": "success"}, one.messages)
    assert two.say("next").text.endswith("| later | next")
    assert receipt.read_text() == "paid\n" * first["approved"]


def test_an_answer_to_an_interrupt_that_a_message_passed_over_does_not_trap_the_page(chat, http, receipt):
    talk = chat("shop")
    (interrupt,) = talk.say(pay(receipt)).interrupts
    elsewhere(http, talk, "never mind")
    assert talk.resume(interrupt, YES).last["type"] == "RUN_FINISHED"
    assert (talk.say("next").text.endswith("| never mind | next"), receipt.read_text()) == (True, "")


@pytest.mark.parametrize("status", ["resolved", "cancelled"])
def test_the_reason_for_declining_reaches_the_model(chat, model, receipt, status):
    talk = chat("shop")
    (interrupt,) = talk.say(pay(receipt)).interrupts
    payload = {"approved": False, "reason": "too dear"}
    talk.run(resume=[{"interruptId": interrupt["id"], "status": status, "payload": payload}])
    assert "too dear" in model.requests[-1].texts("tool")[0]


def test_an_approval_whose_transcript_shows_other_arguments_is_refused_and_the_pause_stands(chat, receipt):
    talk = chat("shop")
    (interrupt,) = talk.say(pay(receipt)).interrupts
    function = talk.messages[-1]["toolCalls"][0]["function"]
    asked, function["arguments"] = function["arguments"], json.dumps({"receipt": str(receipt.with_name("other"))})
    assert (talk.resume(interrupt, YES).last["code"], receipt.read_text()) == ("invalid_answer", "")
    talk.messages[-1]["toolCalls"][0]["function"]["arguments"] = asked
    assert talk.resume(interrupt, YES).text == "results: paid"


def test_a_pause_from_another_protocol_is_resumed_with_its_message_stored_once(chat, http, model, receipt):
    talk = chat("shop")
    asked = elsewhere(http, talk, pay(receipt))["output"][-1]
    talk.add("user", pay(receipt))
    assert talk.resume(asked, YES).text == "results: paid"
    talk.say("next")
    assert model.requests[-1].texts("user") == [pay(receipt), "next"]
