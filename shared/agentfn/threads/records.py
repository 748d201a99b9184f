"""The stored format: every kind of row and its key. docs/maintainers/storage.md describes it.

Fields of type `bytes` hold JSON unless they say otherwise, and are decoded only when they are needed.
"""

import math
from typing import Literal

from msgspec import Struct

from agentfn.ids import LAST_POSITION
from agentfn.turn import Pause, Usage

HEAD = "a"
METADATA = "m"
PRIVATE = "p"
EFFECTS = "r"
OWNER_RECORDS = "o"
SHARED_ROWS = "k"
PENDING = "pending"
"""The partition in which format 1 listed its background turns. The outbox has taken its place."""
UPKEEP = "upkeep"


def turn_key(position: int) -> str:
    # Newest first, right after the head, so that one read gives the head and the history.
    return f"b{LAST_POSITION - position:05x}"


def events_prefix(position: int) -> str:
    return f"e{position:05x}"


def events_key(position: int, number: int) -> str:
    return f"{events_prefix(position)}.{number:06x}"


def scratch_prefix(position: int) -> str:
    return f"j{position:05x}"


def job_key(position: int) -> str:
    return f"{scratch_prefix(position)}.input"


def progress_key(position: int) -> str:
    return f"{scratch_prefix(position)}.step"


def delivery_key(position: int) -> str:
    """Only format 1 has this row."""
    return f"d{position:05x}"


def resolutions_prefix(position: int) -> str:
    return f"q{position:05x}"


def resolution_key(position: int, referral: str) -> str:
    return f"{resolutions_prefix(position)}.{referral.rpartition('_')[2]}"


def unfinished_key(position: int) -> str:
    return f"f{position:05x}"


def state_key(position: int) -> str:
    return f"s{position:05x}"


def texts_prefix(position: int) -> str:
    return f"v{position:05x}"


def text_key(position: int, token: str, size: int) -> str:
    return f"{texts_prefix(position)}.{token}-{size:x}"


def text_size(key: str) -> int:
    return int(key.rpartition("-")[2], 16)


def chunks_prefix(key: str) -> str:
    return f"x{key}."


class Record(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The value of one row."""


class Open(Record, frozen=True, kw_only=True):
    """A turn that has not ended. It lives in the head."""

    position: int
    nonce: str
    created: float
    holder: str | None
    """Random for each attempt. A background turn has none while it waits for a worker."""
    expires: float
    """When the lease ends or, with no holder, when the turn counts as stale."""
    branch_from: int | None = None
    """For a branch, its parent's position. Any other turn waits in line, and its parent is the tip at that time."""
    background: bool = False
    attempts: int = 0
    events: int = 0
    """How many batches of events are stored."""
    retry_key: str | None = None
    label: str | None = None
    group: str | None = None
    """A hash. Background turns of one group that wait next to each other run as one."""
    hidden: bool = False
    """The turn asked not to be stored."""
    usage: Usage = Usage()
    """The tokens used up to the last renewal, so that they still count if someone else has to end the turn."""
    marked: bool = False
    """A background turn's marker is in the outbox. It is false for one that format 1 accepted."""
    has_progress: bool = False
    """A `Progress` row has been written for it."""
    interrupts: bool = False
    """It has passed its checks, and asks the turns ahead of it to stop and to keep what they have so far."""


class Referred(Struct, frozen=True, array_like=True):
    """A referral that is waiting, or whose outcome is not in any history yet. It lives in the head."""

    id: str
    turn: int | None = None
    """`None` while it waits. After that, as in its `Resolution`."""


class Leftovers(Record, frozen=True, kw_only=True):
    """The rows that a rewritten turn no longer needs. Whoever finds this in a head's `litter` removes them."""

    prefixes: tuple[str, ...]
    keep: str | None = None
    """The prefix of the chunks that the turn's new row points at."""


class Head(Record, frozen=True, kw_only=True):
    """The first row of a thread: its tip, its open turns and its counts. Every write to the thread replaces it."""

    generation: str
    """Random. It changes when a deleted thread's name is used again."""
    index: tuple[str, str]
    """The partition and key of the row that lists the thread under its owner."""
    created: float
    updated: float
    serial: int = 0
    writes: bytes = b""
    """The ids of the latest writes, newest first, which tell a writer whether an unanswered write landed."""
    revision: int = 0
    """Rises when an ended turn is rewritten, which drops every cache."""
    target: str | None = None
    name: str | None = None
    title: str = ""
    tip: int = 0
    tip_nonce: str = ""
    last: int = 0
    """The position of the newest turn that was claimed."""
    turns: int = 0
    open: tuple[Open, ...] = ()
    expires: float | None = None
    litter: Leftovers | None = None
    deleted: Literal["marked", "swept"] | None = None
    deleted_at: float = 0
    """When a caller last deleted or erased a thread at this address. Later generations keep it."""
    follow_ups: bool = False
    """Some turn here has had follow-ups, so the outbox may hold rows that a delete must not leave without a result."""
    referred: tuple[Referred, ...] = ()
    own_title: str | None = None
    """The `title` in the metadata, or empty. In format 1 it is `None`, and only the metadata can say."""
    paused: bool | None = None
    """Whether the tip waits for an answer. In format 1 it is `None`, and only the tip can say."""
    active: tuple[float, ...] = ()
    """The times of the thread's rows in the activity index, latest first."""
    size: int = 0
    """The bytes of input and output in the thread's turns. Those that format 1 stored are not counted."""
    straight: bool = False
    """The thread is known to have no branches, so every turn that completed or paused is in its history."""

    def entry(self, position: int) -> Open | None:
        return next((entry for entry in self.open if entry.position == position), None)

    def may_run(self, entry: Open) -> bool:
        """Whether this open turn is a branch, or has none ahead of it."""
        first = self.first_in_line
        return entry.branch_from is not None or first is None or first.position == entry.position

    @property
    def first_in_line(self) -> Open | None:
        return next((entry for entry in self.open if entry.branch_from is None), None)


class Asked(Record, frozen=True, kw_only=True):
    """A pause, with what its target needs to go on from it."""

    pause: Pause
    origin: int
    """The position of the turn that first asked."""
    source: str
    """For an agent, the framework's request as JSON. For a workflow, the request's id."""
    held: bytes | None = None
    """The answer, while the agent still waits for other answers."""
    fits: bool | None = None
    """For an approval, whether the call matched one of the agent's own tools when it was made. Format 1 has `None`."""
    referral: str | None = None
    """The id of the referral that stands for a workflow's pause. Its caller is not shown it, and cannot answer it."""


class ReferralRow(Record, frozen=True, kw_only=True):
    """A tool call or a workflow's request that someone else must decide. It lives in the row of the turn that asked."""

    id: str
    kind: Literal["approval", "tool", "input"]
    name: str
    arguments: str
    """As in a `Pause`."""
    source: str = ""
    """For a workflow, the request's id."""
    fits: bool = False
    """Whether the call matched one of the agent's own tools when it was made."""
    caller: bytes
    """The caller's id, user and claims, for the turn that follows the decision."""
    owner: tuple[str, str]
    reply: dict[str, str] = {}
    """The follow-up that took this turn's result to a courier, if any, with its address."""
    note: bytes = b"null"
    """What the add-on keeps with it."""


class Resolution(Record, frozen=True, kw_only=True):
    """How a referral ended, under `q`, the position of the turn that asked and the referral's number."""

    status: Literal["approved", "declined", "expired", "withdrawn"]
    at: float
    by: str | None = None
    by_name: str | None = None
    reason: str | None = None
    answer: bytes = b"null"
    turn: int = 0
    """The position of the turn that was started to act on it, or 0."""


class Patch(Record, frozen=True, kw_only=True):
    """A change of state: a Zstandard frame whose dictionary is the state at `base`, or none if that is 0."""

    base: int = 0
    depth: int = 0
    frame: bytes | None = None
    """`None` when the frame is large, and so in a `Blob` row of its own."""


class Failure(Record, frozen=True, kw_only=True):
    status: int
    code: str
    message: str
    param: str | None = None
    retry_after: float | None = None
    tools_ran: bool = False


class Edit(Struct, frozen=True, array_like=True):
    """Compaction put these messages, often none, in the place of one message of a turn."""

    position: int
    index: int
    messages: bytes


class Cut(Struct, frozen=True, array_like=True):
    """The thread outgrew the model's context. Its history now begins at this message, after so many `turns`."""

    position: int
    index: int
    turns: int
    first: bool = False
    """No earlier turn had a cut."""
    mark: tuple[int, int, str] | None = None
    """In place of the position and index, for a history that the target holds itself: a `models.window.Mark`."""


class TurnRow(Record, frozen=True, kw_only=True):
    """An ended turn."""

    generation: str
    position: int
    nonce: str
    status: Literal["completed", "paused", "failed", "cancelled"]
    created: float
    ended: float
    parent: int = 0
    parent_nonce: str = ""
    input: bytes = b"[]"
    reply: bytes = b"[]"
    output: bytes = b"[]"
    value: bytes = b"null"
    answers: bytes = b"{}"
    shared: bytes = b"null"
    extra: bytes = b"{}"
    usage: Usage = Usage()
    cut_short: Literal["length", "content_filter"] | None = None
    cut: Cut | None = None
    asked: tuple[Asked, ...] = ()
    state_at: int = 0
    """The position of the turn, this or an ancestor, that last changed the state."""
    patch: Patch | None = None
    edits: tuple[Edit, ...] = ()
    edits_revision: int = 0
    resent: tuple[str, ...] | None = None
    """For a client that resends its transcript, a hash of each message that this turn took from it."""
    failure: Failure | None = None
    label: str | None = None
    background: bool = False
    events: int = 0
    abandoned: bool = False
    """Its client left or its instance died, so a retry runs it again."""
    dismissed: bool = False
    """It paused, and was then cancelled."""
    blank: bool = False
    """It was deleted, or asked not to be stored. Only its links remain."""
    unstored: bool = False
    """It is blank because it asked not to be stored, so it was never history."""
    merged: bool = False
    """It was cancelled because another turn of its group took its input."""
    referrals: tuple[ReferralRow, ...] = ()
    told: tuple[str, ...] = ()
    """The referrals whose outcome this turn added to history."""
    interrupted: bool = False
    """A later message stopped it. It is history as far as it got, and is `dismissed`, so that it shows as cancelled."""
    overhead: int = 0
    """What its messages count for in memory beyond their stored size."""
    caller: bytes = b""
    """If its pause may expire, the caller's id, user and claims, for the follow-ups of that expiry."""

    @property
    def waits(self) -> bool:
        return not self.dismissed and any(asked.held is None for asked in self.asked)

    @property
    def in_history(self) -> bool:
        return self.status in ("completed", "paused")


class Unfinished(Record, frozen=True, kw_only=True):
    """What a failed or cancelled turn had taken in and done, and why it failed."""

    input: bytes = b"[]"
    output: bytes = b"[]"
    cause: str = ""


class RetryKey(Record, frozen=True, kw_only=True):
    """Under `k` and the key's hash."""

    position: int
    nonce: str
    body: str
    """A hash of the request."""


class Answered(Record, frozen=True, kw_only=True):
    """The first answer to a pause, under `l` and the hash of the pause's id."""

    answer: str
    """A hash of the answer."""
    approved: bool
    position: int
    nonce: str
    parent: int
    provisional: bool = False
    """A message gave this answer without naming the pause. It counts only if that message's turn becomes history."""
    by: str | None = None
    """Who answered, on a thread that several people share. It is only for showing."""


class Effect(Record, frozen=True, kw_only=True):
    """An approved tool call that has started, under `r` and a hash of the call's identity."""

    position: int
    holder: str
    result: bytes | None = None
    failed: bool = False


class Job(Record, frozen=True, kw_only=True):
    """A background turn's request, kept until it ends."""

    input: bytes
    arguments: bytes
    extra: bytes = b"{}"
    trace: str | None = None
    """The `traceparent` of the request."""


class Progress(Record, frozen=True, kw_only=True):
    """A background workflow after its last finished step."""

    checkpoint: bytes
    """The whole checkpoint, not compressed."""
    parts: int
    usage: Usage
    value: bytes = b"null"


class PendingReply(Record, frozen=True, kw_only=True):
    """In format 1, a background turn's result that has yet to reach this courier. It is moved to the outbox."""

    courier: str
    address: str
    held_until: float = 0


class FollowUpRow(Record, frozen=True, kw_only=True):
    """In the outbox: one handler has yet to be run for one turn."""

    name: str
    data: str = ""
    caller: bytes = b'["unknown",null,{}]'
    """The caller's id, user and claims. Format 1 kept none for a reply."""
    target: str = ""
    generation: str = ""
    created: float
    holder: str | None = None
    held_until: float = 0
    """No one but the holder may run it before this. With no holder, it is the time of the next try."""
    ending: TurnRow | None = None
    """How the turn ended, with no content, if its thread cannot say: it never had one, or that was deleted."""
    approvals: dict[str, bool] = {}
    """The ids of the approvals that the turn was sent with answers to, and those answers."""
    began: float = math.inf
    """When the request that led to this row arrived. If its owner is erased after that, the handler stores nothing."""
    resent: bool = False
    """The write that added this row was sent more than once, so a copy of it may still be on its way."""


class OwnerRecordRow(Record, frozen=True, kw_only=True):
    """One record of an owner's collection, under `o` and the hash of its key."""

    key: str
    value: bytes
    version: str
    updated: float


class SharedValue(Record, frozen=True, kw_only=True):
    """One row of a shared partition, under `k` and its key."""

    value: bytes
    write: str
    """Random. It tells a writer whether an unanswered write landed."""
    expires: float | None = None


class Events(Record, frozen=True, kw_only=True):
    """One batch of a background turn's events."""

    data: bytes


class Blob(Record, frozen=True, kw_only=True):
    """A large text or patch, a thread's metadata or private value, or the state of some upkeep."""

    data: bytes


class Mark(Record, frozen=True, kw_only=True):
    """A row that holds only a time, such as an index row, whose key has the other facts."""

    created: float
