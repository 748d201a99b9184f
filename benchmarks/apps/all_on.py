"""The agent on agentfn, with each feature that adds to every turn."""

from agent_framework import FileMemoryProvider

from agentfn import Host, Limits
from benchmarks.apps.agent import NAME, build_agent

host = Host(limits=Limits(turns_per_minute=10**6, concurrent=100, tokens_per_day=10**12))
host.add_agent(NAME, lambda: build_agent(context_providers=[FileMemoryProvider(host.files(), scope="memory")]))


@host.before_turn
async def allow(caller, target):
    pass


@host.after_turn
async def note(caller, turn):
    pass
