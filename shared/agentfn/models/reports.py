"""Reads a provider's error, whichever SDK raised it, and says what it means to a caller."""

import contextlib
import math
import re
from collections.abc import Mapping
from typing import Any

from agent_framework.exceptions import ChatClientException
from msgspec import Struct

from agentfn.causes import chain_of
from agentfn.errors import AgentfnError, Invalid, ModelReport, RateLimited, TimedOut, TurnFailed


def _words(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_TOO_LONG = _words(
    r"context[_ ](length|size|window|limit)",  # OpenAI, vLLM, DeepSeek, OpenRouter, llama.cpp, Ollama
    r"(prompt|input) (is )?too long",  # Anthropic, Bedrock
    r"(input|prompt) token count.{0,40}(exceeds|only supports)",  # Gemini, Vertex
    r"`inputs` (tokens \+ `max_new_tokens` must be|must have less than)",  # TGI, Together
    r"range of input length|input length.{0,40}exceeds|prompt exceeds max",  # DashScope, SGLang, Z.ai
    r"maximum (prompt|model) length|model token limit|reduce the length of the messages",  # xAI, vLLM, Kimi, Groq
    r"(string|array)_above_max_length|request[_ ]too[_ ]large|payload size exceeds",
)
# Gemini says "quota" for a limit of one minute too, and names the period only in the details.
_NO_QUOTA = _words(
    r"insufficient[_ ](quota|balance|credits)|credit[_ ]balance|billing_(error|hard_limit|not_active)",
    r"usage limits|(spend|usage)_limit_exceeded|exceeded_current_quota",  # Anthropic, OpenAI, Kimi
)
_WRONG_KEY = _words(r"api[_ ]key[_ ](not valid|invalid|expired)|(invalid|incorrect)[_ ]api[_ ]key|valid api key")
_NO_MODEL = _words(r"model_not_found|DeploymentNotFound|model not exist|not a valid model|invalid[_ ]model")
_NOT_THE_MODEL = _words(r"item|endpoints found that support")
"""A 404 for a stored item, or OpenRouter's for a model that lacks a feature."""
_FILTERED = _words(r"content_filter|content_policy_violation|ResponsibleAIPolicy|content exists risk|flagged (as|for)")
_IDENTIFIER = re.compile(r"[\w.:\[\]-]{1,100}", re.ASCII)
_REQUEST_IDS = ("x-request-id", "request-id", "apim-request-id")
# An error inside a stream has no status of its own.
_STATUSES = {"rate_limit_exceeded": 429, "rate_limit_error": 429, "overloaded_error": 529, "api_error": 500}
_STATUSES |= {"server_error": 500, "server_is_overloaded": 503, "invalid_request_error": 400}


class BadReply(ChatClientException):
    """A reply that is not an answer. `body` is the provider's own account of that, if the reply held one."""

    def __init__(self, error: AgentfnError, body: Any = None, *, retry: bool = False) -> None:
        super().__init__(error.message, log_level=None)
        self.error, self.body, self.retry = error, body, retry


def unfinished(how: str, body: Any = None) -> BadReply:
    return BadReply(TurnFailed(f"The model's reply {how}. Send the turn again.", code="model_unfinished"), body)


def unreadable() -> BadReply:
    advice = "The model's address answered with a web page, or something else that is not a reply. Check the address."
    return BadReply(TurnFailed(advice, code="model_unreadable"))


def broken_call() -> BadReply:
    advice = "The model made a tool call that is not valid. No tool ran for it. Send the turn again."
    return BadReply(TurnFailed(advice, code="model_broken_call"), retry=True)


def filtered() -> Invalid:
    return Invalid("The model's content filter refused this turn.", code="content_filter")


def identifier(value: object) -> str | None:
    """The value if it is a code or a name, which cannot quote a prompt."""
    return str(value) if isinstance(value, str | int) and _IDENTIFIER.fullmatch(str(value)) else None


class Problem(Struct, frozen=True):
    """A failed call. `said` is the provider's own text, which may quote a prompt, so it is never shown or logged."""

    report: ModelReport
    status: int
    """The HTTP status that fits, also for an error inside a stream. 0 if there is none."""
    said: str
    details: str
    headers: Mapping[str, str]
    kinds: str
    """The names of the classes of the error and its causes."""

    @property
    def too_long(self) -> bool:
        if self.status == 429:  # One request is larger than the account may send in a minute.
            return "request too large" in self.said.lower()
        if (self.report.param or "").endswith(("id", "name")):  # Only one field is too long.
            return False
        return self.status == 413 or bool(_TOO_LONG.search(self.said))

    @property
    def share_that_fits(self) -> float:
        """What share of a prompt that was too long to try next, with room to spare for later turns.

        The two largest numbers in the error are taken to be the model's limit and the prompt's size.
        """
        said = re.sub(r"(?<=\d),(?=\d{3}\b)", "", self.said)  # As in 128,000.
        found = set(re.findall(r"(?<![\w.-])\d{3,8}(?![\w-])", said)) - {str(self.status), self.report.code}
        numbers = sorted(map(int, found))
        return 0.8 * numbers[-2] / numbers[-1] if len(numbers) > 1 else 0.6

    @property
    def retry_after(self) -> float | None:
        """The wait to pass on to the caller, from the standard header if there is one."""
        asked = re.search(r"retryDelay\W+([\d.]+)s", self.details)
        given = [(self.headers.get("retry-after"), 1), (asked and asked[1], 1)]
        return _seconds(*given, (self.headers.get("retry-after-ms"), 0.001))

    @property
    def wait(self) -> float | None:
        """The wait before agentfn's own retry, from the header in milliseconds if there is one."""
        exact = _seconds((self.headers.get("retry-after-ms"), 0.001))
        return self.retry_after if exact is None else exact

    @property
    def transient(self) -> bool:
        if self.headers.get("x-should-retry") == "false" or self._no_quota:
            return False
        lost = (
            bool(re.search(r"(Connect\w*|Read|Write|RemoteProtocol)Error|Disconnected", self.kinds))
            and not self._timed_out
        )
        return self.status in (408, 409, 429) or self.status >= 500 or lost or "ConnectTimeout" in self.kinds

    @property
    def meaning(self) -> AgentfnError | None:
        """What the caller is told, if this is a kind of error that they or the operator can act on."""
        if self.too_long:
            advice = "The turn is longer than the model's context. Shorten the input, or start a new thread."
            return Invalid(advice, code="context_length_exceeded")
        if "ContentFilter" in self.kinds or _FILTERED.search(self.said):
            return filtered()
        if self._no_quota:
            return RateLimited("The server's quota at the model's provider is spent.", code="insufficient_quota")
        if self.status == 429:
            wait = self.retry_after
            return RateLimited("The model is rate limited. Try again later.", retry_after=1 if wait is None else wait)
        if self.status in (401, 403) or _WRONG_KEY.search(self.said):
            return TurnFailed("The model's provider refused the server's credentials.", code="model_access_denied")
        if _NO_MODEL.search(self.said) or (self.status == 404 and not _NOT_THE_MODEL.search(self.said)):
            return TurnFailed("The model's provider does not know the model that is set.", code="model_unknown")
        if self._timed_out:
            return TimedOut(f"The model `{self.report.model}` did not answer in time.", code="model_timeout")
        return None

    @property
    def _timed_out(self) -> bool:
        return bool(re.search(r"ReadTimeout|SocketTimeout", self.kinds))

    @property
    def _no_quota(self) -> bool:
        return self.status == 402 or bool(_NO_QUOTA.search(self.said)) or "PerDay" in self.details


def problem_of(error: BaseException, model: str | None = None) -> Problem:
    chain = chain_of(error)
    kinds = " ".join(type(each).__name__ for each in chain)
    source = next((each for each in chain if _body_of(each) is not None), None)
    if source is None:
        return Problem(ModelReport(model), 0, "", "", {}, kinds)
    body = _innermost(_body_of(source))
    headers = getattr(getattr(source, "response", None), "headers", None) or {}
    numbers = (getattr(source, "status_code", None), getattr(source, "code", None), body.get("code"))
    status = next((each for each in numbers if isinstance(each, int) and 400 <= each < 600), None)
    names = [each for each in map(body.get, ("code", "status", "type")) if isinstance(each, str)]
    report = ModelReport(
        model,
        status,
        next(filter(None, map(identifier, names)), None),
        identifier(body.get("param")),
        next(filter(None, (identifier(headers.get(name)) for name in _REQUEST_IDS)), None),
    )
    # OpenRouter wraps the error of the provider behind it, and servers built on FastAPI have `detail`.
    parts = (*names, *(_without_input(body.get(name)) for name in ("param", "message", "detail", "metadata")))
    said = " ".join(str(each) for each in parts if each)
    implied = next((_STATUSES[name] for name in names if name in _STATUSES), 400 if names else 0)
    return Problem(report, status or implied, said[:20_000], str(body.get("details", "")), headers, kinds)


def _without_input(value: Any) -> Any:
    """Pydantic's errors, which Mistral sends, repeat what they refuse. A prompt's words must not pass for theirs."""
    if isinstance(value, dict):
        return {name: _without_input(each) for name, each in value.items() if name != "input"}
    return list(map(_without_input, value)) if isinstance(value, list) else value


def _body_of(error: BaseException) -> Any:
    """OpenAI's and Anthropic's errors have a `body`, Gemini's `details`, and the framework's for a stream `event`."""
    found = (getattr(error, name, None) for name in ("body", "details", "event"))
    body = next((each for each in found if each is not None and not callable(each)), None)
    return str(error) if body is None and hasattr(error, "status_code") else body


def _innermost(body: Any) -> Mapping[str, Any]:
    if hasattr(body, "model_dump"):
        body = body.model_dump(warnings=False)
    match body:
        case [first, *_]:
            return _innermost(first)
        case {"error": dict() | str() as inner}:
            return _innermost(inner)
    return body if isinstance(body, Mapping) else {"message": str(body)}


def _seconds(*given: tuple[str | None, float]) -> float | None:
    for text, unit in given:
        with contextlib.suppress(ValueError):
            if text and math.isfinite(number := float(text)):
                return max(number * unit, 0)
    return None
