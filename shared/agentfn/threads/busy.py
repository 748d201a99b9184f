"""What a new message does to the turns that are ahead of it in line. It is decided in the write that claims it."""

from typing import Literal

from msgspec.structs import replace

from agentfn.errors import Busy
from agentfn.threads.records import Head, Open

WhenBusy = Literal["wait", "refuse", "interrupt"]


def in_the_way(head: Head, group: str | None) -> list[Open]:
    """The turns in line ahead of a new message. Those of its own group are parts of it, and do not count."""
    return [entry for entry in head.open if entry.branch_from is None and (group is None or entry.group != group)]


def make_way(head: Head, when_busy: WhenBusy, group: str | None) -> Head:
    """Apply `when_busy` for a new turn: raise `Busy`, or return the head with the turns ahead marked as interrupted."""
    ahead = [] if when_busy == "wait" else in_the_way(head, group)
    if when_busy == "refuse" and ahead:
        raise Busy("This thread has a turn that has not ended. Send the message again when it has.", retry_after=1)
    if when_busy != "interrupt":
        return head
    return replace(head, open=tuple(replace(e, interrupted=True) if e in ahead else e for e in head.open))
