"""What limits, usage and a webhook each add to a turn: `python -m benchmarks.add_ons`.

It runs turns on one warm thread through `host.run`, with the demo model and SQLite, and does the worker's part too.
The receiver is another process, so that its work is not counted.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections import Counter

from agent_framework import Agent

from agentfn import Caller, Host, Limits, Settings, model_client
from agentfn.testing import run_queued
from tests.support.hosts import MeteredTable
from tests.support.receiver import SECRET

ROUNDS, TURNS = 7, 40
ALL = {"turns_per_minute": 10**6, "concurrent": 100, "tokens_per_day": 10**12}
CASES = {
    "nothing": {},
    "usage": {"usage": "on"},
    "limits, with usage": {"limits": Limits(**ALL)},
    "limits for the owner and the user": {"limits": [Limits(**ALL), Limits(**ALL, per="user")]},
    "one webhook": {"webhook": True},
}
RECEIVER = """
from tests.support.web import WebServer
print(WebServer(lambda exchange: exchange.reply(204)).url, flush=True)
input()
"""


def build(folder, url, usage="off", limits=None, webhook=False):
    settings = Settings.load({"AGENTFN_STORE": f"sqlite:{tempfile.mkdtemp(dir=folder)}/db", "AGENTFN_USAGE": usage})
    host = Host(store=MeteredTable(Host(settings=settings).table), settings=settings, limits=limits)
    host.add_agent("a", Agent(client=model_client({})), history_turns=2)
    if webhook:
        host.add_webhook(url, secret=SECRET)
    return host


async def measure(host, webhook):
    """The CPU milliseconds of a turn, and the store calls of its request and of its worker."""
    request, worker, started = Counter(), Counter(), time.process_time()
    for _ in range(TURNS):
        host.table.reset()
        await host.run("a", "hi", caller=Caller("acme"), thread="t")
        request += host.table.calls
        host.table.reset()
        if webhook:
            await run_queued(host)
        worker += host.table.calls
    return (time.process_time() - started) * 1000 / TURNS, request, worker


async def main(folder, url):
    hosts = {name: build(folder, url, **case) for name, case in CASES.items()}
    results = {name: [] for name in CASES}
    for _ in range(ROUNDS):
        for name, host in hosts.items():
            results[name].append(await measure(host, "webhook" in CASES[name]))
    for name, host in hosts.items():
        _, *parts = results[name][-1]
        calls = [f"{part['read'] / TURNS:g} reads and {part['write'] / TURNS:g} writes" for part in parts]
        print(f"{name}: {min(each[0] for each in results[name]):.1f} ms of CPU; request {calls[0]}; worker {calls[1]}")
        await host.close()


if __name__ == "__main__":
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, "-c", RECEIVER], **pipes) as receiver,
    ):
        asyncio.run(main(folder, receiver.stdout.readline().strip()))
        receiver.communicate("\n")
