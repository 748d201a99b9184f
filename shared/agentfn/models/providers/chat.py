"""Chat Completions, as OpenAI and the many servers that copy it speak it."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import Any

from agent_framework import Annotation, ChatResponse, ChatResponseUpdate, Content, Message

from agentfn.messages import json_or_text
from agentfn.models.providers.base import (
    ALTERNATING,
    NO_SYSTEM_ROLE_QUIRK,
    SHORT_IDS,
    UNSIGNED,
    Options,
    Provider,
    Reader,
    citation,
    is_inline,
    is_reasoning,
    media_type,
    without,
)
from agentfn.models.providers.chat_mending import mend_reply, mending_streams
from agentfn.models.providers.responses import send_as_is
from agentfn.models.sdks import is_wrapped
from agentfn.targets import framework
from agentfn.transcript import with_contents

EXTRA = "extra_content"
"""Where Gemini's compatible endpoint puts a call's signature."""
_FIELDS = ("reasoning_content", "reasoning")
_FIELD = "field"
"""The property of a reasoning content that says under which of those it came."""
_LISTS = ("citations", "search_results")
_MARKER = re.compile(r"\[(\d{1,4})\]")
_AUDIO = ("audio/wav", "audio/x-wav", "audio/wave", "audio/mp3", "audio/mpeg")
_ALWAYS_REASONING, _SIGNATURES, _OLD_MAX = "reasoning in every message", "signed calls", "max_tokens by its old name"


class _ChatReader(Reader):
    """Reads the fields that the framework passes over, most of which OpenAI does not have."""

    def __init__(self) -> None:
        self._details: list[dict[str, Any]] = []
        self._first_details: Content | None = None
        self._updates: list[ChatResponseUpdate] = []
        self._ending: Any = None

    def whole(self, response: ChatResponse[Any]) -> None:
        raw: Any = response.raw_representation
        for message, choice in zip(response.messages, raw.choices, strict=True):
            self._read(choice.message, message.contents)
            _cite(message.contents, _listed_sources([raw], message.contents), streamed=False)
        response.finish_reason = response.finish_reason or "stop"  # A whole body arrived, and nothing says otherwise.

    def piece(self, update: ChatResponseUpdate) -> None:
        chunk: Any = update.raw_representation
        self._updates.append(update)
        for choice in chunk.choices:
            # Most pieces are plain text, which the framework has read.
            if (delta := choice.delta).model_extra or delta.tool_calls or not update.contents:
                self._read(delta, update.contents, streamed=True)
        if update.finish_reason:
            # A gateway may close a stream with a `stop` of its own, after the model's `length` or `error`.
            if self._ending and update.finish_reason == "stop":
                update.finish_reason = self._ending
            self._ending = update.finish_reason

    def rest(self) -> list[Content]:
        chunks = [update.raw_representation for update in self._updates]
        contents: list[Content] = []
        said = (content for update in self._updates for content in update.contents)
        _cite(contents, _listed_sources(chunks, said), streamed=True)
        return contents

    def end(self) -> bool:
        if self._first_details:
            self._first_details.protected_data = json.dumps(self._details)
        return self._first_details is not None

    def _read(self, said: Any, contents: list[Content], *, streamed: bool = False) -> None:
        extra, calls = said.model_extra or {}, [each for each in contents if each.type == "function_call"]
        for content, call in zip(calls, said.tool_calls or (), strict=False):
            if signature := (call.model_extra or {}).get(EXTRA):
                content.additional_properties[EXTRA] = signature
        if streamed and extra.get("reasoning_details"):
            self._gather(extra["reasoning_details"], contents)
        field = next((name for name in _FIELDS if extra.get(name) and isinstance(extra[name], str)), None)
        if field and not any(each.text for each in contents if is_reasoning(each)):
            contents.insert(0, Content.from_text_reasoning(text=extra[field], additional_properties={_FIELD: field}))
        if isinstance(said.content, list):
            contents[:0] = _chunks(said.content)
        contents += _files(extra.get("images"))
        _cite(contents, _sources(extra.get("annotations") or getattr(said, "annotations", None)), streamed=streamed)

    def _gather(self, details: list[dict[str, Any]], contents: list[Content]) -> None:
        """OpenRouter wants all the details back. The framework would keep only their last piece."""
        for detail in details:
            last, key = self._details[-1] if self._details else {}, "summary" if "summary" in detail else "text"
            if "data" not in detail and all(last.get(name) == detail.get(name) for name in ("type", "index")):
                text = (last.get(key) or "") + (detail.get(key) or "")
                last.update({name: value for name, value in detail.items() if value}, **{key: text})
            else:
                self._details.append(dict(detail))
        for content in filter(is_reasoning, contents):
            content.protected_data, self._first_details = None, self._first_details or content


def _chunks(chunks: list[Any]) -> list[Content]:
    """Mistral's reasoning models answer with a list of chunks, where the framework reads only a string."""
    contents = []
    for chunk in chunks:
        match chunk:
            case {"text": str(text)}:
                contents.append(Content.from_text(text))
            case {"thinking": list(inner)}:
                contents += [Content.from_text_reasoning(text=each.text) for each in _chunks(inner)]
    return contents


def _files(images: Any) -> list[Content]:
    urls = (each.get("image_url", {}).get("url") for each in images or () if isinstance(each, dict))
    return [Content.from_uri(url) for url in urls if url]


def _cite(contents: list[Content], sources: list[Annotation], *, streamed: bool) -> None:
    if sources:
        if streamed or not any(each.type == "text" for each in contents):
            contents.append(Content.from_text("", merge_mode="append" if streamed else None))
        next(each for each in reversed(contents) if each.type == "text").annotations = sources


def _sources(annotations: Any) -> list[Annotation]:
    plain = (each if isinstance(each, dict) else each.model_dump() for each in annotations or ())
    return [
        citation(source["url"], source.get("title"), [(source.get("start_index") or 0, source.get("end_index") or 0)])
        for each in plain
        if (source := each.get("url_citation")) and source.get("url")
    ]


def _listed_sources(raws: Sequence[Any], said: Iterable[Content]) -> list[Annotation]:
    """Perplexity and xAI list sources beside the choices, in any chunk. In the text, `[1]` refers to the first."""
    lists: dict[str, list[Any]] = {}
    for extra in filter(None, (raw.model_extra for raw in raws)):
        lists |= {name: extra[name] for name in _LISTS if extra.get(name) and isinstance(extra[name], list)}
    texts = [each for each in said if each.type == "text"] if lists else []
    if not lists or any(each.annotations for each in texts):  # OpenRouter sends the same sources in both ways.
        return []
    places: dict[int, list[tuple[int, int]]] = {}
    for marker in _MARKER.finditer("".join(each.text or "" for each in texts)):
        places.setdefault(int(marker[1]), []).append(marker.span())
    cited, found = (
        [each if isinstance(each, dict) else {"url": each} for each in lists.get(name, ())] for name in _LISTS
    )
    titles = {str(page.get("url")): page.get("title") for page in (*cited, *found)}
    return [
        citation(url, titles[url], places.get(number, []))
        for number, page in enumerate(cited or found, 1)
        if isinstance(url := page.get("url"), str)
    ]


class ChatCompletions(Provider):
    name = "chat"
    client_class = "RawOpenAIChatCompletionClient"
    reader = _ChatReader
    sdk = "client"
    resource = "chat.completions"
    lacks = ("max_tool_calls", "truncation")
    endings = {  # noqa: RUF012
        **dict.fromkeys(("stop", "eos", "eos_token", "end", "end_turn", "stop_sequence", "complete"), "stop"),
        **dict.fromkeys(("tool_calls", "tool_call", "tool_use"), "tool_calls"),
        **dict.fromkeys(("length", "model_length", "max_tokens"), "length"),
        **dict.fromkeys(("content_filter", "sensitive", "safety", "recitation"), "content_filter"),
    }
    quirks = (
        (
            r"(missing|requir).{0,40}reasoning_content|reasoning_content.{0,60}(missing|passed back|required)",
            _ALWAYS_REASONING,
        ),
        (r"reasoning_content|messages.{0,40}\breasoning\b", without("reasoning_content")),
        (r"missing.{0,20}thought.?signature", _SIGNATURES),
        (EXTRA, without(EXTRA)),
        (r"\bstore\b", without("store")),
        (r"stream_options", without("stream_options")),
        (r"(unknown|unrecognized|unsupported|extra).{0,80}max_completion_tokens", _OLD_MAX),
        (r"tool.call.?ids?\b.{0,80}(length|long)|tool_calls\[\d+\]\.id", SHORT_IDS),
        (r"(must|should|should be) alternat|successive user or assistant|no user query", ALTERNATING),
        (r"unexpected role .user. after role .tool|expected last role", ALTERNATING),  # Mistral
        NO_SYSTEM_ROLE_QUIRK,
    )
    one_system_message = True
    reasoning_may_come_last = True

    def takes(self, file: Content, role: str) -> Content | None:
        kind = media_type(file)
        inline = is_inline(file) and (kind.startswith("application/") or kind in _AUDIO)
        return file if role == "user" and (inline or kind.startswith("image")) else None

    def own_reasoning(self, reasoning: list[Content]) -> list[Content]:
        return [each for each in reasoning if not each.id and _details(each) is not None]

    def request(self, messages: list[Message], options: Options, quirks: Collection[str]) -> list[Message]:
        if effort := (options.pop("reasoning", None) or {}).get("effort"):
            options["reasoning_effort"] = effort
        if without("stream_options") in quirks:
            from openai import Omit

            options["extra_body"] = {**(options.get("extra_body") or {}), "stream_options": Omit()}
        return messages

    def hook(self, client: Any, quirks: Collection[str]) -> None:
        wrapped = is_wrapped(client.client, self.resource)

        def edit_request(request: Options) -> None:
            if without("store") in quirks and not request.get("store"):
                request.pop("store", None)
            if _OLD_MAX in quirks and "max_completion_tokens" in request:
                request["max_tokens"] = request.pop("max_completion_tokens")
            if ALTERNATING in quirks:
                request["messages"] = _alternating(request["messages"])
            if not wrapped:
                send_as_is(request, "messages")

        def edit_message(message: Message, sent: list[dict[str, Any]]) -> None:
            if message.role == "assistant" and (quirks or len(message.contents) > 1 or message.contents[0].call_id):
                _give_back(message, sent, quirks)

        framework.edit_requests(client, edit_request)
        framework.see_replies(client, mend_reply)
        client.client = mending_streams(client.client)
        if not (client.response_parser and client.message_preparer):  # With both, the app sees to this itself.
            framework.edit_messages(client, edit_message, before=_without_reasoning)
        framework.convert_texts_alike(client)


def _alternating(sent: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join neighbours of one role, and put a reply between a tool's result and a user's message.

    The framework makes a message of each text and each file, so even one message may become such neighbours.
    """
    joined: list[dict[str, Any]] = []
    for role, group in groupby(sent, lambda message: message["role"]):
        run = list(group)
        if role == "user" and joined and joined[-1]["role"] == "tool":
            joined.append({"role": "assistant", "content": "(No reply.)"})
        if role != "tool" and len(run) > 1:
            contents = [each["content"] for each in run if each.get("content")]
            parts = [
                part
                for each in contents
                for part in ([{"type": "text", "text": each}] if isinstance(each, str) else each)
            ]
            only_text = all(isinstance(each, str) for each in contents)
            run = [run[-1] | {"content": "\n\n".join(contents) if only_text else parts}]
        joined += run
    return joined


def _details(reasoning: Content) -> list[Any] | None:
    """OpenRouter's signed details. `None` if what is signed is another provider's."""
    details = json_or_text(reasoning.protected_data or "[]")
    return details if isinstance(details, list) else None


def _without_reasoning(message: Message) -> Message:
    """The framework would send reasoning as something that the model had said. `_give_back` adds it properly."""
    if len(message.contents) == 1:
        return message
    return with_contents(message, [each for each in message.contents if not is_reasoning(each)])


def _give_back(message: Message, sent: list[dict[str, Any]], quirks: Collection[str]) -> None:
    """Put on the message what the server attached to it. Reasoning matters to a model only beside its calls."""
    reasoning = list(filter(is_reasoning, message.contents))
    text = "".join(each.text or "" for each in reasoning)
    details = [detail for each in reasoning for detail in _details(each) or ()]
    extras = {each.call_id: extra for each in message.contents if (extra := each.additional_properties.get(EXTRA))}
    welcome = without("reasoning_content") not in quirks
    for item in sent:
        calls = item.get("tool_calls") or []
        if details and item is sent[-1]:
            item["reasoning_details"] = details
        if welcome and _ALWAYS_REASONING in quirks:
            item["reasoning_content"] = text or " "  # Some servers take an empty one for none.
        elif welcome and text and calls and not details:
            field = reasoning[0].additional_properties.get(_FIELD)
            item[field if field in _FIELDS else "reasoning_content"] = text
        for call in calls if without(EXTRA) not in quirks else ():
            # From a caller that keeps the transcript, the first call's comes back as reasoning, which has no call id.
            if extra := extras.get(call["id"]) or (call is calls[0] and extras.get(None)):
                call[EXTRA] = extra
            elif _SIGNATURES in quirks and call is calls[0]:
                call[EXTRA] = {"google": {"thought_signature": UNSIGNED}}
