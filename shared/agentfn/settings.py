"""The core's `AGENTFN_` settings, read and checked once. docs/reference.md describes them."""

import base64
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from agentfn.environ import Environ
from agentfn.setting_types import (
    BadValue,
    address,
    is_loopback,
    matching,
    number,
    positive,
    read_settings,
    refuse_unknown_names,
    secure_url,
    url_parts,
    variable_name,
    words,
)

Platform = Literal["azure", "aws"]

# Azure's load balancer ends a request at 230 s, and an API Gateway HTTP API at 30 s.
_TURN_SECONDS = {"azure": 220.0, "aws": 28.0, None: 600.0}


@dataclass(frozen=True, slots=True)
class StoreSetting:
    """Where threads live. `name` is SQLite's path, or the name of the table and of its queue."""

    kind: Literal["sqlite", "postgres", "azure", "dynamodb"]
    name: str


@dataclass(frozen=True, slots=True)
class ApiKey:
    """A bearer key, and the id of the caller who holds it."""

    name: str
    key: str = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """The settings of one app. Each field but the last two is the variable `AGENTFN_<FIELD>`."""

    store: StoreSetting = StoreSetting("sqlite", ".agentfn/state.db")
    issuers: tuple[str, ...] = ()
    audience: tuple[str, ...] = ()
    scopes: tuple[str, ...] | None = None
    """`None` when the variable is not set, and empty when it is `none`."""
    owner_claim: str | None = None
    api_keys: tuple[ApiKey, ...] = ()
    user_header: str = "X-Agentfn-User"
    platform_identity: Literal["easy-auth", "api-gateway"] | None = None
    public_url: str | None = None
    cors_origins: tuple[str, ...] = ()
    turn_seconds: float = _TURN_SECONDS[None]
    lease_seconds: float = 15.0
    busy_seconds: float = 20.0
    model_seconds: float = 300.0
    memory_mb: float | None = None
    encryption_keys: tuple[bytes, ...] = field(default=(), repr=False)
    retention_days: float | None = None
    usage: bool = False
    aws_secrets: tuple[str, ...] = ()
    platform: Platform | None = None
    environ: Environ = field(default_factory=Environ, repr=False, compare=False)
    """All variables, for the SDKs and the model."""

    @classmethod
    def load(cls, environ: Mapping[str, str] | None = None) -> "Settings":
        """Reads `environ` alone or, by default, the process environment over `.env`."""
        merged = Environ.load() if environ is None else Environ(environ)
        refuse_unknown_names(merged, NAMES, only_misspelt=True)
        platform = detect_platform(merged)
        values: dict[str, Any] = {"turn_seconds": _TURN_SECONDS[platform], "public_url": _platform_url(merged)}
        values |= read_settings(merged, _PARSERS, together=("issuers", "audience"))
        return cls(**values, platform=platform, environ=merged)


def detect_platform(environ: Mapping[str, str]) -> Platform | None:
    """The cloud that runs this process. Azure's Core Tools, on a laptop, are none."""
    if environ.get("AWS_LAMBDA_FUNCTION_NAME") or environ.get("AWS_LAMBDA_RUNTIME_API"):
        return "aws"
    if environ.get("WEBSITE_SITE_NAME") or environ.get("WEBSITE_INSTANCE_ID"):
        return "azure"
    if environ.get("FUNCTIONS_WORKER_RUNTIME") and not environ.get("FUNCTIONS_CORETOOLS_ENVIRONMENT"):
        return "azure"
    return None


def _platform_url(environ: Environ) -> str | None:
    if not (host := environ.get("WEBSITE_HOSTNAME")):
        return None
    return f"{'http' if is_loopback(host.partition(':')[0]) else 'https'}://{host}"


def _store(text: str) -> StoreSetting:
    kind, _, name = (part.strip() for part in text.partition(":"))
    match kind.lower():
        case "sqlite" if name and name != ":memory:" and not name.startswith("//"):
            return StoreSetting("sqlite", os.path.expanduser(name))
        case "postgres" if not name.startswith("//"):
            rule = "postgres:NAME, where NAME is up to 57 letters, digits and underscores, and starts with a letter"
            return StoreSetting("postgres", matching(r"[a-z][a-z0-9_]{0,56}", rule)(name.lower()))
        case "postgres" | "postgresql":
            raise BadValue("must be postgres:TABLE, with the database's address in DATABASE_URL")
        case "azure":
            # A table's name ignores case, and a queue's must be lower case.
            rule = "azure:NAME, where NAME is 3 to 63 letters and digits, starts with a letter and is not 'tables'"
            return StoreSetting("azure", matching(r"(?!tables$)[a-z][a-z0-9]{2,62}", rule)(name.lower()))
        case "dynamodb":
            rule = "dynamodb:NAME, where NAME is 3 to 80 letters, digits, hyphens and underscores"
            return StoreSetting("dynamodb", matching(r"[\w-]{3,80}", rule)(name))
    raise BadValue("must be sqlite:PATH (a file's path, not a URL), postgres:TABLE, azure:TABLE or dynamodb:TABLE")


def _issuers(text: str) -> tuple[str, ...]:
    return tuple(secure_url(word).removesuffix("/.well-known/openid-configuration") for word in words(text))


def _origin(text: str) -> str:
    if text == "*":
        return text
    url = url_parts(text)
    if url.path.strip("/") or "*" in url.netloc:
        raise BadValue("must list whole origins such as https://app.example.com, with no path or wildcard, or be *")
    # A browser leaves the default port out of `Origin`.
    return f"{url.scheme}://{url.netloc.removesuffix(':443' if url.scheme == 'https' else ':80')}"


def _api_keys(text: str) -> tuple[ApiKey, ...]:
    names: dict[str, str] = {}
    entries = [entry for entry in re.split(r"[,\n]", text) if entry.strip()]
    for place, entry in enumerate(entries or [""], 1):
        name, _, key = (part.strip() for part in entry.partition("="))
        # A bare base64 key would otherwise pass as a name whose key is its padding.
        if not name or not key.strip("="):
            raise BadValue(f"must list name=key pairs, and entry {place} is not one")
        # Every other kind of caller has a colon in its id, so no name can pass for one of them.
        if not re.fullmatch(r"[\w.@+ -]{1,256}", name):
            raise BadValue(f"has a bad name in entry {place}: use up to 256 letters, digits and . _ - + @")
        if not re.fullmatch(r"[!-~]+", key) or re.search(r"""^["']|;.+=""", key):
            raise BadValue(f"has a bad key in entry {place}: use ASCII with no spaces or quotes, and commas between")
        if names.setdefault(key, name) != name:
            raise BadValue(f"gives one key to two names, in entry {place}. Give each name a key of its own")
    return tuple(ApiKey(name, key) for key, name in names.items())


def _user_header(text: str) -> str:
    if text.lower() in ("authorization", "cookie", "host"):
        raise BadValue("must name a header that holds only the user's id")
    return matching(r"[\w-]+", "the name of one HTTP header")(text)


def _platform_identity(text: str) -> str:
    return matching("easy-auth|api-gateway", "easy-auth or api-gateway")(re.sub("[_ ]", "-", text.lower()))


def _switch(text: str) -> bool:
    return matching("on|true|1|off|false|0", "on or off")(text.lower()) in ("on", "true", "1")


def _encryption_key(text: str) -> bytes:
    rule = "base64 keys of 32 bytes each. Make one with: openssl rand -base64 32"
    return base64.urlsafe_b64decode(matching(r"[\w+/-]{43}=?", rule)(text) + "=")


_PARSERS: dict[str, Callable[[str], object]] = {
    "store": _store,
    "issuers": _issuers,
    "audience": words,
    "scopes": lambda text: () if text.lower() == "none" else words(text),
    "owner_claim": matching(r"[^\s,+]+", "the name of one claim"),
    "api_keys": _api_keys,
    "user_header": _user_header,
    "platform_identity": _platform_identity,
    "public_url": address,
    "cors_origins": lambda text: tuple(map(_origin, words(text))),
    "turn_seconds": positive,
    "lease_seconds": positive,
    "busy_seconds": number,
    "model_seconds": positive,
    "memory_mb": positive,
    "encryption_keys": lambda text: tuple(map(_encryption_key, words(text))),
    "retention_days": positive,
    "usage": _switch,
    "aws_secrets": words,
}
NAMES = tuple(map(variable_name, _PARSERS))
