"""`agentfn worker`, and the background work that `agentfn serve` does too."""

import argparse
import asyncio
import contextlib
import signal
import sys
import time

from agentfn import Host, SetupError, Unavailable, telemetry
from agentfn_serve import monitoring
from agentfn_serve.cli.app import add_app_argument, load_host
from agentfn_serve.monitoring.logs import log_turns
from agentfn_serve.process import widen_thread_pool

_TIMER_SECONDS = 60
_FIRST_TIMER_SECONDS = 5
_SETUP_SECONDS = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_app_argument(parser)
    parser.add_argument("--concurrency", type=int, default=64, metavar="N", help="turns at once (default: 64)")


def run(arguments: argparse.Namespace) -> None:
    if arguments.concurrency < 1:
        raise SetupError("--concurrency must be 1 or more.")
    log_turns()
    host = load_host(arguments.app)
    monitoring.start(host.settings)
    asyncio.run(_until_signalled(host, arguments.concurrency))


async def _until_signalled(host: Host, concurrency: int) -> None:
    working = asyncio.create_task(_work(host, concurrency))
    widen_thread_pool(loop := asyncio.get_running_loop())
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: loop.call_soon_threadsafe(working.cancel))
    with contextlib.suppress(asyncio.CancelledError):
        await working
    await host.close()


async def _work(host: Host, concurrency: int) -> None:
    await build_targets(host)
    if not await try_setup(host):
        await keep_setting_up(host)
    print("agentfn is waiting for background turns.", file=sys.stderr)
    await work_and_maintain(host, concurrency)


async def build_targets(host: Host) -> None:
    """Call each factory once, so that a target that cannot be served safely stops the start.

    Any other error is left for the first turn to report: the factory may need a caller, or a service that is down.
    """
    for target in host.targets:
        try:
            await host.probe(target.name)
        except SetupError:
            raise
        except Exception:
            continue


async def try_setup(host: Host) -> bool:
    """Create what is missing. A store that is set wrongly stops the start, and one that is down does not."""
    try:
        await host.setup()
    except Unavailable as error:
        telemetry.log.warning("The store cannot be reached yet, and is tried until it can: %s", error)
        return False
    return True


async def keep_setting_up(host: Host) -> None:
    while True:
        await asyncio.sleep(_SETUP_SECONDS)
        with contextlib.suppress(Unavailable):
            return await host.setup()


async def work_and_maintain(host: Host, concurrency: int = 64) -> None:
    """What the queue trigger and the timer do on a cloud. Runs until it is cancelled."""
    timer = asyncio.create_task(_timer(host))
    try:
        await host.worker(concurrency)
    finally:
        timer.cancel()


async def _timer(host: Host) -> None:
    await asyncio.sleep(_FIRST_TIMER_SECONDS)
    while True:
        try:
            await host.maintain()
        except Exception as error:
            telemetry.log_failure("The timer failed, and runs again in a minute.", error)
        # Just after the next whole minute, which is when cron lines fall due.
        await asyncio.sleep(_TIMER_SECONDS - time.time() % _TIMER_SECONDS + 0.1)
