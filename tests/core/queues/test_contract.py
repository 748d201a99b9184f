import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from azure.storage.queue import QueueClient, TextBase64DecodePolicy

from agentfn.errors import SetupError
from agentfn.queues import Delivery
from agentfn.testing import QueueContract
from tests.core.tables.stores import Cloud, on_every_store, queue_of


@pytest.fixture
def queue(store_env):
    queue = queue_of(store_env)
    asyncio.run(queue.create())
    yield queue
    asyncio.run(queue.close())


@on_every_store
class TestQueues(QueueContract):
    pass


@on_every_store
def test_a_queue_serves_many_event_loops_in_turn_and_at_once(queue):
    def request(text):
        asyncio.run(queue.send(text))
        return asyncio.run(queue.receive(30, 60)).text

    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(request, "abcdefgh")) == list("abcdefgh")


@on_every_store
async def test_a_thousand_calls_at_once_all_finish(queue):
    await queue.send("a")
    deliveries = await asyncio.gather(*(queue.receive(0, 600) for _ in range(1000)))
    assert {delivery.text for delivery in deliveries if delivery} == {"a"}


@pytest.mark.parametrize("store_env", ["postgres", "azure", "dynamodb"], indirect=True)
async def test_a_missing_queue_is_a_setup_error(store_env):
    queue = queue_of(store_env)
    for call in (queue.send("a"), queue.receive(0, 1), queue.acknowledge(Delivery("a", "id receipt"))):
        with pytest.raises(SetupError, match=r"lacks the (queue|table .*_queue)"):
            await call


async def test_azure_messages_are_base64_in_the_queue_of_the_lower_cased_name(azurite):
    queue = queue_of({**azurite.env, "AGENTFN_STORE": "azure:MixedCase"})
    await queue.create()
    await queue.send("resp_<1>")
    policy = TextBase64DecodePolicy()
    with QueueClient.from_connection_string(
        azurite.connection_string, "mixedcase", message_decode_policy=policy
    ) as sdk:
        message = sdk.receive_message(visibility_timeout=600)
        assert (message.content, message.expires_on.year) == ("resp_<1>", 9999)
        sdk.send_message("not base64!")
    assert (await queue.receive(30, 60)).text == "not base64!"


async def test_an_expired_sqs_receipt_is_no_error():
    expired = {"__type": "com.amazon.coral.service#InvalidParameterValueException", "message": "It has expired."}
    with Cloud(
        (200, {"QueueUrl": "things"}), (400, expired, [("x-amzn-query-error", "InvalidParameterValue;Sender")])
    ) as cloud:
        queue, delivery = cloud.queue("dynamodb"), Delivery("a", "old")
        assert await queue.hide(delivery, 5) == delivery
        await queue.acknowledge(delivery)
        assert len(cloud.requests) == 3
