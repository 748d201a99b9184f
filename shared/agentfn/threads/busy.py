"""What a new message does to the turns that are ahead of it in line. It is decided in the write that claims it."""

from typing import Literal

from msgspec.structs import replace

from agentfn.errors import Busy
from agentfn.threads.records import Head, Open

WhenBusy = Literal["wait", "refuse", "interrupt"]


def make_way(head: Head, when_busy: WhenBusy, group: str | None) -> Head:
    """The head that a new turn in line joins. The turns of one group are one message, and so wait for each other."""

    def is_in_the_way(entry: Open) -> bool:
        return entry.branch_from is None and (group is None or entry.group != group)

    if when_busy == "refuse" and any(map(is_in_the_way, head.open)):
        raise Busy("This thread has a turn that has not ended. Send the message again when it has.", retry_after=1)
    if when_busy != "interrupt":
        return head
    return replace(head, open=tuple(replace(e, interrupted=True) if is_in_the_way(e) else e for e in head.open))
