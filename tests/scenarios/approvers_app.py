"""An app whose refunds and drafts wait for someone else. Everyone is in the inbox, requesters too, except `carol`."""

from datetime import timedelta

from agent_framework import Agent

import agent_app as sample
from agentfn import Approval, Host, model_client

host = Host(inboxes=lambda caller: [] if caller.id == "carol" else ["office"])
host.add_agent("support", sample.support, approvals={"refund": Approval(inbox="office")})
host.add_agent(
    "hasty", sample.support, approvals={"refund": Approval(inbox="office", expires=timedelta(milliseconds=300))}
)
host.add_workflow(
    "review", sample.review, types=[sample.Draft, sample.Verdict], approvals={sample.Draft: Approval(inbox="office")}
)
host.add_agent("interrupting", lambda: Agent(client=model_client()), when_busy="interrupt")
host.add_agent("refusing", lambda: Agent(client=model_client()), when_busy="refuse")
