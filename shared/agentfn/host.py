"""The object that an app makes. It holds no logic: it joins the registry, the engine and the stores."""

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Mapping, MutableMapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from agentfn import limits
from agentfn.access import Access
from agentfn.clock import DAY, Clock
from agentfn.engine.attempt import FollowUps
from agentfn.engine.engine import Courier, Engine
from agentfn.engine.follow import follow
from agentfn.engine.foreground import run_foreground, stream_foreground
from agentfn.engine.stream import TurnStream
from agentfn.errors import Forbidden, SetupError
from agentfn.gates import Gate
from agentfn.hooks import AfterTurn, BeforeTurn, FollowUp, Handler
from agentfn.identity import Caller
from agentfn.owner_records import OwnerRecords
from agentfn.queues import Queue, open_queue
from agentfn.registry import Registry, TargetArguments, TargetInfo, describe
from agentfn.request import REPLY, Input, TurnArguments, TurnRequest, make_request
from agentfn.setting_types import refuse_unknown_names
from agentfn.settings import NAMES, Settings
from agentfn.shared_rows import SharedRows
from agentfn.space import Space
from agentfn.tables import Table, open_table
from agentfn.targets import framework
from agentfn.targets.agent import AgentTarget
from agentfn.targets.agent_source import AgentFactory, AgentSource
from agentfn.targets.base import ApprovalRule, Target
from agentfn.threads.addresses import thread_of, turn_ref
from agentfn.threads.owner import Owner
from agentfn.threads.private import PrivateValue
from agentfn.turn import Event, Turn

if TYPE_CHECKING:
    from agent_framework import SessionStore, SupportsAgentRun

    from agentfn.addons.approvers import Approval, Approvals, Desk, Inboxes
    from agentfn.addons.limits import LimitsArgument, UsageRecords
    from agentfn.addons.memory.store import Files
    from agentfn.addons.schedules.caller_schedules import CallerSchedules
    from agentfn.addons.schedules.scheduler import Scheduler
    from agentfn.addons.webhooks import Webhooks
    from agentfn.admin.rekey import Rekeyed
    from agentfn.targets.workflow import WorkflowFactory

Authenticate = Callable[[MutableMapping[str, Any]], Caller | Awaitable[Caller | None] | None]
Before = TypeVar("Before", bound=BeforeTurn)
After = TypeVar("After", bound=AfterTurn)


class Host:
    """Each argument is optional, and overrides its setting.

    `store` and `queue` are your own `Table` and `Queue`. `authenticate` is a sync or async function from an ASGI scope
    to a `Caller` or `None`. `isolate` is a function from a caller to the key of the space that it uses.
    `limits` is `Limits(…)`, a list of them, or a sync or async function from a caller to either.
    `inboxes` is a function from a caller to the names of the inboxes of approvals that it may read and decide.
    """

    def __init__(
        self,
        *,
        store: Table | None = None,
        queue: Queue | None = None,
        authenticate: Authenticate | None = None,
        isolate: Callable[[Caller], str] | None = None,
        limits: "LimitsArgument | None" = None,
        inboxes: "Inboxes | None" = None,
        settings: Settings | None = None,
        clock: Clock | None = None,
    ) -> None:
        if not framework.is_tested():
            from agentfn.targets.compatibility import require_compatible

            require_compatible()
        self.settings = settings = settings or Settings.load()
        self.authenticate = authenticate
        self.has_own_store = store is not None
        self._setting_names = dict.fromkeys(NAMES)
        self._isolate = isolate
        self._targets = Registry()
        self._caller_lists: dict[str, Callable[[Caller], bool]] = {
            "api keys": lambda caller: any(entry.name == caller.id for entry in self.settings.api_keys)
        }
        self._engine = Engine(
            settings,
            clock or Clock(),
            self._targets,
            lambda: store if store is not None else open_table(*self._place()),
            lambda: queue if queue is not None else open_queue(*self._place()),
        )
        self._engine.host = self
        self.webhooks: Webhooks | None = None
        self._limits = limits
        self.has_limits, self.records_usage = limits is not None, limits is not None or settings.usage
        if self.records_usage:
            from agentfn.addons.limits import install

            install(self, limits)
        self._desk = None if inboxes is None else self._open_desk(inboxes)

    def add_agent(
        self,
        name: str,
        agent: "SupportsAgentRun | AgentFactory",
        *,
        per_turn: bool = False,
        schedules: bool = False,
        approvals: "Mapping[str, Approval] | None" = None,
        **arguments: Unpack[TargetArguments],
    ) -> None:
        """Serve an agent, or what a factory returns on first use. With `per_turn`, each turn gets a new one."""
        arguments.setdefault("description", getattr(agent, "description", None) or "")
        source = AgentSource(name, agent, per_turn=per_turn)
        if rules := self._rules(name, approvals):
            from agentfn.targets.agent_referrals import check_at_start

            check_at_start(name, rules, agent)
        self._targets.add(AgentTarget(name=name, source=source, rules=rules, **arguments))
        if schedules:
            self._scheduler.open_to_callers(name)

    def add_workflow(
        self,
        name: str,
        factory: "WorkflowFactory",
        *,
        types: Collection[type] = (),
        schedules: bool = False,
        approvals: "Mapping[Any, Approval] | None" = None,
        **arguments: Unpack[TargetArguments],
    ) -> None:
        """Serve what a factory builds for each turn. `types` are your classes that checkpoints may hold."""
        from agentfn.targets.checkpoints import allow_list
        from agentfn.targets.workflow import WorkflowTarget

        allowed, rules = allow_list(types), self._rules(name, approvals)
        self._targets.add(WorkflowTarget(name=name, factory=factory, allowed=allowed, rules=rules, **arguments))
        if schedules:
            self._scheduler.open_to_callers(name)

    def add_schedule(
        self,
        name: str,
        target: str,
        input: Input,
        *,
        cron: str,
        caller: Caller,
        timezone: str = "UTC",
        thread: str | None = None,
    ) -> None:
        """Send `input` to a target as `caller` at each time of a cron line, on a new thread unless one is named."""
        self._scheduler.add(name, target, input, cron, timezone, caller, thread)

    def schedules(self, caller: Caller) -> "CallerSchedules":
        """A caller's own schedules, on the targets that were added with `schedules=True`."""
        return self._scheduler.of(caller)

    def files(self) -> "Files":
        """The framework's `AgentFileStore`, on the records of whichever owner, user and target a turn runs for."""
        return self._files

    def add_caller_list(self, name: str, contains: Callable[[Caller], bool]) -> None:
        """Name a list that admits callers. What runs later on a caller's behalf stops once it is taken off the list."""
        self._caller_lists[name] = contains

    def lists_with(self, caller: Caller) -> list[str]:
        """The names of the lists that have this caller now. The API keys are one."""
        return [name for name, contains in self._caller_lists.items() if contains(caller)]

    def add_protocol(self, name: str, *, aliases: Collection[str] = (), settings: Collection[str] = ()) -> None:
        """Declare a name that targets may list in `protocols`, and the `AGENTFN_` variables that go with it."""
        self._targets.add_protocol(name, aliases)
        self._setting_names |= dict.fromkeys(settings)

    def check(self, *, on_cloud: bool = False) -> None:
        """Raise `SetupError` for what would be wrong once serving starts. Call it after every `add_protocol`."""
        refuse_unknown_names(self.settings.environ, self._setting_names)
        self._targets.check()
        if not self.has_own_store:
            self._place(on_cloud)

    def add_courier(self, name: str, courier: Callable[[], Courier]) -> None:
        """Name a function that returns a `Courier`, for background turns sent with `reply=Reply(name, address)`."""
        from agentfn.background.replies import reply_handler

        self._engine.couriers[name] = courier
        self._engine.hooks.handlers[REPLY + name] = reply_handler(courier)

    def before_turn(self, hook: Before) -> Before:
        """A decorator for `hook(caller, target)`, sync or async. To refuse the turn, it raises an `AgentfnError`."""
        self._engine.hooks.before.append(hook)
        return hook

    def after_turn(self, hook: After) -> After:
        """A decorator for `hook(caller, turn)`, sync or async. It runs at least once for every turn that began."""
        self._engine.hooks.add_after(hook)
        return hook

    def add_follow_up(
        self,
        name: str,
        handler: Callable[[FollowUp], Awaitable[None]],
        *,
        every_turn: bool = True,
        inline: bool = False,
        ordered: bool = False,
        retry_seconds: float = DAY,
        on_cancelled_pause: bool = False,
    ) -> None:
        """Run `handler` at least once after each turn or, without `every_turn`, after those sent with its name.

        A worker runs it, unless it is `inline`: then a foreground turn's caller waits for a first try. If it is
        `ordered`, it waits for that of earlier turns on the thread. One that raises is tried again for `retry_seconds`.
        With `on_cancelled_pause` it runs when a paused turn is cancelled or expires. Its status says if that worked.
        """
        how = Handler(handler, every_turn, inline, ordered, retry_seconds, on_cancelled_pause)
        self._engine.hooks.add_handler(name, how)

    async def follow_up_on(self, caller: Caller, turn_id: str, name: str, data: str = "", *, key: str = "") -> None:
        """Have a worker run a follow-up for one of this caller's turns: now, or when that turn has ended.

        A turn may have the same follow-up several times, each with its own `key`.
        """
        from agentfn.background.outbox import add_later

        ref = turn_ref(turn_id)
        thread = self._engine.thread(self._access(caller).owner, ref.thread)
        await add_later(self._engine, thread, ref, caller, name, data, key)

    def add_gate(self, name: str, gate: Gate) -> None:
        """Ask `gate` to admit each turn, and before each of its model calls. It needs a follow-up of the same name."""
        self._engine.hooks.add_gate(name, gate)

    def add_webhook(self, url: str, *, secret: str, events: Collection[str] | None = None) -> None:
        """Post these events, or all, to `url`, signed as Standard Webhooks."""
        from agentfn.addons.webhooks import Webhooks

        self.webhooks = self.webhooks or Webhooks(self)
        self.webhooks.add(url, secret, events)

    @property
    def usage(self) -> "UsageRecords":
        """What each owner has used, if that is or was recorded."""
        from agentfn.addons.limits import UsageRecords

        return UsageRecords(self, self._limits)

    def add_timer_job(self, name: str, job: Callable[[], Awaitable[None]]) -> None:
        """Have `maintain` await `job()`, beside the other jobs. It is cancelled when the timer's time is up."""
        self._engine.hooks.add_timer_job(name, job)

    def shared_rows(self, name: str, part: str = "") -> SharedRows:
        """Ordered JSON rows that belong to no owner, for counters and indexes. Each name and part is one partition."""
        return SharedRows(self._engine.store, name, part)

    def owner_of(self, caller: Caller) -> str:
        """The key of the space that a caller uses: its id, unless `isolate` is set."""
        key = caller.id if self._isolate is None else self._isolate(caller)
        if not isinstance(key, str) or not key:
            raise Forbidden("This caller has no space of its own here.", code="no_owner")
        return key

    def records(self, caller: Caller, collection: str, *, target: str | None = None) -> OwnerRecords:
        """A named collection of JSON records that belong to this caller's owner and user, and to no thread.

        With `target`, it is that target's own collection, and is exported only to callers who may use the target.
        """
        name = limits.check_id(collection, "collection")
        return OwnerRecords(self._engine.store, self._access(caller).owner, name, target)

    def private_value(self, caller: Caller, thread_id: str, name: str) -> PrivateValue:
        """A JSON value that stays with one of this caller's threads, and is never exported: a credential, say."""
        owner = self._access(caller).owner
        return PrivateValue(self._engine.thread(owner, thread_of(owner, "", thread_id)), name)

    def records_at(self, address: str) -> OwnerRecords:
        """The collection with this `address`, for a timer job that has no caller."""
        return OwnerRecords.at(self._engine.store, address)

    @property
    def targets(self) -> list[TargetInfo]:
        """Every target, whoever may use it. `space(caller).targets()` has those of one caller."""
        return [describe(target) for target in self._targets]

    def target(self, name: str, protocol: str | None = None) -> TargetInfo:
        """One target, whoever may use it."""
        return describe(self._targets.find(name, protocol))

    async def run(self, name: str, input: Input = None, *, caller: Caller, **arguments: Unpack[TurnArguments]) -> Turn:
        """Run one turn. It raises if the turn is refused or fails. A background turn returns once it is accepted."""
        target, request = await self._request(name, input, caller, arguments)
        if request.background:
            from agentfn.background.accept import accept

            return await accept(self._engine, target, request)
        return (await run_foreground(self._engine, target, request, self._inline(request))).unless_failed()

    def stream(
        self, name: str, input: Input = None, *, caller: Caller, **arguments: Unpack[TurnArguments]
    ) -> TurnStream:
        """Run one turn, as its events. Nothing happens until they are read."""

        async def batches() -> AsyncGenerator[list[Event], None]:
            if arguments.get("background"):
                accepted = await self.run(name, input, caller=caller, **arguments)
                thread = self._engine.thread(self._access(caller).owner, turn_ref(accepted.id).thread)
                source = follow(self._engine, thread, accepted)
            else:
                target, request = await self._request(name, input, caller, arguments)
                source = stream_foreground(self._engine, target, request, self._inline(request))
            async with aclosing(source):
                async for batch in source:
                    yield batch

        return TurnStream(batches())

    def space(self, caller: Caller, protocol: str | None = None) -> Space:
        """A caller's targets, threads and turns. With `protocol`, only those of the targets that it serves."""
        return Space(self._access(caller, protocol))

    def approvals(self, caller: Caller) -> "Approvals":
        """The requests for approval that this caller has made, or may decide."""
        from agentfn.addons.approvers import Approvals

        return Approvals(self._desk or self._open_desk(None), caller)

    def sessions(self, name: str, caller: Caller) -> "SessionStore":
        """The framework's `SessionStore`, on this caller's threads with an agent."""
        from agentfn.sessions import Sessions

        target = self._targets.find(name)
        if target.kind != "agent" or not target.store:
            raise SetupError(f"`{name}` has no sessions: it is a workflow, or was added with store=False.")
        return Sessions(self._access(caller), target.name)

    def export(self, owner: str, user: str | None = None, after: str | None = None) -> AsyncIterator[dict[str, Any]]:
        """For an operator: `Space.export` for an owner key, which is the caller's id unless `isolate` is set."""
        from agentfn.admin.export import export

        async def everything(_: object) -> bool:
            return True

        space = Owner.of(owner, user)
        return export(self._engine.store, space, "" if user is None else f"{space.user}.", everything, after)

    async def export_turn(self, owner: str, turn_id: str, user: str | None = None) -> dict[str, Any]:
        """For an operator: one turn's record, as in an export. Without `user`, it may be any of the owner's users'."""
        from agentfn.admin.export import export_turn

        space = Owner.of(owner, user)
        return await export_turn(self._engine.store, space, "" if user is None else f"{space.user}.", turn_id)

    async def erase(self, owner: str, user: str | None = None) -> AsyncIterator[int]:
        """For an operator: `Space.erase` for an owner key. Unlike a caller's own erase, it removes usage too."""
        space = Space(Access(self._engine, Caller(owner, user), Owner.of(owner, user), None))
        await self.usage.erase(owner, user)
        async for count in space.erase():
            yield count

    def rekey(self) -> AsyncIterator["Rekeyed"]:
        """Encrypt every row with the newest key. Yields its progress, and goes on where an earlier call stopped."""
        from agentfn.admin.rekey import rekey

        return rekey(self._engine.store)

    async def work(self, message: str, seconds_left: float | None = None) -> None:
        """Run the background turn that a queue message names. Acknowledge the message unless this raises."""
        from agentfn.background.work import work

        await work(self._engine, message, seconds_left)

    async def worker(self, concurrency: int = 64) -> None:
        """Take background turns from the queue until cancelled, and then hand the unfinished ones back."""
        from agentfn.background.worker import run_worker

        await run_worker(self._engine, concurrency)

    async def maintain(self, seconds: float = 50) -> None:
        """The timer's job, once a minute: enqueue stale turns, delete what has expired, and run added jobs."""
        from agentfn.background.timer import maintain

        await maintain(self._engine, seconds)

    @property
    def clock(self) -> Clock:
        return self._engine.clock

    @property
    def table(self) -> Table:
        return self._engine.store.table

    @property
    def queue(self) -> Queue:
        return self._engine.queue

    async def probe(self, name: str) -> None:
        """Build a target without running it, and raise whatever that raises."""
        await self._targets.find(name).probe()

    async def probe_store(self) -> None:
        """Write, read and remove a row, and open some threads with the keys that are set. Raises what fails."""
        from agentfn.admin.probes import probe_store

        await probe_store(self._engine)

    async def probe_queue(self) -> None:
        """Send a message that workers drop. Raises what fails."""
        from agentfn.admin.probes import probe_queue

        await probe_queue(self._engine)

    async def probe_model(self) -> None:
        """Ask the model of `model_client()` for a few tokens, in the way that a turn does. Raises what fails."""
        from agentfn.admin.probes import probe_model

        await probe_model(self.settings)

    async def setup(self) -> None:
        """Create the table and the queue, unless they exist."""
        await self.table.create()
        await self.queue.create()

    async def close(self) -> None:
        """Let go of the turns that are running, and close all connections. The host can be used again."""
        await self._engine.close()
        for target in self._targets:
            await target.close()

    @functools.cached_property
    def _files(self) -> "Files":
        from agentfn.addons.memory.store import Files

        return Files(self)

    @functools.cached_property
    def _scheduler(self) -> "Scheduler":
        from agentfn.addons.schedules.scheduler import Scheduler

        return Scheduler(self)

    def _open_desk(self, inboxes: "Inboxes | None") -> "Desk":
        from agentfn.addons.approvers import Desk
        from agentfn.referrals import Referrals

        return Desk(self, Referrals(self._engine), inboxes)

    def _rules(self, name: str, approvals: "Mapping[Any, Approval] | None") -> dict[Any, ApprovalRule]:
        return (self._desk or self._open_desk(None)).rules(name, approvals) if approvals else {}

    def _inline(self, request: TurnRequest) -> FollowUps | None:
        if not request.follow_ups:
            return None
        from agentfn.background.inline import InlineFollowUps

        return InlineFollowUps()

    def _access(self, caller: Caller, protocol: str | None = None) -> Access:
        return Access(self._engine, caller, Owner.of(self.owner_of(caller), caller.user), protocol)

    async def _request(
        self, name: str, input: Input, caller: Caller, arguments: TurnArguments
    ) -> tuple[Target, TurnRequest]:
        arrived, access = self._engine.clock.now(), self._access(caller, arguments.get("protocol"))
        target = await access.authorized(name)
        arguments = arguments if target.store else {**arguments, "store": False}
        if always := self._engine.hooks.for_every_turn:
            arguments = {**arguments, "follow_ups": {**always, **(arguments.get("follow_ups") or {})}}
        return target, make_request(target.name, caller, access.owner, arrived, input, arguments)

    def _place(self, on_cloud: bool = False) -> tuple[Any, str, Any]:
        settings = self.settings
        if (on_cloud or settings.platform) and settings.store.kind == "sqlite":
            raise SetupError(
                "SQLite does not outlive an instance here. "
                "Set AGENTFN_STORE to azure:NAME, dynamodb:NAME or postgres:NAME."
            )
        return settings.store.kind, settings.store.name, settings.environ
