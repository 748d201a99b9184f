import pytest
from hypothesis import given

from tests.serve.responses.bodies import QUICK, damaged
from tests.serve.responses.rig import PIXEL, TRACK, WEATHER, refusal
from tests.serve.responses.wire import respond, said
from tests.support.model import UPSTREAM_SECRET


def part(**fields):
    return {"input": [said([fields])]}


BAD = [
    ("model", {"model": None}),
    ("model", {"model": "m" * 300}),
    ("input", {"input": None}),
    ("input", {"input": 7}),
    ("input[0]", {"input": [7]}),
    ("input[0].role", {"input": [{"role": "robot", "content": "x"}]}),
    ("input[0].content", {"input": [{"role": "user"}]}),
    ("input[0].type", {"input": [{"type": "web_search_call"}]}),
    ("input[0].call_id", {"input": [{"type": "function_call_output", "output": "x"}]}),
    ("input", {"input": [{"type": "function_call_output", "call_id": "call_1", "output": "x"}]}),
    ("input[0].content[0].type", part(type="input_video")),
    ("input[0].content[0].text", part(type="input_text", text=1)),
    ("input[0].content[0].file_id", part(type="input_file", file_id="file-1")),
    ("input[0].content[0].file_id", part(type="input_image", file_id="file-1")),
    ("input[0].content[0].file_data", part(type="input_file", file_data="not base64!")),
    ("input[0].content[0].image_url", part(type="input_image", image_url="ftp://127.0.0.1/a.png")),
    ("input", part(type="input_file", file_data="data:audio/ogg;base64,AAAA")),
    ("temperature", {"temperature": 3}),
    ("stream", {"stream": "yes"}),
    ("max_output_tokens", {"max_output_tokens": 0}),
    ("metadata", {"metadata": {str(n): "" for n in range(17)}}),
    ("metadata", {"metadata": {"k" * 65: ""}}),
    ("metadata", {"metadata": {"k": "v" * 513}}),
    ("conversation", {"conversation": "c" * 257}),
    ("conversation.id", {"conversation": {}}),
    ("previous_response_id", {"previous_response_id": "r" * 257}),
    ("tools[0].type", {"tools": [{"type": "web_search"}]}),
    ("tools[0].name", {"tools": [{"type": "function"}]}),
    ("tools", {"tools": [{"type": "function", "name": "refund"}]}),
    ("tools", {"tools": [{"type": "function", "name": f"t{n}"} for n in range(129)]}),
    ("tool_choice", {"tool_choice": {"type": "function", "name": "refund"}}),
    ("tool_choice.type", {"tool_choice": {"type": "file_search"}}),
    ("text.format.schema", {"text": {"format": {"type": "json_schema", "name": "x"}}}),
    ("prompt", {"prompt": {"id": "pmpt_1"}}),
    ("top_logprobs", {"top_logprobs": 2}),
    ("reasoning.effort", {"reasoning": {"effort": "extreme"}}),
    ("truncation", {"truncation": "middle"}),
    ("service_tier", {"service_tier": "priority"}),
    ("max_tool_calls", {"max_tool_calls": 1}),
    ("max_output_tokens", {"model": "locked", "max_output_tokens": 5}),
    ("text.format", {"model": "locked", "text": {"format": {"type": "json_object"}}}),
]


@pytest.mark.parametrize(("param", "change"), BAD, ids=[param for param, _ in BAD])
def test_bad_input_is_400_names_its_field_and_changes_nothing(http, model, param, change):
    for mode in ({}, {"stream": True}, {"background": True}):
        answer = http.post("/responses", json={"model": "support", "input": "hi", "conversation": "c"} | mode | change)
        error = answer.json()["error"]
        assert (answer.status_code, error["type"], error["param"]) == (400, "invalid_request_error", param), mode
        if not mode and param == "input" and error["code"] == "unknown_pause":
            break  # A background turn learns what its thread is waiting for only when it runs.
    assert model.requests == []
    assert http.get("/conversations/c/items").json().get("data", []) == []


@pytest.mark.parametrize(
    ("status", "words", "body"),
    [(400, "not valid JSON", b"{"), (400, "The body", b"[]"), (400, "64 levels", b"[" * 99), (413, "20 MB", None)],
)
def test_a_malformed_or_oversized_body_is_refused(http, status, words, body):
    for path in ("/responses", "/conversations", "/chat/completions"):
        answer = http.post(path, content=body or b" " * (20 * 2**20 + 1))
        assert (answer.status_code, words in answer.json()["error"]["message"]) == (status, True)


@pytest.mark.parametrize("query", ["limit=0", "limit=101", "limit=x", "order=up"])
def test_a_bad_query_names_its_parameter(client, http, query):
    id = client.conversations.create().id
    assert http.get(f"/conversations/{id}/items?{query}").json()["error"]["param"] == query.partition("=")[0]


@pytest.mark.parametrize(
    ("how", "status", "reason", "code"),
    [
        ("429", 429, "rate_limit_exceeded", "rate_limit_exceeded"),
        ("context", 400, "context_length_exceeded", "invalid_prompt"),
        ("filter", 400, "content_filter", "invalid_prompt"),
        ("500", 502, "turn_failed", "server_error"),
    ],
)
def test_a_model_error_has_its_status_and_none_of_the_upstream_text(client, agent, how, status, reason, code):
    request = {"model": agent, "input": f"/fail {how}", "conversation": "c"}
    error = refusal(status, client.responses.create, **request)
    assert (error.code, error.response.headers.get("retry-after")) == (reason, "7" if status == 429 else None)
    failed = respond(client, True, **request)
    assert (failed.status, failed.error.code, failed.error.reason) == ("failed", code, reason)
    assert UPSTREAM_SECRET not in error.response.text + failed.to_json()
    assert client.responses.retrieve(failed.id).error == failed.error
    assert client.conversations.items.list("c").data == []


def test_a_model_that_breaks_off_fails_the_stream(client, agent):
    assert respond(client, True, model=agent, input="/cut").status == "failed"


def test_the_sdk_does_not_retry_once_a_tool_has_run(client, rig):
    create = client.with_options(max_retries=2).responses.create
    error = refusal(502, create, model="support", input=f"{TRACK}\n/fail-after-tool 500")
    assert (error.response.headers["x-should-retry"], rig.ran) == ("false", ["track A1"])


ITEMS = [
    said(
        [
            {"type": "input_text", "text": "hi"},
            {"type": "input_image", "image_url": f"data:image/png;base64,{PIXEL}", "detail": "low"},
            {"type": "input_file", "filename": "a.pdf", "file_data": "AAAA"},
        ]
    ),
    {"type": "mcp_call", "id": "mcp_1", "name": "track", "arguments": "{}", "output": "x", "error": None},
    {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True},
    {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "x"}]},
]
BODY = {
    **dict.fromkeys(["previous_response_id", "conversation", "store", "stream", "temperature", "max_output_tokens"]),
    "model": "support",
    "input": ITEMS,
    "instructions": "Be brief.",
    "metadata": {"a": "b"},
    "include": ["agentfn.steps"],
    "reasoning": {"effort": None, "summary": "auto"},
    "tools": [{"type": "function", **WEATHER}],
    "tool_choice": {"type": "function", "name": "weather"},
    "text": {"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}}, "verbosity": "low"},
}


def test_no_json_body_gives_a_server_error(http):
    assert http.post("/responses", json=BODY).status_code == 200

    @QUICK
    @given(damaged(BODY), damaged({"items": ITEMS, "metadata": {"a": "b"}}))
    def check(response, conversation):
        for answer in (http.post("/responses", json=response), http.post("/conversations", json=conversation)):
            assert answer.status_code in (200, 400, 404), answer.text

    check()
