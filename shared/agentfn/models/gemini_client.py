"""The framework's Gemini client, made to share its connections."""

import functools
from typing import Any

from agent_framework import BaseChatClient
from agent_framework_gemini import GeminiChatClient
from google.genai import Client
from google.genai.types import HttpOptions

from agentfn.models.pool import PoolPerLoop
from agentfn.models.service import ModelService


def chat_client(service: ModelService) -> BaseChatClient[Any]:
    return GeminiChatClient(model=service.model, client=_sdk_client(service))


@functools.lru_cache(maxsize=8)
def _sdk_client(service: ModelService) -> Client:
    options = HttpOptions(base_url=service.base_url, httpx_async_client=PoolPerLoop())
    return Client(api_key=service.api_key, vertexai=False, http_options=options)
