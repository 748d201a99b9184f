import asyncio
import json

import pytest

from agentfn import Unauthenticated, Unavailable
from agentfn_serve.auth import keys
from tests.support.process import wait_until


async def test_simultaneous_requests_share_one_fetch_though_one_leaves(gate, issuer):
    check = gate(issuer.environ)
    issuer.answering.clear()
    first, *rest = [asyncio.create_task(check(issuer.mint(f"user{number}"))) for number in range(20)]
    await asyncio.to_thread(wait_until, lambda: issuer.fetches, "a fetch")
    first.cancel()
    issuer.answering.set()
    assert len(set(await asyncio.gather(*rest))) == 19
    assert issuer.fetches == {"discovery": 1, "keys": 1}


def test_keys_outlive_the_event_loop_that_fetched_them(gate, issuer):
    check = gate(issuer.environ)
    asyncio.run(check.authenticator.warm())
    assert issuer.fetches["keys"] == 1
    assert asyncio.run(check(issuer.mint())) != asyncio.run(check(issuer.mint("bob")))
    assert issuer.fetches["keys"] == 1


async def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(gate, issuer):
    check, old = gate(issuer.environ), issuer.mint()
    alice = await check(old)
    issuer.rotate(keep_old=False)
    assert await asyncio.gather(check(issuer.mint()), check(issuer.mint())) == [alice, alice]
    with pytest.raises(Unauthenticated):
        await check(old)


async def test_a_withdrawn_key_is_noticed_with_no_new_token(gate, issuer):
    check, token = gate(issuer.environ), issuer.mint(exp=4e9)
    await check(token)
    issuer.rotate(keep_old=False)
    check.now += keys.FRESH_SECONDS
    with pytest.raises(Unauthenticated):
        await check(token)


async def test_unknown_key_ids_cause_one_fetch_an_interval(gate, issuer):
    check = gate(issuer.environ)
    for fetches in (2, 3):
        for number in range(10):
            with pytest.raises(Unauthenticated):
                await check(issuer.mint(headers={"kid": str(number)}))
        assert issuer.fetches["keys"] == fetches
        check.now += keys.UNKNOWN_KEY_SECONDS


async def test_known_keys_serve_through_an_outage_for_a_day(gate, issuer):
    check, token = gate(issuer.environ), issuer.mint(exp=4e9)
    alice = await check(token)
    issuer.down = True
    check.now += keys.FRESH_SECONDS
    assert await check(token) == alice
    issuer.rotate()
    with pytest.raises(Unavailable):
        await check(issuer.mint(exp=4e9))
    check.now += keys.STALE_SECONDS
    with pytest.raises(Unavailable):
        await check(token)


async def test_with_no_keys_an_outage_is_503_and_the_issuer_is_not_flooded(gate, issuer):
    check, issuer.down = gate(issuer.environ, api_keys="ops=" + "k" * 16), True
    await check.authenticator.warm()
    for _ in range(5):
        with pytest.raises(Unavailable):
            await check(issuer.mint())
    assert issuer.fetches == {"discovery": 1}
    assert (await check("k" * 16)).id == "ops"
    issuer.down = False
    check.now += keys.RETRY_SECONDS
    assert (await check(issuer.mint())).id.endswith("#alice")


async def test_an_issuer_that_hangs_is_not_waited_for(gate, issuer, monkeypatch):
    monkeypatch.setattr(keys, "WAIT_SECONDS", 0.05)
    issuer.answering.clear()
    with pytest.raises(Unavailable):
        await gate(issuer.environ)(issuer.mint())


@pytest.mark.parametrize("fault", ["another issuer", "keys in a file", "no jwks_uri", "only a shared secret"])
async def test_an_issuer_that_publishes_the_wrong_thing_is_logged(gate, issuer, fault, tmp_path, caplog):
    file = tmp_path / "keys.json"
    file.write_text(json.dumps({"keys": issuer.jwks}))
    issuer.discovery = {
        "another issuer": {"issuer": f"{issuer.url}/other"},
        "keys in a file": {"jwks_uri": file.as_uri()},
        "no jwks_uri": {"jwks_uri": None},
    }.get(fault, {})
    if not issuer.discovery:
        issuer.jwks = [{"kty": "oct", "k": "c2VjcmV0", "kid": issuer.kid}]
    with pytest.raises(Unavailable):
        await gate(issuer.environ)(issuer.mint())
    assert f"issuer {issuer.url} could not be fetched" in caplog.text
