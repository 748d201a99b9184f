"""How the engine runs a target: `prepare` checks a turn and returns a `Plan`, and the plan's `execute` runs it.

`prepare` is given a `TurnInput`, which has no way to write or to send anything. All that has an effect is in the
`TurnContext`, which only `execute` is given.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from agent_framework import Message

from agentfn.identity import Caller
from agentfn.ids import TurnRef
from agentfn.models.call import ModelCalls
from agentfn.models.window import Mark, Window
from agentfn.request import TurnRequest
from agentfn.targets.options import OptionsPolicy, allowed_options
from agentfn.targets.output import Output
from agentfn.targets.so_far import SoFar
from agentfn.targets.usage import UsageMeter
from agentfn.threads.history import Past
from agentfn.threads.ledger import Ledger, Verdict
from agentfn.threads.records import Answered, Asked, Cut, Edit, Progress, ReferralRow

if TYPE_CHECKING:
    from agentfn.threads.referrals import ReferralStatus


@dataclass(frozen=True, slots=True)
class ApprovalRule:
    """What a tool call, or a workflow's request, needs before it goes on."""

    refer: Callable[[str], Awaitable[Any]] | None
    """If someone else must decide, this is given each new referral's id, and returns JSON to store with it."""
    seconds: float | None = None
    """For how long the caller may approve it, if no one else must."""
    expire: Callable[[str, float], Awaitable[None]] | None = None
    """With `seconds`, this is given a paused turn's address for `Referrals.expire_pause`, and the seconds left."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnInput:
    """All that a turn starts from."""

    ref: TurnRef
    request: TurnRequest
    session_id: str
    past: Past
    messages: list[Message]
    """The new messages, with the answers taken out."""
    answers: Mapping[str, Any]
    """For pauses in `past.asked` only. An answer that came among the messages is a `function_result` content."""
    progress: Progress | None = None
    """Where an earlier attempt at a background workflow got to."""
    referrals: Sequence["ReferralStatus"] = ()
    """Those that are waiting, and those whose outcome this turn may need."""

    @property
    def has_message(self) -> bool:
        """Whether the caller said something new. Clients resend their system message with every answer."""
        return any(message.role != "system" for message in self.messages)


@dataclass(slots=True, kw_only=True)
class TurnContext:
    """What a turn acts through while it executes, and what the guards note about it."""

    turn: TurnInput
    output: Output
    meter: UsageMeter
    models: ModelCalls
    ledger: Ledger | None
    """`None` for a turn with no thread."""
    shield: Callable[[], AbstractContextManager[None]]
    """While inside this, a client that leaves does not stop the turn."""
    overruled: Mapping[str, Answered] = field(default_factory=dict)
    """The pauses that the plan meant to pass over, and that already had another answer."""
    save: Callable[[Progress], Awaitable[None]] | None = None
    """Set in the background, where a workflow saves each step."""
    announces_tools: bool = False
    """Whether a tool call is shown when it starts. If not, it is shown with its result."""
    approved: dict[str, str] = field(default_factory=dict)
    """The framework's id and the pause's id of each call that is approved."""
    must_run: dict[str, str] = field(default_factory=dict)
    """The call id and tool name of each call that this request approved, until the model has its result."""
    reasons: dict[str, str] = field(default_factory=dict)
    """The call id and the caller's reason for each declined call, until the model has been told."""
    tools_ran: bool = False
    so_far: SoFar = field(default_factory=SoFar)
    gated: Collection[str] = ()
    """The names of the tools that run only when the gate has let them through."""
    interruptible: bool = False
    if_interrupted: Callable[[], "Outcome | None"] = lambda: None
    """What the turn would add to history if it stopped now, or `None` if it must not stop yet."""

    def drop_history(self) -> None:
        """For a turn that is over. Each connection that it opened keeps this object, in a copy of `CONTEXT`.

        The parent stays, since a tool that outlives the turn must still be checked against its pauses.
        """
        request = replace(self.turn.request, input=[], transcript=None)
        self.turn = replace(self.turn, request=request, messages=[], past=Past(parent=self.turn.past.parent))
        self.models.window, self.save = Window(), None
        self.output = Output(lambda _: None, streaming=False)
        self.so_far, self.if_interrupted = SoFar(), lambda: None


CONTEXT: ContextVar[TurnContext | None] = ContextVar("agentfn_context", default=None)
OPEN_GATE: ContextVar[str | None] = ContextVar("agentfn_open_gate", default=None)
"""The name of the tool that the gate has let through, for as long as its call lasts."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """A turn that completed or, if it asked for anything, paused."""

    input: Sequence[Message]
    reply: Sequence[Message] = ()
    state: bytes = b""
    asked: Sequence[Asked] = ()
    answers: Mapping[str, Any] = field(default_factory=dict)
    value: Any = None
    cut_short: Literal["length", "content_filter"] | None = None
    edits: Sequence[Edit] = ()
    cut: Cut | None = None
    restart: bool = False
    """The turn replaces the thread's history instead of adding to it."""
    referrals: Sequence[ReferralRow] = ()
    told: Sequence[str] = ()
    interrupted: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    """A turn that is valid, and has not done anything yet."""

    execute: Callable[[TurnContext], Awaitable[Outcome]]
    verdicts: Sequence[Verdict] = ()
    """The answers that the ledger must take before the turn executes."""
    once: bool = False
    """The target has effects that the ledger cannot guard one by one, so it must not go on twice from these answers."""

    @classmethod
    def returning(cls, outcome: Outcome) -> "Plan":
        """The plan of a turn that runs nothing."""

        async def execute(context: TurnContext) -> Outcome:
            return outcome

        return cls(execute)


@dataclass(kw_only=True, eq=False)
class Target(ABC):
    """A named agent or workflow."""

    kind: ClassVar[Literal["agent", "workflow"]] = "agent"
    needs_whole_history: ClassVar[bool] = False
    """It is given all of `history_turns`, however large they are."""
    name: str
    description: str = ""
    protocols: Collection[str] | None = None
    authorize: Callable[[Caller], bool | Awaitable[bool]] | None = None
    options: OptionsPolicy = None
    history_turns: int | None = None
    store: bool = True
    when_busy: Literal["wait", "refuse", "interrupt"] = "wait"
    rules: Mapping[Any, ApprovalRule] = field(default_factory=dict)
    """By a tool's name, or by the type of a workflow request's data."""
    transcript_cuts: dict[tuple[str, str, str], tuple[int, Mark]] = field(default_factory=dict, init=False, repr=False)
    """The size and the cut of each resent transcript that was too long, by its user, model and first message."""

    def allowed_options(self, request: TurnRequest) -> dict[str, Any]:
        return allowed_options(self.options, request)

    async def check(self, request: TurnRequest) -> None:
        """Refuse what can be refused without reading the thread, before the turn is claimed."""
        self.allowed_options(request)

    @abstractmethod
    async def prepare(self, turn: TurnInput, cleanup: AsyncExitStack) -> Plan:
        """Raise if the turn is not valid. `cleanup` closes what was opened, once the plan has run or been dropped."""

    async def probe(self) -> None:  # noqa: B027
        """Build the target without running it, and raise if it cannot be built."""

    async def close(self) -> None:  # noqa: B027
        """Release what the target holds between turns."""
