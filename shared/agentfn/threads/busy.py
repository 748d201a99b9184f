"""Which turns a new message finds in its way. A target's `when_busy` says what it does about them."""

from agentfn.threads.records import Head, Open


def in_the_way(head: Head, group: str | None) -> list[Open]:
    """The turns in line ahead of a new message. Those of its own group are parts of it, and do not count."""
    return [entry for entry in head.open if entry.branch_from is None and (group is None or entry.group != group)]


def is_interrupted(head: Head, own: Open) -> bool:
    """Whether a later turn asks this one to stop. If that turn leaves the line, so does its request."""
    later = (entry for entry in head.open if entry.interrupts and entry.position > own.position)
    return any(each.nonce == own.nonce for entry in later for each in in_the_way(head, entry.group))
