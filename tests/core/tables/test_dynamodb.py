import asyncio
import base64
import json
from types import SimpleNamespace

import pytest
from agent_framework import ContextProvider

from agentfn.backends import pacing
from agentfn.background import event_log
from agentfn.errors import SetupError, Unavailable
from agentfn.tables import MAX_BATCH_BYTES, MAX_BATCH_ROWS, MAX_VALUE_BYTES, Delete, Put, Refused
from tests.core.tables.stores import Cloud, table_of
from tests.support.hosts import ALICE, Instances, working
from tests.support.rows import noise

BATCH = [Put("a", b""), Put("b", b"")]


def key(name):
    return {"pk": {"S": "p"}, "sk": {"S": name}}


def item(name):
    return {**key(name), "val": {"B": ""}, "ver": {"S": "1"}}


def cancelled(*codes):
    return {"__type": "x#TransactionCanceledException", "CancellationReasons": [{"Code": code} for code in codes]}


def bodies(cloud):
    return [json.loads(body) for _, _, body in cloud.requests]


async def test_only_a_failed_condition_is_a_refusal():
    cases = [
        (cancelled("None", "ConditionalCheckFailed"), Refused),
        (cancelled("TransactionConflict", "ConditionalCheckFailed"), Refused),
        (cancelled("None", "TransactionConflict"), Unavailable),
        (cancelled("ThrottlingError", "None"), Unavailable),
        (cancelled("ProvisionedThroughputExceeded", "None"), Unavailable),
        (cancelled(), Unavailable),
        (cancelled("None", "ValidationError"), SetupError),
        ({"__type": "x#TransactionConflictException"}, Unavailable),
        ({"__type": "x#TransactionInProgressException"}, Unavailable),
        ({"__type": "x#ProvisionedThroughputExceededException"}, Unavailable),
        ({"__type": "x#RequestLimitExceeded"}, Unavailable),
        ({"__type": "x#ThrottlingException"}, Unavailable),
        ({"__type": "x#RequestTimeoutException"}, Unavailable),
        ({"__type": "x#AccessDeniedException"}, SetupError),
        ({"__type": "x#UnrecognizedClientException"}, SetupError),
    ]
    with Cloud(*((400, body) for body, _ in cases)) as cloud:
        table = cloud.table("dynamodb")
        for _, error in cases:
            with pytest.raises(error):
                await table.write("p", BATCH)


async def test_one_row_needs_no_transaction_and_no_transaction_reuses_a_token():
    with Cloud((200, {})) as cloud:
        table = cloud.table("dynamodb")
        for batch in (BATCH[:1], [Delete("a")], BATCH, BATCH):
            await table.write("p", batch)
    operations = [headers["x-amz-target"].split(".")[1] for _, headers, _ in cloud.requests]
    assert operations == ["PutItem", "DeleteItem", "TransactWriteItems", "TransactWriteItems"]
    assert len({body["ClientRequestToken"] for body in bodies(cloud)[2:]}) == 2


async def test_reads_are_consistent_and_go_on_past_an_empty_page():
    pages = [{"Items": [item("a")], "LastEvaluatedKey": key("a")}, {"Items": [], "LastEvaluatedKey": key("b")}]
    with Cloud(*((200, page) for page in pages), (200, {"Items": [item("c")]})) as cloud:
        assert [row.key for row in await cloud.table("dynamodb").read("p", "a", "z", 5)] == ["a", "c"]
    sent = [(body["ConsistentRead"], body["Limit"], body.get("ExclusiveStartKey")) for body in bodies(cloud)]
    assert sent == [(True, 5, None), (True, 4, key("a")), (True, 4, key("b"))]


async def test_another_instance_continues_a_walk_from_an_empty_page():
    with Cloud((200, {"Items": [], "LastEvaluatedKey": key("b")}), (200, {"Items": [item("a")]})) as cloud:
        none, cursor = await cloud.table("dynamodb").walk("a", None)
        rows, end = await cloud.table("dynamodb").walk("a", cursor)
    assert (none, len(rows), end) == ([], 1, None)
    assert bodies(cloud)[1]["ExclusiveStartKey"] == key("b")


async def test_the_largest_batch_is_within_dynamodbs_limits():
    small = (MAX_BATCH_BYTES - MAX_VALUE_BYTES) // (MAX_BATCH_ROWS - 1)
    batch = [Put(f"{n:0200}", bytes(small if n else MAX_VALUE_BYTES)) for n in range(MAX_BATCH_ROWS)]
    with Cloud((200, {})) as cloud:
        await cloud.table("dynamodb").write("p" * 200, batch)
    sizes = [
        sum(
            len(name) + len(value.get("S") or base64.b64decode(value["B"]))
            for name, value in put["Put"]["Item"].items()
        )
        for put in bodies(cloud)[0]["TransactItems"]
    ]
    assert len(sizes) <= 100
    assert max(sizes) <= 400_000
    assert sum(sizes) <= 4_000_000


async def test_a_profile_in_the_given_variables_is_used(tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    config = tmp_path / "config"
    config.write_text("[profile work]\nregion=eu-west-1\naws_access_key_id=work\naws_secret_access_key=work\n")
    with Cloud((200, {})) as cloud:
        env = {"AGENTFN_STORE": "dynamodb:things", "AWS_ENDPOINT_URL_DYNAMODB": cloud.url}
        with pytest.raises(SetupError, match="AWS_REGION"):
            await table_of(env).write("p", BATCH)
        await table_of({**env, "AWS_PROFILE": "work", "AWS_CONFIG_FILE": str(config)}).write("p", BATCH)
    credential = cloud.requests[0][1]["authorization"].split("=")[1].split("/")
    assert (credential[0], credential[2]) == ("work", "eu-west-1")


@pytest.fixture
def waits(monkeypatch):
    """The seconds for which the table paced itself. They pass at once."""
    waited = []

    async def sleep(seconds):
        waited.append(seconds)

    monkeypatch.setattr(pacing, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: sum(waited)))
    return waited


class Notes(ContextProvider):
    async def after_run(self, *, state, **_):
        state["notes"] = noise(330_000, 1)


async def test_no_transaction_of_a_large_turn_or_its_delete_passes_a_partitions_rate(moto, model, waits, monkeypatch):
    def report() -> str:
        return noise(250_000, 2)

    monkeypatch.setattr(event_log.EventLog, "_keep_flushing", lambda _: asyncio.Event().wait())
    instances, sizes, units = Instances(moto.store_env(), model), {}, []
    host = await instances.start(lambda: instances.agent(tools=[report], context_providers=[Notes("notes")]))
    write = host.table.write

    async def priced(partition, batch):
        new = {each.key: len(getattr(each, "value", b"")) for each in batch}
        units.append(sum(2 * (max(size, sizes.get(key, 0)) // 1024 + 1) for key, size in new.items()))
        sizes.update(new)
        return await write(partition, batch)

    host.table.write = priced
    await host.run("a", noise(2_000_000), caller=ALICE, thread="t")
    await host.space(ALICE).delete_thread("t")
    # Its state and its events each nearly fill a row, and both are due in its commit.
    turn = await host.run("a", "/call report {}\n/call report {}\n/say ok", caller=ALICE, background=True)
    async with working(host):
        assert (await host.space(ALICE).follow(turn.id).result()).text == "ok"
    await instances.close()
    assert sum(units) > 5000
    assert max(units) < 600


async def test_large_writes_keep_to_a_partitions_rate_and_hold_up_no_other(waits):
    with Cloud((200, {})) as cloud:
        table = cloud.table("dynamodb")
        for _ in range(20):
            await table.write("p", BATCH)
        assert waits == []
        for _ in range(8):
            await table.write("p", [Put("a", b""), Put("x", bytes(MAX_VALUE_BYTES))])
        assert 800 < 7 * 512 / sum(waits) < 1000
        waited = len(waits)
        await table.write("other", [Put("x", bytes(MAX_VALUE_BYTES))])
        assert len(waits) == waited


@pytest.mark.parametrize("batch", [[Delete("a")], [Delete("a"), Delete("b")]])
async def test_deletes_are_paced_by_what_the_service_says_they_took(waits, batch):
    used = {"TableName": "things", "CapacityUnits": 256.0}
    with Cloud((200, {"ConsumedCapacity": [used] if batch[1:] else used})) as cloud:
        table = cloud.table("dynamodb")
        for _ in range(40):
            await table.write("p", batch)
    assert 800 < 39 * 256 / sum(waits) < 1000


async def test_a_scan_and_a_long_read_keep_to_a_partitions_rate(waits):
    megabyte = [{**item("a"), "val": {"B": base64.b64encode(bytes(MAX_VALUE_BYTES)).decode()}}] * 4
    with Cloud((200, {"Items": [], "LastEvaluatedKey": key("a")})) as cloud:
        table = cloud.table("dynamodb")
        for _ in range(11):
            await table.walk("a", None)
        scan_rate, scanned_for = 10 * 256 / sum(waits), sum(waits)
        cloud.replies = [(200, {"Items": megabyte, "LastEvaluatedKey": key("a")})]
        await table.read("p", "a", "z", 4 * 31)
    assert scan_rate + 30 * 256 / (sum(waits) - scanned_for) < 3000
