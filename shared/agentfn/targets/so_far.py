"""What a running turn has taken in and done so far, for its owner to read if it fails or is cancelled."""

from collections.abc import Callable, Collection, Sequence

from agent_framework import Content, Message
from msgspec import Struct, field

from agentfn.targets.output import Output, arguments_text
from agentfn.turn import Part, Text, ToolCall, ToolResult


class SoFar(Struct):
    input: Callable[[], Sequence[Message] | None] = lambda: None
    """Gives the turn's new messages, or `None` while a guardrail has yet to see them. No content is kept then."""
    screened: bool = False
    """Middleware may redact the answer once it is whole, so an unfinished one is not kept."""
    clients: list[object] = field(default_factory=list)
    """The chat client of each model call that has got past its middleware."""
    _calls: dict[str, tuple[str, object]] = field(default_factory=dict)
    _results: dict[str, tuple[object, bool]] = field(default_factory=dict)

    def tool_starts(self, call_id: str, name: str, arguments: object) -> None:
        self._calls[call_id] = name, arguments

    def tool_ends(self, call_id: str, result: object, *, failed: bool) -> None:
        self._results[call_id] = result, failed

    def output(self, sent: Output) -> list[Part]:
        """What was sent, and then the tool calls and results that were not: a turn that does not stream sends none."""
        parts = [part for part in sent.parts if not self.screened or isinstance(part, ToolCall | ToolResult)]
        return self._with_unsent(parts, sent)

    def reply(self, sent: Output, earlier_calls: Collection[str]) -> list[Message]:
        """What was said, and each tool call that has finished, as history. It already has the `earlier_calls`."""
        parts, messages = self._with_unsent([*sent.parts], sent), list[Message]()
        calls = {part.call_id: part for part in parts if isinstance(part, ToolCall)}
        for part in parts:
            if isinstance(part, Text):
                messages.append(Message("assistant", [part.text]))
            elif isinstance(part, ToolResult):
                if (call := calls[part.call_id]).call_id not in earlier_calls:
                    made = Content.from_function_call(call.call_id, call.name, arguments=call.arguments)
                    messages.append(Message("assistant", [made]))
                messages.append(Message("tool", [Content.from_function_result(call.call_id, result=part.result)]))
        return messages

    def _with_unsent(self, parts: list[Part], sent: Output) -> list[Part]:
        shown = {(type(part), part.call_id) for part in parts if isinstance(part, ToolCall | ToolResult)}
        for number, (call_id, (name, arguments)) in enumerate(self._calls.items()):
            if (ToolCall, call_id) not in shown:
                parts.append(ToolCall(sent.count + 2 * number, call_id, name, arguments_text(arguments)))
            if call_id in self._results and (ToolResult, call_id) not in shown:
                result, failed = self._results[call_id]
                parts.append(ToolResult(sent.count + 2 * number + 1, call_id, _text_of(result), failed))
        return parts


def _text_of(result: object) -> str:
    items = result if isinstance(result, list) else [result]
    return "\n".join((item.text or "") if isinstance(item, Content) else str(item) for item in items)
