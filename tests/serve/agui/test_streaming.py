"""State and arguments reach the client while the run goes on."""

import json
import uuid

import pytest

from tests.serve.agui.test_interrupts import YES, pay
from tests.serve.agui.test_runs import LOCATE


def live(http, text, **fields):
    """A run's events, as they arrive."""
    body = {"threadId": uuid.uuid4().hex, "runId": "r", "messages": [{"id": "1", "role": "user", "content": text}]}
    with http.stream("POST", "/agui/shop", json=body | fields) as response:
        yield from (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


def test_state_is_sent_while_its_tool_runs_and_again_before_the_answer(http, tmp_path):
    signal, seen = tmp_path / "signal", []
    for event in live(http, f"/call count_up {json.dumps({'signal': str(signal)})}"):
        if event["type"] == "STATE_SNAPSHOT":
            signal.touch()
        if event["type"] in ("STATE_SNAPSHOT", "TOOL_CALL_RESULT"):
            seen.append(event.get("snapshot", "result"))
    assert seen == [{"progress": 1}, {"progress": 2}, "result"]


@pytest.mark.parametrize("name", ["add_item", "locate"])
def test_arguments_come_in_the_pieces_that_the_model_writes(chat, name):
    talk, arguments = chat("shop"), json.dumps({"item": "a long list of things " * 3})
    run = talk.say(f"/call {name} {arguments}", tools=[LOCATE])
    pieces = [event["delta"] for event in run.of("TOOL_CALL_ARGS")]
    assert (len(pieces) > 1, "".join(pieces), len(run.of("TOOL_CALL_START"))) == (True, arguments, 1)
    if name == "locate":
        assert run.last["outcome"]["pendingToolCallIds"] == [run.of("TOOL_CALL_START")[0]["toolCallId"]]


def test_a_call_that_waits_beside_an_approval_is_shown_once(chat, receipt):
    talk = chat("shop")
    talk.resume(talk.say(f'/call add_item {{"item": "tea"}}\n{pay(receipt)}').interrupts[0], YES)
    calls = [call["id"] for message in talk.messages for call in message.get("toolCalls", ())]
    assert sorted(calls) == sorted(each["toolCallId"] for each in talk.messages if each["role"] == "tool")
    assert (len(calls), talk.state) == (2, {"basket": ["tea"]})


def test_a_call_that_was_stopped_while_it_was_written_is_not_sent_to_the_model(chat, model):
    talk = chat("shop")
    talk.add("user", "one")
    function = {"name": "add_item", "arguments": '{"item": "te'}
    talk.add("assistant", "", toolCalls=[{"id": "c1", "type": "function", "function": function}])
    assert (talk.say("two").text, model.requests[-1].texts("call")) == ("heard: one | two", [])
