"""What the model is asked and what it answers, whichever API carries it."""

import base64
import hashlib
import json
import re
import uuid
from dataclasses import dataclass, field
from itertools import takewhile

UPSTREAM_SECRET = "upstream-detail"
"""In the text of every commanded failure, so that a test can show that it reached no client."""

NAMES = "say|tokens|call|reason|cite|refuse|comment|gate|fail|fail-after-tool|cut|length|pieces|stall|end"
COMMAND = re.compile(rf"^/({NAMES})(?: +(.*))?$", re.MULTILINE)


class Refusal(Exception):
    """`kind` names an error that each format words in its own way. `fair` says that no client could have known."""

    def __init__(self, message, status=400, code=None, *, param=None, kind=None, fair=False, **facts):
        super().__init__(message)
        self.status, self.code, self.param, self.kind, self.fair, self.facts = status, code, param, kind, fair, facts


@dataclass(frozen=True)
class Request:
    """`messages` is the transcript as (role, text) pairs. The roles are system, user, assistant, call and tool."""

    api: str
    path: str
    headers: dict
    body: dict
    messages: list
    model: str = ""
    streamed: bool = False

    @property
    def tokens(self):
        return sum(len(text) // 4 + 1 for _, text in self.messages)

    def texts(self, role):
        return [text for speaker, text in self.messages if speaker == role]

    @property
    def tools(self):
        """The names of the tools offered."""
        tools = (each for tool in self.body.get("tools") or [] for each in tool.get("functionDeclarations", [tool]))
        return [tool.get("function", tool).get("name") for tool in tools]

    @property
    def results(self):
        """The tool results that end the transcript."""
        return [text for _, text in takewhile(lambda message: message[0] == "tool", reversed(self.messages))][::-1]


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str
    id: str = field(default_factory=lambda: new_id("call"))


@dataclass(frozen=True)
class Answer:
    tokens: list
    calls: list
    reasoning: str | None
    delay: float
    gate: str | None
    cut: bool
    truncated: bool
    input_tokens: int
    source: dict | None = None
    """The `url`, `title`, `start_index` and `end_index` of a citation."""
    refusal: bool = False
    comment: str | None = None
    end: str | None = None
    stall: bool = False

    @property
    def output_tokens(self):
        return len(self.tokens) + len(self.calls) + self.reasoning_tokens

    @property
    def reasoning_tokens(self):
        return len((self.reasoning or "").split())


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def signature_of(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()[:30]).decode()


def is_object(arguments):
    try:
        return isinstance(json.loads(arguments), dict)
    except (TypeError, ValueError):
        return False


def text_of(content):
    """The text of a message's content, with `[TYPE]` for each part that is not text."""
    if isinstance(content, list):
        return "\n".join(part.get("text", f"[{part['type']}]") for part in content)
    return content or ""


def decide(request, failures):
    """The answer that the request commands. `failures` counts how often each message has been failed."""
    last = "".join(request.texts("user")[-1:])
    last = last.rpartition("\n\n")[2] if request.model == "gemma" else last  # Several messages were made one for it.
    lines = COMMAND.findall(last) or COMMAND.findall("\n".join(request.texts("system")))
    commands = dict(lines)
    if failure := commands.get("fail") or (request.results and commands.get("fail-after-tool")):
        how, _, times = failure.partition(" ")
        failures[last] += 1
        if not times or failures[last] <= int(times):
            status = int(how) if how.isdigit() else 400
            kind = "rate" if status == 429 else None if how.isdigit() else how
            raise Refusal(f"Failed on command: {UPSTREAM_SECRET}.", status, kind=kind, fair=True)
    calls = [] if request.results else [_call(rest) for name, rest in lines if name == "call"]
    count, _, delay = commands.get("tokens", "").partition(" ")
    text = " ".join(f"t{n}" for n in range(int(count))) if count else commands.get("say") or _summary(request)
    text = commands.get("refuse") or text
    url, _, title = commands.get("cite", "").partition(" ")
    end = commands.get("end")
    tokens = json.loads(commands["pieces"]) if "pieces" in commands else re.findall(r"\s*\S+", text)
    if end in ("in-reasoning", "blocked", "empty"):
        tokens, calls = [], []
    if end == "in-call" and calls:
        calls[-1] = Call(calls[-1].name, calls[-1].arguments[:-2])
    return Answer(
        tokens=[] if calls else tokens,
        calls=calls,
        reasoning=commands.get("reason") or ("Let me see" if end == "in-reasoning" else None),
        delay=float(delay or 0),
        gate=commands.get("gate"),
        cut="cut" in commands,
        truncated="length" in commands or end in ("in-reasoning", "in-call"),
        input_tokens=request.tokens,
        source={"url": url, "title": title, "start_index": 0, "end_index": len(text.split()[0])} if url else None,
        refusal="refuse" in commands,
        comment=None if request.results else commands.get("comment"),
        end=end,
        stall="stall" in commands,
    )


def _call(command):
    name, _, arguments = command.partition(" ")
    return Call(name, arguments or "{}")


def _summary(request):
    label, texts = ("results", request.results) if request.results else ("heard", request.texts("user"))
    shortened = (text if len(text) <= 500 else f"{text[:20]}… ({len(text)} characters)" for text in texts)
    # On one line, so that a workflow that passes the answer on passes no command on.
    return f"{label}: " + " | ".join(shortened).replace("\n", " ")
