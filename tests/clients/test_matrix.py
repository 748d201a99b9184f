"""Every stock client, by every job. docs/maintainers/conformance.md shows the same table."""

import asyncio
import contextlib
import re

import pytest

from tests.clients import agent_drivers, openai_drivers, remote_drivers
from tests.clients.driver import PICTURE_URL, Say, data_url
from tests.support.docs import ROOT

CLIENTS = [
    openai_drivers.Responses,
    openai_drivers.ChatCompletions,
    openai_drivers.AgentsSdk,
    remote_drivers.Vercel,
    openai_drivers.LangChain,
    openai_drivers.FrameworkResponses,
    agent_drivers.FrameworkA2a,
    agent_drivers.FrameworkMcp,
    remote_drivers.FrameworkAgUi,
    remote_drivers.AgUi,
    agent_drivers.McpSdk,
    agent_drivers.EarlierMcpSdk,
    remote_drivers.McpJs,
    remote_drivers.EarlierMcpJs,
    agent_drivers.A2aSdk,
    remote_drivers.A2aJs,
]
REFUND = '/call refund {"order": "A1"}'


async def three_turns(start, model):
    chat = start("support")
    replies = [(await chat.say(Say(text))).text for text in ("yes", "yes", "no")]
    assert replies == ["heard: yes", "heard: yes | yes", "heard: yes | yes | no"]
    assert model.requests[-1].texts("assistant") == replies[:2]


async def server_tool(start, model):
    chat = start("support")
    assert (await chat.say(Say('/call track {"order": "A1"}'))).text == "results: order A1 is on its way"
    await _goes_on(chat, model)


async def client_tool(start, model):
    chat = start("support")
    assert (await chat.say(Say("/call locate", tool=True))).text == "results: Oslo"
    await _goes_on(chat, model)
    assert model.requests[-1].texts("tool") == ["Oslo"]


async def approve(start, model):
    chat = start("support")
    seen = await chat.say(Say(REFUND, answer={"approved": True}))
    assert ["refund" in question and "A1" in question for question in seen.asked] == [True]
    assert seen.text.startswith("results: refunded A1")
    await _goes_on(chat, model)


async def decline(start, model):
    chat = start("support")
    seen = await chat.say(Say(REFUND, answer={"approved": False, "reason": "too dear"}))
    assert (len(seen.asked), "too dear" in seen.text, "refunded" in seen.text) == (1, True, False)
    await _goes_on(chat, model)


async def handoff(start, model):
    chat = start("desk")
    replies = [await chat.say(Say(text)) for text in ("hi", "a bill")]
    assert [(seen.text, seen.asked) for seen in replies] == [("heard: hi", []), ("heard: hi | a bill", [])]
    assert model.requests[-1].texts("system") == ["You handle bills."]


async def workflow_request(start, model):
    seen = await start("review").say(Say("tea", answer={"publish": True}))
    assert (["heard: tea" in question for question in seen.asked], seen.text) == ([True], "Published: heard: tea")


async def attachment(start, model):
    chat = start("support")
    await chat.say(Say("look", picture=True))
    assert (await chat.say(Say("again"))).text.endswith("| again")
    assert [str(request.body).count(PICTURE_URL) for request in model.requests] == [1, 1]


async def file_and_citation(start, model):
    chat = start("analyst")
    seen = await chat.say(Say("/call chart\n/cite https://example.com/sales Sales\n/say Sales rose."))
    assert sorted(seen.links) == [data_url("image/png", b"chart"), "https://example.com/sales"]
    assert seen.text.endswith("Sales rose.")
    await _goes_on(chat, model)


async def stop(start, model):
    chat = start("support")
    await chat.say(Say("one"))
    slow = asyncio.create_task(chat.say(Say("/gate slow")))
    await model.gate("slow").reached()
    slow.cancel()
    await asyncio.wait([slow])
    await asyncio.to_thread(model.gate("slow").wait_abandoned)
    # A client that keeps the stopped message in its transcript sends it again.
    assert (await chat.say(Say("two"))).text in ("heard: one | two", "heard: one | /gate slow | two")


async def _goes_on(chat, model):
    assert (await chat.say(Say("thanks"))).text.endswith("| thanks")
    said = [text for text in model.requests[-1].texts("user") if text.startswith("/call")]
    assert len(said) == 1


JOBS = [three_turns, server_tool, client_tool, approve, decline, handoff, workflow_request, attachment]
JOBS += [file_and_citation, stop]
CELLS = [(client, job) for client in CLIENTS for job in JOBS if job.__name__ not in client.cannot]


@pytest.fixture(scope="module")
def client(request):
    with contextlib.ExitStack() as stack:
        if issubclass(request.param, remote_drivers.Remote):
            request.param.bridge = stack.enter_context(request.param.start())
        yield request.param


@pytest.mark.parametrize(("client", "job"), CELLS, ids=lambda each: each.__name__, indirect=["client"])
async def test_a_client_does_a_job(client, job, instance_urls, model):
    await job(lambda target: client(target, instance_urls), model)
    assert model.refusals == []


async def test_the_client_that_sends_no_reason_still_declines(instance_urls, model):
    chat = openai_drivers.FrameworkResponses("support", instance_urls)
    assert "rejected" in (await chat.say(Say(REFUND, answer={"approved": False}))).text
    await _goes_on(chat, model)


def test_the_manual_shows_each_cell_and_the_reason_for_each_gap():
    page = (ROOT / "docs/maintainers/conformance.md").read_text(encoding="utf-8")
    reasons = dict(re.findall(r"(?m)^(\d)\. (.*)$", page))
    rows = {name: cells.split(" | ") for name, cells in re.findall(r"(?m)^\| (.*?) \| (yes .*) \|$", page)}
    shown = {name: [reasons.get(cell.removeprefix("no "), cell) for cell in cells] for name, cells in rows.items()}
    assert shown == {client.name: [client.cannot.get(job.__name__, "yes") for job in JOBS] for client in CLIENTS}
