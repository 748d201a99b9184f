"""What agentfn needs to know of a provider. The defaults are for a client of which nothing is known."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from agent_framework import Annotation, ChatResponse, ChatResponseUpdate, Content, Message, TextSpanRegion

Options = dict[str, Any]

NEUTRAL: Mapping[str, object] = {
    "temperature": 1,
    "top_p": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "stop": [],
    "verbosity": "medium",
    "allow_multiple_tool_calls": True,
    "store": False,
}
"""The value at which an option changes nothing."""

SHORT_IDS = "short call ids"
ALTERNATING = "roles that alternate"
NO_SYSTEM_ROLE = "its instructions as the user's words"
NO_SYSTEM_ROLE_QUIRK = (r"system role not supported|developer instruction is not enabled", NO_SYSTEM_ROLE)
"""Gemma has no system role. These are the words of its chat template, and of Google's API."""
UNSIGNED = "skip_thought_signature_validator"
"""What Gemini's documentation says to send with a call that has no signature of its own."""


def without(field: str) -> str:
    """The quirk of a service that refuses this field."""
    return f"no {field}"


class Reader:
    """Reads one reply, and adds to it what the framework's client passes over. It may raise `BadReply`."""

    def whole(self, response: ChatResponse[Any]) -> None:
        pass

    def piece(self, update: ChatResponseUpdate) -> None:
        """This runs for each token."""

    def rest(self) -> list[Content]:
        """What to add after a stream's last piece."""
        return []

    def end(self) -> bool:
        """The stream has ended. Returns whether that changed any of its pieces."""
        return False


class Provider:
    name: ClassVar[str] = ""
    client_class: ClassVar[str] = ""
    reader: ClassVar[type[Reader]] = Reader
    sdk: ClassVar[str | None] = None
    """The client's attribute that holds an SDK client which retries by itself."""
    resource: ClassVar[str] = ""
    """The path from that SDK client to the object whose `create` calls the model."""
    lacks: ClassVar[Collection[str]] = ()
    """The options that the client cannot send."""
    endings: ClassVar[Mapping[str | None, str] | None] = None
    """Each finish reason of a reply that counts, and the framework's word for it. With any other, the call failed."""
    quirks: ClassVar[Sequence[tuple[str, str]]] = ()
    """A pattern in the text of a refusal, and what the service that says so wants."""
    call_id: ClassVar[re.Pattern[str]] = re.compile(r".+", re.DOTALL)
    """The form that a call's id must have."""
    one_system_message: ClassVar[bool] = False
    one_message_a_reply: ClassVar[bool] = True
    """A reply's reasoning, text and calls must be sent as one message."""
    reasoning_may_come_last: ClassVar[bool] = False
    user_first_and_last: ClassVar[bool] = False

    def takes(self, file: Content, role: str) -> Content | None:
        """The file in a form that reaches the model, or `None` if there is none."""
        return file

    def own_reasoning(self, reasoning: list[Content]) -> list[Content]:
        """Those of a message's reasoning contents that this provider made, and can take back."""
        return reasoning

    def caller_options(self, options: Options, own: Mapping[str, Any]) -> Options:
        """A caller's options as the client takes them. `own` are the agent's."""
        return options

    def request(self, messages: list[Message], options: Options, quirks: Collection[str]) -> list[Message]:
        """The last changes to a repaired conversation. `options` may be changed in place."""
        return messages

    def hook(self, client: Any, quirks: Collection[str]) -> None:
        """Change what this copy of the client sends, where no message or option can say it."""


def citation(url: str, title: str | None, places: Iterable[tuple[int, int]]) -> Annotation:
    """`places` are the start and end of each stretch of text that the source supports. With none, it supports all."""
    regions = [TextSpanRegion(type="text_span", start_index=start, end_index=end) for start, end in places]
    return Annotation(type="citation", url=url, title=title or "", annotated_regions=regions)


def is_inline(file: Content) -> bool:
    return (file.uri or "").startswith("data:")


def media_type(file: Content) -> str:
    return (file.media_type or "").lower().partition(";")[0]


def is_reasoning(content: Content) -> bool:
    return content.type == "text_reasoning"
