"""Calls to one service of a storage account, through its SDK, and what the SDK's errors mean."""

import logging
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, TypeVar

from azure.core.exceptions import HttpResponseError

from agentfn.backends.azure_account import Client, ServiceName, make_client
from agentfn.backends.azure_identity import StorageCredential
from agentfn.backends.azure_session import PlainSession
from agentfn.backends.workers import Workers, unavailable
from agentfn.errors import SetupError, Unavailable

T = TypeVar("T")

# The queue SDK's default is the newest version, which some regions and emulators do not have yet.
_API_VERSION = "2019-02-02"
_READ_BYTES = 256 * 1024
# The SDKs log every request and reply at the info level, which Azure Functions keeps and bills.
_http_log = logging.getLogger("agentfn.azure_http")
_http_log.setLevel(logging.WARNING)


class AzureRejected(Exception):
    """The service answered with an error that the caller expected. In a batch, `index` is the change that failed."""

    def __init__(self, status: int, index: int) -> None:
        self.status, self.index = status, index


class AzureService(Generic[Client]):
    """The table or the queue service, as used for the one table or queue of this name."""

    def __init__(self, kind: type[Client], service: ServiceName, name: str, environ: Mapping[str, str]) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]{2,62}", name) or name.lower() == "tables":
            raise SetupError(
                f"Azure refuses the table name {name!r}. In AGENTFN_STORE, use 3 to 63 letters and digits that start "
                "with a letter, other than 'tables'."
            )
        environ = {key.lower(): value.strip() for key, value in environ.items() if value.strip()}
        self._service, self._name, self._title = service, name, f"Azure {service.title()} Storage"
        self._session = PlainSession(environ)
        self._workers = Workers(self._title)
        self.client = make_client(
            kind,
            service,
            name,
            environ,
            session=self._session,
            session_owner=False,
            connection_data_block_size=_READ_BYTES,
            api_version=_API_VERSION,
            retry_total=0,
            permit_redirects=False,
            raw_response_hook=check_sender,
            logger=_http_log,
        )

    async def call(self, work: Callable[[], T], expect: Collection[str | int] = ()) -> T:
        """Run `work`, which uses `client`, on a thread.

        An error whose code is in `expect` raises `AzureRejected`. One that has no code counts by its status.
        """
        result = await self._workers.run(lambda: self._call(work))
        if not isinstance(result, HttpResponseError):
            return result
        status, code = result.status_code or 0, getattr(result, "error_code", None) or ""
        code = getattr(code, "value", code)  # A code that the SDK knows is an enum.
        if (code or status) in expect:
            raise AzureRejected(status, getattr(result, "index", 0))
        raise self._failure(status, code)

    def close(self) -> None:
        self._session.close()
        if isinstance(credential := getattr(self.client, "credential", None), StorageCredential):
            credential.close()

    def _call(self, work: Callable[[], T]) -> T | HttpResponseError:
        """The service's error is returned and not raised, because to `Workers` it is an answer like any other."""
        try:
            return work()
        except (SetupError, Unavailable):
            raise
        except Exception as error:  # For a reply that is cut short or garbled, the SDKs raise errors of any kind.
            if isinstance(error, HttpResponseError) and error.status_code:
                return error
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise SetupError(f"The certificate of {self._title} is not trusted. Check SSL_CERT_FILE.") from None
            raise unavailable(self._title, type(error).__name__) from None

    def _failure(self, status: int, code: str) -> Exception:
        """The service's own text is left out, because it may quote the request."""
        reason = f"{status} {code}".strip()
        what = f"the {self._service} {self._name!r}"
        if code in ("TableNotFound", "QueueNotFound") or (status == 404 and not code):
            return SetupError(f"{self._title} lacks {what}. Deploy it, or run `agentfn serve` once to create it.")
        if status in (401, 403):
            return SetupError(
                f"{self._title} denied access to {what} ({reason}). Check AzureWebJobsStorage and the account's "
                f"firewall. An identity needs the role Storage {self._service.title()} Data Contributor."
            )
        if status in (408, 409, 429) or status >= 500 or status < 300:
            return unavailable(self._title, reason)
        return SetupError(f"{self._title} refused a request for {what} ({reason}). Check AzureWebJobsStorage.")


def check_sender(exchange: Any) -> None:
    """The SDKs can take any page, such as a proxy's sign-in page, for an empty success."""
    reply = exchange.http_response
    if reply.status_code < 300 and "x-ms-request-id" not in reply.headers:
        raise unavailable("Azure Storage", "something else answered")
