"""Turns a request into a `Caller`, or refuses it."""

from agentfn import LOCAL_CALLER
from agentfn_serve.auth.authenticator import Authenticator
from agentfn_serve.auth.browsers import cors

__all__ = ["LOCAL_CALLER", "Authenticator", "cors"]
