"""The agent on agentfn. The environment chooses the model's API."""

from agent_framework import Agent

from agentfn import Host, model_client

host = Host()
host.add_agent("bench", lambda: Agent(client=model_client(), instructions="Answer briefly."))
