"""`ListTasks`. Tasks have no index, and `totalSize` counts them all, so it reads the outline of every turn."""

import heapq
import re

from a2a.types import a2a_pb2 as wire

from agentfn import Invalid, limits
from agentfn_serve.a2a import tasks
from agentfn_serve.a2a.call import Call
from agentfn_serve.a2a.outbound import STATES, history_length, millis, task_of
from agentfn_serve.a2a.tasks import ContextTask

_TOKEN = re.compile(r"([0-9]{1,15})\.(resp_[0-9a-f]+)")


async def list_tasks(call: Call, request: wire.ListTasksRequest) -> wire.ListTasksResponse:
    size = request.page_size if request.HasField("page_size") else 50
    if not 1 <= size <= 100:
        raise Invalid("`pageSize` must be from 1 to 100.")
    if not request.status and call.sent.get("status") not in (None, "", 0, "0", "TASK_STATE_UNSPECIFIED"):
        raise Invalid("`status` must be a state such as TASK_STATE_WORKING.")
    history, after = history_length(request) or 0, _place_in(request.page_token)
    total, newest = 0, list[tuple[tuple[int, str], ContextTask]]()
    async for task in tasks.every(call.space, call.target.name, request.context_id):
        if not _matches(task, request):
            continue
        total, place = total + 1, (millis(task), task.id)
        if after is None or place < after:
            (heapq.heappush if len(newest) <= size else heapq.heappushpop)(newest, (place, task))
    page, reply, used = sorted(newest, reverse=True), wire.ListTasksResponse(page_size=size, total_size=total), 0
    for _, task in page[:size]:
        if history or request.include_artifacts:
            task = await tasks.with_content(call.space, task)
        reply.tasks.append(task_of(task, history, artifacts=request.include_artifacts))
        if (used := used + reply.tasks[-1].ByteSize()) >= limits.PAGE_BYTES:
            break
    if len(reply.tasks) < len(page):
        reply.next_page_token = "{}.{}".format(*page[len(reply.tasks) - 1][0])
    return reply


def _matches(task: ContextTask, request: wire.ListTasksRequest) -> bool:
    since = request.status_timestamp_after
    recent = millis(task) * 10**6 >= since.seconds * 10**9 + since.nanos
    return recent and request.status in (wire.TASK_STATE_UNSPECIFIED, STATES[task.state])


def _place_in(token: str) -> tuple[int, str] | None:
    if not token:
        return None
    if (found := _TOKEN.fullmatch(token)) is None:
        raise Invalid("`pageToken` must be the `nextPageToken` of the page before.")
    return int(found[1]), found[2]
