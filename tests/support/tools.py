"""Programs that tests need and pip cannot install. Each is installed under `.tools/` on first use.

`python -m tests.support.tools` installs ahead of time those that most tests use.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
AZURITE = "azurite@3.37.0"


class MissingTool(RuntimeError):
    """A program is absent and could not be installed. The message says what to install."""


def installed(name, command):
    """The directory `.tools/NAME`, filled once by running `command(directory)`, however many processes ask."""
    directory = TOOLS / re.sub(r"[^\w.]+", "-", name).strip("-")
    done = directory / ".installed"
    TOOLS.mkdir(exist_ok=True)
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(directory, ignore_errors=True)
            result = subprocess.run(command(directory), capture_output=True, text=True)
            if result.returncode:
                raise MissingTool(f"Could not install {name}:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
            done.touch()
    return directory


def require(*names, advice):
    """The first of these programs that is on PATH."""
    for name in names:
        if path := shutil.which(name):
            return Path(path)
    raise MissingTool(f"`{names[0]}` is not on PATH. {advice}")


def npm(*packages):
    """A directory whose `node_modules` holds these packages, each given as `name@version`."""

    def command(directory):
        program = require("npm", advice="Install Node.js 20 or later.")
        return [program, "install", "--prefix", directory, "--no-package-lock", "--no-audit", "--no-fund", *packages]

    return installed(" ".join(packages), command)


def npm_program(name, package):
    """A program of an npm package. PATH is not tried, because tests depend on the version."""
    return npm(package) / "node_modules" / ".bin" / name


def conda(name, *packages):
    """The program from PATH, or else from these conda-forge packages."""
    if path := shutil.which(name):
        return Path(path)
    return conda_forge(f"`{name}`", *packages) / "bin" / name


def conda_forge(what, *packages):
    """The directory of an environment with these packages."""

    def command(directory):
        advice = f"Install {what}, or install micromamba so that the tests can."
        program = require("micromamba", "mamba", "conda", advice=advice)
        return [
            program,
            "create",
            "--yes",
            "--prefix",
            directory,
            "--override-channels",
            "-c",
            "conda-forge",
            *packages,
        ]

    return installed(" ".join(packages), command)


def postgres():
    """The directory of the programs of PostgreSQL 15 or later: the system's, or else conda-forge's."""
    for initdb in filter(None, [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]):
        if int(re.search(r"\d+", subprocess.check_output([initdb, "--version"], text=True))[0]) >= 15:
            return Path(initdb).resolve().parent
    return conda_forge("PostgreSQL 15 or later", "postgresql") / "bin"


def pgbouncer():
    return require("pgbouncer", "/usr/sbin/pgbouncer", advice="Install PgBouncer (`apt-get install pgbouncer`).")


def functions_runtime():
    """A directory that holds the Azure Functions runtime for Python.

    It declares Python 3.13, the first version that Azure runs it on, but is pure Python that runs on 3.11 too.
    """
    package = "azure-functions-runtime==1.3.0"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--ignore-requires-python"]
    return installed(package, lambda directory: [*pip, "--target", directory, package])


def bicep(*arguments):
    """Run the Bicep compiler. Returns the finished process, whose stderr holds any warning."""
    program = conda("bicep", "bicep", "dotnet-runtime=8")
    env = {**os.environ, "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    if (dotnet := program.parents[1] / "lib" / "dotnet").is_dir():  # What activating its environment would set.
        env |= {"DOTNET_ROOT": str(dotnet), "CONDA_PREFIX": str(program.parents[1]), "DOTNET_LTTNG": "0"}
    return subprocess.run([program, *arguments, "--no-restore"], env=env, capture_output=True, text=True)


def node(major):
    """A Node.js of this major version or later."""
    path = require("node", advice="Install Node.js 20 or later.")
    version = subprocess.check_output([path, "--version"], text=True)
    return path if int(version[1:].split(".")[0]) >= major else npm_program("node", f"node@{major}")


def chromium():
    """A Chromium or Chrome: the one that CHROMIUM names, or else one on PATH."""
    names = ["chromium", "chromium-browser", "google-chrome"]
    return require(
        *([os.environ["CHROMIUM"]] if "CHROMIUM" in os.environ else names),
        advice="Install Chromium (`apt-get install chromium`), or set CHROMIUM to a browser's path.",
    )


def firefox():
    """The Firefox that FIREFOX names, or else one on PATH."""
    return require(
        *([os.environ["FIREFOX"]] if "FIREFOX" in os.environ else ["firefox-esr", "firefox"]),
        advice="Install Firefox (`apt-get install firefox-esr`), or set FIREFOX to its path.",
    )


def geckodriver():
    return conda("geckodriver", "geckodriver")


if __name__ == "__main__":
    try:
        npm(AZURITE)
        functions_runtime()
    except MissingTool as error:
        raise SystemExit(str(error)) from None
