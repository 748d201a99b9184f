"""The app that a cloud's entry point serves."""

from contextlib import suppress
from typing import Literal

from starlette.types import ASGIApp

from agentfn import Host, model_client, telemetry, uses_demo_model
from agentfn_serve.asgi import asgi_app
from agentfn_serve.process import starting

_OWN_STORE = {"azure": "azure", "aws": "dynamodb"}


def cloud_app(host: Host, platform: Literal["azure", "aws"]) -> ASGIApp:
    """The ASGI app, with the SDKs of the store and of the model already loaded. Nothing here uses the network.

    Loading them is most of a first request. An instance often starts before any user waits for it: for the timer, as
    an always-ready instance, or for provisioned concurrency.
    """
    with starting():
        app = asgi_app(host, platform=platform)
        # A wrong setting is left for the first request that needs it, which logs what to change. The app may not
        # even use `model_client()`, so nothing here may stop its start.
        with suppress(Exception):
            _ = host.table
        with suppress(Exception):
            if not uses_demo_model(host.settings.environ):
                model_client()
    if (store := host.settings.store.kind) not in ("sqlite", _OWN_STORE[platform]):
        telemetry.log.warning("No trigger here reads the %s queue, so background turns need `agentfn worker`.", store)
    return app
