"""Workflows with the names of the tools that the MCP conformance suite calls."""

import asyncio
from dataclasses import dataclass

from agent_framework import Content, Executor, Message, WorkflowBuilder, WorkflowContext, handler, response_handler

from agentfn import Host

IMAGE = Content.from_data(b"\x89PNG\r\n\x1a\n", "image/png")
AUDIO = Content.from_data(b"RIFF", "audio/wav")
TABLE = Content.from_data(b"a,b\n1,2\n", "text/csv")


@dataclass
class Start:
    """The suite sends no `message`, which only a typed start can do without."""

    seconds: float = 0
    name: str = ""


@dataclass
class Reply:
    name: str = ""


class Say(Executor):
    def __init__(self, *contents):
        super().__init__("say")
        self.contents = contents

    @handler
    async def say(self, start: Start, ctx: WorkflowContext[None, Message]) -> None:
        await asyncio.sleep(start.seconds)
        if not self.contents:
            raise RuntimeError("This step always fails.")
        await ctx.yield_output(Message("assistant", list(self.contents)))


class Greet(Executor):
    def __init__(self):
        super().__init__("greet")

    @handler
    async def greet(self, start: Start, ctx: WorkflowContext[None, str]) -> None:
        await ctx.yield_output(f"Hello, {start.name}!")


class Ask(Executor):
    def __init__(self, rounds=1, at_once=1):
        super().__init__("user_name")
        self.rounds, self.at_once = rounds, at_once

    @handler
    async def ask(self, start: Start, ctx: WorkflowContext) -> None:
        for _ in range(self.at_once):
            await ctx.request_info(1, Reply)

    @response_handler
    async def hear(self, asked: int, reply: Reply, ctx: WorkflowContext[None, str]) -> None:
        if asked < self.rounds:
            await ctx.request_info(asked + 1, Reply)
        else:
            await ctx.yield_output(f"Hello, {reply.name}!")


class AskAboutText(Ask):
    @handler
    async def ask_about(self, message: str, ctx: WorkflowContext) -> None:
        await ctx.request_info(1, Reply)


host = Host()


def add(name, step, *arguments, store=True):
    host.add_workflow(
        name, lambda: WorkflowBuilder(start_executor=step(*arguments)).build(), types=[Start, Reply], store=store
    )


for name in ("test_simple_text", "test_tool_with_progress", "test_logging_tool", "slow_compute"):
    add(name, Say, "Done.")
for name in ("test_error_handling", "failing_job"):
    add(name, Say)
for name in ("elicitation", "request_state", "tampered_state"):
    add(f"test_input_required_result_{name}", Ask)
add("greet", Greet, store=False)
add("test_image_content", Say, IMAGE)
add("test_audio_content", Say, AUDIO)
add("test_embedded_resource", Say, TABLE)
add("test_multiple_content_types", Say, "Two files.", IMAGE, TABLE)
add("test_streaming_elicitation", Ask)
add("test_input_required_result_multi_round", Ask, 2)
add("test_elicitation", AskAboutText)
add("confirm_delete", Ask)
add("multi_input", Ask, 1, 2)
