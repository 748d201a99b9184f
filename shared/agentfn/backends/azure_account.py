"""The storage account that `AzureWebJobsStorage` names, in any of the forms that Azure Functions reads."""

import re
from base64 import b64decode
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from azure.core.utils import parse_connection_string

from agentfn.backends.azure_identity import StorageCredential
from agentfn.errors import SetupError

ServiceName = Literal["table", "queue"]
Client = TypeVar("Client")

_VARIABLE = "azurewebjobsstorage"
_URL = re.compile(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[\w.-]+)*", re.ASCII | re.IGNORECASE)


def make_client(
    kind: type[Client], service: ServiceName, name: str, environ: Mapping[str, str], **options: Any
) -> Client:
    """An SDK's `TableClient` or `QueueClient`. `environ` has its names in lower case.

    As in Azure Functions, a connection string wins over an identity.
    """
    sdk: Any = kind
    try:
        if text := environ.get(_VARIABLE):
            client = sdk.from_connection_string(_tidy(text), name, **options)
        else:
            prefix = f"{_VARIABLE}__"
            settings = {key.removeprefix(prefix): value for key, value in environ.items() if key.startswith(prefix)}
            client = sdk(_address(service, settings), name, credential=StorageCredential(settings), **options)
    except ValueError:
        raise SetupError(
            f"AzureWebJobsStorage is not a connection string that reaches the {service} service. "
            "Copy it whole from the storage account's access keys, or set UseDevelopmentStorage=true for Azurite."
        ) from None
    if not _URL.fullmatch(client.url.partition("?")[0]):
        raise SetupError("AzureWebJobsStorage gives no valid address. Check its account name and its endpoints.")
    return client  # type: ignore[no-any-return]


def _tidy(text: str) -> str:
    """The SDKs take no spaces or empty parts in a connection string, and would find a bad key only when they sign."""
    text = ";".join("=".join(map(str.strip, part.split("=", 1))) for part in text.split(";") if part.strip())
    settings = parse_connection_string(text)
    if settings.get("usedevelopmentstorage", "").lower() == "true":
        return "UseDevelopmentStorage=true"
    b64decode(settings.get("accountkey", ""), validate=True)
    return text


def _address(service: ServiceName, settings: Mapping[str, str]) -> str:
    uri = f"AzureWebJobsStorage__{service}ServiceUri"
    if not (url := settings.get(f"{service}serviceuri")):
        if "accountname" not in settings:
            raise SetupError(
                "The Azure store needs a storage account. Set AzureWebJobsStorage to a connection string or, "
                f"for a managed identity, set AzureWebJobsStorage__accountName or {uri}."
            )
        url = f"https://{settings['accountname']}.{service}.core.windows.net"
    if not url.lower().startswith("https://"):
        raise SetupError(f"{uri} must start with https://, because it is sent a token.")
    if settings.get("credential", "managedidentity").lower() != "managedidentity":
        raise SetupError("AzureWebJobsStorage__credential must be managedidentity, or not set.")
    return url
