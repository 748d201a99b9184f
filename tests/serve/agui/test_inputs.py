import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.serve.agui.client import Run, checked, events_in

HELLO = {"id": "m1", "role": "user", "content": "hello"}


def post(http, target="support", **fields):
    body = {"threadId": str(uuid.uuid4()), "runId": "r1", "messages": [HELLO], **fields}
    return read(http.post(f"/agui/{target}", json=body))


def read(response):
    if response.status_code == 200:
        return Run(events_in(response.text))
    return Run([], response.status_code, checked(response.json()))


def user(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def image(kind, value, **more):
    return {"type": "image", "source": {"type": kind, "value": value, **more}}


def test_nulls_extra_fields_and_letter_case_change_nothing(http, model):
    messages = [
        {"role": "activity", "activityType": "plan", "content": {"steps": []}},
        {"id": None, "role": " User", "content": "hello", "name": None, "toolCalls": None, "seen": True},
    ]
    empty = dict.fromkeys(["state", "tools", "context", "resume", "forwardedProps", "parentRunId"])
    assert post(http, "Support/", messages=messages, colour="red", **empty).text == "heard: hello"


def test_a_binary_part_from_before_1_0_reaches_the_model(http, model):
    assert post(http, **user({"type": "binary", "mimeType": "image/png", "data": "cG5n"})).status == 200
    assert "data:image/png;base64,cG5n" in str(model.requests[-1].body)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"threadId": None}, "threadId"),
        ({"threadId": "t" * 257}, "`threadId` is past the limit of 256"),
        ({"runId": ""}, "runId"),
        ({"messages": [{"role": "user", "content": ""}]}, "empty"),
        ({"messages": "hello"}, "messages"),
        ({"messages": [{"role": "robot", "content": "hi"}]}, "`messages[0]` needs one of the roles"),
        ({"messages": [HELLO, {"role": "tool", "content": "1"}]}, "`messages[1]` is a tool's result"),
        ({"messages": [{"role": "system", "content": [image("url", "https://example.com/a")]}, HELLO]}, "only text"),
        ({"tools": [{"name": "refund", "description": "Mine."}]}, "`refund` is the name of a server tool"),
        ({"tools": [{"name": f"t{n}"} for n in range(129)]}, "128 client tools"),
        ({"resume": [{"interruptId": "i", "status": "done"}]}, "resume[0].status"),
        (user({"type": "text"}), "no `text`"),
        (user({"type": "image"}), "no `source`"),
        (user(image("data", "not base64!", mimeType="image/png")), "base64"),
        (user(image("url", "ftp://example.com/a.png")), "http or https"),
        (user(image("file", "file-1")), "its data or its URL"),
        (user(image("data", "cG5n", mimeType="video/mp4")), "cannot take `video/mp4`"),
    ],
)
def test_bad_input_is_refused_with_its_cause(http, model, fields, named):
    run = post(http, **fields)
    assert (run.status, model.requests) == (400, [])
    assert named in run.last["message"]


def test_every_other_refusal_is_a_run_error_too(http):
    assert post(http, "nobody").status == post(http, "elsewhere").status == 404
    assert read(http.get("/agui/support")).status == 405
    assert read(http.post("/agui/support", content=b"{")).last["code"] == "invalid_json"
    assert read(http.post("/agui/support", json={}, headers={"authorization": "Bearer wrong"})).status == 401


WORDS = st.sampled_from(["", " ", "a", "b", "c1", "é\x00", "conv_1", "true", "data:,", "ask_" + "0" * 49 + "_0"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


def shaped(required, **optional):
    """Mostly the right shape, so that most bodies get past the first check."""

    def mostly(strategy):
        return st.integers(0, 19).flatmap(lambda n: JSON if n == 7 else strategy)

    required, optional = ({key: mostly(value) for key, value in each.items()} for each in (required, optional))
    return st.fixed_dictionaries(required, optional=optional)


def some(strategy):
    return st.lists(strategy, max_size=3)


def one_of(words):
    return st.sampled_from(words.split())


SOURCE = shaped(
    {"type": one_of("data url file"), "value": WORDS | one_of("cG5n")}, mimeType=one_of("image/png text/csv x")
)
CONTENT = WORDS | some(shaped({"type": one_of("text image document"), "text": WORDS, "source": SOURCE}, metadata=JSON))
CALL = shaped({"id": WORDS, "function": shaped({"name": WORDS}, arguments=WORDS)})
ROLE = one_of("user user user assistant tool system reasoning")
BODY = shaped(
    {
        "threadId": one_of("a b c"),
        "runId": st.uuids().map(str),
        "messages": some(shaped({"role": ROLE, "content": CONTENT, "toolCallId": WORDS}, toolCalls=some(CALL))),
    },
    state=JSON,
    tools=some(
        shaped({"name": one_of("a b c d")}, parameters=st.dictionaries(one_of("type properties required"), JSON))
    ),
    context=some(shaped({"description": WORDS, "value": JSON})),
    resume=some(shaped({"interruptId": WORDS, "status": one_of("resolved cancelled")}, payload=JSON)),
)


def test_no_json_body_gives_a_500_or_an_unfinished_stream(http, model):
    finished = []

    @settings(derandomize=True, database=None, deadline=None, max_examples=300)
    @given(one_of("support support review forgetful"), BODY | JSON)
    def check(target, body):
        run = read(http.post(f"/agui/{target}", json=body))
        assert run.status < 500
        assert run.last["type"] == "RUN_FINISHED" or run.last["code"] not in ("server_error", "turn_failed")
        finished.append(run.last["type"] == "RUN_FINISHED")

    check()
    assert model.refusals == []
    assert sum(finished) >= 5


def test_the_field_names_of_the_python_types_work_too(http, model):
    source = {"type": "data", "value": "cG5n", "mime_type": "image/png"}
    call = {"id": "c1", "type": "function", "function": {"name": "locate", "arguments": {"thread_id": 1}}}
    messages = [
        {"id": "1", "role": "user", "content": [{"type": "image", "source": source}]},
        {"id": "2", "role": "assistant", "tool_calls": [call], "toolCalls": None},
        {"id": "3", "role": "tool", "tool_call_id": "c1", "content": "Oslo"},
        {"id": "4", "role": "user", "content": '/call refund {"order": "A1"}'},
    ]
    body = {"thread_id": str(uuid.uuid4()), "run_id": "r1", "messages": messages, "state": {"run_id": 7}}
    (interrupt,) = read(http.post("/agui/support", json=body)).interrupts
    assert all(each in str(model.requests[-1].body) for each in ("data:image/png", '"thread_id"', '"run_id"', "Oslo"))
    resume = [{"interrupt_id": interrupt["id"], "status": "resolved", "payload": {"approved": True}}]
    assert "refunded A1" in read(http.post("/agui/support", json=body | {"run_id": "r2", "resume": resume})).text
