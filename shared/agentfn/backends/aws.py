"""Calls to one AWS service, through botocore."""

import logging
import threading
from collections.abc import Mapping
from typing import Any, Literal

import botocore.session
from botocore import exceptions
from botocore.config import Config

from agentfn.backends import workers
from agentfn.errors import SetupError

_TITLES = {"dynamodb": ("DynamoDB", "table"), "sqs": ("SQS", "queue")}
_PROFILE_VARIABLES = {
    "profile": "AWS_PROFILE",
    "config_file": "AWS_CONFIG_FILE",
    "credentials_file": "AWS_SHARED_CREDENTIALS_FILE",
}
_MISSING = {"ResourceNotFoundException", "QueueDoesNotExist"}
_PASSING = ("Throttl", "LimitExceeded", "ThroughputExceeded", "Conflict", "Transaction", "OverLimit", "Recently")
_PASSING_CODES = {"RequestTimeout", "RequestTimeoutException", "PriorRequestNotComplete", "TooManyRequestsException"}
_NETWORK = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.ChecksumError,
    exceptions.IncompleteReadError,
    exceptions.CredentialRetrievalError,
)


def _from_other_threads(record: logging.LogRecord) -> bool:
    return not threading.current_thread().name.startswith(workers.THREAD_NAME)


# At the debug level these log whole requests and replies, session token included. The app's own calls still do.
for _logger in ("botocore.auth", "botocore.endpoint", "botocore.parsers"):
    logging.getLogger(_logger).addFilter(_from_other_threads)


class AwsRejected(Exception):
    """The service answered with one of the error codes that the caller expected."""


class AwsService:
    """DynamoDB or SQS, as used for the one table or queue of this name."""

    def __init__(self, service: Literal["dynamodb", "sqs"], name: str, environ: Mapping[str, str]) -> None:
        self._service = service
        self._title, noun = _TITLES[service]
        self._what = f"the {noun} {name!r}"
        self._environ = {key.upper(): value.strip() for key, value in environ.items()}
        self._workers = workers.Workers(self._title)
        self._lock = threading.Lock()
        self._client: Any = None

    async def call(self, operation: str, expect: tuple[str, ...] = (), **parameters: object) -> Any:
        """The parsed reply. A transaction's cancellation reasons count as error codes."""
        reply = await self._workers.run(lambda: self._call(operation, parameters))
        if "Error" not in reply:
            # botocore parses anything, a proxy's sign-in page too, as an empty success.
            if "RequestId" not in reply["ResponseMetadata"]:
                raise workers.unavailable(self._title, "something else answered")
            return reply
        error = reply["Error"]
        reasons = [reason.get("Code") for reason in reply.get("CancellationReasons", ())]
        codes = [code for code in reasons if code != "None"] or [error.get("QueryErrorCode") or error.get("Code", "")]
        if any(code in expect for code in codes):
            raise AwsRejected
        raise self._failure(operation, reply["ResponseMetadata"]["HTTPStatusCode"], codes[0])

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _call(self, operation: str, parameters: Mapping[str, object]) -> Any:
        try:
            return getattr(self._client or self._open(), operation)(**parameters)
        except exceptions.ClientError as error:
            return error.response
        except _NETWORK as error:
            raise workers.unavailable(self._title, type(error).__name__) from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise SetupError(
                f"Cannot use {self._title} ({type(error).__name__}). Check AWS_REGION, AWS_ENDPOINT_URL, and "
                "AWS_PROFILE or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None

    def _failure(self, operation: str, status: int, code: str) -> Exception:
        """The service's own text is left out, because it may quote the request."""
        if code in _MISSING:
            return SetupError(
                f"{self._title} lacks {self._what} in this region. Deploy it, or run `agentfn serve` once to create it."
            )
        if status in (408, 429) or status >= 500 or code in _PASSING_CODES or any(word in code for word in _PASSING):
            return workers.unavailable(self._title, code or str(status))
        return SetupError(
            f"{self._title} refused {operation} on {self._what} ({code or status}). "
            "Check the name, the credentials and their IAM policy, and that a table's keys are the strings pk and sk."
        )

    def _open(self) -> Any:
        with self._lock:
            self._client = self._client or make_client(self._service, self._environ)
            return self._client


def make_client(service: str, environ: Mapping[str, str], attempts: int = 1) -> Any:
    """What `environ` leaves open, botocore finds as usual: in a profile, or from the container's or machine's role."""
    session = botocore.session.Session()
    for setting, variable in _PROFILE_VARIABLES.items():
        if environ.get(variable):
            session.set_config_variable(setting, environ[variable])
    return session.create_client(
        service,
        region_name=environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION") or None,
        endpoint_url=environ.get(f"AWS_ENDPOINT_URL_{service.upper()}") or environ.get("AWS_ENDPOINT_URL") or None,
        aws_access_key_id=environ.get("AWS_ACCESS_KEY_ID") or None,
        aws_secret_access_key=environ.get("AWS_SECRET_ACCESS_KEY") or None,
        aws_session_token=environ.get("AWS_SESSION_TOKEN") or None,
        verify=environ.get("AWS_CA_BUNDLE") or None,
        config=Config(
            retries={"total_max_attempts": attempts},
            connect_timeout=workers.CONNECT_SECONDS,
            read_timeout=workers.READ_SECONDS,
            max_pool_connections=workers.THREADS,
            parameter_validation=False,
            tcp_keepalive=True,
        ),
    )
