"""Choosing a model, its clients, and the offline demo model."""

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from agentfn.environ import Environ
from agentfn.errors import SetupError
from agentfn.models.service import ModelService, service_of, uses_demo_model
from agentfn.settings import detect_platform

if TYPE_CHECKING:
    from agent_framework import BaseChatClient

__all__ = ["model_client", "uses_demo_model"]


def model_client(environ: Mapping[str, str] | None = None) -> "BaseChatClient[Any]":
    """A chat client for the model that the environment or `.env` names, or for the offline demo model if none does.

    The client asks its service to store nothing. Each call returns a new one, and all of them share connections.
    """
    variables = Environ.load() if environ is None else Environ(environ)
    if not uses_demo_model(variables):
        return _client_for(service_of(variables))
    if detect_platform(variables):
        raise SetupError(
            "No model is set, and the demo model does not run on Azure or Lambda. "
            "Set AZURE_OPENAI_ENDPOINT and AZURE_OPENAI_MODEL, or OPENAI_API_KEY and OPENAI_MODEL."
        )
    from agentfn.models.demo import DemoChatClient

    return DemoChatClient()


def _client_for(service: ModelService) -> "BaseChatClient[Any]":
    extra = service.kind if service.kind in ("anthropic", "gemini") else None
    try:
        module = importlib.import_module(f"agentfn.models.{extra}_client" if extra else "agentfn.models.openai_clients")
    except ModuleNotFoundError as error:
        if extra is None:
            raise
        raise SetupError(f"The model `{service.model}` needs more packages. Install agentfn[{extra}].") from error
    return module.chat_client(service)  # type: ignore[no-any-return]
