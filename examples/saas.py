"""A support desk that many companies share. Each has its own threads, its plan's limits, and its own bill.

Set AGENTFN_ISSUERS and AGENTFN_AUDIENCE. A token names its company in `org`, and that company's plan in `plan`.
Set WEBHOOK_URL and WEBHOOK_SECRET to tell your backend of approvals and failures. `agentfn usage` prints the bills.
"""

import os

from agent_framework import Agent, tool

from agentfn import Caller, Host, Limits, current_turn, model_client

PLANS = {
    "free": Limits(turns_per_minute=5, concurrent=1, tokens_per_day=50_000),
    "team": Limits(turns_per_minute=300, concurrent=50, tokens_per_month=100_000_000),
}
FAIR_SHARE = Limits(turns_per_minute=30, per="user")


def company(caller: Caller) -> str:
    return caller.claims.get("org", "")


def limits(caller: Caller) -> list[Limits]:
    return [PLANS.get(caller.claims.get("plan", ""), PLANS["free"]), FAIR_SHARE]


@tool(approval_mode="always_require")
def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order} for {company(current_turn().caller)}"


def support() -> Agent:
    return Agent(client=model_client(), instructions="You help customers with their orders.", tools=[refund])


host = Host(isolate=company, limits=limits)
host.add_agent("support", support)

if url := os.environ.get("WEBHOOK_URL"):
    events = ["approval.requested", "approval.decided", "response.failed"]
    host.add_webhook(url, secret=os.environ.get("WEBHOOK_SECRET", ""), events=events)
