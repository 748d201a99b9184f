"""The tokens of a streamed reply that is cut off. The provider bills them, but reports them only at the reply's end."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from agent_framework import ChatResponseUpdate, FunctionTool, Message
from msgspec import Struct

from agentfn.models.window import content_size, message_size

_CHARACTERS_A_TOKEN = 4


class OpenReply(Struct, frozen=True, eq=False):
    """A reply that the provider has begun to send."""

    messages: Sequence[Message]
    options: Mapping[str, Any]
    stream: Any
    first: ChatResponseUpdate

    def unreported(self) -> dict[str, int]:
        """An estimate of what was sent, unless that was reported, and of what has come since the last report."""
        input_reported, received = False, 0
        for update in self.stream.updates:
            reports = [each.usage_details or {} for each in update.contents if each.type == "usage"]
            input_reported = input_reported or any(each.get("input_token_count") for each in reports)
            received += sum(map(content_size, update.contents))
            if any(each.get("output_token_count") for each in reports):
                received = 0
        return {
            "input_token_count": 0 if input_reported else math.ceil(self._sent() / _CHARACTERS_A_TOKEN),
            "output_token_count": math.ceil(received / _CHARACTERS_A_TOKEN),
        }

    def _sent(self) -> int:
        tools = [tool for tool in self.options.get("tools") or () if isinstance(tool, FunctionTool)]
        return (
            sum(map(message_size, self.messages))
            + len(self.options.get("instructions") or "")
            + sum(len(json.dumps(tool.to_json_schema_spec(), default=str)) for tool in tools)
        )
