import base64
import json
import time

import jwt
import pytest

from agentfn import Forbidden, Unauthenticated
from agentfn_serve.auth import entra
from tests.support.issuer import Issuer, new_key

TENANT, OTHER_TENANT = "11111111-1111-1111-1111-111111111111", "22222222-2222-2222-2222-222222222222"


def encode(part):
    return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")


def rewrite(token, index, part):
    parts = token.split(".")
    parts[index] = encode(part)
    return ".".join(parts)


def claims_of(token):
    return jwt.decode(token, options={"verify_signature": False})


def entra_token(issuer, tenant=TENANT, version="/v2.0", **claims):
    usual = {"iss": f"{issuer.url}/{tenant}{version}", "tid": tenant, "oid": "person", "scp": "use"}
    return issuer.mint(**usual | claims)


@pytest.mark.parametrize("algorithm", ["RS256", "PS256", "ES256", "EdDSA"])
async def test_a_sound_token_names_its_caller(gate, algorithm):
    with Issuer(algorithm=algorithm) as issuer:
        token = issuer.mint(aud=["other", issuer.audience], name="Alice")
        caller = await gate(issuer.environ)(token)
    assert (caller.id, caller.claims["name"], caller.token) == (f"oidc:{issuer.url}#alice", "Alice", token)


UNSOUND = {
    "forged": (lambda i: i.mint(key=new_key("ES256")), "not signed"),
    "edited": (lambda i: rewrite(i.mint(), 1, claims_of(i.mint("bob"))), "not signed"),
    "unknown key": (lambda i: i.mint(headers={"kid": "other"}), "not signed"),
    "another algorithm": (lambda i: rewrite(i.mint(), 0, {"alg": "RS256", "kid": i.kid}), "not signed"),
    "another curve": (lambda i: rewrite(i.mint(), 0, {"alg": "ES384", "kid": i.kid}), "not signed"),
    "alg none": (lambda i: jwt.encode(claims_of(i.mint()), None, "none", {"kid": i.kid}), "signed with"),
    "HS256": (lambda i: jwt.encode(claims_of(i.mint()), i.jwks[0]["x"], "HS256", {"kid": i.kid}), "signed with"),
    "alg a list": (lambda i: rewrite(i.mint(), 0, {"alg": ["ES256"]}), "signed with"),
    "expired": (lambda i: i.mint(exp=time.time() - 5), "expired"),
    "unexpiring": (lambda i: i.mint(exp=None), "no expiry"),
    "expiry infinite": (lambda i: i.mint(exp=float("inf")), "no expiry"),
    "expiry NaN": (lambda i: i.mint(exp=float("nan")), "no expiry"),
    "early": (lambda i: i.mint(nbf=time.time() + 600), "not valid yet"),
    "wrong audience": (lambda i: i.mint(aud=i.audience + "2"), "audience"),
    "no audience": (lambda i: i.mint(aud=None), "audience"),
    "our client, for another API": (lambda i: i.mint(aud="other", client_id=i.audience), "audience"),
    "another Cognito client": (lambda i: i.mint(aud=None, client_id="other"), "audience"),
    "wrong issuer": (lambda i: i.mint(iss=i.url + "/other"), "issuer"),
    "no issuer": (lambda i: i.mint(iss=None), "issuer"),
    "issuer a list": (lambda i: i.mint(iss=[i.url]), "issuer"),
    "payload a list": (lambda i: rewrite(i.mint(), 1, []), "nor a JWT"),
    "no JWT": (lambda i: "a.b.c", "nor a JWT"),
    "oversized": (lambda i: i.mint(padding="x" * 40_000), "limit"),
}


@pytest.mark.parametrize(("make", "reason"), UNSOUND.values(), ids=UNSOUND)
async def test_an_unsound_token_is_refused_every_time(gate, issuer, make, reason):
    check, token = gate(issuer.environ), make(issuer)
    for _ in range(2):
        with pytest.raises(Unauthenticated, match=reason) as raised:
            await check(token)
        assert token not in raised.value.message


async def test_a_cognito_access_token_is_accepted_by_its_client_id(gate, issuer):
    check = gate(issuer.environ)
    assert await check(issuer.mint(aud=None, client_id=issuer.audience)) == await check(issuer.mint())


async def test_an_issuer_may_end_in_a_slash_leave_its_one_key_unnamed_and_run_ahead(gate, issuer):
    issuer.discovery["issuer"] = issuer.url + "/"
    token = issuer.mint(iss=issuer.url + "/", headers={"kid": None}, nbf=time.time() + 30)
    assert (await gate(issuer.environ)(token)).id == f"oidc:{issuer.url}#alice"


async def test_a_token_is_verified_once_and_still_expires(gate, issuer, monkeypatch):
    check, token = gate(issuer.environ), issuer.mint(exp=time.time() + 100, roles=["a"])
    (await check(token)).claims["roles"].append("admin")
    monkeypatch.delattr(jwt, "PyJWS")
    assert (await check(token)).claims["roles"] == ["a"]
    check.now += 200
    with pytest.raises(Unauthenticated, match="expired"):
        await check(token)


async def test_one_issuer_cannot_speak_for_another(gate, issuer):
    with Issuer(algorithm="ES256") as other:
        check = gate(issuer.environ, issuers=f"{issuer.url}/{TENANT}/v2.0,{issuer.url},{other.url}")
        assert await check(issuer.mint()) != await check(other.mint())
        assert await check(entra_token(issuer)) != await check(other.mint(tid=TENANT, oid="person"))
        with pytest.raises(Unauthenticated):
            await check(other.mint(iss=issuer.url))


async def test_an_entra_person_is_one_caller_by_v1_and_v2_tokens(gate, issuer):
    check = gate(issuer.environ, issuers=f"{issuer.url}/{TENANT}/v2.0,{issuer.url}/{TENANT}/")
    v1, v2 = await check(entra_token(issuer, version="/", sub="a")), await check(entra_token(issuer, sub="b"))
    assert v1.id == v2.id == f"entra:{TENANT}#person"
    with pytest.raises(Unauthenticated, match="issuer"):
        await check(entra_token(issuer, OTHER_TENANT))
    with pytest.raises(Forbidden, match="'oid'"):
        await check(entra_token(issuer, oid=None))


@pytest.mark.parametrize("alias", ["common", "organizations", "{tenantid}"])
async def test_many_tenants_are_served_when_issuer_tenant_and_key_agree(gate, issuer, alias):
    check = gate(issuer.environ, issuers=f"{issuer.url}/{alias}/v2.0")
    assert await check(entra_token(issuer)) != await check(entra_token(issuer, OTHER_TENANT))
    for token in (entra_token(issuer, tid=OTHER_TENANT), entra_token(issuer, alias, tid=TENANT)):
        with pytest.raises(Unauthenticated, match="issuer"):
            await check(token)
    issuer.rotate(issuer=f"{issuer.url}/{TENANT}/v2.0")
    assert await check(entra_token(issuer))
    with pytest.raises(Unauthenticated, match="not signed"):
        await check(entra_token(issuer, OTHER_TENANT))


async def test_organizations_leaves_out_personal_accounts(gate, issuer):
    token = entra_token(issuer, entra.PERSONAL_ACCOUNTS)
    assert await gate(issuer.environ, issuers=f"{issuer.url}/common/v2.0")(token)
    with pytest.raises(Unauthenticated):
        await gate(issuer.environ, issuers=f"{issuer.url}/organizations/v2.0")(token)


async def test_a_tenant_may_be_set_by_its_domain(gate, issuer):
    issuer.discovery["issuer"] = f"{issuer.url}/{TENANT}/v2.0"
    check = gate(issuer.environ, issuers=f"{issuer.url}/example.com/v2.0")
    assert (await check(entra_token(issuer))).id == f"entra:{TENANT}#person"


@pytest.mark.parametrize(
    ("address", "tenant"),
    [
        ("https://login.microsoftonline.com/t/v2.0", "t"),
        ("https://sts.windows.net/t/", "t"),
        ("https://t.ciamlogin.com/t/v2.0", "t"),
        ("https://login.microsoftonline.com.example.com/t/v2.0", None),
        ("https://example.com/t/v2.0", None),
    ],
)
def test_only_microsofts_hosts_are_entra(address, tenant):
    assert entra.tenant_of(address) == tenant


@pytest.mark.parametrize("claims", [{"scp": "x use"}, {"scope": "use"}, {"scp": ["use"]}, {"roles": ["x", "Admin"]}])
async def test_one_of_the_scopes_or_roles_is_enough(gate, issuer, claims):
    assert (await gate(issuer.environ, scopes="use,Admin")(issuer.mint(**claims))).id.endswith("#alice")


@pytest.mark.parametrize("claims", [{}, {"scp": "user"}, {"roles": "Not Admin"}, {"roles": {"Admin": 1}}])
async def test_a_token_with_none_of_the_scopes_is_forbidden(gate, issuer, claims):
    with pytest.raises(Forbidden, match="use, Admin"):
        await gate(issuer.environ, scopes="use,Admin")(issuer.mint(**claims))


@pytest.mark.parametrize("claims", [{"scp": None}, {"scp": " ", "roles": []}])
async def test_an_entra_token_needs_some_scope_or_role_unless_the_setting_says_none(gate, issuer, claims):
    tenant = {"issuers": f"{issuer.url}/{TENANT}/v2.0"}
    with pytest.raises(Forbidden, match="AGENTFN_SCOPES=none"):
        await gate(issuer.environ, **tenant)(entra_token(issuer, **claims))
    assert await gate(issuer.environ, **tenant)(entra_token(issuer, **claims | {"roles": ["Any"]}))
    assert await gate(issuer.environ, **tenant, scopes="None")(entra_token(issuer, **claims))


async def test_the_owner_claim_isolates_within_its_issuer(gate, issuer):
    check = gate(issuer.environ, owner_claim="org")
    assert await check(issuer.mint("alice", org=7)) == await check(issuer.mint("bob", org=7))
    assert (await check(issuer.mint(org="alice"))).id == f"claim:oidc:{issuer.url}#org=alice"
    for value in (None, "", " ", ["a"], True, "\ud800"):
        with pytest.raises(Forbidden, match="'org'"):
            await check(issuer.mint(org=value))


async def test_an_unverified_email_owns_nothing(gate, issuer):
    with pytest.raises(Forbidden, match="not verified"):
        await gate(issuer.environ, owner_claim="email")(issuer.mint(email="a@example.com", email_verified=False))
