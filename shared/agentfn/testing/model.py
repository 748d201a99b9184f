"""A model that says what a test tells it to."""

import json
import secrets
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from agent_framework import Content, FunctionTool, Message

from agentfn.models.demo import DemoChatClient


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: str


Step = str | Call | Sequence[str | Call] | Exception


def call(name: str, /, **arguments: Any) -> Call:
    """A reply that calls this tool."""
    return Call(name, json.dumps(arguments))


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """What the model was sent in one call."""

    messages: list[Message]
    instructions: str
    tools: list[str]
    """The names of the function tools that it was offered."""

    @property
    def tool_results(self) -> list[str]:
        """Every tool result among the messages, oldest first."""
        contents = (content for message in self.messages for content in message.contents)
        return [str(content.result) for content in contents if content.type == "function_result"]


class ScriptedModel(DemoChatClient):
    """A chat client that gives these replies in order, one for each call.

    A reply is text, a `call(...)`, a list of those to give at once, or an exception to raise.
    """

    OTEL_PROVIDER_NAME: ClassVar[str] = "agentfn.scripted"
    model = "scripted"

    def __init__(self, *replies: Step) -> None:
        super().__init__()
        for reply in replies:
            if not isinstance(reply, Exception) and not all(isinstance(part, str | Call) for part in _parts(reply)):
                raise TypeError(f"A reply is text, call(...), a list of those or an exception, and {reply!r} is not.")
        self.requests: list[ModelRequest] = []
        self.mistakes: list[str] = []
        """Where the script did not fit what happened."""
        self._replies = deque(replies)

    def reply(self, messages: Sequence[Message], options: Mapping[str, Any]) -> list[Content]:
        tools = [tool.name for tool in options.get("tools") or () if isinstance(tool, FunctionTool)]
        self.requests.append(ModelRequest(list(messages), options.get("instructions") or "", tools))
        if not self._replies:
            raise self._mistake(f"The script has no reply left for model call {len(self.requests)}.")
        if isinstance(reply := self._replies.popleft(), Exception):
            raise reply
        return [Content.from_text(part) if isinstance(part, str) else self._call(part, tools) for part in _parts(reply)]

    def _call(self, scripted: Call, tools: list[str]) -> Content:
        if scripted.name not in tools:
            raise self._mistake(f"The script calls `{scripted.name}`, and the model was offered only {tools}.")
        return Content.from_function_call(f"call_{secrets.token_hex(12)}", scripted.name, arguments=scripted.arguments)

    def _mistake(self, text: str) -> AssertionError:
        self.mistakes.append(text)
        return AssertionError(text)


def _parts(reply: Any) -> Sequence[Any]:
    return reply if isinstance(reply, list | tuple) else [reply]
