"""A workflow's events as a turn's output."""

from typing import Any, Literal

import msgspec
from agent_framework import AgentResponse, AgentResponseUpdate, Message, WorkflowEvent

from agentfn.messages import as_json
from agentfn.targets.output import Output


class EventWriter:
    """Lets one step speak at a time. What others say meanwhile follows when it is done, so text never interleaves."""

    def __init__(self, output: Output, value: Any) -> None:
        self.value = value
        """The last typed output."""
        self.cut_short: Literal["length", "content_filter"] | None = None
        """Set if an agent's reply that is part of the answer was cut short."""
        self._output = output
        self._speaker: str | None = None
        self._held: list[WorkflowEvent[Any]] = []

    def add(self, event: WorkflowEvent[Any]) -> None:
        step = event.executor_id
        if event.type not in ("output", "intermediate", "data", "executor_invoked", "executor_completed"):
            return
        if self._speaker not in (None, step):
            self._held.append(event)
        elif event.type == "executor_invoked":
            self._output.step(step or "", done=False)
        elif event.type == "executor_completed":
            self._output.step(step or "", done=True)
            self.release()
        else:
            self._say(event.data, step, progress=event.type != "output")

    def release(self) -> None:
        self._speaker, held, self._held = None, self._held, []
        for event in held:
            self.add(event)

    def _say(self, data: Any, step: str | None, progress: bool) -> None:
        output, reason = self._output, getattr(data, "finish_reason", None)
        if not progress and reason in ("length", "content_filter"):
            self.cut_short = reason
        if isinstance(data, AgentResponseUpdate):
            self._speaker = step
            output.add(data.contents, step, progress)
            return
        messages = data.messages if isinstance(data, AgentResponse) else data if isinstance(data, list) else [data]
        output.cut()
        if messages and all(isinstance(message, Message) for message in messages):
            # An output may be the whole conversation, of which the caller lacks only the end.
            asked = max((n for n, message in enumerate(messages) if message.role == "user"), default=-1)
            for message in messages if len(messages) == 1 else messages[asked + 1 :]:
                if message.role == "assistant" or len(messages) == 1:
                    output.add(message.contents, message.author_name or step, progress)
                    output.cut()
        elif isinstance(data, str):
            output.text(data, step, progress)
        elif data is not None:
            output.text(msgspec.json.encode(as_json(data)).decode(), step, progress)
            self.value = self.value if progress else data
        output.cut()
