"""The framework's own telemetry during turns: off while nothing records it, and free of content."""

import functools
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

import agent_framework
from agent_framework.observability import OBSERVABILITY_SETTINGS, OTEL_ATTR_MAP, ObservabilitySettings

_FRAMEWORK = logging.getLogger("agent_framework")
_switched_off = False


def adjust(*, observed: bool, in_turn: Callable[[], object]) -> None:
    """Called before each turn. `observed` says that an OpenTelemetry provider is set."""
    global _switched_off
    _screen(in_turn)
    # Its spans cost CPU for every token even when they go nowhere. Without them it logs tool arguments at DEBUG.
    wanted = observed or OBSERVABILITY_SETTINGS.enable_sensitive_data or _FRAMEWORK.isEnabledFor(logging.DEBUG)
    if not wanted and OBSERVABILITY_SETTINGS.enable_instrumentation:
        OBSERVABILITY_SETTINGS.enable_instrumentation, _switched_off = False, True
    elif wanted and _switched_off:
        OBSERVABILITY_SETTINGS.enable_instrumentation, _switched_off = True, False


def read_sensitive_data_again() -> None:
    """The framework read `ENABLE_SENSITIVE_DATA` when it was imported, which was before `.env` could be loaded."""
    OBSERVABILITY_SETTINGS.enable_sensitive_data = ObservabilitySettings().enable_sensitive_data


@functools.cache
def _screen(in_turn: Callable[[], object]) -> None:
    def private() -> bool:
        return bool(in_turn()) and not OBSERVABILITY_SETTINGS.enable_sensitive_data

    _screen_logs(private)
    for option in ("tools", "stop"):  # A caller may have written these.
        _screen_attribute(option, private)


def _screen_attribute(option: str, private: Callable[[], bool]) -> None:
    name, convert, in_options, default = OTEL_ATTR_MAP[option]

    def screened(value: Any) -> Any:
        return None if private() else convert(value) if convert else value

    OTEL_ATTR_MAP[option] = (name, screened, in_options, default)


def _screen_logs(private: Callable[[], bool]) -> None:
    def screen(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and not hasattr(record, "agentfn_screened") and private():
            record.agentfn_screened = True
            _withhold(record)
        return True

    # Filters run before a logger's own handlers, but only for its own records. A handler on the package's logger also
    # sees the records of loggers that are made later, before the platform's handlers do.
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.startswith("agent_framework") and isinstance(logger, logging.Logger):
            logger.addFilter(screen)
    for package in _installed_packages():
        logging.getLogger(package).addHandler(_Screen(screen))


def _installed_packages() -> set[str]:
    """Each provider's package has a logger of its own name. They are installed beside the framework's."""
    beside = os.listdir(os.path.dirname(agent_framework.__path__[0]))
    return {name for name in (*beside, *sys.modules) if name.startswith("agent_framework") and name.isidentifier()}


class _Screen(logging.Handler):
    """A handler that writes nothing. Its filter edits each record on the way to the handlers above it."""

    def __init__(self, screen: Callable[[logging.LogRecord], bool]) -> None:
        super().__init__(logging.WARNING)
        self.addFilter(screen)

    def emit(self, record: logging.LogRecord) -> None:
        # Python prints a warning that no handler takes. This one must not count as having taken it.
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger and all(isinstance(handler, _Screen) for handler in logger.handlers):
            logger = logger.parent if logger.propagate else None
        if logger is None and logging.lastResort:
            logging.lastResort.handle(record)


def _withhold(record: logging.LogRecord) -> None:
    """The framework quotes an error or a model's reply as an argument, in a traceback, or after a colon."""
    if isinstance(record.args, tuple) and record.args:
        record.args = tuple(type(each).__name__ if isinstance(each, BaseException) else each for each in record.args)
    elif ": " in (text := str(record.msg)):
        record.msg, record.args = f"{text.partition(': ')[0]}: [withheld; see {record.filename}:{record.lineno}]", ()
    if record.exc_info and record.exc_info[0]:
        record.msg, record.exc_info = f"{record.msg} ({record.exc_info[0].__name__})", None
