"""AG-UI 1.0: `POST /agui/{target}` takes a run's input, and answers with its events."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agentfn import AgentfnError
from agentfn_serve.agui.events import Encoder, run_error
from agentfn_serve.agui.inputs import read_input
from agentfn_serve.agui.interrupts import read_resume, unseen
from agentfn_serve.web import EventStream, Service, error_headers, json_response, read_json, start


def routes(service: Service) -> list[BaseRoute]:
    async def run(request: Request) -> Response:
        space = await service.space(request)
        target = (await space.target(request.path_params["target"])).name
        input = read_input(await read_json(request))
        messages, encoder = input.transcript(), Encoder(input)
        try:
            resume = await read_resume(space, target, input, messages)
            if resume.abandoned:
                return encoder.cancelled()
            if resume.replays:
                batches = await start(space.follow(resume.replays))
            else:
                arguments = service.arguments(request) | input.arguments() | {"answers": resume.answers}
                batches = await start(service.host.stream(target, messages, caller=space.caller, **arguments))
            return EventStream(encoder.chunks(unseen(batches, input) if input.resume else batches))
        except AgentfnError as error:
            if error.param != "answers":
                raise
            if input.resume and all(entry.status == "cancelled" for entry in input.resume):
                return encoder.cancelled()  # An answer came first, in a turn that failed or has only just ended.
            return encoder.whole(run_error(error))  # AG-UI asks for a bad resume to be refused in the stream.

    return [Route("/agui/{target}", run, methods=["POST"])]


def error_response(service: Service, request: Request, error: AgentfnError) -> Response:
    """A request that starts no run gets an HTTP status, with a `RUN_ERROR` event as its JSON body."""
    return json_response(run_error(error), error.status, error_headers(error))
