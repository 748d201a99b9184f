"""Background turns that were sent with the same `group`, and wait on one thread together, run as one."""

from msgspec.structs import replace

from agentfn.engine.engine import Engine
from agentfn.engine.line import try_to_enqueue
from agentfn.messages import decode_messages, encode_messages
from agentfn.threads.ending import end_without_holder
from agentfn.threads.lease import Lease
from agentfn.threads.records import Head, Job, Open, job_key
from agentfn.threads.thread import Change

_LARGEST = 20
"""The most turns that are merged at once. Ending each takes three writes, and a batch holds a hundred."""


async def merge_group(engine: Engine, lease: Lease, job: Job) -> Job:
    """The turn's job, with the input of the rest of its group added. Those turns end as cancelled."""
    while group := _waiting_with(lease):
        if merged := await _merge(lease, job, group):
            await try_to_enqueue(engine, lease.thread, group)  # A worker cleans up after each.
            return merged
    return job


def _waiting_with(lease: Lease) -> list[Open]:
    """An attempt after the first takes in no more turns, since it may have sent output already."""
    if lease.entry.group is None or lease.entry.attempts > 1:
        return []
    waiting = (entry for entry in lease.check(lease.thread.head).open if entry.holder is None)
    return [entry for entry in waiting if entry.group == lease.entry.group][:_LARGEST]


async def _merge(lease: Lease, job: Job, group: list[Open]) -> Job | None:
    """`None` if one of the group has ended meanwhile, so that its input must be left out."""
    thread, merged = lease.thread, False
    others = [await thread.get(job_key(entry.position), Job) for entry in group]
    input = [message for each in (job, *others) if each for message in decode_messages(each.input)]
    job = replace(job, input=encode_messages(input))
    staged = await thread.stage(job_key(lease.entry.position), job, lease.check)

    async def decide(head: Head | None) -> Change | None:
        nonlocal merged
        change = Change(lease.check(head), staged)
        merged = all(change.head.entry(entry.position) for entry in group)
        for entry in group:
            change = change.then(end_without_holder(thread, change.head, entry, None, merged=True))
        return change if merged else None

    await thread.change(decide)
    return job if merged else None
