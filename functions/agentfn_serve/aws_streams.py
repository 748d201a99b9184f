"""HTTP streaming on AWS Lambda: the server behind the Lambda Web Adapter, run as `python -m` this module."""

import asyncio
import io
import json
import sys
import time

import uvicorn
from aws_lambda_powertools import Logger
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentfn import Host
from agentfn_serve.cli.app import load_host
from agentfn_serve.cloud import cloud_app
from agentfn_serve.process import usable_seconds, widen_thread_pool


def serve(host: Host) -> None:
    """Answers HTTP and nothing else. Lambda freezes an instance between requests, so no worker or timer runs here."""
    # Metrics are printed lines. Left in a buffer, the last turn's would be lost with the frozen instance.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    Logger(service="agentfn")
    uvicorn.run(
        never_empty(within_deadline(_with_many_threads(cloud_app(host, "aws")))),
        port=int(host.settings.environ.get("AWS_LWA_PORT", "8080")),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        # After a thaw, an overdue timer would close the connection on which the adapter is sending.
        timeout_keep_alive=24 * 3600,
    )


def _with_many_threads(app: ASGIApp) -> ASGIApp:
    async def widened_app(scope: Scope, receive: Receive, send: Send) -> None:
        widen_thread_pool(asyncio.get_running_loop())
        await app(scope, receive, send)

    return widened_app


def within_deadline(app: ASGIApp) -> ASGIApp:
    """Tells the app when Lambda will end the request. The adapter sets this header, over any that the caller sent."""

    async def timed_app(scope: Scope, receive: Receive, send: Send) -> None:
        if context := Headers(scope=scope).get("x-amzn-lambda-context"):  # Its readiness check has none.
            scope["agentfn.seconds_left"] = usable_seconds(json.loads(context)["deadline"] / 1000 - time.time())
        await app(scope, receive, send)

    return timed_app


def never_empty(app: ASGIApp) -> ASGIApp:
    """A streaming function URL may never finish a response with no body, such as MCP's 202. This gives it a newline."""

    async def padded_app(scope: Scope, receive: Receive, send: Send) -> None:
        del MutableHeaders(scope=scope)["if-none-match"]  # A 304 can have no body, so the page is sent again.
        empty = False

        async def padded_send(message: Message) -> None:
            nonlocal empty
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if empty := headers.get("content-length") == "0":
                    headers["content-length"] = "1"
            elif empty and not message.get("more_body"):
                message = {**message, "body": b"\n"}
            await send(message)

        await app(scope, receive, padded_send)

    return padded_app


if __name__ == "__main__":
    serve(load_host(None))
