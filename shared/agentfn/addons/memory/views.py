"""One turn's view of its files. It notes what the turn has read, so that a write never replaces an unseen edit."""

import errno
import warnings
from contextvars import ContextVar

from agent_framework import AgentFileStore, FileStoreEntry

from agentfn import CurrentTurn, Host
from agentfn.addons.memory.folder import Catalog, FileEntry, Folder, clean_path, key_of

UNSEEN: ContextVar[bool] = ContextVar("agentfn_unseen_reads", default=False)
"""True inside a tool that reads a file without showing it to the model. Such a read is not the turn's last read."""

_INDEX, _DESCRIPTION = "memories.md", "_description.md"

# The framework warns whoever subclasses its file store. That is agentfn's choice, and an app can do nothing about it.
warnings.filterwarnings("ignore", r"\[HARNESS\] AgentFileStore is experimental", module=__name__)


class TurnFiles(AgentFileStore):
    def __init__(self, host: Host, turn: CurrentTurn) -> None:
        self._folder, self._room, self._may_write = (
            Folder(host, turn.caller, turn.target),
            turn.caller.room,
            turn.stored,
        )
        self._catalog: Catalog = {}
        """As last listed."""
        self._seen: dict[str, str | None] | None = None
        """The revision of each file when this turn last read or wrote it, or else when it began to use its files."""

    async def begin(self) -> dict[str, str | None]:
        if self._seen is None:
            revisions: dict[str, str | None] = {key: entry.revision for key, entry in (await self._list()).items()}
            self._seen = revisions if self._seen is None else self._seen
        return self._seen

    async def read(self, path: str) -> str | None:
        key, seen = self._key(path), await self.begin()
        found = await self._folder.read(key)
        if not UNSEEN.get():
            seen[key] = found[0].revision if found else None
        return found[1] if found else None

    async def write(self, path: str, content: str, *, overwrite: bool = True) -> None:
        self._require_stored()
        key, seen = self._key(path), await self.begin()

        def check(old: FileEntry | None) -> None:
            if old and not overwrite:
                raise FileExistsError(errno.EEXIST, "The file already exists.")
            _require_unchanged(old, seen.get(key))

        seen[key] = (await self._folder.write(self._room, clean_path(path), content, check)).revision

    async def delete(self, path: str) -> bool:
        self._require_stored()
        key, seen = self._key(path), await self.begin()
        deleted = await self._folder.delete(key, lambda old: _require_unchanged(old, seen.get(key)))
        seen[key] = None
        return deleted

    async def list_children(self, directory: str = "") -> list[FileStoreEntry]:
        await self._list()
        children = {
            names[0].lower(): FileStoreEntry(names[0], FileStoreEntry.DIRECTORY if names[1:] else FileStoreEntry.FILE)
            for names, _ in self._under(directory)
        }
        return sorted(children.values(), key=lambda child: child.type == FileStoreEntry.FILE)

    async def file_exists(self, path: str) -> bool:
        return self._key(path) in await self._list()

    async def create_directory(self, path: str) -> None:
        """A directory exists for as long as there is a file in it."""
        clean_path(path, directory=True)

    def _key(self, path: str) -> str:
        return key_of(self._room, clean_path(path))

    async def _list(self) -> Catalog:
        self._catalog = {
            key: entry for key, entry in (await self._folder.catalog()).items() if entry.room == self._room
        }
        return self._catalog

    def _under(self, directory: str) -> list[tuple[list[str], FileEntry]]:
        """Each file below a directory as last listed, with the names that lead from there to it."""
        parents = [name for name in clean_path(directory, directory=True).lower().split("/") if name]
        depth, entries = len(parents), sorted(self._catalog.values(), key=lambda entry: entry.path.lower())
        inside = [entry for entry in entries if entry.path.lower().split("/")[:-1][:depth] == parents]
        return [(entry.path.split("/")[depth:], entry) for entry in inside]

    def _require_stored(self) -> None:
        if not self._may_write:
            raise PermissionError(errno.EROFS, "This turn is not stored, so it can read files and not change them.")


class TurnMemory(TurnFiles):
    """The view for a `FileMemoryProvider`, which also writes an index, and a description beside each file.

    Both are made from the catalog instead of being stored as files. So the index is never out of date, whether two
    turns wrote at once or the caller deleted a file, and to rebuild it costs no read for each file.
    """

    _written: str | None = None
    """The last file written. The provider sets or clears its description straight afterwards, under its lock."""

    async def read(self, path: str) -> str | None:
        if not _is_bookkeeping(path):
            return await super().read(path)
        await self.begin()
        if path.lower().endswith(_DESCRIPTION):
            return next((entry.description for entry in self._described_by(path) if entry.description), None)
        files = [(names[0], entry) for names, entry in self._under(path.rpartition("/")[0]) if not names[1:]]
        lines = [f"- {name}: {entry.description}" if entry.description else f"- {name}" for name, entry in files]
        return "\n".join(lines) or None

    async def write(self, path: str, content: str, *, overwrite: bool = True) -> None:
        if not _is_bookkeeping(path):
            await super().write(path, content, overwrite=overwrite)
            self._written = path
        elif path.lower().endswith(_DESCRIPTION):
            await self._describe(path, content)

    async def delete(self, path: str) -> bool:
        if not _is_bookkeeping(path):
            self._written = None
            return await super().delete(path)
        return await self._describe(path, "")

    async def list_children(self, directory: str = "") -> list[FileStoreEntry]:
        children = await super().list_children(directory)
        described = [names[0] for names, entry in self._under(directory) if entry.description and not names[1:]]
        return [*children, *(FileStoreEntry(_description_of(name), FileStoreEntry.FILE) for name in described)]

    async def _describe(self, path: str, description: str) -> bool:
        if self._written is None or _description_of(self._written) != path:
            return False
        return await self._folder.describe(self._key(self._written), description)

    def _described_by(self, path: str) -> list[FileEntry]:
        return [entry for entry in self._catalog.values() if _description_of(entry.path).lower() == path.lower()]


def _is_bookkeeping(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    return name == _INDEX or name.endswith(_DESCRIPTION)


def _description_of(path: str) -> str:
    """The provider keeps the description of `notes.md` in `notes_description.md`."""
    folder, slash, name = path.rpartition("/")
    return f"{folder}{slash}{name.rpartition('.')[0] or name}{_DESCRIPTION}"


def _require_unchanged(now: FileEntry | None, seen: str | None) -> None:
    if (now.revision if now else None) != seen:
        message = "It was changed elsewhere since you last read it. Read it again, and then try again."
        raise OSError(errno.EAGAIN, message)
