"""What faces the network: the protocols, authentication, the clouds' entry points and the command line."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentfn_serve.asgi import asgi_app

__all__ = ["asgi_app"]


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        # Lazily, so that a command that serves nothing imports no web framework.
        if name == "asgi_app":
            from agentfn_serve.asgi import asgi_app

            return asgi_app
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
