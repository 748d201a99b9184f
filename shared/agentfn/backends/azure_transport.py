"""The Azure SDKs' usual transport, on a `requests` session that is set up once and not for each call."""

import ssl
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import requests
from azure.core.pipeline.transport import RequestsTransport
from requests.adapters import HTTPAdapter
from requests.utils import should_bypass_proxies

from agentfn.backends import workers

# Azure's load balancers drop an idle connection in silence after four minutes.
_CONNECTION_SECONDS = 180


class AzureTransport(RequestsTransport):  # type: ignore[misc]
    """Serves any thread, and works again after `close`. `environ` has its names in lower case."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        session = requests.Session()
        # Otherwise every call searches the environment for proxies and the home folder for `.netrc`.
        session.trust_env = False
        self._adapter = _SharedTlsAdapter(environ)
        session.mount("http://", self._adapter)
        session.mount("https://", self._adapter)
        super().__init__(
            session=session,
            session_owner=False,
            connection_timeout=workers.CONNECT_SECONDS,
            read_timeout=workers.READ_SECONDS,
            connection_data_block_size=256 * 1024,
        )

    def close(self) -> None:
        self._adapter.close()


class _SharedTlsAdapter(HTTPAdapter):
    """Trusts the system's certificates, or `SSL_CERT_FILE`. They are loaded once, and not for each new connection."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        super().__init__(pool_maxsize=workers.THREADS)
        self._environ = environ
        self._renewed = time.time()

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        # The wall clock, because a monotonic one may stand still while an instance is frozen.
        if time.time() > self._renewed + _CONNECTION_SECONDS:
            self._renewed = time.time()
            self.close()
        if proxy := self._environ.get("https_proxy"):
            exempt = should_bypass_proxies(request.url or "", self._environ.get("no_proxy"))
            options["proxies"] = {} if exempt else {"https": proxy}
        return super().send(request, *args, **options)

    def build_connection_pool_key_attributes(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> Any:
        address, _ = super().build_connection_pool_key_attributes(request, *args, **kwargs)
        return address, {"ssl_context": self._tls} if address["scheme"] == "https" else {}

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """The TLS context verifies each server. The base class would load its own certificates into that as well."""

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self._environ.get("ssl_cert_file"))
