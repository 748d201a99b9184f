"""Stops a request's handler when its client leaves, or stalls on a large reply whose memory is needed."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentfn import MemoryShare

_LARGE_BYTES = 256 * 1024
_PIECE_BYTES = 64 * 1024


class Connection:
    """Once the body has been read, it listens for the disconnect that the handler is too busy to hear."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self.started = False
        """The response has begun, so its status can no longer change."""
        self._receive, self._send = receive, send
        self._finished = False
        self._leaving = asyncio.timeout(None)
        self._listener: asyncio.Task[Message] | None = None
        self._share: MemoryShare | None = None

    async def serve(self, app: ASGIApp, scope: Scope) -> None:
        loop = asyncio.get_running_loop()
        try:
            async with self._leaving:
                if scope["method"] == "GET":
                    self._listen()
                with MemoryShare(lambda: loop.call_soon_threadsafe(self._drop)) as self._share:
                    await app(scope, self.receive, self.send)
        except (TimeoutError, ClientDisconnect) as error:
            if not (self._leaving.expired() or self.started or isinstance(error, ClientDisconnect)):
                raise
        finally:
            self._finished, self._share = True, None
            if self._listener:
                self._listener.cancel()
                self._listener = None  # Its traceback refers to this object, and so makes a cycle.

    async def receive(self) -> Message:
        if self._listener:
            return await asyncio.shield(self._listener)
        message = await self._receive()
        if message["type"] == "http.request" and not message.get("more_body"):
            self._listen()
        return message

    async def send(self, message: Message) -> None:
        self.started = True
        try:
            if self._share and len(body := message.get("body", b"")) >= _LARGE_BYTES:
                await self._send_in_pieces(body, self._share)
                message = {**message, "body": b""}
            self._finished = message["type"] == "http.response.body" and not message.get("more_body")
            await self._send(message)
        except OSError:  # How newer servers say that the client has gone.
            raise ClientDisconnect from None

    async def _send_in_pieces(self, body: bytes, share: MemoryShare) -> None:
        """A server copies all that it is given, and would keep that for as long as the client does not read."""
        for start in range(0, len(body), _PIECE_BYTES):
            share.sending(len(body))
            piece = body[start : start + _PIECE_BYTES]
            await self._send({"type": "http.response.body", "body": piece, "more_body": True})
        share.sent()

    def _drop(self) -> None:
        if not (self._finished or self._leaving.expired()):
            self._leaving.reschedule(0)

    def _listen(self) -> None:
        async def listen() -> Message:
            message = await self._receive()
            while message.get("more_body"):  # The body of a GET, which nothing reads.
                message = await self._receive()
            if message["type"] != "http.disconnect":
                message = await self._receive()
            if message["type"] == "http.disconnect" and not self._finished:
                self._leaving.reschedule(0)
            return message

        self._listener = asyncio.create_task(listen())
