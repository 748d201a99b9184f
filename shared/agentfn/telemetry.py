"""What agentfn reports about itself: a span, metrics and a log line for each turn. None of it holds content.

It uses only OpenTelemetry's API, which the framework imports anyway, and leaves even that alone with no provider set.
"""

import functools
import itertools
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from agent_framework.observability import OBSERVABILITY_SETTINGS
from opentelemetry import context, metrics, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agentfn import causes, framework_telemetry
from agentfn.errors import AgentfnError
from agentfn.ids import TurnRef
from agentfn.turn import Turn

last_place = causes.last_place
show_causes = causes.in_full
with_cause = causes.with_cause
log = logging.getLogger("agentfn")

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600, 1800)
_W3C = TraceContextTextMapPropagator()
_turns_so_far = itertools.count()


@dataclass(slots=True, kw_only=True)
class Report:
    """One attempt at a turn on this instance, or the ending of a turn that this instance did not run."""

    target: str
    protocol: str | None
    background: bool
    cold_start: bool
    """It is this process's first."""
    status: str
    """A turn's own status; or `refused`, `repeated` (an earlier turn answered it) or `released` (it ends elsewhere)."""
    turn_id: str | None = None
    thread_id: str | None = None
    error_code: str | None = None
    seconds: float = 0
    input_tokens: int = 0
    output_tokens: int = 0
    conflicts: int = 0
    """How many of its writes lost a race, and were decided again."""
    trace_id: str | None = None


listeners: list[Callable[[Report], None]] = []
"""Each is called after a turn's span has ended, and before its caller has the result."""

_REPORT: ContextVar[Report | None] = ContextVar("agentfn_report", default=None)
_ORIGIN: ContextVar[tuple[str | None, Iterable[tuple[bytes, bytes]]]] = ContextVar("agentfn_origin", default=(None, ()))


@contextmanager
def request_from(protocol: str, headers: Iterable[tuple[bytes, bytes]]) -> Iterator[None]:
    """Turns in this block are counted under the protocol, and join the trace that these ASGI headers name."""
    token = _ORIGIN.set((protocol, headers))
    try:
        yield
    finally:
        _ORIGIN.reset(token)


def traceparent() -> str | None:
    """The trace that a turn accepted now belongs to, in W3C form."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, _callers_context())
    return carrier.get("traceparent")


@contextmanager
def watch(target: str, *, queued_id: str | None = None, parent: str | None = None) -> Iterator[None]:
    """Report the turn that runs in this block. A background turn gives its id, and its stored `traceparent`."""
    traced, metered = _is_set(trace.get_tracer_provider()), _is_set(metrics.get_meter_provider())
    framework_telemetry.adjust(observed=traced or metered, in_turn=_in_private_turn)
    report = Report(
        target=target,
        protocol=None if queued_id else _ORIGIN.get()[0],
        background=queued_id is not None,
        cold_start=next(_turns_so_far) == 0,
        status="released" if queued_id else "repeated",
        turn_id=queued_id,
    )
    span = _start_span(report, parent) if traced else None
    attached = context.attach(trace.set_span_in_context(span)) if span else None
    token, started = _REPORT.set(report), time.perf_counter()
    try:
        yield
    except Exception as error:
        report.status = "released" if queued_id else "refused"
        report.error_code = error.code if isinstance(error, AgentfnError) else AgentfnError.default_code
        raise
    finally:
        report.seconds = time.perf_counter() - started
        _log_turn(report)
        _REPORT.reset(token)
        if span and attached:
            context.detach(attached)
            _end_span(span, report)
        _publish(report)


def ended(turn: Turn) -> None:
    """Note how the turn that is being watched ended."""
    if report := _REPORT.get():
        _fill(report, turn)


def released(turn: TurnRef) -> None:
    """Note that the turn being watched was ended by someone else, who reports it, or went to another worker."""
    if report := _REPORT.get():
        report.turn_id, report.thread_id, report.status = turn.id, turn.thread_id, "released"


def report_ending(turn: Turn) -> None:
    """Report a turn that this instance ended without running it: cancelled, expired, lost too often or merged."""
    seconds = max((turn.ended_at or 0) - turn.created_at, 0)
    report = Report(
        target=turn.target, protocol=None, background=turn.background, cold_start=False, status="", seconds=seconds
    )
    _fill(report, turn)
    _log_turn(report)
    _publish(report)


def count_conflict() -> None:
    """A write lost a race for a head."""
    if report := _REPORT.get():
        report.conflicts += 1


def log_failure(what: str, error: BaseException, turn_id: str | None = None) -> None:
    """Log where an error came from. Its text may quote a prompt or a key, so by default that is left out."""
    whole = causes.is_in_full() or OBSERVABILITY_SETTINGS.enable_sensitive_data
    log.error("%s\n%s", what, causes.describe(error, whole=whole), extra={"turn_id": turn_id} if turn_id else None)


@contextmanager
def app_failure_as_500(what: str) -> Iterator[None]:
    """For a block that calls the app's code. Any exception but an `AgentfnError` is logged, and hidden from callers."""
    try:
        yield
    except AgentfnError:
        raise
    except Exception as error:
        log_failure(what, error)
        raise causes.with_cause(AgentfnError("The server failed. Its log says where."), error) from error


def _in_private_turn() -> bool:
    return _REPORT.get() is not None and not causes.is_in_full()


def _is_set(provider: object) -> bool:
    """The API's own providers are placeholders, which record nothing."""
    return not type(provider).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics"))


def _callers_context() -> context.Context | None:
    """`None` for the current one, where an instrumented app or an outer turn has already joined the caller's trace."""
    if trace.get_current_span().is_recording():
        return None
    sent = next((value for name, value in _ORIGIN.get()[1] if name == b"traceparent"), None)
    return _W3C.extract({"traceparent": sent.decode("latin-1")}) if sent else None


def _start_span(report: Report, parent: str | None) -> trace.Span:
    within = _W3C.extract({"traceparent": parent}) if parent else _callers_context()
    kind = trace.SpanKind.CONSUMER if report.background else trace.SpanKind.INTERNAL
    span = trace.get_tracer("agentfn").start_span(f"turn {report.target}", within, kind)
    report.trace_id = trace.format_trace_id(span.get_span_context().trace_id)
    return span


def _end_span(span: trace.Span, report: Report) -> None:
    details = {
        "agentfn.turn_id": report.turn_id,
        "agentfn.thread_id": report.thread_id,
        "agentfn.input_tokens": report.input_tokens,
        "agentfn.output_tokens": report.output_tokens,
        "agentfn.conflicts": report.conflicts,
        "faas.coldstart": report.cold_start,
    }
    span.set_attributes({**_labels(report), **{name: value for name, value in details.items() if value is not None}})
    if report.error_code:
        span.set_status(trace.StatusCode.ERROR)
    span.end()


def _labels(report: Report) -> dict[str, str | bool]:
    """Each has few values, and no caller chooses one."""
    labels: dict[str, str | bool | None] = {
        "agentfn.target": report.target,
        "agentfn.protocol": report.protocol,
        "agentfn.background": report.background,
        "agentfn.status": report.status,
        "error.type": report.error_code,
    }
    return {name: value for name, value in labels.items() if value is not None}


class _Meters:
    def __init__(self) -> None:
        meter = metrics.get_meter("agentfn")
        self._turns = meter.create_counter("agentfn.turns", "{turn}")
        self._duration = meter.create_histogram(
            "agentfn.turn.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._tokens = meter.create_counter("agentfn.tokens", "{token}")
        self._conflicts = meter.create_counter("agentfn.conflicts", "{write}")
        self._cold_starts = meter.create_counter("agentfn.cold_starts", "{start}")

    def record(self, report: Report) -> None:
        labels, target = _labels(report), {"agentfn.target": report.target}
        self._turns.add(1, labels)
        self._duration.record(report.seconds, labels)
        self._tokens.add(report.input_tokens, {**target, "gen_ai.token.type": "input"})
        self._tokens.add(report.output_tokens, {**target, "gen_ai.token.type": "output"})
        self._conflicts.add(report.conflicts, target)
        self._cold_starts.add(int(report.cold_start))


_meters = functools.cache(_Meters)


def _log_turn(report: Report) -> None:
    if log.isEnabledFor(logging.INFO):
        fields = {name: value for name in Report.__slots__ if (value := getattr(report, name)) is not None}
        fields["seconds"] = round(report.seconds, 4)
        outcome = f"{report.status} ({report.error_code})" if report.error_code else report.status
        subject = f"Turn {report.turn_id}" if report.turn_id else "A turn"
        log.info("%s of %s: %s in %.0f ms.", subject, report.target, outcome, report.seconds * 1000, extra=fields)


def _fill(report: Report, turn: Turn) -> None:
    report.turn_id, report.thread_id, report.status = turn.id, turn.thread_id, turn.status
    report.input_tokens, report.output_tokens = turn.usage.input_tokens, turn.usage.output_tokens
    report.error_code = turn.error.code if turn.error else None


def _publish(report: Report) -> None:
    if _is_set(metrics.get_meter_provider()):
        _meters().record(report)
    for listener in listeners:
        try:
            listener(report)
        except Exception as error:  # The turn is stored, and its caller must hear so.
            log_failure("A telemetry listener failed.", error)
