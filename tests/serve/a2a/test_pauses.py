import json

import pytest
from a2a.types import a2a_pb2 as wire
from a2a.utils.errors import InvalidParamsError, UnsupportedOperationError

from tests.serve.a2a.clients import answer, data, fresh, get, pauses, send, settled, state, stream, streamed

REFUND = '/call refund {"order": "A1"}'
REFUNDED = "results: refunded A1 for alice"


async def test_an_approval_is_answered_in_another_process_under_the_same_task_id(connect, binding):
    task = await send(await connect("support", binding), REFUND, context_id=fresh())
    (pause,) = pauses(task)
    assert state(task) == "input_required"
    assert (pause["kind"], pause["name"], pause["arguments"]) == ("approval", "refund", {"order": "A1"})
    other = await connect("support", binding, on=1)
    done = await send(other, data({"approved": True}), task_id=task.id)
    assert (done.id, done.context_id, state(done), answer(done)) == (task.id, task.context_id, "completed", REFUNDED)
    kept = await get(other, task)
    assert (state(kept), answer(kept)) == ("completed", REFUNDED)
    assert [message.role for message in kept.history] == [wire.ROLE_USER, wire.ROLE_AGENT, wire.ROLE_USER]
    assert list((await get(other, task, history_length=1)).history) == [kept.history[-1]]


@pytest.mark.parametrize("reply", [data({"approved": False}), "yes"])
async def test_a_refusal_or_plain_text_declines(connect, model, reply):
    client = await connect()
    task = await send(client, REFUND)
    done = await send(client, reply, task_id=task.id)
    assert (done.id, state(done)) == (task.id, "completed")
    assert "refunded A1" not in str(model.requests[-1].body)


async def test_several_approvals_are_answered_by_id_one_at_a_time(connect):
    client = await connect()
    task = await send(client, REFUND + '\n/call refund {"order": "B2"}')
    first, second = pauses(task)
    with pytest.raises(InvalidParamsError, match="several things"):
        await send(client, data(True), task_id=task.id)
    task = await send(client, data({"answers": {first["id"]: True}}), task_id=task.id)
    assert pauses(task) == [second]
    done = await send(client, data({"answers": {second["id"]: True}}))
    assert (done.id, answer(done)) == (task.id, f"{REFUNDED} | refunded B2 for alice")


async def test_an_answer_sent_again_returns_the_task_and_a_new_one_is_refused(connect, model):
    client, message_id = await connect(), fresh()
    task = await send(client, REFUND)
    done = await send(client, data(True), task_id=task.id, message_id=message_id)
    assert await send(await connect(on=1), data(True), task_id=task.id, message_id=message_id) == done
    with pytest.raises(UnsupportedOperationError, match="has ended"):
        await send(client, data(True), task_id=task.id)
    assert len(model.requests) == 2


async def test_a_workflows_request_is_streamed_and_outlives_an_invalid_answer(connect, binding):
    client = await connect("review", binding, streaming=True)
    events = await stream(client, "/say We ship.")
    task, (pause,) = events[0].task, pauses(events[-1].status_update)
    assert (pause["data"], pause["responseSchema"]["required"]) == ({"text": "We ship."}, ["publish"])
    with pytest.raises(InvalidParamsError, match="still stands"):
        await stream(client, data({"publish": "perhaps"}), task_id=task.id)
    events = await stream(client, data({"publish": True}), task_id=task.id)
    assert (events[0].task.id, streamed(events)) == (task.id, "Published: We ship.")


async def test_the_request_outlives_an_invalid_answer_in_the_background_too(connect):
    client = await connect("review")
    task = await settled(client, await send(client, "/say We ship.", later=True))
    with pytest.raises(InvalidParamsError, match="does not fit"):
        await send(client, data({"publish": "perhaps"}), task_id=task.id, later=True)
    assert pauses(await get(client, task)) == pauses(task)
    done = await settled(client, await send(client, '{"publish": true}', task_id=task.id, later=True))
    assert answer(done) == "Published: We ship."


async def test_text_answers_a_request_for_text(connect):
    client = await connect("greet")
    task = await send(client, "hi")
    assert task.status.message.parts[0].text == "What is your name?"
    assert answer(await send(client, '{"a": 1}', task_id=task.id)) == 'Hello, {"a": 1}'


@pytest.mark.parametrize(("target", "ends"), [("support", "canceled"), ("greet", "completed")])
async def test_a_task_stops_waiting_when_its_thread_goes_on_without_it(connect, target, ends):
    client = await connect(target)
    task = await send(client, REFUND)
    assert (await send(client, "tea", context_id=task.context_id)).id != task.id
    assert state(await get(client, task)) == ends


async def test_a_task_cannot_be_moved_to_another_context(connect):
    client = await connect()
    task = await send(client, REFUND)
    with pytest.raises(InvalidParamsError, match="another context"):
        await send(client, data(True), task_id=task.id, context_id="other")


async def test_data_beside_text_is_the_answer(connect, model):
    client = await connect()
    task = await send(client, REFUND)
    with pytest.raises(InvalidParamsError, match="several data parts"):
        await send(client, data(True), data(False), task_id=task.id)
    await send(client, "ok", data({"approved": True}), task_id=task.id)
    assert model.requests[-1].messages[-2:] == [("tool", "refunded A1 for alice"), ("user", "ok")]
    client = await connect("review")
    task = await send(client, "/say We ship.")
    assert answer(await send(client, "ok", data({"publish": True}), task_id=task.id)) == "Published: We ship."


@pytest.mark.parametrize("named", [True, False])
async def test_data_with_only_the_context_answers_the_task_at_its_tip_and_can_be_retried(connect, model, named):
    client, message_id = await connect(), fresh()
    task = await send(client, REFUND, context_id=fresh() if named else "")
    done = await send(client, data({"approved": True}), context_id=task.context_id, message_id=message_id)
    assert (done.id, answer(done)) == (task.id, REFUNDED)
    assert (await send(client, data({"a": 1}), context_id=task.context_id)).id != task.id
    assert await send(client, data({"approved": True}), context_id=task.context_id, message_id=message_id) == done
    assert len(model.requests) == 3


async def test_a_retry_of_the_data_that_began_a_task_is_no_answer_to_it(connect):
    client, ids = await connect("review"), {"context_id": fresh(), "message_id": fresh()}
    task = await send(client, data({"publish": True}), **ids)
    assert (state(task), await send(client, data({"publish": True}), **ids)) == ("input_required", task)


async def test_text_never_approves_and_the_task_still_waits(connect, model):
    client = await connect()
    task = await send(client, REFUND)
    named = json.dumps({"answers": {pauses(task)[0]["id"]: "yes"}})
    for ids in ({}, {"context_id": task.context_id}):
        with pytest.raises(InvalidParamsError, match="`taskId`"):
            await send(client, named, **ids)
    for parts in ([named], ['{"approved": true}'], ['{"approve": true}'], [named, data({"note": 1})]):
        with pytest.raises(InvalidParamsError, match="Text cannot approve"):
            await send(client, *parts, task_id=task.id)
    assert pauses(await get(client, task)) == pauses(task)
    await send(client, '{"approved": true}', context_id=task.context_id)
    assert "refunded A1" not in str(model.requests[-1].body)


async def test_a_file_of_json_answers_as_data_does_and_is_otherwise_an_attachment(connect, binding, model):
    def file(text):
        return wire.Part(raw=text.encode("utf-8-sig"), media_type="Application/JSON; charset=utf-8")

    client = await connect("support", binding)
    await send(client, "read", file('{"approved": true}'))
    assert "approved" in str(model.requests[-1].body)
    task = await send(client, REFUND)
    with pytest.raises(InvalidParamsError, match="does not hold JSON"):
        await send(client, file("yes"), task_id=task.id)
    assert answer(await send(client, file('{"approved": true}'), task_id=task.id)) == REFUNDED


@pytest.mark.parametrize("form", [data, json.dumps])
async def test_the_reason_for_declining_reaches_the_model(connect, model, form):
    client = await connect()
    await send(client, form({"approved": False, "reason": "too dear"}), task_id=(await send(client, REFUND)).id)
    assert "too dear" in model.requests[-1].texts("tool")[0]


async def test_an_approval_with_other_arguments_is_refused_and_the_pause_stands(connect):
    client = await connect()
    task = await send(client, REFUND)
    with pytest.raises(InvalidParamsError, match="other arguments"):
        await send(client, data({"approved": True, "arguments": {"order": "B2"}}), task_id=task.id)
    assert pauses(await get(client, task)) == pauses(task)
    same = data({"approved": True, "arguments": {"order": "A1"}})
    assert answer(await send(client, same, task_id=task.id)) == REFUNDED


@pytest.mark.parametrize("by", ["conversation", "previous_response_id"])
async def test_a_task_waits_for_its_second_approval_when_the_first_came_through_responses(connect, a2a_http, model, by):
    client = await connect()
    task = await send(client, REFUND + '\n/call refund {"order": "B2"}')
    first, second = pauses(task)
    approval = {"type": "mcp_approval_response", "approval_request_id": first["id"], "approve": True}
    body = {"model": "support", by: task.context_id if by == "conversation" else task.id, "input": [approval]}
    a2a_http.post("/v1/responses", json=body).raise_for_status()
    waiting = await get(client, task)
    assert (state(waiting), pauses(waiting), len(model.requests)) == ("input_required", [second], 1)
    done = await send(client, data(True), task_id=task.id)
    assert (done.id, answer(done)) == (task.id, f"{REFUNDED} | refunded B2 for alice")
