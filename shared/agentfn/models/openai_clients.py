"""The framework's OpenAI clients, made to store nothing and to share their connections."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar

from agent_framework import BaseChatClient
from agent_framework_openai import OpenAIChatClient, OpenAIChatCompletionClient
from openai import AsyncAzureOpenAI, AsyncOpenAI, DefaultAsyncHttpxClient, Omit

from agentfn.errors import SetupError
from agentfn.models.pool import PoolPerLoop
from agentfn.models.service import ModelService

_AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"
_FOUNDRY_SCOPE = "https://ai.azure.com/.default"
_STATISTICS = ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")
"""Headers in which the SDK describes this machine. Each is checked and copied several times in every call."""


def chat_client(service: ModelService) -> BaseChatClient[Any]:
    kind = _ChatCompletionsClient if service.kind == "compatible" else _ResponsesClient
    return kind(model=service.model, async_client=_sdk_client(service))


class _StoresNothing:
    """Makes `store=False` the default. The framework's clients take no default options, so this wraps their hook."""

    STORES_BY_DEFAULT: ClassVar[bool] = False

    def _inner_get_response(self, *, options: Mapping[str, Any], **kwargs: Any) -> Any:
        options = {**options, "store": bool(options.get("store"))}
        return super()._inner_get_response(options=options, **kwargs)  # type: ignore[misc]


class _ResponsesClient(_StoresNothing, OpenAIChatClient[Any]):
    pass


class _ChatCompletionsClient(_StoresNothing, OpenAIChatCompletionClient[Any]):
    pass


@functools.lru_cache(maxsize=8)
def _sdk_client(service: ModelService) -> AsyncOpenAI:
    common: dict[str, Any] = {
        "base_url": service.base_url,
        "http_client": PoolPerLoop(DefaultAsyncHttpxClient),
        "default_headers": {f"X-Stainless-{name}": Omit() for name in _STATISTICS},
    }
    if service.kind == "azure":
        return AsyncAzureOpenAI(
            api_version=service.api_version,
            api_key=service.api_key,
            azure_ad_token_provider=None if service.api_key else _managed_identity(service.client_id, _AZURE_SCOPE),
            **common,
        )
    signs_in = service.kind == "foundry" and not service.api_key
    return AsyncOpenAI(
        # The SDK insists on a key, which a local server has no use for.
        api_key=_managed_identity(service.client_id, _FOUNDRY_SCOPE) if signs_in else service.api_key or "none",
        organization=service.organization,
        project=service.project,
        **common,
    )


def _managed_identity(client_id: str | None, scope: str) -> Callable[[], Awaitable[str]]:
    try:
        from azure.identity import ManagedIdentityCredential, get_bearer_token_provider
    except ImportError:
        raise SetupError(
            "Azure OpenAI with no key needs the managed identity. Install agentfn[azure], or set AZURE_OPENAI_API_KEY."
        ) from None
    # The async credential would belong to one event loop. This one keeps its token until near expiry.
    token = get_bearer_token_provider(ManagedIdentityCredential(client_id=client_id), scope)
    return lambda: asyncio.to_thread(token)
