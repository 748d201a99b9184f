"""The routes of approval by someone else. Who may see and decide what is up to `host.approvals`."""

from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agentfn import Invalid, json_or_text
from agentfn_serve.web import Service, json_response, read_json
from agentfn_serve.web.paging import page_of
from agentfn_serve.web.query import page_limit, query_flag, query_text

if TYPE_CHECKING:
    from agentfn import ApprovalRequest


def routes(service: Service) -> list[BaseRoute]:
    return [
        Route("/v1/approvals", partial(_list, service)),
        Route("/v1/approvals/{id}", partial(_one, service), methods=["GET", "POST", "DELETE"]),
    ]


async def _list(service: Service, request: Request) -> Response:
    approvals = service.host.approvals(await service.caller(request))
    limit, after, mine = page_limit(request), query_text(request, "after") or "", query_flag(request, "mine")
    if after.startswith("apr_"):  # OpenAI's clients page by id.
        after = (await approvals.get(after)).cursor
    waiting = approvals.waiting(inbox=query_text(request, "inbox"), mine=mine, after=after)
    return json_response({**await page_of(waiting, limit, _shown), "inboxes": await approvals.inboxes()})


async def _one(service: Service, request: Request) -> Response:
    approvals, id = service.host.approvals(await service.caller(request)), request.path_params["id"].strip()
    if request.method == "DELETE":
        return json_response(_shown(await approvals.withdraw(id)))
    if request.method != "POST":
        return json_response(_shown(await approvals.get(id)))
    if not isinstance(body := await read_json(request), dict):
        raise Invalid('The body must be a JSON object, such as {"approve": true}.')
    # A person approves what they see, so a body that shows other arguments must not run the recorded ones.
    sent = json_or_text(sent) if isinstance(sent := body.get("arguments"), str) else sent
    if sent is not None and sent != (await approvals.get(id)).arguments:
        raise Invalid("Arguments cannot be edited. Decline the request with a reason.", param="arguments")
    decided = await approvals.decide(id, body.get("approve"), reason=body.get("reason"), answer=body.get("answer"))
    return json_response(_shown(decided))


def _shown(request: "ApprovalRequest") -> dict[str, Any]:
    shown = {field.name: getattr(request, field.name) for field in fields(request)}
    times = {name: value and int(value) for name, value in shown.items() if name.endswith("_at")}
    return {"object": "approval", **shown, **times}
