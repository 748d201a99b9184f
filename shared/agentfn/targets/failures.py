"""What a caller is told when a target raises: the kind of failure, and none of its text."""

import contextlib
import math
import re
from collections.abc import Iterator

from agentfn.errors import AgentfnError, Invalid, RateLimited, SetupError, TurnFailed, not_set_up
from agentfn.targets.options import name_taken

_TOO_LONG = re.compile(r"context[_ ](length|size|window)|prompt is too long|string_above_max_length", re.IGNORECASE)
_DUPLICATE_TOOL = re.compile(r"Duplicate tool name '([\w.-]{1,128})'")


def public_error(error: BaseException) -> AgentfnError:
    for cause in _causes(error):
        status, code = getattr(cause, "status_code", None), getattr(cause, "code", None)
        if isinstance(cause, AgentfnError):
            return cause
        if isinstance(cause, SetupError):
            return not_set_up()
        if "ContentFilter" in type(cause).__name__ or code == "content_filter":
            return Invalid("The model's content filter refused this turn.", code="content_filter")
        if status == 429 or code == "rate_limit_exceeded":
            return RateLimited("The model is rate limited. Try again later.", retry_after=_retry_after(cause))
        if (status in (400, 413) or hasattr(cause, "body")) and _TOO_LONG.search(f"{code} {cause}"):
            return Invalid(
                "The thread is longer than the model's context. Start a new one, or shorten the input.",
                code="context_length_exceeded",
            )
        if isinstance(cause, ValueError) and (duplicate := _DUPLICATE_TOOL.match(str(cause))):
            return name_taken(duplicate[1])
    return TurnFailed("The turn failed in the model, an agent or a workflow. The server's log says where.")


def _causes(error: BaseException) -> Iterator[BaseException]:
    cause: BaseException | None = error
    for _ in range(10):
        if cause is None:
            return
        yield cause
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__


def _retry_after(error: BaseException) -> float:
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    with contextlib.suppress(TypeError, ValueError):
        if math.isfinite(seconds := float(headers.get("retry-after", ""))):
            return max(seconds, 0)
    return 1
