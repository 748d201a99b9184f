"""`agentfn usage`."""

import argparse
import contextlib
import csv
import io
import re
import sys
from typing import BinaryIO

from agentfn import Host, SetupError
from agentfn_serve.cli.app import add_app_argument, load_host
from agentfn_serve.cli.owner import run_and_close, store_name
from agentfn_serve.usage import FIELDS, period

_COLUMNS = ("owner", *FIELDS)
_NAMES = ("owner", "target", "user")
_DATE = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ ./-]*[0-9][0-9 ,./-]*", re.IGNORECASE)
_NEW_CELL = re.compile(r"""[;\t\r\n](?=[\s"]*[=+@-])""")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--from", dest="first", metavar="DATE", help="the first day (default: the month's first)")
    parser.add_argument("--to", dest="last", metavar="DATE", help="the last day (default: today, in UTC)")
    add_app_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    output = sys.stdout.buffer
    with contextlib.redirect_stdout(sys.stderr):  # Whatever the app prints is no part of the CSV.
        host = load_host(arguments.app)
        count = run_and_close(host, _write(host, arguments, output))
    if not count and not host.records_usage:
        raise SetupError(f"{store_name(host)} has no usage for these days. Set limits, or AGENTFN_USAGE=on.")


async def _write(host: Host, arguments: argparse.Namespace, output: BinaryIO) -> int:
    rows, count = host.usage.of_all(*period(host, arguments.first, arguments.last, "--")), 0
    output.write(_line(list(_COLUMNS)))
    async for row in rows:
        output.write(
            _line([as_cell(getattr(row, name)) if name in _NAMES else getattr(row, name) for name in _COLUMNS])
        )
        count += 1
    return count


def _line(cells: list[object]) -> bytes:
    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue().encode()


def as_cell(name: str | None) -> str:
    """A name that a spreadsheet would take for a formula, a number, a date or a truth value gets an apostrophe."""
    if not name:
        return ""
    is_word = name[0].isalpha() and name.strip().lower() not in ("true", "false") and not _DATE.fullmatch(name)
    # Where the separator is a semicolon or a tab, a spreadsheet starts a new cell after one, whatever the quotes say.
    return _NEW_CELL.sub(r"\g<0>'", name if is_word else f"'{name}")
