"""A target's agent card, which clients of both versions can read."""

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import a2a_pb2 as wire
from google.protobuf.json_format import MessageToDict
from starlette.requests import Request
from starlette.responses import Response

from agentfn import NotFound, Settings, TargetInfo, digest
from agentfn_serve.a2a.call import version_of
from agentfn_serve.a2a.push_configs import supports_push
from agentfn_serve.web import Service, json_response

_INPUTS = ("text/plain", "application/json", "image/png", "image/jpeg", "application/pdf")


async def card_response(service: Service, request: Request) -> Response:
    name = request.path_params["target"]
    public = any(each.name.casefold() == name.casefold() and _is_public(each) for each in service.host.targets)
    # To a stranger, any other target and an unknown one look the same.
    target = service.host.target(name, "a2a") if public else await (await service.space(request)).target(name)
    card = _card(target, f"{service.base_url(request)}/a2a/{target.name}")
    card.capabilities.push_notifications = supports_push(service.host, target)
    if not service.authenticator.open:
        _secure(card, service.host.settings)
    # A strict reader of 1.0 refuses the fields that one of 0.3 needs.
    current = version_of(request).startswith("1")
    response = json_response(MessageToDict(card) if current else agent_card_to_dict(card))
    tag = f'"{digest(card.SerializeToString(deterministic=True), str(current))}"'
    if tag in request.headers.get("if-none-match", ""):
        response = Response(status_code=304)
    caching = "private, max-age=300" if public else "no-store"
    response.headers.update({"etag": tag, "cache-control": caching, "vary": "A2A-Version"})
    return response


async def no_target_named(request: Request) -> Response:
    """Where a client ends up if it resolves the card's path against `/a2a/NAME` as a browser would."""
    message = "Each agent has its own card. Give the client an address that ends in a slash, such as `/a2a/NAME/`."
    raise NotFound(message, code="unknown_path")


def _is_public(target: TargetInfo) -> bool:
    return not target.restricted and target.serves("a2a")


def _card(target: TargetInfo, url: str) -> wire.AgentCard:
    description = target.description or f"The {target.kind} {target.name}."
    return wire.AgentCard(
        name=target.name,
        description=description,
        version="1.0.0",
        supported_interfaces=[
            wire.AgentInterface(url=url, protocol_binding=binding, protocol_version=version)
            for version in ("1.0", "0.3")
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
        capabilities=wire.AgentCapabilities(streaming=True),
        default_input_modes=["application/json"] if target.input_schema else _INPUTS,
        default_output_modes=["text/plain", "application/json"],
        skills=[wire.AgentSkill(id=target.name, name=target.name, description=description, tags=[target.kind])],
    )


def _secure(card: wire.AgentCard, settings: Settings) -> None:
    """Each requirement is one way in."""
    issuers = settings.issuers
    if settings.api_keys or not issuers:
        card.security_schemes["bearer"].http_auth_security_scheme.scheme = "bearer"
        card.security_requirements.add().schemes["bearer"].SetInParent()
    for number, issuer in enumerate(issuers, 1):
        name = "oidc" if number == 1 else f"oidc{number}"
        scheme = card.security_schemes[name].open_id_connect_security_scheme
        scheme.open_id_connect_url = f"{issuer}/.well-known/openid-configuration"
        scheme.description = f"A bearer token for the audience {' or '.join(settings.audience)}."
        for scopes in [[scope] for scope in sorted(settings.scopes or ())] or [[]]:
            card.security_requirements.add().schemes[name].list.extend(scopes)
