"""A support desk that many companies share. Each has its own threads, its plan's limits, and its own bill.

Set AGENTFN_ISSUERS and AGENTFN_AUDIENCE. A token names its company in `org`, and that company's plan in `plan`.
One with `manager` among its `roles` decides the company's credits, at /v1/approvals.
On a laptop it needs neither. Ask for a credit in the playground, and act as `max` to decide it.
Set WEBHOOK_URL and WEBHOOK_SECRET to tell your backend of approvals and failures. `agentfn usage` prints the bills.
"""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from agent_framework import Agent, FileMemoryProvider, tool

from agentfn import LOCAL_CALLER, Approval, Caller, Host, Limits, Reminders, current_turn, model_client

PLANS = {
    "free": Limits(turns_per_minute=5, concurrent=1, tokens_per_day=50_000),
    "team": Limits(turns_per_minute=300, concurrent=50, tokens_per_month=100_000_000),
}
FAIR_SHARE = Limits(turns_per_minute=30, per="user")


def claims(caller: Caller) -> Mapping[str, Any]:
    if caller.id == LOCAL_CALLER.id:  # A laptop, where nobody signs in.
        return {"org": "laptop", "plan": "team", "roles": ["manager"] if caller.user == "max" else []}
    return caller.claims


def company(caller: Caller) -> str:
    return claims(caller).get("org", "")


def limits(caller: Caller) -> list[Limits]:
    return [PLANS.get(claims(caller).get("plan", ""), PLANS["free"]), FAIR_SHARE]


def inboxes(caller: Caller) -> list[str]:
    return [finance(caller)] if "manager" in claims(caller).get("roles", ()) else []


def finance(caller: Caller) -> str:
    return f"finance:{company(caller)}"


def credit(account: str, amount: int) -> str:
    """Give an account a goodwill credit."""
    return f"credited {amount} to {account} for {company(current_turn().caller)}"


@tool(approval_mode="always_require")
def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order} for {company(current_turn().caller)}"


def support() -> Agent:
    return Agent(client=model_client(), instructions="You help customers with their orders.", tools=[refund, credit])


def assistant() -> Agent:
    # Its notes and reminders belong to the caller's company, or to one of its users if the user header names one.
    providers = [FileMemoryProvider(host.files(), scope="memory"), Reminders()]
    return Agent(client=model_client(), instructions="You help the desk's staff.", context_providers=providers)


host = Host(isolate=company, limits=limits, inboxes=inboxes)
# The customer confirms a refund. A credit needs a manager of the same company.
host.add_agent("support", support, approvals={"credit": Approval(inbox=finance, expires=timedelta(hours=24))})
host.add_agent("assistant", assistant, schedules=True, when_busy="interrupt")
host.add_schedule(
    "morning list",
    "assistant",
    "Read your notes, and list what is still open.",
    cron="0 7 * * 1-5",
    timezone="Europe/Oslo",
    caller=Caller("timer", claims={"org": "operator", "plan": "team"}),
    thread="morning list",
)

if url := os.environ.get("WEBHOOK_URL"):
    events = ["approval.requested", "approval.decided", "response.failed"]
    host.add_webhook(url, secret=os.environ.get("WEBHOOK_SECRET", ""), events=events)
