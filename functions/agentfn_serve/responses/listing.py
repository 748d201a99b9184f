"""Finding stored items, and listing them in pages."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice, pairwise
from typing import Any

import msgspec
from msgspec import Struct
from starlette.requests import Request

from agentfn import NotFound, Space, ThreadInfo, Turn, limits, locate_item, paused_turn
from agentfn_serve.openai_wire.fields import one_of
from agentfn_serve.responses.items import ApprovalRequest, FunctionCall, Item, input_items, output_items
from agentfn_serve.web.query import page_limit, query_text


class Page(Struct, frozen=True):
    limit: int
    newest_first: bool
    after: str | None

    @classmethod
    def of(cls, request: Request) -> "Page":
        order = one_of(query_text(request, "order") or "desc", ("asc", "desc"), "order")
        return cls(page_limit(request), order == "desc", query_text(request, "after"))

    def past_cursor(self, ordered: Iterable[Item]) -> Iterator[Item]:
        rest = iter(ordered)
        if self.after and next(dropwhile(lambda item: item.id != self.after, rest), None) is None:
            raise no_such_item("after")
        return rest

    def show(self, ordered: Iterable[Item]) -> dict[str, Any]:
        taken = list(islice(self.past_cursor(ordered), self.limit + 1))
        return item_list(taken[: self.limit], has_more=len(taken) > self.limit)


def item_list(items: Sequence[Item], *, has_more: bool = False) -> dict[str, Any]:
    first, last = (items[0].id, items[-1].id) if items else ("", "")
    return {"object": "list", "data": items, "first_id": first, "last_id": last, "has_more": has_more}


def no_such_item(param: str) -> NotFound:
    return NotFound(f"There is no item with the id in `{param}`.", code="item_not_found", param=param)


async def with_parent(space: Space, turn_id: str) -> tuple[Turn, Turn | None]:
    turn = await space.turn(turn_id)
    return turn, await parent_if_needed(space, turn)


async def parent_if_needed(space: Space, turn: Turn) -> Turn | None:
    """The parent, if `input_items` needs it."""
    return await _parent(space, turn) if _approves(turn) else None


async def _parent(space: Space, turn: Turn) -> Turn | None:
    with contextlib.suppress(NotFound):
        return await space.turn(turn.parent_id) if turn.parent_id else None
    return None


def _approves(turn: Turn) -> bool:
    return any(isinstance(answer, bool) for answer in turn.answers.values())


def _only_answers(turn: Turn) -> bool:
    """A turn that was given only some answers asks for the rest again."""
    return bool(turn.pauses) and not turn.output and not any(each.role == "user" for each in turn.input)


async def stored_items(space: Space, turn_id: str) -> dict[str, Item]:
    """A turn's input and output by id. An unknown turn has none."""
    try:
        turn, parent = await with_parent(space, turn_id)
    except NotFound:
        return {}
    return {item.id: item for item in (*input_items(turn, parent), *output_items(turn))}


async def conversation_page(space: Space, thread: ThreadInfo, page: Page) -> dict[str, Any]:
    """It reads only the turns that the page shows. A page of large items ends early."""
    cursor = turn_of(page.after, thread, "after") if page.after else None
    taken, size, pending = list[Item](), 0, None
    outlined = False

    def has_room() -> bool:
        return len(taken) < page.limit and size < limits.PAGE_BYTES

    def wanted(_: Turn) -> bool:
        nonlocal outlined
        outlined = not has_room()
        return not outlined

    turns = space.each_in_history(thread.id, start=cursor, newest_first=page.newest_first, content=wanted)
    try:
        async with contextlib.aclosing(turns):
            async for turn in turns:
                if outlined:  # A large turn follows the page.
                    return item_list(taken, has_more=True)
                if turn.pauses and pending is None:
                    tip = turn if turn.id == thread.last_turn_id else await _tip(space, thread)
                    pending = {pause.id for pause in tip.pauses} if tip else set()
                parent = await _parent(space, turn) if _approves(turn) or _only_answers(turn) else None
                items = _items(turn, parent, pending or set())[:: -1 if page.newest_first else 1]
                for item in page.past_cursor(items) if cursor else items:
                    if not has_room():
                        return item_list(taken, has_more=True)
                    taken.append(item)
                    size += len(msgspec.json.encode(item))
                cursor = None
    except NotFound as error:
        raise (no_such_item("after") if error.code == "turn_not_found" else error) from None
    if cursor:
        raise no_such_item("after")
    return item_list(taken)


async def _tip(space: Space, thread: ThreadInfo) -> Turn | None:
    """The newest turn, with its content if it is paused."""
    turns = space.each_in_history(thread.id, newest_first=True, content=lambda turn: turn.status == "paused")
    async with contextlib.aclosing(turns):
        tip = await anext(turns, None)
    return tip if tip and tip.id == thread.last_turn_id else None


def items_of(turns: list[Turn]) -> list[Item]:
    """All the items of these turns, oldest first."""
    return [item for parent, turn in pairwise([None, *turns]) if turn for item in _items(turn, parent, set())]


def turn_of(item: str, thread: ThreadInfo, param: str) -> str:
    """The id of the turn that holds an item of this thread."""
    place = locate_item(item)
    if place is None or not place[0].removeprefix("resp_").startswith(thread.id.removeprefix("conv_")):
        raise no_such_item(param)
    return place[0]


def _items(turn: Turn, parent: Turn | None, pending: set[str]) -> list[Item]:
    # What is asked again is listed where it was first asked.
    repeated = {pause.id for pause in parent.pauses} if parent and _only_answers(turn) else set()
    items = input_items(turn, parent)
    for item in output_items(turn):
        if isinstance(item, ApprovalRequest | FunctionCall):
            pause = item.call_id if isinstance(item, FunctionCall) else item.id
            if pause in repeated or paused_turn(pause) not in (None, turn.id):
                continue
            item.pending = pause in pending
        items.append(item)
    for item in items:
        item.response_id = turn.id
    return items
