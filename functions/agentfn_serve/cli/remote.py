"""The address and the credential with which a command calls a running server."""

import argparse
import os
from urllib.parse import urlsplit

from agentfn import SetupError

# Not AGENTFN_TOKEN: a server in the same shell would refuse that as a misspelt setting.
TOKEN_VARIABLE = "AGENT_TOKEN"


def add_credential_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--token", help=f"the key or token for --url (default: ${TOKEN_VARIABLE}, which other users cannot see)")
    add("--user-header", metavar="NAME", help="the server's AGENTFN_USER_HEADER, if it sets one")


def base_url(arguments: argparse.Namespace) -> str:
    """People paste the playground's address or OpenAI's base URL as well."""
    if arguments.app:
        raise SetupError("Pass --app or --url, not both.")
    given = arguments.url.strip()
    try:
        url = urlsplit(given)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and given.isprintable():
            return f"{url.scheme}://{url.netloc}{url.path.rstrip('/').removesuffix('/v1')}"
    except ValueError:
        pass
    raise SetupError("--url must be an http or https address, such as http://127.0.0.1:7071.")


def bearer(given: str | None, variable: str = TOKEN_VARIABLE) -> dict[bytes, bytes]:
    """The header for this token, or else for the one in the variable."""
    if not (token := (given or os.environ.get(variable, "")).strip()):
        return {}
    if not (token.isascii() and token.isprintable()):
        raise SetupError("The token has a character that no token has. Check that it was copied whole, and alone.")
    return {b"authorization": f"Bearer {token.removeprefix('Bearer ')}".encode()}


def as_user(user: str | None, header: str | None) -> dict[bytes, bytes]:
    if user is None:
        return {}
    header = header or "X-Agentfn-User"
    if not (user.strip() and user.isprintable() and header.isascii() and header.replace("-", "_").isidentifier()):
        raise SetupError("--user must be printable text, and --user-header the name of a header.")
    return {header.encode(): user.strip().encode()}
