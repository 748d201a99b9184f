"""Fixtures for every test. A service starts when a test first asks for it, once in each worker."""

import contextlib
import os

import pytest

from tests.support.azurite import Azurite, KeylessAzurite
from tests.support.environment import DUMMY_CLOUD, is_setting
from tests.support.model import Model
from tests.support.moto import Moto
from tests.support.postgres import PgBouncer, Postgres
from tests.support.server import Server


def pytest_configure():
    # Before collection, so that imports and fixtures of every scope are kept from real accounts too.
    for name in list(filter(is_setting, os.environ)):
        del os.environ[name]
    os.environ.update(DUMMY_CLOUD)


@pytest.fixture(autouse=True)
def _leave_nothing_behind(request):
    model = request.getfixturevalue("model") if "model" in request.fixturenames else None
    before = dict(os.environ)
    yield
    for name in list(filter(is_setting, os.environ)):
        del os.environ[name]
    os.environ.update({name: value for name, value in before.items() if is_setting(name)})
    if model:
        model.reset()


@pytest.fixture
def set_env(monkeypatch):
    """`set_env(store_env, model.env, NAME="value")` sets variables in this process, for this test."""

    def apply(*mappings, **more):
        for mapping in (*mappings, more):
            for name, value in mapping.items():
                monkeypatch.setenv(name, value)

    return apply


@pytest.fixture(scope="session")
def azurite():
    with Azurite() as service:
        yield service


@pytest.fixture(scope="session")
def keyless_azurite():
    with KeylessAzurite() as service:
        yield service


@pytest.fixture(scope="session")
def moto():
    with Moto() as service:
        yield service


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as service:
        yield service


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with PgBouncer(postgres) as service:
        yield service


@pytest.fixture(scope="session")
def model():
    with Model() as service:
        yield service


@pytest.fixture
def sqlite_env(tmp_path):
    return {"AGENTFN_STORE": f"sqlite:{tmp_path / 'state.db'}"}


@pytest.fixture(params=["sqlite", "azure", "dynamodb"])
def store_env(request):
    """The settings for a new, empty store of each kind. Its table and queue do not exist yet.

    To save time, a test runs on "postgres" or "pgbouncer" only if it names them as parameters.
    """
    if request.param == "sqlite":
        return request.getfixturevalue("sqlite_env")
    service = {"azure": "azurite", "dynamodb": "moto"}.get(request.param, request.param)
    return request.getfixturevalue(service).store_env()


@pytest.fixture
def serve():
    """`serve(app, env, cwd)` starts a `Server` that ends with the test. A failed test shows its output."""
    with contextlib.ExitStack() as stack:

        def start(*args, **kwargs):
            server = Server(*args, **kwargs)
            stack.callback(lambda: print(server.logs))
            stack.callback(server.kill)
            return server

        yield start
