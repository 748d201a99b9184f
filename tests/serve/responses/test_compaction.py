import base64
import zlib

import pytest

from tests.serve.responses.rig import refusal


def packed(client, **fields):
    (item,) = client.responses.compact(model="gpt-4.1", **fields).output
    return item.model_dump(exclude_none=True)


def user_says(text):
    return {"role": "user", "content": text}


def test_a_compaction_can_be_compacted_again_with_a_response_and_new_input(client, model):
    first = client.responses.create(model="support", input=[packed(client, input="one"), user_says("two")])
    again = packed(client, input=[packed(client, previous_response_id=first.id, input="three"), user_says("four")])
    reply = client.responses.create(model="support", input=[again, user_says("five")], store=False)
    assert reply.output_text == "heard: one | two | three | four | five"
    assert model.requests[-1].texts("assistant") == ["heard: one | two"]


def test_an_approval_can_be_answered_after_its_request_was_compacted(client, rig):
    asked = client.responses.create(model="support", input='/call refund {"order": "A1"}')
    approval = {"type": "mcp_approval_response", "approval_request_id": asked.output[-1].id, "approve": True}
    client.responses.create(model="support", input=[packed(client, previous_response_id=asked.id), approval])
    assert rig.ran == ["refund A1"]


def test_another_callers_response_and_input_that_no_turn_could_take_are_refused(client, stranger):
    mine = client.responses.create(model="support", input="one")
    refusal(404, packed, stranger, previous_response_id=mine.id)
    assert refusal(400, packed, client, input=[{"type": "nonsense"}]).body["param"] == "input[0].type"


def ours(text):
    return "agentfn1:" + base64.b64encode(zlib.compress(text)).decode()


@pytest.mark.parametrize(
    ("status", "content"),
    [(400, None), (400, "gAAAA"), (400, "agentfn1:é"), (400, ours(b"{}")), (400, ours(b"[" * 99)), (413, "large")],
)
def test_content_from_elsewhere_or_past_the_limits_is_refused(client, status, content):
    item = {"type": "compaction", "encrypted_content": ours(b" " * 21 * 2**20) if content == "large" else content}
    refusal(status, client.responses.create, model="support", input=[item, user_says("hi")])


def test_a_route_that_is_not_served_is_named(client):
    error = refusal(404, client.responses.input_tokens.count, model="support", input="hi")
    assert "POST /v1/responses/input_tokens" in error.message
    assert "POST /v1/embeddings" in refusal(404, client.embeddings.create, model="support", input="hi").message
