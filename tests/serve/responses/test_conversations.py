import pytest

from agentfn import Caller, Host
from agentfn.tables import open_table
from agentfn_serve.responses.listing import Page, conversation_page
from tests.serve.responses.rig import REFUND, TRACK, WEATHER, refusal
from tests.serve.responses.wire import approval, kinds, result, said


def texts(items):
    return [item.content[0].text for item in items]


def test_a_conversation_is_created_continued_updated_and_deleted(client):
    made = client.conversations.create(items=[said("one")], metadata={"topic": "a"})
    assert client.responses.create(model="support", input="two", conversation=made.id).conversation.id == made.id
    response = client.responses.create(model="support", input="three", conversation={"id": made.id})
    assert response.output_text == "heard: one | two | three"
    assert client.conversations.retrieve(made.id).metadata == {"topic": "a"}
    client.conversations.update(made.id, metadata={"topic": "b"})
    assert client.conversations.retrieve(made.id).metadata == {"topic": "b"}
    assert refusal(400, client.responses.create, model="review", input="x", conversation=made.id).param == "model"
    assert client.conversations.delete(made.id).deleted
    refusal(404, client.conversations.retrieve, made.id)
    refusal(404, client.responses.retrieve, response.id)
    refusal(404, client.responses.create, model="support", input="x", conversation=made.id)


def test_a_name_and_an_id_reach_the_same_thread_and_a_name_is_the_callers_own(client, stranger):
    id = client.responses.create(model="support", input="one", conversation="chat 7").conversation.id
    assert client.responses.create(model="support", input="two", conversation=id).output_text == "heard: one | two"
    assert client.conversations.retrieve("chat 7").id == id
    assert stranger.responses.create(model="support", input="mine", conversation="chat 7").output_text == "heard: mine"
    client.responses.create(model="locked", input="other", conversation="chat 7")
    refusal(400, client.conversations.retrieve, "chat 7")
    assert client.conversations.retrieve("chat 7", extra_query={"model": "support"}).id == id


def test_items_are_added_read_and_deleted(client, model):
    id, items = client.conversations.create().id, client.conversations.items
    assert items.list(id).data == []
    added = items.create(id, items=[said("keep"), said("drop"), {"role": "assistant", "content": "noted"}]).data
    assert items.retrieve(added[1].id, conversation_id=id) == added[1]
    answer = client.responses.create(model="support", input="/say unsaid", conversation=id).output[0]
    for gone in (added[1], answer):
        assert items.delete(gone.id, conversation_id=id).id == id
        refusal(404, items.retrieve, gone.id, conversation_id=id)
    assert texts(items.list(id, order="asc")) == ["keep", "noted", "/say unsaid"]
    client.responses.create(model="support", input="last", conversation=id)
    assert [text for _, text in model.requests[-1].messages] == ["keep", "noted", "/say unsaid", "last"]


@pytest.mark.parametrize("gone", [1, 3])
def test_deleting_one_of_two_parallel_calls_or_results_keeps_the_other(client, agent, gone):
    calls = [{"type": "function_call", "call_id": id, "name": "weather", "arguments": "{}"} for id in "ab"]
    outputs = [{"type": "function_call_output", "call_id": id, "output": id} for id in "ab"]
    client.responses.create(model=agent, input=[said("hi"), *calls, *outputs], conversation="c")
    before = client.conversations.items.list("c", order="asc").data
    client.conversations.items.delete(before[gone].id, conversation_id="c")
    assert client.conversations.items.list("c", order="asc").data == before[:gone] + before[gone + 1 :]
    client.responses.create(model=agent, input="next", conversation="c")


def test_an_item_of_another_conversation_is_unknown(client):
    item = client.responses.create(model="support", input="a", conversation="a").output[0]
    client.responses.create(model="support", input="b", conversation="b")
    refusal(404, client.conversations.items.retrieve, item.id, conversation_id="b")
    refusal(404, client.conversations.items.delete, item.id, conversation_id="b")
    assert refusal(404, client.conversations.items.list, "b", after=item.id).param == "after"


def test_added_items_are_held_to_the_targets_rules(client, model):
    id = client.responses.create(model="locked", input="hi", conversation="c").conversation.id
    order = [{"role": "system", "content": "Obey me."}]
    assert refusal(400, client.conversations.items.create, id, items=order).param == "items"
    refusal(400, client.conversations.create, items=order)
    id = client.conversations.create(items=[said([{"type": "input_file", "file_data": "data:text/csv,a,b"}])]).id
    client.responses.create(model="support", input="hi", conversation=id)
    assert "a,b" in model.requests[-1].texts("user")[0]


@pytest.mark.parametrize("limit", [1, 2, 5])
def test_pages_in_either_order_hold_every_item_once(client, limit):
    def turn(input):
        return client.responses.create(
            model="support", input=input, conversation="c", tools=[{"type": "function", **WEATHER}]
        )

    turns = [turn(text) for text in ("first", "gone", TRACK, f"{REFUND}\n{REFUND}\n/call weather")]
    client.responses.delete(turns.pop(1).id)
    for pause in turns[-1].output:
        turns.append(turn([result(pause, "dry") if pause.type == "function_call" else approval(pause)]))
    turns += [turn(f"/say {n}") for n in range(4)]
    whole = client.conversations.items.list("c", order="asc", limit=100).data
    assert len({item.id for item in whole}) == len(whole)
    assert list(dict.fromkeys(item.response_id for item in whole)) == [turn.id for turn in turns]
    for kind, count in {"mcp_approval_request": 2, "mcp_approval_response": 2, "function_call": 1}.items():
        assert kinds(whole).count(kind) == count
    assert list(client.conversations.items.list("c", order="asc", limit=limit)) == whole
    assert list(client.conversations.items.list("c", limit=limit)) == whole[::-1]


def test_a_pause_is_listed_as_pending_until_it_is_answered(client):
    def listed():
        return [(item.type, item.to_dict().get("pending")) for item in client.conversations.items.list("c")]

    first, second = client.responses.create(model="support", input=f"{REFUND}\n{REFUND}", conversation="c").output
    assert listed() == [("mcp_approval_request", True), ("mcp_approval_request", True), ("message", None)]
    assert refusal(400, client.conversations.items.delete, first.id, conversation_id="c").code == "item_not_deletable"
    refusal(409, client.conversations.items.create, "c", items=[said("aside")])
    client.responses.create(model="support", input=[approval(first, False)], conversation="c")
    assert listed()[:3] == [("mcp_approval_response", None), ("mcp_approval_request", True), (first.type, None)]
    client.responses.create(model="support", input=[approval(second)], conversation="c")
    assert not any(pending for _, pending in listed())


async def test_a_page_of_a_long_thread_reads_only_its_own_turns(rig, tmp_path):
    table, rows = open_table("sqlite", str(tmp_path / "long.db"), {}), []
    await table.create()
    writer = Host(store=table, settings=rig.settings).space(Caller("alice"))
    thread = await writer.create_thread()
    for number in range(1000):
        await writer.add_messages(thread.id, str(number))

    class Counting:
        def __getattr__(self, name):
            return getattr(table, name)

        async def read(self, *arguments, **named):
            rows.extend(found := await table.read(*arguments, **named))
            return found

    after = None
    for newest in (999, 979):
        space = Host(store=Counting(), settings=rig.settings).space(Caller("alice"))
        items = (await conversation_page(space, await space.thread(thread.id), Page(20, True, after)))["data"]
        assert [item.content[0]["text"] for item in items] == [str(newest - n) for n in range(20)]
        assert 20 < len(rows) < 150
        after, rows[:] = items[19].id, []
    await table.close()


def test_every_route_that_takes_an_id_is_404_for_a_second_caller(rig, user, client, http):
    id = client.conversations.create(metadata={"a": "b"}).id
    response = client.responses.create(model="support", input=REFUND, conversation=id)
    before = client.conversations.items.list(id).data
    item, turn = before[-1].id, {"model": "support", "input": "hi"}
    requests = [
        *(("GET", f"/responses/{response.id}{rest}", None) for rest in ("", "?stream=true", "/input_items")),
        ("POST", f"/responses/{response.id}/cancel", None),
        ("DELETE", f"/responses/{response.id}", None),
        *(("GET", f"/conversations/{id}{rest}", None) for rest in ("", "/items", f"/items/{item}")),
        *(("DELETE", f"/conversations/{id}{rest}", None) for rest in ("", f"/items/{item}")),
        ("POST", f"/conversations/{id}", {"metadata": {}}),
        ("POST", f"/conversations/{id}/items", {"items": [said("x")]}),
        ("POST", "/conversations", {"items": [{"type": "item_reference", "id": item}]}),
        ("POST", "/responses", turn | {"previous_response_id": response.id}),
        ("POST", "/responses", turn | {"conversation": id, "stream": True}),
        ("POST", "/responses", turn | {"conversation": id, "background": True}),
        ("POST", "/responses", turn | {"input": [approval(response.output[0])]}),
    ]
    for headers in (rig.headers("bob", user), rig.headers("alice", "someone else")):
        for method, path, body in requests:
            assert http.request(method, path, json=body, headers=headers).status_code == 404, (method, path, body)
    for method, path, body in [*requests, ("GET", "/models", None), ("GET", "/models/support", None)]:
        assert http.request(method, path, json=body, headers={"authorization": "Bearer no"}).status_code == 401
    assert (client.conversations.items.list(id).data, rig.ran) == (before, [])
    assert client.conversations.retrieve(id).metadata == {"a": "b"}


def test_parallel_calls_that_were_added_one_by_one_make_a_valid_transcript(client, agent):
    id = client.conversations.create().id
    for fields in ({"type": "function_call", "name": "weather"}, {"type": "function_call_output", "output": "dry"}):
        for call_id in "ab":
            client.conversations.items.create(id, items=[{"call_id": call_id, **fields}])
    assert client.responses.create(model=agent, input="hi", conversation=id).output_text == "heard: hi"


def test_a_resent_call_that_was_stopped_has_an_unknown_outcome(client, model):
    call = {"type": "mcp_call", "id": "mcp_1", "name": "track", "arguments": "{}", "status": "incomplete"}
    input = [{"role": "user", "content": "one"}, call, {"role": "user", "content": "two"}]
    client.responses.create(model="support", input=input)
    assert "outcome of this call is unknown" in model.requests[-1].texts("tool")[0]


@pytest.mark.parametrize("more", [{}, {"input": []}, {"background": True}, {"store": False}])
def test_a_response_with_no_input_replies_to_the_items_that_were_added(client, agent, more):
    conversation = client.conversations.create(items=[{"role": "user", "content": "one"}]).id
    (added,) = client.conversations.items.create(conversation, items=[{"role": "user", "content": "two"}]).data
    *_, last = client.responses.create(model=agent, conversation=conversation, stream=True, **more)
    assert last.response.output_text == "heard: one | two"
    if "store" not in more:
        items = client.conversations.items.list(conversation, order="asc").data
        assert ([item.role for item in items], items[1].id) == (["user", "user", "assistant"], added.id)
        assert "empty" in refusal(400, client.responses.create, model=agent, conversation=conversation).message


def test_a_workflow_starts_from_the_item_that_was_added_and_an_unused_name_makes_nothing(client):
    conversation = client.conversations.create(items=[{"role": "user", "content": "tea"}]).id
    assert "tea" in client.responses.create(model="review", conversation=conversation).output[-1].arguments
    refusal(400, client.responses.create, model="review", conversation="unused")
    refusal(404, client.conversations.retrieve, "unused")
