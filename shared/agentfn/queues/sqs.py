"""A standard queue in Amazon SQS."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agentfn.backends.aws import AwsRejected, AwsService
from agentfn.queues.base import Delivery

# A poll cannot be cancelled once sent, and the process waits for it before it exits.
_POLL_SECONDS = 2
# SQS reports an expired receipt as an invalid parameter.
_GONE = ("ReceiptHandleIsInvalid", "MessageNotInflight", "InvalidParameterValue", "InvalidParameterValueException")


class SqsQueue:
    """Found by name, on first use."""

    def __init__(self, name: str, environ: Mapping[str, str]) -> None:
        self._name = name
        self._service = AwsService("sqs", name, environ)
        self._url = ""

    async def send(self, text: str, delay: float = 0) -> None:
        await self._call("send_message", MessageBody=text, DelaySeconds=math.ceil(delay))

    async def receive(self, wait: float, hide: float) -> Delivery | None:
        deadline = time.monotonic() + wait
        while True:
            poll = min(_POLL_SECONDS, math.ceil(wait))
            reply = await self._call("receive_message", WaitTimeSeconds=poll, VisibilityTimeout=math.ceil(hide))
            if messages := reply.get("Messages"):
                return Delivery(messages[0]["Body"], messages[0]["ReceiptHandle"])
            if (wait := deadline - time.monotonic()) <= 0:
                return None

    async def hide(self, delivery: Delivery, seconds: float) -> Delivery:
        with suppress(AwsRejected):
            await self._call(
                "change_message_visibility", _GONE, ReceiptHandle=delivery.receipt, VisibilityTimeout=math.ceil(seconds)
            )
        return delivery

    async def acknowledge(self, delivery: Delivery) -> None:
        with suppress(AwsRejected):
            await self._call("delete_message", _GONE, ReceiptHandle=delivery.receipt)

    async def create(self) -> None:
        # Look first: the right to use a queue does not bring the right to create one.
        try:
            reply = await self._service.call("get_queue_url", ("QueueDoesNotExist",), QueueName=self._name)
        except AwsRejected:
            reply = await self._service.call("create_queue", QueueName=self._name)
        self._url = reply["QueueUrl"]

    async def close(self) -> None:
        self._service.close()

    async def _call(self, operation: str, expect: tuple[str, ...] = (), **parameters: object) -> Any:
        self._url = self._url or (await self._service.call("get_queue_url", QueueName=self._name))["QueueUrl"]
        return await self._service.call(operation, expect, QueueUrl=self._url, **parameters)
