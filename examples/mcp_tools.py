"""An agent with the tools of the MCP server at MCP_URL. It needs agentfn's `mcp-tools` extra."""

import os

from agent_framework import Agent, MCPStreamableHTTPTool

from agentfn import Host, model_client


def librarian() -> Agent:
    return Agent(client=model_client(), tools=[MCPStreamableHTTPTool("library", os.environ["MCP_URL"])])


host = Host()
# One connection serves every caller. If the server keeps state or needs the caller's token, add per_turn=True.
host.add_agent("librarian", librarian, description="Answers from the library.")
