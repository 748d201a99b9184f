"""Approval by someone else: inboxes, who may decide what, and expiry. The core stores each request as a referral."""

from agentfn.addons.approvers.approval import Approval, ApprovalRequest, Inboxes
from agentfn.addons.approvers.approvals import Approvals
from agentfn.addons.approvers.desk import Desk

__all__ = ["Approval", "ApprovalRequest", "Approvals", "Desk", "Inboxes"]
