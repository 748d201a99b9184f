"""The routes under /v1/responses."""

from starlette.requests import Request
from starlette.responses import Response

from agentfn import Invalid
from agentfn_serve.openai_wire.fields import idempotency_key, parse
from agentfn_serve.responses.events import stream
from agentfn_serve.responses.input import read_input
from agentfn_serve.responses.items import input_items
from agentfn_serve.responses.listing import Page, with_parent
from agentfn_serve.responses.request import Body, turn_arguments
from agentfn_serve.responses.resource import response
from agentfn_serve.web import EventStream, Service, json_response, read_json, start
from agentfn_serve.web.query import query_flag, query_number


async def create(service: Service, request: Request) -> Response:
    space = await service.space(request)
    body = parse(await read_json(request), Body)
    arguments = turn_arguments(body) | service.arguments(request)
    input = await read_input(space, body.input, "input")
    arguments["answers"] = input.answers
    arguments["idempotency_key"] = idempotency_key(request)
    if body.stream:
        events = service.host.stream(body.model, input.messages, caller=space.caller, **arguments)
        if body.background:
            events = service.follow_limit(request).apply(events)
        return EventStream(stream(await start(events)))
    return json_response(response(await service.host.run(body.model, input.messages, caller=space.caller, **arguments)))


async def get(service: Service, request: Request) -> Response:
    space, id = await service.space(request), request.path_params["id"]
    if not query_flag(request, "stream"):
        return json_response(response(await space.turn(id)))
    after = query_number(request, "starting_after", -1, 2**53)
    if after is not None and not (await space.turn(id)).background:
        message = "Only a `background` response keeps its events. Leave out `starting_after` to get this one whole."
        raise Invalid(message, param="starting_after")
    events = service.follow_limit(request).apply(space.follow(id))
    return EventStream(stream(await start(events), -1 if after is None else after))


async def delete(service: Service, request: Request) -> Response:
    await (await service.space(request)).delete_turn(id := request.path_params["id"])
    return json_response({"id": id, "object": "response", "deleted": True})


async def cancel(service: Service, request: Request) -> Response:
    return json_response(response(await (await service.space(request)).cancel(request.path_params["id"])))


async def list_input(service: Service, request: Request) -> Response:
    space, page = await service.space(request), Page.of(request)
    items = input_items(*await with_parent(space, request.path_params["id"]))
    return json_response(page.show(reversed(items) if page.newest_first else items))
