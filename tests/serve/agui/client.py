"""The real `@ag-ui/client`, in a Node.js process. Every event that it is sent is checked against `ag_ui.core` too."""

import json
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

from ag_ui.core import Event
from pydantic import BaseModel, TypeAdapter

from tests.support.process import Service
from tests.support.tools import node, npm

PACKAGE = "@ag-ui/client@1.0.5"
_EVENT = TypeAdapter(Event)


def checked(event):
    parsed = _EVENT.validate_python(event)
    assert not _unknown_fields(parsed), event
    assert None not in event.values(), event
    return event


def _unknown_fields(value):
    if isinstance(value, list):
        return any(map(_unknown_fields, value))
    return isinstance(value, BaseModel) and (value.model_extra or any(_unknown_fields(each) for _, each in value))


def events_in(wire):
    assert "\r" not in wire
    return [checked(json.loads(line[6:])) for line in wire.split("\n") if line.startswith("data: ")]


@dataclass(frozen=True)
class Run:
    events: list
    status: int = 200
    refusal: dict | None = None

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    @property
    def kinds(self):
        """The events' types, with each run of one type counted once."""
        kinds = [event["type"] for event in self.events]
        return [kind for kind, before in zip(kinds, [None, *kinds], strict=False) if kind != before]

    @property
    def text(self):
        return "".join(event["delta"] for event in self.of("TEXT_MESSAGE_CONTENT"))

    @property
    def last(self):
        return self.refusal or self.events[-1]

    @property
    def interrupts(self):
        return self.last.get("outcome", {}).get("interrupts", [])


class Bridge(Service):
    """Runs one run at a time."""

    def __init__(self):
        command = [node(20), Path(__file__).with_name("bridge.mjs"), npm(PACKAGE)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")

    def send(self, command):
        print(json.dumps(command), file=self._process.stdin, flush=True)

    def receive(self):
        return json.loads(self._process.stdout.readline())

    def stop(self):
        self._process.kill()
        self._process.communicate()


class Chat:
    """An `HttpAgent`. Its `messages` and `state` may be changed between runs, as a page would."""

    def __init__(self, bridge, url, key=None, thread=None):
        self.url, self.thread = url, thread or str(uuid.uuid4())
        self.messages, self.state = [], {}
        self._bridge, self._name = bridge, uuid.uuid4().hex
        self._headers = {"authorization": f"Bearer {key}"} if key else {}

    def add(self, role, content, **fields):
        self.messages.append({"id": str(uuid.uuid4()), "role": role, "content": content, **fields})

    def say(self, content, **parameters):
        self.add("user", content)
        return self.run(**parameters)

    def resume(self, interrupt, payload=None, **parameters):
        """With no payload, the interrupt is cancelled."""
        answer = {"status": "cancelled"} if payload is None else {"status": "resolved", "payload": payload}
        return self.run(resume=[{"interruptId": interrupt["id"], **answer}], **parameters)

    def run(self, on_text=None, on_call=None, **parameters):
        """`on_text` is called for each piece of text, as it arrives, and `on_call` for each whole tool call."""
        agent = {"name": self._name, "url": self.url, "headers": self._headers, "threadId": self.thread}
        self._bridge.send({**agent, "messages": self.messages, "state": self.state, "parameters": parameters})
        while "wire" not in (report := self._bridge.receive()):
            if on_text and "delta" in report:
                on_text(report["delta"])
            if on_call and "called" in report:
                on_call()
        self.messages, self.state = report["messages"], report["state"]
        if "status" in report:
            return Run([], report["status"], checked(report["refusal"]))
        assert "thrown" not in report, report["thrown"]
        assert report["warnings"] == []
        return Run(events_in(report["wire"]))

    def abort(self):
        self._bridge.send({"name": self._name, "abort": True})
