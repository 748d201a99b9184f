"""What the terminal chat prints. Answers go to standard output, and all else to standard error."""

import os
import re
import sys
from typing import TextIO

from agentfn_serve.cli.chat_client import Event, Item, Response, Thread

# Control characters, and those that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_BOLD, _FAINT, _RED, _YELLOW = "1", "2", "31", "33"
_GIST_LENGTH = 200


def harmless(text: str) -> str:
    """Text that a terminal will show and not obey."""
    return _UNSAFE.sub(lambda found: "" if found[0] == "\r" else ascii(found[0])[1:-1], text)


class Screen:
    def __init__(self) -> None:
        self._unfinished: TextIO | None = None
        """The stream whose last line has not ended."""

    def greet(self, thread: Thread) -> None:
        self._line(thread.model.id + (f": {thread.model.description}" if thread.model.description else ""), _BOLD)
        others = f" Also here: {', '.join(thread.other_targets)}." if thread.other_targets else ""
        self.note(f"Ctrl-C stops a turn, and Ctrl-D leaves.{others}")
        if thread.last_answer:
            self.note(f"Its last answer: {_gist(''.join(part['text'] for part in thread.last_answer.content))}")

    def take_leave(self, thread: Thread) -> None:
        if thread.id:
            state = "It is waiting for an answer. " if thread.pauses else ""
            self.note(f"{state}To go on, pass --thread {thread.id}")

    def show(self, event: Event) -> None:
        match event:
            case Event(type="response.output_text.delta" | "response.refusal.delta"):
                self._write(sys.stdout, event.delta)
            case Event(type="response.reasoning_summary_text.delta"):
                self._write(sys.stderr, event.delta, _FAINT)
            case Event(type="agentfn.step", done=False):
                self.note(f"▸ {event.name}")
            case Event(type="response.output_item.added", item=Item(type="mcp_call") as call):
                self.note(f"→ {call.name} {_gist(call.arguments)}")
            case Event(type="response.output_item.done", item=Item() as item):
                self._finish(item)
            case Event(response=Response(status="completed" | "incomplete") as response):
                self._account(response)

    def question(self, text: str) -> None:
        self._line(text, _YELLOW)

    def note(self, text: str) -> None:
        self._line(text, _FAINT)

    def problem(self, text: str) -> None:
        self._line(text, _RED)

    def end_line(self) -> None:
        if self._unfinished:
            self._write(self._unfinished, "\n")

    def _finish(self, item: Item) -> None:
        self.end_line()
        if item.type == "mcp_call":
            outcome = f"failed: {item.error['content']}" if item.error else item.output or ""
            self.note(f"← {item.name} {_gist(outcome)}")
        for source in (source for part in item.content for source in part.get("annotations", ())):
            url, title = source.get("url", ""), source.get("title") or source.get("filename")
            if "media_type" in source:
                place = "open the thread in the playground to see it" if url.startswith("data:") else url
                self.note(f"File {title or source['media_type']}: {place}")
            else:
                self.note(" ".join(filter(None, ("Source:", title, url))))

    def _account(self, response: Response) -> None:
        if response.incomplete_details:
            self.problem(f"The answer was cut short: {response.incomplete_details['reason']}.")
        if response.usage and response.agentfn and sys.stdin.isatty():
            tokens = f"{response.usage.input_tokens:,} tokens in · {response.usage.output_tokens:,} out · "
            self.note(f"{tokens if response.usage.input_tokens else ''}{response.agentfn.elapsed_ms:,} ms")

    def _line(self, text: str, style: str) -> None:
        self.end_line()
        self._write(sys.stderr, text, style)
        self.end_line()

    def _write(self, stream: TextIO, text: str, style: str | None = None) -> None:
        if not (text := harmless(text).encode(stream.encoding, "replace").decode(stream.encoding)):
            return
        self._unfinished = None if text.endswith("\n") else stream
        if style and stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
            text = f"\x1b[{style}m{text}\x1b[0m"
        print(text, end="", file=stream, flush=True)


def _gist(text: str) -> str:
    shown = " ".join(text[: _GIST_LENGTH + 1].split())
    return shown if len(text) <= _GIST_LENGTH else f"{shown}…"
