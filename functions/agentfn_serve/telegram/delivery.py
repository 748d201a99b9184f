"""The worker's side: it downloads a turn's files, shows the turn as it runs, and sends its answer."""

import asyncio
from collections.abc import Awaitable, Callable

from agent_framework import Message
from msgspec.structs import replace

from agentfn import Ended, Turn, TurnStream, Unavailable, telemetry
from agentfn_serve.telegram import answer, files
from agentfn_serve.telegram.address import Address
from agentfn_serve.telegram.api import BotApi, Rejected
from agentfn_serve.telegram.preview import Preview
from agentfn_serve.telegram_settings import TelegramSettings


class TelegramCourier:
    def __init__(self, settings: TelegramSettings) -> None:
        self._settings = settings

    async def fetch(self, address: str, input: list[Message]) -> list[Message]:
        if not files.has_references(input):
            return input
        async with BotApi(self._settings) as api:
            return await files.download(api, input)

    async def deliver(self, address: str, events: TurnStream, save: Callable[[str], Awaitable[None]]) -> None:
        place = Address.decode(address)
        async with BotApi(self._settings) as api:
            calls = answer.calls(place, await _watch(api, place, events))
            for sent, call in enumerate(calls[place.sent :], place.sent + 1):
                await _make(api, place, call)
                if sent < len(calls):
                    await save(replace(place, sent=sent).encode())


async def _watch(api: BotApi, address: Address, events: TurnStream) -> Turn:
    """Show the turn until it ends."""
    preview = Preview(api, address)
    if address.overheard or address.starts_over:
        preview.end()
    showing = asyncio.create_task(preview.show())
    try:
        async with events:
            async for batch in events.batches():
                if isinstance(last := batch[-1], Ended):
                    preview.end()
                    await showing
                    return last.turn
                for event in batch:
                    preview.add(event)
    finally:
        showing.cancel()
    raise RuntimeError("A turn's events stopped before its end.")


async def _make(api: BotApi, address: Address, call: answer.Call) -> None:
    """One call that Telegram rejects does not cost the rest of the answer."""
    try:
        await api.call(call.method, call.parameters, call.upload)
    except Unavailable:
        if call.method != "editMessageReplyMarkup":  # Marking a button is not worth holding up the chat for.
            raise
    except Rejected as error:
        telemetry.log.warning("Part of an answer was not delivered. %s", error.message)
        if call.upload:
            await _make(api, address, answer.Call("sendMessage", address.say("Telegram refused a file of the answer.")))
