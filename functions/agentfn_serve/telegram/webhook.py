"""The webhook. Telegram holds a chat up until it gets a 2xx, so only what a redelivery can mend gets anything else."""

import asyncio
import hmac
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agentfn import AgentfnError, NotFound, TooLarge, Unauthenticated, Unavailable, telemetry
from agentfn_serve.telegram import mentions
from agentfn_serve.telegram.inbox import Inbox
from agentfn_serve.telegram.updates import Update
from agentfn_serve.telegram_settings import TelegramSettings
from agentfn_serve.web import Service, check_json, json_response, plain_error, read_body

_NOTICE_SECONDS = 3


def routes(service: Service) -> list[BaseRoute]:
    return [Route("/telegram/{target}", _Webhook(service).receive, methods=["POST"])]


def error_response(service: Service, request: Request, error: AgentfnError) -> Response:
    return plain_error(error)


class _Webhook:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._settings = TelegramSettings.of(service.host.settings)
        self._username: str | None = None

    async def receive(self, request: Request) -> Response:
        self._authenticate(request)
        update = await _read_update(request)
        inbox = Inbox(self._service.host, request.path_params["target"], self._service.arguments(request))
        call = None
        if update and update.callback_query:
            call = await inbox.press(update.callback_query)
        elif update and (message := update.message):
            username = await self._bot_name(request) if mentions.needs_username(message) else ""
            call = await inbox.message(update.update_id, message, username)
        if call:
            await self._notify(call.pop("method"), call)
        return json_response({})

    async def _notify(self, method: str, parameters: dict[str, Any]) -> None:
        """One short try, because the chat is held up meanwhile. A call in the webhook's reply would fail unseen."""
        from agentfn_serve.telegram.api import BotApi, Rejected

        try:
            async with BotApi(self._settings) as api, asyncio.timeout(_NOTICE_SECONDS):
                await api.call_once(method, parameters)
        except (Rejected, Unavailable, TimeoutError) as error:
            telemetry.log.warning("A notice was not delivered. %s", str(error) or "Telegram took too long.")

    def _authenticate(self, request: Request) -> None:
        if (secret := self._settings.secret) is None:
            raise NotFound("Telegram is off here. Set AGENTFN_TELEGRAM_TOKEN, _SECRET and _USERS.")
        sent = request.headers.get("x-telegram-bot-api-secret-token", "")
        if not hmac.compare_digest(sent.encode(), secret.encode()):
            raise Unauthenticated("The webhook's secret is missing or wrong. Run `agentfn telegram` again.")

    async def _bot_name(self, request: Request) -> str:
        """`agentfn telegram` puts it in the webhook's address. Without that, each instance asks once."""
        if name := request.query_params.get("bot") or self._username:
            return name
        from agentfn_serve.telegram.api import BotApi, Rejected

        try:
            async with BotApi(self._settings) as api:
                self._username = await api.username()
        except Rejected as error:
            telemetry.log_failure("The bot's name is not known, so a mention of it was missed.", error)
        return self._username or ""


async def _read_update(request: Request) -> Update | None:
    try:
        body = await read_body(request)
    except TooLarge:
        body = b""
    try:
        check_json(body)
        return msgspec.json.decode(body, type=Update)
    except (ValueError, AgentfnError):
        telemetry.log.warning("A request to the Telegram webhook held no readable update, and was dropped.")
        return None
