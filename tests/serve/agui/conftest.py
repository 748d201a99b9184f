import httpx2
import pytest

from tests.serve.agui.client import Bridge, Chat
from tests.support.platforms import AUTH_ENV, AUTH_HEADERS, KEY
from tests.support.server import Server


@pytest.fixture(scope="session")
def agui_server(model):
    with Server("tests.serve.agui.app:host", {**model.env, **AUTH_ENV}) as server:
        yield server


@pytest.fixture(scope="session")
def agui_bridge():
    with Bridge() as bridge:
        yield bridge


@pytest.fixture
def chat(agui_server, agui_bridge, model):
    """`chat(target)` is a new conversation in the real client."""
    yield lambda target="support", **more: Chat(agui_bridge, f"{agui_server.url}/agui/{target}", KEY, **more)
    assert model.refusals == []


@pytest.fixture(scope="session")
def http(agui_server):
    with httpx2.Client(base_url=agui_server.url, headers=AUTH_HEADERS, timeout=60) as client:
        yield client


@pytest.fixture
def receipt(tmp_path):
    """The file to which the shop's `pay` adds a line."""
    (path := tmp_path / "receipt").touch()
    return path
