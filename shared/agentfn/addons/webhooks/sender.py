"""Posting JSON to a receiver that may be slow, dead or hostile."""

import asyncio
import functools
import ssl
from collections.abc import Mapping
from weakref import WeakValueDictionary

import httpx2

from agentfn import Unavailable, is_loopback

_SECONDS = 10
_AT_ONCE = 8
"""The posts that one instance has under way to one receiver. A worker has more slots, so turns always find one."""
_WAIT_SECONDS = 1
_URL_LENGTH = 2000


class WebhookSender:
    def __init__(self) -> None:
        self._slots: WeakValueDictionary[tuple[int, str], asyncio.Semaphore] = WeakValueDictionary()

    @staticmethod
    def host_of(url: str) -> str:
        """The host that a post to this address would reach. Raises `ValueError`, with the rule, if none may be sent."""
        try:
            parsed = httpx2.URL(url)
            host = parsed.raw_host.decode("ascii")
        except (httpx2.InvalidURL, TypeError, UnicodeError):
            parsed, host = httpx2.URL(), ""
        if not host or parsed.scheme not in ("http", "https") or not 0 < (parsed.port or 1) < 65536 or " " in url:
            raise ValueError("must be an address such as https://example.com/hook")
        if len(url) > _URL_LENGTH:
            raise ValueError(f"is past the limit of {_URL_LENGTH:,} characters")
        if parsed.userinfo:
            raise ValueError("must have no user name or password")
        if parsed.scheme == "http" and not is_loopback(host):
            raise ValueError("must use https; plain http is allowed only on loopback")
        return host

    async def post(self, url: str, body: bytes, headers: Mapping[str, str]) -> None:
        """Raises `Unavailable` unless the answer is 2xx. It follows no redirect, and its error names only the host."""
        host = self.host_of(url)
        request = httpx2.Request(
            "POST", url, content=body, headers={"content-type": "application/json", "user-agent": "agentfn", **headers}
        )
        slots = self._slots.setdefault((id(asyncio.get_running_loop()), url), asyncio.Semaphore(_AT_ONCE))
        try:
            await asyncio.wait_for(slots.acquire(), _WAIT_SECONDS)
        except TimeoutError:
            raise Unavailable(f"{host} has yet to answer {_AT_ONCE} earlier posts.") from None
        try:
            async with asyncio.timeout(_SECONDS):
                response = await _send(request)
        except TimeoutError:
            raise Unavailable(f"{host} gave no answer in {_SECONDS} seconds.") from None
        except (httpx2.TransportError, OSError) as error:
            raise Unavailable(f"{host} could not be reached ({type(error).__name__}).") from None
        finally:
            slots.release()
        if not response.is_success:
            asked = response.headers.get("retry-after", "")
            wait = int(asked) if asked.isascii() and asked.isdecimal() and len(asked) < 10 else None
            note = " Redirects are not followed." if response.is_redirect else ""
            raise Unavailable(f"{host} answered HTTP {response.status_code}.{note}", retry_after=wait)


async def _send(request: httpx2.Request) -> httpx2.Response:
    """The answer's body is never read. A transport, unlike a client, does not log the address, which may be secret."""
    async with httpx2.AsyncHTTPTransport(verify=_tls()) as transport:
        response = await transport.handle_async_request(request)
        await response.aclose()
        return response


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
