"""What is declared, pinned and deployed must keep up with what the code imports."""

import ast
import re
import sys
import tomllib
from importlib.metadata import distribution, packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.tools import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = {name: lines for name, lines in PYPROJECT["project"]["optional-dependencies"].items() if name != "all"}
GROUPS = PYPROJECT["dependency-groups"]
RUNTIME = [*PYPROJECT["project"]["dependencies"], *(line for lines in EXTRAS.values() for line in lines)]


def lines_of(name):
    return [line for line in (ROOT / name).read_text().splitlines() if not line.startswith("#")]


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_every_dependency_is_pinned_within_its_range(python):
    machine = {"python_version": python, "python_full_version": f"{python}.0"}
    pins = {
        pin.name: str(pin.specifier).removeprefix("==")
        for pin in map(Requirement, lines_of("constraints.txt"))
        if not pin.marker or pin.marker.evaluate(machine)
    }
    for wanted in map(Requirement, RUNTIME):
        assert wanted.specifier.contains(pins[canonicalize_name(wanted.name)], prereleases=True), wanted


def test_a_deployment_installs_this_project_with_every_extra_or_says_which_to_add():
    optional = re.search(r"if you need them: (.*)\.", (ROOT / "requirements.txt").read_text())[1].split(", ")
    installed = ",".join(name for name in EXTRAS if name not in optional)
    assert set(optional) <= set(EXTRAS)
    assert lines_of("requirements.txt") == ["--constraint constraints.txt", f".[{installed}]"]
    assert Requirement(PYPROJECT["project"]["optional-dependencies"]["all"][0]).extras == set(EXTRAS)


def imports(*folders):
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folders", "declared"),
    [
        # agentfn.testing is imported only by a user's own tests.
        (["shared", "functions"], [*RUNTIME, "pytest"]),
        (["tests", "examples"], RUNTIME + GROUPS["dev"] + GROUPS["fuzz"]),
    ],
    ids=["source", "tests"],
)
def test_every_import_is_of_a_declared_package(folders, declared):
    names = {canonicalize_name(Requirement(line).name) for line in declared}
    installed = {canonicalize_name(name) for owners in packages_distributions().values() for name in owners}
    # Several packages share `azure`, `google` and `opentelemetry`, so each is known by its modules.
    provided = {
        re.sub(r"(/__init__)?\..*", "", file.as_posix()).replace("/", ".")
        for name in names & installed
        for file in distribution(name).files
        if file.suffix in (".py", ".so")
    }
    provided |= names - installed  # Only scripts/fuzz installs its group.
    provided |= {*sys.stdlib_module_names, "agentfn", "agentfn_serve", "agent_app", "benchmarks", "examples", "tests"}

    def is_provided(module):
        parts = module.split(".")
        return any(".".join(parts[:end]) in provided for end in range(1, len(parts) + 1))

    assert {module for module in imports(*folders) if not is_provided(module)} == set()
