"""Every `AGENTFN_` setting, read and checked once. docs/settings.md describes them."""

import base64
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import SplitResult, urlsplit

from agentfn.environ import Environ
from agentfn.errors import SetupError

PREFIX = "AGENTFN_"
Platform = Literal["azure", "aws"]

# Azure's load balancer ends a request at 230 s, and an API Gateway HTTP API at 30 s.
_TURN_SECONDS = {"azure": 220.0, "aws": 28.0, None: 600.0}


@dataclass(frozen=True, slots=True)
class Store:
    """Where threads live. `name` is SQLite's path, or the name of the cloud's table and of its queue."""

    kind: Literal["sqlite", "azure", "dynamodb"]
    name: str


@dataclass(frozen=True, slots=True)
class ApiKey:
    """A bearer key, and the id of the caller who holds it."""

    name: str
    key: str = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """The settings of one app. Each field but the last two is the variable `AGENTFN_<FIELD>`."""

    store: Store = Store("sqlite", ".agentfn/state.db")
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
    encryption_keys: tuple[bytes, ...] = field(default=(), repr=False)
    retention_days: float | None = None
    telegram_token: str | None = field(default=None, repr=False)
    telegram_secret: str | None = field(default=None, repr=False)
    telegram_users: frozenset[str] = frozenset()
    """User ids in decimal, or `*`."""
    telegram_api: str = "https://api.telegram.org"
    platform: Platform | None = None
    environ: Environ = field(default_factory=Environ, repr=False, compare=False)
    """All variables, for the SDKs and the model."""

    @classmethod
    def load(cls, environ: Mapping[str, str] | None = None) -> "Settings":
        """Reads `environ` alone or, by default, the process environment over `.env`."""
        merged = Environ.load() if environ is None else Environ(environ)
        _refuse_misspelt_names(merged)
        platform = detect_platform(merged)
        values: dict[str, Any] = {"turn_seconds": _TURN_SECONDS[platform], "public_url": _platform_url(merged)}
        for setting, parse in _PARSERS.items():
            name = PREFIX + setting.upper()
            if text := merged.resolved(name):
                try:
                    values[setting] = parse(text)
                except _BadValue as error:
                    raise SetupError(f"{name} {error}.") from None
        for group in (("issuers", "audience"), ("telegram_token", "telegram_secret", "telegram_users")):
            _require_together(group, values)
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


def is_loopback(host: str | None) -> bool:
    """Whether a host name or address, with no port or brackets, can only mean this machine."""
    return bool(re.fullmatch(r"localhost|::1|(::ffff:)?127(\.[0-9]{1,3}){3}", (host or "").lower()))


def split_url(text: str) -> SplitResult | None:
    """The parts of an http or https address that paths can be added to, or None if it is not one."""
    try:
        url = urlsplit(text)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0 and "@" not in url.netloc
    except ValueError:
        return None
    return url._replace(netloc=url.netloc.lower()) if sound and not re.search(r"[\s?#,]", text) else None


def _platform_url(environ: Environ) -> str | None:
    if not (host := environ.get("WEBSITE_HOSTNAME")):
        return None
    return f"{'http' if is_loopback(host.partition(':')[0]) else 'https'}://{host}"


def _refuse_misspelt_names(environ: Environ) -> None:
    known = [PREFIX + setting.upper() for setting in _PARSERS]
    for name in environ:
        upper = name.upper()
        if upper in known or not _looks_like_ours(upper):
            continue
        # Kubernetes gives these to every pod beside a service named agentfn.
        if "AGENTFN_SERVICE_HOST" in environ and re.match(r"AGENTFN_(\w+_)?(SERVICE_|PORT)", upper):
            continue
        from difflib import get_close_matches

        close = get_close_matches(upper, known, n=1, cutoff=0.75)
        advice = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(known)}."
        raise SetupError(f"{name} is not a setting. {advice}")


def _looks_like_ours(name: str) -> bool:
    if re.match(r"AGENT[-_.]?FN[-_.:]", name):
        return True
    prefix, _, rest = name.partition("_")
    return rest.lower() in _PARSERS and sorted(prefix) == sorted("AGENTFN")


def _require_together(group: tuple[str, ...], values: Mapping[str, object]) -> None:
    present = [PREFIX + setting.upper() for setting in group if values.get(setting)]
    missing = [PREFIX + setting.upper() for setting in group if not values.get(setting)]
    if present and missing:
        raise SetupError(f"{present[0]} needs {' and '.join(missing)} too. Set all of them, or none.")


class _BadValue(Exception):
    """The rest of a sentence that starts with the setting's name. It never quotes the value, which may be a secret."""


def _words(text: str) -> tuple[str, ...]:
    if re.search(r"""^\[|["'“”‘’;]""", text):
        raise _BadValue("must be a comma-separated list, with no brackets, semicolons or inner quotes")
    if not (words := tuple(dict.fromkeys(text.replace(",", " ").split()))):
        raise _BadValue("lists nothing. Give it a value, or remove it")
    return words


def _matching(pattern: str, rule: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise _BadValue(f"must be {rule}")
        return text

    return parse


def _store(text: str) -> Store:
    kind, _, name = (part.strip() for part in text.partition(":"))
    match kind.lower():
        case "sqlite" if name and name != ":memory:" and not name.startswith("//"):
            return Store("sqlite", os.path.expanduser(name))
        case "azure":
            # A table's name ignores case, and a queue's must be lower case.
            rule = "azure:NAME, where NAME is 3 to 63 letters and digits, starts with a letter and is not 'tables'"
            return Store("azure", _matching(r"(?!tables$)[a-z][a-z0-9]{2,62}", rule)(name.lower()))
        case "dynamodb":
            rule = "dynamodb:NAME, where NAME is 3 to 80 letters, digits, hyphens and underscores"
            return Store("dynamodb", _matching(r"[\w-]{3,80}", rule)(name))
    raise _BadValue("must be sqlite:PATH (a file's path, not a URL), azure:TABLE or dynamodb:TABLE")


def _split_url(text: str) -> SplitResult:
    if (url := split_url(text)) is None:
        raise _BadValue("needs an address such as https://example.com, with no user name, query or fragment")
    return url


def _url(text: str) -> str:
    return _split_url(text).geturl().rstrip("/")


def _secure_url(text: str) -> str:
    url = _split_url(text)
    if url.scheme == "http" and not is_loopback(url.hostname):
        raise _BadValue("must use https; plain http is allowed only on loopback")
    return _url(text)


def _issuers(text: str) -> tuple[str, ...]:
    return tuple(_secure_url(word).removesuffix("/.well-known/openid-configuration") for word in _words(text))


def _origin(text: str) -> str:
    if text == "*":
        return text
    url = _split_url(text)
    if url.path.strip("/") or "*" in url.netloc:
        raise _BadValue("must list whole origins such as https://app.example.com, with no path or wildcard, or be *")
    # A browser leaves the default port out of `Origin`.
    return f"{url.scheme}://{url.netloc.removesuffix(':443' if url.scheme == 'https' else ':80')}"


def _api_keys(text: str) -> tuple[ApiKey, ...]:
    names: dict[str, str] = {}
    entries = [entry for entry in re.split(r"[,\n]", text) if entry.strip()]
    for number, entry in enumerate(entries or [""], 1):
        name, _, key = (part.strip() for part in entry.partition("="))
        # A bare base64 key would otherwise pass as a name whose key is its padding.
        if not name or not key.strip("="):
            raise _BadValue(f"must list name=key pairs, and entry {number} is not one")
        # Every other kind of caller has a colon in its id, so no name can pass for one of them.
        if not re.fullmatch(r"[\w.@+ -]{1,256}", name):
            raise _BadValue(f"has a bad name in entry {number}: use up to 256 letters, digits and . _ - + @")
        if not re.fullmatch(r"[!-~]+", key) or re.search(r"""^["']|;.+=""", key):
            raise _BadValue(f"has a bad key in entry {number}: use ASCII with no spaces or quotes, and commas between")
        if names.setdefault(key, name) != name:
            raise _BadValue(f"gives one key to two names, in entry {number}. Give each name a key of its own")
    return tuple(ApiKey(name, key) for key, name in names.items())


def _user_header(text: str) -> str:
    if text.lower() in ("authorization", "cookie", "host"):
        raise _BadValue("must name a header that holds only the user's id")
    return _matching(r"[\w-]+", "the name of one HTTP header")(text)


def _platform_identity(text: str) -> str:
    return _matching("easy-auth|api-gateway", "easy-auth or api-gateway")(re.sub("[_ ]", "-", text.lower()))


def _number(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not math.isfinite(float(text)):
        raise _BadValue("must be a number such as 30 or 0.5, with no sign or unit")
    return float(text)


def _positive(text: str) -> float:
    if not (number := _number(text)):
        raise _BadValue("must be above 0. Remove it for the default")
    return number


def _encryption_key(text: str) -> bytes:
    rule = "base64 keys of 32 bytes each. Make one with: openssl rand -base64 32"
    return base64.urlsafe_b64decode(_matching(r"[\w+/-]{43}=?", rule)(text) + "=")


_telegram_user = _matching(r"\*|[1-9][0-9]*", "numeric user ids (not @names), or *")

_PARSERS: dict[str, Callable[[str], object]] = {
    "store": _store,
    "issuers": _issuers,
    "audience": _words,
    "scopes": lambda text: () if text.lower() == "none" else _words(text),
    "owner_claim": _matching(r"[^\s,+]+", "the name of one claim"),
    "api_keys": _api_keys,
    "user_header": _user_header,
    "platform_identity": _platform_identity,
    "public_url": _url,
    "cors_origins": lambda text: tuple(map(_origin, _words(text))),
    "turn_seconds": _positive,
    "lease_seconds": _positive,
    "busy_seconds": _number,
    "encryption_keys": lambda text: tuple(map(_encryption_key, _words(text))),
    "retention_days": _positive,
    "telegram_token": _matching(r"[\w:-]+", "the token that BotFather gave, such as 123456:ABC-def"),
    "telegram_secret": _matching(r"[\w-]{1,256}", "1 to 256 letters, digits, hyphens and underscores"),
    "telegram_users": lambda text: frozenset(map(_telegram_user, _words(text))),
    "telegram_api": _secure_url,
}
