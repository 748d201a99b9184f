"""Who is behind a caller. Several people may share a caller's id, and one person may have several."""

from urllib.parse import quote

from agentfn import LOCAL_CALLER, Caller


def person(caller: Caller) -> str:
    """The same text for every request of one person, whatever the owner claim, `isolate` and the user header say."""
    tenant, entra_id, issuer, subject = (_claim(caller, name) for name in ("tid", "oid", "iss", "sub"))
    if tenant and entra_id:  # Entra's `sub` and `iss` differ with the application and the token's version.
        return f"entra:{quote(tenant)}#{entra_id}"
    if subject:
        return f"oidc:{quote(issuer.rstrip('/'), safe=':/')}#{subject}"
    if caller.id == LOCAL_CALLER.id and caller.user:  # Nothing authenticates, so one developer plays every part.
        return f"local:{caller.user}"
    return caller.id


def _claim(caller: Caller, name: str) -> str:
    value = caller.claims.get(name)
    return str(value) if type(value) in (str, int) else ""
