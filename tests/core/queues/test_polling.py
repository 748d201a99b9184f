"""A worker that polls rarely still hears at once of a message from its own process."""

import asyncio

from agentfn.queues import Delivery
from agentfn.queues.polling import Poller


async def test_a_message_that_is_sent_during_a_look_ends_the_pause_that_follows():
    poller, found = Poller(3600, 3600), [None, message := Delivery("text", "receipt")]

    async def take():
        await asyncio.to_thread(poller.wake)
        return found.pop(0)

    assert await poller.poll(take, 3600) == message
