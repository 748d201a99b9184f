"""The history of one turn of an agent: what the model is shown of the past, and what the turn adds to it."""

from collections.abc import Callable, Collection, Sequence
from itertools import takewhile
from typing import Any

from agent_framework import (
    GROUP_ANNOTATION_KEY,
    SUMMARY_OF_MESSAGE_IDS_KEY,
    AgentSession,
    CompactionProvider,
    HistoryProvider,
    InMemoryHistoryProvider,
    Message,
    RawAgent,
    SessionContext,
)

from agentfn.targets import framework
from agentfn.targets.base import Target, TurnInput
from agentfn.targets.compaction import Compaction
from agentfn.targets.trimming import Trimming
from agentfn.threads.history import Past
from agentfn.threads.records import Edit
from agentfn.transcript import settle, without_controls

SOURCE = "agentfn"
IN_MEMORY = InMemoryHistoryProvider.DEFAULT_SOURCE_ID


def is_replaced(provider: object) -> bool:
    """Whether agentfn does this provider's work. The framework adds a plain in-memory one to any agent that it runs."""
    if type(provider) is InMemoryHistoryProvider:
        keeps_all = provider.load_messages and provider.store_inputs and provider.store_outputs
        return provider.source_id == IN_MEMORY and keeps_all and not provider.store_context_messages
    return type(provider) is CompactionProvider


def has_own_history(agent: object, session: AgentSession) -> bool:
    """It has a provider that loads history, or it passes its session on to an inner agent that keeps one there."""
    providers = getattr(agent, "context_providers", ())
    loads = any(
        isinstance(each, HistoryProvider) and each.load_messages and not is_replaced(each) for each in providers
    )
    return loads or (not isinstance(agent, RawAgent) and bool(session.state.get(IN_MEMORY)))


def said_in(messages: Sequence[Message]) -> list[Message]:
    """A response's messages, without the summaries that the framework's compaction adds to it."""
    return [
        message
        for message in messages
        if SUMMARY_OF_MESSAGE_IDS_KEY not in (message.additional_properties.get(GROUP_ANNOTATION_KEY) or ())
    ]


def added_without_agent(turn: TurnInput) -> list[Message]:
    """What callers and interrupted turns added since the agent last finished a run. Its own history lacks that."""
    unseen = takewhile(
        lambda row: row.interrupted or (row.reply == row.output == b"[]" and not row.asked), reversed(turn.past.turns)
    )
    return settle(Past(list(unseen)[::-1]).messages())


class History(HistoryProvider):
    """Gives the agent the thread's history, and collects the turn's input and reply after middleware has seen them."""

    def __init__(self, turn: TurnInput, agent: object, target: Target) -> None:
        super().__init__(SOURCE)
        self.messages: list[Message] = []
        self.runs: list[tuple[list[Message], list[Message]]] = []
        """The input and the reply of each run. Middleware may make none, or several."""
        self.offered: list[Message] | None = None
        """The input of the first run, as agent middleware passed it on."""
        self.on_offered: Callable[[], None] = lambda: None
        self._turn = turn
        client = getattr(agent, "client", None)
        self._never_cut = disabled = getattr(agent, "default_options", {}).get("truncation") == "disabled"
        self._strategy = getattr(agent, "compaction_strategy", None) or getattr(client, "compaction_strategy", None)
        self._tokenizer = getattr(agent, "tokenizer", None) or getattr(client, "tokenizer", None)
        providers = getattr(agent, "context_providers", ())
        self._compactors = [each for each in providers if type(each) is CompactionProvider]
        self._compaction: Compaction | None = None
        self.trimming = Trimming(turn, target, allowed=not (self._strategy or self._compactors or disabled))

    async def load(self, new: Sequence[Message], open_calls: Collection[str]) -> None:
        self.trimming.count_unloaded(disabled=self._never_cut)
        if not (self._strategy or self._compactors):
            self.messages = self._turn.past.settled(self.trimming.history(), open_calls)
            return
        self._compaction = compaction = Compaction(self._turn.past.slots(), self._turn.ref.position)
        if not open_calls:  # Compaction must not take away a call that is being answered.
            for compactor in self._compactors:
                await compaction.apply(compactor.before_strategy, compactor.tokenizer)
            await compaction.apply(self._strategy, self._tokenizer, ahead=new)
        self.messages = self._turn.past.settled(compaction.history, open_calls)

    def move_paused_exchange(self, open_calls: Collection[str], *, leave_out: bool) -> None:
        """A turn that follows an approver's decision may come between a pause and its answer.

        That turn sees nothing of the pause, and the answer sees it last, as if the decision had come first.
        """
        messages = self.messages
        calls = [n for n, each in enumerate(messages) if any(part.call_id in open_calls for part in each.contents)]
        said = [n for n, each in enumerate(messages) if each.role == "user"]
        start = max((n for n in said if calls and n < calls[-1]), default=0)
        end = min((n for n in said if calls and n > calls[-1]), default=len(messages))
        if calls:
            self.messages = [*messages[:start], *messages[end:], *([] if leave_out else messages[start:end])]

    def as_middleware_left_them(self, answered_calls: Collection[str]) -> tuple[list[Message], list[Message]]:
        """The turn's new messages and its reply. What a guardrail redacted or blocked is not among them."""
        (new, reply), *later = self.runs or [([], [])]
        new = [message for message in new if message.contents[0].call_id not in answered_calls]
        return new, [*reply, *(message for input, again in later for message in (*input, *again))]

    async def edits_after(self, added: Sequence[Message], *, paused: bool) -> list[Edit]:
        """What compaction changed, once it has seen all that the turn adds."""
        if self._compaction is None:
            return []
        for message in self.messages:
            message.additional_properties.pop(framework.ATTRIBUTION, None)
        self._compaction.add(added)
        for compactor in () if paused else self._compactors:  # It could take away a call that is yet to be answered.
            await self._compaction.apply(compactor.after_strategy, compactor.tokenizer)
        return self._compaction.edits

    async def before_run(self, *, context: SessionContext, **_: Any) -> None:
        # The framework would copy and scan each message, and these are already this turn's own.
        messages, attribution = await self.get_messages(None), {"source_id": SOURCE}
        for message in messages:
            message.additional_properties[framework.ATTRIBUTION] = attribution
        context.context_messages[SOURCE] = messages
        if self.offered is None:
            self.offered = context.input_messages
            self.on_offered()

    async def after_run(self, *, context: SessionContext, **_: Any) -> None:
        reply = context.response.messages if context.response else []
        self.runs.append((without_controls(context.input_messages), without_controls(said_in(reply))))

    async def get_messages(self, session_id: str | None, **_: Any) -> list[Message]:
        return [*self.messages, *(message for input, reply in self.runs for message in (*input, *reply))]

    async def save_messages(self, session_id: str | None, messages: Sequence[Message], **_: Any) -> None:
        """agentfn stores the turn itself."""
