"""The process environment over `.env` and the secrets that they name, as one mapping."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from agentfn import framework_telemetry
from agentfn.errors import SetupError

# What Azure and CloudFormation leave as the value when they cannot, or were never asked to, fetch a secret.
_REFERENCE = re.compile(r"@Microsoft\.(KeyVault|AppConfiguration)\s*\(|\{\{resolve:", re.IGNORECASE)
_SECRETS = "AGENTFN_AWS_SECRETS"
_fetched: dict[str, dict[str, str]] = {}


class Environ(Mapping[str, str]):
    """Variables whose names match in any letter case. A later layer wins, and an empty value counts as unset."""

    def __init__(self, *layers: Mapping[str, str]) -> None:
        merged: dict[str, tuple[str, str]] = {}
        for layer in layers:
            # In reverse order, capitals come last and so win over another spelling in the same layer.
            for name in sorted(layer, reverse=True):
                merged[name.strip().upper()] = (name.strip(), _unquote(layer[name]))
        self._entries = {key: entry for key, entry in merged.items() if entry[1]}

    @classmethod
    def load(cls) -> "Environ":
        """The process environment, with what `load_environment` would add to it."""
        return cls(os.environ, _additions())

    def resolved(self, name: str) -> str | None:
        """The value, unless it is a reference to a secret: its text is guessable, so it must never serve as a key."""
        value = self.get(name)
        if value and _REFERENCE.search(value):
            raise SetupError(
                f"{name} holds a Key Vault or other secret reference that the platform did not resolve. "
                "Make the reference the whole value, and let the app's identity read the secret."
            )
        return value

    def __getitem__(self, name: str) -> str:
        return self._entries[name.upper()][1]

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)


def load_environment() -> None:
    """Copy `.env` in the working directory, and the secrets of `AGENTFN_AWS_SECRETS`, into `os.environ`.

    Variables that are already set win. The `agentfn` command calls this before it imports the app.
    """
    added = _additions()
    os.environ.update(added)
    if "ENABLE_SENSITIVE_DATA" in added:
        framework_telemetry.read_sensitive_data_again()


def _additions() -> dict[str, str]:
    """The variables of `.env` that the environment does not name, and then the secrets that still have no value."""
    named = {name.strip().upper() for name in os.environ}
    # An empty value means "not set" here, and many SDKs would take it for a key or an address.
    added = {name: text for name, text in _read_dotenv(Path(".env")).items() if text and name.upper() not in named}
    if _SECRETS not in named and _SECRETS not in map(str.upper, added):
        return added
    so_far = Environ(os.environ, added)
    return added | {name: text for name, text in _secrets(so_far).items() if name not in so_far}


def _secrets(environ: Environ) -> dict[str, str]:
    """Fetched once in a process."""
    if not (ids := environ.get(_SECRETS, "")):
        return {}
    if ids not in _fetched:
        try:
            from agentfn.backends.aws_secrets import fetch
        except ImportError:
            raise SetupError(f"{_SECRETS} needs agentfn's `aws` extra. Install it.") from None
        _fetched[ids] = fetch(ids.replace(",", " ").split(), environ)
    return _fetched[ids]


def _unquote(value: str) -> str:
    # Portals and `docker --env-file` keep the quotes that a shell would remove.
    value = value.strip()
    quoted = re.fullmatch(r""""([^"]*)"|'([^']*)'""", value)
    return (quoted[1] or quoted[2] or "").strip() if quoted else value


def _read_dotenv(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    # `dotenv_values` would skip a line that it cannot parse, and expand `${...}` inside a key.
    from dotenv.parser import parse_stream

    try:
        with path.open(encoding="utf-8-sig") as file:
            bindings = list(parse_stream(file))
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None

    values: dict[str, tuple[str, str]] = {}
    for binding in bindings:
        text = binding.original.string
        line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
        if binding.error or (binding.key and binding.value is None) or "\0" in text:
            raise SetupError(f"Line {line} of {path} is not NAME=value in UTF-8. Check its quotes, or start it with #.")
        if binding.key and binding.value is not None:
            values[binding.key.upper()] = (binding.key, binding.value)
    return dict(values.values())
