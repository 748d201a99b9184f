"""Webhooks: signed events that tell an app's other services how turns ended."""

from agentfn.addons.webhooks.receivers import Webhooks
from agentfn.addons.webhooks.sender import WebhookSender

__all__ = ["WebhookSender", "Webhooks"]
