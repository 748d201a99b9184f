"""The registry of targets, and the way in to the engine."""

import inspect
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, MutableMapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from agentfn.clock import Clock
from agentfn.engine.engine import Courier, Engine
from agentfn.engine.follow import follow
from agentfn.engine.foreground import run_foreground
from agentfn.engine.stream import TurnStream
from agentfn.errors import Forbidden, SetupError
from agentfn.identity import Caller
from agentfn.queues import Queue, open_queue
from agentfn.request import Input, TurnArguments, TurnRequest, make_request
from agentfn.settings import Settings
from agentfn.space import Space, TargetInfo, describe, find_target
from agentfn.tables import Table, open_table
from agentfn.targets.agent import AgentTarget
from agentfn.targets.agent_source import AgentFactory, AgentSource
from agentfn.targets.base import Target
from agentfn.targets.options import OptionsPolicy
from agentfn.threads.addresses import turn_ref
from agentfn.threads.owner import Owner
from agentfn.turn import Event, Turn

if TYPE_CHECKING:
    from agent_framework import SessionStore, SupportsAgentRun

    from agentfn.engine.rekey import Rekeyed
    from agentfn.targets.workflow import WorkflowFactory

PROTOCOLS = ("responses", "chat", "a2a", "mcp", "agui", "telegram")
Authenticate = Callable[[MutableMapping[str, Any]], Caller | Awaitable[Caller | None] | None]
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class TargetArguments(TypedDict, total=False):
    """What `add_agent` and `add_workflow` both take."""

    description: str
    protocols: Collection[str] | None
    """Default: all that are installed."""
    authorize: Callable[[Caller], bool | Awaitable[bool]] | None
    """Checked on every use of the target or its threads, and on listings."""
    options: OptionsPolicy
    """The names of the model options that callers may set, or a function that rewrites them."""
    history_turns: int | None
    """How many earlier turns the model sees. Default: all."""
    store: bool
    """`False` keeps nothing."""


class Host:
    """Each argument is optional, and overrides its setting.

    `store` and `queue` are your own `Table` and `Queue`. `authenticate` is a sync or async function from an ASGI scope
    to a `Caller` or `None`. `isolate` is a function from a caller to the key of the space that it uses.
    """

    def __init__(
        self,
        *,
        store: Table | None = None,
        queue: Queue | None = None,
        authenticate: Authenticate | None = None,
        isolate: Callable[[Caller], str] | None = None,
        settings: Settings | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.settings = settings = settings or Settings.load()
        self.authenticate = authenticate
        self.has_own_store = store is not None
        self._isolate = isolate
        self._targets: dict[str, Target] = {}
        self._engine = Engine(
            settings,
            clock or Clock(),
            self._targets,
            lambda: store if store is not None else open_table(*self._place()),
            lambda: queue if queue is not None else open_queue(*self._place()),
        )

    def add_agent(
        self,
        name: str,
        agent: "SupportsAgentRun | AgentFactory",
        *,
        per_turn: bool = False,
        **arguments: Unpack[TargetArguments],
    ) -> None:
        """Serve an agent, or what a factory returns on first use. With `per_turn`, each turn gets a new one."""
        self._check(name, arguments)
        arguments.setdefault("description", getattr(agent, "description", None) or "")
        source = AgentSource(name, agent, per_turn=per_turn)
        self._targets[name.casefold()] = AgentTarget(name=name, source=source, **arguments)

    def add_workflow(
        self,
        name: str,
        factory: "WorkflowFactory",
        *,
        types: Collection[type] = (),
        **arguments: Unpack[TargetArguments],
    ) -> None:
        """Serve what a factory builds for each turn. `types` are your classes that checkpoints may hold."""
        from agentfn.targets.checkpoints import allow_list
        from agentfn.targets.workflow import WorkflowTarget

        self._check(name, arguments)
        target = WorkflowTarget(name=name, factory=factory, allowed=allow_list(types), **arguments)
        self._targets[name.casefold()] = target

    def add_courier(self, name: str, courier: Callable[[], Courier]) -> None:
        """Name a function that returns a `Courier`, for background turns sent with `reply=Reply(name, address)`."""
        self._engine.couriers[name] = courier

    @property
    def targets(self) -> list[TargetInfo]:
        """Every target, whoever may use it. `space(caller).targets()` has those of one caller."""
        return [describe(target) for target in self._targets.values()]

    def target(self, name: str, protocol: str | None = None) -> TargetInfo:
        """One target, whoever may use it."""
        return describe(find_target(self._engine, name, protocol))

    async def run(self, name: str, input: Input = None, *, caller: Caller, **arguments: Unpack[TurnArguments]) -> Turn:
        """Run one turn. It raises if the turn is refused or fails. A background turn returns once it is accepted."""
        target, request = await self._request(name, input, caller, arguments)
        if request.background:
            from agentfn.engine.jobs import accept

            return await accept(self._engine, target, request)
        return (
            await TurnStream(run_foreground(self._engine, target, request, streaming=False)).result()
        ).unless_failed()

    def stream(
        self, name: str, input: Input = None, *, caller: Caller, **arguments: Unpack[TurnArguments]
    ) -> TurnStream:
        """Run one turn, as its events. Nothing happens until they are read."""

        async def batches() -> AsyncGenerator[list[Event], None]:
            if arguments.get("background"):
                accepted = await self.run(name, input, caller=caller, **arguments)
                thread = self._engine.thread(self.space(caller).owner, turn_ref(accepted.id).thread)
                source = follow(self._engine, thread, accepted)
            else:
                source = run_foreground(
                    self._engine, *await self._request(name, input, caller, arguments), streaming=True
                )
            async with aclosing(source):
                async for batch in source:
                    yield batch

        return TurnStream(batches())

    def space(self, caller: Caller, protocol: str | None = None) -> Space:
        """A caller's targets, threads and turns. With `protocol`, only those of the targets that it serves."""
        key = caller.id if self._isolate is None else self._isolate(caller)
        if not isinstance(key, str) or not key:
            raise Forbidden("This caller has no space of its own here.", code="no_owner")
        return Space(self._engine, caller, Owner.of(key, caller.user), protocol)

    def sessions(self, name: str, caller: Caller) -> "SessionStore":
        """The framework's `SessionStore`, on this caller's threads with an agent."""
        from agentfn.sessions import Sessions

        target = find_target(self._engine, name, None)
        if target.kind != "agent" or not target.store:
            raise SetupError(f"`{name}` has no sessions: it is a workflow, or was added with store=False.")
        return Sessions(self.space(caller), target.name)

    def export(self, owner: str, user: str | None = None, after: str | None = None) -> AsyncIterator[dict[str, Any]]:
        """For an operator: `Space.export` for an owner key, which is the caller's id unless `isolate` is set."""
        from agentfn.engine.owner_data import export

        async def everything(_: object) -> bool:
            return True

        space = Owner.of(owner, user)
        return export(self._engine.store, space, "" if user is None else f"{space.user}.", everything, after)

    def erase(self, owner: str, user: str | None = None) -> AsyncIterator[int]:
        """For an operator: `Space.erase` for an owner key."""
        return Space(self._engine, Caller(owner, user), Owner.of(owner, user), None).erase()

    def rekey(self) -> AsyncIterator["Rekeyed"]:
        """Encrypt every row with the newest key. Yields its progress, and goes on where an earlier call stopped."""
        from agentfn.engine.rekey import rekey

        return rekey(self._engine.store)

    async def work(self, message: str, seconds_left: float | None = None) -> None:
        """Run the background turn that a queue message names. Acknowledge the message unless this raises."""
        from agentfn.engine.background import work

        await work(self._engine, message, seconds_left)

    async def worker(self, concurrency: int = 64) -> None:
        """Take background turns from the queue until cancelled, and then hand the unfinished ones back."""
        from agentfn.engine.worker import run_worker

        await run_worker(self._engine, concurrency)

    async def maintain(self, seconds: float = 50) -> None:
        """The timer's job, once a minute: enqueue stale background turns, and delete what has expired."""
        from agentfn.engine.upkeep import maintain

        await maintain(self._engine, seconds)

    @property
    def table(self) -> Table:
        return self._engine.store.table

    @property
    def queue(self) -> Queue:
        return self._engine.queue

    async def probe(self, name: str) -> None:
        """Build a target without running it, and raise whatever that raises."""
        await find_target(self._engine, name, None).probe()

    async def probe_store(self) -> None:
        """Write, read and remove a row, and open some threads with the keys that are set. Raises what fails."""
        from agentfn.engine.probes import probe_store

        await probe_store(self._engine)

    async def probe_queue(self) -> None:
        """Send a message that workers drop. Raises what fails."""
        from agentfn.engine.probes import probe_queue

        await probe_queue(self._engine)

    async def setup(self) -> None:
        """Create the table and the queue, unless they exist."""
        await self.table.create()
        await self.queue.create()

    async def close(self) -> None:
        """Let go of the turns that are running, and close all connections. The host can be used again."""
        await self._engine.close()
        for target in self._targets.values():
            await target.close()

    async def _request(
        self, name: str, input: Input, caller: Caller, arguments: TurnArguments
    ) -> tuple[Target, TurnRequest]:
        arrived, space = self._engine.clock.now(), self.space(caller, arguments.get("protocol"))
        target = await space.authorized(name)
        arguments = arguments if target.store else {**arguments, "store": False}
        return target, make_request(target.name, caller, space.owner, arrived, input, arguments)

    def _place(self) -> tuple[Any, str, Any]:
        settings = self.settings
        if settings.platform and settings.store.kind == "sqlite":
            raise SetupError(
                "SQLite does not outlive an instance here. Set AGENTFN_STORE to azure:NAME or dynamodb:NAME."
            )
        return settings.store.kind, settings.store.name, settings.environ

    def _check(self, name: str, arguments: TargetArguments) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise SetupError(
                f"A target's name is 1 to 64 letters, digits, dots, dashes or underscores, unlike {name!r}."
            )
        if name.casefold() in self._targets:
            raise SetupError(f"There is already a target named `{name}`.")
        for argument in ("protocols", "options"):
            if isinstance(arguments.get(argument), str):
                raise SetupError(f"`{argument}` of `{name}` must be a list of names, and not one string.")
        if inspect.iscoroutinefunction(arguments.get("options")):
            raise SetupError(f"`options` of `{name}` must be a list of names or a plain function, and not async.")
        if (protocols := arguments.get("protocols")) is not None:
            arguments["protocols"] = protocols = [_protocol(each) for each in protocols]
            if unknown := set(protocols) - set(PROTOCOLS):
                raise SetupError(f"`{min(unknown)}` is not a protocol. They are: {', '.join(PROTOCOLS)}.")
        turns = arguments.get("history_turns")
        if turns is not None and (not isinstance(turns, int) or turns < 0):
            raise SetupError(f"`history_turns` of `{name}` must be 0 or more.")


def _protocol(name: str) -> str:
    """`AG-UI` and `chat_completions` are how people write `agui` and `chat`."""
    return re.sub(r"[-_ ]|completions", "", name.lower())
