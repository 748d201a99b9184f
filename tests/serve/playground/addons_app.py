"""An app with every add-on that the playground shows."""

import base64

from agent_framework import Agent, Content, FileMemoryProvider

from agent_app import Draft, Verdict, review
from agentfn import Approval, Host, Limits, model_client
from tests.serve.playground.app import PIXEL


def refund(order: str, account: int = 0) -> str:
    """Refund an order."""
    return f"refunded {order}"


def label() -> Content:
    """Print a label."""
    return Content.from_data(base64.b64decode(PIXEL), "image/png", name="label.png")


host = Host(
    isolate=lambda caller: caller.id if caller.user else "",
    inboxes=lambda caller: ["finance"] if caller.user == "max" else [],
    limits=Limits(tokens_per_day=5000, turns_per_minute=50, per="user"),
)
memory = FileMemoryProvider(host.files(), scope="memory")
host.add_agent(
    "shop",
    lambda: Agent(client=model_client(), tools=[refund, label], context_providers=[memory]),
    approvals={"refund": Approval(inbox="finance")},
    schedules=True,
)
host.add_workflow("review", review, types=[Draft, Verdict], approvals={Draft: Approval(inbox="finance")})
