"""The limits that an app sets."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from agentfn import Caller, SetupError, call_app, telemetry

_NAMES = ("turns_per_minute", "concurrent", "tokens_per_day", "tokens_per_month")


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """What one owner may use, on all instances together. `None` is no limit. Days and months are UTC."""

    turns_per_minute: int | None = None
    concurrent: int | None = None
    tokens_per_day: int | None = None
    tokens_per_month: int | None = None
    per: Literal["owner", "user"] = "owner"
    """With `user`, each of the owner's named users has these limits, and calls that name no user share one count."""

    def __post_init__(self) -> None:
        for name in _NAMES:
            if (value := getattr(self, name)) is not None and (type(value) is not int or value < 0):
                raise SetupError(f"Limits({name}=…) must be a whole number, 0 or more, or None for no limit.")
        if self.per not in ("owner", "user"):
            raise SetupError('Limits(per=…) must be "owner" or "user".')

    @property
    def has_budget(self) -> bool:
        return self.tokens_per_day is not None or self.tokens_per_month is not None


_Given = Limits | Sequence[Limits] | None
LimitsArgument = Limits | Sequence[Limits] | Callable[[Caller], _Given | Awaitable[_Given]]
LimitsSource = Callable[[Caller], Awaitable[list[Limits]]]


def limits_source(argument: LimitsArgument) -> LimitsSource:
    """A function from a caller to its limits, whichever form the app gave them in."""
    fixed = [] if callable(argument) else _as_list(argument)

    async def limits_of(caller: Caller) -> list[Limits]:
        if not callable(argument):
            return fixed
        with telemetry.app_failure_as_500("The app's `limits` function failed, so the turn was refused."):
            return _as_list(await call_app(argument, caller))

    return limits_of


def _as_list(given: object) -> list[Limits]:
    found: list[Any] = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, Limits) for each in found):
        raise SetupError("`limits` must be Limits(…), a list of them, or a function from a caller to either.")
    return [each for each in found if any(getattr(each, name) is not None for name in _NAMES)]
