"""A turn's events as the updates of its task."""

from collections.abc import Iterator

from a2a.types import a2a_pb2 as wire

from agentfn import Ended, Event, File, Restarted, Step, Text, Turn
from agentfn_serve.a2a.outbound import agent_message, answer_artifact, describe, file_artifact, status_of, structured
from agentfn_serve.a2a.tasks import ContextTask

Update = wire.TaskStatusUpdateEvent | wire.TaskArtifactUpdateEvent


def status_update(task: ContextTask) -> wire.TaskStatusUpdateEvent:
    return wire.TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=status_of(task))


class Updates:
    """`task` has the turn as its last. Once that has ended, `task` is how it stands, and its status is yet to send."""

    def __init__(self, task: ContextTask) -> None:
        self.task = task
        self._turn = task.current
        self._answer: list[Text] = []
        self._progress: list[Text] = []
        self._begun = False
        # One message serves for every piece of the answer: the SDK has written each before it asks for the next.
        self._piece = self._artifact(answer_artifact(self._turn, wire.Part(text="")), last=False)
        self._piece_part = self._piece.artifact.parts[0]

    def of(self, event: Event) -> Iterator[Update]:
        if self._progress and getattr(event, "part", None) != self._progress[0].part:
            yield self._working(self._progress[0].part, "".join(text.text for text in self._progress))
            self._progress.clear()
        match event:
            case Text(progress=True):
                self._progress.append(event)
            case Text() if event.text:
                gap = "\n\n" if self._answer and self._answer[-1].part != event.part else ""
                self._answer.append(event)
                yield self._text(gap + event.text, append=self._begun)
            case File():
                yield self._artifact(file_artifact(self._turn, event), last=True)
            case Step(done=False):
                update = self._working(event.part, None)
                update.metadata["step"] = event.name
                yield update
            case Restarted() if self._begun:
                yield self._without(event.void)
            case Ended(turn):
                self.task = self.task.then(turn)
                yield from self._close(turn)

    def _text(self, text: str, *, append: bool) -> Update:
        self._begun, self._piece.append, self._piece_part.text = True, append, text
        return self._piece

    def _without(self, void: int) -> Update:
        """Replace the answer so far with the part of it that stands."""
        self._answer = [text for text in self._answer if text.part < void]
        parts: dict[int, list[str]] = {}
        for text in self._answer:
            parts.setdefault(text.part, []).append(text.text)
        return self._text("\n\n".join(map("".join, parts.values())), append=False)

    def _close(self, turn: Turn) -> Iterator[Update]:
        if not self._begun:
            return
        data = structured(turn)
        update = self._artifact(answer_artifact(turn, data or wire.Part(text="")), last=True)
        update.append = data is None
        describe(update.artifact, turn)
        yield update

    def _artifact(self, artifact: wire.Artifact, *, last: bool) -> wire.TaskArtifactUpdateEvent:
        task = self.task
        return wire.TaskArtifactUpdateEvent(
            task_id=task.id, context_id=task.context_id, artifact=artifact, last_chunk=last
        )

    def _working(self, part: int, text: str | None) -> wire.TaskStatusUpdateEvent:
        task = self.task
        message = agent_message(task, self._turn, part, [wire.Part(text=text)]) if text else None
        status = wire.TaskStatus(state=wire.TASK_STATE_WORKING, message=message)
        return wire.TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=status)
