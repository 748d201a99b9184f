"""An app's webhooks. Each is a follow-up of its own, so that each is tried again on its own."""

import base64
import binascii
import contextlib
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
from standardwebhooks import Webhook

from agentfn import FollowUp, Host, NotFound, SetupError, TooLarge, Unavailable, digest
from agentfn.addons.webhooks.events import EVENTS, Event, event, events_of
from agentfn.addons.webhooks.sender import WebhookSender

_CANCELLED, _DECIDED = "response.cancelled", "approval.decided"
_SECRET_RULE = "must be whsec_ and 24 or more bytes in base64. Make one with: echo whsec_$(openssl rand -base64 32)"


@dataclass(frozen=True, slots=True)
class _Receiver:
    name: str
    url: str
    signer: Webhook
    events: Collection[str]


class Webhooks:
    def __init__(self, host: Host) -> None:
        self._host, self._sender = host, WebhookSender()
        self._receivers: list[_Receiver] = []

    def add(self, url: str, secret: str, events: Collection[str] | None) -> None:
        try:
            url = url.strip() if isinstance(url, str) else ""
            self._sender.host_of(url)
        except ValueError as error:
            raise SetupError(f"A webhook's `url` {error}.") from None
        if any(each.url == url for each in self._receivers):
            raise SetupError("Two webhooks have the same `url`. Add it once, with all its events.")
        receiver = _Receiver(f"webhook:{digest(url)[:12]}", url, Webhook(_key_of(secret)), _wanted(events))
        self._host.add_follow_up(receiver.name, functools.partial(self._deliver, receiver))
        if _CANCELLED in receiver.events or _DECIDED in receiver.events:
            tell = functools.partial(self._tell_cancelled, receiver)
            self._host.add_follow_up(f"{receiver.name}:cancelled", tell, every_turn=False, on_cancelled_pause=True)
        self._receivers.append(receiver)

    @property
    def hosts(self) -> list[str]:
        return [self._sender.host_of(each.url) for each in self._receivers]

    async def send(self, follow_up: FollowUp, kind: str, data: Mapping[str, Any]) -> None:
        """Have a worker send one more event about a follow-up's turn, to each receiver that takes its kind."""
        if kind not in EVENTS:
            raise ValueError(f"A webhook's events are {', '.join(EVENTS)}.")
        host, caller, turn = self._host, follow_up.caller, follow_up.turn
        made = event(host, caller, turn, kind, host.clock.now(), data)
        for receiver in (each for each in self._receivers if kind in each.events):
            await host.follow_up_on(caller, turn.id, receiver.name, msgspec.json.encode([made]).decode(), key=made.id)

    async def _deliver(self, receiver: _Receiver, follow_up: FollowUp) -> None:
        """A try that fails saves the events that are left, so that the next sends those and no others."""
        if follow_up.data:
            left = msgspec.json.decode(follow_up.data, type=list[Event])
        else:
            left = [each for each in await events_of(self._host, follow_up) if each.type in receiver.events]
        for number, each in enumerate(left):
            try:
                await self._post(receiver, each)
            except Unavailable:
                if number or not follow_up.data:
                    # If the turn has been deleted, or there are too many to save, the next try repeats this one.
                    with contextlib.suppress(NotFound, TooLarge):
                        await follow_up.save(msgspec.json.encode(left[number:]).decode())
                raise

    async def _tell_cancelled(self, receiver: _Receiver, follow_up: FollowUp) -> None:
        """A paused turn has had its `response.completed`. These follow if it is then cancelled, or expires."""
        if (turn := follow_up.turn).status == "cancelled":
            expired = [{"id": id, "response_id": turn.id, "status": "expired"} for id in follow_up.data.split()]
            for kind, data in [*((_DECIDED, each) for each in expired), (_CANCELLED, {"id": turn.id})]:
                if kind in receiver.events:
                    made = event(self._host, follow_up.caller, turn, kind, self._host.clock.now(), data)
                    await self._post(receiver, made)

    async def _post(self, receiver: _Receiver, event: Event) -> None:
        body, now = msgspec.json.encode(event), int(self._host.clock.now())
        signature = receiver.signer.sign(event.id, datetime.fromtimestamp(now, UTC), body.decode())
        headers = {"webhook-id": event.id, "webhook-timestamp": str(now), "webhook-signature": signature}
        await self._sender.post(receiver.url, body, headers)


def _key_of(secret: str) -> bytes:
    text, key = secret.strip() if isinstance(secret, str) else "", b""
    with contextlib.suppress(binascii.Error, ValueError):
        key = base64.b64decode(text.removeprefix("whsec_"), validate=True)
    # Without the prefix, OpenAI's verifier would take the text itself for the key, and others its decoding.
    if len(key) < 24 or not text.startswith("whsec_"):
        raise SetupError(f"A webhook's `secret` {_SECRET_RULE}")
    return key


def _wanted(events: Collection[str] | None) -> Collection[str]:
    if events is None:
        return EVENTS
    wanted = [str(each).strip().lower() for each in ([events] if isinstance(events, str) else events)]
    unknown = [each for each in wanted if each not in EVENTS]
    if unknown or not wanted:
        what = f"has `{unknown[0]}`, which is no event" if unknown else "is empty"
        raise SetupError(f"A webhook's `events` {what}. The events are {', '.join(EVENTS)}.")
    return wanted
