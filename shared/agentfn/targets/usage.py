"""Adds up the tokens of every model call that a turn makes, whichever agent, tool or executor makes it."""

import itertools
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any

from agent_framework import ChatResponse, ResponseStream

from agentfn.models.estimate import OpenReply
from agentfn.turn import Usage

Details = Mapping[str, Any]
"""The framework's `UsageDetails`."""


def usage_of(details: Details | None) -> Usage:
    details = details or {}
    read = details.get("input_token_count") or 0
    # Some providers leave reasoning out of the output's count. They bill it, and have it in the total.
    rest = (details.get("total_token_count") or 0) - read if read else 0
    return Usage(
        read,
        max(details.get("output_token_count") or 0, rest),
        details.get("cache_read_input_token_count") or 0,
        details.get("reasoning_output_token_count") or 0,
    )


def larger(one: Usage, other: Usage) -> Usage:
    return other if other.total_tokens > one.total_tokens else one


class UsageMeter:
    """`earlier` is what the lost attempts at the same turn used."""

    def __init__(self, earlier: Usage) -> None:
        self._earlier = earlier
        self._metered = self._reported = Usage()
        self._counted: list[Details] = []
        self._streams: dict[int, tuple[ResponseStream[Any, Any], int]] = {}
        self._numbers = itertools.count()
        self.open_replies: set[OpenReply] = set()

    def total(self) -> Usage:
        return self._earlier + larger(self._metered, self._reported)

    def start_from(self, earlier: Usage) -> None:
        """Count at least this much for the lost attempts."""
        self._earlier = larger(self._earlier, earlier)

    def report(self, details: Details | None) -> None:
        """What the agent itself says that it used. This counts for a remote or custom agent, whose calls are unseen."""
        self._reported = usage_of(details)

    def add(self, details: Details | None) -> None:
        """Count a reply that was thrown away, and so is not among those that `watch` sees."""
        self._metered += usage_of(details)

    def watch(self, call: Any) -> Any:
        """Count what a chat client's `get_response` returned, once it ends. Returns what to use in its place."""
        if not isinstance(call, ResponseStream):
            return self._await(call, len(self._counted))
        number = next(self._numbers)
        self._streams[number] = call, len(self._counted)
        return call.with_cleanup_hook(lambda: self._end_stream(number))

    def stop(self) -> None:
        """Count what the streams that were cut off had reported so far, and an estimate of the rest."""
        for number in list(self._streams):
            self._end_stream(number)
        while self.open_replies:
            self.add(self.open_replies.pop().unreported())

    async def _await(self, call: Awaitable[Any], since: int) -> Any:
        response = await call
        if isinstance(response, ChatResponse):
            self._count([response.usage_details], since)
        return self.watch(response) if isinstance(response, ResponseStream) else response

    def _end_stream(self, number: int) -> None:
        if number in self._streams:
            stream, since = self._streams.pop(number)
            reports: list[Details | None] = []
            for content in (each for update in stream.updates for each in update.contents if each.type == "usage"):
                if content.merge_mode == "replace":  # Some servers send the count so far with every token.
                    reports.clear()
                reports.append(content.usage_details)
            self._count(reports, since)

    def _count(self, reports: Iterable[Details | None], since: int) -> None:
        # A client that passes a call on to another returns that one's report, which was counted during the call.
        inner = set(map(id, self._counted[since:]))
        for details in reports:
            if details and id(details) not in inner:
                self._counted.append(details)
                self._metered += usage_of(details)
