"""The promises, on real processes that are killed."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.process import wait_until

REFUND = '/call refund {"order": "A1"}'
also_behind_pgbouncer = pytest.mark.parametrize(
    "store_env", ["sqlite", "pgbouncer", "azure", "dynamodb"], indirect=True
)


def approval(response):
    (request,) = [item for item in response.output if item.type == "mcp_approval_request"]
    answer = {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": True}
    return {"model": response.model, "previous_response_id": response.id, "input": [answer]}


def ended(client, response_id):
    def look():
        response = client.responses.retrieve(response_id)
        return response.status not in ("queued", "in_progress") and response

    wait_until(look, "the turn to end")
    return look()


def test_a_thread_goes_on_when_one_of_two_processes_is_killed_in_a_turn(cluster, model):
    one, two = cluster.start(), cluster.start()

    def say(server, text, **where):
        return server.alice.responses.create(model="shop", input=text, **(where or {"conversation": "t"}))

    first, _, _ = say(one, "1"), say(two, "2"), say(one, "3")
    with ThreadPoolExecutor(8) as pool:
        killed = pool.submit(say, one, "/gate g")
        model.gate("g").wait()
        one.kill()
        with pytest.raises(openai.APIConnectionError):
            killed.result()
        assert say(two, "4").output_text == "heard: 1 | 2 | 3 | 4"
        three = cluster.start()
        assert say(three, "b", previous_response_id=first.id).output_text == "heard: 1 | b"
        list(pool.map(lambda n: say((two, three)[n % 2], f"m{n}"), range(8)))
    heard = say(two, "last").output_text.split(" | ")
    assert sorted(heard[4:-1]) == [f"m{n}" for n in range(8)]


@also_behind_pgbouncer
def test_an_approved_tool_runs_once_whoever_repeats_it_and_whoever_dies(cluster, model):
    servers = [cluster.start() for _ in range(3)]
    answer = approval(servers[0].alice.responses.create(model="shop", input=REFUND))
    with ThreadPoolExecutor(6) as pool:
        answered = list(pool.map(lambda n: servers[n % 2].alice.responses.create(**answer), range(6)))
        answered.append(servers[2].alice.responses.create(**answer))
        assert {response.output_text for response in answered} == {"results: refunded A1"}
        assert cluster.effects == ["refund"]
        with pytest.raises(openai.NotFoundError):
            servers[2].bob.responses.create(**answer)

        answer = approval(servers[0].alice.responses.create(model="shop", input=REFUND))
        cluster.hold("refund")
        pool.submit(servers[0].alice.responses.create, **answer)
        cluster.wait_for("refund", 2)
        servers[0].kill()
    cluster.release("refund")
    for server in servers[1:]:
        assert "outcome of this call is unknown" in server.alice.responses.create(**answer).output_text
    assert cluster.effects == ["refund", "refund"]


def test_each_kind_of_workflow_resumes_on_a_new_process(cluster, model):
    old = cluster.start()
    kinds = ["sequential", "concurrent", "handoff", "group-chat", "magentic"]
    answers = [approval(old.alice.responses.create(model=kind, input="the task")) for kind in kinds]
    asked = old.alice.responses.create(model="graph", input="go")
    old.kill()
    model.requests.clear()

    new = cluster.start()
    for answer in answers:
        assert any(said in new.alice.responses.create(**answer).output_text for said in ("paid", "last said"))
    order = {
        "type": "function_call_output",
        "call_id": asked.output[-1].call_id,
        "output": json.dumps({"item": "tea", "count": 2}),
    }
    done = new.alice.responses.create(model="graph", previous_response_id=asked.id, input=[order])
    assert done.output_text == "go>one>2 tea>two"
    assert cluster.effects == ["one", *["pay"] * 5, "two"]
    assert not any(request.texts("system") == ["/say first said"] for request in model.requests)
    assert all(len(set(request.messages)) == len(request.messages) for request in model.requests)


@also_behind_pgbouncer
def test_a_background_workflow_killed_in_its_second_step_ends_elsewhere(cluster):
    old = cluster.start()
    cluster.hold("two")
    response = old.alice.responses.create(model="steps", input="go", background=True)
    cluster.wait_for("two")
    old.kill()
    cluster.release("two")
    client = cluster.start().alice
    assert ended(client, response.id).output_text == "go>one>two>three"
    assert cluster.effects == ["one", "two", "two", "three"]

    events = list(client.responses.retrieve(response.id, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    for cursor in range(0, len(events), 5):
        assert list(client.responses.retrieve(response.id, stream=True, starting_after=cursor)) == events[cursor + 1 :]


def test_a_cancel_from_another_process_stops_the_run(cluster, model):
    worker = cluster.start()
    response = worker.alice.responses.create(model="shop", input="/gate g", conversation="t", background=True)
    model.gate("g").wait()
    other = cluster.start().alice
    assert other.responses.cancel(response.id).status == "cancelled"
    model.gate("g").wait_abandoned()
    assert other.responses.create(model="shop", input="next", conversation="t").output_text == "heard: next"


def test_a_turn_that_kills_every_worker_fails_after_five_attempts_and_frees_its_thread(local_cluster):
    cluster = local_cluster
    server = cluster.start(AGENTFN_LEASE_SECONDS="1")
    response = server.alice.responses.create(model="shop", input="/call crash", conversation="t", background=True)
    for attempt in range(1, 6):
        cluster.wait_for("crash", attempt)
        with contextlib.suppress(AssertionError):  # It may die before it has answered /health.
            server = cluster.start(AGENTFN_LEASE_SECONDS="1")
    failed = ended(server.alice, response.id)
    assert (failed.status, cluster.effects) == ("failed", ["crash"] * 5)
    assert "5 times" in failed.error.message
    assert server.alice.responses.create(model="shop", input="next", conversation="t").output_text == "heard: next"
