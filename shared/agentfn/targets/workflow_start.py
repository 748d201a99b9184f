"""What a workflow's first executor is given, by the types that it takes."""

from typing import Any

import msgspec
from agent_framework import AgentExecutorRequest, Message, Workflow

from agentfn.errors import Invalid
from agentfn.messages import json_or_text
from agentfn.targets import attachments
from agentfn.targets.typed import from_json, members, schema_of, takes_messages


def start_schema(workflow: Workflow) -> dict[str, Any] | None:
    """The JSON Schema of a typed start, or `None` if the workflow starts from text or messages."""
    kinds = start_types(workflow)
    if any(kind in (str, Message, AgentExecutorRequest, Any, object) or takes_messages(kind) for kind in kinds):
        return None
    return schema_of(kinds[0]) if len(kinds) == 1 else {"anyOf": [schema_of(kind) for kind in kinds]}


def start_types(workflow: Workflow) -> list[Any]:
    return [member for kind in workflow.input_types for member in members(kind)]


def start_message(workflow: Workflow, history: list[Message], preamble: list[Message], new: list[Message]) -> Any:
    """What the start takes: the transcript, the last message or its text, or validated JSON."""
    kinds, transcript = start_types(workflow), [*preamble, *history]
    if type(workflow.get_start_executor()).__name__ == "MagenticOrchestrator":
        return [_as_one_task(transcript)]
    if any(map(takes_messages, kinds)):
        return transcript
    if AgentExecutorRequest in kinds:
        return AgentExecutorRequest(transcript)
    last = next((message for message in reversed(new) if message.role == "user"), None)
    if last is None:
        raise Invalid("This workflow starts from a user's message, and the input has none.", param="input")
    if Message in kinds:
        return last
    if any(map(attachments.is_attachment, last.contents)):
        raise attachments.refused("This workflow's start takes no attachment.")
    if any(kind in (str, Any, object) for kind in kinds):
        return last.text
    return _typed_start(kinds, last.text)


def _typed_start(kinds: list[Any], text: str) -> Any:
    value, problems = json_or_text(text), []
    for kind in kinds:
        try:
            return from_json(kind, value)
        except ValueError as error:
            problems.append(str(error))
    schema = msgspec.json.encode(schema_of(kinds[0])).decode()
    raise Invalid(f"This workflow starts from JSON that fits {schema}. {'; '.join(problems)}.", param="input")


def _as_one_task(transcript: list[Message]) -> Message:
    """Magentic refuses more than one message."""
    *earlier, last = transcript
    if not earlier:
        return last
    before = "\n".join(f"{message.role}: {message.text}" for message in earlier if message.text)
    files = [content for message in earlier for content in message.contents if attachments.is_attachment(content)]
    return Message("user", [f"The conversation so far:\n{before}\n\nThe task:\n", *last.contents, *files])
