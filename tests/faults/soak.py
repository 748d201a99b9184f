"""Real servers on one store, killed and frozen at random, while clients use them through the OpenAI SDK."""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import httpx2
import openai

from tests.faults.audit import require
from tests.faults.soak_check import Exchange, check
from tests.support.azurite import Azurite
from tests.support.environment import DUMMY_CLOUD, is_setting
from tests.support.moto import Moto
from tests.support.platforms import provisioned
from tests.support.postgres import Postgres
from tests.support.server import Server

KEYS = {owner: f"key-of-{owner}-0123456789abcdef0123456789" for owner in ("alice", "bob")}
LEASE, SERVERS, CLIENTS = 2, 3, 6
MOST_EXCHANGES = 20_000
_A_THREAD = 30
"""Both owners move on to a new thread name after this many exchanges."""


class Soak:
    def __init__(self, store_env, folder, rate, database=None):
        """A `database` is crashed and started again halfway."""
        self._database = database
        self._refunds = Path(folder, "refunds")
        self._refunds.touch()
        self._env = provisioned(store_env) | {
            "AGENTFN_API_KEYS": ",".join(f"{owner}={key}" for owner, key in KEYS.items()),
            "AGENTFN_LEASE_SECONDS": str(LEASE),
            "SOAK_REFUNDS": str(self._refunds),
        }
        self._rate, self._numbers, self._servers, self._started = rate, itertools.count(), [], []
        self._sdk = openai.AsyncOpenAI(api_key="unset", base_url="http://127.0.0.1:9", max_retries=0, timeout=90)
        self.exchanges, self.counts = [], Counter()

    async def run(self, seconds):
        """Lasts until the time is up, and at least until a server has been killed and one frozen."""
        try:
            self._servers += await asyncio.gather(*(asyncio.to_thread(self._start) for _ in range(SERVERS)))
            async with asyncio.timeout(seconds + 160), asyncio.TaskGroup() as tasks:
                turmoil = tasks.create_task(self._turmoil(time.monotonic() + seconds))
                for _ in range(CLIENTS):
                    tasks.create_task(self._client(turmoil))
            for owner, thread in {(each.owner, each.thread) for each in self.exchanges if each.approve is None}:
                await self._send(self._exchange(owner, thread), tries=10, conversation=thread)
        finally:
            await self._sdk.close()
            for server in self._started:
                server.kill()
        refunds = self._refunds.read_text().split()
        check(self.exchanges, refunds)
        require(not any("secret-" in server.logs for server in self._started), "Nothing lingers: a log holds a prompt.")
        completed = sum(bool(each.texts) for each in self.exchanges)
        return Counter(exchanges=len(self.exchanges), completed=completed, refunds=len(refunds)) + self.counts

    def _start(self):
        self._started.append(server := Server("tests.faults.soak_app:host", self._env))
        return server

    async def _turmoil(self, until):
        halfway = (time.monotonic() + until) / 2
        while time.monotonic() < until or not (self.counts["kills"] and self.counts["freezes"]):
            await asyncio.sleep(random.uniform(0.3, 2))
            if self._database and time.monotonic() > halfway and not self.counts["database restarts"]:
                self.counts["database restarts"] += 1
                await asyncio.to_thread(self._database.crash)
                await asyncio.sleep(random.uniform(0.5, 2) * LEASE)
                await asyncio.to_thread(self._database.start)
            server = random.choice(self._servers)
            if self.counts["kills"] < self.counts["freezes"]:
                self.counts["kills"] += 1
                self._servers.remove(server)
                server.kill()
                self._servers.append(await asyncio.to_thread(self._start))
            else:
                self.counts["freezes"] += 1
                server.freeze()
                await asyncio.sleep(random.uniform(0.5, 2) * LEASE)
                server.thaw()

    async def _client(self, turmoil):
        while not turmoil.done() and len(self.exchanges) < MOST_EXCHANGES:
            owner, thread = random.choice([*KEYS]), f"thread-{len(self.exchanges) // _A_THREAD}"
            if random.random() < 0.2:
                await self._approve(owner)
            else:
                await self._send(self._exchange(owner, thread), random.choice((1, 4)), conversation=thread)
            await asyncio.sleep(random.uniform(0, 2 * CLIENTS / self._rate))

    def _exchange(self, owner, thread, tag=None, approve=None):
        tag = tag or f"{owner}-{next(self._numbers)}"
        self.exchanges.append(exchange := Exchange(owner, thread, tag, time.monotonic(), approve))
        return exchange

    async def _approve(self, owner):
        """The same approval is answered three times at once, and not always alike."""
        tag = f"{owner}-{next(self._numbers)}"
        try:
            paused = await self._api(owner).create(model="clerk", input=f"{tag} secret-{tag} refund")
        except openai.APIError as error:
            self._note(error)
            return

        def answer(approve):
            item = {"type": "mcp_approval_response", "approval_request_id": paused.output[-1].id, "approve": approve}
            return self._send(self._exchange(owner, "", tag, approve), 4, input=[item], previous_response_id=paused.id)

        await asyncio.gather(*(answer(random.random() < 0.8) for _ in range(3)))

    async def _send(self, exchange, tries, **body):
        """A request that may be tried again has a retry key, and is sometimes sent twice at once."""
        body = {"model": "clerk", "input": f"{exchange.tag} secret-{exchange.tag}", **body}
        body["extra_headers"] = {"Idempotency-Key": f"key-{next(self._numbers)}"} if tries > 1 else {}
        style = random.choice((self._plain, self._plain, self._streamed, self._background))

        async def client():
            for _ in range(tries):
                try:
                    response = await style(exchange.owner, body)
                except (openai.APIError, httpx2.TransportError) as error:
                    if not self._note(error):
                        return
                else:
                    if response and response.status == "completed":
                        exchange.texts.append(response.output_text)
                        exchange.ended = exchange.ended or time.monotonic()
                        return
                    self.counts["failed responses"] += 1
                exchange.in_doubt = True
                await asyncio.sleep(0.3)

        await asyncio.gather(*(client() for _ in range(2 if tries > 1 and random.random() < 0.3 else 1)))

    async def _plain(self, owner, body):
        return await self._api(owner).create(**body)

    async def _streamed(self, owner, body):
        events = [event async for event in await self._api(owner).create(**body, stream=True)]
        return getattr(events[-1], "response", None) if events else None

    async def _background(self, owner, body):
        response, give_up = await self._api(owner).create(**body, background=True), time.monotonic() + 120
        self.counts["background turns"] += 1
        while response.status in ("queued", "in_progress"):
            require(time.monotonic() < give_up, "Background turns end:", response.id, "is still", response.status)
            await asyncio.sleep(0.3)
            with contextlib.suppress(openai.APIConnectionError, openai.InternalServerError):
                response = await self._api(owner).retrieve(response.id)
        return response

    def _api(self, owner):
        url = f"{random.choice(self._servers).url}/v1"
        return self._sdk.with_options(base_url=url, api_key=KEYS[owner]).responses

    def _note(self, error):
        """Whether the error leaves the outcome in doubt. Only a busy thread or an earlier answer may refuse."""
        status = getattr(error, "status_code", None)
        self.counts[f"HTTP {status}" if status else "broken connections"] += 1
        require(status in (None, 409, 503), "A valid request got", repr(error))
        return status != 409


def main():
    stores = ("sqlite", "postgres", "azure", "dynamodb")
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--store", choices=stores, action="append", help="default: each of them, in turn")
    parser.add_argument("--seconds", type=float, default=300, help="for each store (default: 300)")
    parser.add_argument("--rate", type=float, default=8, help="the most requests a second, about (default: 8)")
    arguments = parser.parse_args()
    for name in [*filter(is_setting, os.environ)]:  # Only local stores, whatever account this shell has.
        del os.environ[name]
    os.environ.update(DUMMY_CLOUD)
    for store in arguments.store or stores:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            env, service = {"AGENTFN_STORE": f"sqlite:{folder}/state.db"}, None
            if kind := {"postgres": Postgres, "azure": Azurite, "dynamodb": Moto}.get(store):
                service = stack.enter_context(kind())
                env = service.store_env()
            soak = Soak(env, folder, arguments.rate, service if store == "postgres" else None)
            counts = asyncio.run(soak.run(arguments.seconds))
        print(f"{store}: the promises held.", ", ".join(f"{count:,} {name}" for name, count in counts.items()))


if __name__ == "__main__":
    main()
