"""One page of a listing, in the form that OpenAI's clients page through."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, TypeVar

T = TypeVar("T")


async def page_of(items: AsyncGenerator[T, None], limit: int, show: Callable[[T], dict[str, Any]]) -> dict[str, Any]:
    """It reads one item past the page, to tell whether there are more. What `show` returns must have an `id`."""
    found: list[T] = []
    async with aclosing(items):
        async for item in items:
            found.append(item)
            if len(found) > limit:
                break
    data = [show(item) for item in found[:limit]]
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": len(found) > limit}
