"""What a new message does to the turns that are ahead of it in line. It is decided in the write that claims it."""

from typing import Literal

from msgspec.structs import replace

from agentfn.errors import Busy
from agentfn.threads.records import Head, Open

WhenBusy = Literal["wait", "refuse", "interrupt"]


def make_way(head: Head, when_busy: WhenBusy, group: str | None) -> Head:
    """Apply `when_busy` for a new turn: raise `Busy`, or return the head with the turns ahead marked as interrupted.

    Turns of the same group are parts of one message, so they never refuse or interrupt each other.
    """

    def is_in_the_way(entry: Open) -> bool:
        return entry.branch_from is None and (group is None or entry.group != group)

    if when_busy == "refuse" and any(map(is_in_the_way, head.open)):
        raise Busy("This thread has a turn that has not ended. Send the message again when it has.", retry_after=1)
    if when_busy != "interrupt":
        return head
    return replace(head, open=tuple(replace(e, interrupted=True) if is_in_the_way(e) else e for e in head.open))
