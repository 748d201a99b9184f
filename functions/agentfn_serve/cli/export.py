"""`agentfn export`."""

import argparse
import contextlib
import sys
from collections import Counter
from typing import BinaryIO

import msgspec

from agentfn import Host, NotFound, SetupError
from agentfn_serve.cli.app import load_host
from agentfn_serve.cli.owner import Progress, add_owner_arguments, nothing_stored, run_and_close, store_name, whose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_owner_arguments(parser)
    parser.add_argument("--after", metavar="CURSOR", help="go on after the record with this cursor")
    parser.add_argument("--turn", metavar="ID", help="print only this turn, with the cause if it failed")


def run(arguments: argparse.Namespace) -> None:
    output = sys.stdout.buffer
    with contextlib.redirect_stdout(sys.stderr):  # Whatever the app prints is no part of the export.
        host = load_host(arguments.app)
        if arguments.turn:
            _print_turn(host, arguments, output)
            return
        counts = run_and_close(host, _export(host, arguments, output))
    if not counts and not arguments.after:
        raise nothing_stored(host, arguments)
    output.write(b'{"type":"end","complete":true}\n')
    print(f"Exported {counts['thread']:,} threads and {counts['turn']:,} turns of {whose(arguments)}.", file=sys.stderr)


def _print_turn(host: Host, arguments: argparse.Namespace, output: BinaryIO) -> None:
    try:
        record = run_and_close(host, host.export_turn(arguments.owner, arguments.turn.strip(), arguments.user))
    except NotFound:
        raise SetupError(f"There is no turn {arguments.turn!r} of {whose(arguments)} in {store_name(host)}.") from None
    output.write(msgspec.json.format(msgspec.json.encode(record)) + b"\n")


async def _export(host: Host, arguments: argparse.Namespace, output: BinaryIO) -> Counter[str]:
    counts, progress = Counter[str](), Progress()
    async for record in host.export(arguments.owner, arguments.user, arguments.after):
        output.write(msgspec.json.encode(record) + b"\n")
        counts[record["type"]] += 1
        progress.show(f"{counts['thread']:,} threads so far")
    return counts
