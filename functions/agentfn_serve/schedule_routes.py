"""`/v1/schedules`: a caller's own schedules."""

from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agentfn import AgentfnError, Invalid
from agentfn_serve.web import Service, json_response, read_json

if TYPE_CHECKING:
    from agentfn import Schedule

_PARAMS = {"target": "model", "thread": "conversation"}


def routes(service: Service) -> list[BaseRoute]:
    return [
        Route("/v1/schedules", partial(_all, service), methods=["GET", "POST"]),
        Route("/v1/schedules/{id}", partial(_one, service), methods=["GET", "DELETE"]),
    ]


async def _all(service: Service, request: Request) -> Response:
    caller = await service.caller(request)
    schedules = service.host.schedules(caller)
    if request.method != "POST":
        data = [_shown(each) for each in await schedules.list()]
        return json_response({"object": "list", "data": data, "has_more": False})
    if not isinstance(body := await read_json(request), dict):
        raise Invalid("The body must be a JSON object.")
    if isinstance(conversation := body.get("conversation"), dict):  # The Responses API takes this form too.
        body["conversation"] = conversation.get("id") or conversation
    if (model := _text(body, "model")) is None:
        raise Invalid("`model` must name an agent or a workflow.", param="model")
    try:
        made = await schedules.create(
            model,
            _text(body, "input") or "",
            cron=_text(body, "cron"),
            at=_text(body, "at"),
            timezone=_text(body, "timezone"),
            thread=_text(body, "conversation"),
            idempotency_key=request.headers.get("idempotency-key", "").strip() or None,
        )
    except AgentfnError as error:
        error.param = _PARAMS.get(error.param or "", error.param)
        raise
    return json_response(_shown(made))


async def _one(service: Service, request: Request) -> Response:
    caller, id = await service.caller(request), request.path_params["id"]
    schedules = service.host.schedules(caller)
    if request.method == "DELETE":
        await schedules.delete(id)
        return json_response({"object": "schedule.deleted", "id": id, "deleted": True})
    return json_response(_shown(await schedules.get(id)))


def _text(body: dict[str, Any], name: str) -> str | None:
    if (value := body.get(name)) is not None and not isinstance(value, str):
        raise Invalid(f"`{name}` must be a string.", param=name)
    return (value or "").strip() or None


def _shown(schedule: "Schedule") -> dict[str, Any]:
    times = {name: getattr(schedule, name) for name in ("created_at", "expires_at", "next_run_at", "last_run_at")}
    return {
        "object": "schedule",
        "id": schedule.id,
        "model": schedule.target,
        "input": schedule.input,
        "cron": schedule.cron,
        "at": None if schedule.at is None else datetime.fromtimestamp(int(schedule.at), UTC).isoformat(),
        "timezone": schedule.timezone,
        "conversation": schedule.thread_id,
        **{name: None if time is None else int(time) for name, time in times.items()},
        "last_response_id": schedule.last_turn_id,
        "last_error": schedule.last_error,
    }
