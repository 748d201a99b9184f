import base64
import json

import pytest

from agentfn import Forbidden, SetupError, Unauthenticated

EASY_AUTH = {"AGENTFN_PLATFORM_IDENTITY": "easy-auth", "WEBSITE_AUTH_ENABLED": "True"}
MICROSOFT = "http://schemas.microsoft.com/identity/claims"
NAME = "http://schemas.xmlsoap.org/ws/2005/05/identity/claims/nameidentifier"
PERSON = [(f"{MICROSOFT}/tenantid", "tenant"), (f"{MICROSOFT}/objectidentifier", "person"), (NAME, "pairwise")]


def principal(provider, *claims):
    document = {"auth_typ": provider, "claims": [{"typ": name, "val": value} for name, value in claims]}
    return "x-ms-client-principal", base64.b64encode(json.dumps(document).encode())


def event(authorizer):
    return {"aws.event": {"requestContext": {"authorizer": authorizer}}}


async def test_platform_identity_counts_only_when_switched_on(gate):
    with pytest.raises(Unauthenticated):
        await gate({"WEBSITE_AUTH_ENABLED": "True"}, api_keys="a=" + "k" * 16)(
            None, principal("aad", *PERSON), **event({"principalId": "alice"})
        )


@pytest.mark.parametrize("enabled", ["", "False"])
def test_easy_auth_that_is_off_stops_the_start(gate, enabled):
    with pytest.raises(SetupError, match="WEBSITE_AUTH_ENABLED"):
        gate({**EASY_AUTH, "WEBSITE_AUTH_ENABLED": enabled})


async def test_an_entra_person_is_one_caller_by_easy_auth_and_by_token(gate, issuer):
    url = f"{issuer.url}/tenant/v2.0"
    check = gate({**EASY_AUTH, **issuer.environ}, issuers=url)
    assert await check(None, principal("aad", *PERSON)) == await check(
        issuer.mint(iss=url, tid="tenant", oid="person", scp="use")
    )


async def test_easy_auth_providers_are_kept_apart(gate):
    check = gate(EASY_AUTH)
    assert len({await check(None, principal(name, *PERSON)) for name in ("aad", "google", "github")}) == 3


async def test_an_application_with_no_role_is_refused_by_easy_auth_and_api_gateway(gate):
    application = [*PERSON[:2], (NAME, "person")]
    claims = {"iss": "https://login.microsoftonline.com/t/v2.0", "tid": "t", "oid": "app", "sub": "app"}
    for check, arguments, scope in (
        (lambda **more: gate(EASY_AUTH, **more), [principal("aad", *application)], {}),
        (lambda **more: gate(platform_identity="api-gateway", **more), [], event({"jwt": {"claims": claims}})),
    ):
        with pytest.raises(Forbidden, match="no scope and no role"):
            await check()(None, *arguments, **scope)
        assert await check(scopes="none")(None, *arguments, **scope)


async def test_scopes_apply_to_easy_auth(gate):
    check = gate(EASY_AUTH, scopes="use")
    assert (await check(None, principal("aad", *PERSON, ("roles", "use")))).claims["roles"] == ["use"]
    assert await check(None, principal("aad", *PERSON, (f"{MICROSOFT}/scope", "read use")))
    with pytest.raises(Forbidden):
        await check(None, principal("aad", *PERSON))


@pytest.mark.parametrize("value", ["", "a", "e30=", "////"])
async def test_a_missing_or_broken_principal_is_refused(gate, value):
    with pytest.raises(Unauthenticated):
        await gate(EASY_AUTH)(None, ("x-ms-client-principal", value))


@pytest.mark.parametrize(
    ("authorizer", "caller_id"),
    [
        ({"jwt": {"claims": {"iss": "https://id.test/", "sub": "a", "roles": "[x use]"}}}, "oidc:https://id.test#a"),
        ({"claims": {"iss": "https://id.test", "sub": "a", "roles": "x,use"}}, "oidc:https://id.test#a"),
        ({"jwt": {"claims": {"iss": "https://id.test", "sub": "a", "scp": "[x use]"}}}, "oidc:https://id.test#a"),
        ({"lambda": {"sub": "a", "scope": "use"}}, "platform:api-gateway#a"),
        ({"principalId": "a", "scope": "use"}, "platform:api-gateway#a"),
    ],
)
async def test_an_api_gateway_authorizer_names_the_caller(gate, authorizer, caller_id):
    assert (await gate(platform_identity="api-gateway", scopes="use")(**event(authorizer))).id == caller_id


@pytest.mark.parametrize("scope", [{}, event(None), event({}), event({"lambda": None}), event({"claims": None})])
async def test_a_route_with_no_authorizer_admits_nobody(gate, scope):
    with pytest.raises(Unauthenticated):
        await gate(platform_identity="api-gateway")(None, principal("aad", *PERSON), **scope)


async def test_an_authorizer_that_names_nobody_is_forbidden(gate):
    with pytest.raises(Forbidden, match="'sub'"):
        await gate(platform_identity="api-gateway")(**event({"lambda": {}}))
