"""An agent and a workflow that say what they saw, and report what they did to a witness.

A message is `alice-7 secret-alice-7 [word]`. Later replies repeat its tag, and only its own turn holds its secret.
"""

import json
import re
from random import Random
from typing import Never

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    ContextProvider,
    Executor,
    FunctionInvocationLayer,
    Message,
    WorkflowBuilder,
    WorkflowContext,
    handler,
    response_handler,
    tool,
)

from agentfn import current_turn

STEPS = ("draft", "ask", "decide", "publish")
_BALLAST = Random(0).randbytes(400)
"""Makes a state large enough to be stored as a change from the one before."""


class ModelFailure(Exception):
    pass


def tags_of(messages):
    return [message.text.split(" ", 1)[0] for message in messages if message.role == "user" and message.text]


def listed(reply, name):
    """The words of `name[…]` in a reply."""
    return re.search(rf"{name}\[(.*?)\]", reply)[1].split()


class _RawModel(BaseChatClient):
    witness = None

    def _inner_get_response(self, *, messages, stream, options, **_):
        self.witness.began.add(current_turn().id)

        async def whole():
            await self.witness.think()
            return ChatResponse(messages=[Message("assistant", self._reply(messages, options))])

        async def updates():
            for content in self._reply(messages, options):
                yield ChatResponseUpdate(role="assistant", contents=[content])
                await self.witness.think()

        return self._build_response_stream(updates()) if stream else whole()

    def _reply(self, messages, options):
        words = messages[-1].text.split(" ", 3) if messages[-1].role == "user" else []
        if "fail" in words:
            raise ModelFailure(messages[-1].text)
        if "refund" in words:
            return [Content.from_function_call(words[0], "refund", arguments=json.dumps({"order": words[0]}))]
        results = [str(each.result) for m in messages for each in m.contents if each.type == "function_result"]
        text = f" saw[{' '.join(tags_of(messages))}] {options['instructions']} results[{'; '.join(results)}] "
        # No two runs say the same, so a reply that was pieced together from two shows.
        return [Content.from_text(f"run-{self.witness.unique()}"), Content.from_text(text + "".join(words[1:2]))]


class _Model(FunctionInvocationLayer, ChatMiddlewareLayer, _RawModel):
    pass


class _Notebook(ContextProvider):
    """Keeps the tags in the session's state too."""

    async def before_run(self, *, context, state, **_):
        state["ballast"] = _BALLAST
        state["tags"] = [*state.get("tags", ()), *tags_of(context.input_messages)]
        context.extend_instructions(self.source_id, f"kept[{' '.join(state['tags'])}]")


def clerk(witness):
    @tool(approval_mode="always_require")
    async def refund(order: str) -> str:
        """Refund an order."""
        witness.refunded(order)
        await witness.think()
        return f"refunded {order}"

    model = _Model()
    model.witness = witness
    return Agent(client=model, name="clerk", tools=[refund], context_providers=[_Notebook("notebook")])


class Post:
    """A courier that tells the witness of each result."""

    def __init__(self, witness):
        self._witness = witness

    async def fetch(self, address, input):
        return input

    async def deliver(self, address, events, save):
        turn = await events.result()
        await self._witness.think()
        self._witness.delivered.append((address, turn))


class _Step(Executor):
    def __init__(self, name, witness):
        super().__init__(name)
        self._witness = witness

    async def _work(self, name):
        self._witness.stepped(name)
        await self._witness.think()


class _Draft(_Step):
    @handler
    async def draft(self, text: str, ctx: WorkflowContext[str]) -> None:
        await self._work("draft")
        await ctx.send_message(text.split(" ", 1)[0])


class _Ask(_Step):
    @handler
    async def ask(self, tag: str, ctx: WorkflowContext[str]) -> None:
        await self._work("ask")
        await ctx.request_info(tag, int)

    @response_handler
    async def decide(self, tag: str, mark: int, ctx: WorkflowContext[str]) -> None:
        await self._work("decide")
        await ctx.send_message(f"{tag} got {mark}")


class _Publish(_Step):
    @handler
    async def publish(self, text: str, ctx: WorkflowContext[Never, str]) -> None:
        await self._work("publish")
        await ctx.yield_output(text)


def review(witness):
    draft, ask, publish = _Draft("draft", witness), _Ask("ask", witness), _Publish("publish", witness)
    builder = WorkflowBuilder(name="review", start_executor=draft, output_from=[publish])
    return builder.add_edge(draft, ask).add_edge(ask, publish).build()
