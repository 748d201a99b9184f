"""The stand-in host's process: it indexes the app, routes and forwards HTTP, and invokes functions.

Like the real host, it forwards each request to the worker's own server, with that server's address as `Host`, while it
sends the runtime the invocation. Unlike it, it shares the worker's process, so plain objects stand in for gRPC.
"""

import asyncio
import contextlib
import http.client
import importlib
import io
import json
import os
import re
import sys
import uuid
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

from tests.support.process import listening
from tests.support.tools import ROOT

ROUTE = re.compile(r"\{\*\w+(?::regex\((?P<constraint>[^{}]*)\))?\}")


class Message(SimpleNamespace):
    """Any protobuf message, with the members of the two enumerations that the runtime reads."""

    Failure, Success = 0, 1
    undefined, out, inout = 0, 1, 2

    def WhichOneof(self, _):
        return next(iter(vars(self)), None)


class Protos:
    def __getattr__(self, _):
        return Message


class Host:
    def __init__(self, runtime):
        self.runtime = runtime
        self.invoked = []

    async def call(self, name, **fields):
        request = Message(**{name: Message(**fields)})
        properties = {"host": "127.0.0.1", "protos": Protos()}
        return await getattr(self.runtime, name)(Message(request=request, properties=properties))

    async def start(self, directory):
        started = await self.call("worker_init_request", capabilities={}, function_app_directory=directory)
        if started.result.status == Message.Failure:
            raise SystemExit(started.result.exception.stack_trace)
        self.worker = urlsplit(started.capabilities["HttpUri"])
        functions = (await self.call("functions_metadata_request")).function_metadata_results
        self.ids = {function.name: function.function_id for function in functions}
        self.triggers = {
            function.name: binding
            for function in functions
            for binding in map(json.loads, function.raw_bindings)
            if binding["type"].endswith("Trigger")
        }
        self.prefix = json.loads((ROOT / "host.json").read_text())["extensions"]["http"].get("routePrefix", "api")
        while not listening(self.worker.port):  # noqa: ASYNC110
            await asyncio.sleep(0.002)

    async def invoke(self, name, data, invocation_id):
        """The invocation's error, or `None`."""
        response = await self.call(
            "invocation_request",
            invocation_id=invocation_id,
            function_id=self.ids[name],
            input_data=[SimpleNamespace(name=self.triggers[name]["name"], data=data, WhichOneof=lambda _: "data")],
            trigger_metadata={},
            trace_context=Message(trace_parent="", trace_state="", attributes={}),
            retry_context=Message(retry_count=0, max_retry_count=0, exception=None),
        )
        if response.result.status == Message.Success:
            return None
        print(f"Function {name} failed: {response.result.exception.stack_trace}")
        return response.result.exception.message

    def route(self, path):
        """The first function, by name, whose route matches. Only catch-all routes are understood."""
        root = f"/{self.prefix}/".replace("//", "/")
        for name, trigger in sorted(self.triggers.items()):
            if trigger["type"] == "httpTrigger" and path.startswith(root):
                constraint = ROUTE.fullmatch(trigger["route"])["constraint"]
                if re.search(constraint or "", path.removeprefix(root), re.IGNORECASE):
                    return name
        return None

    async def serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            line, _, rest = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
            headers = http.client.parse_headers(io.BytesIO(rest))
            path = unquote(urlsplit(line.decode().split()[1]).path)
            if path.startswith("/admin/"):
                answer = await self.administer(path, await reader.readexactly(int(headers["content-length"] or 0)))
                writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(answer).encode())
            elif line.startswith(b"OPTIONS ") and "origin" in headers and "access-control-request-method" in headers:
                writer.write(preflight(headers))
            elif name := self.route(path):
                await self.forward(name, line.decode(), headers, reader, writer)
            else:
                writer.write(b"HTTP/1.0 404 Not Found\r\n\r\n")

    async def administer(self, path, body):
        if path == "/admin/status":
            contexts = len(self.runtime.http_v2.http_coordinator._context_references)
            return {"triggers": self.triggers, "invoked": self.invoked, "contexts": contexts}
        return await self.invoke(path.rpartition("/")[2], Message(**json.loads(body)), str(uuid.uuid4()))

    async def forward(self, name, line, headers, reader, writer):
        self.invoked.append(name)
        invocation_id = str(uuid.uuid4())
        added = {"host": self.worker.netloc, "connection": "close", "x-ms-invocation-id": invocation_id}
        fields = [(key, value) for key, value in headers.items() if key.lower() not in added] + list(added.items())
        from_worker, to_worker = await asyncio.open_connection(self.worker.hostname, self.worker.port)
        to_worker.write("\r\n".join([line, *map(": ".join, fields), "", ""]).encode("latin-1"))
        http = Message(method=line.split()[0], url="", headers={}, params={}, query={}, body=Message())
        invocation = self.invoke(name, Message(http=http), invocation_id)
        await asyncio.gather(invocation, copy(reader, to_worker), copy(from_worker, writer))


def preflight(headers):
    """On Flex Consumption no preflight reaches the app. The host answers it from the site's own list of origins."""
    origins, lines = json.loads(os.environ.get("CORS_ALLOWED_ORIGINS", "[]")), ["HTTP/1.0 204 No Content"]
    if origins == ["*"] or headers["origin"] in origins:
        lines += [
            f"Access-Control-Allow-Origin: {'*' if origins == ['*'] else headers['origin']}",
            f"Access-Control-Allow-Methods: {headers['access-control-request-method']}",
            f"Access-Control-Allow-Headers: {headers.get('access-control-request-headers', '')}",
        ]
    return "\r\n".join([*lines, "", ""]).encode()


async def copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
            await writer.drain()


async def main(port, directory, runtime_directory):
    sys.path[:0] = [directory, f"{directory}/.python_packages/lib/site-packages", runtime_directory]
    host = Host(importlib.import_module("azure_functions_runtime"))
    await host.start(directory)
    server = await asyncio.start_server(host.serve, "127.0.0.1", int(port))
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
