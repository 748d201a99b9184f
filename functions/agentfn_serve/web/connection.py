"""Stops a request's handler when its client leaves, or stalls on a large body or reply whose memory is needed."""

import asyncio
import functools

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentfn import MemoryShare, Unavailable

_LARGE_BYTES = 256 * 1024
_PIECE_BYTES = 64 * 1024


class Connection:
    """Once the body has been read, it listens for the disconnect that the handler is too busy to hear."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self.started = False
        """The response has begun, so its status can no longer change."""
        self._receive, self._send = receive, send
        self._finished = self._dropped = False
        self._received = self._next_piece = 0
        self._leaving = asyncio.timeout(None)
        self._listener: asyncio.Task[Message] | None = None

    async def serve(self, app: ASGIApp, scope: Scope) -> None:
        try:
            async with self._leaving:
                if scope["method"] == "GET":
                    self._listen()
                await app(scope, self.receive, self.send)
        except (TimeoutError, ClientDisconnect) as error:
            if self._dropped and not self.started:
                message = "The body stalled while other requests needed its memory. Send it again."
                raise Unavailable(message, code="memory_full") from None
            if not (self._leaving.expired() or self.started or isinstance(error, ClientDisconnect)):
                raise
        finally:
            self._finished = True
            if self._listener:
                self._listener.cancel()
                self._listener = None  # Its traceback refers to this object, and so makes a cycle.

    async def receive(self) -> Message:
        if self._listener:
            return await asyncio.shield(self._listener)
        share = MemoryShare.current()
        if share and self._received >= self._next_piece:
            self._next_piece = self._received + _PIECE_BYTES
            self._wait_for_client(share)
        message = await self._receive()
        self._received += len(message.get("body", b""))
        if message["type"] == "http.request" and not message.get("more_body"):
            if share:
                share.waiting_for_client(None)
            self._listen()
        return message

    async def send(self, message: Message) -> None:
        self.started = True
        try:
            if len(body := message.get("body", b"")) >= _LARGE_BYTES and (share := MemoryShare.current()):
                await self._send_in_pieces(body, share)
                message = {**message, "body": b""}
            self._finished = message["type"] == "http.response.body" and not message.get("more_body")
            await self._send(message)
        except OSError:  # How newer servers say that the client has gone.
            raise ClientDisconnect from None

    async def _send_in_pieces(self, body: bytes, share: MemoryShare) -> None:
        """A server copies all that it is given, and would keep that for as long as the client does not read."""
        share.sending(len(body))
        for start in range(0, len(body), _PIECE_BYTES):
            self._wait_for_client(share)
            piece = body[start : start + _PIECE_BYTES]
            await self._send({"type": "http.response.body", "body": piece, "more_body": True})
        share.waiting_for_client(None)
        share.sending(0)

    def _wait_for_client(self, share: MemoryShare) -> None:
        share.waiting_for_client(functools.partial(asyncio.get_running_loop().call_soon_threadsafe, self._drop))

    def _drop(self) -> None:
        if not (self._finished or self._leaving.expired()):
            self._dropped = True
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
