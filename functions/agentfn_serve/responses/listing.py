"""Finding stored items, and listing them in pages."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import Any

from starlette.requests import Request

from agentfn import NotFound, Space, ThreadInfo, Turn, limits, locate_item, paused_turn
from agentfn_serve.openai_wire.fields import one_of
from agentfn_serve.responses.items import ApprovalRequest, FunctionCall, Item, input_items, output_items
from agentfn_serve.web.query import query_number


@dataclass(frozen=True, slots=True)
class Page:
    limit: int
    newest_first: bool
    after: str | None

    @classmethod
    def of(cls, request: Request) -> "Page":
        order = one_of(request.query_params.get("order") or "desc", ("asc", "desc"), "order")
        limit = query_number(request, "limit", 1, 100) or 20
        return cls(limit, order == "desc", request.query_params.get("after") or None)

    def take(self, ordered: Iterable[Item]) -> list[Item]:
        """The page's items, and one more if there is one."""
        rest = iter(ordered)
        if self.after and next(dropwhile(lambda item: item.id != self.after, rest), None) is None:
            raise no_such_item("after")
        return list(islice(rest, self.limit + 1))

    def show(self, taken: Sequence[Item]) -> dict[str, Any]:
        return item_list(taken[: self.limit], has_more=len(taken) > self.limit)


def item_list(items: Sequence[Item], *, has_more: bool = False) -> dict[str, Any]:
    first, last = (items[0].id, items[-1].id) if items else ("", "")
    return {"object": "list", "data": items, "first_id": first, "last_id": last, "has_more": has_more}


def no_such_item(param: str) -> NotFound:
    return NotFound(f"There is no item with the id in `{param}`.", code="item_not_found", param=param)


async def with_parent(space: Space, turn_id: str) -> tuple[Turn, Turn | None]:
    turn = await space.turn(turn_id)
    if not (turn.parent_id and any(isinstance(answer, bool) for answer in turn.answers.values())):
        return turn, None
    try:
        return turn, await space.turn(turn.parent_id)
    except NotFound:
        return turn, None


async def stored_items(space: Space, turn_id: str) -> dict[str, Item]:
    """A turn's input and output by id. An unknown turn has none."""
    try:
        turn, parent = await with_parent(space, turn_id)
    except NotFound:
        return {}
    return {item.id: item for item in (*input_items(turn, parent), *output_items(turn))}


async def conversation_page(space: Space, thread: ThreadInfo, page: Page) -> list[Item]:
    """Newest first, it reads only as many turns as the page needs."""
    cursor = turn_of(page.after, thread, "after") if page.after else None
    if not page.newest_first:
        turns = await space.history(thread.id)
        start = next((index for index, turn in enumerate(turns) if turn.id == cursor), 0)
        return page.take(_listed(turns, range(start, len(turns)), await _pending(space, thread, turns)))
    count = page.limit // 2 + 3
    while True:
        turns = await (space.ancestors(cursor, last=count) if cursor else space.history(thread.id, last=count))
        whole = count > limits.THREAD_TURNS or (bool(turns) and turns[0].parent_id is None) or not thread.last_turn_id
        # Short of the start, the oldest turn is there only as the parent of the next.
        order = range(len(turns) - 1, -1 if whole else 0, -1)
        if order or whole:
            taken = page.take(_listed(turns, order, await _pending(space, thread, turns)))
            if whole or len(taken) > page.limit:
                return taken
        count *= 4


def items_of(turns: list[Turn]) -> list[Item]:
    """All the items of these turns, oldest first."""
    return list(_listed(turns, range(len(turns)), set()))


def turn_of(item: str, thread: ThreadInfo, param: str) -> str:
    """The id of the turn that holds an item of this thread."""
    place = locate_item(item)
    if place is None or not place[0].removeprefix("resp_").startswith(thread.id.removeprefix("conv_")):
        raise no_such_item(param)
    return place[0]


async def _pending(space: Space, thread: ThreadInfo, read: list[Turn]) -> set[str]:
    if not any(turn.pauses for turn in read):
        return set()
    last = read[-1:] if read[-1].id == thread.last_turn_id else await space.history(thread.id, last=1)
    return {pause.id for turn in last for pause in turn.pauses}


def _listed(turns: list[Turn], order: range, pending: set[str]) -> Iterator[Item]:
    for index in order:
        turn, parent = turns[index], turns[index - 1] if index else None
        # A turn that was given only some answers asks for the rest again. Each is listed where it was first asked.
        waiting = parent is not None and not turn.output and not any(each.role == "user" for each in turn.input)
        repeated = {pause.id for pause in parent.pauses} if parent and waiting else set()
        items = input_items(turn, parent)
        for item in output_items(turn):
            if isinstance(item, ApprovalRequest | FunctionCall):
                pause = item.call_id if isinstance(item, FunctionCall) else item.id
                if pause in repeated or paused_turn(pause) not in (None, turn.id):
                    continue
                item.pending = pause in pending
            items.append(item)
        for item in items[:: order.step]:
            item.response_id = turn.id
            yield item
