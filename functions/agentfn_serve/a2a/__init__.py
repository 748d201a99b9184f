"""A2A 1.0 and 0.3, over JSON-RPC and HTTP+JSON: the SDK's routes, in front of a handler that keeps no memory."""

from functools import partial

from starlette.routing import BaseRoute, Route

from agentfn_serve.a2a import sdk
from agentfn_serve.a2a.card import card_response, no_target_named
from agentfn_serve.a2a.errors import error_response
from agentfn_serve.a2a.gate import Contexts, serve
from agentfn_serve.a2a.handler import Handler
from agentfn_serve.web import Service

__all__ = ["error_response", "routes"]

_PATH = "/a2a/{target}"


def routes(service: Service) -> list[BaseRoute]:
    gated = [
        Route(route.path, partial(serve, service, route.endpoint, route.path == _PATH), methods=route.methods)
        for route in sdk.routes(Handler(), Contexts(), _PATH)
    ]
    card = Route(f"{_PATH}/.well-known/agent-card.json", partial(card_response, service))
    return [card, Route("/a2a/.well-known/agent-card.json", no_target_named), *gated]
