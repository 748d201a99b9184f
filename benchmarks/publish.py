"""Writes a run's figures into the manual."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks import chart
from benchmarks.suites import SECTIONS
from tests.support.tools import AZURITE, ROOT

PAGE = ROOT / "docs" / "maintainers" / "performance.md"
_PACKAGES = ("agentfn", "agent-framework-core", "agent-framework-hosting", "fastapi", "uvicorn", "openai", "moto")


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"(?m)^model name\s*: (.*)", cpuinfo.read_text())
    return (
        f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, {platform.system()}, Python {platform.python_version()}"
    )


def publish(results, page=PAGE):
    """Rewrite the tables whose benchmarks all ran, and return their names."""
    whole = [name for name, section in SECTIONS.items() if section.benchmarks.keys() <= results.keys()]
    versions = ", ".join([*(f"{name} {version(name)}" for name in _PACKAGES), AZURITE.replace("@", " ")])
    blocks = {name: SECTIONS[name].table(results) for name in whole}
    blocks["machine"] = f"Measured on {machine()}, with\n{versions}."
    page.write_text(filled(page.read_text(encoding="utf-8"), blocks), encoding="utf-8")
    if "headline" in whole:
        chart.draw(results, page.with_suffix(".svg"))
    return whole


def filled(page, blocks):
    for name, block in blocks.items():
        before, marker, rest = page.partition(f"<!-- figures: {name} -->\n")
        _, end, after = rest.partition("<!-- end -->")
        if not end:
            raise ValueError(f"The page needs the lines `<!-- figures: {name} -->` and `<!-- end -->`.")
        page = f"{before}{marker}\n{block}\n\n{end}{after}"
    return page
