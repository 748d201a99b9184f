"""An agent with limits that depend on the caller, and a webhook if the test has a receiver."""

import os
import signal

from agent_framework import Agent

from agentfn import Host, Limits, model_client
from tests.support.receiver import SECRET

LIMITS = {
    "bursting": Limits(concurrent=5),
    "large": Limits(concurrent=250, turns_per_minute=1000, tokens_per_day=10**9),
    "single": Limits(concurrent=1),
}

host = Host(limits=lambda caller: LIMITS[caller.id])
host.add_agent("shop", lambda: Agent(client=model_client()))
if url := os.environ.get("RECEIVER_URL"):
    host.add_webhook(url, secret=SECRET)
if os.environ.get("DIE_BEFORE_ENQUEUING"):
    host.queue.send = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
