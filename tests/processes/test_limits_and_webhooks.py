"""Limits, usage and webhooks on real processes that share a store, and are killed."""

import asyncio

import openai
import pytest

from agentfn import Host, Settings
from tests.support.hosts import eventually
from tests.support.process import wait_until
from tests.support.receiver import Receiver

APP, LEASE = "tests.processes.product_app:host", 2
KEYS = {name: f"{name}-key-0123456789abcdef" for name in ("bursting", "large", "single")}
SETTINGS = {"AGENTFN_API_KEYS": ",".join(map("=".join, KEYS.items())), "AGENTFN_LEASE_SECONDS": str(LEASE)}


def client(server, who, kind=openai.AsyncOpenAI):
    return kind(base_url=f"{server.url}/v1", api_key=KEYS[who], max_retries=0)


async def say(caller, text):
    """The response, or the error."""
    try:
        return await caller.responses.create(model="shop", input=text, store=False)
    except openai.APIError as error:
        return error


async def used(caller):
    rows = (await caller.get("/usage", cast_to=object))["data"]
    return sum(row["turns"] for row in rows), sum(row["output_tokens"] for row in rows)


@pytest.mark.parametrize("store_env", ["sqlite", "azure", "dynamodb", "postgres"], indirect=True)
async def test_a_burst_at_a_limit_200_turns_under_a_high_one_and_a_kill(serve, store_env, model):
    # An emulator on a busy machine can take longer than a short lease over 200 turns' renewals.
    patient = {**store_env, **model.env, **SETTINGS, "AGENTFN_LEASE_SECONDS": "60"}
    servers = [serve(APP, patient) for _ in range(2)]

    callers = [client(server, "bursting") for server in servers]
    burst = [asyncio.create_task(say(callers[n % 2], "/gate burst")) for n in range(30)]

    async def all_are_in_or_out():
        return model.gate("burst").arrivals + sum(each.done() for each in burst) == 30

    await eventually(all_are_in_or_out)
    admitted = model.gate("burst").arrivals
    model.gate("burst").release()
    refused = [each for each in await asyncio.gather(*burst) if isinstance(each, Exception)]
    assert admitted in (5, 6)
    assert [(each.status_code, each.param) for each in refused] == [(429, "concurrent")] * (30 - admitted)

    callers = [client(server, "large") for server in servers]
    many = asyncio.gather(*(say(callers[n % 2], "/gate many\n/tokens 2") for n in range(200)))
    await model.gate("many").reached(200)
    model.gate("many").release()
    assert {getattr(each, "status", each) for each in await many} == {"completed"}

    async def all_are_counted():
        return (await used(callers[0]))[0] >= 200

    await eventually(all_are_counted)
    assert await used(callers[1]) == (200, 400)

    for server in servers:
        server.kill()
    doomed, survivor = (serve(APP, {**patient, **SETTINGS}) for _ in range(2))
    other = client(survivor, "single")
    running = asyncio.create_task(say(client(doomed, "single"), "/gate kill"))
    await model.gate("kill").reached()
    assert (await say(other, "hi")).status_code == 429
    doomed.kill()
    assert isinstance(await running, openai.APIConnectionError)
    await asyncio.sleep(LEASE)
    assert (await say(other, "/tokens 1")).status == "completed"
    timer = Host(settings=Settings.load({**store_env, **SETTINGS}))  # The servers' own run only once a minute.

    async def both_are_counted():
        await timer.maintain()
        await asyncio.sleep(0.5)
        return await used(other) == (2, 1)

    await eventually(both_are_counted)
    await timer.close()


def test_an_event_is_sent_though_its_process_is_killed_between_the_commit_and_the_send(serve, sqlite_env, model):
    with Receiver() as receiver:
        env = {**sqlite_env, **model.env, **SETTINGS, "RECEIVER_URL": receiver.url, "AGENTFN_LEASE_SECONDS": "0.5"}
        with pytest.raises(openai.APIConnectionError):
            client(serve(APP, {**env, "DIE_BEFORE_ENQUEUING": "1"}), "single", openai.OpenAI).responses.create(
                model="shop", input="/say stored"
            )
        assert receiver.posts == []
        survivor = client(serve(APP, env), "single", openai.OpenAI)
        wait_until(lambda: receiver.posts, "the event")
        (event,) = receiver.events
        assert event["type"] == "response.completed"
        assert survivor.responses.retrieve(event["data"]["id"]).output_text == "stored"
