"""From the ids and names that callers use to threads and turns, and from an open turn to its queue message."""

import re

from agentfn.ids import THREAD_PREFIX, TurnRef, parse_thread, parse_turn
from agentfn.threads.owner import Owner
from agentfn.threads.records import Open
from agentfn.threads.store import ThreadStore
from agentfn.threads.thread import Thread, no_such_thread, no_such_turn

_ADDRESS = re.compile(r"(t-[0-9a-f]{32}-[0-9a-f]{32})\.([0-9a-f]{5})\.([0-9a-f]{12})")


def thread_of(owner: Owner, target: str, thread: str) -> str:
    """The thread that an id or a name stands for."""
    if not thread.startswith(THREAD_PREFIX):
        return owner.derive("name", target, thread)
    if (parsed := parse_thread(thread)) is None:
        raise no_such_thread()
    return parsed


def turn_ref(turn_id: str, param: str | None = None) -> TurnRef:
    if (ref := parse_turn(turn_id)) is None:
        raise no_such_turn(param)
    return ref


def address_of(thread: Thread, turn: Open | TurnRef) -> str:
    """A turn's full address, with its owner. It is the text of the turn's queue messages."""
    return f"{thread.partition}.{turn.position:05x}.{turn.nonce}"


def parse_address(store: ThreadStore, address: str) -> tuple[Thread, TurnRef] | None:
    if not (found := _ADDRESS.fullmatch(address)):
        return None
    thread = Thread(store, found[1])
    return thread, TurnRef(thread.id, int(found[2], 16), found[3])
