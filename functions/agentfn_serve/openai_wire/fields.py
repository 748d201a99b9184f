"""Checking a request's fields, and naming the one at fault as the client knows it."""

import copy
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request

from agentfn import AgentfnError, Invalid

T = TypeVar("T")

DONE = b"data: [DONE]\n\n"
_FAULT = re.compile(r"(.*?)(?: - at `(?:key` in `)?\$(.*)`)?", re.DOTALL)
_MISSING = re.compile(r"Object missing required field `(\w+)`")


def parse(value: Any, kind: type[T], at: str = "") -> T:
    """`value` as a `kind`. `at` is its path in the request."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        found = _FAULT.fullmatch(str(error))
        assert found is not None
        fault, path = found[1], at + (found[2] or "").removesuffix("[...]")
        if absent := _MISSING.fullmatch(fault):
            raise missing(f"{path}.{absent[1]}".lstrip(".")) from None
        param = path.lstrip(".") or None
        subject = f"`{param}`" if param else "The body"
        raise Invalid(f"{subject} is not valid. {fault}.", code="invalid_value", param=param) from None


def required(value: T | None, param: str) -> T:
    if value is None:
        raise missing(param)
    return value


def missing(param: str) -> Invalid:
    return Invalid(f"`{param}` is required.", code="missing_required_parameter", param=param)


def word(text: str | None) -> str:
    """A keyword, whatever its case and the spaces around it."""
    return text.strip().lower() if text else ""


def one_of(text: str | None, choices: tuple[str, ...], param: str) -> str:
    if (chosen := word(text)) not in choices:
        raise not_one_of(choices, param)
    return chosen


def not_one_of(choices: Iterable[str], param: str) -> Invalid:
    return Invalid(f"`{param}` must be one of: {', '.join(choices)}.", code="invalid_value", param=param)


def unsupported(param: str, advice: str = "Leave it out.") -> Invalid:
    return Invalid(f"`{param}` is not supported here. {advice}", code="unsupported_parameter", param=param)


def refuse_set(body: object, names: Iterable[str]) -> None:
    """Refuse the fields that would change the run in a way that no target offers."""
    for name in names:
        if getattr(body, name):
            raise unsupported(name)


def renamed(error: AgentfnError, names: Mapping[str, str]) -> AgentfnError:
    """The error, with the wire's name for the argument at fault."""
    if error.param is None or error.param not in names:
        return error
    changed = copy.copy(error)
    changed.param = names[error.param]
    changed.message = error.message.replace(f"`{error.param}`", f"`{changed.param}`")
    return changed


def idempotency_key(request: Request) -> str | None:
    return request.headers.get("idempotency-key") or None
