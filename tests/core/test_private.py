"""A private value that is sent with a turn."""

import pytest

from agentfn import Invalid, TooLarge
from tests.support.hosts import ALICE


async def test_it_is_stored_under_the_turns_id_and_is_not_exported(instances, take):
    host = await instances.start()
    turn = await take(host, "a", "hi", caller=ALICE, private={"key": "a-credential"})
    assert await host.private_value(ALICE, turn.thread_id, turn.id).get() == {"key": "a-credential"}
    assert "a-credential" not in str([record async for record in host.space(ALICE).export()])


async def test_one_that_cannot_be_kept_is_refused(instances):
    host = await instances.start()
    with pytest.raises(Invalid, match="needs `store`"):
        await host.run("a", "hi", caller=ALICE, private="key", store=False)
    with pytest.raises(TooLarge, match="100,000 bytes"):
        await host.run("a", "hi", caller=ALICE, private="k" * 100_000)
