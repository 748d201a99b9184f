"""From verified claims to a caller.

Each kind of id starts with its own word and a colon, which an API key's name cannot hold. Every part but the last is
escaped, so two people never share an id. Stored threads are keyed by these ids: changing a form orphans them.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from agentfn import Caller, Forbidden, Settings
from agentfn_serve.auth import entra

Claims = Mapping[str, Any]


def caller_from(claims: Claims, settings: Settings, token: str | None, *, provider: str | None = None) -> Caller:
    """`provider` names who vouched for claims that may have no `iss`; Easy Auth calls Entra `easy-auth/aad`."""
    if settings.scopes:
        _require_one_of(claims, settings.scopes)
    if provider == "easy-auth/aad" or entra.issued(claims.get("iss"), claims.get("tid")):
        # A person who signed in through Easy Auth's own page has an ID token's claims, which hold no scope.
        signed_in = provider == "easy-auth/aad" and not entra.is_application(claims)
        if settings.scopes is None and not signed_in:
            _require_any_grant(claims)
        # `sub` differs for each application and token version; `oid` does not.
        authority, subject = f"entra:{quote(_text(claims, 'tid'))}", "oid"
    elif provider and not claims.get("iss"):
        authority, subject = f"platform:{quote(provider)}", "sub"
    else:
        authority, subject = f"oidc:{quote(_text(claims, 'iss').rstrip('/'), safe=':/')}", "sub"

    name = settings.owner_claim or subject
    if name == "email" and str(claims.get("email_verified")).lower() == "false":
        raise Forbidden("The token's email is not verified. Verify it, and sign in again.")
    if name == subject:
        return Caller(f"{authority}#{_text(claims, name)}", claims=claims, token=token)
    return Caller(f"claim:{authority}#{quote(name)}={_text(claims, name)}", claims=claims, token=token)


def _text(claims: Claims, name: str) -> str:
    value = claims.get(name)
    text = str(value) if type(value) in (str, int) else ""
    if not text.strip() or not text.isprintable():
        raise Forbidden(f"The token needs one value in its '{name}' claim, which says whose threads these are.")
    return text


def _require_one_of(claims: Claims, wanted: tuple[str, ...]) -> None:
    held = _scopes_and_roles(claims)
    if not any(scope in held for scope in wanted):
        raise Forbidden(
            f"The token needs one of these scopes or roles: {', '.join(wanted)}.", code="insufficient_scope"
        )


def _require_any_grant(claims: Claims) -> None:
    """Entra gives any application in a tenant a token for any audience. A scope or role shows that it was let in."""
    if not any(_scopes_and_roles(claims)):
        raise Forbidden(
            "The token has no scope and no role. Grant the caller one of this API's, "
            "or set AGENTFN_SCOPES=none to admit every application in the tenant.",
            code="insufficient_scope",
        )


def _scopes_and_roles(claims: Claims) -> list[object]:
    held: list[object] = []
    for name in ("scp", "scope", "roles"):
        match claims.get(name):
            case str(text):
                held += text.split() if name != "roles" else [text]
            case list(items):
                held += items
    return held
