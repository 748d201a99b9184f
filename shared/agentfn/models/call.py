"""One call of a model within a turn: repair what is sent, read what comes back, and try again where that can help."""

import asyncio
import copy
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any

from agent_framework import ChatResponse, ChatResponseUpdate, Message, ResponseInvalidatedException, ResponseStream
from msgspec import Struct, field

from agentfn import telemetry
from agentfn.blocking import resolve
from agentfn.causes import chain_of
from agentfn.errors import MEANING, AgentfnError, SetupError, TimedOut, TurnFailed
from agentfn.models.estimate import OpenReply
from agentfn.models.providers import OTHER, provider_of
from agentfn.models.reading import CUT_SHORT, Reading
from agentfn.models.recovery import callers_fault, concede, quirk_for
from agentfn.models.repair import Concessions, repair
from agentfn.models.reports import BadReply, Problem, problem_of, unfinished, unreadable
from agentfn.models.sdks import is_apps_own, without_retries
from agentfn.models.silence import Silence
from agentfn.models.window import Window

_RETRIES = 2
_FIRST_WAIT = 0.5
_LONGEST_WAIT = 5
"""In seconds. If the provider asks for a longer wait, the turn fails at once and the caller is told how long."""

_QUIRKS: dict[tuple[str, str | None], frozenset[str]] = {}
"""What each service and model has been found to want, for as long as the process lives."""


class ModelCalls(Struct):
    """What the model calls of one turn share."""

    seconds: float
    """How long a model may stay silent."""
    asked: Collection[str]
    """The options that the caller set."""
    count: Callable[[Mapping[str, Any] | None], None]
    """Is given the usage of each reply that is thrown away, and an estimate for one that is cut off."""
    before: Callable[[], Awaitable[None]] | None = None
    """Is awaited before each call, and raises if the call may not be made."""
    window: Window = field(default_factory=Window)
    conceded: dict[tuple[str, str | None], Concessions] = field(default_factory=dict)
    """What each service and model has already needed in this turn, so that its next call is not refused too."""

    def guard(self, client: Any, open_replies: set[OpenReply]) -> Any:
        """A copy of the client, whose calls go through a `_Call`, after the framework's compaction has run.

        A streamed reply is in `open_replies` until it ends. One that is abandoned stays there, to be estimated.
        """

        def call(*, messages: Sequence[Message], options: Mapping[str, Any], stream: bool = False, **more: Any) -> Any:
            one = _Call(self, client, messages, options, more)
            return ResponseStream(one.stream(open_replies), finalizer=one.response) if stream else one.whole()

        guarded = copy.copy(client)
        guarded._inner_get_response = call
        return guarded


class _Call:
    def __init__(
        self, turn: ModelCalls, client: Any, messages: Sequence[Message], options: Mapping[str, Any], more: Any
    ) -> None:
        self._turn, self._client, self._messages, self._options, self._more = turn, client, messages, options, more
        self._provider = provider = provider_of(client)
        model = options.get("model") or getattr(client, "model", None)
        self._model = model if isinstance(model, str) else type(client).__name__
        self._key = ("" if provider is OTHER else client.service_url(), self._model)
        self._conceded = turn.conceded.get(self._key) or Concessions(_QUIRKS.get(self._key, frozenset()))
        self._conceded_before = self._conceded
        self._sdk = getattr(client, provider.sdk) if provider.sdk else None
        self._sdk_retries = bool(provider.sdk) and is_apps_own(self._sdk, provider.resource)
        """The SDK client is used as it is, so it tries a failed request again by itself."""
        self._retries = 0
        self._response: ChatResponse[Any] | None = None

    async def whole(self) -> ChatResponse[Any]:
        await self._ask_first()
        while True:
            silence, response = Silence(self._turn.seconds), None
            try:
                with silence:
                    response = await self._send(stream=False)
                if isinstance(response, ChatResponse):
                    Reading(self._provider, self._options).whole(response)
            except Exception as error:
                self._turn.count(response.usage_details if response else None)
                await self._recover(error, silence)
            else:
                self._remember()
                return response  # type: ignore[no-any-return]
            finally:
                silence.close()

    async def stream(self, open_replies: set[OpenReply]) -> AsyncIterator[ChatResponseUpdate]:
        await self._ask_first()
        while self._response is None:
            silence, reading = Silence(self._turn.seconds), Reading(self._provider, self._options)
            # Until something is said the call can be made again, so the updates before that are held back.
            held: list[ChatResponseUpdate] = []
            begun, updates, reply, is_billed = False, None, None, True
            try:
                with silence:
                    updates = self._send(stream=True)
                    updates = updates if isinstance(updates, ResponseStream) else await resolve(updates)
                while update := await _next(updates, silence, reading):
                    reply = reply or self._opened(updates, update, open_replies)
                    held.append(update)
                    reading.piece(update)
                    if begun := begun or any(map(_says_something, update.contents)):
                        while held:
                            yield held.pop(0)
                last = reading.last_piece()
                held += [last] if last else []
                response = await _joined(updates, last, reading, self._options)
                reading.judge(response)
                while held:
                    yield held.pop(0)
                self._response = response
            except Exception as error:
                is_billed = begun or silence.expired  # A provider may open a stream only to refuse the call in it.
                await self._recover(error, silence, begun=begun)
            finally:
                silence.close()
                if reply and reply in open_replies:
                    open_replies.remove(reply)
                    self._turn.count(reply.unreported() if is_billed and self._response is None else None)
                self._turn.count(ChatResponse.from_updates(held).usage_details if held else None)
                if isinstance(updates, ResponseStream):
                    await updates.close()
        self._remember()

    def response(self, updates: Sequence[ChatResponseUpdate]) -> ChatResponse[Any]:
        return self._response or ChatResponse.from_updates(updates)

    def _opened(self, updates: Any, first: ChatResponseUpdate, open_replies: set[OpenReply]) -> OpenReply:
        reply = OpenReply(self._turn.window.apply(self._messages), self._options, updates, first)
        if not any(each.first is first for each in open_replies):  # A client may pass on the reply of another.
            open_replies.add(reply)
        return reply

    async def _ask_first(self) -> None:
        if self._turn.before:
            await self._turn.before()

    def _send(self, *, stream: bool) -> Any:
        provider, client, conceded = self._provider, self._client, self._conceded
        messages, options = self._turn.window.apply(self._messages), self._options
        # A call that polls for a background response changes its options in place, and sends no messages.
        if provider is not OTHER and not options.get("continuation_token"):
            options = {name: value for name, value in options.items() if name not in provider.lacks}
            if conceded.quirks:
                options = {name: each for name, each in options.items() if not _is_refused(name, each, conceded)}
            messages = provider.request(repair(messages, options, provider, conceded), options, conceded.quirks)
            client = copy.copy(client)
            if provider.sdk and not self._sdk_retries:
                setattr(client, provider.sdk, without_retries(self._sdk))
            provider.hook(client, conceded.quirks)
        return client._inner_get_response(messages=messages, options=options, stream=stream, **self._more)

    async def _recover(self, error: Exception, silence: Silence, *, begun: bool = False) -> None:
        """Return if the call is to be made again, and raise if it is not."""
        silence.close()
        if silence.expired:
            advice = "If it needs longer to reason, raise AGENTFN_MODEL_SECONDS."
            said = f"The model `{self._model}` sent nothing for {self._turn.seconds:g} seconds. {advice}"
            error, begun = BadReply(TimedOut(said, code="model_timeout")), True
        if any(hasattr(each, MEANING) or isinstance(each, AgentfnError | SetupError) for each in chain_of(error)):
            raise error  # This client passed the call on to another, whose `_Call` has already dealt with it.
        problem = problem_of(error, self._model)
        if begun or not await self._try_again(error, problem):
            if meaning := self._meaning(error, problem, begun):
                meaning.model_report = problem.report
                setattr(error, MEANING, meaning)
            raise error

    async def _try_again(self, error: Exception, problem: Problem) -> bool:
        window = self._turn.window
        if problem.too_long:
            return self._options.get("truncation") != "disabled" and window.shrink(
                self._messages, problem.share_that_fits
            )
        if self._provider is OTHER:
            return False
        messages = window.apply(self._messages)
        if conceded := concede(problem, self._provider, messages, self._options, self._conceded, window):
            self._conceded = conceded
            return True
        bad = _bad_reply_in(error)
        worth_it = bad.retry if bad and bad.body is None else problem.transient and not self._sdk_retries
        wait = problem.wait if problem.wait is not None else _FIRST_WAIT * 2**self._retries * random.uniform(0.75, 1)
        if not worth_it or wait > _LONGEST_WAIT or self._retries >= getattr(self._sdk, "max_retries", _RETRIES):
            return False
        self._retries += 1
        await asyncio.sleep(wait)
        return True

    def _meaning(self, error: Exception, problem: Problem, begun: bool) -> AgentfnError | None:
        """The error that the caller gets. `None` if this may not be the model's error at all."""
        fault = None if begun else callers_fault(problem, self._messages, self._turn.asked, self._turn.window)
        if known := fault or problem.meaning:
            return known
        if bad := _bad_reply_in(error):
            return bad.error
        if self._provider is OTHER and not problem.status:
            return None
        if begun:
            return unfinished("broke off before its end").error
        if "JSONDecodeError" in problem.kinds or "UnknownApiResponse" in problem.kinds:
            return unreadable().error
        if problem.status in (400, 422):  # The address may now lead to another server, so learn its quirks again.
            _QUIRKS.pop(self._key, None)
        return TurnFailed("The call to the model failed. The server's log says why.")

    def _remember(self) -> None:
        if (conceded := self._conceded) is not self._conceded_before:
            self._turn.conceded[self._key] = conceded
            if learned := conceded.quirks - self._conceded_before.quirks:
                _QUIRKS[self._key] = _QUIRKS.get(self._key, frozenset()) | learned
                telemetry.log.warning("The model %s is now sent %s.", self._model, ", and ".join(sorted(learned)))
            elif not conceded.files:
                telemetry.log.warning("The model %s refused a thread's history, and took a plainer one.", self._model)


async def _next(updates: Any, silence: Silence, reading: Reading) -> ChatResponseUpdate | None:
    try:
        with silence:
            return await anext(updates)  # type: ignore[no-any-return]
    except StopAsyncIteration:
        return None
    except ResponseInvalidatedException:  # How the Anthropic client ends a reply that was cut short in a call.
        if reading.ending in CUT_SHORT:
            return None
        raise


async def _joined(
    updates: Any, last: ChatResponseUpdate | None, reading: Reading, options: Mapping[str, Any]
) -> ChatResponse[Any]:
    """The whole reply. The client's own is used, unless the reading has added to its pieces or changed one."""
    if reading.changed_at_the_end() or last or reading.ending in CUT_SHORT:
        return ChatResponse.from_updates(
            [*updates.updates, *filter(None, [last])], output_format_type=options.get("response_format")
        )
    return await updates.get_final_response()  # type: ignore[no-any-return]


def _bad_reply_in(error: Exception) -> BadReply | None:
    """The framework wraps what is raised while it reads a reply."""
    return next((each for each in chain_of(error) if isinstance(each, BadReply)), None)


def _says_something(content: Any) -> bool:
    return bool(content.text) if content.type in ("text", "text_reasoning") else content.type != "usage"


def _is_refused(option: str, value: object, conceded: Concessions) -> bool:
    return option != "tools" and quirk_for(option, value) in conceded.quirks
