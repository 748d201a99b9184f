"""`POST /v1/responses/compact`: a conversation as one item, which a client keeps in place of all the others.

No model is asked for a summary. How much of a history its model sees is for the agent to say, and the `model` that
clients name here is often not a target at all.
"""

import secrets
import time
from typing import Any

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from agentfn import TooLarge, Usage, limits
from agentfn_serve.left_out import count_left_out
from agentfn_serve.openai_wire.fields import parse
from agentfn_serve.responses.input import read_items, to_input
from agentfn_serve.responses.listing import items_of
from agentfn_serve.responses.packing import pack
from agentfn_serve.responses.resource import usage_fields
from agentfn_serve.web import Service, json_response, read_json


class _Body(Struct):
    model: str
    input: str | list[Any] | None = None
    previous_response_id: str | None = None


async def compact(service: Service, request: Request) -> Response:
    space = await service.space(request)
    body = parse(await read_json(request), _Body)
    last = body.previous_response_id
    earlier = await space.ancestors(last, most_bytes=limits.HISTORY_BYTES) if last else []
    if await count_left_out(space, earlier):  # The client would keep the item in place of turns that it lacks.
        limit = f"{limits.HISTORY_BYTES // 2**20} MB"
        raise TooLarge(f"The conversation is past the limit of {limit} for compaction.", param="previous_response_id")
    items = await read_items(space, body.input, "input")
    to_input(items, answering=False)  # What could not be read later is refused now.
    name, content = secrets.token_hex(16), pack([*items_of(earlier), *items.values()])
    return json_response(
        {
            "id": f"resp_{name}",
            "object": "response.compaction",
            "created_at": int(time.time()),
            "output": [{"type": "compaction", "id": f"cmp_{name}", "encrypted_content": content}],
            "usage": usage_fields(Usage()),
        }
    )
