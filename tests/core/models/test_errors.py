"""Each provider's errors keep their meaning, and so do a caller's options."""

import pytest
from agent_framework import Agent, ChatMiddleware
from agent_framework.exceptions import ChatClientException

from agentfn import AgentfnError, Invalid, RateLimited
from agentfn.models.recovery import callers_fault
from agentfn.models.reports import problem_of
from agentfn.models.window import Window
from tests.core.models.conftest import on
from tests.support.hosts import ALICE
from tests.support.model import UPSTREAM_SECRET


@pytest.mark.parametrize(
    ("how", "status", "code"),
    [
        ("context", 400, "context_length_exceeded"),
        ("key", 502, "model_access_denied"),
        ("model", 502, "model_unknown"),
        ("quota", 429, "insufficient_quota"),
        ("400", 502, "turn_failed"),
    ],
)
async def test_an_error_that_cannot_pass_has_its_own_code_and_is_not_tried_again(
    provider, say, model, how, status, code
):
    with pytest.raises(AgentfnError) as raised:
        await say(await provider.start(), f"/fail {how}")
    assert (raised.value.status, raised.value.code, len(model.requests)) == (status, code, 1)
    assert UPSTREAM_SECRET not in raised.value.message


async def test_a_long_wait_is_passed_on_at_once(provider, say, model):
    with pytest.raises(RateLimited) as raised:
        await say(await provider.start(), "/fail wait")
    assert (raised.value.code, raised.value.retry_after, len(model.requests)) == ("rate_limit_exceeded", 45, 1)


@pytest.mark.parametrize("status", [429, 503])
async def test_a_short_wait_is_waited_out_twice(provider, say, model, status):
    host = await provider.start()
    assert (await say(host, f"/fail {status} 2\n/say OK")).text == "OK"
    with pytest.raises(AgentfnError):
        await say(host, f"/fail {status} 3")
    assert len(model.requests) == 6


async def test_the_log_has_the_providers_status_code_and_request_id_and_none_of_its_text(provider, say, caplog):
    with pytest.raises(AgentfnError):
        await say(await provider.start(), "/fail key")
    expected = {
        "anthropic": "model test-model, HTTP 401, code authentication_error, request id req_",
        "gemini": "model test-model, HTTP 400, code INVALID_ARGUMENT",
    }
    assert (
        expected.get(provider.api, "model test-model, HTTP 401, code invalid_api_key, request id req_") in caplog.text
    )
    assert UPSTREAM_SECRET not in caplog.text


async def test_an_apps_middleware_still_catches_the_frameworks_own_error(provider):
    caught = []

    class Watch(ChatMiddleware):
        async def process(self, context, call_next):
            try:
                await call_next()
            except ChatClientException as error:
                caught.append(error)
                raise

    with pytest.raises(RateLimited):
        await (await provider.host(middleware=[Watch()])).run("a", "/fail wait", caller=ALICE)
    assert len(caught) == 1


async def test_a_client_that_the_app_built_is_treated_alike(provider, say, model):
    from agent_framework_anthropic import AnthropicClient
    from agent_framework_gemini import GeminiChatClient
    from agent_framework_openai import OpenAIChatClient, OpenAIChatCompletionClient
    from google.genai import Client

    build = {
        "responses": lambda: OpenAIChatClient(model="m", base_url=model.base_url, api_key="k"),
        "chat": lambda: OpenAIChatCompletionClient(model="m", base_url=model.base_url, api_key="k"),
        "anthropic": lambda: AnthropicClient(model="m", base_url=model.url, api_key="k"),
        "gemini": lambda: GeminiChatClient(model="m", client=Client(api_key="k", http_options={"base_url": model.url})),
    }
    host = await provider.start(Agent(client=build[provider.api]()))
    assert (await say(host, "hi")).text == "heard: hi"
    for script, code in (("/fail wait", "rate_limit_exceeded"), ("/end silent", "model_unfinished")):
        with pytest.raises(AgentfnError) as raised:
            await say(host, script)
        assert raised.value.code == code


class _Refused(Exception):
    def __init__(self, status_code, body):
        self.status_code, self.body = status_code, body


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (400, {"error": {"code": 400, "type": "exceed_context_size_error", "message": "too much"}}, "context"),
        (400, {"message": "This endpoint's maximum context length is 8192 tokens."}, "context"),
        (400, {"message": "The decoder prompt (length 5000) is longer than the maximum model length"}, "context"),
        (400, {"message": "Provider returned error", "metadata": {"raw": "prompt is too long: 9 > 8"}}, "context"),
        (400, [{"error": {"code": 400, "message": "The input token count (9) exceeds the maximum"}}], "context"),
        (429, {"code": "rate_limit_exceeded", "message": "Request too large for m on tokens per min"}, "context"),
        (400, {"message": "the input token count is 135538 but model only supports up to 131072"}, "context"),
        (422, {"error": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096."}, "context"),
        (
            400,
            {"message": "InternalError.Algo.InvalidParameter: Range of input length should be [1, 30720]"},
            "context",
        ),
        (400, {"message": "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens)."}, "context"),
        (403, {"message": 'm requires moderation. Your input was flagged for "harassment".'}, "content_filter"),
        (413, "<html>Request Entity Too Large</html>", "context"),
        (429, {"code": "project_spend_limit_exceeded", "message": "Limit reached."}, "insufficient_quota"),
        (429, {"code": "credit_balance_exhausted", "message": "None left."}, "insufficient_quota"),
        (429, {"type": "exceeded_current_quota_error", "message": "Suspended."}, "insufficient_quota"),
        (400, {"code": "invalid-argument", "error": "Incorrect API key provided: xa***ey."}, "model_access_denied"),
        (
            400,
            {"message": "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"},
            "context",
        ),
        (400, {"message": "invalid params, context window exceeds limit"}, "context"),
        (402, {"message": "Insufficient Balance"}, "insufficient_quota"),
        (404, {"code": "DeploymentNotFound", "message": "The API deployment does not exist."}, "model_unknown"),
        (404, {"message": 'model "m" not found, try pulling it first'}, "model_unknown"),
        (400, {"message": "Model Not Exist"}, "model_unknown"),
        (400, {"message": "Content Exists Risk"}, "content_filter"),
    ],
)
def test_the_wording_of_other_servers_is_understood(status, body, code):
    assert problem_of(_Refused(status, body)).meaning.code.startswith(code)


def test_openrouters_404_for_a_model_that_has_no_tools_names_the_callers_tools():
    problem = problem_of(_Refused(404, {"code": 404, "message": "No endpoints found that support tool use."}))
    assert problem.meaning is None
    assert callers_fault(problem, [], {"tools"}, Window()).param == "tools"


@pytest.mark.parametrize(
    ("said", "share"),
    [
        ("prompt is too long: 250000 tokens > 200000 maximum", 0.64),
        ("The prompt has 160,000 tokens, and the context window is 128,000.", 0.64),
        ("The prompt is over the context window of 128,000 tokens.", 0.6),
    ],
)
def test_the_numbers_that_say_how_much_to_cut_are_the_limit_and_the_size(said, share):
    assert problem_of(_Refused(400, {"code": "1261", "message": said})).share_that_fits == pytest.approx(share)


async def test_a_connection_that_is_lost_before_the_reply_is_tried_again(provider, say, model, monkeypatch):
    read, lost = model._read, []

    def lose_the_first(*arguments):
        if not lost:
            lost.append(True)
            raise ConnectionAbortedError
        return read(*arguments)

    monkeypatch.setattr(model, "_read", lose_the_first)
    assert (await say(await provider.start(), "hi")).text == "heard: hi"


def test_a_report_holds_no_sentence():
    report = problem_of(_Refused(400, {"code": "my secret is x", "param": "input[0].content", "message": "x"})).report
    assert str(report) == "HTTP 400, parameter input[0].content"


async def test_an_option_that_changes_nothing_is_dropped_where_it_is_lacking(provider):
    neutral = {"frequency_penalty": 0, "presence_penalty": 0.0, "temperature": 1, "top_p": 1, "verbosity": "low"}
    assert (await (await provider.start()).run("a", "hi", caller=ALICE, options=neutral)).text == "heard: hi"


@pytest.mark.parametrize(
    ("provider", "option", "value"),
    [
        ("anthropic", "seed", 1),
        ("anthropic", "frequency_penalty", 0.5),
        ("anthropic", "response_format", {"type": "json_object"}),
        ("anthropic:reasoner", "temperature", 0.2),
        ("responses", "stop", ["x"]),
        ("responses:reasoner", "temperature", 0.2),
        ("gemini", "logit_bias", {"1": 1}),
    ],
    indirect=["provider"],
)
async def test_an_option_that_the_model_cannot_honour_gets_400_by_name(provider, say, option, value):
    with pytest.raises(Invalid, match=f"`{option}`") as raised:
        await say(await provider.start(), "hi", options={option: value})
    assert (raised.value.code, raised.value.param) == ("option_not_supported", option)


@on("responses:reasoner", "anthropic:reasoner")
async def test_a_model_with_no_temperature_takes_the_default_one(provider, say):
    assert (await say(await provider.start(), "hi", options={"temperature": 1.0})).text == "heard: hi"


async def test_a_callers_temperature_and_reasoning_effort_reach_each_model(provider, model):
    host = await provider.host(default_options={})
    await host.run("a", "hi", caller=ALICE, options={"temperature": 0.25, "reasoning_effort": "high"})
    sent = str(model.requests[-1].body)
    assert "'temperature': 0.25" in sent
    assert {"chat": "'reasoning_effort': 'high'", "gemini": "'HIGH'"}.get(provider.api, "'effort': 'high'") in sent


@on("responses:no-reasoning", "anthropic:no-reasoning", "gemini:no-reasoning")
async def test_a_model_that_does_not_reason_answers_a_client_that_always_sends_an_effort(provider, say):
    assert (await say(await provider.start(), "hi", options={"reasoning": {"effort": "low"}})).text == "heard: hi"


@on("responses")
async def test_the_agents_own_effort_wins_and_a_refused_option_names_the_way_to_allow_it(provider, model):
    host = await provider.host(default_options={"reasoning": {"effort": "low"}})
    await host.run("a", "hi", caller=ALICE, options={"reasoning_effort": "high"})
    assert model.requests[-1].body["reasoning"] == {"effort": "low"}
    with pytest.raises(Invalid, match="`options=`"):
        await host.run("a", "hi", caller=ALICE, options={"service_tier": "priority"})
