"""Whatever has happened on a thread, on whichever instances, its next message works.

`ANY_THREAD_SEEDS=200` tries more sequences than the usual two for each provider.
"""

import contextlib
import json
import os
import random

import pytest
from agent_framework import Content, Message, tool

from agentfn import AgentfnError, Text
from tests.core.models.conftest import FORMATS, SERVERS, on
from tests.core.models.test_history import ODD_HISTORIES, picture
from tests.support.hosts import ALICE

CLIENT_TOOL = {"name": "ask", "parameters": {"type": "object", "properties": {}}}
CALLS = ["/call look", '/call look {"what": "blank"}', '/call look {"what": "file"}', '/call look {"what": "raise"}']
CALLS += ["/call pay", "/call pay", "/call ask", "/call unknown"]
EXTRAS = ["/reason Let me think.", "/comment One moment.", "/cite https://example.com/t T", "/refuse No.", "x" * 2000]
EXTRAS += [f"/pieces {json.dumps(pieces)}" for pieces in (["\ud83c", "\udf70"], ["a\ud83c"], [" "])]
ENDINGS = [f"/end {how}" for how in ("failed", "error", "silent", "html", "filter", "blocked", "empty", "in-reasoning")]
ENDINGS += ["/end in-call", "/length", "/cut", "/fail 400", "/fail 503 1", "/fail wait", "/fail-after-tool 400"]


@tool
def look(what: str = "") -> str | Content:
    if what == "raise":
        raise RuntimeError
    return {"blank": " ", "file": Content.from_data(b"picture", "image/png")}.get(what, "found")


@tool(approval_mode="always_require")
def pay() -> str:
    return "paid"


def odd_input(rng, number):
    lines = rng.choices(CALLS, k=rng.choice([0, 1, 1, 2, 3])) + rng.sample(EXTRAS, rng.randint(0, 3))
    lines += rng.sample(ENDINGS, rng.random() < 0.5)
    files = [picture(f"https://example.com/{number}.png")] if rng.random() < 0.25 else []
    before = rng.choice(list(ODD_HISTORIES.values())) if rng.random() < 0.2 else []
    return [*before, Message("user", ["\n".join([f"turn {number}", *lines]), *files])]


async def take(host, rng, input, answers):
    """Take a turn, plain or streamed, and sometimes leave part way. Returns it if it was stored."""
    arguments = {"caller": ALICE, "thread": "t", "answers": answers, "options": {"tools": [CLIENT_TOOL]}}
    way = rng.choice(["plain", "plain", "streamed", "streamed", "left"])
    with contextlib.suppress(AgentfnError):
        if way == "plain":
            return await host.run("a", input, **arguments)
        async with contextlib.aclosing(host.stream("a", input, **arguments)) as events:
            async for event in events:
                if way == "left" and isinstance(event, Text):
                    return None
        return event.turn.unless_failed()
    return None


@on(*FORMATS, *SERVERS, "responses:no-reasoning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("ANY_THREAD_SEEDS", "2"))))
async def test_the_next_message_works(provider, model, seed, request):
    rng, pauses, model.context = random.Random(request.node.name), [], 2500
    for number in range(12):
        host = await provider.host(tools=[look, pay], instructions="Be brief.")
        answers = {each.id: "told" if each.kind == "tool" else rng.random() < 0.6 for each in pauses}
        answers = dict(rng.sample(list(answers.items()), rng.choice([len(answers), rng.randint(0, len(answers))])))
        input = [] if answers and rng.random() < 0.7 else odd_input(rng, number)
        if turn := await take(host, rng, input, answers):
            pauses = turn.pauses
            if pauses and rng.random() < 0.15:
                await host.space(ALICE).cancel(turn.id)
        if rng.random() < 0.3:
            model.expired.add(f"https://example.com/{rng.randint(0, number)}.png")
        # Not stored, so that it leaves the thread and its pauses as they are.
        probe = await (await provider.host(tools=[look, pay])).run(
            "a", "/say OK", caller=ALICE, thread="t", store=False
        )
        assert (probe.text, model.refusals) == ("OK", [])
    assert (await host.run("a", "/call look\n/say Done.", caller=ALICE, thread="t")).text == "Done."
