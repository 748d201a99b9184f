"""OpenAI's Responses API, with its conversations and models."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agentfn import AgentfnError, NotFound
from agentfn_serve.openai_wire.fields import renamed
from agentfn_serve.responses import compaction, conversations, models, timeline, turns
from agentfn_serve.responses.resource import WIRE_NAMES
from agentfn_serve.web import Service, plain_error

_Handler = Callable[[Service, Request], Awaitable[Response]]


async def _count_tokens(service: Service, request: Request) -> Response:
    message = "agentfn has no route `POST /v1/responses/input_tokens`. A response's `usage` has its token counts."
    raise NotFound(message, code="unknown_path")


_ROUTES: dict[str, dict[str, _Handler]] = {
    "/v1/responses": {"POST": turns.create},
    "/v1/responses/compact": {"POST": compaction.compact},
    "/v1/responses/input_tokens": {"POST": _count_tokens},
    "/v1/responses/{id}": {"GET": turns.get, "DELETE": turns.delete},
    "/v1/responses/{id}/cancel": {"POST": turns.cancel},
    "/v1/responses/{id}/input_items": {"GET": turns.list_input},
    "/v1/conversations": {"POST": conversations.create},
    "/v1/conversations/{id}": {"GET": conversations.get, "POST": conversations.update, "DELETE": conversations.delete},
    "/v1/conversations/{id}/items": {"GET": conversations.list_items, "POST": conversations.add_items},
    "/v1/conversations/{id}/items/{item}": {"GET": conversations.get_item, "DELETE": conversations.delete_item},
    "/v1/conversations/{id}/turns": {"GET": timeline.list_turns},
    "/v1/models": {"GET": models.list_all},
    "/v1/models/{id}": {"GET": models.get},
}


def routes(service: Service) -> list[BaseRoute]:
    def route(path: str, handlers: dict[str, _Handler]) -> Route:
        async def endpoint(request: Request) -> Response:
            return await handlers["GET" if request.method == "HEAD" else request.method](service, request)

        return Route(path, endpoint, methods=list(handlers))

    return [route(path, handlers) for path, handlers in _ROUTES.items()]


def error_response(service: Service, request: Request, error: AgentfnError) -> Response:
    if "/v1/conversations" in request.scope["path"]:
        return plain_error(renamed(error, WIRE_NAMES | {"input": "items", "instructions": "items"}))
    return plain_error(renamed(error, WIRE_NAMES))
