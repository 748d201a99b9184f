import asyncio
import gzip
import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.requests import Request

from agentfn import Forbidden, Invalid, TooLarge, limits
from agentfn_serve.web import bodies, check_json, read_json
from tests.serve.responses.bodies import QUICK

awkward = st.text('"\\[]{},:a\n', max_size=4)
documents = st.recursive(
    awkward | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward, inner, max_size=3),
    max_leaves=12,
)


def measure(value):
    """The depth, and the number of values within. An empty list or object counts as if it held one."""
    if not isinstance(value, list | dict):
        return 0, 0
    inner = [measure(each) for each in (value.values() if isinstance(value, dict) else value)] or [(0, 0)]
    return 1 + max(depth for depth, _ in inner), sum(1 + count for _, count in inner)


def request(*chunks, ends=True, **headers):
    incoming = asyncio.Queue()
    for chunk in chunks:
        incoming.put_nowait({"type": "http.request", "body": chunk, "more_body": True})
    if ends:
        incoming.put_nowait({"type": "http.request"})
    raw = [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]
    return Request({"type": "http", "headers": raw}, incoming.get)


@QUICK
@given(documents, st.sampled_from([None, 1]))
def test_the_limits_fall_exactly_where_a_parser_would_count_them(document, indent):
    text, (depth, values) = json.dumps([document], indent=indent).encode(), measure([document])
    with mock.patch.multiple(limits, JSON_DEPTH=depth, JSON_VALUES=values):
        check_json(text)
    with mock.patch.multiple(limits, JSON_DEPTH=depth - 1, JSON_VALUES=values), pytest.raises(Invalid):
        check_json(text)
    with mock.patch.multiple(limits, JSON_DEPTH=depth, JSON_VALUES=values - 1), pytest.raises(TooLarge):
        check_json(text)


@QUICK
@given(st.binary(max_size=20) | st.text('"\\[]{},:ud80e9-1', max_size=20).map(str.encode))
def test_any_bytes_are_read_as_the_standard_library_reads_them_or_are_invalid(body):
    try:
        read = asyncio.run(read_json(request(body)))
    except Invalid:
        return
    assert read == json.loads(body.strip() or "{}")


async def test_a_body_may_come_in_pieces_with_a_byte_order_mark_and_as_gzip():
    packed = gzip.compress(b'\xef\xbb\xbf{"a": 1}')
    assert await read_json(request(packed[:5], packed[5:], content_encoding=" GZip")) == {"a": 1}


# The cases are named, because gzip's bytes hold the time, and each test process must collect the same names.
@pytest.mark.parametrize(
    "body",
    [b"{}", gzip.compress(b"{}")[:-1], gzip.compress(b"{}") + b"x"],
    ids=["not gzip", "cut short", "trailing bytes"],
)
async def test_broken_gzip_is_invalid(body):
    with pytest.raises(Invalid, match="gzip"):
        await read_json(request(body, content_encoding="gzip"))


async def test_a_stalled_body_is_given_up(monkeypatch):
    monkeypatch.setattr(bodies, "_PAUSE_SECONDS", 0.01)
    with pytest.raises(Invalid, match="stalled"):
        await read_json(request(b"{", ends=False))


@pytest.mark.parametrize("kind", ["", "Text/Plain; a=b", "application/x-www-form-urlencoded", "multipart/form-data"])
async def test_another_sites_page_cannot_send_json_without_asking_first(kind):
    with pytest.raises(Forbidden):
        await read_json(request(b"[]", content_type=kind, sec_fetch_site="cross-site"))
    assert await read_json(request(b"[]", content_type=kind)) == []
    assert await read_json(request(b"[]", content_type="application/json", sec_fetch_site="cross-site")) == []
