import asyncio
import base64
import datetime
import json
import re
import socket

import pytest
from azure.core.credentials import AzureNamedKeyCredential
from azure.data.tables import TableClient, generate_table_sas
from azure.storage.queue import QueueClient

from agentfn.backends import azure_session
from agentfn.backends.azure import AzureService
from agentfn.errors import SetupError, Unavailable
from agentfn.tables import MAX_BATCH_BYTES, MAX_BATCH_ROWS, MAX_VALUE_BYTES, Delete, Put, Refused, Replace, open_table
from tests.core.tables.stores import KEY, Cloud, cloud_env, queue_of, table_of
from tests.support.process import wait_until
from tests.support.web import WebServer

ETAG = "W/\"datetime'2027-01-02T03%3A04%3A05.6Z'\""
BATCH = [Put("a", b"1"), Put("b", b"2")]
MORE = [("x-ms-continuation-NextPartitionKey", "1!4!cA--"), ("x-ms-continuation-NextRowKey", "1!4!Yg+=")]
NEXT = "&NextPartitionKey=1%214%21cA--&NextRowKey=1%214%21Yg%2B%3D"
MULTIPART = [("content-type", "multipart/mixed; boundary=batchresponse_1")]


def page(*keys):
    return {"value": [{"odata.etag": ETAG, "PartitionKey": "p", "RowKey": key} for key in keys]}


def batch_reply(status, code="", index=0):
    """A transaction's reply with one part, in the form that the REST API's reference shows."""
    error = json.dumps({"odata.error": {"code": code, "message": {"lang": "en-US", "value": f"{index}:No."}}})
    lines = [
        *("--batchresponse_1", "Content-Type: multipart/mixed; boundary=changesetresponse_1", ""),
        *("--changesetresponse_1", "Content-Type: application/http", "Content-Transfer-Encoding: binary", ""),
        f"HTTP/1.1 {status} X",
        "Content-Type: application/json;odata=minimalmetadata;charset=utf-8" if code else f"ETag: {ETAG}",
        *("", error if code else "", "--changesetresponse_1--", "--batchresponse_1--", ""),
    ]
    return 202, "\r\n".join(lines).encode(), MULTIPART


def address(service, environ):
    client = AzureService({"table": TableClient, "queue": QueueClient}[service], service, "things", environ).client
    return client.url.removesuffix("/things")


async def round_trip(table):
    await table.write("p", BATCH)
    return [row.value for row in await table.read("p", "a", "z", 5)]


@pytest.mark.parametrize(
    ("variables", "pattern"),
    [
        ({"": f"AccountName=a;AccountKey={KEY}"}, "https://a.{}.core.windows.net"),
        ({"": f" accountname = a ; ACCOUNTKEY={KEY};;\r\n"}, "https://a.{}.core.windows.net"),
        (
            {"": f"DefaultEndpointsProtocol=https;AccountName=a;AccountKey={KEY};EndpointSuffix=core.chinacloudapi.cn"},
            "https://a.{}.core.chinacloudapi.cn",
        ),
        ({"__ACCOUNTNAME": "a", "__credential": "ManagedIdentity", "": ""}, "https://a.{}.core.windows.net"),
        (
            {
                "__accountName": "a",
                "__tableServiceUri": "https://table.test/",
                "__queueserviceuri": "https://queue.test",
            },
            "https://{}.test",
        ),
    ],
)
def test_the_account_is_found_in_each_form(variables, pattern):
    environ = {f"AzureWebJobsStorage{suffix}": value for suffix, value in variables.items()}
    for service in ("table", "queue"):
        assert address(service, environ) == pattern.format(service)


def test_development_storage_is_azurites_usual_address():
    urls = [address(s, {"AZUREWEBJOBSSTORAGE": "UseDevelopmentStorage=True;"}) for s in ("table", "queue")]
    assert urls == ["http://127.0.0.1:10002/devstoreaccount1", "http://127.0.0.1:10001/devstoreaccount1"]


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"": KEY},
        {"": f"AccountKey={KEY}"},
        {"": f"AccountName=a;AccountKey={KEY}!"},
        {"": f"AccountName=a;AccountKey={KEY};TableEndpoint=http://a:port"},
        {"__tableServiceUri": "http://table.test"},
        {"__accountName": "a b"},
        {"__accountName": "a", "__credential": "password"},
    ],
)
def test_a_bad_account_is_refused_at_once_without_its_key(variables):
    with pytest.raises(SetupError, match="AzureWebJobsStorage") as caught:
        open_table("azure", "things", {f"AzureWebJobsStorage{suffix}": value for suffix, value in variables.items()})
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("name", ["my-table", "ab", "1st", "Tables", "a" * 64])
def test_a_name_that_azure_refuses_is_refused_at_once(name):
    with pytest.raises(SetupError, match="3 to 63 letters"):
        open_table("azure", name, {"AzureWebJobsStorage": "UseDevelopmentStorage=true"})


async def test_a_wrong_key_is_a_setup_error(azurite):
    env = azurite.store_env()
    env["AzureWebJobsStorage"] = re.sub("AccountKey=[^;]+", f"AccountKey={KEY}", azurite.connection_string)
    for opened in (table_of(env), queue_of(env)):
        with pytest.raises(SetupError, match="denied access"):
            await opened.create()


async def test_the_sdk_reads_the_rows_and_a_signature_for_one_table_is_enough(azurite):
    env = azurite.store_env()
    name = env["AGENTFN_STORE"].removeprefix("azure:")
    with TableClient.from_connection_string(azurite.connection_string, name) as sdk:
        sdk.create_table()
        tomorrow = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
        sas = generate_table_sas(
            AzureNamedKeyCredential(*sdk.credential.named_key), name, permission="raud", expiry=tomorrow
        )
        env["AzureWebJobsStorage"] = f"TableEndpoint={azurite.endpoints['table']};SharedAccessSignature={sas}"
        table = table_of(env)
        await table.create()
        version = await table.write("p", BATCH[:1])
        entity = sdk.get_entity("p", "a")
    assert (entity["v0"], entity.metadata["etag"]) == (b"1", version)


async def test_a_managed_identity_needs_no_key_and_one_token(keyless_azurite, set_env):
    set_env(keyless_azurite.identity.env)
    env = {**keyless_azurite.store_env(), "AzureWebJobsStorage__clientId": "chosen"}
    table, queue = table_of(env), queue_of(env)
    earlier = len(keyless_azurite.identity.requests)
    await asyncio.gather(*(table.create() for _ in range(5)))
    assert await round_trip(table) == [b"1", b"2"]
    [asked] = keyless_azurite.identity.requests[earlier:]
    assert (asked["client_id"], asked["resource"]) == ("chosen", "https://storage.azure.com")
    await table.close()
    assert await round_trip(table) == [b"1", b"2"]
    await queue.create()
    await queue.send("a")
    assert (await queue.receive(30, 60)).text == "a"
    await asyncio.gather(table.close(), queue.close())


async def test_with_no_credential_named_the_default_chain_finds_the_identity(keyless_azurite, set_env):
    set_env(keyless_azurite.identity.env)
    env = {
        **keyless_azurite.store_env(),
        "AzureWebJobsStorage__credential": "",
        "AzureWebJobsStorage__clientId": "mine",
    }
    table = table_of(env)
    await table.create()
    assert await round_trip(table) == [b"1", b"2"]
    assert keyless_azurite.identity.requests[-1]["client_id"] == "mine"
    await table.close()


async def test_an_untrusted_certificate_is_a_setup_error(keyless_azurite):
    table = open_table("azure", "things", {"AzureWebJobsStorage": keyless_azurite.connection_string})
    with pytest.raises(SetupError, match="not trusted"):
        await table.create()


@pytest.mark.parametrize(
    ("status", "error"), [(400, SetupError), (429, Unavailable), (500, Unavailable), (None, Unavailable)]
)
async def test_a_refused_token_is_told_from_an_outage(set_env, status, error):
    with Cloud((status, {"statusCode": status, "message": "No."})) as identity, Cloud((200, page())) as cloud:
        if status is None:
            identity.stop()
        set_env(IDENTITY_ENDPOINT=identity.url)
        env = {"AzureWebJobsStorage__credential": "managedidentity"}
        table = open_table(
            "azure", "things", {**env, "AzureWebJobsStorage__tableServiceUri": f"https://127.0.0.1:{cloud.port}"}
        )
        with pytest.raises(error, match="token"):
            await table.read("p", "a", "a", 1)
        await table.close()


async def test_a_proxy_is_used_unless_the_host_is_exempt(keyless_azurite):
    env = {**keyless_azurite.store_env(), "AzureWebJobsStorage": keyless_azurite.connection_string}
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        env["HTTPS_PROXY"] = f"http://me:pw@127.0.0.1:{proxy.getsockname()[1]}"
        await table_of({**env, "NO_PROXY": "localhost, 127.0.0.1"}).create()
        call = asyncio.create_task(table_of(env).read("p", "a", "a", 1))
        connection, _ = await asyncio.to_thread(proxy.accept)
        with connection:
            request = connection.recv(4096)
            connection.sendall(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
    assert re.match(rb"CONNECT 127.0.0.1:\d+ .*Proxy-Authorization: Basic bWU6cHc=", request, re.DOTALL | re.IGNORECASE)
    with pytest.raises(Unavailable):
        await call


async def test_a_connection_is_reused_until_the_server_closes_it_or_it_is_old(monkeypatch):
    connections = []

    def answer(exchange):
        connections.append(exchange.connection)
        exchange.reply_json(200, page(), [("x-ms-request-id", "1")])

    with WebServer(answer) as server:
        table = table_of(cloud_env("azure", server.url))
        await table.read("p", "a", "a", 1)
        await table.read("p", "a", "a", 1)
        connections[0].shutdown(socket.SHUT_RDWR)
        wait_until(lambda: connections[0].fileno() < 0)
        await table.read("p", "a", "a", 1)
        monkeypatch.setattr(azure_session, "_CONNECTION_SECONDS", 0)
        await table.read("p", "a", "a", 1)
    assert connections[0] is connections[1] is not connections[2] is not connections[3]


async def test_a_read_goes_on_past_an_empty_page():
    with Cloud((200, page("a"), MORE), (200, page(), MORE), (200, page("c"))) as cloud:
        assert [row.key for row in await cloud.table("azure").read("p", "a", "z", 5)] == ["a", "c"]
    asked = [(re.search(r"\$top=(\d+)", path)[1], NEXT in path) for path, _, _ in cloud.requests]
    assert asked == [("5", False), ("4", True), ("4", True)]


async def test_another_instance_continues_a_walk_from_an_empty_page():
    with Cloud((200, page(), MORE), (200, page("a"))) as cloud:
        none, cursor = await cloud.table("azure").walk("a", None)
        rows, end = await cloud.table("azure").walk("a", cursor)
    assert (none, len(rows), end) == ([], 1, None)
    assert cursor == NEXT  # The form in which 0.1.0's timer stored it.
    assert cloud.requests[1][0].endswith(NEXT)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (batch_reply(412, "UpdateConditionNotSatisfied"), Refused),
        (batch_reply(404, "ResourceNotFound"), Refused),
        (batch_reply(404, "TableNotFound"), SetupError),
        (batch_reply(403, "AuthorizationPermissionMismatch"), SetupError),
        (batch_reply(409, "TableBeingDeleted"), Unavailable),
        (batch_reply(500, "OperationTimedOut"), Unavailable),
        (batch_reply(503, "ServerBusy", 1), Unavailable),
        ((202, b""), Unavailable),
        ((202, b"", MULTIPART), Unavailable),
        ((202, batch_reply(204)[1][:90], MULTIPART), Unavailable),
        ((200, b"<html>Please sign in</html>"), Unavailable),
    ],
)
async def test_an_accepted_batch_may_still_have_failed(reply, error):
    with Cloud(reply) as cloud, pytest.raises(error):
        await cloud.table("azure").write("p", [Replace("a", b"", ETAG), Delete("b")])


async def test_many_missing_rows_cost_a_delete_two_more_calls():
    with Cloud(batch_reply(404, "ResourceNotFound", 1), (200, page("50")), batch_reply(204)) as cloud:
        batch = [Replace("a", b"", ETAG), *(Delete(f"{number:02}") for number in range(99))]
        assert await cloud.table("azure").write("p", batch) == ETAG
    assert len(cloud.requests) == 3
    assert re.findall(rb"RowKey='(\w+)'", cloud.requests[2][2]) == [b"a", b"50"]


async def test_the_largest_batch_is_within_azures_limits():
    small = (MAX_BATCH_BYTES - MAX_VALUE_BYTES) // (MAX_BATCH_ROWS - 1)
    batch = [Replace(f"{n:0200}", bytes(small if n else MAX_VALUE_BYTES), ETAG) for n in range(MAX_BATCH_ROWS)]
    with Cloud(batch_reply(204)) as cloud:
        await cloud.table("azure").write("p" * 200, batch)
    [(_, _, body)] = cloud.requests
    entities = re.findall(rb"^\{.*\}", body, re.MULTILINE)
    assert len(entities) == 100
    assert len(body) <= 4_000_000
    assert max(map(len, entities)) <= 1024 * 1024
    assert max(len(base64.b64decode(value)) for value in re.findall(rb'"v\d": ?"(.*?)"', body)) == 64 * 1024
