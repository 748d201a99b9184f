"""Decides who sent a request. It fails closed."""

import hashlib
import os
import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from starlette.types import Scope

from agentfn import LOCAL_CALLER, Authenticate, Caller, Settings, SetupError, Unauthenticated, call_app
from agentfn_serve.auth import headers, platforms
from agentfn_serve.auth.browsers import require_local
from agentfn_serve.auth.claims import caller_from
from agentfn_serve.telegram_settings import TelegramSettings

if TYPE_CHECKING:
    from agentfn_serve.auth.tokens import TokenVerifier


_SHORTEST_KEY = 16
_PLACEHOLDER = re.compile(r"replace[-_]?(with|me|this)|change[-_]?(me|this)|your[-_](api[-_])?key|^<.*>$|^\$[({]", re.I)
_PLATFORMS = {"easy-auth": platforms.easy_auth, "api-gateway": platforms.api_gateway}


class Authenticator:
    """`custom` replaces every credential in the settings. `local` says that only loopback can reach the server."""

    def __init__(
        self,
        settings: Settings,
        custom: Authenticate | None = None,
        *,
        local: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        authenticates = custom is not None or bool(settings.api_keys or settings.issuers or settings.platform_identity)
        self.open = local and not authenticates and settings.platform is None
        """Nothing authenticates, and every request is the one local caller's."""
        self.serves_developer = self.open
        """The only caller is the person who runs the server, who may be shown why a request failed."""
        if not (authenticates or self.open or TelegramSettings.of(settings).token):
            raise SetupError(
                "Nothing authenticates callers. Set AGENTFN_API_KEYS (name=key), or AGENTFN_ISSUERS and "
                "AGENTFN_AUDIENCE, or AGENTFN_PLATFORM_IDENTITY, or pass authenticate= to Host. "
                "Only `agentfn serve` on loopback runs without."
            )
        self._settings = settings
        self._custom = custom
        self._salt = os.urandom(32)
        self._key_names = {self._blind(entry.key): entry.name for entry in settings.api_keys}
        self._tokens: TokenVerifier | None = None
        if custom is None:
            _require_easy_auth_on(settings)
            if not local:
                require_strong_keys(settings)
            if settings.issuers:
                from agentfn_serve.auth import tokens

                self._tokens = tokens.TokenVerifier(settings, clock)

    async def warm(self) -> None:
        """Fetches the issuers' keys ahead of the first request. An issuer that is down is logged, not raised."""
        if self._tokens:
            await self._tokens.warm()

    def check_local(self, scope: Scope) -> None:
        """When open, refuses a request for another host name or from another site's page."""
        if self.open:
            require_local(scope, self._settings)

    async def caller(self, scope: Scope) -> Caller:
        """Who sent the request. Raises `Unauthenticated`, `Forbidden`, `Invalid` or `Unavailable`."""
        if self.open:
            self.check_local(scope)
            caller = LOCAL_CALLER
        elif self._custom is not None:
            caller = await _ask(self._custom, scope)
        else:
            caller = await self._from_credentials(scope)
        if caller.user is None and (user := headers.user(scope, self._settings.user_header)):
            return replace(caller, user=user)
        return caller

    async def _from_credentials(self, scope: Scope) -> Caller:
        settings, token = self._settings, headers.bearer(scope)
        if token and self._key_names and (name := self._key_names.get(self._blind(token))):
            return Caller(name, token=token)
        if settings.platform_identity and (caller := _PLATFORMS[settings.platform_identity](scope, settings, token)):
            return caller
        if token is None:
            raise Unauthenticated("The request has no credential. Send `Authorization: Bearer` and a key or token.")
        if self._tokens is None:
            raise Unauthenticated("The API key is not known.")
        return caller_from(await self._tokens.verify(token), settings, token)

    def _blind(self, key: str) -> bytes:
        # Keys are compared as hashes under a secret salt, so the time taken says nothing of how close a guess was.
        return hashlib.blake2b(key.encode(), key=self._salt).digest()


def require_strong_keys(settings: Settings) -> None:
    """Refuse an API key that a stranger could guess: a short one, or a placeholder from a manual."""
    for entry in settings.api_keys:
        if len(entry.key) < _SHORTEST_KEY or _PLACEHOLDER.search(entry.key):
            raise SetupError(
                f"In AGENTFN_API_KEYS, the key of `{entry.name}` is a placeholder or is under {_SHORTEST_KEY} "
                "characters, so it could be guessed. Make one with: openssl rand -hex 32"
            )


def _require_easy_auth_on(settings: Settings) -> None:
    if settings.platform_identity == "easy-auth" and settings.environ.get("WEBSITE_AUTH_ENABLED", "").lower() != "true":
        raise SetupError(
            "AGENTFN_PLATFORM_IDENTITY is easy-auth, but the platform does not report WEBSITE_AUTH_ENABLED, so anyone "
            "could send its header. Turn on the app's Authentication, or remove the setting."
        )


async def _ask(authenticate: Authenticate, scope: Scope) -> Caller:
    answer: object = await call_app(authenticate, scope)
    if answer is None:
        raise Unauthenticated("The request has no credential that this server accepts.")
    if not isinstance(answer, Caller):
        raise SetupError(f"authenticate must return a Caller or None, not {type(answer).__name__}.")
    return answer
