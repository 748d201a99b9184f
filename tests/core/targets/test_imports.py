"""A module is changed once, whether it was imported before or after the change was asked for."""

import importlib
import sys

import pytest

from agentfn.targets.imports import when_imported


@pytest.mark.parametrize("imported", ["before", "after"])
def test_a_module_is_changed_before_its_importer_sees_it(tmp_path, monkeypatch, imported):
    (tmp_path / imported).mkdir()
    (tmp_path / imported / "part.py").write_text("changes = []")
    monkeypatch.syspath_prepend(tmp_path)
    name = f"{imported}.part"
    if imported == "before":
        importlib.import_module(name)
    when_imported(name, lambda module: module.changes.append(1))
    assert (name in sys.modules) == (imported == "before")
    assert importlib.import_module(name).changes == [1]
