"""MCP over Streamable HTTP, in 2026-07-28 and the earlier revisions. Each target is a tool."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agentfn import AgentfnError
from agentfn_serve.mcp import oauth
from agentfn_serve.mcp.endpoint import post
from agentfn_serve.mcp.rpc import RpcError
from agentfn_serve.web import Service, error_headers, json_response


def routes(service: Service) -> list[BaseRoute]:
    metadata = partial(oauth.metadata, service)
    return [
        Route("/mcp", partial(post, service), methods=["POST"]),
        Route(oauth.WELL_KNOWN, metadata),
        Route(oauth.WELL_KNOWN + "/{resource:path}", metadata),
    ]


def error_response(service: Service, request: Request, error: AgentfnError) -> Response:
    """A refusal of the whole HTTP request, before any message of it was read."""
    headers = error_headers(error) | oauth.challenge(service, request, error)
    body = {"jsonrpc": "2.0", "id": None, "error": RpcError.of_request(error).wire()}
    return json_response(body, error.status, headers)
