"""What is particular to each wire format. Clients are known by their class's name, so no SDK is imported here."""

import functools

from agentfn.models.providers.anthropic import Anthropic
from agentfn.models.providers.base import Provider
from agentfn.models.providers.chat import ChatCompletions
from agentfn.models.providers.gemini import Gemini
from agentfn.models.providers.responses import Responses

PROVIDERS = {each.name: each for each in (Responses(), ChatCompletions(), Anthropic(), Gemini())}
OTHER = Provider()
"""Any other chat client, of which nothing is known."""


def provider_of(client: object) -> Provider:
    kind: type = type(client)
    return _provider_of(kind)


@functools.lru_cache(maxsize=64)
def _provider_of(kind: type) -> Provider:
    names = {base.__name__ for base in kind.__mro__}
    return next((each for each in PROVIDERS.values() if each.client_class in names), OTHER)
