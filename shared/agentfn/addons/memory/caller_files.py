"""What a caller can do with its files outside a turn: see what is remembered, and have it forgotten."""

import asyncio
from dataclasses import dataclass

from agentfn import Caller, Host, Invalid, NotFound, digest
from agentfn.addons.memory.folder import FileEntry, Folder, clean_path


@dataclass(frozen=True, slots=True)
class FileInfo:
    path: str
    """The target's name, and then the path that the agent uses. For a room, `@` and a hash follow the name."""
    target: str
    room: str | None
    size: int
    """In bytes."""
    description: str
    updated_at: float


class CallerFiles:
    """The files of one owner and user, with the targets that the caller may use. `host.files().of` gives it."""

    def __init__(self, host: Host, caller: Caller) -> None:
        self._host, self._caller, self._space = host, caller, host.space(caller)

    async def list(self) -> list[FileInfo]:
        targets = [target.name for target in await self._space.targets()]
        catalogs = await asyncio.gather(*(self._folder(target).catalog() for target in targets))
        found = [
            _info(name, each) for name, catalog in zip(targets, catalogs, strict=True) for each in catalog.values()
        ]
        return sorted(found, key=lambda info: info.path)

    async def read(self, path: str) -> tuple[FileInfo, str]:
        """A listed file, and its text."""
        info, key = await self._find(path)
        if (found := await self._folder(info.target).read(key)) is None:
            raise _no_such_file()
        return info, found[1]

    async def delete(self, path: str) -> None:
        info, key = await self._find(path)
        if not await self._folder(info.target).delete(key):
            raise _no_such_file()

    async def _find(self, path: str) -> tuple[FileInfo, str]:
        top, _, rest = path.strip().replace("\\", "/").partition("/")
        try:
            wanted = f"{clean_path(top)}/{clean_path(rest, directory=True)}".lower()
        except ValueError as error:
            raise Invalid(str(error), code="invalid_path", param="path") from None
        for target in await self._space.targets():
            if target.name.lower() == top.partition("@")[0].lower():
                for key, entry in (await self._folder(target.name).catalog()).items():
                    if (info := _info(target.name, entry)).path.lower() == wanted:
                        return info, key
        raise _no_such_file()

    def _folder(self, target: str) -> Folder:
        return Folder(self._host, self._caller, target)


def _info(target: str, entry: FileEntry) -> FileInfo:
    top = target if entry.room is None else f"{target}@{digest(entry.room)[:16]}"
    return FileInfo(f"{top}/{entry.path}", target, entry.room, entry.size, entry.description, entry.updated_at)


def _no_such_file() -> NotFound:
    return NotFound("No such file. Use a path as the list of files gives it.", code="file_not_found", param="path")
