"""`agentfn doctor --url`: checks a running deployment from outside, as a client."""

import argparse
import asyncio
import json
import os
import secrets
import time
from collections.abc import Awaitable
from typing import Any
from urllib.parse import urlsplit

import httpx2

from agentfn import Settings, SetupError, is_loopback, load_environment
from agentfn_serve.cli.chat_screen import harmless
from agentfn_serve.cli.doctor_client import Deployment, Headers, failure, require_completed
from agentfn_serve.cli.findings import Note, show
from agentfn_serve.cli.remote import as_user, base_url, bearer

OTHER_TOKEN_VARIABLE = "AGENT_OTHER_TOKEN"
CHECK_SECONDS = 48.0
_CLEAN_UP_SECONDS = 8
_POLL_SECONDS = 0.5
_NO_TOOLS = "This is an automatic check. Call no tool."
_STRANGER = "https://agentfn-doctor.invalid"
_SLOW = "Check that the app can reach its model and its store. If it was idle, run this again."
_NO_WORKER = (
    "No worker ended it. In containers, run `agentfn worker`, or `serve` without --no-worker. On Lambda, check the "
    "Worker function's log and its queue trigger. On Azure, check the queue trigger, or set alwaysReadyWorkers."
)


def run(arguments: argparse.Namespace) -> int:
    """Returns the number of failures."""
    load_environment()
    url = base_url(arguments)
    token, other_token = bearer(arguments.token), bearer(None, OTHER_TOKEN_VARIABLE)
    if (token or other_token) and url.startswith("http:") and not is_loopback(urlsplit(url).hostname):
        raise SetupError("Plain http would show the token to the network. Use the https address.")
    header, run_id = arguments.user_header or os.environ.get("AGENTFN_USER_HEADER"), secrets.token_hex(6)
    caller = token | as_user(f"doctor-{run_id}", header)
    other = (other_token or token) | as_user(f"doctor-{run_id}-other", header)
    listed = ",".join(arguments.origin) if arguments.origin else os.environ.get("AGENTFN_CORS_ORIGINS", "")
    origins = Settings.load({"AGENTFN_CORS_ORIGINS": listed}).cors_origins

    async def check_all() -> int:
        # A connection for each request, so that a load balancer spreads them over its instances.
        limits = httpx2.Limits(max_keepalive_connections=0)
        async with httpx2.AsyncClient(base_url=url, timeout=None, limits=limits) as http:
            return await _Checks(Deployment(http, caller), other, origins, arguments.target).run()

    return asyncio.run(check_all())


class _Checks:
    def __init__(self, deployment: Deployment, other: Headers, origins: tuple[str, ...], target: str | None) -> None:
        self._app, self._other, self._origins, self._target = deployment, other, origins, target
        self._deadline = asyncio.get_running_loop().time() + CHECK_SECONDS
        self._failures = 0
        self._private: list[str] = []
        """The paths of what the first user has stored."""

    async def run(self) -> int:
        if not await self._check("address", self._address(), "Check the address, and the deployment's log."):
            return self._failures
        try:
            await asyncio.gather(
                self._check("authentication", self._authentication()), self._check("cors", self._cors()), self._turns()
            )
        finally:
            if self._app.making:
                self._deadline = asyncio.get_running_loop().time() + _CLEAN_UP_SECONDS
                await self._check("clean-up", self._clean_up(), self._left_behind())
        return self._failures

    async def _turns(self) -> None:
        async def foreground() -> None:
            if await self._check("thread", self._thread()):
                await self._check("isolation", self._isolation())
            await self._check("streaming", self._streaming())  # Last, so that it does not time a cold start.

        if await self._check("credential", self._credential()):
            background = self._check("background", self._background(), _NO_WORKER)
            await asyncio.gather(foreground(), background)

    async def _check(self, name: str, check: Awaitable[str], if_slow: str = _SLOW) -> bool:
        try:
            async with asyncio.timeout_at(self._deadline):
                verdict, text = "ok", await check
        except Note as note:
            verdict, text = "note", str(note)
        except SetupError as error:
            verdict, text = "FAIL", str(error)
        except TimeoutError:
            verdict, text = "FAIL", f"Time ran out. {if_slow}"
        except (LookupError, TypeError, ValueError, AttributeError, httpx2.SSEError):
            verdict, text = "FAIL", "The answer is not agentfn's. Check the address, and any proxy that rewrites it."
        self._failures += verdict == "FAIL"
        show(verdict, name, " ".join(harmless(text).split()))
        return verdict == "ok"

    async def _address(self) -> str:
        response = await self._app.send("GET", "/health", self._app.caller)
        if response.status_code == 404:
            raise SetupError(
                "HTTP 404 for /health. Check the address and its path. On Azure, an app that refused to start "
                "answers this too: read its log."
            )
        if response.status_code != 200 or "json" not in response.headers.get("content-type", ""):
            raise failure(response)
        return "answers"

    async def _authentication(self) -> str:
        for who, headers in (("no credential", {}), ("a made-up key", bearer(secrets.token_hex(32)))):
            response = await self._app.send("GET", "/v1/models", headers)
            if response.is_success:
                raise SetupError(
                    f"A request with {who} gets in. Set AGENTFN_API_KEYS or AGENTFN_ISSUERS, make the app's "
                    "`authenticate` return None for it, and check that no proxy adds a credential."
                )
            if response.status_code not in (401, 403) and not response.is_redirect:  # A gateway's sign-in page.
                raise failure(response)
        return "a request with no credential, or a wrong one, is refused"

    async def _credential(self) -> str:
        models = (await self._app.call("GET", "/v1/models"))["data"]
        usable = {
            model["id"]: model["agentfn"]["kind"]
            for model in models
            if model["agentfn"]["stores"] and "responses" in (model["agentfn"]["protocols"] or ["responses"])
        }
        # A workflow may act on whatever it is sent, so one is used only by name.
        wanted = (self._target or "").strip().casefold()
        chosen = [name for name, kind in usable.items() if (name.casefold() == wanted if wanted else kind == "agent")]
        if not chosen:
            advice = f"Pass --target with one of: {', '.join(usable)}." if usable else "Add one, or check `authorize`."
            text = f"It is accepted, but no such agent keeps threads over Responses for it. {advice}"
            raise SetupError(text) if wanted or not models else Note(text)
        self._target = chosen[0]
        return f"is accepted, and turns go to {self._target}"

    def _turn(self, thread: str, text: str, **more: bool) -> dict[str, Any]:
        return {"model": self._target, "conversation": thread, "input": f"{_NO_TOOLS} {text}", **more}

    async def _thread(self) -> str:
        thread, word = await self._app.new_thread(), secrets.token_hex(4)
        texts = (f"The code is {word}. Say OK.", "Say the code.")
        for text in texts:
            require_completed(turn := await self._app.call("POST", "/v1/responses", self._turn(thread, text)))
        items = f"/v1/conversations/{thread}/items"
        if sum(item.get("role") == "user" for item in (await self._app.call("GET", items))["data"]) != len(texts):
            raise SetupError("The thread lacks one of its two turns. Give every instance the same AGENTFN_STORE.")
        self._private = [f"/v1/conversations/{thread}", items, f"/v1/responses/{turn['id']}"]
        remembered = ", and the model saw the first in the second" if word in json.dumps(turn["output"]) else ""
        return f"holds two turns{remembered}"

    async def _isolation(self) -> str:
        for path in self._private:
            response = await self._app.send("GET", path, self._other)
            if response.is_success:
                raise SetupError(
                    "Another user can read the thread. Pass the app's AGENTFN_USER_HEADER as --user-header, and check "
                    "that no proxy drops that header or caches answers. If the app's `authenticate` names the user "
                    f"itself, put a second person's token in ${OTHER_TOKEN_VARIABLE}."
                )
            if response.status_code != 404:
                raise failure(response)
        return "another user cannot read it"

    async def _streaming(self) -> str:
        body = self._turn(await self._app.new_thread(), "Count from 1 to 30.", stream=True)
        sent, arrivals, last = time.monotonic(), list[float](), dict[str, Any]()
        async with self._app.open("POST", "/v1/responses", self._app.caller, body) as response:
            if response.status_code != 200:
                await response.aread()
                raise failure(response)
            async for event in httpx2.EventSource(response, max_event_size=None):
                arrivals.append(time.monotonic())
                last = last if event.data == "[DONE]" else json.loads(event.data)
        if last.get("response", {}).get("status", "in_progress") == "in_progress":
            raise SetupError("The stream broke off before its turn ended. Raise the time limits of any proxy.")
        require_completed(last["response"])
        if "x-agentfn-buffered" in response.headers:
            raise Note("Lambda sends each stream whole, at its end. To stream tokens, deploy with Streaming=true.")
        # The first event is sent before the model is called, so the events should be about as far apart as it took.
        spread, took = arrivals[-1] - arrivals[0], last["response"]["agentfn"]["elapsed_ms"] / 1000
        if "content-length" in response.headers or (took > 0.3 and spread < took / 20):
            raise SetupError("The events came all at once. Turn off response buffering in the proxy or gateway.")
        if took <= 0.3:
            raise Note("The stream was whole, but the model was too quick to show whether a proxy holds it back.")
        return f"the first event came after {arrivals[0] - sent:.1f} s, and the rest over {spread:.1f} s"

    async def _background(self) -> str:
        body, sent = self._turn(await self._app.new_thread(), "Say OK.", background=True), time.monotonic()
        turn = await self._app.call("POST", "/v1/responses", body)
        while turn["status"] in ("queued", "in_progress"):
            await asyncio.sleep(_POLL_SECONDS)
            turn = await self._app.call("GET", f"/v1/responses/{turn['id']}")
        require_completed(turn)
        return f"a worker ended the turn in {time.monotonic() - sent:.1f} s"

    async def _cors(self) -> str:
        for origin in self._origins:
            if not await self._allows(_STRANGER if origin == "*" else origin):
                raise SetupError(
                    f"Pages of {origin} cannot call it. List that in the deployment's AGENTFN_CORS_ORIGINS. On Azure, "
                    "the site's own CORS list needs it too. No gateway may add CORS headers a second time."
                )
        if "*" not in self._origins and await self._allows(_STRANGER):
            advice = "Pages of any site may call it. Remove * from AGENTFN_CORS_ORIGINS, and from any gateway's list."
            raise SetupError(advice) if self._origins else Note(f"{advice} If you mean it, pass --origin '*'.")
        if not self._origins:
            return "an unknown site's pages may not call it; name yours with --origin to check them"
        return f"allows {', '.join(self._origins)}"

    async def _allows(self, origin: str) -> bool:
        """As a browser decides: the preflight and then the request itself must both name the origin."""
        page = {b"origin": origin.encode()}
        asking = {b"access-control-request-method": b"POST", b"access-control-request-headers": b"authorization"}
        preflight = await self._app.send("OPTIONS", "/v1/responses", page | asking)
        request = await self._app.send("GET", "/v1/models", page | self._app.caller)
        return (
            preflight.is_success
            and "authorization" in preflight.headers.get("access-control-allow-headers", "").lower()
            and all(each.headers.get("access-control-allow-origin") in (origin, "*") for each in (preflight, request))
        )

    async def _clean_up(self) -> str:
        """By id. Erasing the doctor's user would erase the whole caller wherever the user header is not honoured."""
        await asyncio.gather(*self._app.making, return_exceptions=True)
        paths = [f"/v1/conversations/{thread}" for thread in self._app.threads]
        results = await asyncio.gather(*(self._app.call("DELETE", path) for path in paths), return_exceptions=True)
        if errors := [result for result in results if isinstance(result, BaseException)]:
            raise SetupError(f"{errors[0]} {self._left_behind()}")
        return f"deleted the {len(paths)} threads that it made"

    def _left_behind(self) -> str:
        [user] = [value.decode() for name, value in self._app.caller.items() if name != b"authorization"]
        return f"These threads of the user {user} may remain: {', '.join(self._app.threads)}."
