import httpx
from a2a.compat.v0_3.types import AgentCard as OldCard
from a2a.types import AgentCard
from google.protobuf.json_format import ParseDict

from agentfn import Host
from agentfn_serve import asgi_app
from tests.serve.a2a.clients import headers

CARD = "/a2a/{}/.well-known/agent-card.json"


def test_a_card_is_public_and_readable_in_both_versions(a2a_servers):
    url = a2a_servers[0].url
    reply = httpx.get(url + CARD.format("Support"))
    card, old = reply.json(), OldCard.model_validate(reply.json())
    assert {each["url"] for each in card["supportedInterfaces"]} == {old.url} == {f"{url}/a2a/support"}
    assert card["capabilities"] == {"streaming": True, "pushNotifications": False}
    assert card["securitySchemes"]["bearer"]["httpAuthSecurityScheme"] == {"scheme": "bearer"}
    assert old.security == [{"bearer": []}]
    assert httpx.get(reply.url, headers={"If-None-Match": reply.headers["etag"]}).status_code == 304


def test_a_client_that_names_1_0_gets_a_card_with_no_older_field(a2a_http):
    card = ParseDict(a2a_http.get(CARD.format("support")).json(), AgentCard(), ignore_unknown_fields=False)
    assert card.description == "Helps with orders."


def test_a_restricted_targets_card_needs_an_authorized_caller(a2a_http):
    def status(target, **sent):
        request = a2a_http.build_request("GET", CARD.format(target))
        del request.headers["authorization"]
        request.headers.update(sent)
        return a2a_http.send(request).status_code

    assert status("private") == status("elsewhere") == status("unknown") == 401
    assert [status("private", **headers(who)) for who in ("alice", "bob")] == [200, 403]
    assert status("unknown", **headers()) == status("elsewhere", **headers()) == 404


async def test_a_card_names_the_issuer_the_scopes_and_the_public_address(sqlite_env, set_env):
    set_env(sqlite_env, AGENTFN_ISSUERS="http://127.0.0.1:9", AGENTFN_AUDIENCE="api", AGENTFN_SCOPES="chat,admin")
    set_env(AGENTFN_PUBLIC_URL="https://agents.example")
    host = Host()
    host.add_agent("support", lambda: None)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(asgi_app(host), root_path="/prod")) as http:
        card = (await http.get("http://inside/prod" + CARD.format("support"))).json()
    assert card["url"] == "https://agents.example/prod/a2a/support"
    assert card["security"] == [{"oidc": ["admin"]}, {"oidc": ["chat"]}]
    assert card["securitySchemes"]["oidc"]["openIdConnectUrl"] == "http://127.0.0.1:9/.well-known/openid-configuration"


def test_an_address_that_lost_its_target_is_told_what_to_send(a2a_http):
    response = a2a_http.get("/a2a/.well-known/agent-card.json")
    assert (response.status_code, "ends in a slash" in response.text) == (404, True)
