"""Calls to the Bot API."""

import asyncio
import functools
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any, Self
from urllib.parse import quote, urlsplit

import httpx2
import msgspec
from msgspec import Struct

from agentfn import TurnFailed, Unavailable
from agentfn_serve.telegram_settings import TelegramSettings

_TRIES = 3
_PATIENCE_SECONDS = 5
"""A longer wait is the queue's, where it costs nothing."""
_tls = functools.cache(httpx2.create_ssl_context)


class Rejected(TurnFailed):
    """Telegram will refuse the same call again."""


class _Parameters(Struct):
    retry_after: float | None = None


class _Answer(Struct):
    ok: bool
    result: Any = None
    description: str = ""
    parameters: _Parameters = msgspec.field(default_factory=_Parameters)


class BotApi:
    """Raises `Unavailable` for what may pass, and `Rejected` for what will not. Neither holds the token."""

    def __init__(self, settings: TelegramSettings) -> None:
        self._token, self._origin = settings.token or "", settings.api
        secure = self._origin.startswith("https:")  # Plain HTTP is loopback, which no proxy should see.
        self._client = httpx2.AsyncClient(verify=_tls(), trust_env=secure, timeout=httpx2.Timeout(20, connect=5))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def call(self, method: str, parameters: Mapping[str, Any], upload: tuple[str, bytes] | None = None) -> Any:
        """Waits out a short 429. `upload` is a document's name and bytes."""
        for _ in range(_TRIES - 1):
            try:
                return await self.call_once(method, parameters, upload)
            except Unavailable as error:
                if error.retry_after is None or error.retry_after > _PATIENCE_SECONDS:
                    raise
                await asyncio.sleep(error.retry_after)
        return await self.call_once(method, parameters, upload)

    async def call_once(
        self, method: str, parameters: Mapping[str, Any], upload: tuple[str, bytes] | None = None
    ) -> Any:
        body: dict[str, Any] = {"json": parameters}
        if upload:
            form = {name: msgspec.json.encode(value).decode() for name, value in parameters.items()}
            body = {"data": form, "files": {"document": upload}}
        try:
            response = await self._client.send(self._request("POST", "bot", method, **body))
            answer = msgspec.json.decode(response.content, type=_Answer)
        except (httpx2.HTTPError, ValueError) as error:
            raise _unreachable(method, error) from None
        if answer.ok:
            return answer.result
        reason = f"Telegram refused {method}: {answer.description.replace(self._token, '…')[:200]}."
        if response.status_code == 429 or response.status_code >= 500:
            raise Unavailable(reason, retry_after=answer.parameters.retry_after)
        if response.status_code in (401, 404):
            reason += " Check AGENTFN_TELEGRAM_TOKEN."
        raise Rejected(reason)

    async def username(self) -> str:
        return str((await self.call_once("getMe", {}))["username"])

    async def download(self, file_id: str, limit: int) -> bytes | None:
        """A file's bytes, or `None` if it has more than `limit`."""
        path = (await self.call("getFile", {"file_id": file_id})).get("file_path", "")
        data = bytearray()
        try:
            async with aclosing(await self._client.send(self._request("GET", "file/bot", path), stream=True)) as body:
                async for chunk in body.raise_for_status().aiter_bytes():
                    data += chunk
                    if len(data) > limit:
                        return None
        except httpx2.HTTPError as error:
            raise _unreachable("a download", error) from None
        return bytes(data)

    def _request(self, verb: str, prefix: str, path: str, **body: Any) -> httpx2.Request:
        # Logs and traces show a request's URL. The token is only in `target`, which replaces the path on the wire.
        path = quote(path)
        target = f"{urlsplit(self._origin).path}/{prefix}{self._token}/{path}".encode()
        url = f"{self._origin}/{prefix}/{path}"
        return self._client.build_request(verb, url, extensions={"target": target}, **body)


def _unreachable(what: str, error: Exception) -> Unavailable:
    return Unavailable(f"Telegram gave no usable answer to {what} ({type(error).__name__}).")
