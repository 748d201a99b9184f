"""AG-UI 1.0: `POST /agui/{target}` takes a run's input, and answers with its events."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agentfn import AgentfnError, Ended, Event, Space, Started, TurnArguments
from agentfn_serve.agui.events import Encoder, run_error
from agentfn_serve.agui.inputs import RunInput, read_input
from agentfn_serve.agui.interrupts import history, read_resume, settled_elsewhere, unseen, without_answers
from agentfn_serve.left_out import count_left_out
from agentfn_serve.web import EventStream, Service, error_headers, json_response, read_json, start
from agentfn_serve.web.following import FollowLimit

_Batches = AsyncGenerator[list[Event], None]


def routes(service: Service) -> list[BaseRoute]:
    async def run(request: Request) -> Response:
        space = await service.space(request)
        target = (await space.target(request.path_params["target"])).name
        return await _Run(service, space, target, service.arguments(request), service.follow_limit(request)).answer(
            read_input(await read_json(request))
        )

    return [Route("/agui/{target}", run, methods=["POST"])]


@dataclass(frozen=True, slots=True)
class _Run:
    service: Service
    space: Space
    target: str
    arguments: TurnArguments
    follow_limit: FollowLimit

    async def answer(self, input: RunInput, too_late: Sequence[str] = ()) -> Response:
        encoder = Encoder(input)
        encoder.too_late = too_late
        try:
            return await self._start(input, encoder)
        except AgentfnError as error:
            if error.param != "answers":
                raise
            if input.resume and all(entry.status == "cancelled" for entry in input.resume):
                return encoder.cancelled()  # An answer came first, in a turn that failed or has only just ended.
            # A client keeps its interrupts open after an error. So a late answer runs as a cancel, which ends them.
            if late := await settled_elsewhere(self.space, self.target, input, error):
                return await self.answer(without_answers(input, late), [*too_late, *late])
            return encoder.whole(run_error(error))  # AG-UI asks for a bad resume to be refused in the stream.

    async def _start(self, input: RunInput, encoder: Encoder) -> Response:
        space, target, messages = self.space, self.target, input.transcript()
        if not (messages or input.resume or input.has_user_message()):
            turns = await history(space, target, input.thread_id)
            encoder.not_shown = await count_left_out(space, turns)
            return encoder.reloaded(turns)
        resume = await read_resume(space, target, input, messages)
        if resume.abandoned:
            return encoder.cancelled()
        if resume.replays:
            stream = self.follow_limit.apply(space.follow(resume.replays))
        else:
            arguments = self.arguments | input.arguments() | {"answers": resume.answers}
            stream = self.service.host.stream(target, messages, caller=space.caller, **arguments)
        batches = await start(stream)
        if input.resume:
            batches = unseen(self._catching_up(batches, encoder, followed=bool(resume.replays)), input)
        return EventStream(encoder.chunks(batches))

    async def _catching_up(self, batches: _Batches, encoder: Encoder, *, followed: bool) -> _Batches:
        """If the run only replays an earlier turn, end it with the thread as it now stands.

        Otherwise the client's next transcript would lack the later turns, and would be taken for an edit.
        """
        async with aclosing(batches):
            async for batch in batches:
                # A turn that had already run comes in one batch, so one that runs now costs no read here.
                if batch and isinstance(last := batch[-1], Ended) and (followed or isinstance(batch[0], Started)):
                    turns = await history(self.space, self.target, last.turn.thread_id)
                    encoder.moved_on = turns if any(turn.parent_id == last.turn.id for turn in turns) else ()
                    encoder.not_shown = await count_left_out(self.space, encoder.moved_on)
                yield batch


def error_response(service: Service, request: Request, error: AgentfnError) -> Response:
    """A request that starts no run gets an HTTP status, with a `RUN_ERROR` event as its JSON body."""
    return json_response(run_error(error), error.status, error_headers(error))
