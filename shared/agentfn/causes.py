"""Saying why something failed: in brief, with no content, or in full, for a developer at their own machine."""

import contextlib
import re
import sys
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import PurePath
from types import FrameType

from agentfn.errors import MEANING, AgentfnError, SetupError

_IN_FULL: ContextVar[bool] = ContextVar("agentfn_causes_in_full", default=False)
_CAUSE = "\nCause: "
_LONGEST_CAUSE = 2000
_FRAMES = 4
_LIBRARIES = re.compile(
    r"agentfn(_serve)?|agent_framework\w*|openai|anthropic|google|http(x|core)\d*|pydantic(_core)?|anyio"
)
"""A Lambda bundle has its libraries beside the app, so there a path does not tell them apart."""
_PROVIDER_FIELDS = {"status_code": "HTTP", "code": "code", "param": "parameter", "request_id": "request id"}


@contextlib.contextmanager
def in_full(on: bool) -> Iterator[None]:
    """While this is on, logs have whole tracebacks, and callers are told the cause. Both may quote content."""
    token = _IN_FULL.set(on)
    try:
        yield
    finally:
        _IN_FULL.reset(token)


def is_in_full() -> bool:
    return _IN_FULL.get()


def describe(error: BaseException, *, whole: bool) -> str:
    """The traceback or, unless `whole`, only each exception's type and place, and what a provider's error is called."""
    if whole:
        return "".join(traceback.format_exception(error)).rstrip()
    lines = []
    for cause in chain_of(error, implicit=True):
        kind = type(cause)
        lines.append(f"{kind.__module__}.{kind.__qualname__}{_detail(cause)}")
        frames = [*traceback.walk_tb(cause.__traceback__)]
        shown = [each for each in frames if _is_the_apps(each[0])] or frames
        lines += [f"  at {_file(frame)}:{line} in {frame.f_code.co_name}" for frame, line in shown[-_FRAMES:]]
    return "\n".join(lines)


def last_place(error: BaseException) -> tuple[str, int] | None:
    """The file and the last line of the app's own code that led to the error."""
    own = [(_file(frame), line) for frame, line in traceback.walk_tb(error.__traceback__) if _is_the_apps(frame)]
    return own[-1] if own else None


def with_cause(error: AgentfnError, cause: BaseException) -> AgentfnError:
    """The error for the caller. When causes are shown in full, its message ends with the words of the first mistake."""
    foreign = [each for each in chain_of(cause) if not isinstance(each, AgentfnError)] if is_in_full() else []
    if foreign and _CAUSE not in error.message:
        # A provider's SDK has its service's words, and the HTTP client's error below it has only the status.
        first = next((each for each in reversed(foreign) if hasattr(each, "status_code")), foreign[-1])
        error.message += f"{_CAUSE}{type(first).__name__}: {first}"[:_LONGEST_CAUSE].encode(errors="replace").decode()
        error.args = (error.message,)
    return error


def without_cause(message: str) -> str:
    """An error's message as it may be stored where no content is."""
    return message.partition(_CAUSE)[0]


def chain_of(error: BaseException, *, implicit: bool = False) -> list[BaseException]:
    """The error, what caused it, and so on. The first of a group's errors stands for them all.

    With `implicit`, it also follows an error that was raised without `from` while another was being handled.
    """
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and not any(cause is each for each in chain):
        chain.append(cause)
        handled = cause.__context__ if implicit and not cause.__suppress_context__ else None
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or handled
    return chain


def _detail(error: BaseException) -> str:
    if meaning := getattr(error, MEANING, None):
        return f": {without_cause(meaning.message)} ({meaning.model_report})"
    if _safe_to_quote(error):
        return f": {without_cause(str(error))}"
    if not any(hasattr(error, name) for name in ("status_code", "request_id", "body", "response")):
        return ""
    values = {label: getattr(error, name, None) for name, label in _PROVIDER_FIELDS.items()}
    # A name has no spaces. A server that puts a sentence in one of these fields may be quoting the request.
    named = [
        f"{label} {value}"
        for label, value in values.items()
        if value and re.fullmatch(r"[\w.:\[\]-]{1,80}", str(value))
    ]
    return f" ({', '.join(named)})" if named else ""


def _safe_to_quote(error: BaseException) -> bool:
    """agentfn's own errors, and mistakes in source files. Code or a name that was made at run time may be a prompt."""
    if isinstance(error, NameError | AttributeError):
        codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
        return any(error.name in code.co_names and not code.co_filename.startswith("<") for code in codes)
    if isinstance(error, SyntaxError):
        return (error.filename or "").endswith(".py")
    return isinstance(error, ImportError | AgentfnError | SetupError)


def _is_the_apps(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__", "")).partition(".")[0]
    installed = "-packages" in frame.f_code.co_filename or package in sys.stdlib_module_names
    return not (installed or _LIBRARIES.fullmatch(package))


def _file(frame: FrameType) -> str:
    """The file's path within its package, which tells a caller nothing of the server's folders."""
    path, depth = PurePath(frame.f_code.co_filename), str(frame.f_globals.get("__name__", "")).count(".") + 1
    return "/".join(path.parts[-depth - (path.stem == "__init__") :])
