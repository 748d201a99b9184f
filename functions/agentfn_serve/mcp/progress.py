"""A turn's events as progress notifications."""

import time

from agentfn import Event, Started, Step, Text, ToolCall
from agentfn_serve.mcp.rpc import Json

_TEXT_SECONDS = 0.25
_TEXT_CHARACTERS = 500


class Progress:
    """Progress is a status line and not a stream of tokens, so growing text is shown a few times a second."""

    def __init__(self) -> None:
        self._count = 0
        self._part, self._text, self._shown_at = -1, "", 0.0

    def notifications(self, token: str | int, events: list[Event]) -> list[Json]:
        return [self._notification(token, message) for event in events if (message := self._message(event))]

    def _message(self, event: Event) -> str | None:
        match event:
            case Text():
                is_new, now = event.part != self._part, time.monotonic()
                self._part, self._text = event.part, (("" if is_new else self._text) + event.text)[-_TEXT_CHARACTERS:]
                if is_new or now - self._shown_at >= _TEXT_SECONDS:
                    self._shown_at = now
                    return self._text
            case Started():
                self._part = -1
                return "Started"
            case ToolCall() | Step(done=False):
                return f"Running {event.name}"
        return None

    def _notification(self, token: str | int, message: str) -> Json:
        self._count += 1
        params = {"progressToken": token, "progress": self._count, "message": message}
        return {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
