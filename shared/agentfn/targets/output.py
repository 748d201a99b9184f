"""Turns the framework's contents into a turn's events, and keeps the parts that they add up to."""

from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from typing import cast

import msgspec
from agent_framework import Content
from msgspec.structs import replace

from agentfn.messages import PHASE, is_refusal
from agentfn.targets import hosted
from agentfn.targets.previews import Previews
from agentfn.turn import Citation, File, Part, Reasoning, Restarted, Step, Text, ToolCall, ToolResult


def arguments_text(arguments: object) -> str:
    if isinstance(arguments, str):
        return arguments or "{}"
    return msgspec.json.encode(arguments or {}, enc_hook=str).decode()


def join(events: Iterable[Part | Restarted]) -> list[Part]:
    """The output that these events add up to."""
    groups: list[list[Part]] = []
    for event in events:
        if isinstance(event, Restarted):
            groups = [group for group in groups if group[0].part < event.void]
        elif groups and groups[-1][0].part == event.part:
            groups[-1].append(event)
        else:
            groups.append([event])
    return [merge(group) for group in groups]


def merge(pieces: list[Part]) -> Part:
    """One event for several pieces of the same text."""
    first, texts = pieces[0], cast(list[Text], pieces)
    if len(pieces) == 1:
        return first
    text = "".join([piece.text for piece in texts])
    if isinstance(first, Text):
        return replace(first, text=text, citations=tuple([each for piece in texts for each in piece.citations]))
    return replace(first, text=text)


def _citations(content: Content, start: int, end: int) -> Iterator[Citation]:
    """A text's sources. It lies from `start` to `end` in its part, and a source with no place covers all of it."""
    for source in content.annotations or ():
        link, file_id = source.get("url") or "", source.get("file_id")
        is_name = file_id and "://" not in link  # The framework puts a file's name where a link belongs.
        url, title = None if is_name else link or None, source.get("title") or (link if is_name else "")
        own = source.get("annotated_regions_coordinate_space") != "source" and source.get("annotated_regions")
        places = [(start + each.get("start_index", 0), start + each.get("end_index", 0)) for each in own or ()]
        if url or file_id or title:
            yield from (Citation(*place, title, url, file_id) for place in places or [(start, end)])


class Output:
    """`streaming` says that someone is listening, so the target should stream and tools should be announced early."""

    def __init__(self, emit: Callable[[Part | Restarted], None], *, streaming: bool) -> None:
        self.streaming = streaming
        self.count = 0
        """How many parts have been started."""
        self.structured = False
        """The answer must be JSON, so anything else that the model says is kept apart from it."""
        self.previews: Previews | None = None
        self._emit = emit
        self._events: list[Part | Restarted] = []
        self._speaking: tuple[object, ...] | None = None
        self._is_progress = False
        """Whether the open text is kept out of the answer."""
        self._length = self._block = 0
        """How long the open text is, and where in it the model's latest block began."""
        self._calls: dict[str, tuple[str, list[str]]] = {}
        self._running: dict[str, tuple[str, str, str | None]] = {}
        self._announced: set[str] = set()
        self._hidden: set[str] = set()
        self._hosted: dict[str | None, Content] = {}

    @property
    def parts(self) -> list[Part]:
        self._events[:] = parts = join(self._events)
        return parts

    def resume(self, earlier: list[Part | Restarted], keep: int) -> None:
        """Go on after an attempt that sent these events, of which the parts below `keep` stand."""
        self._events = [*earlier]
        self.count = earlier[-1].part + 1 if earlier else 0
        if self.count > keep:
            self._add(Restarted(self._next(), keep))

    def add(self, contents: Iterable[Content], author: str | None = None, progress: bool = False) -> None:
        for content in contents:
            match content.type:
                case "text":
                    self._say(content, author, progress)
                case "text_reasoning":
                    if text := self._unsaid(content, Reasoning) if content.merge_mode == "replace" else content.text:
                        self._add(Reasoning(self._part_for((Reasoning, author)), text, author))
                case "function_call":
                    self._collect(content)
                case "function_result":
                    self._result(content, author)
                case "data" | "uri":
                    self._file(content, None)
                case kind if kind in hosted.CALLS:
                    self._hosted[content.call_id] = content
                case kind if kind in hosted.RESULTS or kind == "image_generation_tool_result":
                    self._hosted_result(content, author)

    def text(self, text: str, author: str | None = None, progress: bool = False) -> None:
        self._say(Content("text", text=text), author, progress)

    def conclude(self, answer: str) -> None:
        """Make this the stored answer if it differs from what was sent, as when middleware redacts a finished one."""
        parts = self.parts
        texts = [part for part in parts if isinstance(part, Text)]
        if "".join(part.text for part in texts if not part.progress) == answer:
            return
        if all(part.progress for part in texts):
            self._events, self.structured = [part for part in parts if not isinstance(part, Text)], False
            self.cut()
            self.text(answer)
        else:
            last = texts[-1]
            kept = (part for part in parts if not isinstance(part, Text) or (part is last and answer))
            self._events = [Text(last.part, answer, last.author) if part is last else part for part in kept]

    def step(self, name: str, *, done: bool) -> None:
        if self.previews:
            self.previews.send_shared()
        self._add(Step(self._next(), name, done))

    def cut(self) -> None:
        """Make the next text a new part."""
        self._speaking = None

    def hide(self, call_id: str) -> None:
        """Show neither this call nor its result, since its tool does not run."""
        self._hidden.add(call_id)

    def tool_starts(self, call_id: str, name: str, arguments: object, approval_id: str | None, announce: bool) -> None:
        self._running[call_id] = (name, arguments_text(arguments), approval_id)
        if announce:
            self._announce(call_id, None)

    def _say(self, content: Content, author: str | None, progress: bool) -> None:
        text = self._unsaid(content, Text) if content.merge_mode == "replace" else content.text or ""
        if not (text or content.annotations):
            if content.merge_mode == "append":  # An empty piece opens a block, from which its citations are counted.
                self._block = self._length
            return
        phase, refusal, count = content.additional_properties.get(PHASE), is_refusal(content), self.count
        part = self._part_for((Text, author, progress, phase, refusal))
        if self.count > count:
            self._length = self._block = 0
            # Few models name a phase, but what starts with a letter is not the JSON that was asked for.
            commentary = phase == "commentary" if phase else text.lstrip()[:1].isalpha() and not refusal
            self._is_progress = progress or (self.structured and commentary)
        start = self._block if content.merge_mode else self._length
        self._length += len(text)
        citations = tuple(_citations(content, start, self._length)) if content.annotations else ()
        self._add(Text(part, text, author, self._is_progress, phase, refusal, citations))

    def _file(self, content: Content, call_id: str | None) -> None:
        self._add(File(self._next(), content.uri or "", content.media_type, content.name, call_id, self.structured))

    def _unsaid(self, whole: Content, kind: type[Text | Reasoning]) -> str:
        """Some models follow their pieces with the whole text. This is what that adds, which is most often nothing."""
        this_call = takewhile(lambda event: isinstance(event, Text | Reasoning), reversed(self._events))
        said = "".join(reversed([event.text for event in this_call if isinstance(event, kind)]))
        return "" if said.endswith(whole.text or "") else (whole.text or "").removeprefix(said)

    def _collect(self, call: Content) -> None:
        """Calls arrive in fragments, and are shown only once the server runs them."""
        call_id = call.call_id or next(reversed(self._calls), "")
        name, fragments = self._calls.get(call_id, ("", []))
        if call.arguments:
            whole = call.merge_mode == "replace" or not isinstance(call.arguments, str)
            if whole:
                fragments = []
            fragments.append(arguments_text(call.arguments))
        self._calls[call_id] = (call.name or name, fragments)
        if self.previews and call.arguments:
            self.previews.call_grew(call_id, call.name or name, fragments)

    def _announce(self, call_id: str, author: str | None) -> bool:
        if call_id not in self._announced:
            if call_id not in self._running and (call_id not in self._calls or call_id in self._hidden):
                return False
            name, arguments, approval_id = self._running.pop(call_id, ("", "{}", None))
            if call_id in self._calls:
                name, fragments = self._calls.pop(call_id)
                arguments = "".join(fragments) or arguments
            self._add(ToolCall(self._next(), call_id, name, arguments, author, approval_id))
            self._announced.add(call_id)
        if self.previews:
            self.previews.call_shown(call_id)
            self.previews.send_shared()
        return True

    def _result(self, result: Content, author: str | None) -> None:
        # A result whose call did not run here belongs to a client's tool, or to a declined one.
        if self._announce(call_id := result.call_id or "", author):
            self._announced.discard(call_id)
            self._add(ToolResult(self._next(), call_id, str(result.result or ""), result.exception is not None))
            for item in result.items or ():
                if item.uri:
                    self._file(item, call_id)

    def _hosted_result(self, result: Content, author: str | None) -> None:
        """The call is shown with its result, since a stream has its arguments only by then."""
        if hosted.is_final(result) and (call := self._hosted.pop(result.call_id, None)):
            call_id, arguments = call.call_id or "", arguments_text(hosted.arguments_of(call))
            self._add(ToolCall(self._next(), call_id, hosted.name_of(call), arguments, author))
            self._add(ToolResult(self._next(), call_id, hosted.text_of(result), result.status == "failed"))
        self.add(each for each in hosted.outputs_of(result) if each.uri)

    def _part_for(self, speaking: tuple[object, ...]) -> int:
        if self._speaking != speaking:
            self.count += 1
            self._speaking = speaking
        return self.count - 1

    def _next(self) -> int:
        self._speaking = None
        self.count += 1
        return self.count - 1

    def _add(self, event: Part | Restarted) -> None:
        self._events.append(event)
        self._emit(event)
