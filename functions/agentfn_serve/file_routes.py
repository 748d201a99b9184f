"""`/v1/me/files`: what the agents remember of a caller."""

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agentfn_serve.web import Service, json_response

if TYPE_CHECKING:
    from agentfn import FileInfo

_PRIVATE = {"cache-control": "no-store"}


def routes(service: Service) -> list[BaseRoute]:
    return [
        Route("/v1/me/files", partial(_list, service)),
        Route("/v1/me/files/{path:path}", partial(_one, service), methods=["GET", "DELETE"]),
    ]


async def _list(service: Service, request: Request) -> Response:
    caller = await service.caller(request)
    data = [_shown(info) for info in await service.host.files().of(caller).list()]
    return json_response({"object": "list", "data": data, "has_more": False}, headers=_PRIVATE)


async def _one(service: Service, request: Request) -> Response:
    caller, path = await service.caller(request), request.path_params["path"]
    files = service.host.files().of(caller)
    if request.method == "DELETE":
        await files.delete(path)
        return json_response({"object": "file.deleted", "path": path, "deleted": True})
    info, content = await files.read(path)
    return json_response({**_shown(info), "content": content}, headers=_PRIVATE)


def _shown(info: "FileInfo") -> dict[str, Any]:
    return {"object": "file", **asdict(info), "updated_at": int(info.updated_at)}
