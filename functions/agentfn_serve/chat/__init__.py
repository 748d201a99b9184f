"""OpenAI's Chat Completions API. The client keeps the transcript, so only a turn that needs an answer is stored."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agentfn import AgentfnError, Invalid
from agentfn_serve.chat.completion import WIRE_NAMES, chunks, completion
from agentfn_serve.chat.request import Body, read_messages, read_options
from agentfn_serve.openai_wire.fields import idempotency_key, parse, renamed
from agentfn_serve.web import EventStream, Service, json_response, plain_error, read_json, start


def routes(service: Service) -> list[BaseRoute]:
    async def create(request: Request) -> Response:
        caller = await service.caller(request)
        body = parse(await read_json(request), Body)
        messages, arguments = read_messages(body), service.arguments(request)
        arguments |= {"options": read_options(body), "store": "pauses", "idempotency_key": idempotency_key(request)}
        try:
            if not body.stream:
                turn = await service.host.run(body.model, messages, caller=caller, **arguments)
                return json_response(completion(turn))
            batches = await start(service.host.stream(body.model, messages, caller=caller, **arguments))
        except Invalid as error:
            raise renamed(
                error, {"max_tokens": "max_completion_tokens"} if body.max_completion_tokens else {}
            ) from None
        return EventStream(chunks(batches, usage=bool(body.stream_options and body.stream_options.include_usage)))

    return [Route("/v1/chat/completions", create, methods=["POST"])]


def error_response(service: Service, request: Request, error: AgentfnError) -> Response:
    return plain_error(renamed(error, WIRE_NAMES))
