"""Reading cron lines, times and time zones as people write them, and working out when a schedule is next due."""

import contextlib
import re
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from agentfn import DAY, Invalid, limits

_DELAY = re.compile(r"in +([0-9]{1,9}) *(second|minute|hour|day)s?", re.IGNORECASE)
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": DAY}


def read_timezone(name: str | None) -> str:
    name = limits.check_id(name or "UTC", "timezone").strip() or "UTC"
    with contextlib.suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name).key
    for known in available_timezones():
        if known.lower() == name.lower().replace(" ", "_"):
            return known
    raise Invalid(f"{name!r} is not a time zone. Use a name such as Europe/Oslo.", param="timezone")


def read_cron(line: str, timezone: str, now: float) -> str:
    fields = limits.check_id(line, "cron").split()
    if len(fields) != 5:
        raise Invalid("`cron` needs five fields: minute, hour, day of month, month and day of week.", param="cron")
    if not (line := " ".join(fields)).isascii():
        raise Invalid("`cron` has a character that no cron line has.", param="cron")
    try:
        fires = next_time(line, timezone, now) is not None
    except CronSimError as error:
        raise Invalid(f"`cron` is not valid, or never fires: {str(error).lower()}.", param="cron") from None
    if not fires:
        raise Invalid("`cron` never fires.", param="cron")
    return line


def read_time(text: str, timezone: str, now: float) -> float:
    """An ISO 8601 time, which is in `timezone` unless it has an offset, or a delay such as "in 20 minutes"."""
    text = limits.check_id(text, "at").strip()
    if delay := _DELAY.fullmatch(text):
        return now + int(delay[1]) * _SECONDS[delay[2].lower()]
    with contextlib.suppress(ValueError, OverflowError):
        if len(text) > len("2027-01-08"):  # A date alone would be read as midnight, which few people mean.
            time = datetime.fromisoformat(text.upper())
            return time.replace(tzinfo=time.tzinfo or ZoneInfo(timezone)).timestamp()
    raise Invalid("`at` must be a date and time, such as 2027-01-08T09:00, or `in 20 minutes`.", param="at")


def times_after(cron: str, timezone: str, after: float) -> Iterator[float]:
    for time in CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(timezone))):
        # In the second pass through an hour that a clock change repeats, cronsim gives the times of the first pass.
        if time.timestamp() > after:
            yield (after := time.timestamp())


def next_time(cron: str, timezone: str, after: float) -> float | None:
    return next(times_after(cron, timezone, after), None)


def local_time(time: float, timezone: str) -> datetime:
    return datetime.fromtimestamp(int(time), ZoneInfo(timezone))
