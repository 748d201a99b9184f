import sys

from agent_framework import Content, Message

from agentfn.transcript import settle


def calls(count):
    return [Message("assistant", [Content.from_function_call(f"c{n}", "f", arguments="{}")]) for n in range(count)]


def test_calls_in_a_row_become_one_message_that_is_copied_once():
    messages, copies = calls(5000), []
    sys.setprofile(
        lambda frame, event, _: event == "call" and frame.f_code.co_name == "with_contents" and copies.append(1)
    )
    try:
        made, results = settle(messages)
    finally:
        sys.setprofile(None)
    assert (len(made.contents), len(results.contents), len(copies)) == (5000, 5000, 1)
    assert len(messages[0].contents) == 1


def test_a_hosted_tools_result_stays_in_the_reply_that_called_it():
    search = Content.from_function_call("s", "web_search", arguments="{}", hosted=True, informational_only=True)
    reply = Message("assistant", [search, Content.from_function_result("s", result="found"), "So."])
    assert settle([reply]) == [reply]
