"""The project's own `lambda_function.py`, under the real Lambda runtime client, on moto."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.serve.mcp.clients import Person, accept
from tests.support.aws_lambda import FunctionError, Lambda, http_event
from tests.support.platforms import AUTH_ENV, AUTH_HEADERS, KEY, openai_client, provisioned
from tests.support.process import wait_until
from tests.support.rows import noise
from tests.support.tools import ROOT

TARGET = "support"
# A stream carries its text several times over, so this fits in a request and not in the response.
LONG_TEXT = "x" * 2_000_000
PROBE = json.dumps({"model": "probe", "input": "hi"})
JSON = {"content-type": "application/json", "host": "api.example"}


@pytest.fixture(scope="module")
def env(moto, model):
    settings = {"AGENTFN_LEASE_SECONDS": "2", "POWERTOOLS_LOGGER_LOG_EVENT": "true"}
    return {**provisioned(moto.store_env()), **model.env, **AUTH_ENV, **settings}


@pytest.fixture(scope="module")
def function(env):
    with Lambda(env) as instance:
        yield instance


@pytest.fixture
def client(function):
    with openai_client(function) as client:
        yield client


@pytest.fixture(scope="module")
def sqs(moto):
    return moto.client("sqs")


@pytest.fixture
def queue_name(env):
    return env["AGENTFN_STORE"].removeprefix("dynamodb:")


@pytest.fixture(scope="module")
def probe(env, tmp_path_factory):
    """The probe app, with a handler that calls `asyncio.run` before each event, as a user's own code might."""
    directory = tmp_path_factory.mktemp("probe")
    entry = (ROOT / "lambda_function.py").read_text().replace("from agent_app", "from tests.serve.probe_app")
    wrapper = "import asyncio\ndef wrapped(*args):\n    asyncio.run(asyncio.sleep(0))\n    return handler(*args)\n"
    (directory / "entry.py").write_text(entry + wrapper)
    with Lambda(env, directory, "entry.wrapped") as instance:
        yield instance


def test_a_thread_continues_on_a_warm_instance_and_on_a_new_one(client, env):
    first = client.responses.create(model=TARGET, input="one")
    with client.responses.stream(model=TARGET, input="two", previous_response_id=first.id) as stream:
        second = stream.get_final_response()
    with Lambda(env, stage="prod") as other, openai_client(other) as other_client:
        third = other_client.responses.create(model=TARGET, input="three", previous_response_id=second.id)
    assert third.output_text == "heard: one | two | three"


def rest_event(path, asked):
    return {
        "resource": "/{proxy+}",
        "path": path,
        "pathParameters": {"proxy": "v1/responses"},
        "httpMethod": "POST",
        "headers": JSON,
        "requestContext": {"stage": "v1", "path": asked},
        "body": PROBE,
    }


@pytest.mark.parametrize(
    ("event", "prefix"),
    [
        (http_event("POST", "/v1/responses", JSON, PROBE.encode()), ""),
        (http_event("POST", "/prod/v1/responses", JSON, PROBE.encode(), stage="prod"), "/prod"),
        (http_event("POST", "/v1/responses", JSON, PROBE.encode(), stage="v"), ""),
        (rest_event("/v1/responses", "/v1/v1/responses"), "/v1"),
        (rest_event("/v1/responses", "/v1/responses"), ""),
        (rest_event("/agents/v1/responses", "/agents/v1/responses"), "/agents"),
    ],
    ids=["function URL", "stage", "stage like a route", "REST stage", "REST domain", "REST base path"],
)
def test_a_gateway_prefix_becomes_the_root_path(probe, event, prefix):
    response = json.loads(probe.invoke(event)["body"])
    seen = json.loads(response["output"][0]["content"][0]["text"])
    assert (seen["root_path"], seen["path"]) == (prefix, f"{prefix}/v1/responses")


def test_a_turn_ends_before_lambda_would_kill_it(function, client, model, monkeypatch):
    thread = client.conversations.create().id
    with monkeypatch.context() as patch:
        patch.setattr(function, "timeout", 4)
        with pytest.raises(openai.APIStatusError, match="background") as raised:
            client.responses.create(model=TARGET, input="/gate g", conversation=thread)
    assert raised.value.status_code == 504
    assert client.responses.create(model=TARGET, input="next", conversation=thread).output_text == "heard: next"


def test_a_stream_that_follows_a_background_turn_ends_in_time_and_can_be_resumed(
    function, client, sqs, queue_name, monkeypatch
):
    def until_it_breaks_off(events):
        seen = []
        with pytest.raises(openai.APIError, match="follow it again") as raised:
            seen.extend(events)
        assert raised.value.code == "follow_timeout"
        return seen

    with monkeypatch.context() as patch:
        patch.setattr(function, "timeout", 3)
        seen = until_it_breaks_off(client.responses.create(model=TARGET, input="slow", background=True, stream=True))
        id, after = seen[0].response.id, seen[-1].sequence_number
        assert until_it_breaks_off(client.responses.retrieve(id, stream=True, starting_after=after)) == []
    assert function.pump(sqs, queue_name)
    rest = list(client.responses.retrieve(id, stream=True, starting_after=after))
    assert (rest[0].sequence_number, rest[-1].response.output_text) == (after + 1, "heard: slow")


def test_an_a2a_subscription_ends_in_time_too(function, sqs, queue_name, monkeypatch):
    def call(path, **body):
        headers = {**AUTH_HEADERS, "a2a-version": "1.0"}
        return httpx2.post(f"{function.url}/a2a/{TARGET}/{path}", json=body, headers=headers, timeout=60)

    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "slow"}]}
    task = call("message:send", message=message, configuration={"returnImmediately": True}).json()["task"]
    with monkeypatch.context() as patch:
        patch.setattr(function, "timeout", 3)
        assert "Get the task" in call(f"tasks/{task['id']}:subscribe").text
    assert function.pump(sqs, queue_name)


async def test_an_mcp_2025_client_gets_a_pause_at_once_since_a_form_would_never_reach_it(function):
    person = Person(accept(approve=True))
    async with (
        httpx2.AsyncClient(headers=AUTH_HEADERS, timeout=60) as http,
        Client(
            streamable_http_client(f"{function.url}/mcp", http_client=http), mode="legacy", elicitation_callback=person
        ) as client,
    ):
        paused = (await client.call_tool(TARGET, {"message": '/call refund {"order": "A1"}'})).structured_content
        assert (paused["status"], paused["pauses"][0]["name"], person.forms) == ("paused", "refund", [])
        answer = {"type": "mcp_approval_response", "approval_request_id": paused["pauses"][0]["id"], "approve": True}
        body = {"model": TARGET, "conversation": paused["thread_id"], "input": [answer]}
        (await http.post(f"{function.url}/v1/responses", json=body)).raise_for_status()
        result = await client.call_tool(TARGET, {"thread_id": paused["thread_id"]})
    assert result.content[0].text.startswith("results: refunded A1")


def test_a_response_over_the_limit_is_compressed(client):
    *_, last = client.responses.create(model=TARGET, input=f"/say {LONG_TEXT}", stream=True, store=False)
    assert len(last.response.output_text) == len(LONG_TEXT)


def test_a_response_that_cannot_fit_names_the_limit_and_is_not_retried(client, model):
    with pytest.raises(openai.APIStatusError, match="6 MB") as raised:
        client.with_options(max_retries=2).responses.create(
            model=TARGET, input=f"/say {LONG_TEXT}", stream=True, extra_headers={"accept-encoding": "identity"}
        )
    assert raised.value.code == "response_too_large"
    assert len(model.requests) == 1


def test_a_request_just_under_the_limit_is_served(client):
    answer = client.responses.create(model=TARGET, input="x" * 6_000_000, store=False)
    assert "6000000 characters" in answer.output_text


def test_background_turns_run_side_by_side_from_one_batch(function, client, model, sqs, queue_name):
    queued = [client.responses.create(model=TARGET, input=f"/say a {n}\n/gate g", background=True) for n in range(2)]
    with ThreadPoolExecutor() as thread:
        pumped = thread.submit(function.pump, sqs, queue_name)
        try:
            model.gate("g").wait(2)
        finally:
            model.gate("g").release()
        assert pumped.result() == 2
    assert [client.responses.retrieve(turn.id).output_text for turn in queued] == ["a 0", "a 1"]


def test_only_the_messages_that_failed_are_delivered_again(env, tmp_path):
    (tmp_path / "entry.py").write_text(
        "from lambda_function import handler, host\n"
        "async def work(text, seconds_left):\n"
        "    if text != 'good':\n"
        "        raise ValueError(text)\n"
        "host.work = work\n"
    )
    with Lambda(env, tmp_path, "entry.handler") as instance:
        assert instance.fire_queue({"a": "good", "b": "private", "c": "good"}) == ["b"]
        assert instance.fire_queue({"d": "private"}) == ["d"]
        assert "ValueError" in instance.logs
        assert "private" not in instance.logs


def test_the_schedule_queues_a_turn_again_when_its_message_is_lost(function, client, sqs, queue_name):
    queued = client.responses.create(model=TARGET, input="lost", background=True)
    url = sqs.get_queue_url(QueueName=queue_name)["QueueUrl"]
    [message] = sqs.receive_message(QueueUrl=url)["Messages"]
    sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])

    def delivered():
        function.fire_schedule()
        return function.pump(sqs, queue_name)

    wait_until(delivered, "the schedule to queue the turn again")
    assert client.responses.retrieve(queued.id).output_text == "heard: lost"


def test_logs_are_json_and_hold_no_key_or_prompt(function, client):
    client.responses.create(model=TARGET, input="a private matter")
    line = json.loads(function.logs.splitlines()[-1])
    assert line["status"] == 200
    assert line["function_request_id"]
    assert KEY not in function.logs
    assert "private matter" not in function.logs


def test_an_unknown_event_fails_and_names_the_known_ones(function):
    with pytest.raises(FunctionError, match="SQS batches"):
        function.invoke({"Records": [{"eventSource": "aws:s3"}]})


@pytest.mark.parametrize("left_out", ["AGENTFN_API_KEYS", "AGENTFN_STORE"])
def test_an_unsafe_function_refuses_to_start_and_says_what_to_set(env, left_out):
    with pytest.raises(RuntimeError, match=f"SetupError: .*{left_out}"):
        Lambda({name: value for name, value in env.items() if not name.startswith(left_out)})


def test_the_demo_model_is_refused_and_the_log_says_what_to_set(env):
    no_model = {name: value for name, value in env.items() if not name.startswith("OPENAI_")}
    with Lambda(no_model) as instance, openai_client(instance) as client:
        with pytest.raises(openai.InternalServerError):
            client.responses.create(model=TARGET, input="hi")
        assert "OPENAI_" in instance.logs


def test_an_export_completes_though_one_turn_is_larger_than_a_response(function, client):
    user, said = {"x-agentfn-user": "large"}, f"/say {noise(3_600_000)}"
    turn = client.responses.create(model=TARGET, input=said, extra_headers=user, timeout=120, conversation="large")
    text, end = "", {"complete": False, "after": ""}
    with httpx2.Client(base_url=function.url, headers=AUTH_HEADERS | user, timeout=120, trust_env=False) as http:
        while not end["complete"]:
            reply = http.get("/v1/me/data", params={"after": end["after"]}, headers={"accept-encoding": "identity"})
            *records, end = map(json.loads, reply.raise_for_status().content.splitlines())
            text += "".join(record["text"] for record in records if record["type"] == "piece")
    assert len(text) > 7_000_000
    assert (json.loads(text)["id"], json.loads(text)["output"][0]["text"]) == (turn.id, turn.output_text)
