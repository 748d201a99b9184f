"""Installing agentfn outside the checkout, as users and the clouds do."""

import subprocess
import sys

import uv

from agentfn.settings import NAMES
from agentfn_serve.protocols import PROTOCOLS
from tests.support.environment import child_environment

SETTINGS = {*NAMES, *(name for protocol in PROTOCOLS.values() for name in protocol.settings)}
# With no site-packages, a process has only what its deployment holds.
BARE_PYTHON = (sys.executable, "-S")


def run(*command, cwd=None, check=True):
    env = {name: value for name, value in child_environment().items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def run_uv(*arguments, cwd=None):
    return run(uv.find_uv_bin(), *arguments, cwd=cwd)


def install(directory, *requirements):
    """The `agentfn` program of a new environment that holds only these."""
    run_uv("venv", "--python", sys.executable, directory)
    run_uv("pip", "install", "--python", directory, *requirements)
    return directory / "bin" / "agentfn"


def contents(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }
