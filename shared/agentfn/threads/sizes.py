"""How large a turn is, and the outline that stands in for a large one until its content is needed."""

from agentfn.threads.records import Job, Record, TurnRow

LARGE = 16 * 1024
"""A turn that weighs more than this keeps only its outline in its row, and the whole of itself in chunks."""
LARGEST_EXTRA = 100_000
"""The most of a request's `extra` that goes in a row which is never cut into chunks."""


class Outline(TurnRow, frozen=True, kw_only=True):
    """A turn's links, status and state, without what was said in it."""

    whole_weight: int
    asked_at: int = 0
    wide: bool = False


def weight(row: TurnRow) -> int:
    """About how many bytes the whole turn takes in memory."""
    if isinstance(row, Outline):
        return row.whole_weight
    size = 400 + len(row.input) + len(row.reply) + len(row.output) + len(row.extra) + len(row.value)
    size += len(row.shared) + len(row.answers)
    for edit in row.edits:  # Each turn weighs its whole history, and `sum` would take three times as long.
        size += len(edit.messages) + 100
    for asked in row.asked:
        size += len(asked.source) + len(asked.pause.arguments) + 400
    for referral in row.referrals:
        size += len(referral.source) + len(referral.arguments) + 400
    return size + 80 * len(row.resent or ()) + (len(row.patch.frame or b"") if row.patch else 0)


def first_to_ask(row: TurnRow) -> int:
    """The position of the oldest turn that asked for one of this turn's pauses, or its own if it has none."""
    if isinstance(row, Outline):
        return row.asked_at or row.position
    return min((asked.origin for asked in row.asked), default=row.position)


def has_emoji(row: TurnRow) -> bool:
    """Whether its messages have a character that takes four bytes. In UTF-8, all those in use start alike."""
    return row.wide if isinstance(row, Outline) else b"\xf0" in row.input or b"\xf0" in row.reply


def content_bytes(row: TurnRow) -> int:
    """What the turn counts for against its thread's limit."""
    return 0 if row.blank or not row.in_history else len(row.input) + len(row.output) + len(row.extra)


def outline_for(record: Record, large: int) -> Record | None:
    """What stays in the row of a turn over this size, or of a far larger request, to be read without the rest."""
    if isinstance(record, TurnRow) and weight(record) > large:
        return outline_of(record)
    if isinstance(record, Job) and len(record.input) > 16 * large and len(record.extra) <= LARGEST_EXTRA:
        return Job(input=b"[]", arguments=b"{}", extra=record.extra)
    return None


def outline_of(row: TurnRow) -> Outline:
    return Outline(
        generation=row.generation,
        position=row.position,
        nonce=row.nonce,
        status=row.status,
        created=row.created,
        ended=row.ended,
        parent=row.parent,
        parent_nonce=row.parent_nonce,
        usage=row.usage,
        cut_short=row.cut_short,
        state_at=row.state_at,
        patch=row.patch,
        failure=row.failure,
        label=row.label,
        background=row.background,
        abandoned=row.abandoned,
        dismissed=row.dismissed,
        blank=row.blank,
        merged=row.merged,
        interrupted=row.interrupted,
        overhead=row.overhead,
        whole_weight=weight(row),
        asked_at=first_to_ask(row),
        wide=has_emoji(row),
    )
