"""Where A2A push notifications may go. It is apart from the A2A package, which is imported only when it is used."""

import re

from agentfn import Settings, setting_types

FOLLOW_UP = "a2a-push"
_HOST = r"(\*\.(?=.*\.))?[a-z0-9-]+(\.[a-z0-9-]+)*|::1"


def _hosts(text: str) -> tuple[str, ...]:
    rule = "host names such as hooks.example.com or *.example.com, with no scheme, port or path"
    return tuple(map(setting_types.matching(_HOST, rule), setting_types.words(text.lower())))


_PARSERS: setting_types.Parsers = {"push_hosts": _hosts}
NAMES = tuple(map(setting_types.variable_name, _PARSERS))


def push_hosts(settings: Settings) -> tuple[str, ...]:
    """Empty if push notifications are off."""
    hosts: tuple[str, ...] = setting_types.read_settings(settings.environ, _PARSERS).get("push_hosts", ())
    return hosts


def is_listed(host: str, hosts: tuple[str, ...]) -> bool:
    """`*.example.com` stands for every name under example.com, and not for that name itself."""
    return any(re.fullmatch(re.escape(each).replace(r"\*", r"[a-z0-9.-]+"), host) for each in hosts)
