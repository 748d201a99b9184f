"""What agentfn needs of a store: ordered rows of opaque bytes, and conditional batches on one partition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

# agentfn stays within these, so that a table needs no splitting of its own. They fit both clouds, base64 included.
MAX_VALUE_BYTES = 256 * 1024
MAX_BATCH_ROWS = 100
MAX_BATCH_BYTES = 2560 * 1024


@dataclass(frozen=True, slots=True)
class Row:
    """`version` changes with each write of the row and never repeats, even after a delete."""

    partition: str
    key: str
    value: bytes
    version: str


@dataclass(frozen=True, slots=True)
class Insert:
    """Add a row. Refused if it exists."""

    key: str
    value: bytes


@dataclass(frozen=True, slots=True)
class Replace:
    """Overwrite a row. Refused unless it exists with this version."""

    key: str
    value: bytes
    version: str


@dataclass(frozen=True, slots=True)
class Put:
    """Add or overwrite a row."""

    key: str
    value: bytes


@dataclass(frozen=True, slots=True)
class Delete:
    """Remove a row. With a version, refused unless the row has it; with none, a missing row is no error."""

    key: str
    version: str | None = None


Write = Insert | Replace | Put | Delete


class Refused(Exception):
    """A condition of the batch failed, so none of it was written."""


class Table(Protocol):
    """A store. Partitions and keys are 1 to 200 characters of `a-z`, `0-9`, `-`, `_` and `.`, ordered as ASCII.

    A method never retries. It raises `Unavailable` when the store throttled, conflicted, failed or gave no answer
    (a write may then have landed, or still land), and `SetupError` when the table is missing or access is denied.

    A store that takes only so many bytes a second may have an attribute `batch_bytes`. The chunks of a large value are
    then written and deleted in batches of that size, and not of `MAX_BATCH_BYTES`.
    """

    async def read(self, partition: str, start: str, end: str, limit: int) -> list[Row]:
        """The first `limit` rows with `start <= key <= end`, ascending and strongly consistent.

        Fewer than `limit` means that the range holds no more. The rows need not be one snapshot.
        """

    async def write(self, partition: str, batch: Sequence[Write]) -> str:
        """Apply all of the batch, or raise `Refused` and apply none. A key appears at most once.

        Returns the new version of the batch's first row, or an empty string if that was a delete.
        """

    async def walk(self, key: str, cursor: str | None) -> tuple[list[Row], str | None]:
        """One page of the rows with this key in all partitions, and the next page's cursor or `None` at the end.

        A page may be empty. A cursor works in any process.
        """

    async def create(self) -> None:
        """Create the table unless it exists."""

    async def close(self) -> None:
        """Release connections. A later call opens them again."""
