"""Starting a turn: adding it to its thread's head, which makes the thread if need be."""

import math
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from agentfn import limits
from agentfn.errors import AgentfnError, Busy, Conflict, Invalid
from agentfn.identity import digest
from agentfn.ids import LAST_POSITION, TurnRef
from agentfn.tables import Insert, Put, Write
from agentfn.threads.busy import in_the_way
from agentfn.threads.codec import PLAIN
from agentfn.threads.ending import without_expired
from agentfn.threads.erasure import Removed, refuse_if_erased_since
from agentfn.threads.lease import Lease
from agentfn.threads.owner import Owner
from agentfn.threads.records import Head, Mark, Open, RetryKey, TurnRow, turn_key
from agentfn.threads.removal import drop_index, mark_deleted, sweep
from agentfn.threads.thread import Change, Thread, no_such_thread, no_such_turn

_LATE_SECONDS = 1
"""A claim that comes this long after its request arrived checks for an erase in between."""


class ClaimRequest(Struct, frozen=True, kw_only=True):
    """What a turn asks of its thread."""

    owner: Owner
    target: str | None
    arrived: float
    """When the turn's request arrived."""
    began: float = math.inf
    """If another turn's tool or hook sent the request, when that turn's request arrived."""
    late: bool = False
    """The request has waited or run since it arrived, so check that no delete or erase has come in between."""
    may_create: bool = False
    name: str | None = None
    expires: float | None = None
    parent: TurnRef | None = None
    unstored: bool = False
    """Run as a branch, whatever the parent, and stay out of listings."""
    key: str | None = None
    body: str = ""
    """A hash of the request, to compare with a retry's."""
    retries_failure: bool = True
    """Whether the key runs again if its first turn failed."""
    label: str | None = None
    nonce: str | None = None
    follow_ups: bool = False
    when_busy: Literal["wait", "refuse", "interrupt"] = "wait"
    group: str | None = None
    past_limit: bool = False
    """The turn finishes what an earlier one began, so a thread that is full still takes it."""
    turns: int = 0
    """How many of the newest turns to read with the head, if it has to be read."""


class Repeat(Exception):
    """The request is a retry. The caller gets the result of the turn `first`, and nothing new runs."""

    def __init__(self, first: TurnRef, head: Head) -> None:
        self.first = first
        self.deleted_at = head.deleted_at
        """If the thread's head later shows another time, the thread has been deleted since."""


class NeedsSweep(Exception):
    """The thread or collection is deleted or expired, and its rows must go before its name is used again."""


async def new_head(thread: Thread, owner: Owner, **fields: object) -> Head:
    """A head for a new generation. Its index row is written here, first, so that erasing can always find it."""
    store = thread.store
    generation, now = store.clock.token(6), store.clock.now()
    key = owner.index_key(thread.partition, generation, now)
    await store.write(owner.index, [Put(key, PLAIN.encode(owner.index, key, Mark(created=now)))])
    head = Head(generation=generation, index=(owner.index, key), created=now, updated=now, straight=True)
    return replace(head, own_title="", **fields)


async def claim(thread: Thread, request: ClaimRequest) -> Lease:
    """Add a turn to the head, or raise `Repeat` if its retry key belongs to an earlier one."""
    attempt = _Claim(thread, request)
    while True:
        try:
            await thread.change(attempt.decide, turns=request.turns)
        except NeedsSweep:
            await mark_deleted(thread, lambda head: not thread.is_live(head))
            await sweep(thread)
        except (Repeat, Conflict):
            await attempt.drop_unused_index()
            raise
        else:
            assert attempt.lease is not None
            return attempt.lease


async def key_has_answer(thread: Thread, key: str, *, retries_failure: bool) -> bool:
    """Whether a request with this retry key would be given an earlier turn, and not run."""
    if (first := await turn_for_key(thread, key)) is None:
        return False
    row = await thread.get_outline(turn_key(first.position), TurnRow)
    return row is None or not (runs_again(row) if retries_failure else row.abandoned)


async def turn_for_key(thread: Thread, key: str) -> TurnRef | None:
    first = await thread.get(_key_row(key), RetryKey)
    return TurnRef(thread.id, first.position, first.nonce) if first else None


def _key_row(key: str) -> str:
    return f"k{digest(key)}"


class _Claim:
    def __init__(self, thread: Thread, request: ClaimRequest) -> None:
        self.thread = thread
        self.request = request
        self.lease: Lease | None = None
        self._key = _key_row(request.key) if request.key else None
        self._key_may_exist = False
        self._made: Head | None = None
        self._began = min(request.began, request.arrived)
        waited = thread.store.clock.now() - request.arrived
        self._late = request.late or self._began < request.arrived or waited > _LATE_SECONDS

    async def decide(self, head: Head | None) -> Change:
        await self.drop_unused_index()
        if head is None or not self.thread.is_live(head):
            head = self._made = await self._create(head)
            await self._refuse_if_removed(head)
            self._late = True  # If this write is refused, it may be an erase that got there first.
            return self._join(head, None, known_key=False)
        if head.created >= self._began:
            await self._refuse_if_removed(head)
        if self.request.target and head.target not in (None, self.request.target):
            raise Invalid(
                f"This thread belongs to `{head.target}`. Start a new one for `{self.request.target}`.",
                code="wrong_target",
                param="target",
            )
        cleared = without_expired(self.thread, head)
        # The first try does not look for the key. It inserts it, and is refused if it is there.
        known_key = self._key_may_exist and await self._retries_a_failure(cleared.head)
        self._key_may_exist = True
        try:
            _check_limits(cleared.head, self.request.past_limit)
            branch_from, refuses = await self._branch_from(cleared.head), self.request.when_busy == "refuse"
            if refuses and branch_from is None and in_the_way(cleared.head, self.request.group):
                raise Busy(
                    "This thread has a turn that has not ended. Send the message again when it has.", retry_after=1
                )
        except AgentfnError:
            await self._retries_a_failure(cleared.head)  # A retry gets its first turn, even if the thread is now full.
            raise
        return cleared.then(self._join(cleared.head, branch_from, known_key))

    async def _refuse_if_removed(self, head: Head) -> None:
        if self._late:
            if head.deleted_at > self.request.arrived:
                raise Removed
            await refuse_if_erased_since(self.thread.store, self.request.owner, self._began)

    async def drop_unused_index(self) -> None:
        """Remove the index row of a head that was never written."""
        if self._made:
            await drop_index(self.thread.store, self._made)
            self._made = None

    async def _create(self, old: Head | None) -> Head:
        request = self.request
        if not request.may_create:
            raise no_such_turn("parent") if request.parent else no_such_thread()
        if old and old.deleted != "swept":
            raise NeedsSweep
        self._key_may_exist = True
        deleted_at = old.deleted_at if old else 0
        return await new_head(
            self.thread, request.owner, name=request.name, expires=request.expires, deleted_at=deleted_at
        )

    def _join(self, head: Head, branch_from: int | None, known_key: bool) -> Change:
        request, store, writes = self.request, self.thread.store, list[Write]()
        entry = Open(
            position=head.last + 1,
            nonce=request.nonce or store.clock.token(6),
            created=store.clock.now(),
            holder=store.clock.token(6),
            expires=store.clock.now() + store.settings.lease_seconds,
            branch_from=branch_from,
            retry_key=self._key,
            label=request.label,
            hidden=request.unstored,
            group=request.group,
        )
        if self._key:
            value = self.thread.encode(
                self._key, RetryKey(position=entry.position, nonce=entry.nonce, body=request.body)
            )
            writes.append(Put(self._key, value) if known_key else Insert(self._key, value))
        self.lease = Lease(self.thread, head.generation, entry, made_thread=self._made is not None)
        target = head.target or request.target
        head = replace(head, target=target, follow_ups=head.follow_ups or request.follow_ups)
        return Change(replace(head, last=entry.position, open=(*head.open, entry)), writes)

    async def _retries_a_failure(self, head: Head) -> bool:
        """Whether the key was used by a turn that failed, and so may run again.

        Raises `Repeat` if that turn did not fail.
        """
        first = await self.thread.get(self._key, RetryKey) if self._key else None
        if first is None:
            return False
        if first.body != self.request.body:
            raise Conflict(
                "This idempotency key was used with another request. Use a new key.",
                code="idempotency_key_reused",
                param="idempotency_key",
            )
        # A key that is newer than the head belongs to a turn that has only just claimed.
        if first.position <= head.last and not head.entry(first.position):
            row = await self.thread.outline(first.position)
            if row is None or (runs_again(row) if self.request.retries_failure else row.abandoned):
                return True
        # The head may be a remembered one, of an earlier thread with this name.
        raise Repeat(TurnRef(self.thread.id, first.position, first.nonce), await self.thread.refresh() or head)

    async def _branch_from(self, head: Head) -> int | None:
        parent = self.request.parent
        if parent is None:
            return head.tip if self.request.unstored else None
        if (entry := head.entry(parent.position)) and entry.nonce == parent.nonce and not entry.hidden:
            if self.request.when_busy == "interrupt" and entry.branch_from is None and not self.request.unstored:
                return None
            raise Busy("The parent turn has not ended yet.", code="parent_running", param="parent", retry_after=1)
        row = await self.thread.outline(parent.position) if parent.position <= head.last else None
        if row is None or row.nonce != parent.nonce or row.blank:
            raise no_such_turn("parent")
        if not row.in_history:
            raise Invalid(
                f"The parent turn ended as {row.status}, so it is not history. Go on from the turn before it.",
                code="parent_not_completed",
                param="parent",
            )
        in_line = parent.position == head.tip and head.first_in_line is None and not self.request.unstored
        return None if in_line else parent.position


def runs_again(row: TurnRow) -> bool:
    """Whether a repeat of this turn's request is a new attempt."""
    return row.status == "failed" or row.abandoned


def _check_limits(head: Head, past_limit: bool) -> None:
    if len(head.open) >= limits.OPEN_TURNS:
        raise Busy(
            f"This thread is at the limit of {limits.OPEN_TURNS} open turns.", code="too_many_open_turns", retry_after=1
        )
    if past_limit and head.last < LAST_POSITION:
        return
    if head.turns + len(head.open) >= limits.THREAD_TURNS or head.last >= LAST_POSITION:
        raise Invalid(
            f"This thread is at the limit of {limits.THREAD_TURNS:,} turns. Start a new one.", code="too_many_turns"
        )
    if head.size >= limits.THREAD_BYTES:
        raise Invalid(
            f"This thread is at the limit of {limits.THREAD_BYTES // 2**20} MB. Start a new one, or delete some turns.",
            code="thread_too_large",
        )
