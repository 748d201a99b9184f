"""Lists of messages: making one valid for a model, and finding the answers in one that a client sent."""

import copy
from collections import Counter
from collections.abc import Collection, Sequence

from agent_framework import Content, Message

from agentfn.ids import paused_turn

REQUEST_INPUT = "request_input"
NO_RESULT = "Error: This call was rejected: the user declined it, or went on without giving it a result."
RESULT_DELETED = "This call has no result on record, which may have been deleted. The call may have run."
_CONTROLS = ("function_approval_request", "function_approval_response")


def with_contents(message: Message, contents: list[Content]) -> Message:
    changed = copy.copy(message)
    changed.contents = contents
    return changed


def is_call(content: Content) -> bool:
    """Whether this is a call that the model expects a result for."""
    return content.type == "function_call" and not (content.hosted or content.informational_only)


def without_controls(messages: Sequence[Message]) -> list[Message]:
    """Drop the framework's approval requests and responses. A service's own stay, since it needs them back."""
    kept = []
    for message in messages:
        contents = [
            content
            for content in message.contents
            if content.type not in _CONTROLS or (content.function_call and content.function_call.hosted)
        ]
        if contents:
            kept.append(message if len(contents) == len(message.contents) else with_contents(message, contents))
    return kept


def settle(messages: list[Message], still_open: Collection[str] = (), missing: str = NO_RESULT) -> list[Message]:
    """The messages with one result straight after each call, as models demand.

    A result with no call is dropped, and a call with no result is given the text `missing`. The last calls with the
    ids in `still_open` are left with none.
    """
    if not any(content.call_id for message in messages for content in message.contents):
        return messages
    results: dict[int, Content] = {}
    latest: dict[str | None, list[Content]] = {}  # Some models give one id to calls that they make together.
    answered: Counter[str | None] = Counter()
    hosted: list[int] = []
    for message in messages:
        called = set()
        for content in message.contents:
            if content.type == "function_call":
                if content.call_id not in called:
                    latest[content.call_id], answered[content.call_id] = [], 0
                    called.add(content.call_id)
                latest[content.call_id].append(content)
                hosted += [] if is_call(content) else [id(content)]
            elif content.type == "function_result" and answered[content.call_id] < len(latest.get(content.call_id, ())):
                results[id(latest[content.call_id][answered[content.call_id]])] = content
                answered[content.call_id] += 1
    in_place = {  # A hosted tool's result is part of the reply that called it, and its provider wants it there.
        id(content) for message in messages if message.role == "assistant" for content in message.contents
    } & {id(results[call]) for call in hosted if call in results}
    left_open = {id(call) for call_id in still_open for call in latest.get(call_id, ())}

    settled, due, joined = list[Message](), list[Content](), None
    for message in messages:
        others = [each for each in message.contents if each.type != "function_result" or id(each) in in_place]
        calls = [content for content in others if content.type == "function_call" and id(content) not in left_open]
        if due and calls and len(calls) == len(message.contents):  # Calls in a row were made together.
            if settled[-1] is not joined:  # Copied once, however many calls follow.
                settled[-1] = joined = with_contents(settled[-1], [*settled[-1].contents])
            settled[-1].contents += calls
        else:
            if due:
                settled.append(Message("tool", due))
                due = []
            if others:
                settled.append(message if len(others) == len(message.contents) else with_contents(message, others))
        due += [
            results.get(id(call)) or Content.from_function_result(call.call_id or "", result=missing)
            for call in calls
            if is_call(call) or (id(call) in results and id(results[id(call)]) not in in_place)
        ]
    return [*settled, Message("tool", due)] if due else settled


def one_call_each(messages: Sequence[Message]) -> list[Message]:
    """Each tool call and result in a message of its own, so that a caller can delete it alone."""
    split: list[Message] = []
    for message in messages:
        only_tools = all(content.call_id for content in message.contents)
        split += [with_contents(message, [content]) for content in message.contents] if only_tools else [message]
    return split


def resumed_turn(messages: Sequence[Message]) -> tuple[str, int] | None:
    """The stored turn that a transcript's last assistant message paused, and the index of what follows that message."""
    end = next((index for index in range(len(messages), 0, -1) if messages[index - 1].role == "assistant"), 0)
    index = end
    while index and messages[index - 1].role == "assistant":
        index -= 1
        for content in messages[index].contents:
            if content.type == "function_call" and (turn := paused_turn(content.call_id or "")):
                return turn, end
    for message in messages[end:]:
        for content in message.contents:
            if content.type == "function_result" and (turn := paused_turn(content.call_id or "")):
                return turn, end
    return None


def take_results(messages: Sequence[Message], pending: Collection[str]) -> tuple[list[Message], list[Content]]:
    """Split input into its messages, and the results that are meant as answers to pauses.

    A result is an answer unless the input holds its call too. Approvals and workflow requests from earlier in a
    resent transcript were never the model's calls, so they are dropped, and a request's answer becomes user text.
    """
    last_assistant = max((index for index, message in enumerate(messages) if message.role == "assistant"), default=-1)
    called: dict[str, str | None] = {}
    rest, answers = list[Message](), list[Content]()
    for index, message in enumerate(messages):
        kept = []
        for content in message.contents:
            call_id = content.call_id or ""
            ours = paused_turn(call_id) is not None
            if content.type == "function_call":
                called[call_id] = content.name
                if not ours and call_id not in pending:
                    kept.append(content)
            elif content.type != "function_result":
                kept.append(content)
            elif call_id in pending or call_id not in called or (ours and index > last_assistant):
                answers.append(content)
            elif not ours:
                kept.append(content)
            elif called[call_id] == REQUEST_INPUT:
                rest.append(Message("user", [str(content.result)]))
        if kept:
            rest.append(message if len(kept) == len(message.contents) else with_contents(message, kept))
    return rest, answers
