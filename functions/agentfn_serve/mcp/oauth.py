"""How a client with no token learns where to get one: RFC 9728's metadata, and the challenge that points at it."""

from urllib.parse import quote, urlsplit

from starlette.requests import Request
from starlette.responses import Response

from agentfn import AgentfnError, NotFound, Settings
from agentfn_serve.web import Service, json_response

WELL_KNOWN = "/.well-known/oauth-protected-resource"


async def metadata(service: Service, request: Request) -> Response:
    """A client that gets no challenge puts the endpoint's whole path, prefix included, after the well-known one."""
    settings, resource = service.host.settings, f"{service.base_url(request)}/mcp"
    if not settings.issuers:
        raise NotFound("This server takes no OAuth tokens. Set AGENTFN_ISSUERS and AGENTFN_AUDIENCE if it should.")
    if request.path_params.get("resource", "mcp") not in ("mcp", urlsplit(resource).path[1:]):
        raise NotFound("There is no such protected resource here.")
    document = {"resource": resource, "authorization_servers": settings.issuers, "bearer_methods_supported": ["header"]}
    return json_response(document | ({"scopes_supported": scopes} if (scopes := _scopes(settings)) else {}))


def challenge(service: Service, request: Request, error: AgentfnError) -> dict[str, str]:
    settings, lacks_scope = service.host.settings, error.code == "insufficient_scope"
    if not settings.issuers or not (error.status == 401 or lacks_scope):
        return {}
    fields = {
        "error": error.code if lacks_scope else "invalid_token" if "authorization" in request.headers else "",
        "resource_metadata": quote(service.base_url(request) + WELL_KNOWN, safe=":/[]%"),
        "scope": quote(" ".join(_scopes(settings)), safe=" !#$%&'()*+,/:;<=>?@[]^`{|}"),
    }
    return {"www-authenticate": "Bearer " + ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)}


def _scopes(settings: Settings) -> tuple[str, ...]:
    """What a client is to ask for. Entra would take a bare name for one of Microsoft Graph's scopes."""
    if (urlsplit(settings.issuers[0]).hostname or "").startswith(("login.microsoftonline.", "sts.windows.")):
        return (f"{settings.audience[0]}/.default",)
    return settings.scopes or ()
