"""Push notifications, to a receiver on loopback."""

import asyncio
import json

import httpx
import pytest
from a2a.types import a2a_pb2 as wire
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError

from agentfn import Host, Settings, SetupError
from agentfn_serve.protocols import install
from agentfn_serve.push_settings import is_listed
from tests.serve.a2a.clients import KEYS, data, headers, request, send
from tests.support.docs import examples
from tests.support.receiver import Receiver
from tests.support.server import Server

REFUND = '/call refund {"order": "A1"}'
PROOF = {"token": "token-secret", "authentication": {"scheme": "Bearer", "credentials": "credential-secret"}}


@pytest.fixture(scope="module")
def a2a_servers(model, tmp_path_factory):
    env = {
        **model.env,
        "AGENTFN_STORE": f"sqlite:{tmp_path_factory.mktemp('push') / 'state.db'}",
        "AGENTFN_API_KEYS": ",".join(f"{name}={key}" for name, key in KEYS.items()),
        "AGENTFN_PUSH_HOSTS": "127.0.0.1",
    }
    with Server("tests.serve.a2a.app:host", env) as server:
        yield (server,)
        assert "-secret" not in server.logs


@pytest.fixture
def receiver():
    with Receiver() as made:
        yield made


async def states(receiver, count):
    """In either version's words."""
    await asyncio.to_thread(receiver.wait, count)
    found = [post.json.get("task", post.json)["status"]["state"] for post in receiver.posts]
    return [each.lower().removeprefix("task_state_").replace("_", "-") for each in found]


async def add(client, task, url, **fields):
    config = wire.TaskPushNotificationConfig(task_id=task.id, url=url, **fields)
    return await client.create_task_push_notification_config(config)


async def listed(client, task):
    found = await client.list_task_push_notification_configs(
        wire.ListTaskPushNotificationConfigsRequest(task_id=task.id)
    )
    return list(found.configs)


@pytest.mark.parametrize("style", ["later", "blocking", "streamed"])
async def test_a_task_is_posted_when_it_pauses_and_when_it_ends(connect, binding, receiver, style):
    client, sent = (
        await connect(binding=binding, streaming=style == "streamed"),
        request(REFUND, later=style == "later"),
    )
    sent.configuration.task_push_notification_config.CopyFrom(
        wire.TaskPushNotificationConfig(url=receiver.url, **PROOF)
    )
    first, *_ = [each async for each in client.send_message(sent)]
    assert await states(receiver, 1) == ["input-required"]
    await send(await connect(binding=binding), data({"approved": True}), task_id=first.task.id)
    assert await states(receiver, 2) == ["input-required", "completed"]
    post = receiver.posts[-1]
    assert (post.headers["authorization"], post.headers["x-a2a-notification-token"]) == (
        "Bearer credential-secret",
        "token-secret",
    )
    assert (post.json["task"] if binding[1] == "1.0" else post.json)["id"] == first.task.id
    assert b"refunded A1" in post.body


async def test_a_config_added_to_a_running_task_is_told_even_after_its_receiver_failed(connect, receiver, model):
    client, receiver.status = await connect(), 503
    task = await send(client, "/gate push", later=True)
    await model.gate("push").reached()
    await add(client, task, receiver.url, **PROOF)
    model.gate("push").release()
    await states(receiver, 1)
    receiver.status = 200
    assert set(await states(receiver, 2)) == {"completed"}


async def test_a_config_sent_with_the_first_message_has_the_tasks_id_and_can_be_deleted(connect, receiver):
    client, sent = await connect(), request(REFUND)
    sent.configuration.task_push_notification_config.url = receiver.url
    task = (await anext(client.send_message(sent))).task
    assert [(each.id, each.url) for each in await listed(client, task)] == [(task.id, receiver.url)]
    await client.delete_task_push_notification_config(
        wire.DeleteTaskPushNotificationConfigRequest(task_id=task.id, id=task.id)
    )
    assert await listed(client, task) == []


async def test_cancelling_a_waiting_task_tells_the_configs_that_are_left(connect, receiver):
    client = await connect()
    task = await send(client, REFUND)
    for name in ("kept", "gone"):
        await add(client, task, f"{receiver.url}/{name}", id=name)
    await client.delete_task_push_notification_config(
        wire.DeleteTaskPushNotificationConfigRequest(task_id=task.id, id="gone")
    )
    await client.cancel_task(wire.CancelTaskRequest(id=task.id))
    assert (await states(receiver, 1), receiver.posts[0].path) == (["canceled"], "/kept")


async def test_configs_are_their_owners_alone_and_credentials_never_come_back(connect, a2a_servers, receiver):
    client = await connect(who="carol")
    task = await send(client, "hi")
    made = await add(client, task, receiver.url, **PROOF)
    asked = wire.GetTaskPushNotificationConfigRequest(task_id=task.id, id=made.id)
    assert [await client.get_task_push_notification_config(asked)] == await listed(client, task) == [made]
    assert (made.url, made.authentication.credentials) == (receiver.url, "")
    with pytest.raises(TaskNotFoundError):
        await listed(await connect(who="bob"), task)
    async with httpx.AsyncClient(headers=headers("carol")) as http:
        exported = (await http.get(f"{a2a_servers[0].url}/v1/me/data")).text
    assert (task.id in exported, "-secret" in exported) == (True, False)


async def test_a_config_that_may_not_be_used_is_refused_and_nothing_runs(connect, receiver, model):
    client = await connect()
    for wrong, said in [
        ({"url": f"http://localhost:{receiver.port}/"}, "AGENTFN_PUSH_HOSTS"),
        ({"url": f"http://user@127.0.0.1:{receiver.port}/"}, "no user name"),
        ({"url": "hook"}, "must be an address"),
        ({"url": receiver.url, "token": "a\r\nx-more: b"}, "one line"),
        ({"url": receiver.url, "authentication": {"credentials": "c"}}, "scheme"),
    ]:
        (sent := request("hi")).configuration.task_push_notification_config.CopyFrom(
            wire.TaskPushNotificationConfig(**wrong)
        )
        with pytest.raises(InvalidParamsError, match=said):
            await anext(client.send_message(sent))
    assert model.requests == []
    task = await send(client, "hi")
    for number in range(5):
        await add(client, task, f"{receiver.url}/{number}")
    with pytest.raises(InvalidParamsError, match="limit of 5"):
        await add(client, task, receiver.url)


def test_the_manuals_request_works_and_the_card_offers_push(a2a_servers, receiver):
    (text,) = [block for block in examples("a2a.md", "json") if "taskPushNotificationConfig" in block]
    with httpx.Client(base_url=f"{a2a_servers[0].url}/a2a", headers={**headers(), "A2A-Version": "1.0"}) as http:
        assert http.get("/support/.well-known/agent-card.json").json()["capabilities"]["pushNotifications"]
        reply = http.post("/support", json=json.loads(text.replace("https://hooks.example.com", receiver.url))).json()
    receiver.wait()
    assert receiver.posts[0].json["task"]["id"] == reply["result"]["task"]["id"]


def test_a_wildcard_stands_only_for_the_names_under_it():
    hosts = ["a.example.com", "a.b.example.com", "example.com", "badexample.com", "a.example.com.test"]
    assert [is_listed(host, ("*.example.com",)) for host in hosts] == [True, True, False, False, False]


@pytest.mark.parametrize("wrong", ["*", "*.com", "https://example.com", "example.com:443", "a*.example.com"])
def test_a_bad_list_of_hosts_stops_the_start_by_name(wrong):
    with pytest.raises(SetupError, match="AGENTFN_PUSH_HOSTS must be host names"):
        install(Host(settings=Settings.load({"AGENTFN_PUSH_HOSTS": wrong})))
