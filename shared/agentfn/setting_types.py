"""Reading `AGENTFN_` variables, and the kinds of value that they hold. Protocols and add-ons use it too."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import SplitResult, urlsplit

from agentfn.environ import Environ
from agentfn.errors import SetupError

_PREFIX = "AGENTFN_"
Parsers = Mapping[str, Callable[[str], object]]
"""For each setting's name, in lower case and with no prefix, what turns its text into a value or raises `BadValue`."""


def variable_name(setting: str) -> str:
    return _PREFIX + setting.upper()


def read_settings(environ: Environ, parsers: Parsers, *, together: Collection[str] = ()) -> dict[str, Any]:
    """The values of the settings that are set. Those in `together` must all be set, or none of them."""
    values = {}
    for setting, parse in parsers.items():
        if text := environ.resolved(variable_name(setting)):
            try:
                values[setting] = parse(text)
            except BadValue as error:
                raise SetupError(f"{variable_name(setting)} {error}.") from None
    present = [variable_name(setting) for setting in together if values.get(setting)]
    missing = [variable_name(setting) for setting in together if not values.get(setting)]
    if present and missing:
        raise SetupError(f"{present[0]} needs {' and '.join(missing)} too. Set all of them, or none.")
    return values


def refuse_unknown_names(environ: Environ, known: Collection[str], *, only_misspelt: bool = False) -> None:
    """A setting with a wrong name would be ignored in silence. `only_misspelt` passes names unlike any known one."""
    for name in environ:
        upper = name.upper()
        if upper in known or (rest := _after_prefix(upper, known)) is None:
            continue
        # Kubernetes gives these to every pod beside a service named agentfn.
        if "AGENTFN_SERVICE_HOST" in environ and re.match(r"AGENTFN_(\w+_)?(SERVICE_|PORT)", upper):
            continue
        from difflib import get_close_matches

        if close := get_close_matches(rest, [each.removeprefix(_PREFIX) for each in known], n=1, cutoff=0.7):
            raise SetupError(f"{name} is not a setting. Did you mean {_PREFIX}{close[0]}?")
        if not only_misspelt:
            raise SetupError(f"{name} is not a setting. The settings are {', '.join(known)}.")


def _after_prefix(name: str, known: Collection[str]) -> str | None:
    """What follows `AGENTFN_`, or a misspelling of it. `None` for another program's variable."""
    if found := re.match(r"AGENT[-_.]?FN[-_.:]", name):
        return name[found.end() :]
    prefix, _, rest = name.partition("_")
    return rest if _PREFIX + rest in known and sorted(prefix) == sorted("AGENTFN") else None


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


class BadValue(Exception):
    """The rest of a sentence that starts with the setting's name. It never quotes the value, which may be a secret."""


def words(text: str) -> tuple[str, ...]:
    if re.search(r"""^\[|["'“”‘’;]""", text):
        raise BadValue("must be a comma-separated list, with no brackets, semicolons or inner quotes")
    if not (found := tuple(dict.fromkeys(text.replace(",", " ").split()))):
        raise BadValue("lists nothing. Give it a value, or remove it")
    return found


def matching(pattern: str, rule: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise BadValue(f"must be {rule}")
        return text

    return parse


def url_parts(text: str) -> SplitResult:
    if (url := split_url(text)) is None:
        raise BadValue("needs an address such as https://example.com, with no user name, query or fragment")
    return url


def address(text: str) -> str:
    return url_parts(text).geturl().rstrip("/")


def secure_url(text: str) -> str:
    url = url_parts(text)
    if url.scheme == "http" and not is_loopback(url.hostname):
        raise BadValue("must use https; plain http is allowed only on loopback")
    return address(text)


def number(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not math.isfinite(float(text)):
        raise BadValue("must be a number such as 30 or 0.5, with no sign or unit")
    return float(text)


def positive(text: str) -> float:
    if not (value := number(text)):
        raise BadValue("must be above 0. Remove it for the default")
    return value
