"""`GET /v1/conversations/{id}/turns`: all that a chat page needs to show a thread as the server has it."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from agentfn import Space, TimelineEntry
from agentfn_serve.responses.items import input_items
from agentfn_serve.responses.listing import parent_if_needed
from agentfn_serve.responses.resource import response
from agentfn_serve.web import Service, json_response
from agentfn_serve.web.query import page_limit, query_text


async def list_turns(service: Service, request: Request) -> Response:
    space = await service.space(request)
    timeline = await space.timeline(
        request.path_params["id"],
        query_text(request, "model"),
        after=query_text(request, "after"),
        limit=page_limit(request),
        known_version=query_text(request, "version"),
    )
    body = {
        "object": "list",
        "data": [await _shown(space, entry) for entry in timeline.entries],
        "has_more": timeline.next is not None,
        "next": timeline.next,
        "version": timeline.version,
        "thread": timeline.thread,
    }
    return json_response(body, headers={"cache-control": "no-store"})


async def _shown(space: Space, entry: TimelineEntry) -> dict[str, Any]:
    turn = entry.turn
    return response(turn) | {
        "input": input_items(turn, await parent_if_needed(space, turn)),
        "in_history": entry.in_history,
        "answers": entry.answers,
        "approval_ids": turn.approval_ids,
        "cause": turn.cause,
    }
