"""One table of scenarios, over every protocol, each way that it runs a turn, and every entry point."""

import asyncio
import contextlib

import pytest

from tests.scenarios.drivers import DRIVERS, driving
from tests.scenarios.sites import ENTRY_POINTS, SETTINGS
from tests.support.model import UPSTREAM_SECRET

REFUND = '/call refund {"order": "A1"}'


def tool_results(model):
    return [text for request in model.requests for text in request.texts("tool")]


async def follow_up(talk, model, site):
    alice = await talk()
    assert (await alice.say("one")).text == "heard: one"
    assert (await alice.say("two")).text == "heard: one | two"
    assert model.requests[-1].texts("assistant") == ["heard: one"]


async def stream(talk, model, site):
    """The model holds back the rest of its answer until the client has the first word, unless the site buffers."""
    pieces, gate = [], model.gate("rest")

    def on_text(piece):
        pieces.append(piece)
        gate.release()

    alice = await talk()
    held = not site.buffers or alice.streams_aside
    reply = await alice.say("/tokens 3\n/gate rest" if held else "/tokens 3 0.01", on_text)
    assert reply.text == "t0 t1 t2"
    assert pieces[0] == "t0" if held else pieces[0].startswith("t0")


async def approval(talk, model, site):
    alice = await talk()
    asked = await alice.say(REFUND)
    assert "refund" in asked.asks
    assert "A1" in asked.asks
    assert tool_results(model) == []
    assert (await alice.approve(asked, True)).text == f"results: refunded A1 for {alice.caller_id}"
    declined = await alice.approve(await alice.say(REFUND.replace("A1", "B2")), False)
    assert declined.text.startswith("results: ")
    assert not any("refunded B2" in text for text in tool_results(model))


async def workflow_request(talk, model, site):
    alice = await talk("review")
    asked = await alice.say("tea")
    assert "heard: tea" in asked.asks
    assert (await alice.answer(asked, {"publish": True})).text == "Published: heard: tea"
    assert len(model.requests) == 1


async def failure(talk, model, site):
    alice = await talk()
    await alice.say("one")
    failed = await alice.say("/fail context")
    assert failed.error
    assert UPSTREAM_SECRET not in failed.error
    assert (await alice.say("two")).text == "heard: one | two"


async def retry(talk, model, site):
    alice = await talk()
    assert (await alice.say("one")).text == (await alice.again()).text == "heard: one"
    assert (await alice.say("two")).text == "heard: one | two"
    assert len(model.requests) == 2


async def cancel(talk, model, site):
    alice, gate = await talk(), model.gate("slow")
    await alice.say("one")
    await alice.begin("/gate slow")
    await gate.reached()
    await alice.cancel()
    await asyncio.to_thread(gate.wait_abandoned)
    assert (await alice.say("two")).text == "heard: one | two"


async def second_caller(talk, model, site):
    alice, bob = await talk(), await talk(who="bob")
    asked = await alice.say(REFUND)
    assert (await bob.approve(asked, True)).error
    assert (await bob.say("mine")).text == "heard: mine"
    assert tool_results(model) == []
    assert (await alice.approve(asked, True)).text == f"results: refunded A1 for {alice.caller_id}"


SCENARIOS = [follow_up, stream, approval, workflow_request, failure, retry, cancel, second_caller]

CANNOT_EXPRESS = {
    (retry, "chat"): "It stores no turn that a repeat could return.",
    (retry, "mcp"): "A call has no key that outlasts its connection.",
    (stream, "mcp", "background"): "A task is polled, and has no stream.",
    (cancel, "telegram"): "A chat has no way to take a message back.",
    (cancel, "chat", "lambda"): "It cancels by disconnecting, of which a buffered function is never told.",
    (cancel, "agui", "lambda"): "It cancels by disconnecting, of which a buffered function is never told.",
}

TABLE = [
    pytest.param(entry, protocol, mode, scenario, id=f"{entry}-{protocol}-{mode}-{scenario.__name__}")
    for entry in ENTRY_POINTS
    for protocol, driver in DRIVERS.items()
    # A cloud's entry point knows nothing of protocols, so there one protocol stands for all in the other modes.
    for mode in (driver.modes if entry == "serve" or protocol == "responses" else driver.modes[:1])
    for scenario in SCENARIOS
    if CANNOT_EXPRESS.keys().isdisjoint([(scenario, protocol), (scenario, protocol, entry), (scenario, protocol, mode)])
]


@pytest.fixture(scope="module")
def site_at(request, model, telegram):
    """Each entry point runs from its first row until the next one's."""
    env, running = SETTINGS | model.env | telegram.env, {}
    with contextlib.ExitStack() as stack:

        def site_at(entry):
            if entry not in running:
                running.clear()
                stack.close()
                running[entry] = stack.enter_context(ENTRY_POINTS[entry](env, request.getfixturevalue))
            return running[entry]

        yield site_at


@pytest.mark.parametrize(("entry", "protocol", "mode", "scenario"), TABLE)
async def test_every_protocol_keeps_the_same_promises(entry, protocol, mode, scenario, site_at, model, request):
    site = site_at(entry)
    async with driving(protocol, site.url, request.getfixturevalue, mode=mode) as talk:
        await scenario(talk, model, site)
    assert model.refusals == []
