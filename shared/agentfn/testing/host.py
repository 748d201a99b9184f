"""The app's own host, cut off from its store, its models and its webhooks for the length of a test."""

import asyncio
import copy
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from agent_framework import BaseChatClient

from agentfn import Host, WebhookSender, is_loopback
from agentfn.queues import Queue, open_queue
from agentfn.tables import Table, open_table
from agentfn.targets.guard import wrap_framework_calls
from agentfn.testing.model import ScriptedModel, Step

_HIDDEN_SECONDS = 3600


@contextmanager
def throwaway(host: Host, *replies: Step) -> Iterator[ScriptedModel]:
    """Within the block, `host` has a new, empty store, and every chat client in this process follows one script.

    It changes the host itself, so that the tools, hooks and routes that name it stay off the real store too.
    Webhooks and push notifications go only to loopback.
    """
    model = ScriptedModel(*replies)
    with tempfile.TemporaryDirectory(prefix="agentfn-") as folder:
        path = str(Path(folder, "state.db"))
        table, queue = open_table("sqlite", path, {}), open_queue("sqlite", path, {})
        try:
            with host._engine.using(table, queue), _answering_for_every_client(model), _posting_to_loopback_only():
                yield model
        finally:
            # On a thread of its own, because an async test's event loop is running on this one.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _close(table, queue)).result()
            if model.mistakes:  # The turn's own error does not say, and a tool may have caught it.
                raise AssertionError(model.mistakes[0])


async def run_queued(host: Host) -> None:
    """Do a worker's job until the queue has nothing that is due: run the background turns, and what follows them."""
    while delivery := await host.queue.receive(0, _HIDDEN_SECONDS):
        await host.work(delivery.text)
        await host.queue.acknowledge(delivery)


def _answering_for_every_client(model: ScriptedModel) -> AbstractContextManager[object]:
    """Replaces only the call to the service, so that each client's middleware, tools and compaction still run."""
    wrap_framework_calls()  # It wraps the same method, once and for good, so it must come first.
    get_response = BaseChatClient.get_response

    def scripted(client: Any, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(client, ScriptedModel):
            real, client = client, copy.copy(model)  # The copy shares the script, and the list of requests.
            client.compaction_strategy, client.tokenizer = real.compaction_strategy, real.tokenizer
        return get_response(client, *arguments, **keywords)

    return mock.patch.object(BaseChatClient, "get_response", scripted)


def _posting_to_loopback_only() -> AbstractContextManager[object]:
    """A real receiver could not tell a test's signed event from a customer's."""
    post = WebhookSender.post

    async def local(sender: WebhookSender, url: str, body: bytes, headers: Mapping[str, str]) -> None:
        if is_loopback(sender.host_of(url)):
            await post(sender, url, body, headers)

    return mock.patch.object(WebhookSender, "post", local)


async def _close(table: Table, queue: Queue) -> None:
    await table.close()
    await queue.close()
