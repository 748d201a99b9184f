"""Each service's errors, in its own words and form."""

from tests.support.model.script import new_id

_OPENAI = {
    "context": (
        400,
        "context_length_exceeded",
        "This model's maximum context length is {limit} tokens. However, your messages resulted in {used} tokens.",
    ),
    "filter": (400, "content_filter", "The prompt was filtered."),
    "rate": (429, "rate_limit_exceeded", "Rate limit reached."),
    "quota": (429, "insufficient_quota", "You exceeded your current quota."),
    "key": (401, "invalid_api_key", "Incorrect API key provided."),
    "model": (404, "model_not_found", "The model does not exist or you do not have access to it."),
    "link": (400, "invalid_image_url", "Error while downloading {url}."),
    "file": (400, "invalid_file", "The file you uploaded is badly formatted or corrupted."),
}
_RESPONSES = _OPENAI | {"link": (400, "invalid_value", "Error while downloading file. Upstream status code: 403.")}
_ANTHROPIC = {
    "context": (400, "invalid_request_error", "prompt is too long: {used} tokens > {limit} maximum"),
    "rate": (429, "rate_limit_error", "This request would exceed the rate limit for your organization."),
    "quota": (400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
    "key": (401, "authentication_error", "invalid x-api-key"),
    "model": (404, "not_found_error", "model: test-model"),
    "link": (400, "invalid_request_error", "Unable to download the file. Please verify the URL and try again."),
    "file": (400, "invalid_request_error", "The PDF specified was not valid."),
}
_EXHAUSTED = (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota, please check your plan and billing details.")
_GEMINI = {
    "context": (
        400,
        "INVALID_ARGUMENT",
        "The input token count ({used}) exceeds the maximum number of tokens allowed ({limit}).",
    ),
    "rate": _EXHAUSTED,
    "quota": _EXHAUSTED,
    "key": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
    "model": (404, "NOT_FOUND", "models/test-model is not found for API version v1beta."),
    "link": (400, "INVALID_ARGUMENT", "Cannot fetch content from the provided URL."),
    "file": (400, "INVALID_ARGUMENT", "The document has no pages."),
}


def error_reply(api, refusal):
    """The status, body and headers. `wait` is a rate limit with a long wait."""
    kind = "rate" if refusal.kind == "wait" else refusal.kind
    status, code, message = refusal.status, refusal.code, str(refusal)
    if known := {"responses": _RESPONSES, "anthropic": _ANTHROPIC, "gemini": _GEMINI}.get(api, _OPENAI).get(kind):
        status, code, wording = known
        message = f"{wording.format(**{'limit': 8000, 'used': 9000} | refusal.facts)} {message}"
    # The SDKs prefer the first header, so that retries take no time.
    headers = [("retry-after-ms", 1), ("retry-after", 7)] if kind == "rate" else [("retry-after-ms", 1)]
    headers = [("retry-after", 45)] if refusal.kind == "wait" else headers
    if api == "anthropic":
        error = {"type": code or ("api_error" if status >= 500 else "invalid_request_error"), "message": message}
        return status, {"type": "error", "error": error}, [*headers, ("request-id", new_id("req"))]
    if api == "gemini":
        error = {"code": status, "message": message, "status": code or "INVALID_ARGUMENT"}
        if status == 429:
            period = "PerDay" if kind == "quota" else "PerMinute"
            violation = {"quotaId": f"GenerateRequests{period}PerProjectPerModel"}
            error["details"] = [
                {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]},
                {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "45s"},
            ]
        return status, {"error": error}, [] if refusal.kind == "wait" else headers
    kind = "server_error" if status >= 500 else "invalid_request_error"
    error = {"message": message, "type": kind, "param": refusal.param, "code": code}
    return status, refusal.facts.get("body", {"error": error}), [*headers, ("x-request-id", new_id("req"))]
