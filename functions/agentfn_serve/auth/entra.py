"""What is particular to the addresses of Microsoft Entra ID."""

import re
from collections.abc import Mapping

from agentfn import is_loopback

ANY_TENANT = "{tenantid}"
"""What stands for the tenant in the issuer of a multi-tenant discovery document or key."""

PERSONAL_ACCOUNTS = "9188040d-6c67-4c5b-b112-36a304b66dad"
"""The tenant of every personal Microsoft account."""

_ADDRESS = re.compile(r"https?://(?P<host>[\w.-]+)(:[0-9]+)?/(?P<tenant>[\w.{}-]+)(/v2\.0)?/?")
_HOSTS = (
    "login.microsoftonline.com",
    "login.microsoftonline.us",
    "login.partner.microsoftonline.cn",
    "login.windows.net",
    "sts.chinacloudapi.cn",
    "sts.windows.net",
)


def tenant_of(issuer: str) -> str | None:
    """The tenant that an issuer's address names, if the issuer is Entra's or an emulator on loopback.

    The host decides, never the claims: any other issuer could put another person's `tid` and `oid` in its tokens.
    """
    address = _ADDRESS.fullmatch(issuer)
    if address and (address["host"] in _HOSTS or address["host"].endswith(".ciamlogin.com")):
        return address["tenant"]
    return address["tenant"] if address and is_loopback(address["host"]) else None


def issued(claims_issuer: object, tenant: object) -> bool:
    """Whether a token with this `iss` and `tid` is that Entra tenant's own."""
    return isinstance(claims_issuer, str) and isinstance(tenant, str) and tenant_of(claims_issuer) == tenant


def is_application(claims: Mapping[str, object]) -> bool:
    """Whether the claims are an application's own, with no person behind them."""
    return claims.get("idtyp") == "app" or claims.get("sub") in (None, claims.get("oid"))
