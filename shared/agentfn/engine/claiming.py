"""Turning a request into a new turn on its thread, or finding the earlier turn that it is a retry of."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from agentfn.clock import DAY, poll_delays
from agentfn.context import handling_request, work_began
from agentfn.engine.attempt import Attempt
from agentfn.engine.engine import Engine
from agentfn.engine.line import look
from agentfn.engine.stop import Stop
from agentfn.errors import Conflict, Invalid, NotFound
from agentfn.gates import Permits
from agentfn.identity import digest
from agentfn.ids import THREAD_PREFIX, TurnRef
from agentfn.request import TurnRequest
from agentfn.targets.base import Target
from agentfn.threads import views
from agentfn.threads.addresses import thread_of, turn_ref
from agentfn.threads.busy import in_the_way
from agentfn.threads.claim import ClaimRequest, Repeat, claim, key_has_answer
from agentfn.threads.history import rows_to_read
from agentfn.threads.lease import Lease
from agentfn.threads.ledger import already_answered
from agentfn.threads.reading import read_turn
from agentfn.threads.records import Open
from agentfn.threads.thread import Thread, thread_changed
from agentfn.turn import Turn

UNSTORED_SECONDS = DAY
"""How long a turn that is not stored keeps its retry key, or a pause that it had to store."""

_MOST_CLAIMS = 40
"""A request claims again each time the turn that it repeats has gone. On a damaged thread that would never end."""


async def claim_and(
    engine: Engine, target: Target, request: TurnRequest, stop: Stop, go_on: Callable[[Attempt], Awaitable[Turn]]
) -> Turn:
    """Claim a turn for the request and `go_on` with it. If the request is a repeat, return the first turn instead."""
    with handling_request(request.arrived):
        if engine.hooks.gates and request.ask_hooks:
            return await _claim_through_gates(engine, target, request, stop, go_on)
        return await _claim_and(engine, target, request, stop, go_on, None)


async def _claim_through_gates(
    engine: Engine, target: Target, request: TurnRequest, stop: Stop, go_on: Callable[[Attempt], Awaitable[Turn]]
) -> Turn:
    """Gives the request a permit from each gate, and gives those back unless it becomes a turn."""
    tickets = {name: engine.clock.token(12) for name in engine.hooks.gates}
    request = replace(request, follow_ups={**request.follow_ups, **tickets})
    permits, became_a_turn = Permits(engine.hooks.gates, request.caller, tickets, admitted=False), False

    async def with_permits(attempt: Attempt) -> Turn:
        nonlocal became_a_turn
        attempt.permits = permits
        try:
            turn = await go_on(attempt)
        finally:
            became_a_turn = attempt.begun
        if not turn.ended:
            became_a_turn = True
            await permits.queued()
        return turn

    try:
        return await _claim_and(engine, target, request, stop, with_permits, permits)
    finally:
        if not became_a_turn:
            await permits.give_back()


async def _claim_and(
    engine: Engine,
    target: Target,
    request: TurnRequest,
    stop: Stop,
    go_on: Callable[[Attempt], Awaitable[Turn]],
    permits: Permits | None,
) -> Turn:
    late, admitted = False, not ((engine.hooks.before or permits) and request.ask_hooks)
    if not admitted and not await _may_be_a_repeat(engine, target, request):
        async with stop.stoppable():  # Before the claim, so that a refusal stores nothing.
            await engine.hooks.run_before(request.caller, target.name)
            if permits:
                await permits.admit(lambda: _turns_interrupted(engine, target, request))
        admitted = True
    for _ in range(_MOST_CLAIMS):
        try:
            attempt = await _claim(engine, target, request, stop, late)
            attempt.admitted = admitted
            try:
                return await go_on(attempt)
            finally:
                admitted = attempt.admitted
        except Repeat as repeat:
            async with stop.stoppable():
                if first := await _join(engine, request, repeat):
                    return first
            late = True
    raise thread_changed()


async def _turns_interrupted(engine: Engine, target: Target, request: TurnRequest) -> int:
    """How many turns this request's claim would interrupt, as its thread stands now."""
    wanted = _claim_request(target, request, late=False)
    if wanted.when_busy != "interrupt" or wanted.unstored or not (request.thread or request.parent):
        return 0
    thread = _thread_for(engine, request)
    if thread is None or (head := await thread.refresh()) is None:
        return 0
    now = engine.clock.now()
    ahead = [each for each in in_the_way(head, wanted.group) if each.background or each.expires > now]
    is_branch = wanted.parent is not None and all(each.position != wanted.parent.position for each in ahead)
    return 0 if is_branch else len(ahead)


async def _may_be_a_repeat(engine: Engine, target: Target, request: TurnRequest) -> bool:
    """Whether this request may be a retry that only returns an earlier turn.

    Hooks are not asked about those, so they wait until after the claim, which shows whether it is one.
    """
    if (request.may_answer and (request.thread or request.parent)) or (target.kind == "workflow" and request.parent):
        return True
    if request.key is None:
        return False
    threads = [_thread_for(engine, request), None if request.keep == "all" else _thread_for_key(engine, request)]
    again = request.unattended_since is None
    return any([await key_has_answer(thread, request.key, retries_failure=again) for thread in threads if thread])


async def claim_after_running(attempt: Attempt) -> Lease:
    """Make a thread for a turn that began with none, and has paused. It lasts for a day."""
    request = attempt.request
    thread = attempt.engine.thread(request.owner, attempt.ref.thread)
    thread.assume_new()
    return await claim(thread, _for_a_day(attempt.engine, request, late=True, nonce=attempt.ref.nonce))


async def _claim(engine: Engine, target: Target, request: TurnRequest, stop: Stop, late: bool) -> Attempt:
    lease, interrupts = None, False
    try:
        if thread := _thread_for(engine, request):
            lease = await claim(thread, wanted := _claim_request(target, request, late))
            interrupts = wanted.when_busy == "interrupt" and lease.waiting
    except NotFound:
        if request.transcript and not request.answers and all(each.role != "tool" for each in request.input):
            # The transcript names a pause that has expired, but does not answer it. Run it with no thread.
            request = replace(request, input=request.transcript, parent=None, transcript=None)
            return await _claim(engine, target, request, stop, late)
        # An unstored turn does not create the thread that it names, so it runs with no history.
        if request.keep == "all" or request.parent or (request.thread or "").startswith(THREAD_PREFIX):
            raise
    if lease is None and request.key:  # A thread with no content holds the key, so that a repeat does not run again.
        lease = await claim(_thread_for_key(engine, request), _for_a_day(engine, request, late=late, nonce=None))
    if lease:
        return Attempt(engine, target, request, stop, lease.ref, lease.entry, lease, interrupts=interrupts)
    clock = engine.clock
    entry = Open(position=1, nonce=clock.token(6), created=clock.now(), holder=None, expires=0, hidden=True)
    return Attempt(engine, target, request, stop, TurnRef(clock.token(16), 1, entry.nonce), entry, None)


def _thread_for(engine: Engine, request: TurnRequest) -> Thread | None:
    """The thread that a request means, or `None` if it names none and is not to be stored."""
    owner = request.owner
    parent = turn_ref(request.parent, "parent") if request.parent else None
    named = thread_of(owner, request.target, request.thread) if request.thread else None
    if parent and named not in (None, parent.thread):
        raise Invalid("The parent turn is not on this thread. Send one or the other.", param="parent")
    if known := (parent.thread if parent else named):
        return engine.thread(owner, known)
    if request.keep != "all":
        return None
    if request.key:  # Every retry must find the same thread.
        return engine.thread(owner, owner.derive("key", request.target, request.key))
    thread = engine.thread(owner, engine.clock.token(16))
    thread.assume_new()
    return thread


def _thread_for_key(engine: Engine, request: TurnRequest) -> Thread:
    return engine.thread(request.owner, request.owner.derive("unstored key", request.target, request.key or ""))


def _claim_request(target: Target, request: TurnRequest, late: bool) -> ClaimRequest:
    stored, by_id = request.keep == "all", (request.thread or "").startswith(THREAD_PREFIX)
    is_message = not (request.may_answer or request.resolves or request.is_empty) and request.unattended_since is None
    return ClaimRequest(
        owner=request.owner,
        target=request.target or None,
        arrived=request.unattended_since or request.arrived,
        began=work_began(request.arrived),
        late=late or request.unattended_since is not None,
        retries_failure=request.unattended_since is None,
        may_create=stored and not request.parent and not by_id,
        name=None if by_id else request.thread,
        parent=turn_ref(request.parent, "parent") if request.parent else None,
        unstored=not stored,
        key=request.key,
        body=request.fingerprint() if request.key else "",
        label=request.label if stored else None,
        follow_ups=bool(request.follow_ups),
        when_busy=target.when_busy if is_message else "wait",
        group=digest(request.group) if request.group else None,
        past_limit=request.resolves is not None,
        turns=0 if request.background else rows_to_read(None if request.match_transcript else target.history_turns),
    )


def _for_a_day(engine: Engine, request: TurnRequest, *, late: bool, nonce: str | None) -> ClaimRequest:
    return ClaimRequest(
        owner=request.owner,
        target=request.target,
        arrived=request.arrived,
        began=work_began(request.arrived),
        late=late,
        may_create=True,
        expires=engine.clock.now() + UNSTORED_SECONDS,
        unstored=request.key is not None,
        key=request.key,
        body=request.fingerprint() if request.key else "",
        nonce=nonce,
        follow_ups=bool(request.follow_ups),
    )


async def _join(engine: Engine, request: TurnRequest, repeat: Repeat) -> Turn | None:
    """Wait for the turn that a request repeats. Returns `None` if that was given up, so this request runs after all."""
    first, delays = repeat.first, poll_delays(0.5)
    thread = engine.thread(request.owner, first.thread)
    while isinstance(found := await look(engine, thread, first), Open):
        if request.background and found.background:  # A background request waits only until it is accepted.
            return await read_turn(thread, found)
        await thread.local.wait(next(delays))
    if found is None and thread.head and thread.head.deleted_at != repeat.deleted_at:
        # The thread was deleted, which cancelled the first turn. Running this one would create it again.
        return Turn(
            id=first.id,
            thread_id=first.thread_id,
            target=request.target,
            status="cancelled",
            created_at=request.arrived,
            stored=False,
            label=request.label,
        )
    if found is None or found.abandoned:
        return None
    if found.blank and not (found.unstored and not found.in_history):
        if not request.key:
            raise already_answered()
        if found.unstored:
            raise Conflict(
                "A request with this idempotency key has already run, and its result was not stored. "
                "Use a new key to run it again.",
                code="already_ran",
                param="idempotency_key",
            )
        raise NotFound("This key's turn has been deleted.")
    return views.ended_turn(first.thread, request.target, found)
