"""The errors that agentfn raises. Each protocol maps them to its wire form in one place.

A message is safe to show to the caller: it holds no token, key, prompt or upstream text.
"""

from typing import Any, ClassVar

from msgspec import Struct

MEANING = "agentfn_meaning"
"""The attribute of a failed model call's exception that holds the `AgentfnError` for the caller.

The exception itself is raised as the framework made it, since an app's middleware may catch it by its type.
"""


class SetupError(Exception):
    """The app or its settings are wrong. It is for the operator, and stops the start where it can."""


class ModelReport(Struct, frozen=True):
    """What a provider said of a call that failed. Each field is a number or an identifier, so it is safe to log."""

    model: str | None = None
    status: int | None = None
    code: str | None = None
    param: str | None = None
    request_id: str | None = None

    def __str__(self) -> str:
        labels = ("model", "HTTP", "code", "parameter", "request id")
        values = (self.model, self.status, self.code, self.param, self.request_id)
        return ", ".join(f"{label} {value}" for label, value in zip(labels, values, strict=True) if value)


class AgentfnError(Exception):
    """A request was refused or its turn failed. `status` is the HTTP status that fits."""

    status: ClassVar[int] = 500
    default_code: ClassVar[str] = "server_error"

    def __init__(
        self, message: str, *, code: str | None = None, param: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.default_code
        self.param = param
        """The field or limit at fault."""
        self.retry_after = retry_after
        self.tools_ran = False
        """A tool ran before the failure, so a blind retry may repeat its effect."""
        self.model_report: ModelReport | None = None
        """Set if a call to a model is what failed. It is for the log, and is not stored."""
        self.turn: Any = None
        """The `Turn` that failed, or `None` if the request was refused before it became one."""

    @property
    def transient(self) -> bool:
        """Whether a service is only away for now, so that the same call may succeed with nothing fixed."""
        return False


class Invalid(AgentfnError):
    """The request is wrong as it stands."""

    status, default_code = 400, "invalid_request"


class Unauthenticated(AgentfnError):
    """The request carries no credential that holds."""

    status, default_code = 401, "invalid_api_key"


class Forbidden(AgentfnError):
    """The caller is known, and may not do this."""

    status, default_code = 403, "forbidden"


class NotFound(AgentfnError):
    """The id is unknown, or another owner's: the two are never told apart."""

    status, default_code = 404, "not_found"


class Conflict(AgentfnError):
    """The thread's state rules the request out."""

    status, default_code = 409, "conflict"


class Busy(Conflict):
    """Other turns hold the thread. The same request may succeed later."""

    default_code = "thread_busy"


class TooLarge(AgentfnError):
    """The request is past a size limit."""

    status, default_code = 413, "request_too_large"


class RateLimited(AgentfnError):
    """The model's service asked for fewer requests."""

    status, default_code = 429, "rate_limit_exceeded"


class TurnFailed(AgentfnError):
    """The model, the agent or the workflow failed."""

    status, default_code = 502, "turn_failed"


class Unavailable(AgentfnError):
    """The store, the queue or an issuer cannot serve now. The same request may succeed later."""

    status, default_code = 503, "unavailable"

    @property
    def transient(self) -> bool:
        return self.code != "setup_error"


class TimedOut(AgentfnError):
    """A foreground turn passed its deadline."""

    status, default_code = 504, "turn_timeout"


class Unreadable(Unavailable):
    """A stored row is in a newer format, needs a missing key, or is damaged. It is left as it is."""

    default_code = "unreadable_row"

    @property
    def transient(self) -> bool:
        return False


def not_set_up() -> Unavailable:
    """What a caller is told in place of a `SetupError`, whose text is for the operator."""
    return Unavailable("This server is not set up correctly. Its log says what to fix.", code="setup_error")


def error_for(status: int) -> type[AgentfnError]:
    """The class of the errors with this HTTP status."""
    return next((kind for kind in AgentfnError.__subclasses__() if kind.status == status), TurnFailed)
