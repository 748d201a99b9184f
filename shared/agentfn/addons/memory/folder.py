"""The files that one owner and user has with one target.

They are one collection of owner records: a record for each file, and a catalog that names them all. A file and the
catalog change in one write, so the catalog is always true, and the cap on the number of files is exact.
"""

import errno
import unicodedata
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from agentfn import Caller, Conflict, Host, TooLarge, Unavailable, digest

MOST_FILES = 200
FILE_BYTES = 100_000
PATH_LENGTH = 200
DESCRIPTION_LENGTH = 300

_CATALOG = "catalog"
_RACES = 40


class FileEntry(Struct, frozen=True, omit_defaults=True):
    path: str
    size: int
    updated_at: float
    revision: str
    """Changes with every write of the file's content."""
    room: str | None = None
    description: str = ""


Catalog = dict[str, FileEntry]
"""By `key_of` each file."""
Check = Callable[[FileEntry | None], None]
"""Is shown a file as it stands, and raises if it must not be changed."""


def clean_path(path: str, *, directory: bool = False) -> str:
    """A relative path with single forward slashes. Raises `ValueError` for anything else."""
    path = unicodedata.normalize("NFC", path.strip().replace("\\", "/"))
    names = [name for name in path.split("/") if name]
    if path.startswith("/") or "." in names or ".." in names:
        raise ValueError("A path must be relative, with no `.` or `..` in it.")
    if len(path) > PATH_LENGTH:
        raise ValueError(f"The path is past the limit of {PATH_LENGTH} characters.")
    if any(unicodedata.category(each) in ("Cc", "Cs") for each in path):
        raise ValueError("A path must have no control characters.")
    if not names and not directory:
        raise ValueError("A file's path must not be empty.")
    return "/".join(names)


def key_of(room: str | None, path: str) -> str:
    """Paths that differ only in case are one file, as in the framework's own stores."""
    return digest(room, path.lower())


class Folder:
    def __init__(self, host: Host, caller: Caller, target: str) -> None:
        self._records, self._clock = host.records(caller, "files", target=target), host.clock

    async def catalog(self) -> Catalog:
        return (await self._read_catalog())[0]

    async def read(self, key: str) -> tuple[FileEntry, str] | None:
        record = await self._records.get(key)
        return (msgspec.convert(record.value, FileEntry), record.value["content"]) if record else None

    async def write(self, room: str | None, path: str, content: str, check: Check) -> FileEntry:
        key, size = key_of(room, path), len(content.encode())
        if size > FILE_BYTES:
            raise OSError(errno.EFBIG, f"It is past the limit of {FILE_BYTES:,} bytes a file.")
        entry = FileEntry(path, size, self._clock.now(), self._clock.token(6), room)

        def edit(catalog: Catalog) -> dict[str, Any]:
            check(old := catalog.get(key))
            if old is None:
                _require_space_for(entry, catalog)
            catalog[key] = msgspec.structs.replace(entry, description=old.description if old else "")
            return {key: {**msgspec.to_builtins(entry), "content": content}}

        await self._change(edit)
        return entry

    async def delete(self, key: str, check: Check = lambda _: None) -> bool:
        def edit(catalog: Catalog) -> dict[str, Any] | None:
            if (old := catalog.pop(key, None)) is None:
                return None
            check(old)
            return {key: None}

        return await self._change(edit)

    async def describe(self, key: str, description: str) -> bool:
        description = description.strip()[:DESCRIPTION_LENGTH]

        def edit(catalog: Catalog) -> dict[str, Any] | None:
            if key not in catalog or catalog[key].description == description:
                return None
            catalog[key] = msgspec.structs.replace(catalog[key], description=description)
            return {}

        return await self._change(edit)

    async def _change(self, edit: Callable[[Catalog], dict[str, Any] | None]) -> bool:
        """`edit` changes the catalog, and returns the records to write with it, or `None` to write nothing."""
        for race in range(_RACES):
            catalog, version = await self._read_catalog()
            if (records := edit(catalog)) is None:
                return False
            try:
                await self._records.write({_CATALOG: catalog or None, **records}, expect={_CATALOG: version})
                return True
            except TooLarge as error:
                raise OSError(errno.EFBIG, error.message) from None
            except Conflict as error:
                if error.code != "record_changed":
                    raise PermissionError(errno.EACCES, error.message) from None
            await self._clock.back_off(race // 3 - 2)
        raise Unavailable("Too many requests are changing these files at once. Try again.", code="files_contended")

    async def _read_catalog(self) -> tuple[Catalog, str | None]:
        record = await self._records.get(_CATALOG)
        return (msgspec.convert(record.value, Catalog), record.version) if record else ({}, None)


def _require_space_for(new: FileEntry, catalog: Catalog) -> None:
    if len(catalog) >= MOST_FILES:
        raise OSError(errno.ENOSPC, f"The limit of {MOST_FILES} files is reached. Delete one, or add to one.")
    path = new.path.lower()
    for other in (each.path.lower() for each in catalog.values() if each.room == new.room):
        if path.startswith(f"{other}/"):
            raise NotADirectoryError(errno.ENOTDIR, "A part of the path is a file.")
        if other.startswith(f"{path}/"):
            raise IsADirectoryError(errno.EISDIR, "The path is a directory.")
