"""A small HTTP server on a thread, for the stand-ins."""

import contextlib
import json
import logging
import select
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.process import Service


class Exchange(BaseHTTPRequestHandler):
    """One request (`command`, `path`, `headers`, `body`), and the ways to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def dispatch(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.answer(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = dispatch

    def reply(self, status, body=b"", headers=()):
        self._begin(status, [*headers, ("content-length", len(body))])
        self.wfile.write(body)

    def reply_json(self, status, value, headers=()):
        self.reply(status, json.dumps(value).encode(), [*headers, ("content-type", "application/json")])

    def reply_stream(self, status, chunks, headers=()):
        self._begin(status, [*headers, ("transfer-encoding", "chunked")])
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def client_left(self):
        # A client that is waiting for its answer sends nothing, so anything to read is the end of the stream.
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        return bool(poller.poll(0))

    def log_message(self, *_):
        pass

    def _begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, str(value))
        self.end_headers()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        # Not to standard error, which a later test may be reading.
        logging.getLogger(__name__).exception("A stand-in failed.")


class WebServer(Service):
    """Calls `answer(exchange)` for each request, on that connection's thread."""

    def __init__(self, answer, port=0):
        self._listener = _Listener(("127.0.0.1", port), Exchange)
        self._listener.answer = answer
        self.port = self._listener.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._listener.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        self._listener.shutdown()
        self._listener.server_close()
