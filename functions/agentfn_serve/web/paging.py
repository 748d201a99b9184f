"""One page of a listing, in the form that OpenAI's clients page through."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, TypeVar

T = TypeVar("T")


async def take(items: AsyncGenerator[T, None], limit: int) -> tuple[list[T], bool]:
    """The first items, and whether there are more. It reads one item past the limit to tell."""
    found: list[T] = []
    async with aclosing(items):
        async for item in items:
            if len(found) == limit:
                return found, True
            found.append(item)
    return found, False


async def page_of(items: AsyncGenerator[T, None], limit: int, show: Callable[[T], dict[str, Any]]) -> dict[str, Any]:
    """What `show` returns must have an `id`."""
    found, more = await take(items, limit)
    data = [show(item) for item in found]
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": more}
