"""`GET /v1/usage`: what the caller has used, and how near that is to its limits."""

import re
from datetime import UTC, date, datetime
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agentfn import Host, Invalid, NotFound
from agentfn_serve.web import Service, json_response
from agentfn_serve.web.paging import take
from agentfn_serve.web.query import query_number

FIELDS = ("date", "target", "user", "turns", "input_tokens", "output_tokens")
_MOST_ROWS = 2000
"""With the longest names, a page still fits Lambda's 6 MB."""


def routes(service: Service) -> list[BaseRoute]:
    return [Route("/v1/usage", partial(_usage, service)), Route("/v1/usage/limits", partial(_limits, service))]


def period(host: Host, first: str | None, last: str | None, prefix: str = "") -> tuple[date, date]:
    """The first and the last day that `from` and `to` mean. With no `from`, it starts with the month of the last."""
    end = _day(last, f"{prefix}to") or datetime.fromtimestamp(host.clock.now(), UTC).date()
    start = _day(first, f"{prefix}from") or end.replace(day=1)
    if start > end and (last or "").strip():
        raise Invalid(f"`{prefix}from` must not be after `{prefix}to`.", code="invalid_value", param="from")
    return start, end


def _day(text: str | None, name: str) -> date | None:
    try:
        return date.fromisoformat(text.strip()) if text and text.strip() else None
    except ValueError:
        raise Invalid(f"`{name}` must be a date such as 2027-01-31.", code="invalid_value", param=name) from None


async def _limits(service: Service, request: Request) -> Response:
    caller = await service.caller(request)
    data = await service.host.usage.budgets(caller) if service.host.has_limits else []
    return json_response({"object": "list", "data": data, "has_more": False}, headers={"cache-control": "no-store"})


async def _usage(service: Service, request: Request) -> Response:
    host, caller, query = service.host, await service.caller(request), request.query_params
    if not host.records_usage:
        raise NotFound("This server does not record usage. It needs limits, or AGENTFN_USAGE=on.", code="usage_off")
    first, last = period(host, query.get("from"), query.get("to"))
    limit, after = query_number(request, "limit", 1, _MOST_ROWS) or _MOST_ROWS, query.get("after", "").strip()
    if not re.fullmatch(r"[0-9a-f.-]{0,100}", after):
        raise Invalid("`after` must be the `next` of an earlier page.", code="invalid_value", param="after")
    rows, more = await take(host.usage.of(host.owner_of(caller), first, last, user=caller.user, after=after), limit)
    data = [{name: getattr(row, name) for name in FIELDS} for row in rows]
    body = {"object": "list", "data": data, "has_more": more, "next": rows[-1].cursor if more else None}
    return json_response(body, headers={"cache-control": "no-store"})
