"""A verified update as a background turn, or as a short notice in its place."""

from collections.abc import Awaitable
from typing import Any, Unpack

from agent_framework import Content

from agentfn import (
    AgentfnError,
    Caller,
    Host,
    NotFound,
    Reply,
    Space,
    Turn,
    TurnArguments,
    paused_turn,
    telemetry,
)
from agentfn_serve.telegram import context, files, mentions, notices
from agentfn_serve.telegram.address import Address, read_button
from agentfn_serve.telegram.updates import Message, Press, User
from agentfn_serve.telegram_settings import TelegramSettings

_KEY_REUSED = "idempotency_key_reused"
_TOAST_LENGTH = 200
_WEEK_SECONDS = 7 * 24 * 3600
_STARTS_OVER = "telegram:new"


class Inbox:
    """`message` and `press` return the Bot API call to answer with. They raise only if a redelivery may succeed."""

    def __init__(self, host: Host, target: str, arguments: TurnArguments) -> None:
        self._host, self._target, self._arguments = host, target, arguments
        self._settings = TelegramSettings.of(host.settings)
        self._bot_id = (self._settings.token or "").partition(":")[0]

    async def message(self, update_id: int, message: Message, username: str) -> dict[str, Any] | None:
        reading, sender = mentions.read(message, self._bot_id, username), message.sender
        has_content = message.words or message.photo or message.document or message.unreadable
        if sender is None or not has_content or (sender.is_bot and message.sender_chat is None):
            return None
        # Only one piece of an album has the caption that names the bot.
        if not reading.for_bot and (message.words or not message.media_group_id):
            return None
        notice = await _or_notice(self._take(update_id, message, sender, reading))
        return {"method": "sendMessage", **Address.of(message).say(notice)} if notice and reading.for_bot else None

    async def press(self, press: Press) -> dict[str, Any]:
        notice = await _or_notice(self._answer(press))
        toast = {"text": notice[:_TOAST_LENGTH], "show_alert": True} if notice else {}
        return {"method": "answerCallbackQuery", "callback_query_id": press.id, **toast}

    async def _take(self, update_id: int, message: Message, sender: User, reading: mentions.Reading) -> str | None:
        if message.sender_chat is not None:  # Every anonymous admin of every group has the same `from`.
            return notices.ANONYMOUS
        if (space := self._space(sender, message)) is None:
            return notices.stranger(sender.id)
        target = await space.target(self._target)
        if message.unreadable:
            return notices.UNREADABLE
        if reading.command == "new" and len(reading.text.split()) > 1:
            return notices.NEW_ALONE
        attached = files.references(message, overheard=not reading.for_bot)
        if target.kind == "agent" and not reading.command:
            attached += files.replied_to(message, self._bot_id, overheard=not reading.for_bot)
        if reading.command in ("start", "help") or not (reading.text or attached):
            return notices.welcome(target)

        # An update's id is unique only within a week: after an idle one, Telegram picks the next id at random.
        arguments: TurnArguments = {"idempotency_key": f"telegram:{update_id}:{(message.date or 0) // _WEEK_SECONDS}"}
        input = []
        if reading.command == "new":
            arguments |= {"start_over": True, "label": _STARTS_OVER}
        elif target.kind == "workflow" and not attached and (request := await self._request(space, message)):
            arguments["answers"] = {request: reading.text}
        else:
            named = target.kind == "agent" and reading.for_bot
            text = context.with_origin(message, reading.text) if named else reading.text
            input = [Content.from_text(text), *attached] if text else attached
            arguments["group"] = message.media_group_id or None
            arguments["context"] = context.quotation(message) if target.kind == "agent" else None
        address = Address.of(message, starts_over=reading.command == "new", overheard=not reading.for_bot)
        await self._accept(space, message, input, address, **arguments)
        return None

    async def _answer(self, press: Press) -> str | None:
        button, message = read_button(press.data or ""), press.message
        if button is None or message is None:
            return notices.ANSWERED
        if (space := self._space(press.sender, message)) is None:
            return notices.stranger(press.sender.id)
        pause_id, answer = button
        try:
            await space.turn(paused_turn(pause_id) or "")
        except NotFound:
            return notices.NOT_YOURS
        # The key is the pause's, so a second press joins the first, and a press of the other button is refused.
        address, key = Address.of(message, pressed=press.data), f"telegram:{pause_id}"
        turn = await self._accept(space, message, [], address, answers={pause_id: answer}, idempotency_key=key)
        return notices.ANSWERED if turn is None or turn.ended else None

    def _space(self, user: User, message: Message) -> Space | None:
        """The user's own, if the allow-list lets them in."""
        if not self._settings.admits(str(user.id)):
            return None
        claims = {"chat_id": message.chat.id, "chat_type": message.chat.type, "username": user.username}
        if not message.private:
            claims["agentfn_room"] = f"telegram:{message.chat.id}"
        return self._host.space(Caller(f"telegram:{user.id}", claims=claims), self._arguments.get("protocol"))

    def _thread(self, space: Space, message: Message) -> str:
        """A group never hears what was said in private, or by another member, even if `isolate` gives all one space."""
        name = f"telegram:{self._bot_id}:{message.chat.id}:{message.topic or 0}"
        return name if message.chat.type == "private" else f"{name}:{space.caller.id}"

    async def _request(self, space: Space, message: Message) -> str | None:
        """The id of the request that the workflow last put to this person, if it is waiting."""
        thread = self._thread(space, message)
        try:
            for turn_id in (await space.thread(thread, self._target)).open_turn_ids:
                if (await space.turn(turn_id)).label == _STARTS_OVER:  # The request will be gone by this one's turn.
                    return None
            turns = await space.history(thread, self._target, last=1)
        except NotFound:
            return None
        return next((pause.id for turn in turns for pause in turn.pauses if pause.kind == "input"), None)

    async def _accept(
        self, space: Space, message: Message, input: list[Content], address: Address, **more: Unpack[TurnArguments]
    ) -> Turn | None:
        """The turn, or `None` if its key has already been used for another."""
        reply = Reply("telegram", address.encode())
        thread = self._thread(space, message)
        arguments = self._arguments | more | {"thread": thread, "background": True, "reply": reply}
        try:
            return await self._host.run(self._target, input, caller=space.caller, **arguments)
        except AgentfnError as error:
            if error.code == _KEY_REUSED:  # As when a redelivered message now reads as the answer to its own turn.
                return None
            raise


async def _or_notice(action: Awaitable[str | None]) -> str | None:
    try:
        return await action
    except AgentfnError as error:
        if error.transient:
            raise
        return notices.failure(error)
    except Exception as error:
        telemetry.log_failure("A Telegram update could not be accepted.", error)
        return notices.failure(AgentfnError("The server failed. Its log says where."))
