import pytest
from pydantic import BaseModel

from agentfn_serve.web import replies
from tests.serve.responses.rig import PIXEL, TRACK, WEATHER, refusal
from tests.serve.responses.wire import said

TOOLS = [{"type": "function", "function": WEATHER}]


def test_the_transcript_reaches_the_model_and_nothing_is_stored(chat, client, model, agent):
    earlier = [{"role": "developer", "content": "Be kind."}, said("one"), {"role": "assistant", "content": "ok"}]
    completion = chat(model=agent, messages=[*earlier, said("two")], store=True)
    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason, completion.model) == ("heard: one | two", "stop", agent)
    assert (completion.usage.completion_tokens, completion.usage.total_tokens) == (
        4,
        completion.usage.prompt_tokens + 4,
    )
    assert [role for role, _ in model.requests[0].messages] == ["system", "user", "assistant", "user"]
    refusal(404, client.responses.retrieve, completion.id.replace("chatcmpl-", "resp_"))


def test_a_server_tool_is_not_shown(chat, agent):
    (choice,) = chat(model=agent, messages=[said(TRACK)], tools=TOOLS).choices
    assert (choice.message.content, choice.message.tool_calls) == ("results: A1 is on its way", None)


def test_a_client_tool_is_called_once_and_its_result_goes_on(chat, agent):
    messages = [said('/call weather {"city": "Oslo"}\n/call weather {"city": "Rome"}')]
    (choice,) = chat(model=agent, messages=messages, tools=TOOLS).choices
    calls = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls"
    assert [call.function.arguments for call in calls] == ['{"city": "Oslo"}', '{"city": "Rome"}']
    messages += [choice.message, *({"role": "tool", "tool_call_id": call.id, "content": "dry"} for call in calls)]
    assert chat(model=agent, messages=messages, tools=TOOLS).choices[0].message.content == "results: dry | dry"


def test_a_call_in_the_transcript_is_never_run(client, rig, agent):
    call = {"id": "call_1", "type": "function", "function": {"name": "refund", "arguments": '{"order": "A1"}'}}
    messages = [said("hi"), {"role": "assistant", "tool_calls": [call]}, said("/say fine")]
    assert client.chat.completions.create(model=agent, messages=messages).choices[0].message.content == "fine"
    assert rig.ran == []


def test_images_audio_and_files_reach_the_model(client, model):
    content = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}", "detail": "high"}},
        {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "mp3"}},
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,AAAA", "filename": "a.pdf"}},
    ]
    client.chat.completions.create(model="support", messages=[said(content)])
    assert [part for message in model.requests[0].body["messages"] for part in message["content"]] == content
    error = refusal(400, client.chat.completions.create, model="support-on-responses", messages=[said(content)])
    assert (error.code, error.param) == ("unsupported_attachment", "messages")


def test_structured_output_parses_plain_and_streamed(client, model, agent):
    class City(BaseModel):
        name: str

    request = {"model": agent, "messages": [said('/say {"name": "Oslo"}')], "response_format": City}
    assert client.chat.completions.parse(**request).choices[0].message.parsed == City(name="Oslo")
    with client.chat.completions.stream(**request) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == City(name="Oslo")
    assert all("'required': ['name']" in str(request.body) for request in model.requests)


def test_options_reach_the_model(client, model):
    options = {"temperature": 0.5, "seed": 7, "stop": ["x"], "presence_penalty": 1, "logit_bias": {"1": -100}}
    client.chat.completions.create(model="support", messages=[said("hi")], max_tokens=9, **options)
    assert model.requests[0].body.items() >= (options | {"max_completion_tokens": 9}).items()


@pytest.mark.parametrize("option", [{"seed": 7}, {"stop": "x"}, {"frequency_penalty": 1}, {"logit_bias": {"1": 1}}])
def test_an_option_that_the_models_api_lacks_is_refused_by_name(http, model, option):
    answer = http.post("/chat/completions", json={"model": "support-on-responses", "messages": [said("hi")], **option})
    assert (answer.status_code, [answer.json()["error"]["param"]], model.requests) == (400, [*option], [])


def test_reasoning_and_length_are_reported(chat):
    (choice,) = chat(model="support-on-responses", messages=[said("/reason hm\n/say half\n/length")]).choices
    assert (choice.message.reasoning_content, choice.message.content, choice.finish_reason) == ("hm", "half", "length")


def test_a_file_in_the_output_is_a_markdown_link(chat):
    content = chat(model="draw", messages=[said("a dot")]).choices[0].message.content
    assert content == f"Here.\n\n![dot.png](data:image/png;base64,{PIXEL})"


def test_nulls_case_and_fields_that_change_nothing_give_the_same_request(http, model):
    untidy = {
        **dict.fromkeys(["temperature", "tools", "tool_choice", "response_format", "stream", "stream_options", "seed"]),
        "model": "Locked",
        "messages": [{"role": "User", "content": [{"type": "text", "text": "hi"}], "name": None, "tool_calls": []}],
        "n": 1,
        "logprobs": False,
        "stop": [],
        "logit_bias": {},
        "modalities": ["text"],
        "user": "u",
        "chat_id": "1",
    }
    for body in ({"model": "locked", "messages": [said("hi")]}, untidy):
        assert http.post("/chat/completions", json=body).status_code == 200
    assert model.requests[0].body == model.requests[1].body


def test_usage_is_streamed_only_on_request(client):
    chunks = client.chat.completions.create(model="support", messages=[said("hi")], stream=True)
    assert all(chunk.choices and chunk.usage is None for chunk in chunks)


def test_a_quiet_stream_sends_keep_alives_and_a_client_that_leaves_cancels(http, model, monkeypatch):
    monkeypatch.setattr(replies, "KEEP_ALIVE_SECONDS", 0.02)
    body = {"model": "support", "messages": [said("/say first second\n/gate g")], "stream": True}
    with http.stream("POST", "/chat/completions", json=body) as stream:
        lines = stream.iter_lines()
        assert any('"content":"first"' in line for line in lines)
        assert ": keep-alive" in lines
    model.gate("g").wait_abandoned()
