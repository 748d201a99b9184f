"""Decides whether a reply is an answer, and makes its text valid."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from agent_framework import ChatResponse, ChatResponseUpdate, Content

from agentfn.models.providers.base import Provider
from agentfn.models.repair import UNFINISHED, has_valid_arguments
from agentfn.models.reports import BadReply, broken_call, filtered, identifier, unfinished, unreadable
from agentfn.transcript import is_call

_HALF = re.compile("[\ud800-\udfff]")
CUT_SHORT = ("length", "content_filter")


class Reading:
    """One reply. Give it the whole response, or each update and then the response that they add up to."""

    def __init__(self, provider: Provider, options: Mapping[str, Any]) -> None:
        self._polled = bool(options.get("background") or options.get("continuation_token"))
        """The app asked for a reply that goes on at the provider, and will fetch the rest itself."""
        self.ending: str | None = None
        self._provider, self._reader = provider, provider.reader()
        self._half: tuple[str, str] | None = None
        """A type of content, and the first half of a pair of UTF-16 units that was taken from its last piece."""
        self._calls: list[Content] = []
        self._heard = False

    def whole(self, response: ChatResponse[Any]) -> None:
        self._heard = True
        self._reader.whole(response)
        self._ends(response)
        for message in response.messages:
            self._read(message.contents, streamed=False)
        self.judge(response)

    def piece(self, update: ChatResponseUpdate) -> None:
        self._heard = True
        self._reader.piece(update)
        if update.finish_reason:
            self._ends(update)
        self._read(update.contents, streamed=True)

    def last_piece(self) -> ChatResponseUpdate | None:
        """What follows a stream's own pieces: a stand-in for half a character, and what the reader has kept back."""
        ends_in_half = self._half is not None and self._half[0] == "text"
        contents = [Content.from_text("\ufffd", merge_mode="append")] if ends_in_half else []
        contents += self._reader.rest()
        return ChatResponseUpdate(role="assistant", contents=contents) if contents else None

    def changed_at_the_end(self) -> bool:
        return self._reader.end()

    def judge(self, response: ChatResponse[Any]) -> None:
        """Raise unless the reply is an answer. One that was cut short counts, but its calls are removed."""
        endings = self._provider.endings
        if endings and self.ending not in endings.values() and not (self._polled and response.continuation_token):
            if not self._heard:
                raise unreadable()
            reason = identifier(self.ending)
            raise unfinished(f"ended early, with the reason `{reason}`" if reason else "broke off before its end")
        contents = [content for message in response.messages for content in message.contents]
        if self.ending == "content_filter" and not any(map(_is_shown, contents)):
            raise BadReply(filtered())  # If the turn were stored, the filter would refuse every later one too.
        if self.ending in CUT_SHORT:
            for call in self._calls:  # The agent joins a stream's pieces again, so the pieces are marked.
                call.additional_properties[UNFINISHED] = True
            for message in response.messages:
                message.contents = [each for each in message.contents if not is_call(each)]
        elif not all(each.name and has_valid_arguments(each) for each in contents if is_call(each)):
            raise broken_call()

    def _ends(self, reply: Any) -> None:
        reason = reply.finish_reason and str(reply.finish_reason).lower()
        self.ending = reply.finish_reason = (self._provider.endings or {}).get(reason, reply.finish_reason)

    def _read(self, contents: Iterable[Content], *, streamed: bool) -> None:
        for content in contents:
            field, text = "text", content.text
            if content.type == "function_call":
                self._calls += [content] if is_call(content) else []
                field, text = "arguments", content.arguments if isinstance(content.arguments, str) else None
            if text and (self._half or (not text.isascii() and _HALF.search(text))):
                self._mend(content, field, text, may_go_on=streamed and content.merge_mode != "replace")

    def _mend(self, content: Content, field: str, text: str, *, may_go_on: bool) -> None:
        """Some servers split an emoji between two pieces. Half of one cannot be encoded, and so not sent or stored."""
        if self._half and may_go_on and self._half[0] == content.type:
            text = self._half[1] + text
        self._half = None
        if may_go_on and "\ud800" <= text[-1] <= "\udbff":
            self._half, text = (content.type, text[-1]), text[:-1]
        setattr(content, field, text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _is_shown(content: Content) -> bool:
    return bool(content.uri or (content.type == "text" and content.text))
