"""The protocols, their paths, and the modules that are imported when a request first reaches one.

A module has `routes(service) -> list[BaseRoute]`, and `error_response(service, request, error) -> Response` for
whatever its handlers raise.
"""

import contextlib
from importlib import import_module
from importlib.util import find_spec

from msgspec import Struct

from agentfn import Courier, FollowUp, Host, SetupError
from agentfn_serve import push_settings, telegram_settings


class Protocol(Struct, frozen=True):
    paths: tuple[str, ...]
    library: str | None = None
    """What it imports from the extra that has its name."""
    aliases: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()

    @property
    def installed(self) -> bool:
        return self.library is None or find_spec(self.library) is not None


PROTOCOLS = {
    "responses": Protocol(("/v1/responses", "/v1/conversations", "/v1/models")),
    "chat": Protocol(("/v1/chat/completions",), aliases=("chat completions",)),
    "a2a": Protocol(("/a2a",), "a2a", settings=push_settings.NAMES),
    "mcp": Protocol(("/mcp", "/.well-known/oauth-protected-resource"), "mcp_types"),
    "agui": Protocol(("/agui",)),
    "telegram": Protocol(("/telegram",), settings=telegram_settings.NAMES),
    "own": Protocol(("/",)),
}


def protocol_at(path: str) -> str:
    for name, protocol in PROTOCOLS.items():
        for prefix in protocol.paths:
            if path.startswith(prefix) and path[len(prefix) : len(prefix) + 1] in ("", "/"):
                return name
    return "own"


def install(host: Host, *, on_cloud: bool = False) -> None:
    """Declare the protocols to a host, and check its set-up. Every process that serves or works calls this first."""

    def telegram() -> Courier:
        courier: Courier = import_module("agentfn_serve.telegram").courier(host)
        return courier

    async def push(follow_up: FollowUp) -> None:
        await import_module("agentfn_serve.a2a.push").follow_up(host, follow_up)

    for name, protocol in PROTOCOLS.items():
        if name != "own":
            host.add_protocol(name, aliases=protocol.aliases, settings=protocol.settings)
    host.check(on_cloud=on_cloud)
    if push_settings.push_hosts(host.settings):
        if not PROTOCOLS["a2a"].installed:
            raise SetupError("AGENTFN_PUSH_HOSTS needs agentfn's `a2a` extra.")
        with contextlib.suppress(SetupError):  # It is there already if two apps serve this host.
            host.add_follow_up(push_settings.FOLLOW_UP, push, every_turn=False, on_cancelled_pause=True)
    if (bot := telegram_settings.TelegramSettings.of(host.settings)).token:
        host.add_courier("telegram", telegram)
        host.add_caller_list("telegram", bot.has_caller)
