"""A2A's operations. Each finds its task in the store, so any instance can serve it."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler
from a2a.types import a2a_pb2 as wire

from agentfn import AgentfnError, Conflict, NotFound, Started, Turn, TurnStream, poll_delays
from agentfn_serve.a2a import inbound, push, tasks
from agentfn_serve.a2a.call import Call, call_of, handling
from agentfn_serve.a2a.listing import list_tasks
from agentfn_serve.a2a.outbound import history_length, reply_of, task_of
from agentfn_serve.a2a.push_configs import Configs, read_config, require_push
from agentfn_serve.a2a.tasks import ContextTask
from agentfn_serve.a2a.updates import Update, Updates, status_update

Events = AsyncGenerator[wire.Task | Update, None]
ANSWER_WAIT_SECONDS = 15
"""How long a subscription to a waiting task stays open for its answer. An open stream is paid for by the second."""


class Handler(RequestHandler):
    async def on_message_send(
        self, params: wire.SendMessageRequest, context: ServerCallContext
    ) -> wire.Task | wire.Message:
        with handling(context) as call:
            history, sending = history_length(params.configuration), await inbound.read(call, params)
            arguments = await push.arguments_for(call, params, sending)
            try:
                turn = await call.host.run(call.target.name, sending.input, caller=call.space.caller, **arguments)
            except AgentfnError as error:
                if error.turn is None:
                    raise
                turn = error.turn
            if turn.status == "completed" and not call.target.stores:
                return reply_of(sending.task(turn))
            # The client has just sent the history. A failure is the exception: some clients look for it only there.
            return task_of(sending.task(turn), (1 if turn.error else 0) if history is None else history)

    def on_message_send_stream(self, params: wire.SendMessageRequest, context: ServerCallContext) -> Events:
        call_of(context).events = events = _send(params, context)
        return events

    def on_subscribe_to_task(self, params: wire.SubscribeToTaskRequest, context: ServerCallContext) -> Events:
        call_of(context).events = events = _subscribe(params.id, context)
        return events

    async def on_get_task(self, params: wire.GetTaskRequest, context: ServerCallContext) -> wire.Task:
        with handling(context) as call:
            history = history_length(params)
            return task_of(await _load(call, params.id), history)

    async def on_list_tasks(self, params: wire.ListTasksRequest, context: ServerCallContext) -> wire.ListTasksResponse:
        with handling(context) as call:
            return await list_tasks(call, params)

    async def on_cancel_task(self, params: wire.CancelTaskRequest, context: ServerCallContext) -> wire.Task:
        with handling(context) as call:
            task = await _load(call, params.id)
            for _ in range(3):  # An answer may get there first, and then its turn is the one to cancel.
                if not task.finished:
                    with contextlib.suppress(Conflict):
                        await call.space.cancel(task.current.id, paused=True)
                    task = await _load(call, params.id)
            if task.state != "cancelled":
                raise Conflict("This task has ended, or has been answered.", code="task_not_cancelable")
            return task_of(task, 0)

    async def on_get_extended_agent_card(self, params: object, context: ServerCallContext) -> NoReturn:
        with handling(context):
            raise Conflict("There is no extended card. The agent card has all there is.")

    async def on_create_task_push_notification_config(
        self, params: wire.TaskPushNotificationConfig, context: ServerCallContext
    ) -> wire.TaskPushNotificationConfig:
        with handling(context) as call:
            config, task = read_config(call, params), await _load(call, params.task_id)
            return (await push.add_config(call, task, config)).shown(task.id)

    async def on_get_task_push_notification_config(
        self, params: wire.GetTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> wire.TaskPushNotificationConfig:
        with handling(context) as call:
            for config in await (await _configs(call, params.task_id)).list():
                if config.id == (params.id or params.task_id):
                    return config.shown(params.task_id)
            raise NotFound("This task has no such push notification config.", code="task_not_found")

    async def on_list_task_push_notification_configs(
        self, params: wire.ListTaskPushNotificationConfigsRequest, context: ServerCallContext
    ) -> wire.ListTaskPushNotificationConfigsResponse:
        with handling(context) as call:
            configs = await (await _configs(call, params.task_id)).list()
            return wire.ListTaskPushNotificationConfigsResponse(
                configs=[each.shown(params.task_id) for each in configs]
            )

    async def on_delete_task_push_notification_config(
        self, params: wire.DeleteTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> None:
        with handling(context) as call:
            await (await _configs(call, params.task_id)).delete(params.id)


async def _configs(call: Call, task_id: str) -> Configs:
    require_push(call)
    return Configs.of(call, await _load(call, task_id))


async def _load(call: Call, task_id: str) -> ContextTask:
    return await tasks.load(call.space, call.target.name, task_id)


async def _send(request: wire.SendMessageRequest, context: ServerCallContext) -> Events:
    with handling(context) as call:
        history, sending = history_length(request.configuration), await inbound.read(call, request)
        arguments = await push.arguments_for(call, request, sending)
        stream = call.host.stream(call.target.name, sending.input, caller=call.space.caller, **arguments)
        if sending.arguments.get("background"):
            stream = call.follow_limit.apply(stream)
        async with aclosing(_relay(call, stream, sending.task, history or 0)) as events:
            async for event in events:
                yield event


async def _subscribe(task_id: str, context: ServerCallContext) -> Events:
    with handling(context) as call:
        task = await _load(call, task_id)
        if task.finished:
            raise Conflict("This task has ended. Get it instead.")
        yield task_of(task, 0)
        turn: Turn | None = task.current
        if task.pauses:
            latest = await _answered(call, task)
            turn = next(iter(latest.turns[len(task.turns) :]), None)
            task = task if turn else latest
        if turn is None:
            call.finishing = True
            yield status_update(task)
            return
        stream = call.follow_limit.apply(call.space.follow(turn.id))
        async with aclosing(_relay(call, stream, task.then, None)) as events:
            async for event in events:
                yield event


async def _answered(call: Call, task: ContextTask) -> ContextTask:
    """The task once it no longer waits, or as it stands when the wait is over."""
    clock, latest, delays = asyncio.get_running_loop().time, task, poll_delays(1, first=0.075)
    deadline = clock() + min(ANSWER_WAIT_SECONDS, (call.arguments.get("seconds") or ANSWER_WAIT_SECONDS * 2) / 2)
    while latest.pauses and len(latest.turns) == len(task.turns) and clock() < deadline:
        await asyncio.sleep(next(delays))
        latest = await _load(call, task.id)
    return latest


async def _relay(
    call: Call, stream: TurnStream, task_with: Callable[[Turn], ContextTask], history: int | None
) -> Events:
    """A turn's updates. Unless `history` is `None`, the task comes first, with that many messages."""
    async with aclosing(stream.batches()) as batches:
        async for batch in batches:
            for event in batch:
                if isinstance(event, Started):
                    updates = Updates(task_with(event.turn))
                    yield status_update(updates.task) if history is None else task_of(updates.task, history)
                else:
                    for update in updates.of(event):
                        yield update
    call.finishing = True
    yield status_update(updates.task)
