"""What a caller that asks for previews is sent early: a call's arguments as they are written, and the shared state."""

import contextlib
from collections.abc import Callable, Collection

import msgspec

from agentfn.clock import Heartbeat
from agentfn.context import current_turn
from agentfn.messages import to_json
from agentfn.turn import CallPreview, SharedPreview

_LOOK_SECONDS = 0.25


class Previews:
    def __init__(self, emit: Callable[[CallPreview | SharedPreview], None], shared: bytes) -> None:
        self.server_tools: Collection[str] = ()
        """The tools whose calls run as soon as they are whole. Any other is shown only when its fate is known."""
        self.client_tools: Collection[str] = ()
        self.pause_id: Callable[[str], str] = str
        """The id of the pause that a call of a client's tool will be."""
        self._emit, self._shared = emit, shared
        self._sent: dict[str, tuple[int, str | None]] = {}
        """For each call that is being written, how many characters have been sent, and the id of its pause."""
        self._watch: Heartbeat | None = None

    def call_grew(self, call_id: str, name: str, fragments: list[str]) -> None:
        """`fragments` are the call's arguments so far, of which only the last is new."""
        if name not in self.server_tools and name not in self.client_tools:
            return
        if call_id in self._sent:
            sent, pause_id = self._sent[call_id]
            text = fragments[-1] if len(fragments) > 1 else fragments[0][sent:]  # Some models repeat the whole.
        else:
            sent, text = 0, "".join(fragments)
            pause_id = self.pause_id(call_id) if name in self.client_tools else None
        self._sent[call_id] = sent + len(text), pause_id
        if text:
            self._emit(CallPreview(call_id, name, text, pause_id))

    def call_shown(self, call_id: str) -> None:
        self._sent.pop(call_id, None)

    def send_shared(self) -> None:
        """Called around each tool and step. From then on it also looks by itself, for tools that report progress."""
        self._watch = self._watch or Heartbeat(_LOOK_SECONDS, self._look)
        with contextlib.suppress(TypeError, ValueError, RuntimeError):  # A tool is midway through a change.
            if (shared := to_json(current_turn().shared)) != self._shared:
                self._shared = shared
                self._emit(SharedPreview(msgspec.json.decode(shared)))

    async def _look(self) -> None:
        self.send_shared()

    def close(self) -> None:
        if self._watch:
            self._watch.stop()
