"""The import rules of the layout."""

import ast
import graphlib
import re
from pathlib import Path

import agent_framework
import pytest

import agentfn
import agentfn_serve
from agentfn_serve.protocols import PROTOCOLS

WEB_FRAMEWORKS = {"starlette", "fastapi", "uvicorn", "mangum"}


def imports_of(package):
    """Each file's path within the package, with each dotted name that it imports, wherever in the file."""
    root = Path(package.__file__).parent
    for file in root.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file.relative_to(root), alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file} has a relative import"
                yield from ((file.relative_to(root), [*node.module.split("."), alias.name]) for alias in node.names)


def test_the_core_imports_nothing_from_the_serving_side_and_no_web_framework():
    assert [found for found in imports_of(agentfn) if found[1][0] in {"agentfn_serve", *WEB_FRAMEWORKS}] == []


def test_the_serving_side_imports_only_the_public_names_of_the_core():
    from_core = [(file, name) for file, name in imports_of(agentfn_serve) if name[0] == "agentfn" and name[1:]]
    assert from_core
    assert [(file, name) for file, name in from_core if name[2:] or name[1] not in agentfn.__all__] == []


def test_no_protocol_imports_another():
    crossings = [
        (file, name)
        for file, name in imports_of(agentfn_serve)
        if (own := file.parts[0].removesuffix(".py")) in PROTOCOLS
        and name[0] == "agentfn_serve"
        and name[1] in PROTOCOLS.keys() - {own}
    ]
    assert crossings == []


def test_each_folder_of_the_core_imports_only_those_below_it():
    layers = ["backends", "tables", "queues", "threads", "targets", "engine", "admin", "background", "space", "host"]
    upward = [
        (file, name)
        for file, name in imports_of(agentfn)
        if name[0] == "agentfn" and file.parts[0] in layers and name[1] in layers[layers.index(file.parts[0]) + 1 :]
    ]
    assert upward == []


@pytest.mark.parametrize("package", [agentfn, agentfn_serve])
def test_no_modules_import_each_other_in_a_circle(package):
    root, needs = Path(package.__file__).parent, {}
    modules = {file.relative_to(root).with_suffix("").parts for file in root.rglob("*.py")}
    for file, name in imports_of(package):
        # An add-on uses the package's public names, as an app would, and only `Host` ever imports one.
        if name[0] == package.__name__ and name[1:2] != ["addons"]:
            candidates = (tuple(name[1:]), (*name[1:], "__init__"), tuple(name[1:-1]), (*name[1:-1], "__init__"))
            needs.setdefault(file.with_suffix("").parts, set()).add(
                next(each for each in candidates if each in modules)
            )
    assert list(graphlib.TopologicalSorter(needs).static_order())


def test_the_core_names_no_protocol():
    # Models speak "Responses" and "Chat Completions" too, and agents have MCP tools, so those words prove nothing.
    names = re.compile(r"telegram|ag-?ui|a2a", re.IGNORECASE)
    files = Path(agentfn.__file__).parent.rglob("*.py")
    assert [file.name for file in files if names.search(file.read_text(encoding="utf-8"))] == []


def test_only_the_host_imports_an_add_on_and_an_add_on_imports_only_public_names():
    ours = [(file, name) for file, name in imports_of(agentfn) if name[0] == "agentfn"]
    inward = [(file, name) for file, name in ours if name[1] == "addons" and file.parts[0] != "addons"]
    outward = [name for file, name in ours if file.parts[0] == "addons" and name[1] != "addons"]
    assert {file.name for file, _ in inward} <= {"host.py", "__init__.py"}
    assert [name for name in outward if name[2:] or name[1] not in agentfn.__all__] == []


def test_one_module_holds_every_private_name_of_the_framework():
    source = "".join(file.read_text(encoding="utf-8") for file in Path(agent_framework.__file__).parent.rglob("*.py"))
    # A chat client is written by overriding `_inner_get_response`, as the framework's manual shows.
    private = set(re.findall(r"(?:def |self\.)(_[a-z]\w+)", source)) - {"_inner_get_response"}
    used = set()
    for package in (agentfn, agentfn_serve):
        for file in Path(package.__file__).parent.rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self" and node.attr in private:
                    used.add(file.name)
        used |= {
            file.name
            for file, name in imports_of(package)
            if name[0].startswith("agent_framework") and any(part.startswith("_") for part in name)
        }
    assert used == {"framework.py"}


def test_no_two_classes_in_the_core_share_a_name():
    files = Path(agentfn.__file__).parent.rglob("*.py")
    names = [name for file in files for name in re.findall(r"^class (\w+)", file.read_text(encoding="utf-8"), re.M)]
    assert [name for name in names if names.count(name) > 1] == []


@pytest.mark.parametrize("package", [agentfn, agentfn_serve])
def test_no_package_shows_a_type_checker_a_getattr_that_would_accept_any_name(package):
    for path in Path(package.__file__).parent.rglob("__init__.py"):
        assert "__getattr__" not in [getattr(node, "name", "") for node in ast.parse(path.read_text()).body], path
