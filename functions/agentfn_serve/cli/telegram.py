"""`agentfn telegram`."""

import argparse
import asyncio
from urllib.parse import urlsplit

from agentfn import Host, SetupError
from agentfn_serve.cli.app import add_app_argument, load_host
from agentfn_serve.telegram.api import BotApi
from agentfn_serve.telegram.updates import KINDS
from agentfn_serve.telegram_settings import TelegramSettings

_COMMANDS = [
    {"command": "new", "description": "Start a new conversation"},
    {"command": "help", "description": "What this bot does"},
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It needs AGENTFN_TELEGRAM_TOKEN, AGENTFN_TELEGRAM_SECRET and AGENTFN_TELEGRAM_USERS, as the server has them. "
        "Example: agentfn telegram support --url https://example.com"
    )
    parser.add_argument("target", nargs="?", help="the agent or workflow that answers (default: the app's only one)")
    parser.add_argument("--url", help="the app's public https address (default: AGENTFN_PUBLIC_URL)")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--status", action="store_true", help="show the webhook, its backlog and its last error")
    action.add_argument("--remove", action="store_true", help="remove the webhook")
    add_app_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    host = load_host(arguments.app)
    settings = TelegramSettings.of(host.settings)
    if not settings.token:
        raise SetupError("Telegram is off. Set AGENTFN_TELEGRAM_TOKEN (from @BotFather), _SECRET and _USERS.")
    if arguments.status:
        print(asyncio.run(_status(settings)))
    elif arguments.remove:
        print(asyncio.run(_remove(settings)))
    else:
        url = _address(arguments.url or host.settings.public_url, _target(host, arguments.target))
        print(asyncio.run(_register(settings, url)))


def _target(host: Host, name: str | None) -> str:
    served = [each.name for each in host.targets if each.serves("telegram") and each.stores]
    matches = [each for each in served if name is None or each.casefold() == name.casefold()]
    if not served:
        raise SetupError("No agent or workflow can answer: it needs `store` on, and `telegram` in its `protocols`.")
    if len(matches) != 1:
        raise SetupError(f"Name the agent or workflow that answers. Telegram can reach: {', '.join(served)}.")
    return matches[0]


def _address(base: str | None, target: str) -> str:
    if not base:
        raise SetupError("Give the app's public address with --url, or set AGENTFN_PUBLIC_URL.")
    try:
        url = urlsplit(base.strip())
    except ValueError:
        url = urlsplit("")
    if url.scheme != "https" or not url.hostname or url.query or url.fragment:
        raise SetupError("Telegram needs an https address with no query, such as https://example.com. Try a tunnel.")
    path = f"/telegram/{target}"
    return url.geturl().rstrip("/").removesuffix(path) + path


async def _register(settings: TelegramSettings, url: str) -> str:
    async with BotApi(settings) as api:
        name = await api.username()
        webhook = {"url": f"{url}?bot={name}", "secret_token": settings.secret, "allowed_updates": KINDS}
        await api.call("setWebhook", webhook)
        if not await api.call("getMyCommands", {}):  # A menu that the owner wrote stays.
            await api.call("setMyCommands", {"commands": _COMMANDS})
    return f"@{name} now sends its updates to {url}"


async def _status(settings: TelegramSettings) -> str:
    async with BotApi(settings) as api:
        info = await api.call("getWebhookInfo", {})
    return (
        f"Webhook: {info.get('url') or 'none'}\n"
        f"Waiting updates: {info.get('pending_update_count', 0)}\n"
        f"Last error: {info.get('last_error_message') or 'none'}"
    )


async def _remove(settings: TelegramSettings) -> str:
    async with BotApi(settings) as api:
        await api.call("deleteWebhook", {})
    return "The webhook is removed."
