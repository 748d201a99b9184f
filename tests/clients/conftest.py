import pytest

from tests.support.server import Server


@pytest.fixture(scope="package")
def instance_urls(model, tmp_path_factory):
    """Two processes on one store."""
    env = {**model.env, "AGENTFN_STORE": f"sqlite:{tmp_path_factory.mktemp('clients') / 'state.db'}"}
    with Server("tests.clients.app:host", env) as one, Server("tests.clients.app:host", env) as two:
        yield one.url, two.url
