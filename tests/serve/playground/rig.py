"""The servers that the playground and the terminal chat are tested against."""

import uuid

import httpx
import pytest

from tests.support.platforms import AUTH_ENV, AUTH_HEADERS
from tests.support.server import Server
from tests.support.web import WebServer

APP = "tests.serve.playground.app:host"
PREFIX = "/team/agents"
REFUND = '/call refund {"order": "A1"}'


@pytest.fixture(scope="session")
def server(model):
    with Server(APP, {**model.env, **AUTH_ENV}) as started:
        yield started


@pytest.fixture
def user():
    """A new space for each test."""
    return uuid.uuid4().hex


@pytest.fixture
def api(server, user):
    """Another client of the same user."""
    headers = {**AUTH_HEADERS, "x-agentfn-user": user.encode()}
    with httpx.Client(base_url=server.url, headers=headers, timeout=60) as client:
        yield client


@pytest.fixture
def gateway(server):
    """The server behind a gateway that hides its prefix, holds responses back, and passes on no hang-up.

    It also drops `Cache-Control`, which lets a browser keep the page in its back/forward cache.
    """
    dropped = ("content-length", "transfer-encoding", "cache-control")

    def forward(exchange):
        if not exchange.path.startswith(PREFIX):
            return exchange.reply(404)
        path = "/" + exchange.path.removeprefix(PREFIX).removeprefix("/")
        answer = client.request(exchange.command, path, headers=dict(exchange.headers), content=exchange.body)
        kept = [pair for pair in answer.headers.items() if pair[0] not in dropped]
        return exchange.reply(answer.status_code, answer.content, kept)

    with httpx.Client(base_url=server.url, timeout=60) as client, WebServer(forward) as started:
        yield started.url + PREFIX


def respond(api, input, model="support", **fields):
    """Run a turn on the thread named "t", and return the thread's id."""
    body = {"model": model, "input": input, "conversation": "t", **fields}
    return api.post("/v1/responses", json=body).raise_for_status().json()["conversation"]["id"]


def threads(api):
    return api.get("/v1/threads").json()["data"]
