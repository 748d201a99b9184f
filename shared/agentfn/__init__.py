"""Runs Microsoft Agent Framework agents and workflows in turns, on durable threads."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentfn import limits, setting_types, telemetry
from agentfn.blocking import call_app
from agentfn.clock import DAY, Clock, poll_delays
from agentfn.context import CurrentTurn, current_turn
from agentfn.engine.engine import Courier
from agentfn.engine.stream import TurnStream
from agentfn.environ import load_environment
from agentfn.errors import (
    AgentfnError,
    Busy,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    RateLimited,
    SetupError,
    TimedOut,
    TooLarge,
    TurnFailed,
    Unauthenticated,
    Unavailable,
    Unreadable,
    not_set_up,
)
from agentfn.gates import Gate, Permit
from agentfn.hooks import FollowUp
from agentfn.host import Authenticate, Host
from agentfn.identity import LOCAL_CALLER, Caller, digest
from agentfn.ids import item_id, locate_item, paused_turn
from agentfn.memory_share import MemoryShare
from agentfn.messages import as_json, data_bytes, json_or_text
from agentfn.models import model_client, uses_demo_model
from agentfn.models.attached import attached_reasoning
from agentfn.owner_records import OwnerRecord, OwnerRecords
from agentfn.queues import Queue
from agentfn.registry import TargetInfo
from agentfn.request import ClientTool, Reply, TurnArguments
from agentfn.setting_types import is_loopback
from agentfn.settings import Settings
from agentfn.shared_rows import SharedRow, SharedRows
from agentfn.space import Space
from agentfn.tables import Table
from agentfn.targets.base import ApprovalRule
from agentfn.threads.timeline import Timeline, TimelineEntry
from agentfn.turn import (
    CallPreview,
    Citation,
    Ended,
    Event,
    File,
    Part,
    Pause,
    Reasoning,
    Restarted,
    SharedPreview,
    Started,
    Step,
    Text,
    ThreadInfo,
    ToolCall,
    ToolResult,
    Turn,
    Usage,
)

if TYPE_CHECKING:
    from agentfn.addons.approvers import Approval, ApprovalRequest
    from agentfn.addons.limits import Limits
    from agentfn.addons.memory.caller_files import FileInfo
    from agentfn.addons.schedules.caller_schedules import Schedule
    from agentfn.addons.schedules.reminders import Reminders
    from agentfn.addons.webhooks import WebhookSender
    from agentfn.referrals import Referral, Referrals

_ADD_ONS = {
    "Schedule": "addons.schedules.caller_schedules",
    "Reminders": "addons.schedules.reminders",
    "FileInfo": "addons.memory.caller_files",
    "Limits": "addons.limits",
    "WebhookSender": "addons.webhooks",
    "Approval": "addons.approvers",
    "ApprovalRequest": "addons.approvers",
    "Referral": "referrals",
    "Referrals": "referrals",
}
"""Each public name that only an add-on needs, and its module. That is imported only when an app uses the name."""

__all__ = [
    "DAY",
    "LOCAL_CALLER",
    "AgentfnError",
    "Approval",
    "ApprovalRequest",
    "ApprovalRule",
    "Authenticate",
    "Busy",
    "CallPreview",
    "Caller",
    "Citation",
    "ClientTool",
    "Clock",
    "Conflict",
    "Courier",
    "CurrentTurn",
    "Ended",
    "Event",
    "File",
    "FileInfo",
    "FollowUp",
    "Forbidden",
    "Gate",
    "Host",
    "Invalid",
    "Limits",
    "MemoryShare",
    "NotFound",
    "OwnerRecord",
    "OwnerRecords",
    "Part",
    "Pause",
    "Permit",
    "Queue",
    "RateLimited",
    "Reasoning",
    "Referral",
    "Referrals",
    "Reminders",
    "Reply",
    "Restarted",
    "Schedule",
    "Settings",
    "SetupError",
    "SharedPreview",
    "SharedRow",
    "SharedRows",
    "Space",
    "Started",
    "Step",
    "Table",
    "TargetInfo",
    "Text",
    "ThreadInfo",
    "TimedOut",
    "Timeline",
    "TimelineEntry",
    "TooLarge",
    "ToolCall",
    "ToolResult",
    "Turn",
    "TurnArguments",
    "TurnFailed",
    "TurnStream",
    "Unauthenticated",
    "Unavailable",
    "Unreadable",
    "Usage",
    "WebhookSender",
    "as_json",
    "attached_reasoning",
    "call_app",
    "current_turn",
    "data_bytes",
    "digest",
    "is_loopback",
    "item_id",
    "json_or_text",
    "limits",
    "load_environment",
    "locate_item",
    "model_client",
    "not_set_up",
    "paused_turn",
    "poll_delays",
    "setting_types",
    "telemetry",
    "uses_demo_model",
]


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _ADD_ONS:
            raise AttributeError(f"module 'agentfn' has no attribute {name!r}")
        return getattr(import_module(f"agentfn.{_ADD_ONS[name]}"), name)
