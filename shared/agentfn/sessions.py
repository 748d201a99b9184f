"""The framework's `SessionStore`, on one owner's threads with one agent."""

import contextlib
from weakref import WeakKeyDictionary

from agent_framework import AgentSession, InMemoryHistoryProvider, Message, SessionStore

from agentfn.access import Access
from agentfn.engine.direct_write import write_turn
from agentfn.errors import NotFound
from agentfn.identity import digest
from agentfn.memory_share import PATIENCE_SECONDS, MemoryShare
from agentfn.messages import encode_messages
from agentfn.space import Space
from agentfn.targets.base import Outcome, TurnInput
from agentfn.targets.session import decode_session, encode_session
from agentfn.threads.history import Past, ancestors
from agentfn.threads.state import load_state

_HISTORY = InMemoryHistoryProvider.DEFAULT_SOURCE_ID
_READ: WeakKeyDictionary[AgentSession, tuple[str, int, str]] = WeakKeyDictionary()
"""For each session that `get` gave out: its `session_id`, and the number and a hash of the messages that it had."""


class Sessions(SessionStore):
    """A session id is a thread's id or name. The history is where a plain `agent.run(session=...)` looks for it."""

    def __init__(self, access: Access, target: str) -> None:  # The base class only makes a dict in memory.
        self._access = access
        self._target = target

    async def get(self, session_id: str) -> AgentSession | None:
        self.validate_session_id(session_id)
        try:
            thread, head = await self._access.find_thread(session_id, self._target)
        except NotFound:
            return None
        with MemoryShare(self._access.engine.settings) as share:

            async def reserve(size: int) -> None:
                share.require_fit(size)
                await share.run(size, PATIENCE_SECONDS)

            turns = await ancestors(thread, head.tip, reserve=reserve)
        state = await load_state(thread, turns[-1].state_at if turns else 0)
        own_id = digest(thread.partition, head.generation)
        session = decode_session(state, own_id)
        open_calls = [asked.pause.id for asked in turns[-1].asked] if turns else []
        past = Past(turns, revision=head.revision)
        if _HISTORY not in session.state and (history := past.settled(past.messages(), open_calls)):
            session.state[_HISTORY] = {"messages": history}
            _READ[session] = (own_id, len(history), digest(encode_messages(history)))
        return session

    async def set(self, session_id: str, session: AgentSession) -> None:
        """Adds the messages that are new since `get`, so that it loses no turn that ran meanwhile."""
        self.validate_session_id(session_id)
        await self._access.authorized(self._target)
        rest = AgentSession(session_id=session.session_id, service_session_id=session.service_session_id)
        rest.state = dict(session.state)
        held = rest.state.get(_HISTORY)
        messages: list[Message] = []
        if isinstance(held, dict) and all(isinstance(message, Message) for message in held.get("messages", [None])):
            messages = rest.state.pop(_HISTORY)["messages"]
        read_from, count, hashed = _READ.get(session, ("", 0, ""))
        only_added = digest(encode_messages(messages[:count])) == hashed and read_from == await self._id_of(session_id)
        own_id = ""

        def write(turn: TurnInput) -> Outcome:
            nonlocal own_id
            own_id, state = turn.session_id, encode_session(rest, turn.session_id)
            if only_added:
                new = messages[count:] if own_id == read_from else None
            else:
                stored = turn.past.messages()
                is_continued = encode_messages(messages[: len(stored)]) == encode_messages(stored)
                new = messages[len(stored) :] if is_continued else None
            if new is None:
                return Outcome(input=messages, state=state, restart=True)
            return Outcome(input=new, state=state, asked=() if new else turn.past.asked)

        access, history_turns = self._access, 1 if only_added else None
        await write_turn(access.engine, access.caller, access.owner, self._target, session_id, write, history_turns)
        if messages:
            _READ[session] = (own_id, len(messages), digest(encode_messages(messages)))

    async def delete(self, session_id: str) -> None:
        self.validate_session_id(session_id)
        with contextlib.suppress(NotFound):
            await Space(self._access).delete_thread(session_id, self._target)

    async def _id_of(self, session_id: str) -> str | None:
        """The id that `get` would give the thread's session now."""
        with contextlib.suppress(NotFound):
            thread, head = await self._access.find_thread(session_id, self._target)
            return digest(thread.partition, head.generation)
        return None
