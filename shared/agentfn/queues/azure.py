"""A queue in Azure Queue Storage."""

import math
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress

from azure.storage.queue import QueueClient

from agentfn.backends.azure import AzureRejected, AzureService
from agentfn.errors import SetupError
from agentfn.queues.base import Delivery
from agentfn.queues.polling import Poller

# The service bills each request.
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.1, 1.0
_GONE = ("MessageNotFound", "PopReceiptMismatch")


class AzureQueue:
    """Messages are base64, as the Functions queue trigger expects, and never expire."""

    def __init__(self, name: str, environ: Mapping[str, str]) -> None:
        self._service = AzureService(QueueClient, "queue", name.lower(), environ)
        self._client = self._service.client
        self._poller = Poller(_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS)

    async def send(self, text: str, delay: float = 0) -> None:
        content = b64encode(text.encode()).decode()
        await self._service.call(
            lambda: self._client.send_message(content, visibility_timeout=math.ceil(delay), time_to_live=-1)
        )
        if not delay:
            self._poller.wake()

    async def receive(self, wait: float, hide: float) -> Delivery | None:
        return await self._poller.poll(lambda: self._take(hide), wait)

    async def hide(self, delivery: Delivery, seconds: float) -> Delivery:
        message, _, receipt = delivery.receipt.partition(" ")
        try:
            updated = await self._service.call(
                lambda: self._client.update_message(message, receipt, visibility_timeout=math.ceil(seconds)), _GONE
            )
        except AzureRejected:
            return delivery
        return Delivery(delivery.text, f"{message} {updated.pop_receipt}")

    async def acknowledge(self, delivery: Delivery) -> None:
        message, _, receipt = delivery.receipt.partition(" ")
        with suppress(AzureRejected):
            await self._service.call(lambda: self._client.delete_message(message, receipt), _GONE)

    async def create(self) -> None:
        # Look first: the right to use a queue does not bring the right to create one.
        try:
            await self._service.call(self._client.peek_messages)
        except SetupError:
            with suppress(AzureRejected):
                await self._service.call(self._client.create_queue, expect={"QueueAlreadyExists"})

    async def close(self) -> None:
        self._service.close()

    async def _take(self, hide: float) -> Delivery | None:
        seconds = max(1, math.ceil(hide))
        message = await self._service.call(lambda: self._client.receive_message(visibility_timeout=seconds))
        if message is None:
            return None
        text = message.content or ""
        # Another sender's message is delivered as it is, for the worker to discard. The SDK's decoder would raise.
        with suppress(ValueError):
            text = b64decode(text, validate=True).decode()
        return Delivery(text, f"{message.id} {message.pop_receipt}")
