"""The framework's Anthropic client, made to share its connections."""

import functools
from collections.abc import Mapping
from typing import Any

from agent_framework import BaseChatClient
from agent_framework_anthropic import AnthropicClient
from anthropic import AsyncAnthropic

from agentfn.models.pool import PoolPerLoop
from agentfn.models.service import ModelService

_MAX_TOKENS = 16_000
"""Anthropic wants a limit in every request. The framework's, 1,024, cuts ordinary answers short."""


def chat_client(service: ModelService) -> BaseChatClient[Any]:
    return _Client(model=service.model, anthropic_client=_sdk_client(service))


class _Client(AnthropicClient[Any]):
    def _inner_get_response(self, *, options: Mapping[str, Any], **kwargs: Any) -> Any:
        options = {**options, "max_tokens": options.get("max_tokens") or _MAX_TOKENS}
        return super()._inner_get_response(options=options, **kwargs)


@functools.lru_cache(maxsize=8)
def _sdk_client(service: ModelService) -> AsyncAnthropic:
    return AsyncAnthropic(api_key=service.api_key, base_url=service.base_url, http_client=PoolPerLoop())
