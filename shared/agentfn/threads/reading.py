"""Reading a thread's turns as callers see them."""

from agentfn.memory_share import make_room
from agentfn.threads import views
from agentfn.threads.records import Job, Open, TurnRow, job_key
from agentfn.threads.thread import Thread, no_such_turn
from agentfn.turn import Turn


async def read_turn(thread: Thread, found: Open | TurnRow | None, *, large_input: bool = True) -> Turn:
    """The turn that has this entry or row. One that was deleted, or asked not to be stored, is `NotFound`.

    Without `large_input`, an open turn comes with its input only if that is small.
    """
    head = thread.head
    if found is None or head is None or not is_visible(found):
        raise no_such_turn()
    if isinstance(found, TurnRow):
        return views.ended_turn(thread.id, head.target or "", found)
    key, job = job_key(found.position), None
    if found.background:
        job = await (thread.get(key, Job, make_room) if large_input else thread.get_outline(key, Job))
    return views.open_turn(thread.id, head, found, job)


def is_visible(found: Open | TurnRow) -> bool:
    return not (found.hidden if isinstance(found, Open) else found.blank)
