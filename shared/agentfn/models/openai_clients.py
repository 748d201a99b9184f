"""The framework's OpenAI clients, made to store nothing and to share their connections."""

import asyncio
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from typing import Any, ClassVar

import httpx2
from agent_framework import BaseChatClient, Content, Message
from agent_framework_openai import OpenAIChatClient, OpenAIChatCompletionClient
from openai import AsyncAzureOpenAI, AsyncOpenAI, DefaultAsyncHttpxClient

from agentfn.errors import SetupError
from agentfn.models.service import ModelService

_AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"


def chat_client(service: ModelService) -> BaseChatClient[Any]:
    if service.kind != "compatible":
        return _ResponsesClient(model=service.model, async_client=_sdk_client(service))
    return _ChatCompletionsClient(
        model=service.model,
        async_client=_sdk_client(service),
        response_parser=_with_reasoning,
        message_preparer=_without_reasoning,
    )


def _with_reasoning(message: Any, contents: Sequence[Content]) -> list[Content]:
    """Servers such as llama.cpp, vLLM and Ollama send reasoning in a field that OpenAI does not have."""
    extra = message.model_extra or {}
    text = extra.get("reasoning_content") or extra.get("reasoning")
    return [Content.from_text_reasoning(text=text), *contents] if text and isinstance(text, str) else [*contents]


def _without_reasoning(message: Message, prepared: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The framework would send it back as something that the model had said."""
    kept = [*prepared]
    for content in message.contents:
        if content.type == "text_reasoning":
            echo = next((each for each in kept if each.get("content") == content.text), None)
            kept = [each for each in kept if each is not echo or "tool_calls" in each]
    return kept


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
    if service.kind == "azure":
        return AsyncAzureOpenAI(
            base_url=service.base_url,
            api_version=service.api_version,
            api_key=service.api_key,
            azure_ad_token_provider=None if service.api_key else _managed_identity(service.client_id),
            http_client=_PoolPerLoop(),
        )
    return AsyncOpenAI(
        base_url=service.base_url,
        # The SDK insists on a key, which a local server has no use for.
        api_key=service.api_key or "none",
        organization=service.organization,
        project=service.project,
        http_client=_PoolPerLoop(),
    )


def _managed_identity(client_id: str | None) -> Callable[[], Awaitable[str]]:
    try:
        from azure.identity import ManagedIdentityCredential, get_bearer_token_provider
    except ImportError:
        raise SetupError(
            "Azure OpenAI with no key needs the managed identity. Install agentfn[azure], or set AZURE_OPENAI_API_KEY."
        ) from None
    # The async credential would belong to one event loop. This one keeps its token until near expiry.
    token = get_bearer_token_provider(ManagedIdentityCredential(client_id=client_id), _AZURE_SCOPE)
    return lambda: asyncio.to_thread(token)


class _PoolPerLoop(DefaultAsyncHttpxClient):
    """Sends through the running loop's own pool, since a connection works only on the loop that opened it."""

    def __init__(self) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._pools: dict[asyncio.AbstractEventLoop, tuple[httpx2.AsyncClient, AsyncGenerator[None, None]]] = {}

    async def send(self, request: httpx2.Request, **kwargs: Any) -> httpx2.Response:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            for other in list(self._pools):
                if other.is_closed():
                    self._pools.pop(other, None)
            pool = DefaultAsyncHttpxClient()
            closer = _close_with_loop(pool)
            self._pools[loop] = pool, closer
            await anext(closer)
        return await self._pools[loop][0].send(request, **kwargs)

    async def aclose(self) -> None:
        """Leaves the pools open: other clients share them, and each closes with its loop."""


async def _close_with_loop(pool: httpx2.AsyncClient) -> AsyncGenerator[None, None]:
    # A loop has no shutdown hook, but `asyncio.run` finishes its suspended generators before it closes.
    try:
        yield
    finally:
        await pool.aclose()
