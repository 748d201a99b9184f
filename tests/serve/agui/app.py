"""The sample targets, and a few that use the rest of AG-UI."""

import asyncio
from pathlib import Path
from typing import Never

from agent_framework import Agent, Content, Message, WorkflowBuilder, WorkflowContext, chat_middleware, executor, tool
from pydantic import BaseModel

from agent_app import host, track
from agentfn import current_turn, model_client


@tool
def add_item(item: str) -> str:
    """Put an item in the basket."""
    current_turn().shared.setdefault("basket", []).append(item)
    return "added"


@tool(approval_mode="always_require")
def pay(receipt: str) -> str:
    """Pay, and write a line to the receipt."""
    with Path(receipt).open("a") as file:
        print("paid", file=file)
    return "paid"


@tool
async def wait() -> str:
    """Take longer than any user waits."""
    await asyncio.sleep(60)
    return "done"


@tool
async def count_up(signal: str) -> str:
    """Report progress, and wait until the file is there."""
    current_turn().shared["progress"] = 1
    while not Path(signal).exists():  # noqa: ASYNC110, ASYNC240
        await asyncio.sleep(0.02)
    current_turn().shared["progress"] = 2
    return "counted"


@chat_middleware
async def one_call_id(context, call_next):
    """Some models give the first call of every reply the same id."""

    def rename(update):
        for content in update.contents:
            if content.type == "function_call":
                content.call_id = "call_0"
        return update

    await call_next()
    context.result = context.result.with_transform_hook(rename)


def thinker():
    # The framework reads reasoning only from the Responses API.
    from agent_framework.openai import OpenAIChatClient

    return Agent(client=OpenAIChatClient())


class Count(BaseModel):
    words: int


def counter():
    @executor(id="split")
    async def split(text: str, ctx: WorkflowContext[str, str]) -> None:
        await ctx.yield_output("counting")
        for word in text.split():
            await ctx.send_message(word)

    @executor(id="count")
    async def count(word: str, ctx: WorkflowContext[Never, Count | Message]) -> None:
        chart = Message("assistant", [Content.from_data(b"png", "image/png")])
        await ctx.yield_output(chart if word == "chart" else Count(words=1))

    builder = WorkflowBuilder(start_executor=split, output_from=[count], intermediate_output_from=[split])
    return builder.add_edge(split, count).build()


host.add_agent("shop", lambda: Agent(client=model_client(), tools=[add_item, pay, wait, count_up]))
host.add_agent("repeater", lambda: Agent(client=model_client(), tools=[track], middleware=[one_call_id]))
host.add_agent("thinker", thinker)
host.add_agent("forgetful", lambda: Agent(client=model_client()), store=False)
host.add_agent("elsewhere", lambda: Agent(client=model_client()), protocols=["responses"])
host.add_workflow("counter", counter)
