"""One turn of an agent."""

import contextlib
import copy
import inspect
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from agent_framework import AgentResponse, AgentSession, Message, RawAgent
from msgspec import Struct

from agentfn.blocking import resolve
from agentfn.errors import Invalid, TurnFailed
from agentfn.messages import decode_messages
from agentfn.models.providers import provider_of
from agentfn.models.window import PINNED
from agentfn.request import TurnRequest
from agentfn.targets import framework
from agentfn.targets.agent_history import SOURCE, History, added_without_agent, has_own_history, is_replaced, said_in
from agentfn.targets.agent_pauses import Answers, allow_previews, asked_by, hand_over, read_answers, still_asked
from agentfn.targets.agent_source import AgentSource
from agentfn.targets.answers import Decision
from agentfn.targets.attachments import apis_of, deliverable
from agentfn.targets.base import Outcome, Plan, Target, TurnContext, TurnInput
from agentfn.targets.formats import value_of
from agentfn.targets.guard import (
    TOOL_GUARD,
    TRANSCRIPT_GUARD,
    chat_agents_in,
    chat_agents_of,
    has_guardrails,
    install,
    may_check_answer,
)
from agentfn.targets.options import declare, for_provider, refuse_taken_names, under_agent
from agentfn.targets.output import Output
from agentfn.targets.session import decode_session, encode_session
from agentfn.targets.so_far import SoFar
from agentfn.transcript import one_call_each, settle, without_controls

if TYPE_CHECKING:
    from agentfn.targets.agent_referrals import AgentReferrals

_PROMPTS = ("user", "system")
"""Middleware that runs an agent again puts its own prompts in the response."""


@dataclass(kw_only=True, eq=False)
class AgentTarget(Target):
    source: AgentSource

    async def check(self, request: TurnRequest) -> None:
        if (agent := await self.source.shared()) is None:
            await super().check(request)
            return
        self._options(agent, request)
        deliverable(request.input, apis_of(getattr(agent, "client", None)))

    async def probe(self) -> None:
        async with self.source.open() as agent:
            if self.rules:
                from agentfn.targets.agent_referrals import check_rules

                check_rules(self.name, self.rules, agent, connected=True)

    async def close(self) -> None:
        await self.source.close()

    async def prepare(self, turn: TurnInput, cleanup: AsyncExitStack) -> Plan:
        agent = await cleanup.enter_async_context(self.source.open())
        apis = apis_of(getattr(agent, "client", None))
        options, new = self._options(agent, turn.request), settle(deliverable(turn.messages, apis))
        session, referrals = decode_session(turn.past.state, turn.session_id), None
        if self.rules or turn.referrals or turn.request.resolves:
            from agentfn.targets.agent_referrals import AgentReferrals

            referrals = AgentReferrals(turn, agent, self.rules)
            referrals.add_reminder(options if isinstance(agent, RawAgent) else {})
        keeps_pause = _keeps_pause(turn, agent, session)
        answers = Answers() if keeps_pause else read_answers(turn, agent, apis)
        prepared = _PreparedAgent(turn, agent, session, options, new, answers, referrals, keeps_pause, self)
        return Plan(prepared.execute, answers.verdicts, once=bool(answers.unguarded) and not turn.has_message)

    def _options(self, agent: Any, request: TurnRequest) -> dict[str, Any]:
        own = getattr(agent, "default_options", {})
        options = under_agent(self.allowed_options(request), own)
        if options and not isinstance(agent, RawAgent):
            return _for_other_agent(agent, options, self.name)
        refuse_taken_names(options.get("tools", ()), own.get("tools", ()))
        options = for_provider(options, provider_of(getattr(agent, "client", None)), own)
        if own.get("store") is None and getattr(getattr(agent, "client", None), "STORES_BY_DEFAULT", False):
            options["store"] = False
        return options


def _keeps_pause(turn: TurnInput, agent: Any, session: AgentSession) -> bool:
    """Whether the thread's pauses still stand after a turn that follows an approver's decision.

    The decision is no message from the caller, so it should decline nothing. That needs the history to be agentfn's.
    """
    if not (turn.request.resolves and turn.past.asked) or (turn.past.parent and turn.past.parent.dismissed):
        return False
    return not (has_own_history(agent, session) or session.service_session_id)


def _for_other_agent(agent: Any, options: dict[str, Any], name: str) -> dict[str, Any]:
    """An agent that is not built on a chat client gets options only if its `run` names them."""
    if "options" in inspect.signature(agent.run).parameters:
        return options
    for option in ("instructions", "response_format", "tool_choice"):
        if option in options:
            raise Invalid(f"`{name}` is an agent that takes no `{option}`.", code="option_not_allowed", param=option)
    return {}


class _PreparedAgent(Struct):
    turn: TurnInput
    agent: Any
    session: AgentSession
    options: dict[str, Any]
    new: list[Message]
    answers: Answers
    referrals: "AgentReferrals | None"
    keeps_pause: bool
    """The pauses of the turn before are set aside while this one runs, and still stand after it."""
    target: Target

    async def execute(self, context: TurnContext) -> Outcome:
        turn, agent, session, answers = self.turn, self.agent, self.session, self.answers
        answers.given |= {pause: Decision(first.approved) for pause, first in context.overruled.items()}
        if not answers.complete:
            input, asked = [*answers.results, *self.new], still_asked(turn, answers)
            if self.referrals:
                await self.referrals.note_pauses(asked)
            return Outcome(input=input, state=turn.past.state, asked=asked, answers=answers.decisions)

        responses, open_calls = await hand_over(context, agent, answers)
        set_aside = session.state.pop(framework.APPROVAL_STATE, {}) if self.keeps_pause else {}
        if self.referrals:
            self.new = [*await self.referrals.news(context), *self.new]
        if not any(content.type != "text" for message in responses for content in message.contents):
            framework.forget_pending_approvals(session)  # It would wait for ever, as when the paused turn was deleted.
        history, unseen = History(turn, agent, self.target), list[Message]()
        own_history = has_own_history(agent, session)
        if own_history or session.service_session_id:
            unseen = added_without_agent(turn)
        else:
            paused_calls = _paused_calls(turn) if self.keeps_pause else open_calls
            await history.load(self.new, paused_calls)
            if paused_calls:
                history.move_paused_exchange(paused_calls, leave_out=self.keeps_pause)
        window = history.trimming.open_window() if own_history else history.trimming.window(history.messages, self.new)
        context.models.window = window
        if turn.request.context:  # Never between a call and its result.
            pinned = Message("user", [turn.request.context], message_id=PINNED)
            history.messages.insert(0 if responses else len(history.messages), pinned)

        messages, options = [*responses, *unseen, *self.new], self._run_options(resuming=bool(responses))
        self._keep_input(context.so_far, history)
        if context.interruptible:
            self._allow_interruption(context, open_calls, has_answers=bool(responses or turn.request.resolves))
        context.announces_tools = context.output.streaming
        if context.output.previews and not self.referrals:
            allow_previews(context.output.previews, turn, agent, self.options)
        format = options.get("response_format") or getattr(agent, "default_options", {}).get("response_format")
        context.output.structured = structured = bool(format) and format != {"type": "text"}
        if isinstance(agent, RawAgent):
            guarded = _with_history(agent, history, own_history)
            install(guarded, [TOOL_GUARD, TRANSCRIPT_GUARD] if responses or own_history else [TOOL_GUARD])
            with self._gate(context, guarded, options):
                response = await _respond(guarded, messages, session, options, context.output)
        else:
            for inner in chat_agents_in(agent):
                install(inner)
            response = await _respond(
                agent, [*window.apply(history.messages + messages)], session, options, context.output
            )
        context.if_interrupted = lambda: None
        context.meter.report(response.usage_details)
        context.output.conclude(_answer(response, last_only=structured))

        new, reply = self.new, without_controls(said_in(response.messages))
        if isinstance(agent, RawAgent) and not (own_history or unseen):
            new, reply = history.as_middleware_left_them(open_calls)
        made = self.referrals.conclude(context, reply) if self.referrals else []
        if keeps_pause := self.keeps_pause and not response.user_input_requests:
            session.state[framework.APPROVAL_STATE] = set_aside
        outcome = await self._outcome(response, history, [*answers.results, *one_call_each(new)], reply)
        if self.referrals is None:
            return outcome
        await self.referrals.note_pauses(pauses := turn.past.asked if keeps_pause else outcome.asked)
        return replace(outcome, asked=pauses, referrals=made, told=self.referrals.told)

    def _gate(
        self, context: TurnContext, agent: Any, options: dict[str, Any]
    ) -> contextlib.AbstractContextManager[None]:
        if self.referrals is None:
            return contextlib.nullcontext()
        at_service = self.session.service_session_id or options.get("store", agent.default_options.get("store"))
        return self.referrals.gate(context, agent, ends_run=not at_service)

    def _allow_interruption(self, context: TurnContext, open_calls: set[str], *, has_answers: bool) -> None:
        so_far, client = context.so_far, getattr(self.agent, "client", None)

        def outcome() -> Outcome | None:
            # Approved tools run before the model is called, and each gets just one chance.
            if (new := so_far.input()) is None or (has_answers and not any(each is client for each in so_far.clients)):
                return None
            return Outcome(
                input=[*self.answers.results, *one_call_each(new)],
                reply=so_far.reply(context.output, open_calls),
                state=self.turn.past.state,
                answers=self.answers.decisions,
                told=self.referrals.told if self.referrals else (),
            )

        if not self.keeps_pause:
            context.if_interrupted = outcome
        # Streaming gives an answer so far to keep. A guardrail may check only whole answers, so it rules that out.
        if not any(map(may_check_answer, chat_agents_of(self.agent))):
            context.output.streaming = True

    def _keep_input(self, so_far: SoFar, history: History) -> None:
        """Say what a failed turn may keep of its input. Once the model has been called, every guardrail has seen it."""

        def screened() -> list[Message] | None:
            reached = any(client is getattr(self.agent, "client", None) for client in so_far.clients)
            return without_controls(history.offered) if reached and history.offered is not None else None

        so_far.screened = any(map(has_guardrails, chat_agents_of(self.agent)))
        so_far.input = screened if so_far.screened else lambda: self.new
        history.on_offered = so_far.clients.clear  # Calls before this were agent middleware's own.

    def _run_options(self, *, resuming: bool) -> dict[str, Any]:
        options = dict(self.options)
        if resuming and options.get("tool_choice") == "none":
            del options["tool_choice"]  # It would keep the approved tools from running.
        if "tools" in options:
            options["tools"] = declare(options["tools"])
        return options

    async def _outcome(
        self, response: AgentResponse[Any], history: History, input: list[Message], reply: list[Message]
    ) -> Outcome:
        asked, state = asked_by(self.turn, self.agent, response), self.session.state
        edits = await history.edits_after([*input, *reply], paused=bool(asked))
        providers = getattr(self.agent, "context_providers", ())
        for key in (SOURCE, framework.APPROVAL_STATE, *(each.source_id for each in providers)):
            if state.get(key) == {}:  # So that a turn with no state of its own stores none.
                del state[key]
        reason = getattr(response, "finish_reason", None)
        finished = reason == "stop" and not asked
        return Outcome(
            input=input,
            reply=reply,
            state=encode_session(self.session, self.turn.session_id),
            asked=asked,
            answers=self.answers.decisions,
            value=value_of(response, finished and getattr(self.agent, "default_options", {}).get("response_format")),
            cut_short=reason if reason in ("length", "content_filter") else None,
            edits=edits,
            cut=history.trimming.cut(input, reply),
        )


def _paused_calls(turn: TurnInput) -> set[str]:
    requests = (decode_messages(asked.source.encode())[0].contents[0] for asked in turn.past.asked)
    return {(request.function_call or request).call_id or "" for request in requests}


def _with_history(shared: RawAgent[Any], history: History, own_history: bool) -> RawAgent[Any]:
    """A copy of the agent that reads this turn's history. Other turns use the agent itself at the same time."""
    agent = copy.copy(shared)
    if own_history:
        agent.context_providers = [*agent.context_providers, *([history] if history.messages else [])]
    else:
        agent.context_providers = [history, *(each for each in agent.context_providers if not is_replaced(each))]
        agent.require_per_service_call_history_persistence = False
    return agent


async def _respond(
    agent: Any, messages: list[Message], session: AgentSession, options: dict[str, Any], output: Output
) -> AgentResponse[Any]:
    arguments = {"session": session} | ({"options": options} if options else {})
    response, parts_before = None, output.count
    if output.streaming:
        try:
            response = await _collect(agent.run(messages, stream=True, **arguments), output)
        except NotImplementedError:  # How an agent says that it cannot stream.
            if isinstance(agent, RawAgent) or output.count > parts_before:
                raise
    response = response or await _collect(agent.run(messages, **arguments), output)
    if any(content.type == "error" for message in response.messages for content in message.contents):
        raise TurnFailed("The model reported an error.", code="model_error")
    return response


async def _collect(updates: Any, output: Output) -> AgentResponse[Any]:
    """Some agents always stream and some never do, whichever they were asked for."""
    if not hasattr(updates, "__aiter__"):
        updates = await resolve(updates) or AgentResponse(messages=[])  # Middleware may end a run with no result.
    add, seen = output.add, []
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
