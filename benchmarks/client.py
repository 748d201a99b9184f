"""A caller of `/v1/responses` that checks each answer, so that no host looks fast by doing less."""

import io
import json
import time
import uuid

import aiohttp

from benchmarks.apps import text

MODEL = "bench"


class Failed(Exception):
    """A host gave an error, or a wrong answer."""


class Thread:
    """Continues by `previous_response_id` or, if `named`, by `conversation`. `fields` go into every request."""

    def __init__(self, named=False, model=MODEL, stream=False, **fields):
        self.turns, self.model, self.stream, self.name = 0, model, stream, uuid.uuid4().hex
        self._fields = fields | ({"conversation": self.name} if named else {})

    async def ask(self, server, input):
        """The whole response."""
        body = {"model": self.model, "input": input, "stream": self.stream, **self._fields}
        content = await send(server, "/v1/responses", body)
        response = events(content)[-1]["response"] if self.stream else json.loads(content)
        if response["status"] != "completed":
            raise Failed(f"A response is {response['status']}: {response['error']}")
        if "conversation" not in self._fields:
            self._fields["previous_response_id"] = response["id"]
        return response

    async def say(self, server, input):
        """The answer's text. Other ways to reach an agent override this."""
        return (await self.ask(server, input))["output"][-1]["content"][0]["text"]

    async def turn(self, server, history_turns=None, input=None):
        """Take a turn, and return when it was sent and when the model was called."""
        sent = time.time()
        seen, called, _ = (await self.say(server, input or text.message())).split(" ", 2)
        expected = min(self.turns, history_turns or self.turns) + 1
        if int(seen) != expected:
            raise Failed(f"In turn {self.turns + 1}, the model saw {seen} user messages instead of {expected}.")
        self.turns += 1
        return sent, float(called)

    async def grow(self, server, turns, history_turns=None):
        while self.turns < turns:
            await self.turn(server, history_turns)
        return self


async def stream(server, tokens, seconds=0):
    """Read one streamed answer, and return a function that checks it, to be called once the timing is over."""
    body = await send(server, "/v1/responses", {"model": MODEL, "input": f"stream {tokens} {seconds}", "stream": True})

    def check():
        sent = events(body)
        said = "".join(event["delta"] for event in sent if event["type"] == "response.output_text.delta")
        if len(said.split()) != tokens or sent[-1]["type"] != "response.completed":
            raise Failed(f"A stream gave {len(said.split())} of {tokens} tokens, and ended with {sent[-1]['type']}.")

    return check


def is_whole(outcome):
    """Whether a stream finished. `outcome` is the function that checks it, or the error that reading it raised."""
    try:
        if isinstance(outcome, BaseException):
            raise outcome
        outcome()
    except (Failed, aiohttp.ClientError, TimeoutError):
        return False
    return True


async def warm_up(server):
    await Thread().grow(server, 5)
    (await stream(server, 10))()
    return server


def expect(found, wanted):
    if found != wanted:
        raise Failed(f"Expected {wanted!r}, and got {found!r}.")


def events(content):
    return [json.loads(line[5:]) for line in content.splitlines() if line.startswith(b"data: {")]


async def send(server, path, body=None, headers=None):
    """With no body, it is a GET."""
    data = None if body is None else io.BytesIO(json.dumps(body, ensure_ascii=False).encode())
    headers = {"content-type": "application/json", **(headers or {})}
    async with server.http.request("POST" if data else "GET", server.url + path, data=data, headers=headers) as reply:
        content = await reply.read()
    if reply.status != 200:
        raise Failed(f"{reply.status} {content[:300]!r}\n{server.process.logs[-2000:]}")
    return content
