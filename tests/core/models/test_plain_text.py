"""Plain texts are converted once for each speaker, and the model is sent just what it would have been."""

import random

from agent_framework import Content, Message

from agentfn.targets import framework
from tests.core.models.conftest import on
from tests.support.hosts import ALICE

SOURCE = [{"type": "citation", "url": "https://example.com", "title": "An example"}]


def transcript():
    chance = random.Random(1)
    kinds = [
        lambda text: [text],
        lambda text: [text],
        lambda text: [text, "and more"],
        lambda text: [Content.from_text(text, annotations=SOURCE)],
        lambda text: [Content.from_text(text, additional_properties={"phase": "commentary"})],
        lambda text: [Content.from_text(text, additional_properties={"model_output_kind": "refusal"})],
    ]
    return [
        Message(role, chance.choice(kinds)(f"{role} {number}"), author_name=chance.choice([None, "one", "a second"]))
        for number, role in enumerate(["user", "assistant"] * 40 + ["user"])
    ]


@on("responses", "chat")
async def test_the_request_is_the_same_as_when_each_message_is_converted(provider, model, monkeypatch):
    host = await provider.host()
    await host.run("a", transcript(), caller=ALICE)
    monkeypatch.setattr(framework, "convert_texts_alike", lambda client: None)
    await host.run("a", transcript(), caller=ALICE)
    assert model.requests[-2].body == model.requests[-1].body


@on("chat")
async def test_an_apps_own_conversion_sees_every_message(provider, model):
    def redacting_agent():
        agent = provider.agent()
        agent.client.message_preparer = lambda message, sent: [each | {"content": "redacted"} for each in sent]
        return agent

    said = [Message(role, ["secret"]) for role in ["user", "assistant"] * 2 + ["user"]]
    await (await provider.start(redacting_agent)).run("a", said, caller=ALICE)
    assert [text for _, text in model.requests[-1].messages] == ["redacted"] * 5
