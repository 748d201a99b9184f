"""A2A push under faults: clients of the real A2A handler, their receiver, and the audit of what it was sent.

They have owners of their own, because the core's audit knows a turn by a label that A2A does not let a client choose.
"""

import asyncio
import json
import math
from dataclasses import dataclass, replace
from unittest import mock

from a2a.server.context import ServerCallContext
from a2a.types import a2a_pb2 as wire
from a2a.utils.errors import InternalError
from google.protobuf.json_format import ParseDict

from agentfn import Settings
from agentfn_serve.a2a import push, tasks
from agentfn_serve.a2a.call import KEY, Call
from agentfn_serve.a2a.handler import Handler
from agentfn_serve.a2a.outbound import task_of
from agentfn_serve.web.following import FollowLimit
from tests.faults.audit import require
from tests.faults.clients import Clients, caller
from tests.faults.contents import contents
from tests.faults.world import LEASE

PUSH_OWNERS = ("carol", "dave")
_HOST = "receiver.example"
_ENVIRON = Settings.load({"AGENTFN_PUSH_HOSTS": _HOST}).environ


def with_push(settings):
    return replace(settings, environ=_ENVIRON)


def receiving(world):
    """While this is entered, pushes go to `world.pushes`."""

    async def post(url, body, headers):
        await world.reach_receiver()
        world.pushes.append((ParseDict(json.loads(body), wire.StreamResponse()).task, headers["authorization"]))

    return mock.patch.object(push._SENDER, "post", post)


@dataclass(eq=False)
class Watched:
    """A task that was asked for with a push config. It has an id once its client has had an answer."""

    owner: str
    credentials: str
    began: int
    ended: float = math.inf
    id: str = ""


class PushClients(Clients):
    def __init__(self, world, route):
        super().__init__(world, route)
        self.watched = []

    async def watch(self, owner, word="", *, background=False, cancel=False, tries=4):
        """Start a task with a push config, and approve what it asks, or else cancel it."""
        began = self.world.unique()
        self.watched.append(watched := Watched(owner, f"secret-push-{began}-", began))
        config = {
            "url": f"https://{_HOST}/",
            "authentication": {"scheme": "Bearer", "credentials": watched.credentials},
        }
        message = {"parts": [{"text": f"task-{began} {word}"}]}
        params = self._message(message, returnImmediately=background, taskPushNotificationConfig=config)
        if (task := await self._call(owner, Handler().on_message_send, params, tries)) is None:
            return
        watched.id, watched.ended = task.id, self.world.unique()
        if task.status.state == wire.TASK_STATE_INPUT_REQUIRED:
            await self.world.think()
            if cancel:
                await self._call(owner, Handler().on_cancel_task, wire.CancelTaskRequest(id=task.id), tries)
            else:
                params = self._message({"taskId": task.id, "parts": [{"data": {"approved": True}}]})
                await self._call(owner, Handler().on_message_send, params, tries)

    def _message(self, message, **configuration):
        message = {"messageId": f"m{self.world.unique()}", "role": "ROLE_USER", **message}
        return ParseDict({"message": message, "configuration": configuration}, wire.SendMessageRequest())

    async def _call(self, owner, method, params, tries):
        """Makes one call again, until it gets an answer or runs out of tries."""

        async def request(host):
            space = host.space(caller(owner), "a2a")
            call = Call(host, space, await space.target("clerk"), {}, FollowLimit(None), "1.0", {})
            try:
                return await method(params, ServerCallContext(state={KEY: call}))
            except InternalError:
                raise call.failure from None

        for _ in range(tries):
            if task := await self._try(request):
                return task
            await asyncio.sleep(LEASE / 2)
        return None


async def audit_pushes(clients, host):
    pushes, stored = clients.world.pushes, contents(clients.world.table)
    for watched in clients.watched:
        erases = [each for each in clients.removals if each.owner == watched.owner]
        if any(watched.ended < each.began for each in erases):
            require(watched.credentials not in stored, "Push: credentials outlived an erase:", watched)
        elif all(each.ended < watched.began for each in erases) and (task := await _task_of(host, watched)):
            sent = [(each.status.state, authorization) for each, authorization in pushes if each.id == task.id]
            wanted = (task_of(task, 0).status.state, f"Bearer {watched.credentials}")
            require(wanted in sent, "Push: nothing told of", task.state, watched, "in", sent)


async def _task_of(host, watched):
    """The task that its client was told of, or else one that ran although its client got no answer."""
    space = host.space(caller(watched.owner), "a2a")
    if watched.id:
        return await tasks.load(space, "clerk", watched.id)
    async for task in tasks.every(space, "clerk", ""):
        first = await space.turn(task.id)
        if first.status in ("completed", "paused") and first.input[0].text.startswith(f"task-{watched.began} "):
            return await tasks.load(space, "clerk", task.id)
    return None
