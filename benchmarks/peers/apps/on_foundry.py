"""The agent on Microsoft's host for Foundry, with the store that it uses away from Foundry."""

import os
import sys

from agent_framework import Agent
from agent_framework_foundry_hosting import ResponsesHostServer
from agent_framework_openai import OpenAIChatClient, OpenAIChatCompletionClient
from azure.ai.agentserver.responses import ResponsesServerOptions

client = OpenAIChatClient if os.environ["BENCH_API"] == "responses" else OpenAIChatCompletionClient
agent = Agent(client=client(model="model"), instructions="Answer briefly.")
whole_history = ResponsesServerOptions(default_fetch_history_count=1_000_000)
ResponsesHostServer(agent, options=whole_history, configure_observability=None).run("127.0.0.1", int(sys.argv[1]))
