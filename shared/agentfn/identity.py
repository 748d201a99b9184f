"""Who is calling, and whose space that is."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec


@dataclass(frozen=True, slots=True)
class Caller:
    """Who sent a request, as authenticated.

    `id` is unique among all callers, and by default it is what isolates. `user` divides that caller's own space.
    """

    id: str
    user: str | None = None
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    token: str | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id:
            raise ValueError("A Caller needs an id that is a non-empty string.")

    @property
    def display_name(self) -> str | None:
        """What the caller's claims call it. Show it, and base no decision on it: people may choose their own."""
        names = (self.claims.get(claim) for claim in ("name", "preferred_username", "email", "username"))
        return next((name.strip()[:256] for name in names if isinstance(name, str) and name.strip()), None)

    @property
    def room(self) -> str | None:
        """Where others hear the answer too, such as a group chat. A protocol names it in the claim `agentfn_room`."""
        room = self.claims.get("agentfn_room")
        return None if room is None else str(room)


LOCAL_CALLER = Caller("local:user")
"""Whoever uses a server that has no authentication."""


def encode_caller(caller: Caller) -> bytes:
    """A caller as it is stored: its id, user and claims, and never its token."""
    return msgspec.json.encode((caller.id, caller.user, dict(caller.claims)), enc_hook=str)


def decode_caller(encoded: bytes) -> Caller:
    return Caller(*msgspec.json.decode(encoded))


def digest(*parts: str | bytes | None) -> str:
    """A 128-bit hash of the parts, in hex. No two lists of parts share an encoding."""
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()[:32]
