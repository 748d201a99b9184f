"""What an app has declared: its targets, and the protocols that they may be served over."""

import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from agentfn import limits
from agentfn.errors import NotFound, SetupError
from agentfn.identity import Caller
from agentfn.targets.base import Target
from agentfn.targets.options import OptionsPolicy

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class TargetArguments(TypedDict, total=False):
    """What `add_agent` and `add_workflow` both take."""

    description: str
    protocols: Collection[str] | None
    """Default: all that are installed."""
    authorize: Callable[[Caller], bool | Awaitable[bool]] | None
    """Checked on every use of the target or its threads, and on listings."""
    options: OptionsPolicy
    """The names of the model options that callers may set, or a function that rewrites them."""
    history_turns: int | None
    """How many earlier turns the model sees. Default: all."""
    store: bool
    """`False` keeps nothing."""
    when_busy: Literal["wait", "refuse", "interrupt"]
    """What a new message does when its thread has a turn that has not ended. Default: it waits."""


@dataclass(frozen=True, slots=True)
class TargetInfo:
    name: str
    kind: Literal["agent", "workflow"]
    description: str
    protocols: tuple[str, ...] | None
    """`None` means all that are installed."""
    restricted: bool
    """It has an `authorize`, so even its description is not public."""
    stores: bool
    input_schema: dict[str, Any] | None
    """For a workflow that starts from JSON."""

    def serves(self, protocol: str) -> bool:
        return serves(self, protocol)


def describe(target: Target) -> TargetInfo:
    protocols = None if target.protocols is None else tuple(target.protocols)
    restricted, schema = target.authorize is not None, getattr(target, "input_schema", None)
    return TargetInfo(target.name, target.kind, target.description, protocols, restricted, target.store, schema)


def serves(target: Target | TargetInfo, protocol: str | None) -> bool:
    return protocol is None or target.protocols is None or _spelling(protocol) in target.protocols


class Registry:
    def __init__(self) -> None:
        self._targets: dict[str, Target] = {}
        """By name, in lower case."""
        self._protocols: dict[str, str] = {}
        """Each way to write a protocol's name, and the name."""
        self._checked = False

    def __iter__(self) -> Iterator[Target]:
        return iter(self._targets.values())

    def add(self, target: Target) -> None:
        self._check_arguments(target)
        if target.protocols is not None:
            target.protocols = [_spelling(each) for each in target.protocols]
            self._resolve_protocols(target)
        self._targets[target.name.casefold()] = target

    def add_protocol(self, name: str, aliases: Collection[str]) -> None:
        self._protocols |= {_spelling(each): _spelling(name) for each in (name, *aliases)}

    def check(self) -> None:
        """Refuse a target that lists an unknown protocol, now and whenever one is added."""
        self._checked = True
        for target in self:
            self._resolve_protocols(target)

    def get(self, name: str | None) -> Target | None:
        return self._targets.get((name or "").casefold())

    def find(self, name: str, protocol: str | None = None) -> Target:
        target = self.get(limits.check_id(name, "target").strip())
        if target is None or not serves(target, protocol):
            message = f"There is no agent or workflow named `{name}` here."
            raise NotFound(message, code="target_not_found", param="target")
        return target

    def _resolve_protocols(self, target: Target) -> None:
        if self._checked and target.protocols is not None:
            if unknown := set(target.protocols) - self._protocols.keys():
                known = ", ".join(dict.fromkeys(self._protocols.values()))
                raise SetupError(f"`{min(unknown)}` is not a protocol. They are: {known}.")
            target.protocols = [self._protocols[each] for each in target.protocols]

    def _check_arguments(self, target: Target) -> None:
        name, turns = target.name, target.history_turns
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise SetupError(
                f"A target's name is 1 to 64 letters, digits, dots, dashes or underscores, unlike {name!r}."
            )
        if self.get(name):
            raise SetupError(f"There is already a target named `{name}`.")
        for argument in ("protocols", "options"):
            if isinstance(getattr(target, argument), str):
                raise SetupError(f"`{argument}` of `{name}` must be a list of names, and not one string.")
        if inspect.iscoroutinefunction(target.options):
            raise SetupError(f"`options` of `{name}` must be a list of names or a plain function, and not async.")
        if target.when_busy not in ("wait", "refuse", "interrupt"):
            raise SetupError(f'`when_busy` of `{name}` must be "wait", "refuse" or "interrupt".')
        if not target.store and any(rule.refer for rule in target.rules.values()):
            raise SetupError(f"`{name}` has store=False, so no request for approval could wait on it.")
        if turns is not None and (not isinstance(turns, int) or turns < 0):
            raise SetupError(f"`history_turns` of `{name}` must be 0 or more.")


def _spelling(protocol: str) -> str:
    """A protocol's name without the capitals, dashes, underscores and spaces that people write it with."""
    return protocol.lower().replace("-", "").replace("_", "").replace(" ", "")
