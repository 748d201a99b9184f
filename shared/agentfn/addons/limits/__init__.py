"""Limits on an owner's turns and tokens, and the record of what each owner has used."""

from agentfn import Host
from agentfn.addons.limits.counting import Counter
from agentfn.addons.limits.gate import Admissions
from agentfn.addons.limits.ledger import RETRY_SECONDS
from agentfn.addons.limits.report import UsageRecords, UsageRow
from agentfn.addons.limits.rules import Limits, LimitsArgument, limits_source

__all__ = ["Limits", "LimitsArgument", "UsageRecords", "UsageRow", "install"]

_NAME = "usage"


def install(host: Host, limits: LimitsArgument | None) -> None:
    """Count every turn and, if there are limits, hold turns to them."""
    host.add_follow_up(_NAME, Counter(host).count, inline=True, retry_seconds=RETRY_SECONDS)
    if limits is not None:
        host.add_gate(_NAME, Admissions(host, limits_source(limits)).permit)
