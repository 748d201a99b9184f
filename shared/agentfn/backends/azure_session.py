"""The session that the Azure SDKs' own transport is given, to save CPU on each call."""

import ssl
import threading
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import requests
import urllib3
from requests.utils import should_bypass_proxies

from agentfn.backends import workers

# Azure's load balancers drop an idle connection in silence after four minutes.
_CONNECTION_SECONDS = 180


class PlainSession(requests.Session):
    """Hands each request straight to a pool of connections to one address. It works again after `close`.

    An ordinary session also sees to cookies, hooks, redirects, proxies and `.netrc` on each call, which would add a
    tenth to a turn's CPU. `environ` has its names in lower case.
    """

    def __init__(self, environ: Mapping[str, str]) -> None:
        super().__init__()
        self._environ = environ
        self._lock = threading.Lock()
        self._pool: urllib3.HTTPConnectionPool | None = None
        self._opened = 0.0

    def request(self, method: str, url: str, *, headers: Any, data: Any, **_: Any) -> requests.Response:  # type: ignore[override]
        path = "/" + url.split("/", 3)[3]
        raw = self._pool_for(url).urlopen(
            method, path, data, headers, redirect=False, assert_same_host=False, preload_content=False
        )
        response = requests.Response()
        response.raw, response.status_code, response.reason = raw, raw.status, raw.reason or ""
        response.headers.update(raw.headers)
        return response

    def close(self) -> None:
        # urllib3 closes a pool's connections once the last call that uses it has ended.
        self._pool = None

    def _pool_for(self, url: str) -> urllib3.HTTPConnectionPool:
        with self._lock:
            # The wall clock, because a monotonic one may stand still while an instance is frozen.
            if (pool := self._pool) is None or time.time() > self._opened + _CONNECTION_SECONDS:
                pool = self._pool = _new_pool(url, self._environ)
                self._opened = time.time()
            return pool


def _new_pool(url: str, environ: Mapping[str, str]) -> urllib3.HTTPConnectionPool:
    timeout = urllib3.Timeout(connect=workers.CONNECT_SECONDS, read=workers.READ_SECONDS)
    options: dict[str, Any] = {"maxsize": workers.THREADS, "timeout": timeout, "retries": False}
    if url.lower().startswith("https:"):
        # One context for the pool, or each new connection would load the certificates again.
        options["ssl_context"] = ssl.create_default_context(cafile=environ.get("ssl_cert_file"))
        if (proxy := environ.get("https_proxy")) and not should_bypass_proxies(url, environ.get("no_proxy")):
            address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
            login = urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth))
            return urllib3.ProxyManager(address.url, proxy_headers=login, **options).connection_from_url(url)
    return urllib3.PoolManager(**options).connection_from_url(url)
