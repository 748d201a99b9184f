"""Runs the chosen benchmarks, and prints their tables."""

import argparse
import gc
import json
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

import uvloop

from benchmarks.publish import machine, publish
from benchmarks.rig import Rig
from benchmarks.suites import BENCHMARKS, SECTIONS

_OPEN_FILES = 8192


def parse_arguments():
    listing = []
    for title, section in SECTIONS.items():
        listing += [f"{title}:", *(f"  {name:16}{run.__doc__}" for name, run in section.benchmarks.items())]
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measure agentfn beside a hand-written host, and beside the framework alone.",
        epilog="\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the tables or benchmarks to run (default: all)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="small sizes and few rounds: a check, not a measurement")
    mode.add_argument("--publish", action="store_true", help="write the tables to docs/maintainers/performance.md")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()
    chosen = [SECTIONS[name].benchmarks if name in SECTIONS else [name] for name in arguments.names or SECTIONS]
    arguments.names = list(dict.fromkeys(name for names in chosen for name in names))
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}. Choose from {', '.join(SECTIONS | BENCHMARKS)}.")
    return arguments


async def measure(name, quick):
    # Some figures are this process's own CPU, which must not include collecting the harness's objects.
    gc.collect()
    gc.freeze()
    async with Rig(quick) as rig:
        return [result async for result in BENCHMARKS[name](rig)]


def main():
    arguments = parse_arguments()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers end with it.
    results, failed = {}, []
    for name in arguments.names:
        started = time.monotonic()
        print(f"Running {name}: ", end="", file=sys.stderr, flush=True)
        try:
            results[name] = uvloop.run(measure(name, arguments.quick))
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"{time.monotonic() - started:.0f} s.", file=sys.stderr)
    for title, section in SECTIONS.items():
        if section.benchmarks.keys() & results.keys():
            print(f"\n{title}\n\n{section.table(results)}")
    if arguments.json:
        figures = {name: [result.to_json() for result in group] for name, group in results.items()}
        document = {"machine": machine(), "quick": arguments.quick, "results": figures, "failed": failed}
        arguments.json.write_text(json.dumps(document, indent=2) + "\n")
    if arguments.publish:
        print(f"Published: {', '.join(publish(results)) or 'no table, as none is whole'}.", file=sys.stderr)
    if failed:
        raise SystemExit(f"These did not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
