"""Trying the store, the queue and the model with the rights that a turn needs, and with no effect on any thread."""

from agent_framework import Message

from agentfn.causes import chain_of
from agentfn.engine.engine import Engine
from agentfn.errors import Unavailable
from agentfn.ids import TurnRef
from agentfn.models import model_client
from agentfn.models.call import ModelCalls
from agentfn.models.reports import BadReply
from agentfn.settings import Settings
from agentfn.tables import Delete, Put
from agentfn.threads.addresses import address_of
from agentfn.threads.codec import PLAIN
from agentfn.threads.erasure import is_erase_mark
from agentfn.threads.owner import Owner
from agentfn.threads.records import HEAD, UPKEEP, Head, Mark
from agentfn.threads.shared import is_shared_mark


async def probe_store(engine: Engine) -> None:
    store, key = engine.store, f"probe-{engine.clock.token(6)}"
    await store.write(UPKEEP, [Put(key, PLAIN.encode(UPKEEP, key, Mark(created=engine.clock.now())))])
    try:
        if not await store.read(UPKEEP, key, key, 1):
            raise Unavailable("The store lost a row that was just written. Its reads must be strongly consistent.")
    finally:
        await store.write(UPKEEP, [Delete(key)])
    heads, _ = await store.retry(lambda: store.table.walk(HEAD, None))
    for head in heads:
        if not is_erase_mark(head) and not is_shared_mark(head):
            store.codec.decode(head.partition, HEAD, head.value, Head)


async def probe_queue(engine: Engine) -> None:
    """To receive would take a real message, so it only sends: one for a turn that is gone, which a worker drops."""
    nowhere = engine.thread(Owner("0" * 32, "0" * 32), "0" * 32)
    await engine.queue.send(address_of(nowhere, TurnRef(nowhere.id, 0, "0" * 12)))


async def probe_model(settings: Settings) -> None:
    """Under a turn's guard, which adapts to a service that refuses a field, and judges the reply."""
    client = ModelCalls(settings.model_seconds, (), lambda usage: None).guard(model_client(settings.environ), set())
    try:
        await client.get_response([Message("user", ["Say OK."])], options={"max_tokens": 16})
    except Exception as error:
        if bad := next((each for each in chain_of(error) if isinstance(each, BadReply)), None):
            raise bad.error from None
        raise
