"""The model's server, and the gates that hold its answers."""

import asyncio
import base64
import json
import re
import threading
import time
from collections import Counter
from urllib.parse import urlsplit

from tests.support.model import anthropic, chat, gemini, responses
from tests.support.model.errors import error_reply
from tests.support.model.script import Refusal, Request, decide
from tests.support.process import wait_until
from tests.support.web import WebServer

APIS = {
    "completions": ("chat", chat),
    "responses": ("responses", responses),
    "messages": ("anthropic", anthropic),
    **dict.fromkeys(("generateContent", "streamGenerateContent"), ("gemini", gemini)),
}
_FILES = re.compile(r'"(?:url|image_url|file_url|file_uri|fileUri|file_data|data)": ?"([^"]{1,200})"(?!, ?"title)')
_CORRUPT = base64.b64encode(b"corrupt")[:8].decode()


class Gate:
    """Holds every answer that names it, until released. After that it stays open."""

    def __init__(self):
        self._open = threading.Event()
        self._arrived, self._left = [], []

    @property
    def arrivals(self):
        return len(self._arrived)

    def wait(self, count=1):
        """Block until this many answers have reached the gate."""
        wait_until(lambda: self.arrivals >= count, f"{count} answers to reach the gate")

    async def reached(self, count=1):
        """`wait`, for a test whose event loop must keep running."""
        await asyncio.to_thread(self.wait, count)

    def wait_abandoned(self, count=1):
        """Block until this many clients have hung up at the gate."""
        wait_until(lambda: len(self._left) >= count, f"{count} clients to hang up at the gate")

    def release(self):
        self._open.set()

    def hold(self, exchange):
        self._arrived.append(exchange)
        while not self._open.wait(0.02):
            if exchange.client_left():
                self._left.append(exchange)
                raise ConnectionAbortedError


class Model(WebServer):
    """`requests` holds all that it was sent, and `refusals` the reason for each invalid transcript."""

    def __init__(self, port=0, record=True):
        self.requests, self.refusals, self.expired = [], [], set()
        self.context = None
        """How many tokens a prompt may have."""
        self._record, self._gates, self._failures = record, {}, Counter()
        super().__init__(self._answer, port)
        self.base_url = f"{self.url}/v1"
        self.env = {"OPENAI_BASE_URL": self.base_url, "OPENAI_API_KEY": "model-key", "OPENAI_MODEL": "test-model"}

    def gate(self, name):
        return self._gates.setdefault(name, Gate())

    def reset(self):
        """Let every held answer go, and forget everything."""
        for gate in list(self._gates.values()):
            gate.release()
        for memory in (self.requests, self.refusals, self.expired, self._gates, self._failures):
            memory.clear()
        self.context = None

    def env_for(self, api, model="test-model"):
        """The variables with which `model_client()` reaches this server through one wire format."""
        names = {
            "chat": ("OPENAI_BASE_URL", "OPENAI_API_KEY", "OPENAI_MODEL"),
            "responses": ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_MODEL"),
            "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_MODEL"),
            "gemini": ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", "GEMINI_MODEL"),
        }
        return dict(zip(names[api], (self.base_url if api == "chat" else self.url, "model-key", model), strict=True))

    def _answer(self, exchange):
        path = urlsplit(exchange.path).path
        name, api = APIS.get(re.split("[/:]", path)[-1], ("chat", None))
        try:
            if api is None:
                raise Refusal(f"Nothing is served at {exchange.path}.", 404, fair=True)
            request = self._read(exchange, name, api)
            answer = decide(request, self._failures)
        except Refusal as refusal:
            self.refusals += [] if refusal.fair else [str(refusal)]
            return exchange.reply_json(*error_reply(name, refusal))
        if answer.stall:
            self.gate("stall").hold(exchange)
        if answer.end == "html":
            return exchange.reply(200, b"<html><body>Sign in</body></html>", [("content-type", "text/html")])
        tokens = self._paced(answer, exchange)
        if request.streamed:
            return exchange.reply_stream(
                200, api.stream(request, answer, tokens), [("content-type", "text/event-stream")]
            )
        return exchange.reply_json(200, api.whole(request, answer, tokens))

    def _read(self, exchange, name, api):
        body = json.loads(exchange.body)
        headers = {key.lower(): value for key, value in exchange.headers.items()}
        model = body.get("model") or exchange.path.partition(":")[0].rpartition("/")[2]
        streamed = bool(body.get("stream")) or "streamGenerateContent" in exchange.path
        request = Request(name, exchange.path, headers, body, list(api.transcript(body)), model, streamed)
        if self._record:
            self.requests.append(request)
        api.check(request)
        for file in _FILES.findall(exchange.body.decode()):
            if file.startswith("http") and ("expired" in file or file in self.expired):
                raise Refusal("", kind="link", fair=True, url=file)
            if _CORRUPT in file:
                raise Refusal("", kind="file", fair=True)
        if self.context and request.tokens > self.context:
            raise Refusal("", kind="context", fair=True, limit=self.context, used=request.tokens)
        return request

    def _paced(self, answer, exchange):
        if not answer.tokens:
            return
        yield answer.tokens[0]
        if answer.gate:
            self.gate(answer.gate).hold(exchange)
        if answer.cut:
            raise ConnectionAbortedError
        for token in answer.tokens[1:]:
            if answer.delay:
                time.sleep(answer.delay)
            yield token
