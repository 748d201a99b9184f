"""The routes under /v1/conversations. A conversation is a thread, given by its id or its name."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from agentfn import AgentfnError, Invalid, Space, ThreadInfo
from agentfn_serve.openai_wire.fields import parse, required
from agentfn_serve.responses.input import read_input
from agentfn_serve.responses.items import Item, input_items
from agentfn_serve.responses.listing import Page, conversation_page, item_list, no_such_item, stored_items, turn_of
from agentfn_serve.responses.request import Metadata, read_metadata
from agentfn_serve.web import Service, json_response, read_json
from agentfn_serve.web.query import query_text

_INPUT_PLACE = re.compile(r"_i(\d+)(?:c\d+)?$")


class _Body(Struct):
    items: list[Any] | None = None
    metadata: Metadata | None = None


async def create(service: Service, request: Request) -> Response:
    space = await service.space(request)
    body = parse(await read_json(request), _Body)
    metadata = read_metadata(body.metadata)
    input = await read_input(space, body.items, "items", answering=False)
    thread = await space.create_thread(metadata)
    if input.messages:
        try:
            await space.add_messages(thread.id, input.messages)
        except AgentfnError:
            await space.delete_thread(thread.id)
            raise
    return _conversation(thread, metadata)


async def get(service: Service, request: Request) -> Response:
    space, thread = await _find(service, request)
    return _conversation(thread, await space.metadata(thread.id))


async def update(service: Service, request: Request) -> Response:
    space, thread = await _find(service, request)
    given = await read_json(request)
    metadata = read_metadata(parse(given, _Body).metadata)
    if "metadata" not in given:
        return _conversation(thread, await space.metadata(thread.id))
    await space.set_metadata(thread.id, metadata)
    return _conversation(thread, metadata)


async def delete(service: Service, request: Request) -> Response:
    space, thread = await _find(service, request)
    await space.delete_thread(thread.id)
    return json_response({"id": thread.id, "object": "conversation.deleted", "deleted": True})


async def list_items(service: Service, request: Request) -> Response:
    space, thread = await _find(service, request)
    return json_response(await conversation_page(space, thread, Page.of(request)))


async def add_items(service: Service, request: Request) -> Response:
    space, thread = await _find(service, request)
    given = required(parse(await read_json(request), _Body).items, "items")
    input = await read_input(space, given, "items", answering=False)
    if not input.messages:
        return json_response(item_list([]))
    turn = await space.add_messages(thread.id, input.messages)
    return json_response(item_list([replace(item, response_id=turn.id) for item in input_items(turn, None)]))


async def get_item(service: Service, request: Request) -> Response:
    space, thread = await _find(service, request)
    turn, items = await _turn_with(space, thread, id := request.path_params["item"])
    return json_response(replace(items[id], response_id=turn))


async def delete_item(service: Service, request: Request) -> Response:
    space, thread = await _find(service, request)
    turn, items = await _turn_with(space, thread, id := request.path_params["item"])
    index, part = _input_index(id), id.rpartition("_")[2]
    if index is not None and [_input_index(each) for each in items].count(index) == 1:
        await space.delete_input(turn, index)
    elif part.isdecimal() and not id.startswith("ask_"):
        await space.delete_part(turn, int(part))
    else:  # A pause, an answer, or a call that shares its message with text.
        message = f"This item cannot be deleted alone. Delete its response, `{turn}`."
        raise Invalid(message, code="item_not_deletable", param="item_id")
    return _conversation(thread, await space.metadata(thread.id))


async def _find(service: Service, request: Request) -> tuple[Space, ThreadInfo]:
    """`model` in the query says which target's thread a name means."""
    space = await service.space(request)
    return space, await space.thread(request.path_params["id"], query_text(request, "model"))


async def _turn_with(space: Space, thread: ThreadInfo, item: str) -> tuple[str, dict[str, Item]]:
    """The id of the turn that holds an item, and all its items."""
    turn = turn_of(item, thread, "item_id")
    if item not in (items := await stored_items(space, turn)):
        raise no_such_item("item_id")
    return turn, items


def _input_index(item: str) -> int | None:
    found = _INPUT_PLACE.search(item)
    return int(found[1]) if found else None


def _conversation(thread: ThreadInfo, metadata: dict[str, str]) -> Response:
    more = {"model": thread.target, "name": thread.name, "open_response_ids": thread.open_turn_ids}
    body = {"id": thread.id, "object": "conversation", "created_at": int(thread.created_at), "metadata": metadata}
    return json_response(body | {"agentfn": more})
