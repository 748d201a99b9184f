"""Chooses the model from its usual variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from agentfn.environ import Environ
from agentfn.errors import SetupError
from agentfn.setting_types import split_url

_OPENAI = tuple(f"OPENAI_{name}" for name in ("API_KEY", "BASE_URL", "MODEL", "CHAT_MODEL", "CHAT_COMPLETION_MODEL"))
_AZURE = tuple(
    f"AZURE_OPENAI_{name}" for name in ("ENDPOINT", "BASE_URL", "API_KEY", "API_VERSION", "MODEL", "CHAT_MODEL")
)
# Many machines have these keys for other programs, so a provider is chosen only by its key and its model together.
_OTHERS: dict[Literal["anthropic", "gemini"], tuple[tuple[str, ...], tuple[str, ...], str, str]] = {
    "anthropic": (
        ("ANTHROPIC_API_KEY",),
        ("ANTHROPIC_CHAT_MODEL", "ANTHROPIC_MODEL"),
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
    ),
    "gemini": (
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        ("GOOGLE_MODEL", "GEMINI_MODEL"),
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
    ),
}
"""The names of each one's key and model, of which the first that is set wins, and its address with the default."""


@dataclass(frozen=True, slots=True)
class ModelService:
    """Where a model is, and how to sign in. Azure or Foundry with no key means the managed identity."""

    kind: Literal["openai", "compatible", "azure", "foundry", "anthropic", "gemini"]
    model: str
    base_url: str
    api_key: str | None = field(repr=False)
    organization: str | None = None
    project: str | None = None
    api_version: str | None = None
    client_id: str | None = None


def uses_demo_model(environ: Mapping[str, str]) -> bool:
    """Whether no variable names a model, so that `model_client()` gives the demo model."""
    variables = environ if isinstance(environ, Environ) else Environ(environ)
    return not any(name in variables for name in _OPENAI + _AZURE) and not _others(variables)


def service_of(environ: Environ) -> ModelService:
    openai, azure = ([name for name in names if environ.resolved(name)] for names in (_OPENAI, _AZURE))
    if openai and azure:
        raise SetupError(
            f"Both OpenAI ({', '.join(openai)}) and Azure OpenAI ({', '.join(azure)}) are set. "
            "Remove one set, from the environment and from .env."
        )
    if openai or azure:
        return _azure(environ, azure[0]) if azure else _openai(environ, openai[0])
    (kind, key, model), *more = _others(environ)
    if more:
        raise SetupError(f"Both {model} and {more[0][2]} are set. Remove one, from the environment and from .env.")
    environ.resolved(key)
    *_, address, default = _OTHERS[kind]
    base_url = _address(environ, address) if address in environ else default
    return ModelService(kind, environ[model], base_url, _key(environ, key))


def _others(environ: Environ) -> list[tuple[Literal["anthropic", "gemini"], str, str]]:
    """Each of them that has a key and a model, with the names under which it has them."""
    found = []
    for kind, (keys, models, _, _) in _OTHERS.items():
        key, model = (next((name for name in names if name in environ), None) for names in (keys, models))
        found += [(kind, key, model)] if key and model else []
    return found


def _openai(environ: Environ, cause: str) -> ModelService:
    compatible = "OPENAI_BASE_URL" in environ
    if not compatible:
        _one_of(environ, cause, "OPENAI_API_KEY")
    alias = "OPENAI_CHAT_COMPLETION_MODEL" if compatible else "OPENAI_CHAT_MODEL"
    return ModelService(
        "compatible" if compatible else "openai",
        _one_of(environ, cause, "OPENAI_MODEL", alias),
        _address(environ, "OPENAI_BASE_URL") if compatible else "https://api.openai.com/v1",
        _key(environ, "OPENAI_API_KEY"),
        organization=environ.get("OPENAI_ORG_ID"),
        project=environ.get("OPENAI_PROJECT_ID"),
    )


def _azure(environ: Environ, cause: str) -> ModelService:
    names = ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_BASE_URL")
    _one_of(environ, cause, *names)
    name = next(name for name in names if name in environ)
    resource = _address(environ, name).removesuffix("/openai/v1").removesuffix("/openai")
    if "/openai/" in urlsplit(resource).path:
        raise SetupError(f"{name} must be the resource's address, such as https://NAME.openai.azure.com.")
    return ModelService(
        "foundry" if "/api/projects/" in urlsplit(resource).path else "azure",
        _one_of(environ, cause, "AZURE_OPENAI_MODEL", "AZURE_OPENAI_CHAT_MODEL"),
        f"{resource}/openai/v1",
        _key(environ, "AZURE_OPENAI_API_KEY"),
        api_version=environ.get("AZURE_OPENAI_API_VERSION", "preview"),
        client_id=environ.get("AZURE_CLIENT_ID"),
    )


def _one_of(environ: Environ, cause: str, *names: str) -> str:
    values = {environ[name] for name in names if name in environ}
    if not values:
        raise SetupError(f"{cause} is set, so {names[0]} must be too. Set it, or remove {cause}.")
    if len(values) > 1:
        raise SetupError(f"{' and '.join(names)} differ. Remove one of them.")
    return values.pop()


def _address(environ: Environ, name: str) -> str:
    if (url := split_url(environ[name])) is None:
        raise SetupError(f"{name} must be an http or https address, with no user name, query or fragment.")
    return url.geturl().rstrip("/")


def _key(environ: Environ, name: str) -> str | None:
    key = environ.get(name)
    # The HTTP client would quote an illegal header, key and all, in its error.
    if key and not (key.isascii() and key.isprintable()):
        raise SetupError(f"{name} holds a line break or a character that is not ASCII. Copy the key again.")
    return key
