"""One turn of an agent."""

import contextlib
import copy
import inspect
from dataclasses import dataclass
from typing import Any

from agent_framework import AgentResponse, AgentSession, Message, RawAgent

from agentfn.errors import Invalid, TurnFailed
from agentfn.request import Request
from agentfn.targets.agent_history import SOURCE, History, added_by_hand, has_own_history, is_replaced, said_in
from agentfn.targets.agent_pauses import Resume, asked_by, resume
from agentfn.targets.agent_source import AgentSource, resolve
from agentfn.targets.attachments import apis_of, deliverable
from agentfn.targets.base import Outcome, Run, Target
from agentfn.targets.guard import TOOL_GUARD, TRANSCRIPT_GUARD, add_usage, install
from agentfn.targets.options import declare, refuse_taken_names, under_agent
from agentfn.targets.session import decode_session, encode_session
from agentfn.transcript import one_call_each, settle, without_controls
from agentfn.turn import Usage

_APPROVALS = "tool_approval"
_PROMPTS = ("user", "system")
"""Middleware that runs an agent again puts its own prompts in the response."""


@dataclass(kw_only=True, eq=False)
class AgentTarget(Target):
    source: AgentSource

    async def check(self, request: Request) -> None:
        if (agent := await self.source.shared()) is None:
            await super().check(request)
            return
        self._options(agent, request)
        deliverable(request.input, apis_of(getattr(agent, "client", None)))

    async def probe(self) -> None:
        async with self.source.open():
            pass

    async def close(self) -> None:
        await self.source.close()

    async def run(self, run: Run) -> Outcome:
        async with self.source.open() as agent:
            apis = apis_of(getattr(agent, "client", None))
            options, new = self._options(agent, run.request), settle(deliverable(run.input, apis))
            resumed = await resume(run, agent, apis)
            session = _session(run, resumed)
            run.begin()
            if resumed.waiting:
                input = [*resumed.results, *new]
                return Outcome(input=input, state=run.past.state, asked=resumed.waiting, answers=resumed.answers)
            return await _Turn(run, agent, session, resumed, new).take(options)

    def _options(self, agent: Any, request: Request) -> dict[str, Any]:
        own = getattr(agent, "default_options", {})
        options = under_agent(self.allowed_options(request), own)
        if options and not isinstance(agent, RawAgent):
            return _for_other_agent(agent, options, self.name)
        refuse_taken_names(options.get("tools", ()), own.get("tools", ()))
        if "reasoning" in options and "chat" in apis_of(getattr(agent, "client", None)):
            options["reasoning_effort"] = options.pop("reasoning").get("effort")
        if own.get("store") is None and getattr(getattr(agent, "client", None), "STORES_BY_DEFAULT", False):
            options["store"] = False
        return options


def _for_other_agent(agent: Any, options: dict[str, Any], name: str) -> dict[str, Any]:
    """An agent that is not built on a chat client gets options only if its `run` names them."""
    if "options" in inspect.signature(agent.run).parameters:
        return options
    for option in ("instructions", "response_format", "tool_choice"):
        if option in options:
            raise Invalid(f"`{name}` is an agent that takes no `{option}`.", code="option_not_allowed", param=option)
    return {}


def _session(run: Run, resumed: Resume) -> AgentSession:
    session = decode_session(run.past.state, run.session_id)
    # With no answer to give it, as when the paused turn was deleted, the framework would wait for ever.
    if not resumed.responses and isinstance(approvals := session.state.get(_APPROVALS), dict):
        for key in [key for key in approvals if key.startswith(("pending_", "already_approved_"))]:
            del approvals[key]
    return session


class _Turn:
    def __init__(self, run: Run, agent: Any, session: AgentSession, resumed: Resume, new: list[Message]) -> None:
        self.run, self.agent, self.session, self.resumed, self.new = run, agent, session, resumed, new
        self.own_history = has_own_history(agent, session)
        self.history = History(run, agent)
        self.unseen: list[Message] = []

    async def take(self, options: dict[str, Any]) -> Outcome:
        run, resumed, history = self.run, self.resumed, self.history
        if self.own_history or self.session.service_session_id:
            self.unseen = added_by_hand(run)
        else:
            await history.load(self.new, resumed.open_calls)
        if run.request.context:  # Never between a call and its result.
            place = 0 if resumed.responses else len(history.messages)
            history.messages.insert(place, Message("user", [run.request.context]))
        if resumed.responses and options.get("tool_choice") == "none":
            del options["tool_choice"]  # It would keep the approved tools from running.
        if "tools" in options:
            options["tools"] = declare(options["tools"])

        messages = [*resumed.responses, *self.unseen, *self.new]
        if isinstance(self.agent, RawAgent):
            response = await self._respond(self._copy(), messages, options)
        else:
            response = await self._respond(self.agent, history.messages + messages, options)
        formatted = options.get("response_format") or getattr(self.agent, "default_options", {}).get("response_format")
        run.output.conclude(_answer(response, last_only=bool(formatted)))
        (input, reply), asked = self._added(response), asked_by(run, response)
        edits = await history.edits_after([*input, *reply], paused=bool(asked))
        for key in (SOURCE, _APPROVALS, *(each.source_id for each in getattr(self.agent, "context_providers", ()))):
            if self.session.state.get(key) == {}:
                del self.session.state[key]
        run.usage = add_usage(Usage(), response.usage_details)
        reason = getattr(response, "finish_reason", None)
        return Outcome(
            input=input,
            reply=reply,
            state=encode_session(self.session, run.session_id),
            asked=asked,
            answers=resumed.answers,
            value=_value(response),
            cut_short=reason if reason in ("length", "content_filter") else None,
            edits=edits,
        )

    def _added(self, response: AgentResponse[Any]) -> tuple[list[Message], list[Message]]:
        """The turn's input and reply, as history is to have them."""
        new, reply = self.new, without_controls(said_in(response.messages))
        if isinstance(self.agent, RawAgent) and not (self.own_history or self.unseen):
            (new, reply), *later = self.history.runs or [([], [])]
            new = [message for message in new if message.contents[0].call_id not in self.resumed.open_calls]
            reply += [message for input, again in later for message in (*input, *again)]
        return [*self.resumed.results, *one_call_each(new)], reply

    def _copy(self) -> Any:
        """The agent is shared, and a run may add to its providers."""
        agent = copy.copy(self.agent)
        if self.own_history:
            agent.context_providers = [*agent.context_providers, *([self.history] if self.history.messages else [])]
        else:
            agent.context_providers = [
                self.history,
                *(each for each in agent.context_providers if not is_replaced(each)),
            ]
            agent.require_per_service_call_history_persistence = False
        install(agent, [TOOL_GUARD, TRANSCRIPT_GUARD] if self.resumed.responses or self.own_history else [TOOL_GUARD])
        return agent

    async def _respond(self, agent: Any, messages: list[Message], options: dict[str, Any]) -> AgentResponse[Any]:
        output, arguments = self.run.output, {"session": self.session} | ({"options": options} if options else {})
        response, parts_before = None, output.count
        if output.streaming:
            try:
                response = await self._collect(agent.run(messages, stream=True, **arguments))
            except NotImplementedError:  # How an agent says that it cannot stream.
                if isinstance(agent, RawAgent) or output.count > parts_before:
                    raise
        response = response or await self._collect(agent.run(messages, **arguments))
        if any(content.type == "error" for message in response.messages for content in message.contents):
            raise TurnFailed("The model reported an error.", code="model_error")
        return response

    async def _collect(self, updates: Any) -> AgentResponse[Any]:
        """Some agents always stream and some never do, whichever they were asked for."""
        if not hasattr(updates, "__aiter__"):
            updates = await resolve(updates) or AgentResponse(messages=[])  # Middleware may end a run with no result.
        add, seen = self.run.output.add, []
        if isinstance(updates, AgentResponse):
            for message in said_in(updates.messages):
                if message.role not in _PROMPTS:
                    add(message.contents)
            return updates
        async for update in updates:
            if update.role not in _PROMPTS:
                add(update.contents)
            seen.append(update)
        final = getattr(updates, "get_final_response", None)
        response = await final() if final else None
        return response if isinstance(response, AgentResponse) else AgentResponse.from_updates(seen)


def _answer(response: AgentResponse[Any], *, last_only: bool) -> str:
    """With a format, only the last message has it. What the model said before a tool would break the JSON."""
    texts = [
        text
        for message in said_in(response.messages)
        if message.role not in _PROMPTS
        and (text := "".join(c.text or "" for c in message.contents if c.type == "text"))
    ]
    return "".join(texts[-1:] if last_only else texts)


def _value(response: AgentResponse[Any]) -> Any:
    # A model that broke the format, or was cut short, still said something: the caller gets that text.
    with contextlib.suppress(ValueError):
        return response.value
    return None
