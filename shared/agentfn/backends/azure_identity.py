"""Tokens for a storage account, from `azure-identity`."""

import threading
from collections.abc import Mapping
from typing import Any

from azure.core.credentials import AccessToken, TokenCredential
from azure.core.exceptions import AzureError, ServiceRequestError, ServiceResponseError

from agentfn.backends import workers
from agentfn.errors import SetupError

_SERVICE = "Azure's identity service"


class StorageCredential:
    """Asks for one token at a time, so that a burst of calls on a cold instance shares the first."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._lock = threading.Lock()
        self._status = 0
        self._settings = settings
        self._credential: Any = None

    def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        if not self._lock.acquire(timeout=workers.READ_SECONDS):
            raise workers.unavailable(_SERVICE, "no answer")
        try:
            self._status = 0
            self._credential = self._credential or _choose(
                self._settings,
                retry_total=0,
                connection_timeout=workers.CONNECT_SECONDS,
                read_timeout=workers.READ_SECONDS,
                raw_response_hook=self._note_status,
            )
            token: AccessToken = self._credential.get_token(*scopes, **options)
            return token
        except AzureError as error:
            if self._status == 429 or self._status >= 500 or _is_network_fault(error):
                raise workers.unavailable(_SERVICE, "no token") from None
            raise SetupError(
                "Azure gave no token for the storage account. Give the app a managed identity, and name a "
                "user-assigned one in AzureWebJobsStorage__clientId. On your own machine, run `az login`."
            ) from None
        finally:
            self._lock.release()

    def close(self) -> None:
        credential, self._credential = self._credential, None
        if credential is not None:
            credential.close()

    def _note_status(self, response: Any) -> None:
        # The library raises one error for a refusal and for an outage alike.
        self._status = response.http_response.status_code


def _choose(settings: Mapping[str, str], **options: Any) -> TokenCredential:
    # Imported only now, because an account with a key never needs it.
    from azure.identity import ClientSecretCredential, DefaultAzureCredential, ManagedIdentityCredential

    client_id = settings.get("clientid")
    if "credential" in settings:
        resource = settings.get("managedidentityresourceid")
        config = {"resource_id": resource} if resource and not client_id else None
        return ManagedIdentityCredential(client_id=client_id, identity_config=config, **options)
    if client_id and "tenantid" in settings and "clientsecret" in settings:
        return ClientSecretCredential(settings["tenantid"], client_id, settings["clientsecret"], **options)
    if client_id:
        options["managed_identity_client_id"] = client_id
    return DefaultAzureCredential(**options)


def _is_network_fault(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ServiceRequestError | ServiceResponseError):
        error = error.__cause__ or error.__context__
    return error is not None
