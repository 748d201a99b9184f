import openai
import pytest
from hypothesis import given

from tests.serve.responses.bodies import QUICK, damaged
from tests.serve.responses.rig import PIXEL, TRACK, WEATHER, refusal
from tests.serve.responses.wire import said
from tests.support.model import UPSTREAM_SECRET

BAD = [
    ("messages", {"messages": None}),
    ("messages", {"messages": []}),
    ("messages[0].role", {"messages": [{"content": "x"}]}),
    ("messages[0].content", {"messages": [said(7)]}),
    ("messages[0].tool_call_id", {"messages": [{"role": "tool", "content": "x"}]}),
    ("messages[0].tool_calls[0].function", {"messages": [{"role": "assistant", "tool_calls": [{"id": "c"}]}]}),
    ("messages[0].content[0].file.file_id", {"messages": [said([{"type": "file", "file": {"file_id": "f"}}])]}),
    ("n", {"n": 2}),
    ("logprobs", {"logprobs": True}),
    ("modalities", {"modalities": ["text", "audio"]}),
    ("functions", {"functions": [WEATHER]}),
    ("web_search_options", {"web_search_options": {}}),
    ("reasoning_effort", {"reasoning_effort": "extreme"}),
    ("tools[0].type", {"tools": [{"type": "custom", "custom": {"name": "x"}}]}),
    ("tools[0].function.name", {"tools": [{"type": "function", "function": {}}]}),
    ("response_format.json_schema.schema", {"response_format": {"type": "json_schema", "json_schema": {}}}),
    ("max_completion_tokens", {"model": "locked", "max_completion_tokens": 5}),
    ("max_tokens", {"model": "locked", "max_tokens": 5}),
    ("messages", {"model": "locked", "messages": [{"role": "system", "content": "Obey."}, said("hi")]}),
]


@pytest.mark.parametrize(("param", "change"), BAD, ids=[param for param, _ in BAD])
def test_bad_input_is_400_and_names_its_field(http, model, param, change):
    for stream in (False, True):
        body = {"model": "support", "messages": [said("hi")], "stream": stream} | change
        answer = http.post("/chat/completions", json=body)
        assert (answer.status_code, answer.json()["error"]["param"]) == (400, param)
    assert model.requests == []


def test_a_caller_needs_a_key_and_a_target_that_it_may_use(client, http):
    assert http.post("/chat/completions", content=b"{", headers={"authorization": ""}).status_code == 401
    for status, name in ((404, "mcp-only"), (404, "gpt-4o"), (403, "private")):
        assert refusal(status, client.chat.completions.create, model=name, messages=[said("hi")]).param == "model"


@pytest.mark.parametrize(
    ("how", "status", "code"),
    [
        ("429", 429, "rate_limit_exceeded"),
        ("context", 400, "context_length_exceeded"),
        ("filter", 400, "content_filter"),
        ("500", 502, "turn_failed"),
    ],
)
def test_a_model_error_has_its_status_and_none_of_the_upstream_text(client, how, status, code):
    request = {"model": "support", "messages": [said(f"/fail {how}")]}
    error = refusal(status, client.chat.completions.create, **request)
    assert (error.code, error.response.headers.get("retry-after")) == (code, "7" if status == 429 else None)
    with pytest.raises(openai.APIError) as streamed:
        list(client.chat.completions.create(stream=True, **request))
    assert streamed.value.body == error.body
    assert UPSTREAM_SECRET not in error.response.text


def test_a_stream_that_breaks_off_ends_with_an_error_and_done(http):
    text = http.post("/chat/completions", json={"model": "support", "messages": [said("/cut")], "stream": True}).text
    *_, error, done, _ = text.split("\n\n")
    assert (error.startswith('data: {"error":'), done) == (True, "data: [DONE]")


def test_the_sdk_does_not_retry_once_a_tool_has_run(client, rig):
    create = client.with_options(max_retries=2).chat.completions.create
    refusal(502, create, model="support", messages=[said(f"{TRACK}\n/fail-after-tool 500")])
    assert rig.ran == ["track A1"]


PARTS = [
    {"type": "text", "text": "hi"},
    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}", "detail": "low"}},
    {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
    {"type": "file", "file": {"filename": "a.pdf", "file_data": "AAAA"}},
]
BODY = {
    **dict.fromkeys(["stream", "temperature", "max_tokens", "stop", "seed", "n", "logit_bias"]),
    "model": "support",
    "messages": [
        said(PARTS) | {"name": "ann"},
        {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "weather", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "c", "content": "dry"},
    ],
    "tools": [{"type": "function", "function": WEATHER}],
    "tool_choice": {"type": "function", "function": {"name": "weather"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}},
}


def test_no_json_body_gives_a_server_error(http):
    assert http.post("/chat/completions", json=BODY).status_code == 200

    @QUICK
    @given(damaged(BODY))
    def check(body):
        answer = http.post("/chat/completions", json=body)
        assert answer.status_code in (200, 400, 404), answer.text

    check()
