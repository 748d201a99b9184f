"""Changes a module of the framework when it is imported, so that an app which never uses it does not pay to load it."""

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Change = Callable[[ModuleType], None]


def when_imported(name: str, change: Change) -> None:
    """Call `change` with the submodule of this name: now if it has been imported, and otherwise as soon as it is."""
    if name in sys.modules:
        __import__(name)  # Waits, if another thread is still importing it.
        change(sys.modules[name])
    else:
        _finder().waiting[name] = change


class _Finder:
    def __init__(self) -> None:
        self.waiting: dict[str, Change] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if (change := self.waiting.get(name)) is None or (spec := PathFinder.find_spec(name, path, target)) is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_change(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # One loader may serve all the modules of an archive.
                change(module)

        loader.exec_module = execute_and_change
        return spec


@functools.cache
def _finder() -> _Finder:
    sys.meta_path.insert(0, finder := _Finder())
    return finder
