"""The calls that `agentfn doctor --url` makes. Each failure becomes a `SetupError` that says what to change."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import httpx2

from agentfn import SetupError
from agentfn_serve.cli.remote import TOKEN_VARIABLE

Headers = dict[bytes, bytes]

_LOG = "Read the deployment's log, or run `agentfn doctor` with its settings."
_ADVICE = {
    401: f"Put a key of AGENTFN_API_KEYS, or a token for AGENTFN_AUDIENCE, in ${TOKEN_VARIABLE}.",
    403: "Check the token's scopes against AGENTFN_SCOPES, and the app's `authorize` and `before_turn`.",
    404: "If the thread was just made, instances do not share a store. Give them all the same AGENTFN_STORE.",
    429: "Wait, or raise the limit that it names.",
    502: f"Check the model's variables, such as OPENAI_API_KEY and OPENAI_MODEL. {_LOG}",
    503: f"Check that the store is there, and that the app may use it. {_LOG}",
    504: "Check that the app can reach its model, and that AGENTFN_TURN_SECONDS gives it time.",
}


class Deployment:
    def __init__(self, http: httpx2.AsyncClient, caller: Headers) -> None:
        self.caller = caller
        self.threads: list[str] = []
        """Those that were made here."""
        self.making: list[asyncio.Task[str]] = []
        self._http = http

    @contextlib.asynccontextmanager
    async def open(self, method: str, path: str, headers: Headers, body: Any = None) -> AsyncIterator[httpx2.Response]:
        try:
            async with self._http.stream(method, path, headers=headers, json=body) as response:
                yield response
        except httpx2.RequestError as error:
            raise SetupError(
                f"The connection failed ({str(error) or type(error).__name__}). Check the address, that the app is "
                "running, and the time limits of any proxy."
            ) from None

    async def send(self, method: str, path: str, headers: Headers, body: Any = None) -> httpx2.Response:
        async with self.open(method, path, headers, body) as response:
            await response.aread()
            return response

    async def call(self, method: str, path: str, body: Any = None) -> Any:
        """The JSON of a request that must succeed."""
        response = await self.send(method, path, self.caller, body)
        if response.status_code == 200:
            with contextlib.suppress(ValueError):
                return response.json()
        raise failure(response)

    async def new_thread(self) -> str:
        """The request goes on if its check is stopped, so that the thread's id is known and it can be deleted."""
        self.making.append(task := asyncio.create_task(self._make_thread()))
        return await asyncio.shield(task)

    async def _make_thread(self) -> str:
        self.threads.append(thread := (await self.call("POST", "/v1/conversations", {}))["id"])
        return str(thread)


def failure(response: httpx2.Response) -> SetupError:
    status = response.status_code
    try:
        return SetupError(f"HTTP {status}: {response.json()['error']['message'][:300]} {_ADVICE.get(status, _LOG)}")
    except (ValueError, LookupError, TypeError):
        pass
    if response.is_redirect:
        place = response.headers.get("location", "").partition("?")[0][:200]
        advice = f"It leads to {place}. Pass the app's own address."
    elif status >= 500:
        advice = f"The app may have refused to start. {_LOG}"
    elif status in (401, 403):
        advice = "A gateway in front of the app refused it. Pass a token that the gateway accepts."
    else:
        advice = "Check the address and its path, and any proxy in front of the app."
    return SetupError(f"HTTP {status}, and the answer is not agentfn's. {advice}")


def require_completed(response: Any) -> None:
    """`response` is a turn in the form of the Responses API."""
    if response["status"] not in ("completed", "incomplete"):
        reason = (response.get("error") or {}).get("message", "")
        raise SetupError(f"The turn is {response['status']}. {reason[:300]} {_ADVICE[502]}")
