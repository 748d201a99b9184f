"""What each client is asked to do, and what it reports. A driver is the code that the client's own manual suggests."""

import base64
import uuid
from dataclasses import dataclass, field
from typing import Any, ClassVar

PICTURE = b"picture"
PICTURE_URL = f"data:image/png;base64,{base64.b64encode(PICTURE).decode()}"
LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": {"type": "object", "properties": {}}}


def locate() -> str:
    """Where the user is."""
    return "Oslo"


@dataclass(frozen=True)
class Say:
    text: str
    picture: bool = False
    """Attach `PICTURE`."""
    tool: bool = False
    """Offer `locate`, and run it if it is called."""
    answer: dict[str, Any] | None = None
    """What the person says when asked: `approved` and `reason`, or a workflow's answer."""


@dataclass
class Seen:
    text: str = ""
    asked: list[str] = field(default_factory=list)
    """All that the client was given to show a person, for each question."""
    links: list[str] = field(default_factory=list)
    """The URL of each source, and each file as a data URL."""


class Driver:
    """One conversation. `say` runs a turn to its end, and cancelling it stops the turn in the client's own way."""

    name: ClassVar[str]
    cannot: ClassVar[dict[str, str]] = {}
    """The jobs that the client or its protocol cannot express, each with the reason."""

    def __init__(self, target, urls):
        self.target, self.thread, self._urls = target, uuid.uuid4().hex, list(urls)

    def next_url(self):
        """Each request that a driver makes goes to the other instance."""
        self._urls.reverse()
        return self._urls[0]

    async def say(self, say: Say) -> Seen:
        raise NotImplementedError


def data_url(media_type, data):
    return f"data:{media_type};base64,{data if isinstance(data, str) else base64.b64encode(data).decode()}"
