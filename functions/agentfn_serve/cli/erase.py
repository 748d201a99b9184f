"""`agentfn erase`."""

import argparse
import sys
from contextlib import aclosing
from datetime import date

from agentfn import Host, SetupError, Unreadable
from agentfn_serve.cli.app import load_host
from agentfn_serve.cli.owner import Progress, add_owner_arguments, nothing_stored, run_and_close, store_name, whose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_owner_arguments(parser)
    parser.add_argument("--yes", action="store_true", help="do not ask first")


def run(arguments: argparse.Namespace) -> None:
    host = load_host(arguments.app)
    if not arguments.yes:
        _confirm(f"This erases the data and the usage of {whose(arguments)} in {store_name(host)}, for good.")
    erased, had_usage, had_data = run_and_close(host, _erase(host, arguments))
    if not (erased or had_usage or had_data):
        raise nothing_stored(host, arguments)
    print(f"Erased {erased:,} threads{' and the usage' if had_usage else ''} of {whose(arguments)}.")


def _confirm(what: str) -> None:
    if not sys.stdin.isatty():
        raise SetupError(f"{what} Add --yes to go ahead.")
    print(f"{what} Type yes to go ahead: ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() != "yes":
        raise SetupError("Nothing was erased.")


async def _erase(host: Host, arguments: argparse.Namespace) -> tuple[int, bool, bool]:
    """How many threads there were, whether there was any usage, and whether there was anything else."""
    async with aclosing(host.usage.of(arguments.owner, date.min, date.max, user=arguments.user)) as usage:
        had_usage = await anext(usage, None) is not None
    had_data, erased, progress = await _has_data(host, arguments), 0, Progress()
    try:
        async for erased in host.erase(arguments.owner, arguments.user):
            progress.show(f"{erased:,} threads so far")
    except BaseException:
        print(f"Stopped after {erased:,} threads. Run this again to go on.", file=sys.stderr)
        raise
    return erased, had_usage, had_data


async def _has_data(host: Host, arguments: argparse.Namespace) -> bool:
    """An owner may have memory files or schedules, and no thread."""
    try:
        return await anext(host.export(arguments.owner, arguments.user), None) is not None
    except Unreadable:  # That must not keep the rest from being erased.
        return True
