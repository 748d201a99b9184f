"""Push notifications: each time a task pauses or ends, the outbox posts it to each of its configs.

The follow-up's data is a task's id, and then a config's. With no config's, it adds one follow-up for each config that
the task has by then, so that each is tried again on its own.
"""

import contextlib

import msgspec
from a2a.compat.v0_3.conversions import to_compat_task
from a2a.types import a2a_pb2 as wire
from google.protobuf.json_format import MessageToDict

from agentfn import Caller, FollowUp, Forbidden, Host, NotFound, TurnArguments, WebhookSender, digest, telemetry
from agentfn_serve.a2a import tasks
from agentfn_serve.a2a.call import Call
from agentfn_serve.a2a.inbound import Sending
from agentfn_serve.a2a.outbound import task_of
from agentfn_serve.a2a.push_configs import Config, Configs, read_config, supports_push
from agentfn_serve.a2a.tasks import ContextTask
from agentfn_serve.push_settings import FOLLOW_UP, is_listed, push_hosts

_SENDER = WebhookSender()


class Pushing:
    """What one sent message means for push notifications."""

    def __init__(self, call: Call, request: wire.SendMessageRequest) -> None:
        sent = request.configuration
        has_config = sent.HasField("task_push_notification_config")
        self._call, self._config = call, read_config(call, sent.task_push_notification_config) if has_config else None

    async def arguments(self, sending: Sending) -> TurnArguments:
        """A turn that goes on with a task tells whichever configs the task has when that turn ends."""
        if sending.earlier is None or not supports_push(self._call.host, self._call.target):
            return sending.arguments
        if config := self._config:
            await Configs.of(self._call, sending.earlier).put(config)
            self._config = None
        return {**sending.arguments, "follow_ups": {FOLLOW_UP: sending.earlier.id}}

    async def started(self, task: ContextTask) -> None:
        """A new task's config can be stored only now that it has a thread."""
        if self._config and task.current.stored:
            await _tell_later(self._call, task, await Configs.of(self._call, task).put(self._config))


async def add_config(call: Call, task: ContextTask, config: Config) -> Config:
    config = await Configs.of(call, task).put(config)
    # A task's later turns look for configs themselves, unless one has ended just before this was stored.
    if not task.current.ended and (len(task.turns) == 1 or (await call.space.turn(task.current.id)).ended):
        await _tell_later(call, task, config)
    return config


async def tell_all(call: Call, task: ContextTask) -> None:
    """For a change that no turn made, as when a waiting task is cancelled."""
    for config in await Configs.of(call, task).list() if supports_push(call.host, call.target) else ():
        await _tell_later(call, task, config)


async def _tell_later(call: Call, task: ContextTask, config: Config) -> None:
    await _add_follow_up(call.host, call.space.caller, task.current.id, task.id, config, task.state)


async def _add_follow_up(host: Host, caller: Caller, turn: str, task: str, config: Config, occasion: str = "") -> None:
    await host.follow_up_on(caller, turn, FOLLOW_UP, f"{task} {config.id}", key=digest(config.id, occasion))


async def follow_up(host: Host, due: FollowUp) -> None:
    task_id, _, config_id = due.data.partition(" ")
    with contextlib.suppress(NotFound, Forbidden):  # The task is gone, or is no longer this caller's to see.
        for config in await Configs(host, due.caller, task_id, due.turn.thread_id).list():
            if not config_id:
                await _add_follow_up(host, due.caller, due.turn.id, task_id, config)
            elif config.id == config_id:
                await _post(host, config, await tasks.load(host.space(due.caller, "a2a"), due.turn.target, task_id))


async def _post(host: Host, config: Config, task: ContextTask) -> None:
    """The task goes as it stands now, so that a late try never takes its receiver back to an earlier state."""
    if not is_listed(_SENDER.host_of(config.url), push_hosts(host.settings)):
        telemetry.log.warning("A push notification was dropped, because its host has left AGENTFN_PUSH_HOSTS.")
        return
    shown = task_of(task, 0)
    if config.old:
        body = to_compat_task(shown).model_dump(mode="json", by_alias=True, exclude_none=True)
    else:
        body = MessageToDict(wire.StreamResponse(task=shown))
    await _SENDER.post(config.url, msgspec.json.encode(body), config.headers)
