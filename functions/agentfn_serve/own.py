"""agentfn's own routes: health, the caller's threads, and export and erase."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from agentfn import AgentfnError, ThreadInfo, Unavailable
from agentfn_serve import playground, usage
from agentfn_serve.web import Service, json_response, plain_error
from agentfn_serve.web.query import query_number

_BUFFERED_BYTES = 2 * 1024 * 1024
"""Where an export stops when Lambda must hold it whole, within 6 MB once it is escaped."""
_CHUNK_BYTES = 64 * 1024


def routes(service: Service) -> list[BaseRoute]:
    return [
        Route("/health", _health),
        Route("/v1/threads", partial(_threads, service)),
        Route("/v1/me/data", partial(_data, service), methods=["GET", "DELETE"]),
        *usage.routes(service),
        *playground.routes(service),
    ]


def error_response(service: Service, request: Request, error: AgentfnError) -> Response:
    return plain_error(error)


async def _health(request: Request) -> Response:
    return json_response({"status": "ok"})


async def _threads(service: Service, request: Request) -> Response:
    space = await service.space(request)
    limit, after = query_number(request, "limit", 1, 100) or 20, _query(request, "after")
    if after and after.startswith("conv_"):  # OpenAI's clients page by id.
        after = (await space.thread(after)).cursor
    found: list[ThreadInfo] = []
    async with aclosing(space.threads(target=_query(request, "target"), after=after)) as threads:
        async for thread in threads:
            found.append(thread)
            if len(found) > limit:
                break
    page = found[:limit]
    first, last = (page[0].id, page[-1].id) if page else (None, None)
    data = [_listed(thread) for thread in page]
    return json_response(
        {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": len(found) > limit}
    )


def _listed(thread: ThreadInfo) -> dict[str, Any]:
    times = {"created_at": int(thread.created_at), "updated_at": int(thread.updated_at)}
    return {"object": "thread", **msgspec.to_builtins(thread), **times}


async def _data(service: Service, request: Request) -> Response:
    return await (_erase if request.method == "DELETE" else _export)(service, request)


async def _export(service: Service, request: Request) -> Response:
    records = (await service.space(request)).export(_query(request, "after"))
    # The other half is for the last record, and for the client to read it.
    deadline = time.monotonic() + service.seconds(request) / 2
    lines = _lines(records, deadline, _BUFFERED_BYTES if "aws.event" in request.scope else None)
    await anext(lines)  # A failure at the start is still an HTTP error.
    headers = {"content-disposition": 'attachment; filename="agentfn-data.jsonl"', "cache-control": "no-store"}
    return StreamingResponse(lines, headers=headers, media_type="application/x-ndjson")


async def _lines(
    records: AsyncGenerator[dict[str, Any], None], deadline: float, most_bytes: int | None
) -> AsyncGenerator[bytes, None]:
    """The records as JSON lines, and then one that says whether they are all there, and if not, where to go on."""
    chunk, size, cursor, error = bytearray(), 0, None, None
    async with aclosing(records):
        record = await anext(records, None)
        yield b""
        try:
            while record is not None:
                line = msgspec.json.encode(record) + b"\n"
                size += len(line)
                if cursor and (time.monotonic() > deadline or size > (most_bytes or size)):
                    break
                chunk += line
                cursor = record["cursor"]
                if len(chunk) >= _CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
                record = await anext(records, None)
        except AgentfnError as failure:
            error = {"code": failure.code, "message": failure.message}
    end = {"type": "end", "complete": record is None, "after": None if record is None else cursor, "error": error}
    yield bytes(chunk) + msgspec.json.encode(end) + b"\n"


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


def _query(request: Request, name: str) -> str | None:
    return request.query_params.get(name, "").strip() or None
