"""The sample's targets, a handoff, and an agent whose tool returns a file."""

from agent_framework import Agent, Content, tool
from agent_framework.openai import OpenAIChatClient
from agent_framework.orchestrations import HandoffBuilder

from agent_app import host
from examples.handoff import member


@tool
def chart() -> Content:
    """Draw the sales."""
    return Content.from_data(b"chart", "image/png")


def desk():
    triage, billing = member("triage", "/call handoff_to_billing"), member("billing", "You handle bills.")
    return HandoffBuilder(participants=[triage, billing]).with_start_agent(triage).build()


host.add_agent("analyst", lambda: Agent(client=OpenAIChatClient(), tools=[chart]))
host.add_workflow("desk", desk)
