"""The ids under which a client is shown tool calls. It files calls by id, and some models use one id many times."""

from collections import Counter

from agentfn import ToolCall

_KEPT, _NONCE = 24, 12
"""An edited transcript takes these ids to the model, which allows 40 characters."""

DECLINED = "The call was declined."


class CallIds:
    """The ids of one turn's server calls. They are the same whenever the turn is shown."""

    def __init__(self, turn_id: str) -> None:
        self._nonce = turn_id[-_NONCE:]
        self._uses = Counter[str]()
        self._latest: dict[str, str] = {}

    def new(self, call_id: str) -> str:
        stem = self.stem(call_id)
        self._uses[stem] += 1
        return self.adopt(call_id, f"{stem}{self._nonce}" + (f"_{self._uses[stem]}" if self._uses[stem] > 1 else ""))

    def of_call(self, call: ToolCall) -> str:
        """An approved call has already been shown, under the id of its interrupt."""
        return self.adopt(call.call_id, call.approval_id) if call.approval_id else self.new(call.call_id)

    def adopt(self, call_id: str, shown: str) -> str:
        self._latest[call_id] = shown
        return shown

    def latest(self, call_id: str) -> str:
        return self._latest.get(call_id, call_id)

    @staticmethod
    def stem(call_id: str) -> str:
        """How every id that is made from the model's own begins."""
        return f"{call_id[-_KEPT:]}_"
