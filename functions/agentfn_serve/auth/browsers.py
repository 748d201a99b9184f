"""Which web pages may call."""

import re

from starlette.types import ASGIApp, Scope

from agentfn import Forbidden, Settings, is_loopback
from agentfn_serve.auth import headers

_EXPOSED = (
    "A2A-Extensions",
    "A2A-Version",
    "MCP-Protocol-Version",
    "Mcp-Session-Id",
    "Retry-After",
    "WWW-Authenticate",
    "X-Request-Id",
    "X-Should-Retry",
)


def cors(app: ASGIApp, settings: Settings) -> ASGIApp:
    """The app, open to the pages of `AGENTFN_CORS_ORIGINS`. Cookies are never allowed."""
    if not settings.cors_origins:
        return app
    from starlette.middleware.cors import CORSMiddleware

    # The OpenAI SDK's X-Stainless-* and MCP's Mcp-Param-* are open sets of headers, so no list could be complete.
    return CORSMiddleware(
        app,
        allow_origins=settings.cors_origins,
        allow_methods=("GET", "POST", "DELETE"),
        allow_headers=("*",),
        expose_headers=_EXPOSED,
    )


def require_local(scope: Scope, settings: Settings) -> None:
    """Keeps web pages from a server with no authentication. Any page can post to loopback, or rebind a name to it."""
    if not _names_loopback((headers.single(scope, "Host") or b"").decode("latin-1")):
        raise Forbidden(
            "This server has no authentication, so it answers only as localhost or 127.0.0.1. "
            "Set AGENTFN_API_KEYS to reach it by another name."
        )
    if (raw := headers.single(scope, "Origin")) is None:
        return
    origin = raw.decode("latin-1").lower()
    scheme, _, authority = origin.partition("://")
    if scheme not in ("http", "https") or not (_names_loopback(authority) or origin in settings.cors_origins):
        raise Forbidden(
            "This server has no authentication, so pages of other sites may not call it. "
            "List the page's origin in AGENTFN_CORS_ORIGINS; * is not enough."
        )


def _names_loopback(authority: str) -> bool:
    parts = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::[0-9]+)?", authority)
    return parts is not None and is_loopback(parts[1] or parts[2])
