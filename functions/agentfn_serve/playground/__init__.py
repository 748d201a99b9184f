"""The playground: a page at `/`, and its files. It holds no data, and reads and writes it as any other client does."""

import asyncio
import hashlib
import html
import shutil
import sysconfig
from functools import cache, partial
from importlib.resources import files
from string import Template

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agentfn import Invalid, TooLarge, digest
from agentfn_serve.protocols import PROTOCOLS
from agentfn_serve.web import Service, json_response, read_json

_MOST_MARKDOWN = 200_000
"""Characters in one request. The page shows a longer text as it was written."""
_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    # Or the mere sight of a link would send its host name, which a model chose, to a name server.
    "x-dns-prefetch-control": "off",
    "cache-control": "no-cache",
}


def routes(service: Service) -> list[BaseRoute]:
    return [
        Route("/", partial(_page, service)),
        Route("/playground/caller", partial(_caller, service)),
        Route("/playground/markdown", partial(_markdown, service), methods=["POST"]),
        Route("/playground/{version}/{file}", _module),
    ]


async def _caller(service: Service, request: Request) -> Response:
    """`id` tells callers apart, so that one never gets another's drafts. `shared` says whether other people may
    write in its threads. The rest says what the page can offer.
    """
    host, caller, is_open = service.host, await service.caller(request), service.authenticator.open
    owner = host.owner_of(caller)
    body = {
        # Colleagues may share an owner, and with an owner claim even a caller's id.
        "id": digest(owner, caller.id, caller.user, str(caller.claims.get("sub"))),
        "name": caller.display_name,
        "shared": owner != caller.id or caller.id.startswith("claim:"),
        "usage": host.records_usage,
        # The developer's shell may not have this environment on its path.
        "command": shutil.which("agentfn", path=sysconfig.get_path("scripts")) if is_open else None,
    }
    return json_response(body, headers={"cache-control": "no-store"})


async def _markdown(service: Service, request: Request) -> Response:
    await service.caller(request)
    texts = await read_json(request)
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise Invalid("The body must be a JSON list of strings.")
    if sum(len(text) + 1 for text in texts) > _MOST_MARKDOWN:
        raise TooLarge(f"The texts are past the limit of {_MOST_MARKDOWN:,} characters.")
    from agentfn_serve.playground.markdown import tree

    return json_response(await asyncio.to_thread(lambda: [tree(text) for text in texts]))


async def _page(service: Service, request: Request) -> Response:
    # A proxy may hide the prefix, and the address may lack its last slash. `?file=` is the one link that always holds.
    if name := request.query_params.get("file"):
        return _file(name, request.query_params.get("version"))
    page = Template(_files()["index.html"].decode()).substitute(
        version=_version(),
        protocols=" ".join(name for name, protocol in PROTOCOLS.items() if protocol.installed),
        open="yes" if service.authenticator.open else "",
        user_header=html.escape(service.host.settings.user_header),
    )
    # Firefox would keep the page for Back with a copy of its session storage, and so undo a later Sign out.
    return Response(page, headers=_HEADERS | {"cache-control": "no-store"}, media_type="text/html")


async def _module(request: Request) -> Response:
    return _file(request.path_params["file"], request.path_params["version"])


def _file(name: str, version: str | None) -> Response:
    media_type = _MEDIA_TYPES.get(name.rpartition(".")[2])
    if media_type is None or name not in _files():
        raise HTTPException(404)
    # While a release rolls out, an instance may be asked for another's files. Those must not be kept.
    kept = {"cache-control": "max-age=31536000, immutable"} if version == _version() else {}
    return Response(_files()[name], headers=_HEADERS | kept, media_type=media_type)


@cache
def _files() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (files(__name__) / "static").iterdir()}


@cache
def _version() -> str:
    return hashlib.sha256(b"".join(content for _, content in sorted(_files().items()))).hexdigest()[:12]
