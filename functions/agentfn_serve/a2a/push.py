"""Push notifications: each time a task pauses or ends, the outbox posts it to each of its configs.

A turn's first follow-up has no data. It adds one more for each config that the task has by then, with the ids of the
task and the config as its data, so that each post is tried again on its own.
"""

import contextlib

import msgspec
from a2a.compat.v0_3.conversions import to_compat_task
from a2a.types import a2a_pb2 as wire
from google.protobuf.json_format import MessageToDict

from agentfn import Caller, FollowUp, Forbidden, Host, NotFound, Turn, TurnArguments, WebhookSender, digest, telemetry
from agentfn_serve.a2a import tasks
from agentfn_serve.a2a.call import Call
from agentfn_serve.a2a.inbound import Sending
from agentfn_serve.a2a.outbound import task_of
from agentfn_serve.a2a.push_configs import Config, Configs, first_configs, read_config, supports_push
from agentfn_serve.a2a.tasks import ContextTask
from agentfn_serve.push_settings import FOLLOW_UP, is_listed, push_hosts

_SENDER = WebhookSender()


async def arguments_for(call: Call, request: wire.SendMessageRequest, sending: Sending) -> TurnArguments:
    """The turn's arguments, with what it needs so that its task is posted when it ends."""
    sent, config = request.configuration, None
    if sent.HasField("task_push_notification_config"):
        config = read_config(call, sent.task_push_notification_config)
    told: TurnArguments = {**sending.arguments, "follow_ups": {FOLLOW_UP: ""}}
    if sending.earlier is None:
        return {**told, "private": first_configs(config)} if config else sending.arguments
    if config:
        await Configs.of(call, sending.earlier).put(config)
    # A config may still be added while this turn runs.
    return told if supports_push(call.host, call.target) else sending.arguments


async def add_config(call: Call, task: ContextTask, config: Config) -> Config:
    config, turn = await Configs.of(call, task).put(config), task.current
    # A task's later turns look for configs themselves, unless one has ended just before this was stored.
    if not turn.ended and (len(task.turns) == 1 or (await call.space.turn(turn.id)).ended):
        await _post_later(call.host, call.space.caller, turn, task.id, config)
    return config


async def follow_up(host: Host, due: FollowUp) -> None:
    space, turn = host.space(due.caller, "a2a"), due.turn
    task_id, _, config_id = due.data.partition(" ")
    with contextlib.suppress(NotFound, Forbidden):  # The task is gone, or is no longer this caller's to see.
        if not (task_id := task_id or await tasks.id_of_task(space, turn)):
            return
        for config in await Configs(host, due.caller, task_id, turn.thread_id).list():
            if not config_id:
                await _post_later(host, due.caller, turn, task_id, config)
            elif config.id == config_id:
                await _post(host, config, await tasks.load(space, turn.target, task_id))


async def _post_later(host: Host, caller: Caller, turn: Turn, task_id: str, config: Config) -> None:
    """The key has the turn's status, so that a cancel is posted even while the post of its pause is under way."""
    await host.follow_up_on(caller, turn.id, FOLLOW_UP, f"{task_id} {config.id}", key=digest(config.id, turn.status))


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
