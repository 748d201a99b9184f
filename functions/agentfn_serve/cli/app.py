"""Finding the user's `Host`, which most commands need."""

import argparse
import logging
import os
import re
import sys
from importlib import import_module
from pathlib import Path

from agentfn import Host, SetupError, load_environment, telemetry
from agentfn_serve.protocols import install

DEFAULT_APP = "agent_app:host"


def add_app_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--app", metavar="MODULE:NAME", help=f"where the Host is (default: {DEFAULT_APP})")


def load_host(app: str | None, *, or_demo: bool = False) -> Host:
    """Import the app from the working directory. A mistake in it becomes one line that says where."""
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    load_environment()
    sys.path.insert(0, os.getcwd())
    module_name, attribute = _locate(app or DEFAULT_APP)
    try:
        module = import_module(module_name)
    except SetupError:
        raise
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")):
            raise SetupError(f"{module_name} could not be loaded: {describe(error)}") from None
        if app or not or_demo:
            raise SetupError(f"There is no {module_name.replace('.', '/')}.py here. Name the app with --app.") from None
        print("There is no agent_app.py here, so this is a demo. `agentfn init DIR` writes one.", file=sys.stderr)
        module = import_module("agentfn_serve.demo")
    host = getattr(module, attribute, None)
    if not isinstance(host, Host):
        raise SetupError(f"{module_name} has no Host named `{attribute}`.")
    install(host)
    return host


def _locate(app: str) -> tuple[str, str]:
    """The module and the name in it. People also write the module as a path, which may lead out of this folder."""
    if (found := re.fullmatch(r"(.*?[\w-])(?:\.py)?(?::(\w+))?", app.strip())) is None:
        raise SetupError(f"--app must be MODULE:NAME, such as {DEFAULT_APP}.")
    path = Path(found[1])
    if path.is_absolute() or ".." in path.parts:
        sys.path.insert(0, str(path.parent.resolve()))
        path = Path(path.name)
    return ".".join(path.parts), found[2] or "host"


def describe(error: Exception) -> str:
    """The error, and the last line of the user's own code that led to it."""
    where = " ({}, line {})".format(*place) if (place := telemetry.last_place(error)) else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())}{where}"
