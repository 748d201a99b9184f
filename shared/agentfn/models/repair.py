"""Makes a conversation one that its provider accepts. Only what is sent changes: each changed message is a copy."""

import copy
import hashlib
import json
import re
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

from agent_framework import Content, Message

from agentfn.models.providers.base import ALTERNATING, NO_SYSTEM_ROLE, SHORT_IDS, Options, Provider, is_reasoning
from agentfn.models.window import SYSTEM, current_turn
from agentfn.transcript import NO_RESULT, is_call, settle, with_contents

UNFINISHED = "unfinished"
"""The property of a call whose reply was cut short. It never ran."""
_INLINE_FILE = re.compile(r"\(data:([\w.+/-]{1,100})(?:;[\w=-]{1,50}){0,3};base64,[\w+/=%-]{100,}\)", re.ASCII)
_NOT_IN_A_NAME = re.compile(r"[^\w-]", re.ASCII)
_NINE = re.compile(r"[a-zA-Z0-9]{9}")
"""The ids that Mistral's models insist on, and that every other server takes."""


@dataclass(frozen=True, slots=True)
class Concessions:
    """What a call gives up, or does differently, because the service refused it as it was."""

    quirks: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    """The addresses of the earlier attachments to leave out."""
    no_reasoning: bool = False
    plain_history: bool = False
    """Earlier turns are sent as nothing but text."""


def repair(messages: Sequence[Message], options: Options, provider: Provider, conceded: Concessions) -> list[Message]:
    """`options` is changed in place."""
    repaired = list(messages)
    if provider.one_system_message:
        repaired = _gather_instructions(repaired, options)
    if any(map(options.get, ("conversation_id", "conversation", "previous_response_id"))):
        return [each for each in repaired if each.contents]  # The service holds the thread, and is sent what is new.
    if conceded.plain_history:
        start = current_turn(repaired)
        repaired[:start] = map(_as_text, repaired[:start])
    if not all(map(_is_plain, repaired)):
        repaired = _valid_calls(settle(repaired), _NINE if SHORT_IDS in conceded.quirks else provider.call_id)
        repaired = [each if _is_plain(each) else _sendable(each, provider, conceded) for each in repaired]
        repaired = _without_lone_reasoning([each for each in repaired if each.contents], provider)
        repaired = _join_replies(repaired) if provider.one_message_a_reply else repaired
    if NO_SYSTEM_ROLE in conceded.quirks:
        repaired = _instructions_as_user(repaired, options)
    if provider.user_first_and_last or ALTERNATING in conceded.quirks:
        repaired = _between_users(repaired)
    return repaired


def files_in(messages: Sequence[Message]) -> list[Content]:
    contents = (content for message in messages for content in message.contents)
    return [each for content in contents for each in (content, *(content.items or ())) if each.uri]


def file_name(file: Content) -> str:
    """How a caller knows the file. A link loses its query, which may be a secret."""
    link = "" if (file.uri or "").startswith("data:") else (file.uri or "").partition("?")[0]
    return (file.name or link or file.media_type or "a file")[:200]


def has_valid_arguments(call: Content) -> bool:
    try:
        return not isinstance(call.arguments, str) or isinstance(json.loads(call.arguments or "{}"), dict | None)
    except (ValueError, RecursionError):
        return False


def _is_plain(message: Message) -> bool:
    if len(message.contents) != 1 or (only := message.contents[0]).type != "text" or not (text := only.text):
        return False
    return not (text.isspace() or (message.role == "assistant" and "(data:" in text))


def _gather_instructions(messages: list[Message], options: Options) -> list[Message]:
    """Some chat templates allow one system message, at the start, and Anthropic and Gemini have one place for it."""
    system, own = [each for each in messages if each.role in SYSTEM], options.get("instructions")
    if not system or (not own and len(system) == 1 and messages[0].role == "system"):
        return messages
    texts = list(dict.fromkeys(each.text for each in system if each.text.strip()))
    if own and not isinstance(own, str):  # Anthropic's blocks, which may say what to cache.
        options["instructions"] = [*own, *texts]
    else:
        options["instructions"] = "\n\n".join(dict.fromkeys(filter(None, (own, *texts))))
    return [each for each in messages if each.role not in SYSTEM]


def _instructions_as_user(messages: list[Message], options: Options) -> list[Message]:
    own = [Message("user", [text])] if (text := options.pop("instructions", None)) else []
    return [*own, *(Message("user", each.contents) if each.role in SYSTEM else each for each in messages)]


def _valid_calls(messages: list[Message], valid_id: re.Pattern[str]) -> list[Message]:
    """Give each call an id of its own and a JSON object for arguments. Drop one that was cut off, and its result."""
    never_ran = {
        (index - 1, each.call_id)
        for index, message in enumerate(messages)
        for each in message.contents
        if each.type == "function_result" and each.result == NO_RESULT
    }
    used, new_ids, valid = set[str](), dict[str | None, deque[str | None]](), []
    for index, message in enumerate(messages):
        if not any(each.call_id for each in message.contents):
            valid.append(message)
            continue
        contents = []
        for content in message.contents:
            if is_call(content):
                whole = has_valid_arguments(content)
                cut = UNFINISHED in content.additional_properties or (
                    not whole and (index, content.call_id) in never_ran
                )
                new_id = None if cut else _unused_id(content.call_id or "", valid_id, used)
                new_ids.setdefault(content.call_id, deque()).append(new_id)
                contents += [_valid_call(content, new_id, whole)] if new_id else []
            elif content.type == "function_result" and new_ids.get(content.call_id):
                new_id = new_ids[content.call_id].popleft()
                contents += [_with(content, call_id=new_id)] if new_id else []
            else:
                contents.append(content)
        valid.append(with_contents(message, contents))
    return valid


def _unused_id(call_id: str, valid_id: re.Pattern[str], used: set[str]) -> str:
    """The same conversation always gets the same ids, so that the provider's cache of it holds."""
    while call_id in used or not valid_id.fullmatch(call_id):
        call_id = hashlib.sha256(f"{len(used)} {call_id}".encode()).hexdigest()[:9]
    used.add(call_id)
    return call_id


def _valid_call(call: Content, call_id: str, whole: bool) -> Content:
    arguments = call.arguments if whole and call.arguments not in (None, "", "null") else "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=str)
    return _with(call, call_id=call_id, arguments=text, name=_NOT_IN_A_NAME.sub("_", call.name or "_")[:64])


def _with(content: Content, **fields: object) -> Content:
    if all(getattr(content, name) == value for name, value in fields.items()):
        return content
    changed = copy.copy(content)
    for name, value in fields.items():
        setattr(changed, name, value)
    return changed


def _sendable(message: Message, provider: Provider, conceded: Concessions) -> Message:
    reasoning = list(filter(is_reasoning, message.contents))
    own = set(map(id, provider.own_reasoning(reasoning))) if reasoning and not conceded.no_reasoning else set()
    contents = []
    for content in message.contents:
        if content.type == "text":
            if text := (content.text or "").strip() and content.text:
                resent_file = message.role == "assistant" and "(data:" in text
                contents.append(
                    _with(content, text=_INLINE_FILE.sub(r"(a file: \1)", text)) if resent_file else content
                )
        elif content.uri:
            contents.append(_file_or_note(content, message.role, provider, conceded.files))
        elif content.type == "function_result":
            contents.append(_sendable_result(content, provider, conceded.files))
        elif not is_reasoning(content) or id(content) in own:
            contents.append(content)
    if not contents and message.role == "user":
        contents = [Content.from_text("(empty)")]
    return with_contents(message, contents)


def _sendable_result(result: Content, provider: Provider, refused: Collection[str]) -> Content:
    if all(each.type == "text" and (each.text or "").strip() for each in result.items or ()):
        return result
    items = [
        _file_or_note(each, "tool", provider, refused) if each.uri else each
        for each in result.items or ()
        if each.type != "text" or (each.text or "").strip()
    ]
    return _with(result, items=items, result="\n".join(each.text for each in items if each.text))


def _file_or_note(file: Content, role: str, provider: Provider, refused: Collection[str]) -> Content:
    taken = None if file.uri in refused else provider.takes(file, role)
    return taken or _note(file)


def _note(file: Content) -> Content:
    return Content.from_text(f"[A file was here, which cannot be shown to you: {file_name(file)}]")


def _without_lone_reasoning(messages: list[Message], provider: Provider) -> list[Message]:
    """Providers refuse reasoning with no text or call after it, as when a reply ran out of tokens."""
    kept, followed = [], False
    for message in reversed(messages):
        contents = message.contents
        if message.role == "assistant" and not followed:
            end = max((index + 1 for index, each in enumerate(contents) if not is_reasoning(each)), default=0)
            contents = contents if end and provider.reasoning_may_come_last else contents[:end]
        followed = message.role == "assistant" and bool(contents or followed)
        if contents:
            kept.append(message if len(contents) == len(message.contents) else with_contents(message, contents))
    return kept[::-1]


def _join_replies(messages: list[Message]) -> list[Message]:
    """A reply's reasoning, text and calls belong in one message, though a caller may send each as its own."""
    joined: list[Message] = []
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        if role == "assistant" and len(run) > 1 and not all(map(_is_plain, run)):
            run = [with_contents(run[-1], [content for message in run for content in message.contents])]
        joined += run
    return joined


def _between_users(messages: list[Message]) -> list[Message]:
    """Make the conversation begin and end with the user."""
    first = next((index for index, each in enumerate(messages) if each.role not in SYSTEM), len(messages))
    if first == len(messages) or messages[first].role != "user":
        messages.insert(first, Message("user", ["(The conversation begins.)"]))
    return [*messages, Message("user", ["Continue."])] if messages[-1].role == "assistant" else messages


def _as_text(message: Message) -> Message:
    texts = []
    for content in message.contents:
        if content.type == "function_call":
            texts.append(f"[Called {content.name} with {content.arguments or '{}'}]")
        elif content.type == "function_result":
            texts.append(f"[The call's result: {content.result}]")
        elif content.type == "text" or content.uri:
            texts.append((_note(content) if content.uri else content).text or "")
    return Message("assistant" if message.role == "tool" else message.role, ["\n".join(texts)])
