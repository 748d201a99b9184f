"""agentfn's own routes: health, the caller's threads, and export and erase."""

import asyncio
import time
from functools import partial
from typing import Any, Literal

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from agentfn import AgentfnError, Invalid, ThreadInfo, Unavailable
from agentfn_serve import approvals, export, file_routes, playground, schedule_routes, usage
from agentfn_serve.web import Service, json_response, plain_error
from agentfn_serve.web.paging import page_of
from agentfn_serve.web.query import page_limit, query_text

_ORDERS: dict[str, Literal["created", "activity"]] = {"created": "created", "desc": "created", "activity": "activity"}
"""OpenAI's clients call the default order `desc`."""


def routes(service: Service) -> list[BaseRoute]:
    return [
        Route("/health", _health),
        Route("/v1/threads", partial(_threads, service)),
        Route("/v1/me/data", partial(_data, service), methods=["GET", "DELETE"]),
        *usage.routes(service),
        *file_routes.routes(service),
        *schedule_routes.routes(service),
        *approvals.routes(service),
        *playground.routes(service),
    ]


def error_response(service: Service, request: Request, error: AgentfnError) -> Response:
    return plain_error(error)


async def _health(request: Request) -> Response:
    return json_response({"status": "ok"})


async def _threads(service: Service, request: Request) -> Response:
    space = await service.space(request)
    limit, after = page_limit(request), query_text(request, "after")
    if (order := (query_text(request, "order") or "created").lower()) not in _ORDERS:
        raise Invalid("`order` must be `created` or `activity`.", code="invalid_value", param="order")
    threads = space.threads(target=query_text(request, "target"), after=after, order=_ORDERS[order], expect=limit + 1)
    return json_response(await page_of(threads, limit, _listed))


def _listed(thread: ThreadInfo) -> dict[str, Any]:
    times = {"created_at": int(thread.created_at), "updated_at": int(thread.updated_at)}
    return {"object": "thread", **msgspec.to_builtins(thread), **times}


async def _data(service: Service, request: Request) -> Response:
    return await (_erase if request.method == "DELETE" else _export)(service, request)


async def _export(service: Service, request: Request) -> Response:
    space = await service.space(request)
    # The other half is for the last record, and for the client to read it.
    deadline = time.monotonic() + service.seconds(request) / 2
    lines = export.lines(space, query_text(request, "after"), deadline, buffered="aws.event" in request.scope)
    await anext(lines)  # A failure at the start is still an HTTP error.
    headers = {"content-disposition": 'attachment; filename="agentfn-data.jsonl"', "cache-control": "no-store"}
    return StreamingResponse(lines, headers=headers, media_type="application/x-ndjson")


async def _erase(service: Service, request: Request) -> Response:
    space, erased = await service.space(request), 0
    try:
        async with asyncio.timeout(service.seconds(request)):
            async for so_far in space.erase():
                erased = so_far
    except TimeoutError:
        message = f"Time ran out after {erased} threads, and some may remain. Send this request again to go on."
        raise Unavailable(message, code="erase_incomplete", retry_after=1) from None
    return json_response({"object": "data.deleted", "deleted": True, "threads": erased})
