"""What a table and the queue beside it share: connections, credentials and the meaning of errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentfn.errors import SetupError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of a store's SDK or driver into advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(f"This store needs the package {error.name}. Install agentfn[{extra}].") from None


def unknown_store(kind: str) -> SetupError:
    return SetupError(
        f"There is no store of kind {kind!r}. Use sqlite:PATH, postgres:TABLE, azure:TABLE or dynamodb:TABLE."
    )
