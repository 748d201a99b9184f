import copy
import gzip
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentfn import limits
from tests.serve.a2a.clients import fresh, headers

RPC, OLD = "/a2a/support", {"A2A-Version": ""}


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


def message(**fields):
    return {"messageId": fresh(), "role": "ROLE_USER", "parts": [{"text": "hi"}], **fields}


def old_message(*parts):
    return message(role="user", kind="message", parts=parts or [{"kind": "text", "text": "hi"}])


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (rpc("Dance"), -32601, "Method"),
        (rpc("SendMessage"), -32602, "parts"),
        (rpc("SendStreamingMessage", message=message(messageId="")), -32602, "messageId"),
        (rpc("SendMessage", message=message(parts=[{}])), -32602, "parts"),
        (rpc("SendMessage", message=message(parts=[{"text": ""}])), -32602, "empty"),
        (rpc("SendMessage", message=message(role="ROLE_AGENT")), -32602, "role"),
        (rpc("SendMessage", message=message(contextId="x" * 257)), -32602, "`contextId` is past the limit"),
        (rpc("SendMessage", message=message(contextId="conv_" + "0" * 32)), -32602, "`contextId`"),
        (rpc("SendMessage", message=message(), configuration={"taskPushNotificationConfig": {}}), -32003, "Push"),
        (rpc("CreateTaskPushNotificationConfig", taskId="t"), -32003, "Push"),
        (rpc("GetExtendedAgentCard"), -32004, "card"),
        (rpc("GetTask", id="nothing"), -32001, "No such task"),
        (rpc("GetTask", id="t", historyLength=-1), -32602, "historyLength"),
        (rpc("ListTasks") | {"params": []}, -32602, "`params`"),
        (rpc("ListTasks", pageSize=101), -32602, "pageSize"),
        (rpc("ListTasks", pageToken="?"), -32602, "pageToken"),
        (rpc("message/send", message=old_message()), -32602, "not valid in A2A 1.0"),
    ],
)
def test_a_bad_call_gets_its_own_error(a2a_http, body, code, words):
    reply = a2a_http.post(RPC, json=body)
    assert (reply.status_code, reply.json()["id"], reply.json()["error"]["code"]) == (200, 7, code)
    assert words in reply.json()["error"]["message"]


@pytest.mark.parametrize(("body", "code"), [(b"{", -32700), (b"\xff", -32700), (b"[]", -32600), (b"[" * 99, -32600)])
def test_a_body_that_is_no_call_gets_an_error_in_each_binding(a2a_http, body, code):
    reply = a2a_http.post(RPC, content=body).json()
    assert (reply["id"], reply["error"]["code"]) == (None, code)
    assert a2a_http.post(f"{RPC}/message:send", content=body).json()["error"]["status"] == "INVALID_ARGUMENT"


@pytest.mark.parametrize("path", [RPC, f"{RPC}/message:stream", f"{RPC}/v1/message:send"])
def test_every_route_has_the_limits_and_authentication(a2a_http, path):
    large = gzip.compress(b" " * (limits.REQUEST_BYTES + 1), 1)
    assert a2a_http.post(path, content=large, headers={"Content-Encoding": "gzip"}).status_code == 413
    refused = a2a_http.post(path, content=b"{", headers={"Authorization": "Bearer wrong"})
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")


def test_a_target_that_is_not_the_callers_is_an_http_error(a2a_http):
    body = rpc("SendMessage", message=message())
    assert a2a_http.post("/a2a/private", json=body, headers=headers("bob")).status_code == 403
    assert a2a_http.get("/a2a/private/tasks/x", headers=headers("bob")).status_code == 403
    assert a2a_http.post("/a2a/elsewhere", json=body).status_code == 404


def test_nulls_extra_fields_and_a_version_in_the_query_are_accepted(a2a_http, model):
    body = rpc("SendMessage", message=message(contextId=None, taskId=None, kind="message"), configuration=None)
    reply = a2a_http.post(f"{RPC}/?A2A-Version=1.0", json={**body, "trace": 1}, headers=OLD)
    assert reply.json()["result"]["task"]["artifacts"][0]["parts"] == [{"text": "heard: hi"}]


def test_an_old_stream_marks_a_request_for_input_as_final(a2a_http):
    text = a2a_http.post("/a2a/greet", json=rpc("message/stream", message=old_message()), headers=OLD).text
    last = json.loads(text.split("data: ")[-1])["result"]
    assert (last["status"]["state"], last["final"]) == ("input-required", True)


PARTS = [{"text": "hi"}, {"data": {"answers": {}}}, {"raw": "aGk=", "mediaType": "text/plain", "filename": "a.txt"}]
OLD_PARTS = [{"kind": "file", "file": {"bytes": "aGk=", "mimeType": "text/plain"}}, {"kind": "data", "data": {}}]
LINK = {"url": "http://127.0.0.1/a.png", "mediaType": "image/png"}
SENT = {"message": message(parts=[*PARTS, LINK], contextId="c", taskId=""), "configuration": {"historyLength": 1}}
OLD_REST = {"message": {"messageId": "m", "role": "ROLE_USER", "content": [{"file": {"fileWithBytes": "aGk="}}]}}
VALID = [
    ("", "1.0", rpc("SendMessage", **SENT)),
    ("", "1.0", rpc("SendStreamingMessage", **SENT)),
    ("", "1.0", rpc("ListTasks", pageSize=1, pageToken="", contextId="c", status=3, statusTimestampAfter=None)),
    ("", "1.0", rpc("SubscribeToTask", id="t")),
    ("", "0.3", rpc("message/send", message=old_message(*OLD_PARTS), configuration={"historyLength": 1})),
    ("", "0.3", rpc("message/stream", message=old_message(*OLD_PARTS))),
    ("", "0.3", rpc("tasks/get", id="t", historyLength=1)),
    ("/message:send", "1.0", SENT),
    ("/message:stream", "1.0", SENT),
    ("/tasks/t:cancel", "1.0", {"id": "t", "metadata": {}}),
    ("/v1/message:send", "0.3", OLD_REST),
    ("/v1/message:stream", "0.3", OLD_REST),
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(["data:", "{"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=3,
)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=250, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(VALID), st.data())
def test_no_change_to_a_valid_body_gives_an_internal_error(a2a_http, valid, data):
    path, version, body = copy.deepcopy(valid)
    spots = list(places(body))
    holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    holder[key] = data.draw(VALUES)
    sent = {"A2A-Version": version, "X-Agentfn-User": fresh()}
    reply = a2a_http.post(RPC + path, content=json.dumps(body), headers=sent)
    assert reply.status_code < 500
    assert "-32603" not in reply.text
    assert "INTERNAL" not in reply.text


@pytest.mark.parametrize("query", ["pageSize=x", "pageSize=99999999999", "status=?", "statusTimestampAfter=now"])
def test_a_bad_query_is_refused(a2a_http, query):
    assert a2a_http.get(f"{RPC}/tasks?{query}").status_code == 400


@pytest.mark.parametrize("case", ["ended", "resubscribed", "unknown", "malformed"])
def test_an_old_stream_gets_its_error_as_an_event(a2a_http, case):
    ended = a2a_http.post(RPC, json=rpc("message/send", message=old_message()), headers=OLD).json()["result"]["id"]
    body, code = {
        "ended": (rpc("message/stream", message=old_message() | {"taskId": ended}), -32004),
        "resubscribed": (rpc("tasks/resubscribe", id=ended), -32004),
        "unknown": (rpc("tasks/resubscribe", id="nothing"), -32001),
        "malformed": (rpc("message/stream", message=7), -32602),
    }[case]
    response = a2a_http.post(RPC, json=body, headers=OLD)
    assert response.headers["content-type"].startswith("text/event-stream")
    event = json.loads(response.text.removeprefix("data: "))
    assert (event["id"], event["error"]["code"]) == (body["id"], code)
